"""The time to a fixed error in a gradient, and the cost of one sample, for each sampler."""
