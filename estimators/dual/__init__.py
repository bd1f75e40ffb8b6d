"""Learning a joint model's unknowns offline."""
