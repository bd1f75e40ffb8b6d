"""The start from a prior that knows nothing of some directions."""
