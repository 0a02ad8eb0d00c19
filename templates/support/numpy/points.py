"""How NumPy's equations read, write and add up values that have a leading axis of rows, or of steps and rows."""

from __future__ import annotations

import collections
import math
from typing import Any

import numpy as np

from ..interface.description import PER_CALL
from .arrays import copy_parts, repeated_as
from .masks import mask_noise
from .sums import POINT_INDICES, contracted, dot_sum, dotted, long_sum, matrix_product, weighted_sum

#: A total goes over to float64 after this many parts.
PARTS_IN_OWN_TYPE = 32


class Folds(dict):  # type: ignore[type-arg]
    """Totals in the making, by name."""

    def __init__(self) -> None:
        self.parts: dict[str, int] = collections.defaultdict(int)

    def add(self, name: str, part: Any) -> None:
        """`part` must be a fresh array."""
        self.parts[name] += 1
        if name not in self:
            self[name] = part
        elif self.parts[name] == PARTS_IN_OWN_TYPE:
            self[name] = np.add(self[name], part, dtype=np.float64)
        else:
            self[name] += part


class Points:
    """Some rows, or some steps of those. `places` are their examples and samples, and `times` indexes their steps."""

    group: Any
    per: str
    axes: tuple[int, ...]
    span: range
    places: tuple[Any, Any]
    is_narrow: bool
    #: With stacks, the sizes in which those are as long as the longest of these rows.
    sizes: dict[str, int]
    #: The totals of each row.
    folds: Folds
    steps, times = range(1), ()
    #: Whether each row takes each step, unless all do.
    running: np.ndarray | None = None
    #: A block that is computed again for its tape has already given its results.
    is_replay = False

    def empty(self, axes: tuple[int, ...], shape: tuple[int, ...], dtype: Any = None) -> np.ndarray:
        """An array whose leading `axes` end with the rows. If it is narrow, each step of it is in Fortran's order."""
        if not (self.is_narrow and shape):
            return np.empty(axes + shape, dtype or self.group.real)
        array = np.empty(axes[:-1] + shape[::-1] + axes[-1:], dtype or self.group.real)
        return array.transpose(*range(len(axes) - 1), *range(array.ndim - 1, len(axes) - 2, -1))

    def save(self, name: str, value: Any) -> None:
        if not self.is_replay:
            self.group.save((name, self.span.start, self.steps.start), value)

    def saved(self, name: str) -> Any:
        return self.group.saved((name, self.span.start, self.steps.start))

    def full(self, value: Any, *shape: int) -> np.ndarray:
        return value if value.shape == self.axes + shape else repeated_as(value, self.axes + shape)

    def alive(self, value: np.ndarray, otherwise: Any = 0) -> np.ndarray:
        """`value` at the steps that each row takes."""
        if self.running is None:
            return value
        return np.where(self.running.reshape(self.axes + (1,) * (value.ndim - 2)), value, otherwise)

    def _index(self, key: str) -> tuple[Any, ...]:
        by_example, by_sample = self.group.plan.strides[key]
        return (self.places[0] if by_example else 0, self.places[1] if by_sample else 0, *self.times)

    def _own_part(self, array: np.ndarray, key: str) -> np.ndarray:
        """Without the room that a caller's array has for longer stacks than those of these rows."""
        if self.group.plan.model.stacked_clocks:
            own: Any = (..., *map(slice, self.group.plan.model.shape_of(key, self.sizes)))
            return array[own]
        return array

    def read(self, key: str) -> np.ndarray:
        whole, index = self._own_part(self.group.by_row(self.group.arrays[key], key, self.per), key), self._index(key)
        given, shape = whole[index], whole.shape[len(index) :]
        if given.ndim < whole.ndim - 1:
            return self.alive(self.full(given[:, None] if self.times else given, *shape))
        if not self.times:
            return np.asfortranarray(given) if self.is_narrow else given
        value = self.empty(self.axes, shape, given.dtype)
        copy_parts(value, given.swapaxes(0, 1))
        if self.running is not None:
            value[~self.running] = 0
        return value

    def draw(self, key: str, stream: int) -> np.ndarray:
        if key in self.group.plan.given:
            return self.read(key)
        noise = self.group.noise(key, stream)
        drawn = self.empty(self.axes, noise.shape)
        noise.fill(drawn if self.times else drawn[None], self.steps, self.span)
        return self._own_part(drawn, key)

    def draw_mask(self, key: str, stream: int) -> np.ndarray:
        group, plan, window = self.group, self.group.plan, self.group.window
        if key in plan.given:
            return self.read(key)
        shape = plan.model.shape_of(key, plan.sizes)
        if not group.arrays["option:training"]:
            return self._own_part(self.full(np.zeros((), group.real), *shape), key)
        examples, samples = np.divmod(np.arange(self.span.start, self.span.stop), max(window.samples, 1))
        rows = window.first_row + (examples if group.order is None else group.order[examples]) * window.rows_per_example
        # The points of a quadrature rule are no samples, and share their example's mask.
        rows += window.first_sample + samples if plan.model.is_random else 0
        noise = mask_noise(window.seed, stream, rows, self.steps, shape, group.real).reshape(self.axes + shape)
        if self.is_narrow:
            noise, drawn = self.empty(self.axes, shape), noise
            noise[...] = drawn
        return self._own_part(noise, key)

    def write(self, key: str, value: Any) -> None:
        if self.is_replay or not self.span:
            return
        whole, index = self._own_part(self.group.by_row(self.group.results[key], key, self.per), key), self._index(key)
        value = self.alive(self.full(np.asarray(value), *whole.shape[len(index) :]))
        value, kinds = value.swapaxes(0, 1) if self.times else value, set(map(type, index[:2]))
        if key not in self.group.plan.pooled:
            whole[index] = value[0] if kinds == {int} else value
        elif np.ndarray not in kinds:
            whole[index] += long_sum(value) if kinds == {int} else value
        else:
            # `add.at` is slow, so each run of rows that meet in one place is summed first.
            examples, samples = np.broadcast_arrays(*index[:2])
            starts = np.flatnonzero(np.diff(examples, prepend=-1) | np.diff(samples, prepend=-1))
            runs = np.add.reduceat(value, starts, dtype=np.float64)
            np.add.at(whole, (examples[starts], samples[starts], *self.times), runs)

    def _flat(self, value: np.ndarray) -> np.ndarray:
        """`value` with one leading axis, for all rows or for all the steps that they take."""
        if self.running is not None:
            return value[self.running]
        return value.reshape(math.prod(self.axes), *value.shape[len(self.axes) :])

    def total(self, name: str, value: np.ndarray, to: str) -> None:
        if self.is_replay:
            return
        if to != PER_CALL:
            self.folds.add(name, long_sum(self.alive(value)))
        elif self.is_narrow and self.times:
            self.group.folds.add(name, long_sum(long_sum(self.alive(value))))
        else:
            self.group.folds.add(name, long_sum(self._flat(value)))

    def outer_total(self, name: str, left: np.ndarray, right: np.ndarray, to: str) -> None:
        if self.is_replay:
            return
        if to != PER_CALL:
            self.folds.add(name, matrix_product(self.alive(left).transpose(1, 2, 0), self.alive(right).swapaxes(0, 1)))
        elif self.is_narrow and self.times:
            self.group.folds.add(name, long_sum(matrix_product(self.alive(left).swapaxes(1, 2), self.alive(right))))
        else:
            self.group.folds.add(name, matrix_product(self._flat(left).T, self._flat(right)))

    def contracted_total(self, name: str, a: np.ndarray, b: np.ndarray, indices: str, to: str) -> None:
        """`indices` are those of the own axes of the factors and of their product."""
        if self.is_replay:
            return
        (of_a, of_b, of_result), row = indices.split(","), POINT_INDICES[-1]
        if to == PER_CALL:
            self.group.folds.add(name, contracted(self._flat(a), self._flat(b), row + of_a, row + of_b, of_result))
        else:
            own = POINT_INDICES + of_a, POINT_INDICES + of_b, row + of_result
            self.folds.add(name, contracted(self.alive(a), self.alive(b), *own))

    def weighted_total(self, name: str, weights: np.ndarray, vectors: np.ndarray, to: str) -> None:
        if to != PER_CALL or self.is_narrow or self.running is not None:
            return self.total(name, weights[..., None] * vectors, to)
        if not self.is_replay:
            self.group.folds.add(name, weighted_sum(self._flat(weights), self._flat(vectors)))

    def dot_total(self, name: str, a: np.ndarray, b: np.ndarray, to: str) -> None:
        if to != PER_CALL or self.is_narrow or self.running is not None:
            return self.total(name, dotted(a, b), to)
        if not self.is_replay:
            self.group.folds.add(name, dot_sum(a, b))

    def scatter_total(
        self, name: str, value: np.ndarray, axis: int, picks: list[np.ndarray], shape: tuple[int, ...], to: str
    ) -> None:
        """Adds `value` at the `picks`, which go into `shape` from `axis` on."""
        if self.is_replay:
            return
        stop, index = axis + len(picks), picks[0]
        for pick, length in zip(picks[1:], shape[axis + 1 : stop], strict=True):
            index = index * length + pick
        before, picked, after = map(math.prod, (shape[:axis], shape[axis:stop], shape[stop:]))
        index = index.reshape(*self.axes, 1, math.prod(index.shape[len(self.axes) :]))
        index = index + picked * np.arange(before)[:, None] if before > 1 else index
        rows: tuple[int, ...]
        if to == PER_CALL:
            folds, rows, value, index = self.group.folds, (), self._flat(value), self._flat(index)
        else:
            folds, rows, value = self.folds, (len(self.span),), self.alive(value)
            index = index + before * picked * np.arange(len(self.span))[:, None, None]
        if name not in folds:
            folds[name] = np.zeros(rows + shape)
        # `add.at` is fast only along one axis, and in one type.
        places = index.reshape(-1, 1) * after + np.arange(after)
        np.add.at(folds[name].reshape(-1), places.ravel(), value.astype(np.float64, "C").ravel())
