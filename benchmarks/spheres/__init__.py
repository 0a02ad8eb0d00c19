"""Paths that stay on a sphere."""
