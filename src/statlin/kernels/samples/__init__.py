"""Beliefs that are samples: particles and ensembles."""
