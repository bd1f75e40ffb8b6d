"""Training a network on its own, by Kalman steps."""
