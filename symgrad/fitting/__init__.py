"""Finds the parameters that minimise a module's loss."""
