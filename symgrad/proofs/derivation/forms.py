"""What a formula on the page is made of."""

from __future__ import annotations

from typing import Any, NamedTuple

import sympy

from ...ir import Node

#: The loss, the number of steps and the step. Python rewrites these letters in a name, so no user's name has them.
LOSS, STEPS, STEP = "ℒ", "𝒯", "𝓉"


class Label(NamedTuple):
    """A name on the page. `kind` is value, cotangent, carry, gradient or seed. `copy` counts a name's rebindings."""

    name: str
    time: str = ""
    kind: str = "value"
    copy: int = 1


class Form(NamedTuple):
    """`parts` are nodes, forms, labels, SymPy expressions and fixed words. A `kind` with no notation is a function."""

    kind: str
    parts: tuple[Any, ...] = ()

    def nodes(self) -> list[Node]:
        nested = (part.nodes() if isinstance(part, Form) else [part] for part in self.parts)
        return [part for parts in nested for part in parts if isinstance(part, Node)]


def form(kind: str, *parts: Any) -> Form:
    return Form(kind, parts)


class Counter(sympy.Symbol):
    """A bound index, named by its number. A printer gives it a letter that the model does not use."""
