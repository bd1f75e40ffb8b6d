"""What may be added to an update: iteration, outlier rules and adaptation."""
