"""Which kernel runs a plan, with what settings and how much memory, and how its rows are shared among threads."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from .description import formula_value
from .machine import require_memory
from .planning import Plan
from .variants import ACROSS_ENTRIES, ACROSS_ROWS, ACROSS_STEPS, Variant

#: Multiply-adds that outweigh handing them to another thread.
WORK_FOR_A_THREAD = 1.5e6
#: What the loops around one point cost in the wide layout, in the same unit.
POINT_OVERHEAD = 1000
#: With fewer rows than this, most lanes across rows would be empty.
ROWS_FOR_LANES = 6
#: A job that has both layouts takes its lanes from rows if a point's products and its values are no larger than this.
MOST_PRODUCTS_IN_LANES, MOST_FOOTPRINT_IN_LANES = 1800, 4000
#: A thread whose tape would be larger recomputes from checkpoints. A workspace of twice this is not kept.
MOST_WORKSPACE_BYTES = 128 * 2**20
NO_WORKSPACE, NO_MAILBOX = np.zeros(0, np.uint8), np.zeros(0, np.int64)


class Launch:
    """`compiled(plan, variant, keys)` gives a kernel that takes the arrays of `keys`, a workspace and a mailbox."""

    def __init__(self, plan: Plan, ragged: bool, compiled: Callable[..., Any]) -> None:
        job = plan.job
        self.is_sampled = plan.model.is_random or "rule:weight" in job.inputs
        has_many_rows = plan.examples >= ROWS_FOR_LANES or self.is_sampled or not plan.model.has_time
        products, footprint = (formula_value(formula, plan.sizes) for formula in (job.products, job.footprint))
        suits_lanes = products <= MOST_PRODUCTS_IN_LANES and footprint <= MOST_FOOTPRINT_IN_LANES
        suits_lanes = suits_lanes and plan.examples * plan.samples >= ROWS_FOR_LANES
        is_wide = "wide" in job.kernels and not ("lanes" in job.kernels and suits_lanes)
        across = ACROSS_ENTRIES if is_wide else ACROSS_ROWS if has_many_rows else ACROSS_STEPS
        one_example = self.is_sampled and plan.examples == 1
        self.variant = Variant(across, ragged, self.is_sampled, one_example, plan.given, plan.widened)
        self.inputs = [*job.inputs, *("call:order", "lengths") * ragged, *["call:window"] * self.is_sampled]
        self.keys = [*self.inputs, *job.results, "call:sums", "call:stop", "call:settings"]
        settings = [plan.steps, *(plan.sizes[name] for name in plan.model.sizes)]
        for key in self.keys:
            settings += [*plan.strides.get(key, (0, 0)), key in plan.results]
        self.settings = np.array(settings, np.int64)
        # Work is counted in full vectors of float32, and a scan with no lanes is several times slower than that.
        slowness = plan.dtype.itemsize / 4 * (4 if across == ACROSS_STEPS else 1)
        self.row_work = (plan.work + POINT_OVERHEAD * is_wide) * slowness * max(plan.steps, 1)
        # A vector of rows takes as long as one row, so rows are shared out no finer than that.
        self.grain = 32 if across == ACROSS_ROWS else 1
        self.plan, self.compiled = plan, compiled
        #: For a number of rows, the kernel and the bytes of workspace that it needs.
        self.choices: dict[int, tuple[Callable[..., int], int]] = {}

    def choose(self, flat: list[np.ndarray], count: int) -> tuple[Callable[..., int], int]:
        """With no workspace a kernel only says what it needs: in all, or from row -1 for its tape."""
        variant = self.variant._replace(one_row=count == 1 and self.variant.across == ACROSS_ENTRIES)
        probe, kernel = (*flat, NO_WORKSPACE, NO_MAILBOX), self.compiled(self.plan, variant, self.keys)
        # A small model recomputes faster than it reads a tape that has left the caches.
        if kernel(probe, -1, count) * (1 if self.variant.across == ACROSS_ENTRIES else 16) > MOST_WORKSPACE_BYTES:
            kernel = self.compiled(self.plan, variant._replace(checkpointed=True), self.keys)
        needed, threads = kernel(probe, 0, count), self.plan.examples * self.plan.samples // max(count, 1)
        require_memory(self.plan.result_bytes + needed * max(1, min(threads, self.plan.threads)))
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
