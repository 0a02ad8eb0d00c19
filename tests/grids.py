"""Grids for `sg.density`, and the measure of its order."""

import numpy as np

import symgrad as sg


def scalar(drift, diffusion, stratonovich=False):
    class Scalar(sg.Model):
        x, dW = sg.state(), sg.wiener(stratonovich=stratonovich)
        x.d = drift(x) * sg.dt + diffusion(x) * dW

    return Scalar


def centres(low, high, n):
    return low + (np.arange(n) + 0.5) * (high - low) / n


def assert_second_order(case, sizes, within):
    """`case(n)` gives a result and the truth. The error is the largest in any cell, relative to the peak."""
    errors = []
    for p, truth in map(case, sizes):
        assert p.min() >= 0
        errors.append(np.abs(p - truth).max() / truth.max())
    orders = np.log2(np.divide(errors[:-1], errors[1:]))
    print(errors, orders)
    assert errors[-1] < within
    np.testing.assert_allclose(orders, 2, atol=0.2)
