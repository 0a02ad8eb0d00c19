"""What the NumPy back end's equations run on."""
