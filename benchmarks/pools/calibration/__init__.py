"""The squared errors of a grid of option prices and their gradient, in float32."""
