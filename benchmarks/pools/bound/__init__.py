"""The importance-weighted bound of a latent Gaussian model and its gradient, in float32."""
