"""Joins a model, a rule and a form into structs for the driver, and runs it from Python."""
