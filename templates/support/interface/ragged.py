"""Series of unequal lengths: a list of them becomes one padded array, and gives the `lengths`."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ..threads.machine import require_memory
from .clocks import as_option, lengths_keys
from .description import PER_STEP, Field, argument_name
from .tables import listed_parts


class Examples:
    """The arrays of a series that was given as a list, one for each example, with their steps along `axis`.

    Times have an `extra` entry, for the start.
    """

    def __init__(self, name: str, parts: list[Any], axis: int, extra: int = 0) -> None:
        self.parts, self.axis, self.extra = parts, axis, extra
        self.lengths = [(part.shape[axis] if part.ndim > axis else 0) - extra for part in parts]
        if min(self.lengths) < 0:
            raise ValueError(f"{name}[{self.lengths.index(-1)}] is empty, and must hold at least the start")
        self.longest = parts[self.lengths.index(max(self.lengths))]
        for number, part in enumerate(parts):
            if tuple(part.shape) not in ((0,), self.shape_with(self.lengths[number])):
                raise ValueError(
                    f"the examples of {name} may differ only in their steps, and {name}[{number}] has the shape "
                    f"{tuple(part.shape)} where another has {tuple(self.longest.shape)}"
                )
        self.is_ragged = len(set(self.lengths)) > 1

    def shape_with(self, steps: int) -> tuple[int, ...]:
        return (*self.longest.shape[: self.axis], steps + self.extra, *self.longest.shape[self.axis + 1 :])

    def padded(self, steps: int, xp: Any) -> list[Any]:
        """With zeros, by the functions of `xp`, so that a framework's gradients reach each part."""
        require_memory(16 * len(self.parts) * math.prod(self.shape_with(steps)), "the padded series")
        padded = []
        for part, length in zip(self.parts, self.lengths, strict=True):
            if length < steps:
                zeros = xp.zeros(
                    self.shape_with(steps - length - self.extra), dtype=(part if length else self.longest).dtype
                )
                part = xp.concatenate([part, zeros], axis=self.axis) if length + self.extra else zeros
            padded.append(part)
        return padded


def examples_in(key: str, given: Any, field: Field, as_array: Callable[[Any], Any]) -> Examples | None:
    """None unless `given` is a list with a whole series in each entry."""
    parts, axis = listed_parts(given), int(field.sampled)
    if not parts or not hasattr(parts[0], "__len__"):
        return None
    first = next((part for part in map(as_array, parts) if tuple(part.shape) != (0,)), None)
    if first is None or first.ndim != axis + 1 + len(field.shape):
        return None
    return Examples(argument_name(key), list(map(as_array, parts)), axis, int(field.role == "times"))


def common_lengths(listed: Mapping[str, Examples], given: np.ndarray | None) -> Sequence[int]:
    """Those of the ragged series. `given` lengths may stop short of them, and show that a list is padded."""
    first, lengths = next((key, own.lengths) for key, own in listed.items() if own.is_ragged)
    for key, own in listed.items():
        name, other = argument_name(key), argument_name(first)
        if len(own.lengths) != len(lengths):
            raise ValueError(f"{name} has {len(own.lengths)} examples, and {other} has {len(lengths)}")
        if own.lengths != lengths and (own.is_ragged or given is None):
            k = int(np.argmax(np.not_equal(own.lengths, lengths)))
            raise ValueError(
                f"{name}[{k}] has {own.lengths[k]} steps, and {other}[{k}] has {lengths[k]}: the series of an example "
                "must have equal lengths. If one is padded, pass it as an array, or add lengths="
                + (". times holds the start too, so one entry more" if own.extra or listed[first].extra else "")
            )
    if given is not None and given.shape in ((), (len(lengths),)):
        for k in np.flatnonzero(given > lengths)[:1]:
            wanted = given[k] if given.ndim else given
            raise ValueError(f"{argument_name(first)}[{k}] has {lengths[k]} steps, and the call's lengths ask {wanted}")
    return lengths


def end_to_end(plan: Any, settled: Collection[str]) -> dict[str, str]:
    """By clock, a series that could hold the examples end to end, unless `steps=` has `settled` that.

    There are lengths for a batch then, and no series on that clock has its axis.
    """
    model, keys = plan.model, lengths_keys(plan.model)
    batched = {field.clock for field in map(model.field_of, plan.batched) if field.per == PER_STEP}
    series = {model.fields[name].clock: name for name in reversed(model.named("series")) if name in plan.shapes}
    return {c: name for c, name in series.items() if keys[c] in plan.batched and c not in (*batched, *settled)}


def refuse_end_to_end(model: Any, clock: str, name: str, lengths: np.ndarray, steps: int) -> None:
    if lengths.sum() == steps > lengths.max(initial=0):
        own = argument_name(lengths_keys(model)[clock])
        raise ValueError(
            f"{name} has no batch axis and {own} add up to its {steps} steps, so it could be several series end to "
            f"end, or one that each example reads from its start: pass np.split({name}, np.cumsum({own})[:-1]) for "
            f"the first, or add {as_option(model, 'steps', clock, steps)} for the second"
        )
