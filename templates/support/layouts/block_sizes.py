"""How many rows and points the wide layout takes at once, so that their arrays stay in the caches."""

from __future__ import annotations

import math
from typing import Any

from ..matrices.data_products import BYTES_OF_TABLE, MOST_ROWS_OF_TABLE
from ..matrices.tiles import TILE_ROWS
from ..staging.memory import fewer, more
from ..staging.values import INT64, Value, bit_width, staged, where
from .points import BLOCK, ROW, TAPE
from .variants import CACHED_WEIGHT_BYTES

#: Enough points that a product outweighs fetching its matrix, and few enough that they stay in the cache.
POINTS_IN_BLOCK = 96
#: Each block passes over the matrices that its rows sum for themselves, so those take few rows and many steps.
ROWS_WITH_OWN_SUMS = 4
#: A mask spares only what lies past a block's last step, so a short series is cut finer, while the tiles stay full.
BLOCKS_UNDER_A_MASK, FEWEST_STEPS_UNDER_A_MASK = 6, 32
#: The matrices of the points in a block should stay in a core's cache, and those of the rows in a step near it.
BYTES_OF_BLOCK, BYTES_OF_STEP = 512 * 1024, 48 * 1024


def rows_and_points(kernel: Any) -> tuple[Value, Any]:
    """The most rows of a group, and the most points of a block."""
    is_cached = staged(kernel.weights * (bit_width(kernel.real_type) // 8), INT64) <= CACHED_WEIGHT_BYTES
    without_time = where(is_cached, POINTS_IN_BLOCK, 2 * POINTS_IN_BLOCK)
    most = where(kernel.steps == 0, without_time, where(is_cached, 2 * TILE_ROWS, 8 * TILE_ROWS))
    points: Any = POINTS_IN_BLOCK
    if kernel.rows_have_own_sums:
        most, points = where(kernel.steps == 0, most, ROWS_WITH_OWN_SUMS), 2 * POINTS_IN_BLOCK
    if kernel.has_plain_rows and isinstance(kernel.weights, int):
        most = where(kernel.steps == 0, rows_of_tables(kernel), most)
    if kernel.row_matrices:
        most, points = blocks_for_stacks(kernel, most)
    elif any(len(buffer.shape) > 1 and buffer.lifetime in (ROW, BLOCK, TAPE) for buffer in kernel.buffers):
        in_block = points_within(kernel, BYTES_OF_BLOCK, BLOCK, TAPE)
        in_step = points_within(kernel, BYTES_OF_STEP, ROW, BLOCK, TAPE)
        in_rows = where(kernel.steps == 0, points_within(kernel, BYTES_OF_BLOCK, ROW), in_step)
        most, points = fewer(most, more(fewer(in_rows, in_block), kernel.fewest_rows)), fewer(points, in_block)
    return most, points


def rows_of_tables(kernel: Any) -> Value:
    """A group's data are read twice, so they should stay in the first cache, or with long rows in the second."""
    row = more(staged(sum(kernel.tables), INT64) * (bit_width(kernel.real_type) // 8), 1)
    vectors = fewer(BYTES_OF_TABLE // row, MOST_ROWS_OF_TABLE) // kernel.lanes
    return more(where(vectors > 0, vectors * kernel.lanes, fewer(kernel.lanes, BYTES_OF_BLOCK // row)), 1)


def blocks_for_stacks(kernel: Any, most: Value) -> tuple[Value, Value]:
    """The rows and the points of a block. A row's matrices are fetched anew for each, so it wants many steps."""
    in_block = points_within(kernel, BYTES_OF_BLOCK, BLOCK, TAPE, fetched=sum(kernel.row_matrices))
    if kernel.fewest_rows > 1:
        return most, fewer(more(POINTS_IN_BLOCK, most * 2 * TILE_ROWS), more(in_block, most))
    points = fewer(POINTS_IN_BLOCK, in_block)
    steps = kernel.steps
    if kernel.has_horizon:
        steps = fewer(steps, more(steps // BLOCKS_UNDER_A_MASK, FEWEST_STEPS_UNDER_A_MASK))
    return more(points // more(steps, 1), 1), points


def points_within(kernel: Any, budget: int, *lifetimes: str, fetched: Any = 0) -> Value:
    """The points whose matrices of these lifetimes fit a budget. Weights that must be fetched for them raise it."""
    matrices = [buffer for buffer in kernel.buffers if buffer.lifetime in lifetimes and len(buffer.shape) > 1]
    numbers = sum(math.prod(buffer.shape[:-1]) * kernel.pitch(buffer) for buffer in matrices)
    room = more(budget * 8 // bit_width(kernel.real_type), (kernel.weights + fetched) * budget // BYTES_OF_BLOCK)
    return more(staged(room, INT64) // more(numbers, 1), 1)
