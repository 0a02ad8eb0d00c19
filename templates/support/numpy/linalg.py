"""Factorisations and solves by NumPy's LAPACK, with NaN in place of its exceptions, which would spoil every point.

NumPy keeps no LU factors. So the "pivoted" form of a matrix is that matrix over a row of zeros, unless it is large,
symmetric and definite: then it is its Cholesky factor over a row of ones.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..layouts.variants import ROUNDINGS_IN_PIVOT

#: Up to this size, a call costs more than factoring a matrix again.
LARGEST_UNBLOCKED = 32


def cholesky_in_numpy(matrix: np.ndarray) -> np.ndarray:
    """Of the symmetric part."""
    symmetric = (matrix + matrix.mT) / 2
    try:
        return np.linalg.cholesky(symmetric)
    except np.linalg.LinAlgError:
        factor = np.zeros(matrix.shape, matrix.dtype)
    for k in range(matrix.shape[-1]):
        rest = symmetric[..., k:, k] - (factor[..., k:, :k] @ factor[..., k, :k, None])[..., 0]
        factor[..., k, k] = np.sqrt(rest[..., 0])
        factor[..., k + 1 :, k] = rest[..., 1:] / factor[..., k, k, None]
    return factor


def clear_cholesky(matrix: np.ndarray, *known: np.ndarray) -> np.ndarray | None:
    """The factors, if all the matrices are symmetric but for rounding, and clearly definite."""
    spacing = np.finfo(matrix.dtype).eps
    if not ((matrix == matrix.mT).all() or (np.abs(matrix - matrix.mT) <= 4 * spacing * np.abs(matrix)).all()):
        return None
    try:
        factor = known[0] if known else np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
    least = ROUNDINGS_IN_PIVOT * spacing * np.linalg.diagonal(matrix)
    return factor if (np.linalg.diagonal(factor) ** 2 > least).all() else None


def factors_in_numpy(matrix: np.ndarray, *known: np.ndarray) -> np.ndarray:
    size = matrix.shape[-1]
    factor = clear_cholesky(matrix, *known) if size > LARGEST_UNBLOCKED else None
    stored = np.empty((*matrix.shape[:-2], size + 1, size), matrix.dtype)
    stored[..., :-1, :], stored[..., -1, :] = matrix if factor is None else factor, factor is not None
    return stored


def plain_form(stored: np.ndarray, form: str) -> tuple[np.ndarray, str]:
    """In place of "pivoted", "cholesky" or "general". Points that were factored apart may differ in that."""
    if form != "pivoted":
        return stored, form
    matrix, is_factor = stored[..., :-1, :], stored[..., -1:, :1]
    if stored.shape[-1] <= LARGEST_UNBLOCKED or not is_factor.any():
        return matrix, "general"
    return (matrix, "cholesky") if is_factor.all() else (np.where(is_factor, matrix @ matrix.mT, matrix), "general")


def lu_solved(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    try:
        solution = np.linalg.solve(matrix, right)
    except np.linalg.LinAlgError:
        is_singular = (np.abs(np.linalg.slogdet(matrix).sign) != 1)[..., None, None]
        regular = np.where(is_singular, np.eye(matrix.shape[-1], dtype=matrix.dtype), matrix)
        solution = np.where(is_singular, np.nan, np.linalg.solve(regular, right))
    # LAPACK may pass over a pivot that is NaN, and leave wrong numbers in the other rows.
    is_nan = np.isnan(matrix)
    return np.where(is_nan.any((-2, -1), keepdims=True), np.nan, solution) if is_nan.any() else solution


def substituted(matrix: np.ndarray, right: np.ndarray, is_lower: bool) -> np.ndarray:
    """By halves. LU leaves an upper triangle as it is, so for a small one `solve` is plain substitution."""
    half = matrix.shape[-1] // 2
    if matrix.shape[-1] <= LARGEST_UNBLOCKED:
        order = slice(None, None, -1 if is_lower else 1)
        return lu_solved(matrix[..., order, order], right[..., order, :])[..., order, :]
    first, second = (slice(None, half), slice(half, None))[:: 1 if is_lower else -1]
    known = substituted(matrix[..., first, first], right[..., first, :], is_lower)
    rest = substituted(
        matrix[..., second, second], right[..., second, :] - matrix[..., second, first] @ known, is_lower
    )
    return np.concatenate([known, rest] if is_lower else [rest, known], -2)


def triangle_solved(matrix: np.ndarray, right: np.ndarray, is_lower: bool) -> np.ndarray:
    solution, is_regular = substituted(matrix, right, is_lower), np.abs(np.linalg.diagonal(matrix)) > 0
    return solution if is_regular.all() else np.where(is_regular.all(-1)[..., None, None], solution, np.nan)


def columns_solved(matrix: np.ndarray, right: np.ndarray, form: str, transposed: bool) -> np.ndarray:
    if form == "cholesky":
        return triangle_solved(matrix.mT, triangle_solved(matrix, right, True), False)
    matrix = matrix.mT if transposed else matrix
    return (
        lu_solved(matrix, right)
        if form == "general"
        else triangle_solved(matrix, right, (form == "lower") != transposed)
    )


def factored_solve_in_numpy(stored: np.ndarray, right: Any, rank: int, form: str, transposed: bool) -> np.ndarray:
    (matrix, form), right = plain_form(stored, form), right[..., None] if rank == 1 else right
    lengths = (1,) * (right.ndim - matrix.ndim) + matrix.shape[-right.ndim : -2]
    # All the right sides that share a matrix become the columns of one.
    shared = [axis - right.ndim for axis, length in enumerate(lengths) if length == 1 < right.shape[axis]]
    if shared:
        ends = range(-len(shared), 0)
        columns = np.moveaxis(right, shared, ends)
        matrix = matrix.reshape([n for axis, n in enumerate(matrix.shape, -matrix.ndim) if axis not in shared])
        own = columns.shape[-len(shared) - 1 :]
        solution = columns_solved(
            matrix, columns.reshape(*columns.shape[: -len(own)], math.prod(own)), form, transposed
        )
        solution = np.moveaxis(solution.reshape(solution.shape[:-1] + own), ends, shared)
    else:
        solution = columns_solved(matrix, right, form, transposed)
    return solution[..., 0] if rank == 1 else solution


def factored_inverse_in_numpy(stored: np.ndarray, form: str) -> np.ndarray:
    """The transpose of the inverse."""
    (matrix, form), identity = plain_form(stored, form), np.eye(stored.shape[-1], dtype=stored.dtype)
    if form == "general":
        return lu_solved(matrix.mT, identity)
    whitening = triangle_solved(matrix, identity, True)
    return whitening.mT @ whitening


def factored_logdet_in_numpy(stored: np.ndarray, form: str) -> np.ndarray:
    matrix, form = plain_form(stored, form)
    if form == "general":
        sign, magnitude = np.linalg.slogdet(matrix)
    else:
        diagonal = np.linalg.diagonal(matrix)
        sign, magnitude = np.sign(diagonal).prod(-1), np.log(np.abs(diagonal)).sum(-1)
    return np.where(sign < 0, np.nan, 2 * magnitude if form == "cholesky" else magnitude)
