"""Noise that does not depend on how a call is cut into blocks, so that every sweep gets the same."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterator

import numpy as np

from ..interface.conversion import inside_unit_interval
from ..layouts.variants import Window
from .partition import FEWEST_STEPS

#: About this many numbers repay seeding the generator.
NUMBERS_IN_A_TILE = 4096


def tiles_over(span: range, length: int) -> Iterator[tuple[int, slice, slice]]:
    """The start of each tile that `span` meets, and where their common part lies in the tile and in the span."""
    for start in range(span.start - span.start % length, span.stop, length):
        low, high = max(start, span.start), min(start + length, span.stop)
        yield start, slice(low - start, high - start), slice(low - span.start, high - span.start)


class NoiseTiles:
    """One draw over all steps and rows. `key` gives what no other seed, draw or row shares."""

    def __init__(
        self, steps: int, rows: int, shape: tuple[int, ...], real: type, key: Callable[[int], str], is_uniform: bool
    ) -> None:
        self.steps, self.rows, self.shape, self.real, self.key = steps, rows, shape, real, key
        self.is_uniform = is_uniform
        points = 2 ** (NUMBERS_IN_A_TILE // math.prod(shape) // 2).bit_length()
        self.tile_rows = max(1, min(rows, points // min(steps, FEWEST_STEPS)))
        self.tile_steps = max(FEWEST_STEPS, points // self.tile_rows)
        self.generator = np.random.Generator(np.random.SFC64(0))
        self.latest: tuple[tuple[int, int], np.ndarray] = (-1, -1), np.zeros(0)

    def fill(self, noise: np.ndarray, steps: range, rows: range) -> None:
        for first_step, in_tile, in_block in tiles_over(steps, self.tile_steps):
            for first_row, of_tile, of_block in tiles_over(rows, self.tile_rows):
                noise[in_block, of_block] = self._tile(first_step, first_row)[in_tile, of_tile]

    def _tile(self, step: int, row: int) -> np.ndarray:
        if self.latest[0] != (step, row):
            words = np.frombuffer(hashlib.blake2s(f"{self.key(row)} {step}".encode()).digest(), "<u8")
            state = {"bit_generator": "SFC64", "state": {"state": words}, "has_uint32": 0, "uinteger": 0}
            self.generator.bit_generator.state = state
            shape = (min(self.tile_steps, self.steps - step), min(self.tile_rows, self.rows - row), *self.shape)
            if self.is_uniform:
                self.latest = (step, row), inside_unit_interval(self.generator.random(shape).astype(self.real))
            else:
                self.latest = (step, row), self.generator.standard_normal(shape, self.real)
        return self.latest[1]


class RowNoise:
    """A draw made once, whose rows keep their noise in any window and any order.

    An adaptive ODE needs that, as one run finds the substeps for the draws of another, which sorts its rows by them.
    """

    def __init__(
        self,
        window: Window,
        order: np.ndarray | None,
        stream: int,
        shape: tuple[int, ...],
        real: type,
        is_uniform: bool,
    ) -> None:
        self.window, self.order, self.shape = window, order, shape
        self.tiles = NoiseTiles(1, 2**62, shape, real, lambda row: f"{window.seed} {stream} {row}", is_uniform)

    def fill(self, noise: np.ndarray, steps: range, rows: range) -> None:
        window = self.window
        for example, own, place in tiles_over(rows, window.samples):
            example //= window.samples
            first = window.first_row + window.first_sample
            first += (example if self.order is None else int(self.order[example])) * window.rows_per_example
            self.tiles.fill(noise[:, place], range(1), range(first + own.start, first + own.stop))
