"""One Kalman step, and the driver that takes it over rows."""
