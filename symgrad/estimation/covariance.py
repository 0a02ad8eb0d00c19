"""The covariance of the estimates, and why some of them have no standard error."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .kinks import Kink
from .problem import Problem
from .quadratic import Quadratic
from .region import Face
from .residuals import Residuals
from .verdict import Minimum

ON_A_BOUND = "on a bound"
CONSTRAINED = "fixed by the constraints"
UNDETERMINED = "not determined: the loss has no curvature there"
ON_A_KINK = "on a kink"
TOO_FEW = "too few observations"
NOT_FINITE = "its scores are not finite"
#: A kink that can hold an estimate back by less than this many standard errors is one of many, in a smooth whole.
_SLIGHT = 0.1


class Spread(NamedTuple):
    """`reasons` says why an entry has NaN for its row and column. `freedom` counts the directions that were fitted."""

    covariance: np.ndarray
    reasons: dict[int, str]
    freedom: int
    #: The degrees of freedom of Student's t, for least squares.
    spare: float


def spread_of(problem: Problem, minimum: Minimum, is_robust: bool, residuals: Residuals | None, count: int) -> Spread:
    """On the tangent space of the bounds and constraints that the minimum touches. `count` is that of the residuals."""
    (model, weak, kink), reasons = minimum, dict[int, str]()
    point, face, size = model.point, model.face, len(model.scale)
    freedom = size - weak.shape[1] - _equations(problem, model)
    if residuals:
        model = Quadratic(problem, point, face, model.scale, residuals.root(point.x), is_root=True)
    # What the inverse Hessian is multiplied by.
    fitted = np.count_nonzero(model.bends > (model.doubtful if weak.size else model.least)) if residuals else 0
    unit = 2 * point.loss / max(count - fitted, 1) if residuals else 1
    if kink and (is_pinned := _pinned(problem, kink, model, unit)).any():
        reasons |= _marked(is_pinned, ON_A_KINK)
        pinned = face._replace(held=is_pinned if face.held is None else is_pinned | face.held)
        model = Quadratic(problem, point, pinned, model.scale, model.matrix, model.is_root)
    axes = model.whitened()
    if weak.size or not model.is_firm:
        # A small bend counts if the loss bore it out, and so left no weak direction.
        is_kept = model.bends > (model.doubtful if weak.size else model.least)
        flat = model.axes[:, ~is_kept] / np.sqrt(np.maximum(model.curvatures[~is_kept], 64 * problem.eps))
        shares, axes = np.sum(np.hstack([weak, flat]) ** 2, 1), axes[:, is_kept]
        reasons = _marked(shares > 1e-4 * np.sum(axes**2, 1), UNDETERMINED) | reasons
    spare = count - freedom if residuals else math.inf
    if is_robust:
        scores = problem.objective.jacobian(point.x, "loss").reshape(-1, size)
        scores = (scores if face.held is None else np.where(face.held, 0, scores)) @ axes
        covariance = axes @ (scores.T @ scores) @ axes.T
        # The scores add up to 0, so as few as there are parameters leave a direction with no spread at all.
        if residuals and len(scores) < residuals.size:
            # Each score is that of a cluster of residuals, and it is their number that limits the precision.
            spare = min(spare, int(np.count_nonzero(scores.any(1))) - 1)
        count = int(np.count_nonzero(scores[: 4 * size + 4].any(1)))
        count = count if count > len(axes.T) else int(np.count_nonzero(scores.any(1)))
    else:
        covariance = unit * (axes @ axes.T)
    if (is_robust or residuals) and count <= len(axes.T):
        reasons = dict.fromkeys(range(size), TOO_FEW) | reasons
    if not math.isfinite(covariance.sum()):
        reasons = _marked(~np.isfinite(covariance.diagonal()), NOT_FINITE) | reasons
    if face.normals is not None and len(face.normals):
        reasons |= _marked(np.linalg.norm(minimum.model.axes * model.scale[:, None], axis=1) < 1e-8, CONSTRAINED)
    if face.held is not None:
        reasons |= _marked(face.held, ON_A_BOUND)
    if reasons:
        covariance[list(reasons)] = covariance[:, list(reasons)] = np.nan
    return Spread(covariance, reasons, freedom, spare)


def _pinned(problem: Problem, kink: Kink, model: Quadratic, unit: float) -> np.ndarray:
    """The parameters in which the slope jumps by much."""
    sizes = np.abs(kink.jumps / model.scale)
    is_sharp = np.linalg.norm(kink.jumps @ model.whitened(), axis=1) > _SLIGHT * math.sqrt(unit)
    # The sides lie a little apart, so the slopes in the other parameters differ a little too.
    largest, blur = sizes.max(1, keepdims=True), 1000 * math.sqrt(problem.noise(model.point, model.scale))
    return (sizes > np.clip(blur, 1e-4 * largest, 1e-2 * largest))[is_sharp].any(0)


def _marked(mask: np.ndarray, reason: str) -> dict[int, str]:
    return dict.fromkeys(np.flatnonzero(mask).tolist(), reason)


def _equations(problem: Problem, model: Quadratic) -> int:
    """How many directions the model itself closes, by equations or by equal bounds."""
    region, limits = problem.region, model.point.limits
    fixed = region.lower == region.upper
    if limits is None:
        return int(np.count_nonzero(fixed))
    basis = Face(fixed, normals=limits.normals[region.constraints.equations]).basis(model.scale)
    return 0 if basis is None else len(fixed) - basis.shape[1]
