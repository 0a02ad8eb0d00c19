"""Where equations are evaluated: at which sizes, in how many rows and steps, and on what inputs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy

from .graph import Node
from .shapes import with_lengths
from .types import Level, Role, role_of


@dataclasses.dataclass(frozen=True)
class Point:
    """The sizes, the steps in each row, and an array for each leaf's key.

    An array has the axes (row, step, *shape), less those that its level lacks. Steps past a row's length are not
    read. `shortened` gives other lengths to use for long axes and the positions in them.
    """

    sizes: Mapping[sympy.Symbol, int]
    lengths: tuple[int, ...]
    inputs: Mapping[str, Any]
    shortened: Mapping[int, int] = dataclasses.field(default_factory=dict)

    def resolved(self, attribute: Any) -> Any:
        """A length, a shape or the attributes of an array operation, with ints for lengths."""
        sizes = tuple(self.sizes.items())
        return with_lengths(attribute, lambda length: self.shortened.get(whole := _whole(length, sizes), whole))

    def attributes(self, node: Node) -> tuple[Any, ...]:
        """As its operation's `meaning` takes them."""
        return _attributes(node, tuple(self.sizes.items()), tuple(self.shortened.items()))

    def array_shape(self, node: Node, level: Level | None = None) -> tuple[int, ...]:
        outer = (len(self.lengths), max(self.lengths, default=0))
        return outer[: (node.level if level is None else level).depth] + self.resolved(node.shape)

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
def _attributes(node: Node, sizes: tuple[Any, ...], shortened: tuple[Any, ...]) -> tuple[Any, ...]:
    return Point(dict(sizes), (), {}, dict(shortened)).resolved(node.attributes)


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
