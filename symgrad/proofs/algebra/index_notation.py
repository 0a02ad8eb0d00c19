"""The entries of a graph of any sizes, in index notation.

A scatter or a concatenation is read through its pairing with a generic array: Σⱼ wⱼ yⱼ for a scatter y of x through the
map π is Σᵢ w_π(i) xᵢ. That determines it, and needs no test of where an index falls.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

import sympy as sp

from ...ir import INPUT, Node, Symbols, constant_value
from ...ir.index_maps import IndexMap, position, with_axis
from ...ir.operations import arrays, elementwise, product
from ...ir.operations.products import lengths_of, summed_indices
from ...ir.operations.running import cumsum
from .indices import Index, Total, tensor

Indices = Sequence[sp.Expr]
#: An array, as a function of its indices.
Weight = Callable[[Indices], sp.Expr]
#: What gives an entry of a node.
Reader = Callable[[Node, Indices], sp.Expr]


def generic(name: str) -> Weight:
    return lambda at: tensor(name)(*at)


class _Counter(Index):
    """It is named after its length, so only sums over equal lengths can cancel."""

    length: sp.Expr


def indices(lengths: Sequence[sp.Expr]) -> list[sp.Expr]:
    """One for each of these axes."""
    counters = [_Counter(str(length)) for length in lengths]
    for index, length in zip(counters, lengths, strict=True):
        index.length = length
    return [sp.S.Zero if index.length == 1 else index for index in counters]


def summed(lengths: Sequence[sp.Expr], body: Weight) -> sp.Expr:
    """A sum over a fixed length is spelled out."""
    if all(length.is_Integer for length in lengths):
        return sp.Add(*map(body, itertools.product(*(map(sp.S, range(length)) for length in lengths))))
    bound = indices(lengths)
    return functools.reduce(Total, [index for index in bound if index != 0], body(bound))


def _of_an_input(node: Node, at: Indices) -> sp.Expr:
    if node.op is not INPUT:
        raise NotImplementedError(f"{node.op.name} has no entries in index notation")
    return tensor(node.leaf.name)(*at)


def entry(node: Node, at: Indices, other: Reader = _of_an_input) -> sp.Expr:
    """`other` reads whatever is not an operation on arrays."""
    op, read = node.op, functools.partial(entry, other=other)
    if (value := constant_value(node)) is not None:
        return value
    if isinstance(op, elementwise.Elementwise):
        stretched = (zip(x.shape, at[node.rank - x.rank :], strict=True) for x in node.operands)
        places = ([sp.S.Zero if length == 1 else k for length, k in own] for own in stretched)
        return Symbols().entry(op, *map(read, node.operands, places))
    if op is arrays.gather:
        (view,) = node.attributes
        counters = [k for place, axis in zip(at, view.axes, strict=True) for k in _digits(place, axis)]
        return read(node.operands[0], ends(view, counters, node.operands[1:], other)[1])
    if op is arrays.concat and at[axis := node.attributes[0]].is_Integer:
        places = (at[axis] - arrays.concat.start(node, k) for k in range(len(node.operands)))
        part, place = next((x, k) for x, k in zip(node.operands, places, strict=True) if k < x.shape[axis])
        return read(part, with_axis(tuple(at), axis, place))
    if op is arrays.sum_of:
        (x,), (axes,) = node.operands, node.attributes

        def term(bound: Indices) -> sp.Expr:
            inner, outer = iter(bound), iter(at)
            return read(x, [next(inner if axis in axes else outer) for axis in range(x.rank)])

        return summed([x.shape[axis] for axis in axes], term)
    if op is cumsum:
        (x,), (axis, backward) = node.operands, node.attributes

        def counted(bound: Indices) -> sp.Expr:
            earlier, later = (at[axis], bound[0]) if backward else (bound[0], at[axis])
            return _is_no_later(earlier, later) * read(x, with_axis(tuple(at), axis, bound[0]))

        return summed([x.shape[axis]], counted)
    if op is product:
        letters = summed_indices(node)

        def both(bound: Indices) -> sp.Expr:
            index = dict(zip(node.attributes[2] + letters, [*at, *bound], strict=True))
            return sp.Mul(
                *(read(x, [index[k] for k in own]) for x, own in zip(node.operands, node.attributes, strict=False))
            )

        return summed([lengths_of(node)[letter] for letter in letters], both)
    return other(node, at)


def _is_no_later(i: sp.Expr, j: sp.Expr) -> sp.Expr:
    """1 if i ≤ j, and else 0. For indices that are not numbers, any table may stand for it."""
    return sp.S(int(bool(i <= j))) if i.is_Integer and j.is_Integer else tensor("no_later")(i, j)


def paired(node: Node, weight: Weight) -> sp.Expr:
    """The sum over all entries of `node`, each times its weight."""
    if constant_value(arrays.unstretched(node)) == 0:
        return sp.S.Zero
    if node.op in (arrays.gather, arrays.scatter):
        (x, *picks), (view,) = node.operands, node.attributes

        def term(counters: Indices) -> sp.Expr:
            here, there = ends(view, counters, picks)[:: 1 if node.op is arrays.gather else -1]
            return weight(here) * entry(x, there)

        return summed(view.lengths, term)
    if node.op is arrays.concat:
        (axis,), starts = node.attributes, (arrays.concat.start(node, k) for k in range(len(node.operands)))
        return sp.Add(
            *(
                paired(part, lambda at, start=start: weight(with_axis(tuple(at), axis, at[axis] + start)))  # type: ignore[misc]
                for part, start in zip(node.operands, starts, strict=True)
            )
        )
    if node.op is elementwise.multiply and not node.operands[0].rank:
        return entry(node.operands[0], ()) * paired(node.operands[1], weight)
    if node.op is elementwise.add and all(x.shape == node.shape for x in node.operands):
        return sp.Add(*(paired(x, weight) for x in node.operands))
    return summed(node.shape, lambda at: weight(at) * entry(node, at))


def ends(
    view: IndexMap, counters: Indices, picks: Sequence[Node] = (), other: Reader = _of_an_input
) -> tuple[Indices, Indices]:
    """Where some values of its counters are in a view, and where in its source."""
    own = [sp.expand(position(at, counters)) for at in view.own_coordinates]
    chosen = [entry(pick, [own[axis] for axis in view.picked], other) for pick in picks]
    return own, list(map(sp.expand, view.positions(counters, chosen)))


def _digits(place: sp.Expr, lengths: Sequence[sp.Expr]) -> Indices:
    """The counters of a merged axis. Where `place` is made of finer digits, each counter is a run of those."""
    if len(lengths) <= 1:
        return [place] * len(lengths)
    coarse = list(zip(_steps(lengths), lengths, strict=True))
    for own in itertools.permutations(place.atoms(_Counter)):
        fine = list(zip(own, _steps([k.length for k in own]), strict=True))
        digits = [
            sp.Add(*(k * m / step for k, m in fine if (m / step).is_integer and (step * n / m / k.length).is_integer))
            for step, n in coarse
        ]
        if sp.expand(sum(map(sp.Mul, digits, _steps(lengths)))) == place:
            return digits
    return [sp.Mod(sp.floor(place / step), n) for step, n in coarse]


def _steps(lengths: Sequence[sp.Expr]) -> list[sp.Expr]:
    return [sp.Mul(*lengths[k + 1 :]) for k in range(len(lengths))]
