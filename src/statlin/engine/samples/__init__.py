"""The engine of the particle and ensemble filters."""
