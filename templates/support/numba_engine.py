"""Runs a plan on compiled kernels. Each thread takes its own rows through the whole job, and their sums are added."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from .compiling import compile_kernel
from .description import Description
from .lane_layout import LaneKernel
from .planning import Plan
from .variants import ACROSS_ENTRIES, ACROSS_ROWS, ACROSS_STEPS, Variant
from .wide_layout import WideKernel
from .workers import Task

#: Multiply-adds that outweigh waking a thread, and that take long enough for the caller to want Ctrl-C.
WORK_FOR_A_THREAD, WORK_OF_A_LONG_CALL = 4e6, 2e9
#: With fewer rows than this, most lanes across rows would be empty.
ROWS_FOR_LANES = 6
#: A model that has both layouts takes its lanes from rows up to this size.
LARGEST_SIZE_FOR_LANES = 24
#: A thread that would need more than this recomputes from checkpoints. Larger workspaces are not kept between calls.
MOST_WORKSPACE_BYTES = 128 * 2**20


class Launch:
    """A kernel with its settings, for one plan."""

    def __init__(self, engine: NumbaEngine, plan: Plan, ragged: bool) -> None:
        job, is_random = plan.job, plan.model.is_random
        self.is_sampled = is_random or "rule:weight" in job.inputs
        has_many_rows = plan.examples >= ROWS_FOR_LANES or self.is_sampled or not plan.model.has_time
        is_small = all(size <= LARGEST_SIZE_FOR_LANES for size in plan.sizes.values())
        is_wide = "wide" in job.kernels and not ("lanes" in job.kernels and is_small and plan.samples >= ROWS_FOR_LANES)
        across = ACROSS_ENTRIES if is_wide else ACROSS_ROWS if has_many_rows else ACROSS_STEPS
        self.variant = Variant(across, ragged, self.is_sampled, self.is_sampled and plan.examples == 1, plan.given)
        self.inputs = [*job.inputs, *("call:order", "lengths") * ragged, *["call:window"] * self.is_sampled]
        self.keys = [*self.inputs, *job.results, "call:sums", "call:stop"]
        settings = [plan.steps, *(plan.sizes[name] for name in plan.model.sizes)]
        for key in self.keys:
            settings += [*plan.strides.get(key, (0, 0)), key in plan.results]
        self.settings = np.array(settings, np.int64)
        self.row_work = plan.work * max(plan.steps, 1)
        # A vector of rows takes as long as one row, so rows are shared out no finer than that.
        self.grain = 16 if across == ACROSS_ROWS else 1
        self.engine, self.plan = engine, plan
        self.kernel = engine.kernel(plan, self.variant, self.keys)

    def switch_to_checkpoints(self, kernel: Callable[..., int], needed: int) -> bool:
        """Whether a kernel that needs less memory has taken the place of this one."""
        if needed > MOST_WORKSPACE_BYTES and self.plan.steps > 1:
            self.kernel = self.engine.kernel(self.plan, self.variant._replace(checkpointed=True), self.keys)
        return self.kernel is not kernel


class NumbaEngine:
    def __init__(self, model: Description) -> None:
        self.model = model
        self.kernels: dict[tuple[str, Variant], Callable[..., int]] = {}
        self.workspaces: list[np.ndarray] = []
        self.nothing, self.never = np.zeros(0, model.dtype), np.zeros(1, np.int64)

    def kernel(self, plan: Plan, variant: Variant, keys: list[str]) -> Callable[..., int]:
        if (plan.job_name, variant) not in self.kernels:
            model, is_wide = self.model, variant.across == ACROSS_ENTRIES
            integers = {
                "call:order",
                "lengths",
                "call:stop",
                *(name for name, field in model.fields.items() if field.index),
            }
            self.kernels[plan.job_name, variant] = compile_kernel(
                plan.job.kernels["wide" if is_wide else "lanes"],
                WideKernel if is_wide else LaneKernel,
                variant,
                model.dtype,
                len(model.sizes),
                [(key, key in integers) for key in keys],
                model.fingerprint,
            )
        return self.kernels[plan.job_name, variant]

    def run(self, plan: Plan, arrays: dict[str, Any], results: dict[str, Any], order: np.ndarray | None) -> np.ndarray:
        """Fills `results` and gives the sums, for the examples in `order` (longest first) or else for all."""
        ragged = order is not None
        launch = plan.launches.get(ragged) or plan.launches.setdefault(ragged, Launch(self, plan, ragged))
        samples = int(arrays["call:window"][0]) if launch.is_sampled else 1
        count = (plan.examples if order is None else len(order)) * samples
        if count * launch.row_work >= 2 * WORK_FOR_A_THREAD:
            return self._run_shared(launch, arrays, results, order, count, samples)
        sums = np.empty(plan.sums_length, plan.dtype)
        arrays = arrays if order is None else arrays | {"call:order": order}
        self._run_share(launch, self._flat(launch, arrays, results, sums, self.never), 0, count)
        return sums

    def _flat(
        self, launch: Launch, arrays: dict[str, Any], results: dict[str, Any], sums: np.ndarray, stop: np.ndarray
    ) -> tuple[Any, ...]:
        flat = [arrays[key].ravel() for key in launch.inputs]
        for key in launch.plan.job.results:
            flat.append(results[key].ravel() if key in results else self.nothing)
        return (*flat, sums, stop)

    def _run_share(self, launch: Launch, flat: tuple[Any, ...], first: int, count: int) -> None:
        try:
            workspace = self.workspaces.pop()
        except IndexError:
            workspace = np.zeros(0, np.uint8)
        while needed := (kernel := launch.kernel)(launch.settings, workspace, first, count, flat):
            if not launch.switch_to_checkpoints(kernel, needed):
                workspace = np.zeros(needed, np.uint8)
        if len(workspace) <= MOST_WORKSPACE_BYTES:
            self.workspaces.append(workspace)

    def _run_shared(
        self,
        launch: Launch,
        arrays: dict[str, Any],
        results: dict[str, Any],
        order: np.ndarray | None,
        count: int,
        samples: int,
    ) -> np.ndarray:
        plan, work = launch.plan, count * launch.row_work
        shares = int(max(1, min(plan.threads, count // launch.grain, work // WORK_FOR_A_THREAD)))
        arrays = {key: arrays[key].ravel() for key in launch.inputs if key != "call:order"}
        edges = [min(count, -(-count * k // (shares * launch.grain)) * launch.grain) for k in range(shares + 1)]
        if order is not None and len(order) < shares:
            arrays["call:order"] = order
        elif order is not None:
            # Dealing the examples out in turn gives each thread about the same number of steps.
            hands = [order[k::shares] for k in range(shares)]
            arrays["call:order"] = np.concatenate(hands)
            edges = [0, *itertools.accumulate(len(hand) * samples for hand in hands)]
        all_sums = [np.empty(plan.sums_length, plan.dtype) for _ in range(shares)]
        all_results = [results] + [
            results | {k: np.zeros_like(results[k]) for k in plan.pooled} for _ in range(1, shares)
        ]
        without_penalty = arrays | {"weight:penalty": np.zeros(1, plan.dtype)}
        stop = np.zeros(1, np.int64)
        jobs = [
            (
                launch,
                self._flat(launch, without_penalty if k else arrays, all_results[k], all_sums[k], stop),
                first,
                last - first,
            )
            for k, (first, last) in enumerate(itertools.pairwise(edges))
        ]
        # Python cannot see Ctrl-C from inside a kernel, so in a long call this thread only waits.
        own = int(work < WORK_OF_A_LONG_CALL * shares)
        try:
            tasks = [Task(self._run_share, *job) for job in jobs[own:]]
            for job in jobs[:own]:
                self._run_share(*job)
            for task in tasks:
                task.wait()
        except BaseException:
            stop[0] = 1
            raise
        for sums, part in zip(all_sums[1:], all_results[1:], strict=True):
            all_sums[0] += sums
            for key in plan.pooled:
                results[key] += part[key]
        return all_sums[0]
