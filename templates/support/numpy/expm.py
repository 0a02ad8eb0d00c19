"""The matrix exponential and its derivatives for stacks of matrices, each with its own scaling.

A jet has a matrix for each subset of the directions, numbered by its bits. What is squared is a diagonal of ones and
zeros plus the rest: a one is kept apart while its entry is near 1, or a slow mode would lose its digits to a fast one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..layouts.variants import NORM_OF_SERIES, TERMS_OF_SERIES


def jet_product(a: list[Any], b: list[Any]) -> list[Any]:
    """Leibniz's rule."""
    return [sum(a[own] @ b[both - own] for own in range(both + 1) if own & both == own) for both in range(len(a))]


def exponential_series(jet: list[Any]) -> list[Any]:
    """exp(X) - 1 by Horner's rule in the cube."""
    square = jet_product(jet, jet)
    cube, terms = jet_product(square, jet), TERMS_OF_SERIES[8 * jet[0].itemsize]
    total: list[Any] = [0] * len(jet)
    for k in range(terms, 0, -3):
        tail = jet_product(cube, total) if k < terms else total
        parts = zip(jet, square, cube, tail, strict=True)
        total = [(x + (x2 + (x3 + rest) / k) / (k - 1)) / (k - 2) for x, x2, x3, rest in parts]
    return total


def expm_in_numpy(matrix: np.ndarray, *directions: np.ndarray) -> np.ndarray:
    norm = np.abs(matrix).sum(-1, keepdims=True).max(-2, keepdims=True)
    halvings = np.where(
        np.isfinite(norm) & (norm > NORM_OF_SERIES), np.frexp(norm)[1] - np.frexp(NORM_OF_SERIES)[1] + 1, 0
    )
    scaled = np.where(np.isfinite(norm), np.ldexp(matrix, -halvings), np.nan)
    given = {0: scaled} | {1 << k: direction for k, direction in enumerate(directions)}
    jet = exponential_series([given.get(subset, 0 * scaled) for subset in range(1 << len(directions))])
    ones = np.broadcast_to(np.eye(matrix.shape[-1], dtype=matrix.dtype), matrix.shape)
    for done in range(halvings.max(initial=0)):
        is_due = done < halvings
        joining = np.where(is_due & (jet[0] < -0.5), ones, 0)
        jet[0], ones = jet[0] + joining, ones - joining
        both = np.linalg.diagonal(ones)[..., None] + np.linalg.diagonal(ones)[..., None, :]
        # The directions are scaled a step at a time, since all at once could make them underflow.
        jet = [
            np.where(is_due, (product + both * own) * 0.5 ** subset.bit_count(), own)
            for subset, (own, product) in enumerate(zip(jet, jet_product(jet, jet), strict=True))
        ]
    return jet[-1] if directions else jet[0] + ones
