"""Calls that follow a direction, and what they should return. A matrix is compared times the point's direction."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from ..ir import Level, Role, parsed
from .calls import Call, Calls

#: `jacobian` may make one pass for each parameter.
_MOST_COLUMNS = 2000


def tangent_calls(calls: Calls) -> Iterator[Call]:
    entry_points = calls.reference.derived.entry_points
    yield from filter(None, [jacobians(calls)])
    if "curvature" in entry_points:
        levels = {Role.CURVATURE.of(name): Level.CALL for name in calls.params}
        yield calls.call("hvp", functools.partial(_hvp, calls), calls.expected("curvature", levels))
    if "pushforward_with_inputs" in entry_points:
        levels = {key: level for key, level in _levels(calls).items() if parsed(key)[0] is Role.TANGENT}
        if expected := calls.expected("pushforward_with_inputs", levels):
            yield calls.call("the adapters' tangents", functools.partial(_pushforward, calls), expected)
    if "pullback_tangent" in entry_points:
        point = calls.point.with_inputs({"weight:penalty": calls.point.inputs["weight:loss"]})
        expected = calls.expected("pullback_tangent", calls.slope_levels, point)
        yield calls.call("the adapters' second derivatives", functools.partial(_pullback_tangent, calls), expected)


def jacobians(calls: Calls, most_columns: int = _MOST_COLUMNS) -> Call | None:
    """Of the loss and of each output."""
    if "pushforward" not in calls.reference.derived.entry_points:
        return None
    if sum(value.size for value in calls.params.values()) > most_columns:
        excuse = f"the model has over {most_columns} parameters at these sizes"
        return calls.call("jacobian", lambda module: {}, {})._replace(excuse=excuse)
    levels = {key: level for key, level in _levels(calls).items() if parsed(key)[1] not in calls.model.leaves}
    return calls.call("jacobian", functools.partial(_jacobians, calls, levels), calls.expected("pushforward", levels))


def _levels(calls: Calls) -> dict[str, Level]:
    """Of the tangents of the real outputs and final states, and of the scores."""
    written = calls.reference.derived.written.results
    real = (key for key, node in written.items() if key != "loss" and not node.dtype.is_integer)
    levels = {Role.TANGENT.of(parsed(key)[1]): calls.value_levels[key] for key in real}
    if calls.has_loss:
        levels[Role.SCORE.of("loss")] = calls.model.equations.results["loss"].level | Level.ROW
    return levels


def _directions(calls: Calls, names: Iterable[str]) -> dict[str, np.ndarray]:
    return {name: calls.argument(Role.DIRECTION.of(name)) for name in names}


def _jacobians(calls: Calls, keys: Iterable[str], module: ModuleType) -> dict[str, Any]:
    found, directions = {}, _directions(calls, calls.params)
    for key in keys:
        matrices = module.jacobian(calls.params, parsed(key)[1], **calls.inputs)
        found[key] = sum(np.tensordot(matrices[name].astype(float), x, x.ndim) for name, x in directions.items())
    return found


def _hvp(calls: Calls, module: ModuleType) -> dict[str, Any]:
    bends = module.hvp(calls.params, _directions(calls, calls.params), **calls.inputs)
    return {Role.CURVATURE.of(name): bend for name, bend in bends.items()}


def _pushforward(calls: Calls, module: ModuleType) -> dict[str, Any]:
    prepared = module.INTERFACE.prepare("forward", calls.params, dict(calls.inputs))
    tangents = module.INTERFACE.pushforward(*prepared, _directions(calls, calls.everything))
    return {Role.TANGENT.of(parsed(key)[1]): tangent for key, tangent in tangents.items()}


def _pullback_tangent(calls: Calls, module: ModuleType) -> dict[str, Any]:
    plan, arrays = module.INTERFACE.prepare("forward", calls.params, dict(calls.inputs), calls.everything)
    cotangents = {"loss": calls.point.inputs["weight:loss"]} if calls.has_loss else {}
    for name in module.INTERFACE.outputs:
        cotangents[name] = np.reshape(calls.point.inputs[Role.COTANGENT.of(name)], plan.results[Role.OUTPUT.of(name)])
    shapes = {name: np.shape(cotangent) for name, cotangent in cotangents.items()}
    bends = module.INTERFACE.pullback_tangent(plan, arrays, shapes, cotangents, _directions(calls, calls.everything))
    return {Role.GRAD.of(name): bend for name, bend in bends.items()}
