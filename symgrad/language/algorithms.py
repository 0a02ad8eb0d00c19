"""SymPy's algorithms that cancel, compare or choose pivots. Given model values, they work on plain symbols.

To them a stand-in for `a - a` would be a symbol like any other, and safe to divide by.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import sympy
from sympy.matrices.dense import DenseMatrix

from ..ir.graph import Node, constant_value
from .conversion import as_node
from .dispatch import tied, with_stand_ins
from .values import StandIn, holds_stand_ins, is_symbolic

_OF_MATRICES = (
    "det|inv|inverse_.*|pinv|adjugate|cofactor.*|minor|.*solve.*|cholesky|.*decomposition.*|.*eigen.*|singular_values"
    "|diagonalize|jordan_form|rank|rref|.*space|exp|log|pow|is_symmetric"
)
#: The public methods of each class that are such algorithms.
_ALGORITHMS = {
    **dict.fromkeys((sympy.MatrixBase, DenseMatrix), _OF_MATRICES),
    **dict.fromkeys((sympy.Integral, sympy.Sum, sympy.Product, sympy.Limit), "doit"),
    sympy.Expr: "series",
}


def run_algorithms_on_symbols() -> None:
    for owner, pattern in _ALGORITHMS.items():
        for name in [name for name in vars(owner) if re.fullmatch(f"(?!_)({pattern})", name)]:
            setattr(owner, name, _on_symbols(getattr(owner, name)))


def _on_symbols(theirs: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def method(*arguments: Any, **options: Any) -> Any:
        if not any(map(holds_stand_ins, arguments)):
            return theirs(*arguments, **options)
        symbols: dict[Node, sympy.Dummy] = {}

        @functools.cache
        def opened(entry: Any) -> Any:
            if not isinstance(entry, StandIn):
                return entry.xreplace({part: opened(part) for part in sympy.ordered(entry.atoms(StandIn))})
            head, parts = entry.made_by
            if head is sympy.Add or head is sympy.Mul or head is sympy.Pow:
                return head(*(opened(sympy.S(part)) for part in parts))
            return symbols.setdefault(entry.node, sympy.Dummy(f"entry{len(symbols)}", real=True))

        def closed(entry: Any) -> Any:
            entry = entry.xreplace(stand_ins)
            if not isinstance(entry, sympy.Expr) or is_symbolic(entry):
                return entry
            node = tied(as_node(entry), symbols)
            return StandIn.of(node, (sympy.Add, (entry,))) if constant_value(node) is None else entry

        result = theirs(*_mapped(opened, with_stand_ins(arguments)), **options)
        stand_ins = {symbol: StandIn.of(node) for node, symbol in symbols.items()}
        return _mapped(closed, result)

    return method


def _mapped(function: Callable[[Any], Any], thing: Any) -> Any:
    if isinstance(thing, list | tuple):
        return type(thing)(_mapped(function, part) for part in thing)
    if isinstance(thing, dict):
        return dict(_mapped(function, list(thing.items())))
    if isinstance(thing, sympy.MatrixBase):
        return thing._new(*thing.shape, list(map(function, thing.flat())))
    return function(thing) if isinstance(thing, sympy.Basic) else thing
