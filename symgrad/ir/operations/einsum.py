"""NumPy's `einsum`, and the products that are special cases of it, as gathers, sums and contractions."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sympy

from ...errors import ModelError
from ..equations import topological_order
from ..graph import STATE, Node
from ..guesses import typical
from ..index_maps import Coordinate, IndexMap, counter
from ..shapes import MAX_RANK, ONE, broadcast_shapes, show, size_of
from ..types import joined
from .arrays import entry, gather, reshape, stack, sum_of, transpose, zeros
from .elementwise import multiply, subtract
from .products import contract

#: The indices of the axes that `...` stands for. No spec can hold them.
_UNNAMED = "αβγδεζηθ"
#: The points that are taken to share a value of the next coarser level, and how much more work costs in a scan.
_SHARING, _WAITING = 100, 4
#: With more operands than this, only neighbours are multiplied.
_MOST_IN_ANY_ORDER = 8


class _Factor(NamedTuple):
    node: Node
    indices: str


def einsum(spec: str, *operands: Node) -> Node:
    inputs, output = _parsed(spec, operands)
    lengths = _lengths(spec, operands, inputs)
    # An axis of length 1 that meets a longer one has no index.
    factors = [
        _diagonal(x, own, "".join(k for k in dict.fromkeys(own) if x.shape[own.index(k)] == lengths[k]))
        for x, own in zip(operands, inputs, strict=True)
    ]
    return _Chain(factors, output, lengths).product()


def _parsed(spec: str, operands: Sequence[Node]) -> tuple[list[str], str]:
    """One index for each axis of each operand, and of the result."""
    left, arrow, right = spec.replace(" ", "").partition("->")
    terms, shapes = left.split(","), " and ".join(show(x.shape) for x in operands)

    def refusal(fault: str, fix: str) -> ModelError:
        return ModelError(f"the einsum {spec!r} of the shape{'s' if len(operands) > 1 else ''} {shapes} {fault}", fix)

    for term in (*terms, right):
        if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term):
            raise refusal(f"cannot have the indices {term!r}", "write letters and one `...` at most, as in 'ij,jk->ik'")
    if len(terms) != len(operands):
        raise refusal(f"has indices for {len(terms)}, and not {len(operands)}", "give one group for each operand")
    spare = [x.rank - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    for term, x, count in zip(terms, operands, spare, strict=True):
        if count < 0 or (count and "..." not in term):
            raise refusal(
                f"has the indices {term!r} for the shape {show(x.shape)}",
                "give each of a value's own axes one letter, and none to the batch, time or samples",
            )
    unnamed = _UNNAMED[: max(spare)]
    if not arrow:
        right = "..." + "".join(sorted(k for k in left if k.isalpha() and left.count(k) == 1))
    for k in filter(str.isalpha, right):
        if k not in left or right.count(k) > 1:
            fault = "twice in its result" if k in left else "only in its result"
            raise refusal(f"has the index {k} {fault}", "after `->`, write some of the operands' indices once each")
    if unnamed and "..." not in right:
        raise refusal("leaves `...` out of its result", "write it after `->` too, or give those axes letters")
    inputs = [term.replace("...", unnamed[len(unnamed) - count :]) for term, count in zip(terms, spare, strict=True)]
    return inputs, right.replace("...", unnamed)


def _lengths(spec: str, operands: Sequence[Node], inputs: Sequence[str]) -> dict[str, sympy.Expr]:
    lengths: dict[str, sympy.Expr] = {}
    holders: dict[str, Node] = {}
    for x, own in zip(operands, inputs, strict=True):
        for k, length in zip(own, x.shape, strict=True):
            if length != (first := x.shape[own.index(k)]):
                raise ModelError(
                    f"the einsum {spec!r} takes a diagonal of the shape {show(x.shape)}, "
                    f"along axes of the lengths {first} and {length}",
                    "declare both with the same size, or give them different letters",
                )
            if lengths.get(k, ONE) == 1:
                lengths[k], holders[k] = length, x
            elif length not in (1, lengths[k]):
                raise ModelError(
                    f"in the einsum {spec!r}, {'an axis of `...`' if k in _UNNAMED else f'the index {k}'} has the "
                    f"lengths {lengths[k]} and {length}, in the shapes {show(holders[k].shape)} and {show(x.shape)}",
                    "declare both with the same size, or give them different letters",
                )
    return lengths


def _diagonal(x: Node, own: str, kept: str) -> _Factor:
    shape = tuple(x.shape[own.index(k)] for k in kept)
    if len(set(own)) == len(own):
        return _Factor(reshape(x, shape), kept)
    coordinates = (counter(kept.index(k)) if k in kept else Coordinate() for k in own)
    return _Factor(gather(x, IndexMap.of(x.shape, shape, coordinates)), kept)


class _Chain:
    """Multiplies factors two at a time, in the order of least work. A group is a tuple of their positions.

    Work counts for less where many points share it, and for more where it waits for a state.
    """

    def __init__(self, factors: list[_Factor], output: str, lengths: dict[str, sympy.Expr]) -> None:
        self.factors, self.output = factors, output
        self.lengths = {k: typical(length) for k, length in lengths.items()}
        self.waits = [len(factors) > 2 and _reads_a_state(factor.node) for factor in factors]
        self.best = functools.cache(self._best)

    def product(self, group: tuple[int, ...] | None = None) -> Node:
        group = group or tuple(range(len(self.factors)))
        kept = self._kept(group)
        if len(group) > 1:
            left, right = self.best(group)[1:]
            return contract(self.product(left), self.product(right), self._kept(left), self._kept(right), kept)
        x, own = self.factors[group[0]]
        x, own = sum_of(x, [axis for axis, k in enumerate(own) if k not in kept]), "".join(k for k in own if k in kept)
        return transpose(x, [own.index(k) for k in kept])

    def _kept(self, group: tuple[int, ...]) -> str:
        """The indices of the group's product: those that the result or another factor has."""
        if len(group) == len(self.factors):
            return self.output
        others = self.output + "".join(own for n, (_, own) in enumerate(self.factors) if n not in group)
        return "".join(dict.fromkeys(k for n in group for k in self.factors[n].indices if k in others))

    def _splits(self, group: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        """The parts with the first factor that a group can be cut into."""
        for count in reversed(range(len(group) - 1)):
            if len(self.factors) > _MOST_IN_ANY_ORDER:
                yield group[: count + 1]
            else:
                yield from ((group[0], *others) for others in itertools.combinations(group[1:], count))

    def _best(self, group: tuple[int, ...]) -> tuple[float, tuple[int, ...], tuple[int, ...]]:
        """The least work, and the two parts whose product takes it."""
        if len(group) == 1:
            return 0, (), ()
        level = joined(self.factors[n].node.level for n in group)
        price = _SHARING**level.depth * (_WAITING if any(self.waits[n] for n in group) else 1)
        price = math.inf if len(self._kept(group)) > MAX_RANK else price
        choices = []
        for left in self._splits(group):
            right = tuple(n for n in group if n not in left)
            terms = math.prod(self.lengths[k] for k in {*self._kept(left), *self._kept(right)})
            choices.append((price * terms + self.best(left)[0] + self.best(right)[0], left, right))
        return min(choices, key=lambda choice: choice[0])


def _reads_a_state(x: Node) -> bool:
    return any(node.op is STATE for node in topological_order([x]))


def kron(a: Node, b: Node) -> Node:
    left, right = ((ONE,) * (max(a.rank, b.rank) - x.rank) + x.shape for x in (a, b))
    # Two axes take the place of one only where both are long.
    pairs = [[(m, ONE), (ONE, n)] if ONE not in (m, n) else [(m, n)] for m, n in zip(left, right, strict=True)]
    factors = (reshape(x, tuple(pair[side] for pair in itertools.chain(*pairs))) for side, x in enumerate((a, b)))
    return reshape(multiply(*factors), tuple(map(size_of, zip(left, right, strict=True))))


def trace(x: Node, offset: int = 0, rows: int = 0, columns: int = 1) -> Node:
    """The sum along a diagonal of the axes `rows` and `columns`."""
    starts = {rows: max(-offset, 0), columns: max(offset, 0)}
    length = sympy.Min(*(x.shape[axis] - start for axis, start in starts.items()))
    others = [axis for axis in range(x.rank) if axis not in starts]
    shape = tuple(x.shape[axis] for axis in others)
    if length.is_nonpositive:
        return zeros(shape)
    if length.has(sympy.Min):
        raise ModelError(
            f"`sg.trace` cannot tell which side of the shape {show(x.shape)} is shorter",
            "declare both axes with the same size, or slice the matrix to a square",
        )
    coordinates = (counter(len(others), starts[k]) if k in starts else counter(others.index(k)) for k in range(x.rank))
    return sum_of(gather(x, IndexMap.of(x.shape, (*shape, length), coordinates)), [len(others)])


def cross(a: Node, b: Node) -> Node:
    """Along the last axis."""
    if a.shape[-1:] != (3,) or b.shape[-1:] != (3,):
        raise ModelError(
            f"`sg.cross` takes vectors of 3 entries, and the shapes are {show(a.shape)} and {show(b.shape)}",
            "declare that axis with the int 3; in the plane, write `a[0] * b[1] - a[1] * b[0]`",
        )
    rank = len(broadcast_shapes(a.shape, b.shape))
    u, v = ([entry(x, x.rank - 1, k) for k in range(3)] for x in (a, b))
    return stack([subtract(multiply(u[k - 2], v[k - 1]), multiply(u[k - 1], v[k - 2])) for k in range(3)], rank - 1)
