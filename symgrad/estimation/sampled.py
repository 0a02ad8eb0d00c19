"""Chooses how to find the minimum of a sampled loss, by what that is on fixed draws."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

from ..templates.support.interface.description import PILOT_OF_HVP, RESIDUALS, ROUGH, SMOOTH
from .problem import Iterate, NoMinimum, Problem
from .residuals import Residuals
from .rough import RoughProblem, RoughSearch
from .search import Search
from .starts import within_constraints
from .stencils import NotSquares, Slopes, Squares, Values
from .verdict import Minimum

#: A stencil of values takes the square of this many runs.
MOST_BY_VALUES = 40


def is_exact(objective: Any) -> bool:
    """Whether the module's gradient and Hessian are those of its loss on the objective's draws."""
    interface = objective.interface
    if not interface.model.is_random or interface.model.sample_loss != SMOOTH:
        return not interface.model.is_random
    model = interface.completed(for_hessian=True).model
    return PILOT_OF_HVP not in model.entry_points and not any(model.fields[x].no_hessian for x in objective.places)


class RoughResiduals(Residuals):
    """`Squares` checks the claim at each point that it reads."""

    problem: RoughProblem

    def check(self, point: Iterate) -> None:
        values = (reader := Squares(self.problem, self)).read(point.x)
        self.is_whole, self.size = bool(values.all()), max(len(values), 1)
        self.factor = 1 if math.isnan(reader.factor) else reader.factor

    def root(self, x: np.ndarray) -> np.ndarray:
        scale = np.sqrt(np.abs(self.problem.matrix.diagonal())) + 1e-300
        bends, turn = np.linalg.eigh(self.problem.matrix / scale / scale[:, None])
        return np.sqrt(np.where(bends > 1e-12, bends, 0))[:, None] * turn.T * scale


def _reader(problem: Problem) -> Values:
    """A watch may refuse a gradient at any point, so a model that has one is read by its values if it can be."""
    model, size = problem.objective.interface.model, len(problem.objective.x0)
    if model.sample_loss != ROUGH and not (model.watches and size <= MOST_BY_VALUES):
        return Slopes(problem)
    if size > MOST_BY_VALUES:
        raise ValueError(
            f"the gradient of {model.name} is not the slope of its loss on fixed draws, so sg.estimate takes "
            f"differences of that, for at most {MOST_BY_VALUES} numbers, and got {size}: name fewer in wrt=, or use "
            "sg.fit"
        )
    return Values(problem)


def rough_minimum(
    problem: RoughProblem, squares: Residuals | None, searches: list[Search]
) -> tuple[Minimum, np.ndarray]:
    """With the scatter of its slope between seeds."""
    region = problem.region
    x = region.clipped(problem.objective.x0.astype(float))
    sizes = np.where(x == 0, 1, np.abs(x))
    x, limits, _ = region.restored(within_constraints(problem, x, sizes) if region.constraints else x, 1 / sizes, None)
    # What the module refuses at the start may well be an argument, so it is not caught.
    if not math.isfinite(loss := Values(problem).run(x)[0]):
        raise NoMinimum(f"at the start the loss is {loss}: start where it is finite")
    start, problem.first_loss = Iterate(x, loss, 0 * x, limits), abs(loss) or 1

    def searched(reader: Values) -> tuple[Minimum, np.ndarray]:
        searches.append(search := RoughSearch(problem, reader, start))
        try:
            return search.run(), search.scatter
        except (OverflowError, np.linalg.LinAlgError):
            raise NoMinimum("the loss goes on falling, with no minimum in sight") from None

    if squares:
        squares.check(start)
        return searched(Squares(problem, squares))
    if RESIDUALS in problem.objective.interface.model.entry_points:
        # Only a call's values show that no weight is negative.
        with contextlib.suppress(NotSquares):
            return searched(Squares(problem))
    return searched(_reader(problem))
