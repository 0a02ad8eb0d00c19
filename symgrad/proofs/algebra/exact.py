"""The value of a graph of small fixed sizes, as SymPy expressions in one symbol for each entry of its inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from ...calculus.stable.exponents import is_shift
from ...ir.equations import Recurrence
from ...ir.graph import INPUT, STATE, TABLE, Leaf, Node, constant
from ...ir.operations import timeline
from ...ir.operations.elementwise import ELEMENTWISE, Elementwise, Logical
from ...ir.operations.linalg import Factorisation
from ...ir.shapes import as_ints
from ...ir.types import Level, Role

# (), (row,) or (row, step), as a value's level is the call, the row or the step.
Place = tuple[int, ...]
# The entry of an input at a point and an index.
Entries = Callable[[Node, Place, tuple[int, ...]], sp.Expr]


def variable(
    name: str, *shape: Any, level: Level = Level.CALL, index: int | None = None, is_condition: bool = False
) -> Node:
    """An input of a fixed shape."""
    return INPUT.build(
        (), (Leaf(Role.VARIABLE, name, tuple(map(sp.S, shape)), level, index and sp.S(index), is_condition),)
    )


def symbol(node: Node, point: Place = (), index: tuple[int, ...] = ()) -> sp.Symbol:
    return sp.Symbol("_".join(map(str, (node.leaf.name, *point, *index))), real=True)


def _define(op: Elementwise, *operands: sp.Expr) -> sp.Expr:
    value = op.definition.xreplace(dict(zip(op.arguments, operands, strict=True)))
    return sp.Piecewise((1, value), (0, True)) if isinstance(op, Logical) else value


class Evaluation:
    """Each operation takes its definition, never its expansion. `lengths` gives the steps in each row.

    Nodes in `free` take their entries from `entries`, as inputs do.
    """

    def __init__(
        self,
        recurrences: Mapping[Node, Recurrence] | None = None,
        lengths: Sequence[int] = (1,),
        entries: Entries = symbol,
        free: Iterable[Node] = (),
    ) -> None:
        self.recurrences, self.lengths, self.entries, self.free = recurrences or {}, lengths, entries, set(free)
        self._known: dict[tuple[Node, Place], np.ndarray] = {}

    def points(self, level: Level, within: Place = ()) -> list[Place]:
        steps = [(row, step) for row, length in enumerate(self.lengths) for step in range(length)]
        return list(dict.fromkeys(point[: level.depth] for point in steps if point[: len(within)] == within))

    def everywhere(self, node: Node, level: Level | None = None) -> list[sp.Expr]:
        """Every entry of `node` at every point of `level`, by default its own."""
        return [x for point in self.points(node.level if level is None else level) for x in self.at(node, point).flat]

    def at(self, node: Node, point: Place = ()) -> np.ndarray:
        key = node, point[: node.level.depth]
        if key not in self._known:
            value = np.asarray(np.frompyfunc(sp.S, 1, 1)(np.asarray(self._compute(*key), object)), object)
            if value.shape != as_ints(node.shape):
                raise ValueError(f"{node} has a value of shape {value.shape}")
            self._known[key] = value
        return self._known[key]

    def _compute(self, node: Node, point: Place) -> Any:
        op = node.op
        if op is INPUT or node in self.free:
            shape = as_ints(node.shape)
            return np.array([self.entries(node, point, index) for index in np.ndindex(shape)], object).reshape(shape)
        if is_shift(node):
            # Any shift gives the same values.
            return np.zeros(as_ints(node.shape), int)
        if op is constant:
            return node.attributes[0]
        if op is TABLE:
            return np.reshape(list(map(sp.Rational, node.attributes[1])), as_ints(node.shape))
        if op is STATE:
            return self._state(node, *point)
        if node is timeline.STEP_NUMBER:
            return point[1]
        if isinstance(op, timeline.Fold):
            return self._fold(node, point)
        if definition := op.definition_in_graph(node):
            return self.at(definition, point)
        operands = [self.at(operand, point) for operand in node.operands]
        if isinstance(op, Elementwise):
            return np.frompyfunc(functools.partial(_define, op), len(operands), 1)(*operands)
        if isinstance(op, Factorisation):
            return op.meaning(*operands, lambda name, number: _define(ELEMENTWISE[name], number))
        return op.meaning(*operands, *as_ints(node.attributes))

    def _state(self, state: Node, row: int, step: int) -> np.ndarray:
        init, leaving, backward = self.recurrences[state]
        before = step + 1 if backward else step - 1
        return self.at(leaving, (row, before)) if before in range(self.lengths[row]) else self.at(init, (row,))

    def _fold(self, node: Node, point: Place) -> Any:
        (x,) = node.operands
        if node.op is timeline.final:
            (row,) = point
            return self._state(x, row, -1 if self.recurrences[x].backward else self.lengths[row])
        values = [self.at(x, finer) for finer in self.points(node.op.level_folded(node), point)]  # type: ignore[attr-defined]
        folds: dict[Any, Any] = {timeline.total: np.sum, timeline.peak: np.max, timeline.first: lambda v, axis: v[0]}
        return folds[node.op](np.array(values, object), 0)
