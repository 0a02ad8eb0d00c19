"""Scheduling, the loop IR, and one printer for each back end."""
