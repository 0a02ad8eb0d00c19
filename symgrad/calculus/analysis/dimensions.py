"""Counts the different entries of a draw in a sum of their squares. A view can bring one entry in many times."""

from __future__ import annotations

import itertools

import numpy as np

from ...ir import Node, Numbers, constant, topological_order
from ...ir.operations.arrays import concat, gather, sum_of, unstretched
from ...ir.operations.elementwise import add, multiply
from ...ir.shapes import as_ints

#: More dimensions than this change no verdict but that on an absurd power.
_ENOUGH = 64


class _Entries(frozenset[int]):
    """Those that a sum holds, or enough of them."""

    def __add__(self, other: _Entries) -> _Entries:
        return self if len(self) >= _ENOUGH else _Entries(self | other)


def different_entries(square: Node, gap: Node) -> int:
    """At least so many entries of `gap` are in each entry of `square`, which is made of their squares."""
    square, term = unstretched(square), multiply(gap, gap)
    nodes = topological_order([square], known=[term])
    is_fixed = all(length.is_Integer for node in (term, *nodes) for length in node.shape)
    if not is_fixed or not all(x.op in (add, concat, sum_of, constant) or _is_plain_view(x) for x in nodes):
        return 1
    numbers = itertools.count()
    shape = (*as_ints(term.shape), 1, 1)
    values = {term: np.frompyfunc(lambda _: _Entries([next(numbers)]), 1, 1)(np.empty(shape))}
    for node in nodes:
        operands = [values[x] for x in node.operands]
        if node.op is constant:
            values[node] = np.full((1, 1), _Entries())
        elif node.op is add:
            values[node] = np.add(*operands)
        else:
            values[node] = node.op.meaning(Numbers(), *operands, *as_ints(node.attributes))
    return max(min(map(len, values[square].flat)), 1)


def _is_plain_view(node: Node) -> bool:
    return node.op is gather and len(node.operands) == 1
