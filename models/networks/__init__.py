"""Bayesian neural networks, as models."""
