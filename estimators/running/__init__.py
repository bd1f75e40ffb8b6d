"""What every filter needs in order to run: its setup, its data, and its stream."""
