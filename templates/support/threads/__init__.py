"""Runs compiled kernels, on one thread or several."""
