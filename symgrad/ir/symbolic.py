"""Reads the entries of a node as SymPy expressions, through names, to show that two values are equal."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import sympy

from .graph import TABLE, Node, constant
from .interpreter import Evaluation, Function
from .numbers import POINTS, Symbols
from .operations import Fold, arrays, elementwise, product
from .operations.elementwise import COMPARISONS, Elementwise
from .operations.linalg import inv
from .operations.matrix_exponential import expm
from .operations.pools import Pool
from .points import Point

#: An axis that is longer than this, or is not fixed, is read at one generic position.
_LONGEST_AXIS = 16
#: An expression with more operations than this becomes a symbol, so that expanding it stays cheap.
_MOST_OPERATIONS = 200
_OPENED = (*elementwise.ARITHMETIC, elementwise.scale, elementwise.sqrt, elementwise.stop_gradient)


def _is_short(length: sympy.Expr) -> bool:
    return bool(length.is_Integer and length <= _LONGEST_AXIS)


def entry_at(node: Node, index: tuple[int, ...]) -> Node:
    return functools.reduce(lambda x, position: arrays.entry(x, 0, position), index, node)


def _keeps_symmetry(node: Node) -> bool:
    return node.op in (inv, expm) and len(node.operands) == 1 and _is_short(node.shape[-1])


def _is_symmetric(entries: np.ndarray) -> bool:
    return all(map(reduces_to_zero, (entries - entries.swapaxes(-4, -3)).flat))


class Reading(Evaluation):
    """Whatever is not arithmetic, or `is_closed`, becomes a symbol. So an equality that is found does hold."""

    def __init__(self, is_closed: Callable[[Node], bool] = lambda node: False) -> None:
        super().__init__(_Arithmetic(), Point({}, (1,), {}))
        self.is_closed = is_closed
        #: For each symbol, a node and the index of an entry that it stands for.
        self.places: dict[sympy.Symbol, tuple[Node, tuple[int, ...]]] = {}
        self._symbols: dict[Hashable, sympy.Symbol] = {}

    def entries(self, node: Node, level: Any = None) -> np.ndarray:
        return self.value(node)[..., 0, 0]

    def function(self, node: Node) -> Function:
        shape = (*(int(length) if _is_short(length) else 1 for length in node.shape), 1, 1)
        opened = (lambda x: x) if arrays.is_broadcast(node) else self._is_open(node) and super().function(node)

        def entries(*operands: np.ndarray) -> np.ndarray:
            values = np.broadcast_to(opened(*operands) if opened else np.array(None), shape).copy()
            is_symmetric = _keeps_symmetry(node) and _is_symmetric(*operands)
            for index in np.ndindex(shape):
                place = (*index[:-4], *sorted(index[-4:POINTS])) if is_symmetric else index[:POINTS]
                values[index] = self._entry(node, place, values[index])
            return values

        return entries

    def _entry(self, node: Node, index: tuple[int, ...], value: Any) -> sympy.Expr:
        if isinstance(value, sympy.Expr) and sympy.count_ops(value) <= _MOST_OPERATIONS:
            return value
        key = (node, index) if value is None else value
        symbol = self._symbols.setdefault(key, sympy.Symbol(f"atom{len(self._symbols)}", real=True))
        self.places.setdefault(symbol, (node, index))
        return symbol

    def _is_open(self, node: Node) -> bool:
        op = node.op
        if op is not constant and (self.is_closed(node) or isinstance(op, Fold | Pool)):
            return False
        if op is constant or isinstance(op, Elementwise):
            return True
        is_fixed = all(_is_short(length) for part in (node, *node.operands) for length in part.shape)
        has_picks = not all(map(op.passes_derivative, range(len(node.operands))))
        return is_fixed and not has_picks and (op.linear or op in (product, arrays.arange, TABLE))


class _Arithmetic(Symbols):
    def entry(self, op: Elementwise, *operands: sympy.Expr) -> Any:
        """An expression, or the key of a symbol."""
        if op is elementwise.where:
            return operands[0] * operands[1] + (1 - operands[0]) * operands[2]
        is_decided = op in COMPARISONS and all(operand.is_Rational for operand in operands)
        if is_decided or op in _OPENED or (op is elementwise.power and operands[1].is_Rational):
            return super().entry(op, *operands)
        return (op.name, *operands)


def reduces_to_zero(expression: sympy.Expr) -> bool:
    return expression == 0 or sympy.expand(sympy.numer(sympy.together(expression))) == 0
