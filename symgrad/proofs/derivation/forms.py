"""What a formula on the page is made of."""

from __future__ import annotations

from typing import Any, NamedTuple

import sympy

from ...ir import Node

#: The loss, the number of steps and the step. Python rewrites these letters in a name, so no user's name has them.
LOSS, STEPS, STEP = "ℒ", "𝒯", "𝓉"


class Moment(NamedTuple):
    """A time on a clock, so many steps after its `anchor`. That is STEP, STEPS, or "" for the time before step 1."""

    clock: str
    anchor: str = STEP
    offset: Any = 0

    def later(self, steps: Any) -> Moment:
        return self._replace(offset=self.offset + steps)


class Times(NamedTuple):
    """When a state has its first value, the one that enters a step, the one that leaves it, and its last."""

    start: Moment
    entering: Moment
    leaving: Moment
    end: Moment

    @staticmethod
    def of(clock: str, backward: bool, is_carry: bool = False) -> Times:
        """A state leaves step t as h[t], whichever way it runs. A carry goes back over the times of its state."""
        if is_carry:
            return Times(*reversed(Times.of(clock, not backward)))
        now, zero, last = Moment(clock), Moment(clock, ""), Moment(clock, STEPS)
        return (
            Times(last.later(1), now.later(1), now, zero.later(1))
            if backward
            else Times(zero, now.later(-1), now, last)
        )


class Label(NamedTuple):
    """A name on the page. `kind` is value, cotangent, carry, gradient or seed. `copy` counts a name's rebindings."""

    name: str
    time: Moment | None = None
    kind: str = "value"
    copy: int = 1


class Form(NamedTuple):
    """`parts` are nodes, forms, labels, moments, expressions and words. A `kind` with no notation is a function."""

    kind: str
    parts: tuple[Any, ...] = ()

    def nodes(self) -> list[Node]:
        nested = (part.nodes() if isinstance(part, Form) else [part] for part in self.parts)
        return [part for parts in nested for part in parts if isinstance(part, Node)]


def form(kind: str, *parts: Any) -> Form:
    return Form(kind, parts)


class Counter(sympy.Symbol):
    """A bound index, named by its number. A printer gives it a letter that the model does not use."""
