"""E[f] under a Gaussian, and its gradient for the mean and the scale, by reparameterisation in float32."""
