"""Whole runs of NumPyro's NUTS, on a potential that is written in JAX or comes from `to_jax`."""
