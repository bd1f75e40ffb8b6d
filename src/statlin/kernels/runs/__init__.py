"""Other walks over rows: simulation, free runs and many series."""
