"""What the body of a model sees: `Model`, declarations, values and functions."""
