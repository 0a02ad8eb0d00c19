"""The discrete Lyapunov equation for stacks of matrices, by the method of `matrices/lyapunov.py`."""

from __future__ import annotations

import numpy as np

from ..layouts.variants import CORRECTIONS, MOST_DOUBLINGS, SETTLED_CORRECTION


def size_of_matrices(stack: np.ndarray) -> np.ndarray:
    return np.abs(stack).sum((-2, -1), keepdims=True)


def vanishing_powers(matrix: np.ndarray) -> list[np.ndarray]:
    """A, A², A⁴ and so on, until nothing is left of them. Of a matrix that is not stable, the last is NaN."""
    powers, spacing = [matrix], np.finfo(matrix.dtype).eps
    while (is_left := size_of_matrices(square := powers[-1] @ powers[-1]) > spacing).any():
        if len(powers) == MOST_DOUBLINGS[8 * matrix.itemsize]:
            return [*powers, np.where(is_left, np.nan, square)]
        powers.append(square)
    return [*powers, square]


def lyapunov_in_numpy(matrix: np.ndarray, noise: np.ndarray) -> np.ndarray:
    powers = vanishing_powers(matrix)

    def series(total: np.ndarray) -> np.ndarray:
        for power in powers:
            total = total + power @ total @ power.mT
        return total

    solution, is_settled = series(noise), np.False_
    rounding = np.eye(matrix.shape[-1], dtype=matrix.dtype) * np.finfo(matrix.dtype).eps
    for turn in range(CORRECTIONS):
        residual = noise + matrix @ solution @ matrix.mT - solution
        correction = series(residual + (-1) ** turn * rounding * np.abs(solution))
        solution = np.where(is_settled, solution, solution + correction)
        allowed = SETTLED_CORRECTION[8 * solution.itemsize] * size_of_matrices(solution)
        if (is_settled := is_settled | (size_of_matrices(correction) <= allowed) & (allowed < np.inf)).all():
            break
    return np.where(is_settled, solution, np.nan)
