"""Equations evaluated in arbitrary precision, and the sizes and points at which to evaluate them."""
