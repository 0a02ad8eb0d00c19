"""Runs a plan on compiled kernels. Each thread takes its own rows through the whole job, and their sums are added."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from .compiling import compile_staged
from .description import Description
from .direction_layout import DirectionKernel
from .kernel import Kernel
from .lane_layout import LaneKernel
from .launches import MOST_WORKSPACE_BYTES, NO_MAILBOX, NO_WORKSPACE, Launch
from .mailboxes import run_or_post, watch_mailbox
from .planning import Plan
from .staging import Value
from .variants import ACROSS_DIRECTIONS, ACROSS_ENTRIES, Variant
from .wide_layout import WideKernel
from .workers import Worker

#: Multiply-adds that take a thread long enough for the caller to want Ctrl-C.
WORK_OF_A_LONG_CALL = 5e9
INTEGER_KEYS = ("call:order", "lengths", "call:window", "call:team", "call:stop", "call:settings")
LAYOUTS: dict[str, type[Kernel]] = {ACROSS_ENTRIES: WideKernel, ACROSS_DIRECTIONS: DirectionKernel}


class NumbaEngine:
    def __init__(self, model: Description) -> None:
        self.model = model
        self.kernels: dict[tuple[Any, Variant], Callable[..., int]] = {}
        #: What is free for the next call. Concurrent calls each take their own.
        self.workspaces: list[np.ndarray] = []
        self.workers: list[Worker] = []
        self.nothing, self.zero, self.never = np.zeros(0, model.dtype), np.zeros(1, model.dtype), np.zeros(1, np.int64)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.workers.clear)

    def compiled(self, plan: Plan, variant: Variant, keys: list[str]) -> Callable[..., int]:
        model, is_wide = self.model, variant.across == ACROSS_ENTRIES
        equations = plan.job.kernels["wide" if is_wide else "lanes"]

        def run(*values: Value) -> None:
            *pointers, available, first, count = values
            arrays = dict(zip([*keys, "call:workspace"], pointers, strict=True))
            equations(
                LAYOUTS.get(variant.across, LaneKernel)(
                    variant, len(model.sizes), [*keys, *plan.job.sums], arrays, available, first, count
                )
            )

        if (equations, variant) not in self.kernels:
            dtypes = ["int64" if key in INTEGER_KEYS or model.field_of(key).index else model.dtype for key in keys]
            dtypes = ["float64" if key in variant.widened else dtype for key, dtype in zip(keys, dtypes, strict=True)]
            name, body = f"{equations.__name__}_{model.fingerprint}", functools.partial(run_or_post, run)
            self.kernels[equations, variant] = compile_staged(body, [*dtypes, "uint8", "int64"], name, variant)
        return self.kernels[equations, variant]

    @functools.cached_property
    def watch(self) -> Callable[..., int]:
        return compile_staged(watch_mailbox, ["int64"], f"watch_mailbox_{self.model.fingerprint}", ())

    def run(self, plan: Plan, arrays: dict[str, Any], results: dict[str, Any], order: np.ndarray | None) -> np.ndarray:
        """Fills `results` and gives the sums, for the examples in `order` (longest first) or else for all."""
        ragged = order is not None
        launch = plan.launches.get(ragged) or plan.launches.setdefault(ragged, Launch(plan, ragged, self.compiled))
        samples = arrays["call:window"].item(0) if launch.is_sampled else 1
        count = (plan.examples if order is None else len(order)) * samples
        is_brief = count * launch.row_work < 2 * launch.least_share
        if not is_brief:
            order, shares = launch.share_out(order, samples, count)
        if ragged:
            arrays = arrays | {"call:order": order}
        flat = [arrays[key].ravel() for key in launch.inputs]
        for key in plan.job.results:
            flat.append(results[key].ravel() if key in results else self.nothing)
        sums = np.empty(plan.sums_length * plan.directions, plan.dtype)
        flat += self.never, sums, self.never, launch.settings
        if is_brief:
            self._run_here(launch, flat, 0, count)
        elif launch.team > 1:
            self._run_in_team(launch, flat, count)
        else:
            self._run_shared(launch, flat, shares)
        return sums

    def _run_in_team(self, launch: Launch, flat: list[np.ndarray], count: int) -> None:
        # Compiling comes first, since the team spins while it waits.
        launch.choices.get(count) or launch.choose(flat, count)
        team = [self._free_worker() for _ in range(launch.team - 1)]
        flat[-4] = np.array([launch.team, *(worker.address for worker in team)])
        try:
            for worker in team:
                worker.engage(True)
            self._run_shared(launch, flat, [(0, count)])
        finally:
            for worker in team:
                worker.engage(False)
        # After an interrupt the kernel may still be running, so its team is never used again.
        self.workers += reversed(team)

    def _free_worker(self) -> Worker:
        try:
            return self.workers.pop()
        except IndexError:
            return Worker(self.watch, max(len(job.inputs) + len(job.results) for job in self.model.jobs.values()) + 16)

    def _run_here(self, launch: Launch, flat: list[np.ndarray], first: int, count: int) -> None:
        kernel, needed = launch.choices.get(count) or launch.choose(flat, count)
        try:
            workspace = self.workspaces.pop()
        except IndexError:
            workspace = NO_WORKSPACE
        if len(workspace) < needed:
            workspace = np.zeros(needed, np.uint8)
        kernel((*flat, workspace, NO_MAILBOX), first, count)
        if needed <= 2 * MOST_WORKSPACE_BYTES:
            self.workspaces.append(workspace)

    def _post(self, launch: Launch, flat: list[np.ndarray], first: int, count: int) -> Worker:
        kernel, needed = launch.choices.get(count) or launch.choose(flat, count)
        worker = self._free_worker()
        if len(worker.workspace) < needed:
            worker.workspace = np.zeros(needed, np.uint8)
        worker.post(kernel, flat, first, count)
        return worker

    def _run_shared(self, launch: Launch, flat: list[np.ndarray], shares: list[tuple[int, int]]) -> None:
        """Python cannot see Ctrl-C from inside a kernel, so in a long call this thread only waits."""
        is_long = shares[0][1] * launch.row_work > WORK_OF_A_LONG_CALL
        flat[-2] = stop = np.zeros(1, np.int64)
        # All but the first share leave out the penalty, and add into arrays of their own.
        private, flats = [len(flat) - 3, *map(launch.keys.index, launch.plan.pooled)], [flat]
        for _ in shares[1:]:
            flats.append(own := flat.copy())
            for place in private:
                own[place] = (np.zeros if place != private[0] else np.empty)(len(flat[place]), flat[place].dtype)
            if "weight:penalty" in launch.plan.job.inputs:
                own[launch.keys.index("weight:penalty")] = self.zero
        workers = []
        try:
            for k in range(not is_long, len(shares)):
                workers.append(self._post(launch, flats[k], *shares[k]))
            if not is_long:
                self._run_here(launch, flat, *shares[0])
            for worker in workers:
                worker.join(may_take_over=not is_long)
        except BaseException:
            stop[0] = 1
            for worker in workers:
                worker.join(may_take_over=True)
            raise
        finally:
            for worker in reversed(workers):
                if worker.held is None:
                    worker.workspace = (
                        worker.workspace if len(worker.workspace) <= 2 * MOST_WORKSPACE_BYTES else NO_WORKSPACE
                    )
                    self.workers.append(worker)
        with np.errstate(all="ignore"):
            for own in flats[1:]:
                for place in private:
                    flat[place] += own[place]
