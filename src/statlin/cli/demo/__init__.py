"""`statlin demo`."""
