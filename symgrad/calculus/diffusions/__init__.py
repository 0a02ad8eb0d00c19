"""Rewrites SDEs and metrics into plain equations with noise at each step."""
