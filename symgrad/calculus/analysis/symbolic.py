"""Reads the entries of a node as SymPy expressions, through names, to show that two values are equal."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import sympy

from ...ir.equations import topological_order
from ...ir.graph import TABLE, Node, constant_value
from ...ir.operations import arrays, elementwise
from ...ir.operations.elementwise import COMPARISONS, Elementwise
from ...ir.operations.products import product
from ...ir.operations.timeline import Fold
from ...ir.shapes import as_ints

#: An axis that is longer than this, or is not fixed, is read at one generic position.
_LONGEST_AXIS = 16
#: An expression with more operations than this becomes a symbol, so that expanding it stays cheap.
_MOST_OPERATIONS = 200
_OPENED = (*elementwise.ARITHMETIC, elementwise.scale, elementwise.sqrt, elementwise.stop_gradient)


def _is_short(length: sympy.Expr) -> bool:
    return bool(length.is_Integer and length <= _LONGEST_AXIS)


def entry_at(node: Node, index: tuple[int, ...]) -> Node:
    return functools.reduce(lambda x, position: arrays.entry(x, 0, position), index, node)


class Reading:
    """Whatever is not arithmetic, or `is_closed`, becomes a symbol. So an equality that is found does hold."""

    def __init__(self, is_closed: Callable[[Node], bool] = lambda node: False) -> None:
        self.is_closed = is_closed
        #: For each symbol, a node and the index of an entry that it stands for.
        self.places: dict[sympy.Symbol, tuple[Node, tuple[int, ...]]] = {}
        self._symbols: dict[Hashable, sympy.Symbol] = {}
        self._entries: dict[Node, np.ndarray] = {}

    def entries(self, root: Node) -> np.ndarray:
        for node in topological_order([root]):
            if node not in self._entries:
                shape = tuple(int(length) if _is_short(length) else 1 for length in node.shape)
                values, self._entries[node] = self._opened(node, shape), np.empty(shape, object)
                for index in np.ndindex(shape):
                    self._entries[node][index] = self._entry(node, index, values)
        return self._entries[root]

    def _entry(self, node: Node, index: tuple[int, ...], values: np.ndarray | None) -> sympy.Expr:
        key: Any = (node, index) if values is None else values[index]
        if not isinstance(key, tuple) and sympy.count_ops(key := sympy.S(key)) <= _MOST_OPERATIONS:
            return key.xreplace({number: sympy.Rational(number) for number in key.atoms(sympy.Float)})
        symbol = self._symbols.setdefault(key, sympy.Symbol(f"atom{len(self._symbols)}", real=True))
        self.places.setdefault(symbol, (node, index))
        return symbol

    def _opened(self, node: Node, shape: tuple[int, ...]) -> np.ndarray | None:
        op, operands = node.op, [self._entries[operand] for operand in node.operands]
        is_fixed = all(_is_short(length) for part in (node, *node.operands) for length in part.shape)
        if (number := constant_value(node)) is not None:
            return np.array(number, object)
        if arrays.is_broadcast(node):
            return np.broadcast_to(operands[0], shape)
        if self.is_closed(node) or isinstance(op, Fold):
            return None
        if isinstance(op, Elementwise):
            values = np.empty(shape, object)
            for index in np.ndindex(shape):
                values[index] = _applied(op, [np.broadcast_to(operand, shape)[index] for operand in operands])
            return values
        if op is TABLE and is_fixed:
            return np.reshape(node.attributes[1], shape).astype(object)
        if (
            is_fixed
            and all(map(op.passes_derivative, range(len(operands))))
            and (op.linear or op in (product, arrays.arange))
        ):
            return np.asarray(op.meaning(*operands, *as_ints(node.attributes)), object)
        return None


def _applied(op: Elementwise, operands: list[sympy.Expr]) -> Any:
    """An expression, or the key of a symbol."""
    if op is elementwise.where:
        return operands[0] * operands[1] + (1 - operands[0]) * operands[2]
    if op in COMPARISONS and all(operand.is_Rational for operand in operands):
        return int(bool(op.head(*operands)))
    if op in _OPENED or (op is elementwise.power and operands[1].is_Rational):
        return op.definition.xreplace(dict(zip(op.arguments, operands, strict=True)))
    return (op.name, *operands)


def reduces_to_zero(expression: sympy.Expr) -> bool:
    return expression == 0 or sympy.expand(sympy.numer(sympy.together(expression))) == 0
