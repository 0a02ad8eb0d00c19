"""Scores, Hessians and their products, of filters on one long series and of regressions, in float64."""
