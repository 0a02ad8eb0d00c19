"""Axes whose length is an example's own steps. Arrays have room for the padded steps, and each example must fit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .clocks import lengths_table
from .description import OWN_STEPS, Description, argument_name, formula_value


def refusal_of_no_steps(model: Description, clock: str, subject: str) -> ValueError:
    return ValueError(
        f"{subject} has no steps on the clock {clock!r}, and {model.name} stacks those steps along an axis, which "
        "cannot be empty: leave such examples out, or give each a step"
    )


def sizes_of_examples(plan: Any, arrays: dict[str, np.ndarray]) -> Iterator[tuple[dict[str, int], np.ndarray]]:
    """Each set of sizes that some examples have, with a mask of those."""
    clocks = plan.model.stacked_clocks
    table = lengths_table(plan, arrays)[:, list(map(plan.model.clocks.index, clocks))]
    for lengths in dict.fromkeys(map(tuple, table.tolist())):
        own = {OWN_STEPS + clock: length for clock, length in zip(clocks, lengths, strict=True)}
        yield plan.sizes | own, (table == lengths).all(1)


def require_own_lengths(plan: Any, arrays: dict[str, np.ndarray]) -> None:
    """The lengths must be in range already."""
    model = plan.model
    for clock, column in zip(model.clocks, lengths_table(plan, arrays).T, strict=True):
        if clock in model.stacked_clocks and not column.all():
            raise refusal_of_no_steps(model, clock, f"example {column.argmin()}")
    # An axis such as `10 - sg.steps` is longer for fewer steps.
    axes = [(name, own) for name, field in model.fields.items() for own in field.shape if not own.isidentifier()]
    axes = [(name, formula) for name, formula in axes if OWN_STEPS in formula]
    if not axes and not any(OWN_STEPS in formula for formula, _ in model.constraints):
        return
    for sizes, examples in sizes_of_examples(plan, arrays):
        if broken := model.broken_constraint(sizes):
            raise ValueError(f"in example {examples.argmax()}, {broken}")
        for name, formula in axes:
            if (needed := formula_value(formula, sizes)) > (room := formula_value(formula, plan.sizes)):
                raise ValueError(
                    f"an axis of {name} has the length {needed} in example {examples.argmax()}, which is more "
                    f"than the {room} that the padded steps give it: pass examples of one length at a time, unpadded"
                )


def has_own_lengths(plan: Any, key: str) -> bool:
    """Whether the shape or the range of an array of indices differs from one example to the next."""
    field = plan.model.field_of(key)
    return any(OWN_STEPS in formula for formula in (field.index, *field.shape))


def own_entries(plan: Any, arrays: dict[str, np.ndarray], key: str, steps: np.ndarray | None) -> Any:
    """A mask of the entries of an array of indices that are not padding. Each must lie in its example's own range.

    `steps` marks those that each example takes, or is None.
    """
    field, given = plan.model.field_of(key), arrays[key]
    indices = given if key in plan.batched else np.broadcast_to(given, (plan.examples, *given.shape))
    read, bounds = np.zeros(indices.shape, bool), np.zeros((plan.examples, *[1] * (indices.ndim - 1)), np.int64)
    for sizes, examples in sizes_of_examples(plan, arrays):
        own: Any = (examples, ..., *map(slice, plan.model.shape_of(key, sizes)))
        read[own] = True
        bounds[examples] = int(formula_value(field.index, sizes))
    if steps is not None:
        read &= steps.reshape(steps.shape + (1,) * len(field.shape))
    for place in np.argwhere(read & (indices >= bounds))[:1]:
        raise ValueError(
            f"{argument_name(key)} must hold whole numbers in range({bounds[place[0]].item()}) for example "
            f"{place[0]}, and has {indices[*place]}"
        )
    return read if key in plan.batched else read.any(0)
