"""`statlin smooth`."""
