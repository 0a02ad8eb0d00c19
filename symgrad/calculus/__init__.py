"""Equations in, equations out: stable forms, reverse mode and forward mode."""
