"""The options and the arrays that a call has one of for each clock."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .conversion import as_count
from .description import OWN_STEPS, PER_STEP, Description
from .spelling import spellings_in

#: About how many rows a kernel takes through time together.
ROWS_IN_FLIGHT = 16


def lengths_keys(model: Description) -> dict[str, str]:
    """The key that each clock's lengths have among the arrays."""
    if model.has_several_clocks:
        return {clock: f"lengths:{clock}" for clock in model.clocks}
    return dict.fromkeys(model.clocks, "lengths")


def by_clock(model: Description, option: str, given: Any) -> dict[str, Any]:
    """`lengths` or `steps`, for the clocks that have it."""
    if not isinstance(given, Mapping):
        if model.has_several_clocks and given is not None:
            written = ", ".join(f"{clock!r}: ..." for clock in model.clocks)
            raise TypeError(f"{model.name} has several clocks, so {option} must say which: pass {option}={{{written}}}")
        given = {} if given is None else {(*model.clocks, "time")[0]: given}
    typed = spellings_in(option, given, model.clocks)
    if unknown := [name for name in typed if name not in model.clocks]:
        if not model.clocks:
            raise TypeError(f"{model.name} has no time axis, so it takes neither steps nor lengths")
        raise ValueError(f"{option} has the key {unknown[0]!r}, and {model.name} has the clocks {list(model.clocks)}")
    return {name: given[own] for name, own in typed.items() if given[own] is not None}


def as_option(model: Description, option: str, clock: str, value: object = "") -> str:
    """For a message: how a caller gives it."""
    return f"{option}={{{clock!r}: {value or '...'}}}" if model.has_several_clocks else f"{option}={value}"


def clocks_shown(model: Description, keys: Collection[str]) -> set[str]:
    """Those whose number of steps one of these arrays has as an axis, and that the lengths need not give."""
    shown = {model.fields[name].clock for name in model.named("series") if name in keys}
    shown |= {"time"} if "times" in keys and "times" not in model.fields else set()
    axes = {length for key in keys for length in model.field_of(key).shape} if model.stacked_clocks else ()
    return shown | {clock for clock in model.stacked_clocks if OWN_STEPS + clock in axes}


def steps_by_clock(model: Description, arrays: Mapping[str, Any], given: Any) -> dict[str, int]:
    """`steps=`, and for a clock that has nothing but lengths, the longest of them."""
    steps = {clock: as_count("steps", count, 0) for clock, count in by_clock(model, "steps", given).items()}
    for clock, key in lengths_keys(model).items():
        if key in arrays and clock not in steps and clock not in clocks_shown(model, arrays):
            steps[clock] = max(0, np.max(arrays[key], initial=0))
    return steps


def lengths_table(plan: Any, arrays: Mapping[str, Any]) -> np.ndarray:
    """A row for each example, and a column for each clock."""
    table = np.empty((plan.examples, len(plan.steps_on)), np.int64)
    for column, (clock, key) in zip(table.T, lengths_keys(plan.model).items(), strict=True):
        column[...] = arrays.get(key, plan.steps_on[clock])
    return table


def counted_examples(plan: Any, lengths: np.ndarray) -> Any:
    """A mask of those with a step on some clock: for a gradient, on one that the loss or a cotangent varies on.

    The others add only zeros, which a value such as `a / sg.steps` would turn into NaN.
    """
    model, name = plan.model, plan.entry_name
    cotangents = (model.field_of(key) for key in plan.shapes if key.startswith("cotangent:"))
    clocks = {field.clock if field.per == PER_STEP else "" for field in cotangents}
    if not name.startswith("pullback") or "weight:loss" in plan.entry_point.inputs:
        clocks.add("" if name == "forward" else model.loss_clock)
    return lengths[:, [clock in clocks or "" in clocks for clock in model.clocks]].any(1)


def neighbourly_order(lengths: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """An order of the rows of a `lengths_table` in which neighbours are alike on every clock. The counted come first.

    The first clock cuts the examples into bands, the next cuts each band, and so on, each band running back the way
    that the one before it came.
    """
    count, uneven = len(lengths), [column for column in lengths.T if (column != column[:1]).any()]
    cuts = max(1, round((count / ROWS_IN_FLIGHT) ** (1 / max(len(uneven), 1))))
    order, band = np.arange(count), np.zeros(count, np.int64)
    for depth, column in enumerate(uneven, 1):
        order = np.lexsort((np.where(band % 2, column, -column), band, ~is_counted))
        band[order] = np.arange(count) * cuts**depth // count
    return order
