"""The test of a minimum. Nothing in it depends on the units of the parameters, or of the loss."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from .kinks import Kink
from .probes import Prober
from .problem import Iterate, NoMinimum, Problem, length
from .quadratic import Quadratic
from .region import Face
from .rounding import refuse_cancellation, refuse_poles, rounding_between

#: Over Newton's step, the Hessian may change by this share of itself. Kantorovich's theorem needs it below 1/2, and
#: on the way to infinity, or to a point of inflection, it stays near that.
STEADY = 0.05
#: The most bounds, touched with no force, of which every subset is tried.
_LOOSE_BOUNDS = 8


class Minimum(NamedTuple):
    """`model` is on all that the point touches. The columns of `weak` are directions with no curvature to trust."""

    model: Quadratic
    weak: np.ndarray
    kink: Kink | None = None

    @property
    def loss(self) -> float:
        return self.model.point.loss


def _doubt(problem: Problem, model: Quadratic) -> float:
    """A slope or a distance, in scaled units, that is well above rounding and what is left of Newton's step."""
    rounding = model.extent + math.sqrt(abs(model.point.loss) / (model.curvatures[0] if len(model.bends) else 1))
    return max(100 * math.sqrt(model.decrement + problem.floor), 300 * problem.eps * rounding)


def is_regular(problem: Problem, model: Quadratic) -> bool:
    """The quick test, for a positive Hessian: it holds on every axis for 100 times as far as Newton's step goes."""
    point, face, region = model.point, model.face, problem.region
    reach, touched = _doubt(problem, model), region.touched(point.x, point.limits)
    # What is touched with no force says nothing of what lies inside it.
    is_open = touched.held is None and (touched.normals is None or not len(touched.normals))
    if not is_open and not (face.is_like(touched) and face.is_like(region.pressed(point, model.scale, reach))):
        return False
    if not len(model.bends):
        return True
    # With equal shares, the two axes of two parameters would add up to a move in one of them alone.
    axes, shares = model.whitened(), reach * (1 + np.arange(len(model.bends)) * 0.618 % 1)
    if (beyond := problem.at(point.x + axes.dot(shares), model.scale, face.tight)).loss == math.inf:
        return False
    if rounding_between(problem, model, beyond):
        refuse_cancellation(problem, model)
    expected = model.matrix.dot(beyond.x - point.x).dot(axes)
    found = (beyond.lagrangian_slope(face.multipliers) - point.lagrangian_slope(face.multipliers)).dot(axes)
    return length(found - expected) < STEADY * reach and length(expected - shares) < reach / 2


def creases(problem: Problem, model: Quadratic, start: np.ndarray) -> np.ndarray:
    """As columns, the parameters in which the loss rises far faster than its curvature says. It may raise `Lower`.

    A start or a 0 may lie exactly on a kink, where the derivatives are those of one side or of neither.
    """
    x, found = model.point.x, []
    if np.count_nonzero(unmoved := (x == start) | (x == 0)):
        prober = Prober(problem, model, np.zeros(len(model.bends), bool))
        for entry in np.flatnonzero(unmoved if model.face.held is None else unmoved & ~model.face.held):
            axis = np.eye(1, len(x), int(entry))[0] / model.scale
            found += [axis] if 100 < prober.steepness(axis) < math.inf else []
    return np.reshape(found, (len(found), len(x))).T


def examine(problem: Problem, model: Quadratic, trail: list[Iterate], kink: Kink | None = None) -> Minimum:
    """For a point from which Newton's method gains nothing. It raises `Lower` or `NoMinimum` if that is no minimum.

    `trail` has the start, and each later point that was lower than the last by more than rounding.
    """
    point, scale, region, hessian = model.point, model.scale, problem.region, model.matrix
    face = region.pressed(point, scale, min(_doubt(problem, model), problem.noise(point, scale) ** 0.5))
    touched = region.touched(point.x, point.limits)._replace(multipliers=face.multipliers)
    if kink:
        hessians = (problem.hessian(side.x, face.multipliers) for side in kink.sides)
        hessian = np.tensordot(kink.weights, list(hessians), 1)
        normals = kink.jumps if touched.normals is None else np.vstack([touched.normals, kink.jumps])
        face = touched._replace(normals=normals)
    loose = Quadratic(problem, point, face, scale, hessian)
    firm = loose.bends > loose.doubtful
    prober = Prober(problem, loose, firm)
    for axis in np.flatnonzero((loose.bends > loose.least) & ~firm):
        firm[axis] = abs(prober.steepness(loose.whitened()[:, axis]) - 1) < 1 / 4
    floor = np.sqrt(np.maximum(loose.curvatures[~firm], 64 * problem.eps * loose.largest))
    weak = np.hstack([loose.axes[:, ~firm] / floor, _unsteady(problem, loose, firm, kink)])
    if weak.size:
        if loose.bends[0] < -loose.doubtful:
            _follow_edges(problem, prober, loose, touched)
        span = np.linalg.qr(weak * scale[:, None])[0]
        ways = [span @ ((way * scale) @ span) / scale for way in (point.x - trail[0].x, point.x)]
        mixed = [*ways, span.sum(1) / scale] if weak.shape[1] > 1 else []
        for direction in [*weak.T, *mixed]:
            prober.follow(direction)
        _refuse_creeping(problem, trail, prober.noise, np.linalg.norm(span, axis=1) > 0.01)
        if not (prober.has_seen_a_rise or firm.any() or touched.held is not None or touched.tight is not None):
            raise NoMinimum("the loss is level in every direction: start where the parameters matter to it")
    if (creased := creases(problem, loose, trail[0].x)).size and not kink:
        weak = np.hstack([weak, creased])
    refuse_poles(problem, loose, trail[0].x)
    refuse_cancellation(problem, loose)
    is_same = not kink and face.is_like(touched)
    return Minimum(loose if is_same else Quadratic(problem, point, touched, scale, hessian), weak, kink)


