"""A Gaussian mixture with a full covariance for each component."""
