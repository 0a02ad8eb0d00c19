"""Which kernel runs a plan, with what settings and how much memory, and how its rows are shared among threads."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..interface.counting import long_sums_of
from ..interface.planning import Plan
from ..interface.samplers import bridged_noises, own_noises, sobol_dimensions
from ..interface.tape import has_room_for_tape
from ..layouts.costs import grain_of, team_size, threads_for
from ..layouts.variants import ACROSS_ENTRIES, ORDINARY, POOLED, SIZE_OF_KEPT, SOBOL, WANTED, Variant
from .machine import allowed_processors, require_memory

#: A thread whose tape would be larger recomputes from checkpoints. A workspace of twice this is not kept.
MOST_WORKSPACE_BYTES = 128 * 2**20
#: A tape beyond the caches is worth keeping only if its rows took this many multiply-adds for each byte of it.
WORK_FOR_A_BYTE, CACHED_ROWS = 18, 12
#: The same between the phases of a pullback, where a tape must outlast the work on all the other rows.
WORK_FOR_A_KEPT_BYTE, CACHED_KEPT_BYTES = 40, 16 * 2**20
#: Multiply-adds that take a thread long enough for the caller to want Ctrl-C.
WORK_OF_A_LONG_CALL = 5e9
#: `threads=` settles the shares, and so the bits, up to this number or the processors. More would only cost time.
MOST_SHARES = 64
NO_WORKSPACE, NO_MAILBOX = np.zeros(0, np.uint8), np.zeros(0, np.int64)
#: Each thread's first row and number of rows.
Shares = list[tuple[int, int]]


class Launch:
    """`compiled(plan, variant, keys)` gives a kernel that takes the arrays of `keys`, a workspace and a mailbox."""

    def __init__(self, plan: Plan, ragged: bool, compiled: Callable[..., Any], sampler: str = ORDINARY) -> None:
        entry_point, across, self.is_sampled = plan.entry_point, plan.across, plan.is_sampled
        one_example = self.is_sampled and plan.examples == 1 and not ragged
        #: The threads that work together on each row.
        self.team = team_size(plan) if plan.model.has_teams and across == ACROSS_ENTRIES else 1
        self.processors = allowed_processors()
        self.variant = Variant(
            across,
            ragged,
            self.is_sampled,
            one_example,
            plan.given,
            plan.widened,
            team=self.team > 1,
            long_sums=long_sums_of(plan),
            # Without time, a kernel has a clock of no steps.
            clocks=plan.model.clocks or ("time",),
            unsorted=ragged and plan.model.has_several_clocks,
            phase=plan.phase,
            unsampled=keys_without_samples(plan) if plan.is_sampled else (),
        )
        self.inputs = [
            *entry_point.inputs,
            *(("call:order", "lengths") if ragged else ()),
            *(["call:window"] if plan.model.has_dropout or self.is_sampled else []),
        ]
        #: The inputs that are the same in every call, and what stands in the place of their strides.
        self.tables, strides = dict[str, np.ndarray](), plan.strides
        if plan.model.is_random and sampler != ORDINARY:
            strides = strides | self._take_sampler(plan, sampler)
        self.keys = [*self.inputs, *entry_point.results, "call:team", "call:sums", "call:stop", "call:settings"]
        if plan.phase:
            self.keys.append("call:tape")
        settings = [*(plan.steps_on.values() or [0]), *plan.kernel_sizes]
        for key in self.keys:
            settings += [
                *strides.get(key, (0, 0)),
                POOLED if key in plan.pooled else WANTED * (key in plan.results),
            ]
        for key in entry_point.sums:
            settings += [plan.sums[key][0].start, plan.marks.get(key, 0), WANTED] if key in plan.sums else [0, 0, 0]
        settings += [n for key in self.variant.arranged for n in (*strides.get(f"dimension:{key}", (0, 0)), 0)]
        self.settings = np.array(settings, np.int64)
        self.row_work = plan.costs[across] * plan.directions / max(plan.rows, 1)
        #: A share of more rows makes the call a long one.
        self.most_rows_at_once = WORK_OF_A_LONG_CALL / max(self.row_work, 1)
        self.plan, self.compiled = plan, compiled
        #: Training will call again at once, so it keeps a workspace of any size.
        self.most_kept_bytes = math.inf if plan.part_length else 2 * MOST_WORKSPACE_BYTES
        #: For a number of rows, the kernel and the bytes of workspace that it needs.
        self.choices: dict[int, tuple[Callable[..., int], int]] = {}
        self.shares: dict[int, Shares] = {}
        #: For several shares, how often they have run, and then the script that runs them.
        self.repeats: dict[Any, int] = {}
        self.scripts: dict[Any, Callable[..., Any]] = {}
        #: For a number of rows, the bytes of tape between the phases of a pullback, and of workspace.
        self.tape_sizes: dict[int, tuple[int, int]] = {}
        #: Where some arrays lie. Each thread needs its own of the private ones.
        self.team_place, self.stop_place = self.keys.index("call:team"), self.keys.index("call:stop")
        self.private = [self.keys.index(key) for key in ("call:sums", *plan.pooled)]
        self.penalties = [place for place, key in enumerate(self.keys) if key == "weight:penalty"]

    def _take_sampler(self, plan: Plan, sampler: str) -> dict[str, tuple[int, int]]:
        arranged = tuple(key for key in own_noises(plan.model) if key in plan.entry_point.inputs)
        self.variant = self.variant._replace(sampler=sampler, arranged=arranged)
        if sampler != SOBOL:
            return {}
        first, stride, count, self.tables["call:sobol"] = sobol_dimensions(plan)
        self.variant = self.variant._replace(bridged=bridged_noises(plan.model))
        self.inputs.append("call:sobol")
        return {"call:sobol": (count, stride)} | {f"dimension:{key}": (own, 0) for key, own in first.items()}

    def choose(self, flat: list[np.ndarray], count: int) -> tuple[Callable[..., int], int]:
        """With no workspace a kernel only says what it needs: in all, or from row -1 for its tape."""
        rows, variant = self.plan.rows, self.variant_for(count)
        probe, kernel = (*flat, NO_WORKSPACE, NO_MAILBOX), self.compiled(self.plan, variant, self.keys)
        if (
            self.plan.model.has_time
            and not variant.phase
            and self._is_worth_recomputing(kernel(probe, -1, count), count)
        ):
            kernel = self.compiled(self.plan, variant._replace(checkpointed=True), self.keys)
        needed, threads = (
            kernel(probe, 0, count),
            max(1, min(rows // max(count, 1), self.plan.threads, self.processors)),
        )
        private = 8 * sum((math.prod(self.plan.results[key]) for key in self.plan.pooled), self.plan.sums_length)
        require_memory(
            self.plan.result_bytes + needed * threads + private * (threads - 1 + (self.plan.threads > self.processors))
        )
        return self.choices.setdefault(count, (kernel, needed))

    def variant_for(self, count: int) -> Variant:
        one_row = count == 1 and self.plan.rows <= self.plan.threads and self.variant.across == ACROSS_ENTRIES
        return self.variant._replace(one_row=one_row)

    def tape_size(self, count: int) -> tuple[int, int]:
        """The bytes that a share of so many rows keeps between the phases, and those of its workspace."""
        if count not in self.tape_sizes:
            known = {"call:settings": self.settings, "call:window": self.plan.window}
            probe = (*(known.get(key, NO_WORKSPACE) for key in self.keys), NO_WORKSPACE, NO_MAILBOX)
            kernel = self.compiled(self.plan, self.variant_for(count), self.keys)
            self.tape_sizes[count] = kernel(probe, SIZE_OF_KEPT, count), kernel(probe, 0, count)
        return self.tape_sizes[count]

    def is_worth_a_tape(self) -> bool:
        return self._worthwhile_tape is not None and has_room_for_tape(self._worthwhile_tape)

    @functools.cached_property
    def _worthwhile_tape(self) -> int | None:
        """Its bytes. A phase has no checkpoints, so its workspace must be modest too."""
        sizes = [self.tape_size(count) for _, count in self.shares_of(self.plan.rows)]
        tape, workspace = map(sum, zip(*sizes, strict=True))
        is_dear = tape > CACHED_KEPT_BYTES and self.row_work * self.plan.rows < WORK_FOR_A_KEPT_BYTE * tape
        return None if is_dear or workspace > len(sizes) * 2 * MOST_WORKSPACE_BYTES else tape

    def _is_worth_recomputing(self, tape: int, rows: int) -> bool:
        work = self.row_work * min(rows, CACHED_ROWS)
        is_cheap = self.variant.across != ACROSS_ENTRIES or work < WORK_FOR_A_BYTE * tape
        return tape * (16 if is_cheap and not self.plan.entry_point.has_many_passes else 1) > MOST_WORKSPACE_BYTES

    def is_brief(self, shares: Shares) -> bool:
        """Whether Ctrl-C can wait for them."""
        return shares[0][1] <= self.most_rows_at_once

    def shared_out(self, order: np.ndarray, samples: int, shares: Shares) -> tuple[np.ndarray, Shares]:
        """The order and the shares of ragged examples, from those that they would have if all were alike."""
        return dealt_out(order, samples, len(shares)) if 1 < len(shares) <= len(order) else (order, shares)

    def shares_of(self, count: int) -> Shares:
        across = self.variant.across
        number = 1 if self.team > 1 else threads_for(self.plan, across, count, count * self.row_work)
        number = min(number, max(self.processors, MOST_SHARES))
        grains = -(-count // grain_of(across))
        edges = [min(count, grains * k // number * grain_of(across)) for k in range(number + 1)]
        return self.shares.setdefault(count, [(first, last - first) for first, last in itertools.pairwise(edges)])


def keys_without_samples(plan: Plan) -> tuple[str, ...]:
    """A field that may have them is left out, so that one kernel serves calls with and without its array."""
    keys = (
        key for key in (*plan.entry_point.inputs, *plan.entry_point.results) if not plan.model.field_of(key).sampled
    )
    return tuple(key for key in keys if not plan.strides.get(key, (0, 0))[1])


def dealt_out(order: np.ndarray, samples: int, threads: int) -> tuple[np.ndarray, Shares]:
    """A new order of ragged examples, and the shares of it. Dealing them in turn evens out the threads' steps."""
    hands = [order[k::threads] for k in range(threads)]
    edges = [0, *itertools.accumulate(len(hand) * samples for hand in hands)]
    return np.concatenate(hands), [(first, last - first) for first, last in itertools.pairwise(edges)]
