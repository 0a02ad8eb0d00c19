"""The minimum of a sampled loss with kinks or jumps, to within the error that its draws give it anyway.

It is Newton's method in a trust region, on differences along the axes of the last Hessian. Each step of those is as
long as the loss takes to rise well above its roughness, and above what other draws would gain.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from .problem import Iterate, NoMinimum, Problem, length
from .quadratic import Quadratic, scale_of
from .region import Face
from .replicates import scatter_of_slopes, with_ordinary_draws
from .search import Search
from .stencils import SLACK, Stencil, Values
from .verdict import Minimum

_MOST_ROUNDS, _MOST_FAILURES = 150, 10
#: The rise over a step, as a multiple of the loss's rounding and of its roughness.
_OVER_ROUNDING, _OVER_ROUGHNESS = 300, 60
#: Its least multiple of the variance that ordinary draws give an axis, which makes a step 4 of their errors long.
_OVER_VARIANCE = 8
#: The share of the estimates' variance between seeds that the last of Newton's steps may add.
_LEFT = 0.05
#: Over twice its distance a parabola rises 4 times as far, a kink twice, and a quartic 16 times.
_PARABOLIC = 2.4, 10
#: The shares of a move at which the loss is probed, where a stencil cannot vouch for it.
_RUNGS = 4.0 ** -np.arange(8)
_MOST_RETREATS = 8


class RoughProblem(Problem):
    """Its Hessian is that of the last stencil."""

    matrix: np.ndarray

    def bends(self, x: np.ndarray, multipliers: np.ndarray | None, directions: np.ndarray) -> np.ndarray:
        return self.hessian(x, multipliers) @ directions

    def hessian(self, x: np.ndarray, multipliers: np.ndarray | None = None) -> np.ndarray:
        return self.matrix if multipliers is None else self.matrix + self.region.constraints.hessian(x, multipliers)


class RoughSearch(Search):
    problem: RoughProblem

    def __init__(self, problem: RoughProblem, reader: Values, start: Iterate) -> None:
        super().__init__(problem, start)
        self.reader, self.start, self.roughness = reader, start.x, 0.0
        self.scale = 1 / np.where(start.x, np.abs(start.x), 1)
        self.aim = self._first_aim()
        #: How the slope differs between seeds, with the aim and the loss at which that was found.
        self.scatter = self.ordinary = np.zeros((1, len(start.x)))
        self.measured_at = math.nan, math.nan

    def _at(self, x: np.ndarray, tight: np.ndarray | None = None) -> Iterate:
        x, limits, is_feasible = self.region.restored(x, self.scale, tight)
        return Iterate(x, self.reader.loss(x) if is_feasible else math.inf, 0 * x, limits)

    def _first_aim(self) -> float:
        """A share of what a small move in some parameter changes."""
        for share in (0.02, 0.2, 2):
            moves = np.vstack([np.diag(share / self.scale), np.diag(-share / self.scale)])
            changes = np.abs([self._at(self.point.x + move).loss - self.point.loss for move in moves])
            if largest := changes[changes < math.inf].max(initial=0):
                self.steps = np.diag(share / self.scale)
                return largest / 10
        raise NoMinimum("the loss is level in every direction: start where the parameters matter to it")

    def _stencil(self, steps: np.ndarray, is_walled: np.ndarray) -> Stencil:
        """It keeps within the bounds. For a parameter close to one, its centre lies a little inside."""
        widths = self.region.upper - self.region.lower
        inset = np.minimum(self.reader.clearance * np.abs(steps).max(1), widths / 2) * is_walled
        for retreat in range(_MOST_RETREATS):
            if self._reaches_point(stencil := self._inset_stencil(steps, inset / 2**retreat)):
                break
        return stencil

    def _reaches_point(self, stencil: Stencil) -> bool:
        """Whether it foretells the loss between its centre and the point. If not, it describes some other place."""
        x = self.point.x
        if not (way := stencil.centre - x).any():
            return True
        foretold = (stencil.slope_at(x) + stencil.hessian() @ way / 2) @ way
        change = self.reader.loss(stencil.centre) - self.point.loss
        return bool(abs(change - foretold) <= self.aim + (abs(change) + abs(foretold)) / 3 < math.inf)

    def _inset_stencil(self, steps: np.ndarray, inset: np.ndarray) -> Stencil:
        x, lower, upper = self.point.x, self.region.lower, self.region.upper
        centre = self.region.clipped(np.clip(x, lower + inset, upper - inset))
        far = 1e3 * np.maximum(np.maximum(np.abs(x), np.abs(self.start)), 1)
        room = np.minimum(np.minimum(centre - lower, upper - centre) / 2, far)
        room = np.where(lower == upper, far, room)
        self.problem.hessians += 1
        stencil = self.reader.stencil(
            x, centre, steps, (room[:, None] / np.abs(steps)).min(0, where=steps != 0, initial=1e300), self.aim
        )
        return stencil.without(np.abs(stencil.bends.diagonal()) <= 8 * self.problem.noise(self.point, self.scale))

    def _next_steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The axes of the last Hessian, and the parameters that are too close to a bound to take part in those."""
        point, own = self.point, math.sqrt(2 * self.aim) / self.scale
        is_walled = np.minimum(point.x - self.region.lower, self.region.upper - point.x) < self.reader.clearance * own
        model = Quadratic(self.problem, point, Face(is_walled), self.scale, self.problem.matrix)
        axes = model.axes * np.sqrt(2 * self.aim / np.maximum(model.curvatures, 1e-12))
        # Other lengths meet other roughness.
        shares = np.random.default_rng(self.problem.hessians).choice([-1.3, -1, -0.75, 0.75, 1, 1.3], len(own))
        return np.hstack([axes, np.diag(own)[:, is_walled]]) * shares, is_walled

    def _modelled(self, stencil: Stencil) -> Quadratic:
        problem, x = self.problem, self.point.x
        problem.matrix = stencil.hessian()
        self.point = point = self.point._replace(slope=stencil.slope_at(x))
        # A parameter with no curvature takes the length of its longest step for its unit.
        least = math.sqrt(2 * self.aim) / np.abs(stencil.steps).max(1) / SLACK
        self.scale = scale_of(problem, np.maximum(np.abs(problem.matrix.diagonal()), least**2), point)
        face = self.region.pressed(point, self.scale)
        return Quadratic(problem, point, face, self.scale, problem.hessian(x, face.multipliers))

    def noise(self) -> float:
        return max(self.roughness, self.problem.noise(self.point, self.scale))

    def _gauge(self, stencil: Stencil) -> None:
        """What a quartic leaves of the loss along a line through the stencil. Each round takes another line."""
        mix = np.random.default_rng(self.problem.hessians).standard_normal(len(stencil.pulls))
        places, line = np.linspace(-1, 1, 11), stencil.steps @ (mix / max(length(mix), np.abs(mix).sum() / 2))
        losses = np.array([self.reader.loss(self.region.clipped(stencil.centre + t * line)) for t in places])
        if np.isfinite(losses).all():
            found = math.sqrt(np.polyfit(places, losses - losses.mean(), 4, full=True)[1].sum() / (len(places) - 5))
            self.roughness = math.sqrt(found * self.roughness) if self.roughness > found else found
            if _OVER_ROUGHNESS * self.roughness > self.aim:
                # Long steps take the loss's own shape for roughness, which would call for longer ones without end.
                self.roughness = min(self.roughness, self._spread())

    def _spread(self) -> float:
        """How far the loss at the point differs between seeds. No roughness is larger, and no gain that is chance."""
        x, ordinary = self.point.x, with_ordinary_draws(self.problem.objective)
        spread = length(scatter_of_slopes(ordinary, lambda own: np.array([self.reader.run(x, own)[0]])).ravel())
        return spread if math.isfinite(spread) else math.inf

    def _measure(self, stencil: Stencil) -> None:
        """Sobol's points have small errors and no fewer kinks, so the steps go by those of ordinary draws."""
        (aim, loss), objective = self.measured_at, self.problem.objective
        if not (1 / SLACK <= self.aim / aim <= SLACK and abs(self.point.loss - loss) <= SLACK * self.aim):
            slope, self.measured_at = functools.partial(self.reader.slope, stencil), (self.aim, self.point.loss)
            self.scatter = scatter_of_slopes(objective, slope)
            ordinary = with_ordinary_draws(objective)
            self.ordinary = self.scatter if ordinary is objective else scatter_of_slopes(ordinary, slope)

    def _wanted_aim(self, model: Quadratic, is_near: bool) -> float:
        """Far from the minimum, the steps need only be long enough for the roughness."""
        variances, least = _variances(model, self.ordinary), _OVER_ROUNDING * self.problem.noise(self.point, self.scale)
        usual = _OVER_VARIANCE * float(np.median(variances)) if is_near and len(variances) else self.aim
        if (most := self.reader.most_lengthening) is None:
            return max(least, usual, _OVER_ROUGHNESS * self.roughness)
        return max(least, usual, min(_OVER_ROUGHNESS * self.roughness, most**2 * usual) if is_near else 0)

    def run(self) -> Minimum:
        lower, upper, x = self.region.lower, self.region.upper, self.point.x
        steps, is_walled = self.steps, np.minimum(x - lower, upper - x) < 2 * self.steps.diagonal()
        failures = 0
        for _ in range(_MOST_ROUNDS):
            self._gauge(stencil := self._stencil(steps, is_walled))
            model = self._modelled(stencil)
            if is_near := model.decrement <= self.aim or failures > 1:
                self._measure(stencil)
            aim = self._wanted_aim(model, is_near) / 2 ** max(failures - 5, 0)
            variance, rounding = _variances(model, self.scatter).sum(), self.problem.noise(self.point, self.scale)
            enough = max(variance, 2 * self.noise()) if failures else max(_LEFT * variance, 10 * rounding)
            is_ready = 1 / SLACK <= self.aim / aim <= SLACK and _is_even(stencil)
            if is_near and is_ready and model.decrement <= enough:
                margin = max(4 * self.noise(), min(variance, self.aim / 2, self._spread()))
                if minimum := self._examined(model, stencil, margin):
                    self.scatter = np.vstack([self.scatter, self.reader.bias(stencil)])
                    return minimum
            elif model.decrement > enough or not is_near:
                failures = 0 if self._advanced(model) else failures + 1
            if failures > _MOST_FAILURES:
                raise NoMinimum(
                    f"the loss has a slope in {self.problem.names_in(model.axes @ model.slopes * self.scale)}, and no "
                    "step along it gains anything: take more samples, or keep the parameters where it is defined"
                )
            self.aim = float(np.clip(aim, self.aim / SLACK**2, self.aim * SLACK))
            steps, is_walled = self._next_steps()
        raise NoMinimum(
            f"the search does not come to rest in {self._moving()}. The least loss may lie at infinity, or the samples "
            "may be too few to show its curvature: add a bound or a penalty, or take more"
        )

    def _advanced(self, model: Quadratic) -> bool:
        """Whether a step has gained more than the roughness could."""
        point, noise = self.point, self.noise()
        if not self.radius >= (least := math.sqrt(2 * self.aim)):
            self.radius = max(model.extent / 2, least) if math.isnan(self.radius) else least
        while True:
            step, x, face = self.step_inside(model)
            gain = point.loss - (trial := self._at(x, face.tight)).loss
            if step.gain < 4 * noise and trial.loss < min(point.loss + 2 * noise, self.trail[-1].loss + 4 * noise):
                # The slopes can tell a gain that the loss is too rough to show. Such steps must not add up to a climb.
                self.move_to(trial, noise)
                return False
            if gain > step.gain / 10:
                self.radius = max(self.radius, 2.5 * step.size) if gain > step.gain * 3 / 4 else step.size
                self.move_to(trial, noise)
                return gain > 2 * noise
            if not step.gain > noise:
                return False
            self.radius = step.size / 3

    def _examined(self, model: Quadratic, stencil: Stencil, margin: float) -> Minimum | None:
        """The loss itself must rise both ways along each axis. None if the search has moved to a lower point."""
        point, weak = self.point, []
        if (lowest := self._probed(model, stencil)).loss < point.loss - margin:
            self.move_to(lowest, margin)
            self.radius = math.nan
            return None
        for axis, bend in zip(model.axes.T, model.bends, strict=True):
            sizes = np.linalg.solve(stencil.steps, axis)
            is_flat = abs(bend) <= model.doubtful
            move = axis / np.abs(sizes).max() if is_flat else axis * math.sqrt(2 * self.aim / abs(bend))
            ends = [self._at(point.x + share * move, model.face.tight) for share in (1, -1, 2, -2)]
            rises = np.array([end.loss for end in ends]) - point.loss
            if rises.min() < -margin:
                self.move_to(ends[int(rises.argmin())], margin)
                return None
            is_open = [not self._is_blocked(model, share * move) for share in (1, -1, 2, -2)] & (rises < math.inf)
            if is_open.all() and rises[2:].min() <= margin < rises[2:].max() / 10:
                raise NoMinimum(
                    f"the loss levels off along {self.problem.names_in(axis * self.scale)} and does not turn up again. "
                    "Add a bound or a penalty, or start elsewhere"
                )
            growth = rises[2:].sum() / rises[:2].sum() if is_open.all() and self.noise() < self.aim / 20 else 4
            weak += [axis] if is_flat or bend < 0 or not _PARABOLIC[0] < growth < _PARABOLIC[1] else []
        if weak:
            # The Hessian loses those axes, so that the parameters on them have no standard error.
            pulls = model.matrix @ np.array(weak).T
            self.problem.matrix = self.problem.matrix - pulls @ np.linalg.pinv(np.array(weak) @ pulls, 1e-14) @ pulls.T
        touched = self.region.touched(point.x, point.limits)._replace(multipliers=model.face.multipliers)
        found = Quadratic(self.problem, point, touched, self.scale, self.problem.hessian(point.x, touched.multipliers))
        return Minimum(found, found.axes[:, found.bends <= found.doubtful])

    def _probed(self, model: Quadratic, stencil: Stencil) -> Iterate:
        """The lowest point so far, inward of the near bounds, or along the flat axes, at lengths long and short.

        A simulation often degenerates on a bound, and in a corner no parameter may matter unless others move with it.
        """
        x, lower, upper = self.point.x, self.region.lower, self.region.upper
        is_near = ((stencil.centre != x) | (x == lower) | (x == upper)) & (lower < upper)
        inward = np.abs(stencil.steps).max(1) * np.where(x - lower < upper - x, 1, -1) * is_near
        flat = model.axes[:, np.abs(model.bends) <= model.doubtful]
        flat = flat / np.abs(np.linalg.solve(stencil.steps, flat)).max(0)
        moves = [*np.diag(inward), *flat.T, *-flat.T]
        moves += [inward] * (int(is_near.sum()) > 1) + [(self.start - x) * is_near]
        probes = [self._at(x + share * move) for move in moves if move.any() for share in _RUNGS]
        return min([self.trail[-1], *probes], key=lambda probe: probe.loss)

    def _is_blocked(self, model: Quadratic, move: np.ndarray) -> bool:
        return self.region.blocked(self.point.x, self.point.limits, 0 * move, move, model.face)[0] < 1


def _variances(model: Quadratic, scatter: np.ndarray) -> np.ndarray:
    """What each axis adds to the mean of Newton's decrement, at this minimum on other draws."""
    return np.nansum((scatter @ model.whitened()[:, model.bends > model.doubtful]) ** 2, 0)


def _is_even(stencil: Stencil) -> bool:
    """Whether its steps lie near the Hessian's axes, so that no small bend is the difference of two large ones."""
    sizes = np.sqrt(np.abs(stencil.bends.diagonal()))
    kept = np.flatnonzero(sizes)
    bends = np.linalg.eigvalsh(stencil.bends[np.ix_(kept, kept)] / np.outer(sizes[kept], sizes[kept]))
    return bool(np.abs(bends).min(initial=1) > 0.02)
