"""The value of a graph of small fixed sizes, as SymPy expressions in one symbol for each entry of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from ...calculus.stable.exponents import is_shift
from ...ir import INPUT, DType, Leaf, Level, Node, Point, Recurrence, Role, interpreter, topological_order
from ...ir.lengths import own_steps
from ...ir.numbers import POINTS, Symbols
from ...ir.types import DEFAULT_CLOCK

# (), (row,) or (row, step), as a value's level is the call, the row or the step.
Place = tuple[int, ...]
# The entry of an input at a point and an index.
Entries = Callable[[Node, Place, tuple[int, ...]], sp.Expr]


def variable(
    name: str, *shape: Any, level: Level = Level.CALL, index: int | None = None, is_condition: bool = False
) -> Node:
    """An input of a fixed shape."""
    dtype = DType.CONDITION if is_condition else None
    return INPUT.build((), (Leaf(Role.VARIABLE, name, tuple(map(sp.S, shape)), level, index and sp.S(index), dtype),))


def symbol(node: Node, point: Place = (), index: tuple[int, ...] = ()) -> sp.Symbol:
    return sp.Symbol("_".join(map(str, (node.leaf.name, *point, *index))), real=True)


class Evaluation(interpreter.Evaluation):
    """Each operation takes its definition, never its expansion. `lengths` gives the steps in each row.

    Nodes in `free` take their entries from `entries`, as inputs do. `on_clocks` gives the steps on other clocks.
    A stack has a value where all rows are equally long on its clock.
    """

    def __init__(
        self,
        recurrences: Mapping[Node, Recurrence] | None = None,
        lengths: Sequence[int] = (1,),
        entries: Entries = symbol,
        free: Iterable[Node] = (),
        on_clocks: Mapping[str, tuple[int, ...]] = {},
    ) -> None:
        clocks = {DEFAULT_CLOCK: lengths, **on_clocks}
        sizes = {own_steps(clock): steps[0] for clock, steps in clocks.items() if len(set(steps)) == 1}
        super().__init__(Symbols(), Point(sizes, tuple(lengths), {}, on_clocks=on_clocks), recurrences or {})
        self.entry, self.free = entries, set(free)

    def points(self, level: Level) -> list[Place]:
        if level.clock:
            steps = self.steps_at(level)
            return list(zip(steps.row.tolist(), steps.step.tolist(), strict=True))
        return [(row,) for row in range(len(self.point.lengths))] if level else [()]

    def everywhere(self, node: Node, level: Level | None = None) -> list[sp.Expr]:
        """Every entry of `node` at every point of `level`, by default its own."""
        return list(self.entries(node, level))

    def at(self, node: Node) -> np.ndarray:
        """In the first row, at the first step."""
        return self.value(node)[..., 0, 0]

    def value(self, node: Node) -> np.ndarray:
        for part in topological_order([node], self.recurrences, self.values):
            if part.op is INPUT or part in self.free or is_shift(part):
                points = self.points(part.level)
                self.values[part] = value = np.full((*self.point.resolved(part.shape), len(points), 1), sp.S.Zero)
                # Any shift gives the same values.
                for *index, k, _ in np.ndindex(value.shape) if part in self.free or not is_shift(part) else ():
                    value[*index, k] = sp.S(self.entry(part, points[k], tuple(index)))
        if (value := super().value(node)).shape[:POINTS] != self.point.resolved(node.shape):
            raise ValueError(f"{node} has a value of shape {value.shape[:POINTS]}")
        return value
