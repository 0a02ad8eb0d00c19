"""Where equations are evaluated: at which sizes, in how many rows and steps, and on what inputs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np
import sympy

from .graph import TABLE, Node
from .index_maps import Coordinate, IndexMap, row_major
from .lengths import own_steps
from .shapes import Shape, as_ints, with_lengths
from .types import Level, Role, role_of

#: The length of an axis, and a position in it. The last position is the length itself.
Position = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Point:
    """The sizes, the steps in each row, and an array for each leaf's key.

    An array has the axes (row, step, *shape), less those that its level lacks. Steps past a row's length are not
    read. `shortened` gives stand-ins for positions in long axes.

    A clock has the lengths that `on_clocks` gives, or else its `own_steps` if those are among the sizes, or else
    `lengths`. Where a stack is ragged, the sizes hold its longest row's steps, and arrays are padded to those.

    So many consecutive rows as `samples` says, or else all, are the samples of one example.
    """

    sizes: Mapping[sympy.Symbol, int]
    lengths: tuple[int, ...]
    inputs: Mapping[str, Any]
    shortened: Mapping[Position, int] = dataclasses.field(default_factory=dict)
    on_clocks: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    samples: int | None = None

    def lengths_on(self, clock: str) -> tuple[int, ...]:
        steps = self.sizes.get(own_steps(clock))
        return self.on_clocks.get(clock, self.lengths if steps is None else (steps,) * len(self.lengths))

    @functools.cached_property
    def groups(self) -> list[tuple[np.ndarray, Point]]:
        """If stacks are ragged: a mask for each set of rows in which they are alike, and a point with those sizes."""
        stacked = {own_steps(clock): own for clock, own in self.on_clocks.items() if own_steps(clock) in self.sizes}
        kinds = list(zip(*stacked.values(), strict=True))
        if len(set(kinds)) < 2:
            return []
        sizes = {kind: {**self.sizes, **dict(zip(stacked, kind, strict=True))} for kind in kinds}
        return [(np.array([own == kind for own in kinds]), Point(sizes[kind], (), {})) for kind in sizes]

    def in_each_row(self, length: sympy.Expr) -> np.ndarray:
        lengths = np.full(len(self.lengths), self.resolved(length))
        for rows, own in self.groups:
            lengths[rows] = own.resolved(length)
        return lengths

    def is_padding(self, node: Node) -> np.ndarray:
        """For each entry of its array, whether it lies past its row's own steps."""
        shape = self.array_shape(node)
        counts = [self.lengths_on(node.level.clock)] if node.level.clock else []
        counts += [tuple(self.in_each_row(length)) for length in node.shape] if node.level else []
        places = np.indices(shape, sparse=True)
        beyond = (at >= np.take(own, places[0]) for at, own in zip(places[1:], counts, strict=False))
        return functools.reduce(np.logical_or, beyond, np.zeros(shape, bool))

    def with_copies(self, count: int) -> Point:
        """With its rows so many times over. They share the inputs, if there was one."""
        on_clocks = {clock: own * count for clock, own in self.on_clocks.items()}
        return dataclasses.replace(self, lengths=self.lengths * count, on_clocks=on_clocks)

    def resolved(self, attribute: Any) -> Any:
        """A length, or a shape or a nest of them, with ints for lengths."""
        sizes = tuple(self.sizes.items())
        return with_lengths(attribute, lambda length: self.shortened.get((n := _whole(length, sizes), n), n))

    def attributes(self, node: Node) -> tuple[Any, ...]:
        """As its operation's `meaning` takes them."""
        return _attributes(node, *self._frame)

    @functools.cached_property
    def _frame(self) -> tuple[frozenset[Any], ...]:
        return frozenset(self.sizes.items()), frozenset(self.shortened.items())

    def array_shape(self, node: Node, level: Level | None = None) -> tuple[int, ...]:
        level = node.level if level is None else level
        outer = (len(self.lengths), max(self.lengths_on(level.clock), default=0))
        return outer[: level.depth] + self.padded(node.shape)

    def padded(self, shape: Shape) -> tuple[int, ...]:
        """What holds that shape in every row."""
        return tuple(int(self.in_each_row(length).max()) for length in shape) if self.groups else self.resolved(shape)

    @property
    def has_starts(self) -> bool:
        """Whether the caller says where the states or the clock start."""
        return any(np.any(value) for key, value in self.inputs.items() if role_of(key) in (Role.GIVEN, Role.START))

    def with_inputs(self, inputs: Mapping[str, Any]) -> Point:
        return dataclasses.replace(self, inputs={**self.inputs, **inputs})


