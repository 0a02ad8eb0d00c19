"""Bundled models, written in the public language alone."""
