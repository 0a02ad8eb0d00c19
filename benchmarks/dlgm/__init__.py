"""The free energy of a one-layer latent Gaussian model of binary data, and its gradient, with one draw an example.

The timed call draws its own noise. The results are compared from another call, on noise that all contenders share.
"""
