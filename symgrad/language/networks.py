"""What changes how a network is trained, and not what it computes once it is: surrogate slopes and dropout."""

from __future__ import annotations

from typing import Any

from ..errors import ModelError, checks_arguments
from ..ir import TABLE, Node, Role, Specification, constant_value
from ..ir.operations import is_hidden, masks, surrogates
from ..ir.operations.arrays import unstretched
from ..ir.shapes import broadcast_shapes
from .body import current_body
from .clocks import Clock
from .conversion import as_node
from .draws import level_of_noise
from .values import Value, entry_by_entry


@entry_by_entry
def _surrogate(value: Any, like: Any) -> Value:
    return Value(surrogates.surrogate(as_node(value), as_node(like)))


@checks_arguments
def surrogate(value: Any, *unnamed: Any, like: Any = None) -> Value:
    """Exactly `value`, with the derivatives of `like`, as in `sg.surrogate(v > 0, like=sg.sigmoid(4 * v))`.

    The two broadcast. Estimators judge `like`, and do not see a jump or a draw in `value`.
    """
    if unnamed or like is None:
        raise ModelError(
            "`sg.surrogate` takes a value and, by its keyword, what gives it its derivatives",
            "write `sg.surrogate(value, like=soft)`",
        )
    return _surrogate(value, like)


@checks_arguments
def dropout(x: Any, p: Any, *, per_step: bool = False, clock: Clock | None = None) -> Value:
    """With `training=True`, each entry is 0 with probability `p`, and else divided by 1 - p. With False it is x.

    Each call of this has masks of its own for each example. They are new at each step if x or p varies in time, with
    `per_step`, or on a `clock`.
    """
    return _dropout(x, p, per_step=per_step, clock=clock)


@entry_by_entry
def _dropout(x: Any, p: Any, per_step: bool, clock: Clock | None) -> Value:
    body, value, rate = current_body(), as_node(x), as_node(p)
    known = _numbers_in(unstretched(rate))
    if outside := [number for number in known if not 0 <= number <= 1]:
        raise ModelError(
            f"the rate of `sg.dropout` is the probability of dropping an entry, and {outside[0]:g} is none",
            "give a number from 0 to 1",
        )
    level = level_of_noise([value, rate], per_step, clock) | value.level | rate.level
    noise = masks.mask_noise(body.placeholder(), broadcast_shapes(value.shape, rate.shape), level)
    body.declare(Role.MASK, Value(noise), stem="dropout", is_rate_known=bool(known))
    return Value(masks.dropped_out(value, rate, noise))


def _numbers_in(node: Node) -> list[float]:
    """Its entries, if it is a constant."""
    value = constant_value(node)
    return (
        [float(value)]
        if value is not None and value.is_number
        else list(node.attributes[1])
        if node.op is TABLE
        else []
    )


def check_rates(model: Specification) -> None:
    """A mask jumps as its rate moves, so the slope of the loss at fixed masks would be far from that of its mean."""
    equations = model.equations
    for noise, p in masks.rates_among(equations.order()).items():
        read = equations.upstream([p], lambda node, position: not is_hidden(node, position))
        for name in (name for name, leaf in model.declared(Role.PARAM).items() if leaf in read):
            raise ModelError(
                f"the rate of this `sg.dropout` depends on the parameter `{name}`, and a rate cannot be learnt",
                "give a number or an input; to learn a rate, draw the mask with `sg.bernoulli`, whose score sees it",
                equations.source_of(noise, model.declared_at[""]),
            )
