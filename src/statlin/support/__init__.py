"""Plumbing that knows nothing of filters: checking input, writing files, printing."""
