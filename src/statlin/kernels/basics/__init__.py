"""Linear algebra in place, and the statuses that stages return."""
