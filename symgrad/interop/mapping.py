"""A call under `vmap`. A mapped axis becomes the module's batch axis where that means the same, and else a loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..templates.support.interface.description import PER_CALL
from .arguments import Signature
from .calls import INTERFACES, Call, Shape, evaluate, forward_plan, of_role, result_types


class Axis(NamedTuple):
    """A leading axis of the `operands` named. Results that are `summed` over it lack it, and the others have it."""

    size: int
    operands: frozenset[str]
    summed: frozenset[str] = frozenset()


def _inner_shapes(call: Call, axes: Sequence[Axis], shapes: Sequence[Shape]) -> list[Shape]:
    own = zip(call.operands, shapes, strict=True)
    return [shape[sum(key in axis.operands for axis in axes) :] for key, shape in own]


def mapped_types(call: Call, axes: Sequence[Axis], shapes: Sequence[Shape]) -> list[tuple[Shape, np.dtype]]:
    own = zip(call.results, result_types(call, _inner_shapes(call, axes, shapes)), strict=True)
    return [((*(axis.size for axis in axes if key not in axis.summed), *shape), dtype) for key, (shape, dtype) in own]


def evaluate_mapped(call: Call, axes: Sequence[Axis], operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    """`axes` are outermost first."""
    if not axes:
        return evaluate(call, operands)
    batched = call._replace(results=batchable(call, axes, [array.shape for array in operands]))
    if batched.results and (weights := weights_of(call, operands)) is not None and (weights != weights[0]).any():
        batched = call._replace(results=())
    looped = call._replace(results=tuple(key for key in call.results if key not in batched.results))
    found: dict[str, np.ndarray] = {}
    if batched.results:
        found |= zip(
            batched.results, evaluate(*as_batch(batched, axes[0], operands, np), per_example=True), strict=True
        )
    found |= zip(looped.results, _loop(looped, axes, operands), strict=True) if looped.results else {}
    return [found[key] for key in call.results]


def _loop(call: Call, axes: Sequence[Axis], operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    """It keeps no tapes."""
    axis, call = axes[0], call._replace(taped=())
    types = dict(zip(call.results, mapped_types(call, axes, [array.shape for array in operands]), strict=True))
    totals = [np.zeros(shape, np.float64 if key in axis.summed else dtype) for key, (shape, dtype) in types.items()]
    for k in range(axis.size):
        own = [a[k, ...] if key in axis.operands else a for key, a in zip(call.operands, operands, strict=True)]
        for key, total, result in zip(call.results, totals, evaluate_mapped(call, axes[1:], own), strict=True):
            total[... if key in axis.summed else k] += result
    return [total.astype(dtype, copy=False) for total, (_, dtype) in zip(totals, types.values(), strict=True)]


def _unbatchable(call: Call) -> set[str]:
    """The parameters, and the data that a penalty reads."""
    return {name for name, field in INTERFACES[call.fingerprint].model.fields.items() if field.per == PER_CALL}


def weights_of(call: Call, operands: Sequence[Any]) -> Any:
    """The cotangents of the mapped losses, if there are any. A batch has only one."""
    weights = dict(zip(call.operands, operands, strict=True)).get("cotangent:loss")
    return weights if weights is not None and weights.ndim else None


def batchable(call: Call, axes: Sequence[Axis], shapes: Sequence[Shape]) -> tuple[str, ...]:
    """The results that one call on a batch gives, if the weights of its losses are equal."""
    if len(axes) > 1 or of_role("direction", call.operands):
        return ()
    parameters, axis, plan = _unbatchable(call), axes[0], forward_plan(call, _inner_shapes(call, axes, shapes))
    # Examples in a batch have draws and masks of their own, and a batch of one step each can look like one series.
    is_different = plan.batch is not None or "seed" in call.operands or 1 in plan.steps_on.values() or not axis.size
    if is_different or axis.operands & parameters or not axis.operands & set(plan.shapes):
        return ()
    # Each mapped call has the penalty, and a batch has it once.
    has_penalty = "weight:penalty" in plan.entry_point.inputs
    if grads := of_role("grad", call.results):
        has_one_weight = not (has_penalty and "cotangent:loss" in call.operands)
        is_summed = all(f"grad:{key}" in axis.summed for key in grads if key in parameters)
        return call.results if has_one_weight and is_summed else ()
    # A batch has only the sum of its losses.
    return tuple(key for key in call.results if key != "loss" and not (has_penalty and key.startswith("slope:")))


def as_batch(call: Call, axis: Axis, operands: Sequence[Any], xp: Any) -> tuple[Call, list[Any]]:
    """The call and the operands that give those results, with `per_example`. `xp` is NumPy, or JAX's."""
    parameters = _unbatchable(call)
    apart = {
        key.partition(":")[2] for key in call.results if key.startswith(("slope:", "grad:")) and key not in axis.summed
    }
    batch = []
    for key, array in zip(call.operands, operands, strict=True):
        if key == "cotangent:loss":
            array = array.reshape(-1)[:1].reshape(())
        elif key not in axis.operands and key not in parameters and (key in apart or key.startswith("cotangent:")):
            array = xp.broadcast_to(array, (axis.size, *array.shape))
        batch.append(array)
    signature = Signature(INTERFACES[call.fingerprint].model)
    if not axis.operands.isdisjoint(signature.lengths.values()):
        # A series that is not mapped is shared, whatever the lengths add up to.
        steps = forward_plan(call, _inner_shapes(call, [axis], [array.shape for array in operands])).steps_on
        call = call._replace(options=(*call.options, *((signature.steps[clock], n) for clock, n in steps.items())))
    return call, batch
