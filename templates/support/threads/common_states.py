"""Runs a gradient in rounds, so that states which read no data are computed once for all the examples.

A round for all examples leaves sums of cotangents, whose means a later round for one example takes back to the
parameters. That round then counts once for each example.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..interface.planning import Plan

#: What Python takes to run one more kernel, in multiply-adds.
COST_OF_A_ROUND = 4e6


def rounds_in_common(plan: Plan) -> list[tuple[Plan, bool]]:
    """Their plans, each with whether it is for all examples. There are none unless they are right, and save time."""
    model = plan.model
    if plan.entry_name not in ("gradient", "tangent") or plan.part_length or not plan.is_whole or plan.examples < 2:
        return []
    for_one = [model.entry_points[name] for name, is_for_all in model.common_rounds if not is_for_all]
    if any(key in plan.batched for own in for_one for key in own.inputs) or set(plan.wrt) - set(model.named("param")):
        return []
    rounds = [(plan.common_round(*own), own[1]) for own in model.common_rounds]
    cost = sum(own.costs[own.across] + COST_OF_A_ROUND for own, _ in rounds)
    return rounds if is_worth_rounds(cost, plan.costs[plan.across]) else []


def is_worth_rounds(cost: float, cost_without: float) -> bool:
    """A round for one example cannot use the other threads."""
    return 2 * cost < cost_without


@np.errstate(all="ignore")
def run_in_common(
    run: Callable[..., np.ndarray],
    plan: Plan,
    rounds: list[tuple[Plan, bool]],
    arrays: dict[str, Any],
    results: dict[str, Any],
) -> np.ndarray:
    """Fills the `results` of `plan`, and gives its sums."""
    sums, arrays, count = np.zeros(plan.sums_length), dict(arrays), plan.examples
    penalty = arrays.get("weight:penalty", 1)
    for own, is_for_all in rounds:
        repeats, found = 1 if is_for_all else count, {}
        for key, shape in own.results.items():
            dtype = np.float64 if key in own.widened else own.dtype_of(key)
            found[key] = results[key] if is_for_all and key in results else np.zeros(shape, dtype)
        arrays["weight:penalty"] = np.array(penalty / repeats, plan.dtype)
        part = run(own, own.defaults | arrays, found, None)
        for key, (place, _) in own.sums.items():
            sums[plan.sums[key][0]] += part[place] * repeats
        for key, value in found.items():
            if key not in results:
                arrays[key] = np.asarray(value / count, plan.dtype) if is_for_all else value
            elif not is_for_all:
                results[key][...] = value
    return sums.astype(plan.dtype, copy=False)
