"""The feasible region: bounds and constraints, the face of it that a point lies on, and the way back into it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

_CORRECTIONS = 30


class Limits(NamedTuple):
    """Each constraint is `gap <= 0`, or `gap == 0`. One within its `tolerance` of 0 is met as an equation."""

    gaps: np.ndarray
    normals: np.ndarray
    tolerances: np.ndarray


class Face(NamedTuple):
    """Masks of the parameters `held` on a bound and of the `tight` constraints, each None if there are none.

    A step within the face is orthogonal to the rows of `normals`.
    """

    held: Any = None
    tight: Any = None
    normals: Any = None
    multipliers: np.ndarray | None = None

    def basis(self, scale: np.ndarray) -> np.ndarray | None:
        """Its directions as columns, which times `scale` are orthonormal. None if it is the whole space."""
        has_normals = self.normals is not None and len(self.normals)
        if self.held is None and not has_normals:
            return None
        basis = np.diag(1 / scale) if self.held is None else np.diag(1 / scale)[:, ~self.held]
        if has_normals and basis.size:
            rows = unit_rows(self.normals @ basis)[0]
            # Parameters that no normal holds keep their own directions, with no rounding from the others.
            _, values, turn = np.linalg.svd(rows[:, bound := rows.any(0)])
            basis = np.hstack([basis[:, ~bound], basis[:, bound] @ turn[np.count_nonzero(values > 1e-10) :].T])
        return basis

    def is_like(self, other: Face) -> bool:
        pairs = (self.held, other.held), (self.tight, other.tight)
        return all(mine is theirs or np.array_equal(mine, theirs) for mine, theirs in pairs)


def unit_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With their lengths, in which a row of zeros has 1."""
    lengths = np.linalg.norm(matrix, axis=1)
    lengths[lengths == 0] = 1
    return matrix / lengths[:, None], lengths


