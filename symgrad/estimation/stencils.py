"""The slope and the curvature of a loss that is rough on a small scale, from differences over long steps.

On fixed draws, each sample's kink or jump is one of the loss, and exact derivatives see only the piece between two.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ..templates.support.interface.description import RESIDUALS
from ..templates.support.interface.sampling import PLACE_OF_SEED
from .problem import NoMinimum, Problem
from .residuals import Residuals

#: A step is long enough, and not too long, if its rise is within this factor of the aim.
SLACK = 4
_MOST_TRIES, _MOST_CHANGE = 24, 8


class Stencil(NamedTuple):
    """Around `centre`, by the columns of `steps`. In their units the Hessian is `bends`.

    The slope is `pulls`, at the `anchor`.
    """

    centre: np.ndarray
    anchor: np.ndarray
    steps: np.ndarray
    pulls: np.ndarray
    bends: np.ndarray

    def in_parameters(self, pulls: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.steps.T, pulls)

    def hessian(self) -> np.ndarray:
        matrix = self.in_parameters(self.in_parameters(self.bends).T)
        return (matrix + matrix.T) / 2

    def slope_at(self, x: np.ndarray) -> np.ndarray:
        return self.in_parameters(self.pulls) + self.hessian() @ (x - self.anchor)

    def without(self, is_flat: np.ndarray) -> Stencil:
        """With no curvature along some of its steps."""
        return self._replace(bends=np.where(is_flat | is_flat[:, None], 0, self.bends))


class Values:
    """It reads the loss alone, which takes about p² values for p parameters and needs no estimator."""

    #: How many times as long roughness may make its steps, if there is a limit. Second differences need them longest.
    most_lengthening: float | None = None
    #: How many steps from a bound its centre stays. Below 2, the steps are cut short there.
    clearance = 4.0

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def run(
        self, x: np.ndarray, objective: Any = None, entry_point: str = "forward"
    ) -> tuple[float, dict[str, np.ndarray]]:
        objective = objective or self.problem.objective
        self.problem.evaluations += 1
        sums, results = objective.interface.run(objective.plan.for_entry_point(entry_point), objective._at(x))
        return sums.item(0), results

    def loss(self, x: np.ndarray) -> float:
        """It is infinite where the module refuses the values, or has none."""
        try:
            loss = self.run(x)[0]
        except ValueError:
            return math.inf
        return loss if math.isfinite(loss) else math.inf

    def read(self, x: np.ndarray, objective: Any = None) -> Any:
        return self.run(x, objective)[0]

    def anchor(self, x: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Where `here` is read, for a stencil that serves the point x."""
        return centre

    def rise(self, here: Any, ahead: Any, behind: Any, step: np.ndarray) -> float:
        """Half the curvature over a step."""
        return (ahead + behind) / 2 - here

    def pulls(self, here: Any, changes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """`changes` has half the difference of the readings across each step."""
        return changes

    def bends(self, here: Any, changes: np.ndarray, steps: np.ndarray, centre: np.ndarray, rises: np.ndarray) -> Any:
        bends = np.diag(2 * rises)
        for i, j in itertools.combinations(range(len(rises)), 2):
            # A corner may lie outside the domain where the ends of its steps do not.
            for share in (1, -1, 1 / 2, -1 / 2, 1 / 8):
                weight = abs(share)
                if found := self._across(here, centre, weight * steps[:, i] + share * steps[:, j]):
                    bends[i, j] = bends[j, i] = (found[0] / weight**2 - rises[i] - rises[j]) * np.sign(share)
                    break
        return bends

    def _across(self, here: Any, centre: np.ndarray, step: np.ndarray) -> tuple[float, Any] | None:
        """The rise and the change, if both ends are finite."""
        try:
            ahead, behind = (self.read(self.problem.region.clipped(centre + sign * step)) for sign in (1, -1))
        except NotSquares:
            raise
        except ValueError:
            return None
        rise, change = self.rise(here, ahead, behind, step), (ahead - behind) / 2
        return (float(rise), change) if np.isfinite(rise) and np.isfinite(change).all() else None

    def _fitted(self, here: Any, centre: np.ndarray, step: np.ndarray, most: float, aim: float) -> tuple[Any, ...]:
        """The step whose rise is near the aim, or else the longest that is finite. With that rise, and the change."""
        short, long, factor, best = 0.0, math.inf, min(1.0, most), None
        for _ in range(_MOST_TRIES):
            found = self._across(here, centre, factor * step)
            size = abs(found[0]) if found else math.inf
            if found and (size < SLACK * aim or not short):
                best = (factor * step, *found)
            if aim / SLACK < size < SLACK * aim or (size < aim and factor >= most):
                break
            short, long = (factor, long) if size < aim else (short, factor)
            if long < 1.2 * short:
                break
            guess = factor * np.clip(math.sqrt(aim / (size or 1e-300)), 1 / _MOST_CHANGE, _MOST_CHANGE)
            factor = min(math.sqrt(short * long) if short and long < math.inf else guess, most)
        if best is None:
            names = self.problem.names_in(step / np.where(centre, centre, 1))
            raise NoMinimum(f"the loss is not finite beside the last point, along {names}: add a bound there")
        return best

    def stencil(self, x: np.ndarray, centre: np.ndarray, steps: np.ndarray, most: np.ndarray, aim: float) -> Stencil:
        """Each step is stretched, by at `most` its factor, until the loss rises along it by about the `aim`."""
        try:
            here = self.read(anchor := self.anchor(x, centre))
        except NotSquares:
            raise
        except ValueError as fault:
            raise NoMinimum(f"the loss is not defined just inside a bound: {fault}") from None
        columns = (self._fitted(here, centre, step, own, aim) for step, own in zip(steps.T, most, strict=True))
        fitted, rises, changes = (np.array(part).T for part in zip(*columns, strict=True))
        bends = self.bends(here, changes, fitted, centre, rises)
        return Stencil(centre, anchor, fitted, self.pulls(here, changes, fitted), bends)

    def slope(self, stencil: Stencil, objective: Any) -> np.ndarray:
        """At the same centre and steps, on any draws."""
        centre, steps, clipped = stencil.centre, stencil.steps, self.problem.region.clipped
        ends = np.array([[self.read(clipped(centre + sign * step), objective) for step in steps.T] for sign in (1, -1)])
        changes = (ends[0] - ends[1]).T / 2
        return stencil.in_parameters(self.pulls(self.read(stencil.anchor, objective), changes, steps))

    def bias(self, stencil: Stencil) -> np.ndarray:
        """That of the slope, which goes as the square of the steps."""
        halved = self.slope(stencil._replace(steps=stencil.steps / 2), self.problem.objective)
        return (stencil.in_parameters(stencil.pulls) - halved) * 4 / 3


class Slopes(Values):
    """It reads the gradient, 2p times, where that is the slope of the loss on fixed draws."""

    most_lengthening = 2.0

    def read(self, x: np.ndarray, objective: Any = None) -> Any:
        self.problem.evaluations += 1
        loss, slope = (objective or self.problem.objective)(x)
        return slope + 0 * loss

    def rise(self, here: Any, ahead: Any, behind: Any, step: np.ndarray) -> float:
        return step.dot(ahead - behind) / 4

    def pulls(self, here: Any, changes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return here @ steps

    def bends(self, here: Any, changes: np.ndarray, steps: np.ndarray, *_: Any) -> Any:  # type: ignore[override]
        return (steps.T @ changes + changes.T @ steps) / 2

    def slope(self, stencil: Stencil, objective: Any) -> np.ndarray:
        """Every scramble of Sobol's points may put as many past a kink, so each is read a little to one side."""
        seed = objective.arrays["call:window"].item(PLACE_OF_SEED) % 2**32
        aside = np.random.default_rng(seed).uniform(-1, 1, len(stencil.pulls)) / (8 * len(stencil.pulls) ** 0.5)
        x = self.problem.region.clipped(stencil.centre + stencil.steps @ aside)
        return self.read(x, objective) - stencil.hessian() @ (x - stencil.centre)

    def bias(self, stencil: Stencil) -> np.ndarray:
        return np.zeros(len(stencil.pulls))


class NotSquares(ValueError):
    """The loss is not what `residuals=` claims."""


class Squares(Values):
    """It reads the residuals, 2p times, and leaves out their second derivatives as Gauss and Newton do."""

    most_lengthening, clearance = 1.0, 1.0

    def __init__(self, problem: Problem, named: Residuals | None = None) -> None:
        """Unless an output is `named`, they are those that the compiler found in the loss."""
        super().__init__(problem)
        self.named, self.factor = named, named.factor if named else math.nan

    def read(self, x: np.ndarray, objective: Any = None) -> Any:
        loss, results = self.run(x, objective, "forward" if self.named else RESIDUALS)
        keys = [f"output:{self.named.name}"] if self.named else [key for key in results if key.startswith("residual:")]
        values = np.concatenate([results[key].ravel() for key in keys], dtype=float)
        values[np.isnan(values) & math.isfinite(loss)] = 0
        if 0 < (total := values.dot(values)) < math.inf:
            self.factor = loss / total if math.isnan(self.factor) else self.factor
            if not (self.factor > 0 and abs(loss - self.factor * total) <= 4 * self.problem.eps ** (1 / 2) * loss):
                raise NotSquares(self.named.false_claim() if self.named else "")
        return values

    def anchor(self, x: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """The residuals at the centre are larger, and would magnify each error in their slopes."""
        return x

    def rise(self, here: Any, ahead: Any, behind: Any, step: np.ndarray) -> float:
        return self.factor * np.sum((ahead - behind) ** 2) / 4

    def pulls(self, here: Any, changes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return 2 * self.factor * here @ changes

    def bends(self, here: Any, changes: np.ndarray, *_: Any) -> Any:  # type: ignore[override]
        return 2 * self.factor * changes.T @ changes
