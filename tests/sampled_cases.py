"""Parameters for pytest, of which only some run by default. The others are slow, and run in the sweep."""

import itertools

import pytest


def only(quick, cases):
    """The `cases`, each a value or a tuple of them."""
    cases = list(cases)
    assert all(case in cases for case in quick)
    return [
        pytest.param(*case if isinstance(case, tuple) else [case], marks=[pytest.mark.slow] * (case not in quick))
        for case in cases
    ]


def crossed(*axes):
    """Every combination. The fewest run by default that still take each value of each axis."""
    axes = list(map(list, axes))
    quick = [tuple(axis[k % len(axis)] for axis in axes) for k in range(max(map(len, axes)))]
    return only(quick, itertools.product(*axes))