class Region:
    """`constraints` has `limits(x)`, `hessian(x, multipliers)` and the mask `equations`, or is None."""

    def __init__(self, lower: np.ndarray, upper: np.ndarray, constraints: Any, dtype: np.dtype) -> None:
        self.dtype, self.eps, self.constraints = dtype, float(np.finfo(dtype).eps), constraints
        self.is_rounded = dtype != np.float64
        self.lower, self.upper = self._inward(lower, upper), self._inward(upper, lower)
        self.is_bounded = bool(np.isfinite(lower).any() or np.isfinite(upper).any())

    def _inward(self, side: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Rounding must not cross a bound."""
        if not self.is_rounded:
            return side
        near = side.astype(self.dtype)
        is_outside = np.where(side < other, near < side, near > side) & (side != other)
        return np.where(is_outside, np.nextafter(near, other.astype(self.dtype)), near).astype(float)

    def clipped(self, x: np.ndarray) -> np.ndarray:
        x = np.minimum(np.maximum(x, self.lower), self.upper) if self.is_bounded else x
        return x.astype(self.dtype).astype(float) if self.is_rounded else x

    def excludes(self, x: np.ndarray) -> bool:
        """Whether a bound does."""
        return bool(np.count_nonzero(x < self.lower) or np.count_nonzero(x > self.upper))

    def rooms(self, x: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each entry, the share of the step that its bound allows, and that bound."""
        ahead = np.where(step > 0, self.upper, self.lower)
        return np.where(step == 0, math.inf, np.maximum((ahead - x) / step, 0)), ahead

    def restored(self, x: np.ndarray, scale: np.ndarray, tight: np.ndarray | None) -> tuple[np.ndarray, Any, bool]:
        """Newton's method on the constraints, by the shortest steps. Gives a point, its limits, and if it is in."""
        x = self.clipped(x)
        if self.constraints is None:
            return x, None, True
        equations = self.constraints.equations
        rows = equations.copy() if tight is None else tight | equations
        for attempt in range(_CORRECTIONS):
            gaps, normals, tolerances = limits = self.constraints.limits(x, scale)
            if not np.isfinite(gaps).all():
                break
            # An inequality may guard the loss's domain, so it is kept in the rounded numbers too.
            wrong = np.where(equations, abs(gaps) > tolerances, (gaps > 0) | (rows & (gaps < -tolerances)))
            if not wrong.any():
                return x, limits, True
            rows |= wrong
            targets = -gaps - np.where(equations, 0, tolerances * min(attempt, 3) / 4)
            if not np.isfinite(normals[rows]).all():
                break
            x = self._corrected(x, scale, normals[rows], targets[rows])
        return x, None, False

    def _corrected(self, x: np.ndarray, scale: np.ndarray, normals: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Parameters stay on their bounds if the others can do the work."""
        free = (self.lower < x) & (x < self.upper)
        if np.linalg.matrix_rank(unit_rows(normals / scale * free)[0]) < len(normals):
            free = np.ones(len(x), bool)
        while True:
            rows, lengths = unit_rows(normals / scale * free)
            moved = x + free * np.linalg.lstsq(rows, targets / lengths)[0] / scale
            stuck = (moved != x) & (np.clip(moved, self.lower, self.upper) == x)
            if not stuck.any():
                return self.clipped(moved)
            free &= ~stuck

    def touched(self, x: np.ndarray, limits: Limits | None) -> Face:
        """All that the point lies on."""
        held = (x == self.lower) | (x == self.upper) if self.is_bounded else None
        held = held if held is not None and np.count_nonzero(held) else None
        if limits is None:
            return Face(held)
        tight = self.constraints.equations | (limits.gaps >= -limits.tolerances)
        return Face(held, tight, limits.normals[tight])

    def pressed(self, point: Any, scale: np.ndarray, least: float = 0) -> Face:
        """What the slope presses the point against, with a force above `least` in scaled units."""
        held, tight, normals, _ = face = self.touched(point.x, point.limits)
        has_rows = normals is not None and len(normals) > 0
        if held is None and not has_rows:
            return face
        slope, multipliers = point.slope / scale, None
        outward = (point.x == self.upper).astype(float) - (point.x == self.lower)
        if has_rows:
            equations = self.constraints.equations[tight]
            rows, lengths = unit_rows(normals / scale)
            walls = np.diag(outward)[outward != 0]
            fixed = np.eye(len(scale))[self.lower == self.upper]
            both_ways = np.vstack([rows, -rows[equations], walls, fixed, -fixed])
            forces = nonnegative_least_squares(both_ways.T, -slope)
            own = forces[: len(rows)]
            own[equations] -= forces[len(rows) :][: np.count_nonzero(equations)]
            slope, multipliers = slope + own @ rows, np.zeros(len(tight))
            multipliers[tight] = own / lengths
            tight = self.constraints.equations.copy()
            tight[face.tight] |= own > least
            normals = point.limits.normals[tight]
        if held is not None:
            held = held & ((slope * outward < -least) | (self.lower == self.upper))
        return Face(held if held is not None and held.any() else None, tight, normals, multipliers)

    def blocked(
        self, x: np.ndarray, limits: Any, moved: np.ndarray, step: np.ndarray, face: Face
    ) -> tuple[float, Face]:
        """The share of a step from x that stays inside, and the face on which that ends.

        `limits` are from an earlier point, which has since `moved` to x.
        """
        end, share = x + step, 1.0
        is_out = self.is_bounded and self.excludes(end)
        if is_out:
            room = self.rooms(x, step)[0]
            share = min(share, room.min())
        if limits is not None:
            rates = limits.normals @ step
            slack = np.maximum(-limits.gaps - limits.normals @ moved, 0)
            left = np.where((rates > 0) & ~face.tight, slack / rates, math.inf)
            if (share := min(share, left.min())) < 1:
                face = face._replace(tight=(tight := face.tight | (left <= share)), normals=limits.normals[tight])
        if is_out and share < 1 and (met := room <= share).any():
            face = face._replace(held=met if face.held is None else face.held | met)
        return share, face


def nonnegative_least_squares(matrix: np.ndarray, target: np.ndarray) -> np.ndarray:
    # Importing SciPy's optimisers takes longer than a hundred fits, and few problems need them.
    from scipy.optimize import nnls

    size = np.abs(target).max() or 1
    return size * nnls(matrix, target / size, maxiter=30 * sum(matrix.shape))[0]
