"""Losses that are functions of means over samples."""
