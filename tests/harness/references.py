"""Derivatives of plain NumPy functions by complex steps, which are exact to rounding and know no rule of symgrad's."""

import numpy as np


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def softmax(z):
    return np.exp(z) / np.exp(z).sum()


def slope(function, values, name, direction):
    return np.imag(function(values | {name: values[name] + 1e-40j * direction})) * 1e40


def assert_close(got, want, tolerance=1e-11):
    """The shapes are equal, and the error is within `tolerance` of the largest entry."""
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(initial=0), equal_nan=False)


def assert_all_close(got, want, tolerance=1e-11):
    assert got.keys() == want.keys()
    for name in want:
        assert_close(got[name], want[name], tolerance)


def assert_same_result(got, want, tolerance=1e-11):
    assert_close(got.loss, want.loss, tolerance)
    for part in ("grad", "outputs", "state"):
        assert_all_close(getattr(got, part) or {}, getattr(want, part) or {}, tolerance)


def assert_is_gradient(grad, function, values, tolerance=1e-11):
    """`grad` has the slope of `function` in each of `values`, along a random direction that moves every entry."""
    assert grad.keys() == values.keys()
    generator = np.random.default_rng(0)
    for name, value in values.items():
        assert grad[name].shape == np.shape(value), name
        direction = generator.standard_normal(np.shape(value))
        error = abs(np.sum(grad[name] * direction) - slope(function, values, name, direction))
        assert error <= tolerance * np.sum(abs(grad[name] * direction)), name
