"""Networks: their moments, their place inside physics, and their training."""
