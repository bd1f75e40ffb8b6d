"""What the world does: dynamics, sensors, networks, and the unknowns inside them."""
