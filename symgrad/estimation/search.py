"""Newton's method in a trust region, on one face of the feasible region at a time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .coasting import IMPLAUSIBLE, coast
from .kinks import descend_over_kinks
from .probes import Lower
from .problem import Iterate, NoMinimum, Problem, length
from .quadratic import Quadratic, Step, scale_of
from .region import Face
from .rounding import refuse_cancellation, refuse_poles
from .verdict import Minimum, creases, examine, is_regular

#: The distance to the minimum that is left, in standard errors.
TOLERANCE = 1e-7
#: The evaluations that one search may take: at least, and for each parameter.
_BUDGET = 4000, 100
_MOST_RESTARTS = 30
#: What a parameter's scale keeps of its last value. One whose effect fades must not be sent off to a plateau at once.
_MEMORY = 0.5


class Search:
    """From one start. `point` is always the best so far. A `caution` above 1 makes the first steps shorter."""

    def __init__(self, problem: Problem, start: Iterate, caution: float = 1) -> None:
        self.problem, self.region, self.caution = problem, problem.region, caution
        self.point, self.trail = start, [start]
        self.scale: Any = None
        self.memory = 0.0
        self.radius, self.hunches, self.coasts = math.nan, 2, caution == 1
        self.deadline = problem.evaluations + problem.hessians + _BUDGET[0] + _BUDGET[1] * len(start.x)
        self.multipliers: np.ndarray | None = None
        #: The decrement that counts as 0, for each unit of the loss.
        self.share = 1e-4 * TOLERANCE**2
        self.most = TOLERANCE**2

    def run(self) -> Minimum:
        for _ in range(_MOST_RESTARTS):
            try:
                return self._to_rest()
            except Lower as lower:
                self.move_to(lower.point, 0)
                self.radius, self.memory = math.nan, 0
            except (OverflowError, np.linalg.LinAlgError):
                break  # The derivatives have left the range of the numbers.
        raise NoMinimum(f"the loss goes on falling as {self._moving()} moves, with no minimum in sight")

    def _to_rest(self) -> Minimum:
        problem, start = self.problem, self.trail[0].x
        hunches = self.hunches
        model, is_shown = self._descend()
        if is_shown:
            return Minimum(model, creases(problem, model, start))
        firm = model.bends > model.doubtful
        if model.slopes[firm] @ model.newton[firm] <= 4 * problem.noise(self.point, model.scale) and (
            model.is_firm or length(model.slopes) ** 2 <= 4 * problem.noise(self.point, model.scale)
        ):
            return examine(problem, model, self.trail)
        before = self.point
        found, kink = descend_over_kinks(problem, model, max(self.radius, 1e-3 * model.extent) or 1)
        self.move_to(found, problem.noise(before, model.scale))
        is_sharp = kink and len(kink.jumps)
        if not is_sharp and (found is not before or self.hunches < hunches):
            raise Lower(found)
        if kink:
            return examine(problem, self._model(is_final=True), self.trail, kink if is_sharp else None)
        refuse_poles(problem, model, start)
        refuse_cancellation(problem, model)
        raise NoMinimum(
            f"the loss has a slope in {problem.names_in(model.axes @ model.slopes * model.scale)}, and no step along "
            "it gains anything. The loss may jump there or cease to be finite: add a bound or a constraint that keeps "
            "the parameters where it is defined"
        )

    def _descend(self) -> tuple[Quadratic, bool]:
        """The model at the last point, and whether the quick test has shown that point to be a minimum."""
        idle, lingering, least, may_coast = 0, 0, math.inf, self.coasts
        while True:
            model = self._model()
            point, decrement = self.point, model.decrement
            noise = self.problem.noise(point, model.scale)
            enough = min(self.most, self.share * abs(point.loss))
            # From here on, the Hessian no longer changes enough to matter to a standard error.
            near = 1e4 * enough + (30 * model.eps * (model.extent + math.sqrt(abs(point.loss)))) ** 2
            if decrement <= max(near, min(noise, 1e6 * enough)) and model.is_firm and is_regular(self.problem, model):
                self._polish(model, enough, noise)
                return model, True
            if point is self.trail[-1]:
                idle, lingering, least = 0, 0, decrement
            elif decrement < least / 2:
                idle, lingering, least = 0, lingering + 1, decrement
            else:
                idle += 1
            if idle >= (1 if decrement <= noise else 6) or lingering >= 50:
                break
            if may_coast and decrement > max(near, noise) and np.abs(model.bends).min() > 1000 * model.doubtful:
                self._count_step(model)
                may_coast = coast(self, model, near / 4, noise)
                if self.point is not point:
                    self.move_to(self.point, noise)
                    self.memory, self.radius = 0, math.nan
                    continue
            if (step := self.advance(model, noise)) is None:
                break
            may_coast = self.coasts and step.damping == 0
        return self._model(is_final=True, hessian=model.matrix), False

    def _polish(self, model: Quadratic, enough: float, noise: float) -> None:
        """The last steps of Newton's method, for which one Hessian serves."""
        while (decrement := model.decrement) > enough:
            trial = self.problem.at(self.point.x - model.axes.dot(model.newton), model.scale, model.face.tight)
            model.aim(trial.lagrangian_slope(model.face.multipliers))
            if not (trial.loss <= self.point.loss + 100 * noise and model.decrement < decrement / 2):
                break
            self.point = model.point = trial

    def _model(self, is_final: bool = False, hessian: np.ndarray | None = None) -> Quadratic:
        point, problem = self.point, self.problem
        if point.limits is not None and not self.region.constraints.is_linear:
            if self.scale is None:
                self.rescale(problem.hessian(point.x).diagonal())
            self.multipliers = self.region.pressed(point, self.scale).multipliers
        if hessian is None:
            hessian = problem.hessian(point.x, self.multipliers)
        if is_final:
            self.memory = 0
        scale = self.rescale(hessian.diagonal())
        return Quadratic(problem, point, self.region.pressed(point, scale), scale, hessian)

    def rescale(self, diagonal: np.ndarray) -> np.ndarray:
        scale = scale_of(self.problem, diagonal, self.point)
        self.scale, self.memory = np.maximum(scale, self.memory * self.scale) if self.memory else scale, _MEMORY
        return self.scale

    def move_to(self, point: Iterate, noise: float) -> None:
        self.point = point
        if point.loss < self.trail[-1].loss - noise:
            self.trail.append(point)
        if point.loss < -(self.problem.floor**-0.75):
            raise NoMinimum(f"the loss falls without limit as {self._moving()} moves, so it has no minimum")

    def _moving(self) -> str:
        earlier, x = self.trail[max(len(self.trail) - 4, 0)].x, self.point.x
        return self.problem.names_in((x - earlier) / (np.abs(x) + np.abs(earlier)))

    def _count_step(self, model: Quadratic) -> None:
        if self.problem.evaluations + self.problem.hessians > self.deadline:
            raise NoMinimum(f"after thousands of steps the loss still falls as {self._moving()} moves")
        if math.isnan(self.radius):
            self.radius = (max(model.extent, length(model.slopes) / 8) / self.caution) or 1

    def advance(self, model: Quadratic, noise: float) -> Step | None:
        """Takes a step that lowers the loss, or gives None if the model finds none."""
        self._count_step(model)
        point, problem, shrink = self.point, self.problem, 0.5
        while True:
            step, x, face = self.step_inside(model)
            if not step.gain > 0:
                return None
            trial = problem.at(x, model.scale, face.tight)
            if (gain := point.loss - trial.loss) > IMPLAUSIBLE * max(step.gain, abs(point.loss), noise):
                gain = -math.inf
            if gain < step.gain / 4:
                noise = max(noise, problem.gauge(point, trial))
            blur = max(100 * noise, min(model.eps * model.extent**2, 1e-6 * (self.trail[0].loss - point.loss)))
            if gain < step.gain / 4 and abs(gain - step.gain) <= blur:
                # The slopes can tell a gain that the loss is too coarse to show.
                slopes = point.lagrangian_slope(face.multipliers) + trial.lagrangian_slope(face.multipliers)
                by_slopes = -float(slopes.dot(trial.x - point.x)) / 2
                gain = by_slopes if step.gain / 2 < by_slopes < 2 * step.gain or step.gain <= noise else gain
            if gain > 1e-4 * step.gain:
                break
            if step.gain <= noise and (step.damping == 0 or gain >= -noise):
                return None
            slight = 1e-5 * min(self.trail[0].loss - point.loss, abs(point.loss))
            if self.hunches and step.damping == 0 and max(step.gain, -gain) < slight:
                # So near the end, Newton's step seldom fails but at a kink, which shorter steps only creep up to.
                self.hunches -= 1
                return None
            self.radius, shrink = shrink * min(step.size, self.radius), shrink / 2
            if not self.radius > 0:
                return None
        if gain < step.gain / 4:
            self.radius = step.size / 2
        elif gain > step.gain * 3 / 4:
            self.radius = max(self.radius, 3 * step.size)
        if step.damping == 0 and gain > 1.15 * step.gain > 100 * noise and not model.is_root:
            trial, step = self._extended(trial, step, face)
            self.memory = self.memory if step.damping == 0 else 0
        self.move_to(trial, noise)
        return step

    def _extended(self, trial: Iterate, step: Step, face: Face) -> tuple[Iterate, Step]:
        """Doubles a step that fell short. Far below its optimum, Newton's method adds only half to a variance."""
        point, factor = self.point, 1
        while factor < 1024 and trial.slope.dot(step.move) < 0:
            x = point.x + 2 * factor * step.move
            if self.region.is_bounded and self.region.excludes(x):
                break
            if not (further := self.problem.at(x, self.scale, face.tight)).loss < trial.loss:
                break
            trial, factor = further, 2 * factor
        return trial, step._replace(damping=0 if factor == 1 else math.nan)

    def step_inside(self, model: Quadratic) -> tuple[Step, np.ndarray, Face]:
        """The model's step, which turns along each bound or constraint that it meets. With its end, and that's face."""
        point, region, face = self.point, self.region, model.face
        step, moved, gain = model.step(self.radius), 0.0, 0.0
        if not region.is_bounded and point.limits is None:
            return step, point.x + step.move, face
        end = point.x
        while (blocked := region.blocked(end, point.limits, end - point.x, step.move, face))[0] < 1:
            share, narrower = blocked
            falls = -float((point.slope + model.times(end - point.x)).dot(step.move))
            gain += share * falls - share**2 * (falls - step.gain)
            end, moved = end + share * step.move, math.hypot(moved, share * step.size)
            if narrower.held is not None:
                met = narrower.held if face.held is None else narrower.held & ~face.held
                end[met] = np.where(step.move > 0, region.upper, region.lower)[met]
            face = narrower
            model = Quadratic(self.problem, point, face, model.scale, model.matrix, model.is_root)
            model.aim(point.slope + model.times(end - point.x))
            step = model.step(math.sqrt(max(self.radius**2 - moved**2, self.radius**2 / 100)))
        if end is point.x:
            return step, end + step.move, face
        end = end + step.move
        return Step(end - point.x, gain + step.gain, length((end - point.x) * model.scale), math.nan), end, face
