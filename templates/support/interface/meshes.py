"""Runs a call on a mesh. The kernel's steps are the substeps, so series are repeated and results gathered back."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..layouts.costs import fastest_layout, layout_costs
from ..layouts.variants import ACROSS_DIRECTIONS, ACROSS_STRETCHES
from ..threads.machine import MODEST_BYTES, require_memory
from .clocks import lengths_keys
from .description import PER_ROW, PER_STEP
from .planning import Plan

#: What the inputs that keep the stages from a switch are, where there is none.
WITHOUT_SWITCHES = {"step:earliest": -(2.0**100), "step:latest": 2.0**100}
MOST_PLANS_ON_MESHES = 256


class Mesh(NamedTuple):
    """`inputs` are the kernel's, with the axes (example, sample, substep), of which they may lack the first two.

    `numbers` says in which step each substep lies, unless there is one in each. `counts` has each example's substeps,
    unless they all fill the `width`. `effort` is about the most of them, and the same whatever the width.
    """

    width: int
    effort: int
    inputs: dict[str, np.ndarray]
    numbers: np.ndarray | None = None
    counts: np.ndarray | None = None


def even_mesh(plan: Plan, arrays: dict[str, Any], substeps: int = 1) -> Mesh:
    steps, dtype, wanted = plan.steps_on["time"], plan.dtype, plan.entry_point.inputs
    width, starts, lengths = steps * substeps, arrays["step:start"], arrays["step:length"]
    if (size := 8 * width * (len(wanted) * len(starts) if starts.ndim > 1 else 8)) > MODEST_BYTES:
        require_memory(size, "this call's substeps", "take fewer")
    numbers, places = np.divmod(np.arange(width), substeps)
    formulas: dict[str, Callable[[], Any]] = {
        "step:substep": lambda: lengths[..., numbers] / substeps,
        "step:now": lambda: starts[..., numbers] + lengths[..., numbers] * (places / substeps),
        "step:length": lambda: lengths[..., numbers],
        "step:start": lambda: starts[..., numbers],
        "step:number": lambda: numbers,
        "step:is_first": lambda: places == 0,
    }
    inputs = {key: formula().astype(plan.dtype_of(key)) for key, formula in formulas.items() if key in wanted}
    inputs |= {key: np.full(width, value, dtype) for key, value in WITHOUT_SWITCHES.items() if key in wanted}
    inputs["step:is_last"] = (places == substeps - 1).astype(dtype)
    counts = arrays[plan.lengths["time"]] * substeps if "time" in plan.lengths else None
    return Mesh(width, width, inputs, numbers if substeps > 1 else None, counts)


def run_on_mesh(
    run: Callable[..., Any], plan: Plan, arrays: dict[str, Any], mesh: Mesh
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """What `run` gives on the substeps, as if it had run on the steps."""
    given, numbers = mesh.inputs.copy(), mesh.numbers
    if "step:count" in plan.entry_point.inputs:
        count = np.asarray(arrays.get(plan.lengths.get("time", ""), plan.steps_on["time"]))
        given["step:count"] = count.astype(plan.dtype_of("step:count"))
    if mesh.counts is not None:
        given[lengths_keys(plan.model)["time"]] = mesh.counts
    if numbers is not None:
        given |= repeated_series(plan, arrays, numbers)
    signature = mesh.width, mesh.effort, *given, *[array.ndim for array in given.values()]
    if (fine := plan.others.get(signature)) is None:
        if len(plan.others) > MOST_PLANS_ON_MESHES:
            plan.others.clear()
        fine = plan.others[signature] = plan_on_mesh(plan, mesh, given)
    sums, results = run(fine, arrays | given)
    if numbers is not None:
        for key in fine.of_each_step:
            results[key] = in_steps(plan, fine, key, results[key], arrays, mesh)
    return sums, results


def keys_of_each_step(plan: Plan, pers: dict[str, str]) -> list[str]:
    """Those of the inputs or the results that run along the default clock, apart from the mesh itself."""
    keys = (key for key, per in pers.items() if per == PER_STEP and not key.startswith("step:"))
    return [key for key in keys if plan.model.field_of(key).clock == "time"]


def repeated_series(plan: Plan, arrays: dict[str, Any], numbers: np.ndarray) -> dict[str, np.ndarray]:
    if (keys := plan.others.get("series")) is None:
        keys = plan.others["series"] = keys_of_each_step(plan, plan.entry_point.inputs)
    repeated, steps, flat = {}, plan.steps_on["time"], None
    for key in keys:
        if (array := arrays.get(key)) is None:
            continue
        is_batched, is_sampled = has_batch_axis(plan, key), key in plan.by_sample
        if (size := array.nbytes // max(steps, 1) * (numbers.shape[-1] if is_batched else numbers.size)) > MODEST_BYTES:
            require_memory(size, f"{key} at each substep", "take fewer examples at a time")
        if numbers.ndim == 1 or not (is_batched or is_sampled):
            repeated[key] = array.take(numbers, is_batched + is_sampled, mode="clip")
        elif is_sampled:
            whole = array if is_batched else np.broadcast_to(array, (len(numbers), *array.shape))
            repeated[key] = np.stack([own.take(at, 1, mode="clip") for own, at in zip(whole, numbers, strict=True)])
        else:
            flat = numbers + steps * np.arange(len(numbers))[:, None] if flat is None else flat
            repeated[key] = array.reshape(-1, *array.shape[2:]).take(flat, 0, mode="clip")
    return repeated


def has_batch_axis(plan: Plan, key: str) -> bool:
    return key in plan.batched or (key.startswith("baseline:") and plan.batch is not None)


def plan_on_mesh(plan: Plan, mesh: Mesh, given: dict[str, np.ndarray]) -> Plan:
    """The same call with the substeps for its steps."""
    fine, key_of_lengths = copy.copy(plan), lengths_keys(plan.model)["time"]
    fine.is_on_mesh, fine.strides = True, {}
    fine.shapes = plan.shapes | {key: array.shape for key, array in given.items()}
    fine.batched, fine.by_sample = set(plan.batched), set(plan.by_sample)
    differs = mesh.numbers is not None and mesh.numbers.ndim > 1
    for key, array in given.items():
        if key.startswith("step:") or key == key_of_lengths:
            hidden = array.ndim - (plan.entry_point.inputs.get(key, PER_ROW) == PER_STEP or key == "step:is_last")
            fine.batched = fine.batched | {key} if hidden else fine.batched - {key}
            fine.by_sample |= {key} if hidden > 1 else set()
        elif differs:
            fine.batched.add(key)
    if differs:
        # Each example has the gradient of a series on its own mesh, even if the kernel never reads that series.
        slopes = (key for key in keys_of_each_step(plan, plan.entry_point.results) if key.startswith("grad:"))
        fine.batched |= {key.removeprefix("grad:") for key in slopes} & plan.shapes.keys()
    if mesh.counts is not None:
        fine.lengths = plan.lengths | {"time": key_of_lengths}
    # The layout and the threads' shares settle the last bits, so they must not depend on the width.
    if plan.directions == 1:
        choose_layout(fine, max((plan.steps_on | {"time": mesh.effort}).values()))
    fine.steps_on = plan.steps_on | {"time": mesh.width}
    fine.steps, fine.is_whole = max(fine.steps_on.values()), not fine.lengths and all(fine.steps_on.values())
    fine.lay_out_arrays()
    fine.of_each_step = [key for key in keys_of_each_step(plan, plan.entry_point.results) if key in fine.results]
    return fine


def choose_layout(plan: Plan, steps: int) -> None:
    """As for so many steps. A path seldom forgets its start, so it is not cut into stretches."""
    if plan.entry_point.costs:
        own, plan.steps = plan.steps, steps
        costs = layout_costs(plan)
        plan.costs = {across: costs[across] for across in costs if across not in (ACROSS_DIRECTIONS, ACROSS_STRETCHES)}
        plan.across, plan.steps = fastest_layout(plan), own


def in_steps(plan: Plan, fine: Plan, key: str, result: np.ndarray, arrays: dict[str, Any], mesh: Mesh) -> np.ndarray:
    """A gradient or a score is the sum over a step's substeps, and any other result that of the last."""
    is_last, shape, is_summed = mesh.inputs["step:is_last"], plan.results[key], key.startswith(("grad:", "score:"))
    ends, has_samples = np.flatnonzero(is_last), key in fine.by_sample
    starts = np.concatenate([[0], ends[:-1] + 1])[: len(ends)]
    if is_last.ndim == 1:
        axis = result.ndim - len(plan.row_shape(key, PER_STEP)) - (plan.directions > 1)
        found = np.add.reduceat(result, starts, axis) if is_summed else result.take(ends, axis)
        whole = np.zeros(shape, result.dtype)
        whole[(*[slice(None)] * axis, slice(len(ends)))] = found
        return whole
    result = result.swapaxes(1, 2) if has_samples else result
    flat = result.reshape(-1, *result.shape[2:])
    whole = np.zeros((plan.examples, plan.steps_on["time"], *result.shape[2:]), result.dtype)
    counts = np.broadcast_to(arrays.get(lengths_keys(plan.model)["time"], whole.shape[1]), plan.examples)
    whole[np.arange(whole.shape[1]) < counts[:, None]] = np.add.reduceat(flat, starts) if is_summed else flat[ends]
    whole = np.ascontiguousarray(whole.swapaxes(1, 2)) if has_samples else whole
    return whole if whole.ndim == len(shape) else whole.sum(0, np.float64).astype(result.dtype)
