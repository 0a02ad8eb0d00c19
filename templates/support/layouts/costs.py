"""What a call would cost in each layout that its kernels have. The unit is a multiply-add of float32."""

from __future__ import annotations

import math
from typing import Any

from ..interface.description import PER_ROW, formula_value
from .variants import (
    ACROSS_DIRECTIONS,
    ACROSS_ENTRIES,
    ACROSS_ROWS,
    ACROSS_STEPS,
    ACROSS_STRETCHES,
    BYTES_OF_DIRECTIONS,
    CACHED_WEIGHT_BYTES,
)

ROWS_IN_VECTOR = 32
#: Of one row, as a multiple of its cost in a full vector: when it goes alone, and in a vector of directions.
COST_OF_A_LONE_ROW, COST_OF_DIRECTIONS = 10, 10
#: The same in stretches: as a rule, and for a recurrence that never forgets its start. One that soon does costs 2.
COST_IN_STRETCHES, WORST_IN_STRETCHES = 5, 12
#: Shorter stretches would be spent on warming up.
FEWEST_STEPS_TO_STRETCH = 2048
#: To clear a sum in every lane, and to fold it.
COST_OF_A_SUM_IN_LANES = 1000
#: A vector of rows that each compute this many numbers leaves the cache, which doubles its cost. Its bytes do
#: not depend on the dtype.
CACHED_FOOTPRINT, CACHED_FOOTPRINT_WITHOUT_TAPE = 10_000, 20_000
#: The work that repays each further thread, and the sums that cost as much again to take back.
WORK_FOR_A_THREAD, SUMS_FOR_A_THREAD = 1.25e6, 25_000
#: The points that repay a thread for packing and summing weights of its own.
POINTS_TO_PAY_FOR_A_COPY = 40
#: The work on a matrix that repays a thread for fetching it from another core.
ROUTINE_WORK_FOR_A_THREAD = 10_000_000


def layout_costs(plan: Any) -> dict[str, float]:
    """The cost of a Hessian or a Jacobian is that of one of its columns."""
    steps, rows = max(plan.steps, 1), max(plan.rows, 1)
    of_row = {layout: float(formula_value(cost, plan.sizes)) * steps for layout, cost in plan.entry_point.costs.items()}
    costs, width = {}, plan.dtype.itemsize / 4
    if "wide" in of_row:
        # The processor overlaps the steps of several rows, and a lone row waits for each of its own.
        costs[ACROSS_ENTRIES] = (of_row["wide"] + (width - 1) * plan.work * steps) * (rows + plan.model.has_time)
    if "lanes" in of_row:
        vectors = -(-rows // ROWS_IN_VECTOR)
        # Each lane has sums of its own, which it also spills from time to time.
        sums = sum(math.prod(plan.row_shape(key, PER_ROW)) for key in plan.results) * vectors
        sums = COST_OF_A_SUM_IN_LANES * (sums + plan.sums_length * (1 + vectors * steps / 128))
        cached = CACHED_FOOTPRINT if plan.model.has_time else CACHED_FOOTPRINT_WITHOUT_TAPE
        crowding = 1 + float(formula_value(plan.entry_point.footprint, plan.sizes) / cached) ** 2
        setup = float(formula_value(plan.entry_point.setup, plan.sizes))
        costs[ACROSS_ROWS] = (of_row["lanes"] * vectors * ROWS_IN_VECTOR * crowding + sums) * width + setup
        if plan.model.has_time and not plan.is_sampled:
            costs[ACROSS_STEPS] = of_row["lanes"] * rows * COST_OF_A_LONE_ROW + sums * width / 2 + setup
            # A run of stretches may be repeated, so it must not add to a result.
            if ACROSS_STRETCHES in of_row and not plan.pooled:
                # At worst they cost as much as lanes across steps, which only a small model can afford to risk.
                is_small = costs[ACROSS_STEPS] <= costs.get(ACROSS_ENTRIES, math.inf)
                factor = COST_IN_STRETCHES if is_small and steps >= FEWEST_STEPS_TO_STRETCH else WORST_IN_STRETCHES
                costs[ACROSS_STRETCHES] = of_row["lanes"] * rows * factor + sums * width / 2 + setup
        # A caller's own direction is the only one.
        if "directions" in of_row and not any(key.startswith("direction:") for key in plan.shapes):
            passes = -(-max(plan.columns, 1) * plan.dtype.itemsize // BYTES_OF_DIRECTIONS)
            of_pass = of_row["directions"] * rows * COST_OF_DIRECTIONS * min(crowding, 2) + sums + setup
            costs[ACROSS_DIRECTIONS] = of_pass * passes / max(plan.columns, 1)
    return costs


def grain_of(across: str) -> int:
    """A vector of rows takes as long as one row, so rows are shared out no finer than this."""
    return ROWS_IN_VECTOR if across == ACROSS_ROWS else 1


def threads_for(plan: Any, across: str, rows: int, cost: float) -> int:
    """How many threads so many rows are worth."""
    # The cost of a pullback is that of both its phases.
    work = WORK_FOR_A_THREAD * (2 if plan.phase else 1)
    least = work + WORK_FOR_A_THREAD * plan.dense_length / SUMS_FOR_A_THREAD
    return int(max(1, min(plan.threads, -(-rows // grain_of(across)), (cost + work) // least)))


def fastest_layout(plan: Any) -> str:
    def time_in(across: str) -> float:
        threads = threads_for(plan, across, plan.rows, plan.costs[across])
        return plan.costs[across] / threads + WORK_FOR_A_THREAD / 2 * (threads > 1)

    return min(plan.costs, key=time_in, default="")


def team_size(plan: Any) -> int:
    """The threads that share out large matrices, if those have so few uses that this beats sharing out the rows."""
    once, own = (formula_value(formula, plan.sizes) for formula in plan.entry_point.team_work)
    for_routines = (once + own) // ROUTINE_WORK_FOR_A_THREAD
    # Threads with rows of their own would each repeat what is done once.
    if for_routines > 1 and (plan.rows == 1 or once > plan.costs[ACROSS_ENTRIES]):
        return int(min(plan.threads, for_routines))
    weights, recurrent = (
        formula_value(formula, plan.sizes) * plan.dtype.itemsize for formula in plan.entry_point.weights
    )
    team = int(min(plan.threads, 2 * weights // CACHED_WEIGHT_BYTES))
    has_few_points = plan.rows == 1 or plan.rows * max(plan.steps, 1) <= POINTS_TO_PAY_FOR_A_COPY * team
    has_few_rows = recurrent >= CACHED_WEIGHT_BYTES and plan.rows * CACHED_WEIGHT_BYTES <= recurrent * team
    return team if (has_few_points or has_few_rows) and 0 < min(plan.threads, plan.rows) <= team else 1