@functools.lru_cache(maxsize=4096)
def _whole(length: sympy.Expr, sizes: tuple[tuple[sympy.Symbol, int], ...]) -> int:
    return int(length.xreplace(dict(sizes)))


@functools.lru_cache(maxsize=4096)
def _attributes(node: Node, sizes: frozenset[Any], shortened: frozenset[Any]) -> tuple[Any, ...]:
    point = Point(dict(sizes), (), {}, dict(shortened) if node.op.has_lengths else {})
    if node.op is TABLE:
        whole = np.array(node.attributes[1], int if node.dtype.is_integer else float).reshape(as_ints(node.shape))
        return (whole[tuple(map(slice, point.resolved(node.shape)))],)
    return tuple(
        _shortened(own, point) if shortened and isinstance(own, IndexMap) else point.resolved(own)
        for own in node.attributes
    )


class _Wrapping(IndexMap):
    def places(self, *picks: np.ndarray) -> tuple[np.ndarray, ...]:
        places = super().places(*picks)
        return (*map(np.mod, places, self.source), *places[len(self.source) :])


def run_of(at: Coordinate, view: IndexMap) -> tuple[int, int] | None:
    """Where a coordinate starts and ends, if it moves in steps of 1."""
    if at.pick or [step for _, step in at.terms] not in ([], [1]):
        return None
    return at.offset, at.offset + (view.lengths[at.terms[0][0]] if at.terms else 1)


def digits_of(at: Coordinate, view: IndexMap, length: int) -> list[int] | None:
    """The counters that are the digits of a coordinate, if it runs through its whole axis in that way."""
    terms = sorted(at.terms, key=lambda term: -term[1])
    digits, lengths = [k for k, _ in terms], [view.lengths[k] for k, _ in terms]
    return digits if at._replace(terms=tuple(terms)) == row_major(digits, lengths) and prod(lengths) == length else None


def _shortened(view: IndexMap, point: Point) -> IndexMap:
    whole, short = Point(point.sizes, (), {}).resolved(view), point.resolved(view)
    coordinates = []
    for at, length in zip(whole.coordinates, whole.source, strict=True):
        if run_of(at, whole):
            at = at._replace(offset=point.shortened.get((length, at.offset), at.offset))
        elif digits := digits_of(at, whole, length):
            at = as_ints(row_major(digits, [short.lengths[k] for k in digits]))
        coordinates.append(at)
    return _Wrapping(*short._replace(coordinates=tuple(coordinates)))


class Steps(NamedTuple):
    """The steps of all rows in one list: by step, and within a step the longest rows first."""

    step: np.ndarray
    row: np.ndarray
    #: Where each (row, step) is in the list, and -1 past the row's length.
    position: np.ndarray
    #: The part of the list that each step has. There is one, even if it is empty.
    spans: list[slice]


@functools.lru_cache(maxsize=16)
def steps_of(lengths: tuple[int, ...]) -> Steps:
    counts = np.array(lengths, int)
    rows = np.argsort(-counts, kind="stable")
    is_alive = np.arange(counts.max(initial=1))[:, None] < counts[rows]
    step, rank = np.nonzero(is_alive)
    position = np.full(is_alive.T.shape, -1)
    position[rows[rank], step] = np.arange(len(step))
    ends = is_alive.sum(1).cumsum().tolist()
    return Steps(step, rows[rank], position, list(map(slice, [0, *ends], ends)))
