"""Layers of causal self-attention with several heads."""
