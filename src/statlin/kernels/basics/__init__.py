"""Linear algebra in place, the geometry of angles, and the statuses that stages return."""
