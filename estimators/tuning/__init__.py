"""Fitting noise and parameters by maximum likelihood."""