def _unsteady(problem: Problem, model: Quadratic, firm: np.ndarray, kink: Kink | None) -> np.ndarray:
    """The directions in which the Hessian changes over Newton's step."""
    point, face, axes = model.point, model.face, model.whitened()[:, firm]
    slope = kink.weights @ [side.slope for side in kink.sides] if kink else point.lagrangian_slope(face.multipliers)
    pulls = slope @ axes
    move = -axes @ np.copysign(np.abs(pulls) + math.sqrt(problem.floor), pulls)
    # The step may be lost to rounding, as it is one place away from the foot of a quartic.
    if 0 < (places := np.abs(move / np.spacing(point.x.astype(problem.region.dtype))).max()) < 2:
        move = move / places * 2
    beyond, _, is_inside = problem.region.restored(point.x + move, model.scale, face.tight)
    if not (axes.size and is_inside) or np.array_equal(beyond, point.x):
        return axes[:, :0]
    if kink or model.bends[firm].min() < problem.eps**0.5 * model.largest:
        change = problem.bends(beyond, face.multipliers, axes) - problem.bends(point.x, face.multipliers, axes)
    else:
        change = (problem.hessian(beyond, face.multipliers) - model.matrix) @ axes
    shares, turn = np.linalg.eigh(np.nan_to_num(axes.T @ change, nan=1, posinf=1, neginf=1))
    return axes @ turn[:, np.abs(shares) >= STEADY]


def _follow_edges(problem: Problem, prober: Prober, model: Quadratic, touched: Face) -> None:
    """The way down may be open only along some of the bounds or constraints that the point touches with no force."""
    face, limits, size = model.face, model.point.limits, len(model.scale)
    held, touching = (np.zeros(size, bool) if mask is None else mask for mask in (face.held, touched.held))
    walls = [*np.eye(size)[touching & ~held], *(limits.normals[touched.tight & ~face.tight] if limits else ())]
    if len(walls) > _LOOSE_BOUNDS:
        for axis in model.axes[:, model.bends < 0].T:
            prober.follow(axis)
        raise NoMinimum(f"the loss bends down at a corner of {len(walls)} bounds, and no way out of it was found")
    for count in range(1, len(walls) + 1):
        for chosen in itertools.combinations(walls, count):
            normals = np.vstack([*chosen, *(() if face.normals is None else face.normals)])
            edge = Quadratic(problem, model.point, face._replace(normals=normals), model.scale, model.matrix)
            for axis in edge.axes[:, edge.bends < -edge.doubtful].T:
                prober.follow(axis)


def _refuse_creeping(problem: Problem, trail: list[Iterate], noise: float, is_weak: np.ndarray) -> None:
    """Where the gains fade into rounding and the steps do not shrink, a valley curves away to infinity."""
    if len(trail) < 9:
        return
    first, middle, last = trail[-9::4]
    if trail[-2].loss - last.loss < 100 * noise and first.loss - last.loss < 1e9 * noise:
        earlier, later = np.abs(middle.x - first.x), np.abs(last.x - middle.x)
        is_open = np.isinf(problem.region.rooms(last.x, last.x - middle.x)[1])
        # A search wanders to and fro on a level floor, such as the median of an even count has.
        is_onward = np.abs(last.x - first.x) > 0.9 * np.abs(np.diff([point.x for point in trail[-9:]], axis=0)).sum(0)
        if (running := is_weak & is_open & is_onward & (later > 0.8 * earlier) & (later > 0.01 * np.abs(last.x))).any():
            raise NoMinimum(
                f"the loss falls ever more slowly as {problem.names_in(running.astype(float))} moves on, so its least "
                "value lies at infinity. Add a bound or a penalty, or start elsewhere"
            )
