"""Small recursions that statisticians and engineers fit, in float64: the loss and its gradient."""
