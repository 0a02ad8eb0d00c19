"""Whole networks: passes in both directions, attention, and a step of training."""
