"""A whole training step, the update included, with a cell that the framework lacks."""

#: The rate of plain gradient descent.
RATE = 1e-6
