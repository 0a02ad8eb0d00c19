"""Derivatives along a caller's own direction, which holds an array for some of the names that `wrt` may hold."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .arguments import converted
from .conversion import plain_array
from .directions import curvatures_in, require_entry_point
from .planning import Plan
from .spelling import spellings_in

Arrays = dict[str, np.ndarray]


def moved_shape(plan: Plan, name: str) -> tuple[int, ...]:
    """That of an argument. A state that was not given starts anew in each example."""
    if plan.model.fields[name].role == "state":
        examples = () if plan.batch is None else (plan.batch,)
        return plan.shapes.get(f"start:{name}", examples + plan.model.shape_of(name, plan.sizes))
    if name not in plan.shapes:
        raise ValueError(f"there is no derivative for {name}, which this call left out")
    return plan.shapes[name]


def as_directions(plan: Plan, arrays: Any, given: Mapping[str, Any]) -> Arrays:
    """By key. Each must have the shape and the labels of the argument that it moves."""
    found: dict[str, Any] = {f"direction:{name}": plain_array(own, plan.dtype) for name, own in given.items()}
    if any(array is None for array in found.values()):
        keyed = dict(zip(found, given.values(), strict=True))
        found = converted(plan.model, keyed, plan.steps_option, getattr(arrays, "labels", ()))
    for name, array in zip(given, found.values(), strict=False):
        if reason := plan.model.fields[name].no_gradient:
            raise ValueError(reason)
        if array.shape != (shape := moved_shape(plan, name)):
            raise ValueError(f"the direction of {name} must have the shape {shape}, and has {array.shape}")
    return found


def vector_as_directions(plan: Plan, arrays: Any, vector: Any) -> Arrays:
    """Like `params`, it may have further keys."""
    keys = list(vector.keys()) if hasattr(vector, "keys") else []
    typed = {name: name for name in keys} if keys == list(plan.wrt) else spellings_in("vector", keys, plan.wrt)
    if missing := [name for name in plan.wrt if name not in typed]:
        came = f"has {keys}" if hasattr(vector, "keys") else f"is a {type(vector).__name__}"
        raise TypeError(f"vector must be a dict that holds {missing[0]}, unless wrt leaves that out, and it {came}")
    return as_directions(plan, arrays, {name: vector[typed[name]] for name in plan.wrt})


def plan_like(interface: Any, entry_point: str, like: Plan, arrays: Arrays) -> Plan:
    return interface.plan(entry_point, arrays, like.wrt, like.steps_option, like.samples, like.threads)


def hessian_times(interface: Any, like: Plan, arrays: Arrays, directions: Arrays) -> tuple[Plan, np.ndarray]:
    """The plan, and its sums."""
    require_entry_point(interface.model, "curvature", "hessian")
    plan = plan_like(interface, "curvature", like, arrays := arrays | directions)
    return plan, interface.run(plan, arrays)[0]


def flat_hessian_times(interface: Any, like: Plan, arrays: Arrays, directions: Arrays) -> np.ndarray:
    plan, sums = hessian_times(interface, like, arrays, directions)
    return sums[curvatures_in(plan)]


def curvatures_by_name(plan: Plan, sums: np.ndarray) -> Arrays:
    places = (plan.sums[f"curvature:{name}"] for name in plan.wrt)
    return {name: sums[place].reshape(shape) for name, (place, shape) in zip(plan.wrt, places, strict=True)}


def run_pushforward(interface: Any, forward: Plan, arrays: Arrays, directions: Arrays, of: tuple[str, ...]) -> Arrays:
    """The results that `of` names, and the tangent of the penalty."""
    entry_point = "pushforward"
    if not interface.parameters or any(key.partition(":")[2] not in interface.parameters for key in directions):
        entry_point = "pushforward_with_inputs"
    if entry_point not in interface.model.entry_points:
        interface = interface.completed()
    require_entry_point(interface.model, entry_point, "derivatives in forward mode")
    plan = plan_like(interface, entry_point, forward, arrays := arrays | directions).for_entry_point(entry_point, of)
    if plan.is_large:
        interface.require_room(plan, arrays)
    sums, results = interface.run(plan, arrays)
    return results | {key: sums[place] for key, (place, _) in plan.sums.items()}


def tangents_of_results(interface: Any, forward: Plan, arrays: Arrays, given: Mapping[str, Any]) -> Arrays:
    """Under the keys that the results have. Integers have none."""
    keys = {key: f"tangent:{key.partition(':')[2]}" for key in forward.results if key not in forward.integers}
    of = (*keys.values(), *(["score:loss"] if forward.has_loss else []))
    if not given:
        shapes = {key: forward.results[key] for key in keys} | ({"loss": ()} if forward.has_loss else {})
        return {key: np.zeros(shape, forward.dtype) for key, shape in shapes.items()}
    results = run_pushforward(interface, forward, arrays, as_directions(forward, arrays, given), of)
    tangents = {key: results[own] for key, own in keys.items()}
    if forward.has_loss:
        terms = (results[key] for key in ("score:loss", "tangent:penalty") if key in results)
        with np.errstate(all="ignore"):
            tangents["loss"] = np.array(sum(term.sum(dtype=np.float64) for term in terms), forward.dtype)
    return tangents


def tangent_of_pullback(
    interface: Any, forward: Plan, arrays: Arrays, cotangents: Arrays, given: Mapping[str, Any]
) -> Arrays:
    """The cotangents have been converted, and stand still."""
    directions, weight = as_directions(forward, arrays, given), cotangents.pop("loss", np.zeros((), forward.dtype))
    if not cotangents and forward.has_loss and forward.wrt and {*given, *forward.wrt} <= {*interface.parameters}:
        bends = curvatures_by_name(*hessian_times(interface, forward, arrays, directions))
        for array in bends.values() if weight != 1 else ():
            array[...] = array * weight if weight else 0
        return bends
    interface = interface.completed()
    require_entry_point(interface.model, "pullback_tangent", "second derivatives")
    arrays = arrays | directions | {f"cotangent:{name}": array for name, array in cotangents.items()}
    if (plan := plan_like(interface, "pullback_tangent", forward, arrays)).is_large:
        interface.require_room(plan, arrays)
    return interface.gradients(plan, *interface.run(plan, arrays | {"weight:loss": weight, "weight:penalty": weight}))
