"""symgrad turns the equations of a model into a checked gradient and a fast, standalone module."""
