"""Index maps: which entry of one array each entry of another is. Every view of an array is one of these."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy

from .lengths import as_length
from .shapes import ONE, ZERO, Shape, size_of


class Coordinate(NamedTuple):
    """A position in one axis: `offset`, plus each (counter, step) in `terms`, plus an entry of the operand `pick`.

    The operands that are picks count from 1, and 0 stands for none.
    """

    offset: sympy.Expr = ZERO
    terms: tuple[tuple[int, sympy.Expr], ...] = ()
    pick: int = 0


def counter(number: int, start: Any = ZERO, step: Any = ONE) -> Coordinate:
    return Coordinate(sympy.S(start), ((number, sympy.S(step)),))


def row_major(counters: Iterable[int], lengths: Sequence[sympy.Expr]) -> Coordinate:
    """The position that some counters make as its digits."""
    return Coordinate(ZERO, tuple((number, size_of(lengths[k + 1 :])) for k, number in enumerate(counters)))


class _Parts(NamedTuple):
    source: Shape
    axes: tuple[Shape, ...]
    coordinates: tuple[Coordinate, ...]
    picked: tuple[int, ...] = ()


class IndexMap(_Parts):
    """Each of the `axes` of the view has the lengths of its counters: one as a rule, and several if it merges axes.

    The counters are numbered through all the axes, and give the `coordinates` in an array of the shape `source`.
    All picks have one shape, which is that of the view's axes `picked`.
    """

    @classmethod
    def of(cls, source: Shape, shape: Shape, coordinates: Iterable[Coordinate], picked: Iterable[int] = ()) -> IndexMap:
        """A map with one counter for each axis."""
        axes = tuple((as_length(length),) for length in shape)
        return cls(source, axes, tuple(coordinates), tuple(picked)).normal

    @functools.cached_property
    def normal(self) -> IndexMap:
        """Without counters of length 1, so that equal maps look alike."""
        if ONE not in self.lengths:
            return self
        new = {old: k for k, old in enumerate(k for k, length in enumerate(self.lengths) if length != 1)}
        axes = tuple(tuple(length for length in axis if length != 1) for axis in self.axes)
        kept = (at._replace(terms=tuple((new[k], step) for k, step in at.terms if k in new)) for at in self.coordinates)
        return IndexMap(self.source, axes, tuple(kept), self.picked)

    @functools.cached_property
    def shape(self) -> Shape:
        return tuple(map(size_of, self.axes))

    @functools.cached_property
    def lengths(self) -> Shape:
        return tuple(itertools.chain(*self.axes))

    @functools.cached_property
    def own_coordinates(self) -> tuple[Coordinate, ...]:
        """Where the counters are in the view."""
        numbers = itertools.count()
        return tuple(row_major([next(numbers) for _ in axis], axis) for axis in self.axes)

    def positions(self, counters: Sequence[Any], picks: Sequence[Any] = ()) -> tuple[Any, ...]:
        """The coordinates, given the counters and picks as anything that can be added and scaled."""
        return tuple(position(at, counters, picks) for at in self.coordinates)

    @functools.cached_property
    def _fixed_places(self) -> tuple[np.ndarray, ...]:
        grids = np.indices(self.shape, sparse=True)
        counters = [
            k for grid, axis in zip(grids, self.axes, strict=True) if axis for k in np.unravel_index(grid, axis)
        ]
        unpicked = self.positions(counters, [0] * len(self.source))
        return tuple(np.broadcast_to(place, self.shape) for place in unpicked)

    def places(self, *picks: np.ndarray) -> tuple[np.ndarray, ...]:
        """For a map with ints as lengths: the coordinates of all the view's entries, as a NumPy index.

        Picks have hidden axes, and the index then covers those too.
        """
        if not picks:
            return self._fixed_places
        others = [axis for axis in range(len(self.axes)) if axis not in self.picked]
        moves = [0, *(np.expand_dims(pick.astype(int), others) for pick in picks)]
        places = zip(self._fixed_places, self.coordinates, strict=True)
        hidden = np.indices(picks[0].shape[len(self.picked) :], sparse=True)
        return (*(place[..., None, None] + moves[at.pick] for place, at in places), *hidden)

    def bounds(self) -> list[sympy.Expr]:
        """What must be whole and not negative for the view to have entries, and all to lie in the source."""
        bounds = [length - 1 for length in self.lengths]
        for at, length in zip(self.coordinates, self.source, strict=True):
            moves = [(step.is_negative, step * (self.lengths[k] - 1)) for k, step in at.terms]
            low, high = (
                at.offset + sum(move for falls, move in moves if bool(falls) is side) for side in (True, False)
            )
            bounds += [low, sympy.expand(length - 1 - high)]
        return bounds

    # What kind of view it is

    @functools.cached_property
    def has_picks(self) -> bool:
        return any(at.pick for at in self.coordinates)

    @functools.cached_property
    def merges(self) -> bool:
        return any(len(axis) > 1 for axis in self.axes)

    @functools.cached_property
    def is_reshape(self) -> bool:
        return self.inverse is not None and self == reshaping(self.source, self.shape)

    @functools.cached_property
    def is_broadcast(self) -> bool:
        tail = self.shape[len(self.shape) - len(self.source) :]
        fits = len(tail) == len(self.source) and all(
            old in (1, new) for old, new in zip(self.source, tail, strict=True)
        )
        return fits and self == broadcasting(self.source, self.shape)

    @functools.cached_property
    def stretches(self) -> bool:
        """Whether the same entries are read all along some counter."""
        return not self.has_picks and len({k for at in self.coordinates for k, _ in at.terms}) < len(self.lengths)

    @property
    def covers(self) -> bool:
        """Whether every entry of the source is sure to be read."""
        return self.inverse is not None or self.is_broadcast

    @functools.cached_property
    def permutation(self) -> tuple[int, ...] | None:
        """The source's axis behind each of the view's, if it is a transpose."""
        if self.inverse is None or len(self.source) != len(self.axes):
            return None
        unused = list(range(len(self.source)))
        for own in self.own_coordinates:
            if (axis := next((k for k in unused if self.coordinates[k] == own), None)) is None:
                return None
            unused.remove(axis)
            unused.append(axis)
        return tuple(unused)

    @functools.cached_property
    def span(self) -> tuple[int, sympy.Expr, sympy.Expr] | None:
        """The axis, the start and the length, if it is a slice of one axis with a step of 1."""
        if len(self.source) != len(self.axes):
            return None
        for axis, (at, length) in enumerate(zip(self.coordinates, self.shape, strict=True)):
            if length != self.source[axis] or at.offset != 0:
                return (axis, at.offset, length) if self == slicing(self.source, axis, at.offset, length) else None
        return None

    @functools.cached_property
    def inverse(self) -> IndexMap | None:
        """The map that undoes it, if it only rearranges entries."""
        order = [k for at in self.coordinates for k, _ in at.terms]
        if sorted(order) != list(range(len(self.lengths))):
            return None
        axes = tuple(tuple(self.lengths[k] for k, _ in at.terms) for at in self.coordinates)
        for at, axis, length in zip(self.coordinates, axes, self.source, strict=True):
            if at != row_major((k for k, _ in at.terms), axis) or size_of(axis) != length:
                return None
        back = (
            row_major((order.index(k) for k, _ in at.terms), axis)
            for at, axis in zip(self.own_coordinates, self.axes, strict=True)
        )
        return IndexMap(self.shape, axes, tuple(back))

    def after(self, inner: IndexMap) -> IndexMap | None:
        """One map in place of two of a kind."""
        if self.is_broadcast and inner.is_broadcast:
            return broadcasting(inner.source, self.shape)
        if self.is_reshape and inner.is_reshape:
            return reshaping(inner.source, self.shape)
        if self.permutation and inner.permutation:
            return transposing(inner.source, tuple(inner.permutation[axis] for axis in self.permutation))
        return None

    def with_last_axis(self, length: sympy.Expr) -> IndexMap:
        """The same view of an array that has one more axis, which it keeps whole."""
        coordinates = (*self.coordinates, counter(len(self.lengths)))
        return IndexMap((*self.source, length), (*self.axes, (length,)), coordinates, self.picked).normal


def position(at: Coordinate, counters: Sequence[Any], picks: Sequence[Any] = ()) -> Any:
    return sum((counters[k] * step for k, step in at.terms), at.offset + picks[at.pick - 1] if at.pick else at.offset)


_remembered = functools.lru_cache(maxsize=4096)


@_remembered
def broadcasting(source: Shape, shape: Shape) -> IndexMap:
    new = len(shape) - len(source)
    return IndexMap.of(source, shape, (Coordinate() if n == 1 else counter(new + k) for k, n in enumerate(source)))


@_remembered
def transposing(source: Shape, order: tuple[int, ...]) -> IndexMap:
    return IndexMap.of(source, tuple(source[k] for k in order), (counter(order.index(k)) for k in range(len(source))))


@_remembered
def slicing(source: Shape, axis: int, start: sympy.Expr, length: sympy.Expr, step: int = 1) -> IndexMap:
    coordinates = (counter(k, start, step) if k == axis else counter(k) for k in range(len(source)))
    return IndexMap.of(source, with_axis(source, axis, length), coordinates)


def picking(source: Shape, axis: int, count: int, picks: Shape) -> IndexMap:
    """`count` neighbouring axes, from `axis` on, give way to the axes of the picks."""
    shape = (*source[:axis], *picks, *source[axis + count :])
    coordinates = [*map(counter, range(axis)), *(Coordinate(pick=k + 1) for k in range(count))]
    coordinates += map(counter, range(axis + len(picks), len(shape)))
    return IndexMap.of(source, shape, coordinates, range(axis, axis + len(picks)))


@_remembered
def reshaping(source: Shape, shape: Shape) -> IndexMap | None:
    """None unless each axis is kept, split, or merged with its neighbours. Any reshape is a merge and then a split."""
    old, new = ([axis for axis, length in enumerate(each) if length != 1] for each in (source, shape))
    axes: list[Shape] = [()] * len(shape)
    coordinates, numbers = [Coordinate()] * len(source), itertools.count()
    while old and new:
        groups = [(1, k) for k in range(1, len(new) + 1)] + [(k, 1) for k in range(2, len(old) + 1)]
        for m, n in groups:
            before, after = tuple(source[k] for k in old[:m]), tuple(shape[k] for k in new[:n])
            if size_of(before) == size_of(after):
                break
        else:
            return None
        for axis in old[:m]:
            digits = after if m == 1 else (source[axis],)
            coordinates[axis] = row_major([next(numbers) for _ in digits], digits)
        for axis in new[:n]:
            axes[axis] = (shape[axis],) if m == 1 else before
        old, new = old[m:], new[n:]
    return None if old or new else IndexMap(source, tuple(axes), tuple(coordinates))


def with_axis(shape: Shape, axis: int, length: sympy.Expr) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])
