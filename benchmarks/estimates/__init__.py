"""Whole fits by maximum likelihood, with their standard errors, in float64."""
