"""Reverse and forward mode, and their slopes at singular points."""
