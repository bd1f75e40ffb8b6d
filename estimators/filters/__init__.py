"""The filters: Kalman, particle, ensemble and multiple-model."""
