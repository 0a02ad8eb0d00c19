"""What the draws of a sampled model add to an estimate: how far other seeds would move it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..templates.support.interface.pooling import replicate_seeds
from ..templates.support.interface.sampling import PLACE_OF_SEED
from .quadratic import Quadratic


def require_own_draws(model: Any, inputs: Mapping[str, Any]) -> None:
    if inputs.get("seed") is None:
        raise TypeError(
            f"{model.name} is sampled, so its minimum depends on the draws: pass seed= to fix those, or use sg.fit"
        )
    if inputs.get("noise") is not None:
        raise TypeError(
            f"{model.name} is sampled, and its estimates' errors come from other seeds, which noise= would not change: "
            "leave that out, or give the noise as data"
        )


def on_other_draws(objective: Any) -> Iterator[Any]:
    for seed in replicate_seeds(objective.arrays["call:window"].item(PLACE_OF_SEED)):
        other = copy.copy(objective)
        other.arrays = objective.arrays | {"call:window": (window := objective.arrays["call:window"].copy())}
        window[PLACE_OF_SEED] = seed
        yield other


def with_ordinary_draws(objective: Any) -> Any:
    if "call:sampler" not in objective.arrays:
        return objective
    other = copy.copy(objective)
    other.arrays = {key: array for key, array in objective.arrays.items() if key != "call:sampler"}
    return other


def scatter_of_slopes(objective: Any, slope_of: Callable[[Any], np.ndarray]) -> np.ndarray:
    """Rows whose outer products add up to the covariance of a slope between seeds. It is NaN if one has none."""
    try:
        slopes = np.array([slope_of(own) for own in (objective, *on_other_draws(objective))])
    except ValueError:
        return np.full((1, len(objective.x0)), np.nan)
    return (slopes - slopes.mean(0)) / np.sqrt(len(slopes) - 1)


def sampling_errors(model: Quadratic, scatter: np.ndarray) -> np.ndarray:
    """Of each entry: how far such slopes move the minimum, with what is left of Newton's step."""
    is_firm = model.bends > model.doubtful
    axes = model.whitened()[:, is_firm]
    moves = np.vstack([scatter @ axes @ axes.T, model.axes[:, is_firm] @ model.newton[is_firm]])
    return np.sqrt(np.sum(moves**2, 0))


def terms_of_the_loss(objective: Any) -> int:
    """A sampled model has no scores for each step that would show which terms are masked."""
    plan = objective.plan
    if not (clock := plan.model.loss_clock):
        return int(plan.examples)
    lengths = objective.arrays[plan.lengths[clock]] if clock in plan.lengths else plan.steps_on[clock]
    return int(np.broadcast_to(lengths, plan.examples).sum())
