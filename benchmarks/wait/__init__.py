"""Whole processes, from their start to a first gradient. `in_symgrad` and `in_jax` are the programs that are timed."""
