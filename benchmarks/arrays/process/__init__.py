"""The marginal likelihood of a Gaussian process, whose squared-exponential kernel has a length for each input."""
