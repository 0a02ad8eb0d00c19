"""Keeps draws out of a rewrite. One whose arguments were rewritten would become a second, independent draw."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from ...ir import INPUT, Equations, Role
from ...ir.operations import is_draw


def with_draws_aside(equations: Equations, change: Callable[[Equations], Equations]) -> Equations:
    """The equations after `change`, which sees each draw as an input."""
    draws = list(filter(is_draw, equations.order()))
    inputs = {draw: INPUT.like(draw, Role.VARIABLE, f"draw{k}") for k, draw in enumerate(draws)}
    hidden = equations.rebuild(lambda node, operands: inputs.get(node))
    changed = change(hidden).rewrite({stand_in: draw for draw, stand_in in inputs.items()}.get)
    # The draws' arguments may read states that nothing else does.
    return dataclasses.replace(changed, recurrences=equations.recurrences | changed.recurrences)
