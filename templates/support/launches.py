"""Which kernel runs a plan, with what settings and how much memory, and how its rows are shared among threads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .description import PER_ROW, formula_value
from .machine import require_memory
from .planning import Plan
from .variants import ACROSS_ENTRIES, ACROSS_ROWS, ACROSS_STEPS, Variant

#: Multiply-adds that outweigh handing them to another thread.
WORK_FOR_A_THREAD = 1.5e6
#: The rows in a vector, how many of those one row costs when it goes alone, and what a sum costs to clear and fold.
ROWS_IN_VECTOR, COST_OF_A_LONE_ROW, COST_OF_A_SUM_IN_LANES = 32, 6, 1000
#: A thread whose tape would be larger recomputes from checkpoints. A workspace of twice this is not kept.
MOST_WORKSPACE_BYTES = 128 * 2**20
WORK_FOR_A_BYTE = 18
NO_WORKSPACE, NO_MAILBOX = np.zeros(0, np.uint8), np.zeros(0, np.int64)


class Launch:
    """`compiled(plan, variant, keys)` gives a kernel that takes the arrays of `keys`, a workspace and a mailbox."""

    def __init__(self, plan: Plan, ragged: bool, compiled: Callable[..., Any]) -> None:
        job = plan.job
        self.is_sampled = plan.model.is_random or "rule:weight" in job.inputs
        rows, costs = max(plan.examples * plan.samples, 1), self._costs(plan)
        across = min(costs, key=costs.__getitem__)
        one_example = self.is_sampled and plan.examples == 1 and not ragged
        self.variant = Variant(across, ragged, self.is_sampled, one_example, plan.given, plan.widened)
        self.inputs = [*job.inputs, *("call:order", "lengths") * ragged, *["call:window"] * self.is_sampled]
        self.keys = [*self.inputs, *job.results, "call:sums", "call:stop", "call:settings"]
        settings = [plan.steps, *(plan.sizes[name] for name in plan.model.sizes)]
        for key in self.keys:
            settings += [*plan.strides.get(key, (0, 0)), key in plan.results]
        for key in job.sums:
            settings += [plan.sums[key][0].start, 0, True] if key in plan.sums else [0, 0, False]
        self.settings = np.array(settings, np.int64)
        self.row_work = costs[across] / rows
        # A vector of rows takes as long as one row, so rows are shared out no finer than that.
        self.grain = ROWS_IN_VECTOR if across == ACROSS_ROWS else 1
        self.plan, self.compiled = plan, compiled
        #: For a number of rows, the kernel and the bytes of workspace that it needs.
        self.choices: dict[int, tuple[Callable[..., int], int]] = {}

    def _costs(self, plan: Plan) -> dict[str, float]:
        """Of the whole call in each layout that it can take, in multiply-adds of float32."""
        steps, rows = max(plan.steps, 1), max(plan.examples * plan.samples, 1)
        of_row = {layout: float(formula_value(cost, plan.sizes)) * steps for layout, cost in plan.job.costs.items()}
        costs, width = {}, plan.dtype.itemsize / 4
        if "wide" in of_row:
            costs[ACROSS_ENTRIES] = of_row["wide"] * rows + (width - 1) * plan.work * steps * rows
        if "lanes" in of_row:
            vectors = -(-rows // ROWS_IN_VECTOR)
            # Each lane has sums of its own, which it also spills from time to time.
            sums = sum(math.prod(plan.row_shape(key, PER_ROW)) for key in plan.results) * vectors
            sums = COST_OF_A_SUM_IN_LANES * (sums + plan.sums_length * (1 + vectors * steps / 128))
            costs[ACROSS_ROWS] = (of_row["lanes"] * vectors * ROWS_IN_VECTOR + sums) * width
            if plan.model.has_time and not self.is_sampled:
                costs[ACROSS_STEPS] = of_row["lanes"] * rows * COST_OF_A_LONE_ROW + sums * width / 2
        return costs

    def choose(self, flat: list[np.ndarray], count: int) -> tuple[Callable[..., int], int]:
        """With no workspace a kernel only says what it needs: in all, or from row -1 for its tape."""
        variant = self.variant._replace(one_row=count == 1 and self.variant.across == ACROSS_ENTRIES)
        probe, kernel = (*flat, NO_WORKSPACE, NO_MAILBOX), self.compiled(self.plan, variant, self.keys)
        tape = kernel(probe, -1, count)
        # Cheap steps are recomputed faster than they are read from a tape that has left the caches.
        is_cheap = variant.across != ACROSS_ENTRIES or self.row_work * min(count, 12) < WORK_FOR_A_BYTE * tape
        if tape * (16 if is_cheap else 1) > MOST_WORKSPACE_BYTES:
            kernel = self.compiled(self.plan, variant._replace(checkpointed=True), self.keys)
        needed, threads = kernel(probe, 0, count), self.plan.examples * self.plan.samples // max(count, 1)
        threads = max(1, min(threads, self.plan.threads))
        private = 8 * sum((math.prod(self.plan.results[key]) for key in self.plan.pooled), self.plan.sums_length)
        require_memory(self.plan.result_bytes + needed * threads + private * (threads - 1))
        return self.choices.setdefault(count, (kernel, needed))

    def share_out(self, order: np.ndarray | None, samples: int, count: int) -> tuple[Any, list[tuple[int, int]]]:
        """The order of the examples, and each thread's first row and number of rows."""
        grains = -(-count // self.grain)
        shares = int(max(1, min(self.plan.threads, grains, count * self.row_work // WORK_FOR_A_THREAD)))
        if order is None or len(order) < shares:
            edges = [min(count, grains * k // shares * self.grain) for k in range(shares + 1)]
        else:
            # Dealing the examples out in turn gives each thread about the same number of steps.
            hands = [order[k::shares] for k in range(shares)]
            order, edges = np.concatenate(hands), [0, *itertools.accumulate(len(hand) * samples for hand in hands)]
        return order, [(first, last - first) for first, last in itertools.pairwise(edges)]
