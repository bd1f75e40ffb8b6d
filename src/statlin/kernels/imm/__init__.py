"""Beliefs that are mixtures of modes."""
