"""Runs a kernel: on this thread, on several that each take their own rows through the whole job, or with a team."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence

import numpy as np

from .compiling import compile_staged
from .description import Description
from .launches import MOST_WORKSPACE_BYTES, NO_MAILBOX, NO_WORKSPACE, Launch
from .mailboxes import watch_mailbox
from .workers import Worker

#: Room in a mailbox for all but a job's inputs and results, and for the arguments of any task of a team.
SPARE_WORDS = 16
#: How long Ctrl-C may have to wait.
BEARABLE_SECONDS = 0.25


class Threads:
    def __init__(self, model: Description) -> None:
        self.model, self.zero = model, np.zeros(1, model.dtype)
        #: What is free for the next call. Concurrent calls each take their own.
        self.workspaces: list[np.ndarray] = []
        self.workers: list[Worker] = []
        self.watch: Callable[..., int] | None = None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.workers.clear)

    def run_here(self, launch: Launch, flat: list[np.ndarray], first: int, count: int) -> None:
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

    def run_in_team(self, launch: Launch, flat: list[np.ndarray], count: int) -> None:
        if count not in launch.choices:
            # The team spins while it waits, so compiling comes first.
            launch.choose(flat, count)
        team = [self._free_worker() for _ in range(launch.team - 1)]
        flat[launch.team_place] = np.array([launch.team, *(worker.address for worker in team)])
        self.run_shares(launch, flat, [(0, count)], team)

    def run_shares(
        self, launch: Launch, flat: list[np.ndarray], shares: list[tuple[int, int]], team: Sequence[Worker] = ()
    ) -> None:
        """Python cannot see Ctrl-C from inside a kernel, so in a long call this thread only waits."""
        is_long, flats, workers = shares[0][1] > launch.most_rows_at_once, [flat], []
        flat[launch.stop_place] = stop = np.zeros(1, np.int64)
        deadline = time.monotonic() + BEARABLE_SECONDS
        # All but the first share leave out the penalty, and add into arrays of their own.
        for _ in range(1, len(shares)):
            flats.append(own := flat.copy())
            for k, place in enumerate(launch.private):
                own[place] = (np.zeros if k else np.empty)(len(flat[place]), flat[place].dtype)
            for place in launch.penalties:
                own[place] = self.zero
        try:
            for worker in team:
                worker.engage(True)
            for k in range(not is_long, len(shares)):
                kernel, needed = launch.choices.get(shares[k][1]) or launch.choose(flat, shares[k][1])
                # It is listed before it starts, so that no interrupt can come between the two.
                workers.append(self._free_worker())
                workers[-1].post(kernel, needed, flats[k], *shares[k])
            if not is_long:
                self.run_here(launch, flat, *shares[0])
            for worker in workers:
                worker.join(may_take_over=not is_long)
        except BaseException:
            stop[0] = 1
            for worker in workers:
                worker.join(may_take_over=True)
            raise
        finally:
            for worker in team:
                worker.engage(False)
            # After a second interrupt a kernel may still be running, and then its threads are never used again.
            if team and all(worker.held is None for worker in workers):
                self.workers += team
            for worker in reversed(workers):
                if worker.held is None:
                    if len(worker.workspace) > 2 * MOST_WORKSPACE_BYTES:
                        worker.workspace = NO_WORKSPACE
                    self.workers.append(worker)
        if is_long and not launch.variant.ragged and time.monotonic() < deadline:
            # Waking a thread to take this one's place costs milliseconds, so the next such call does without.
            launch.most_rows_at_once = shares[0][1]
        with np.errstate(all="ignore"):
            for own in flats[1:]:
                for place in launch.private:
                    flat[place] += own[place]

    def _free_worker(self) -> Worker:
        try:
            return self.workers.pop()
        except IndexError:
            name = f"watch_mailbox_{self.model.fingerprint}"
            self.watch = self.watch or compile_staged(watch_mailbox, ["int64"], name, ())
            return Worker(
                self.watch, max(len(job.inputs) + len(job.results) for job in self.model.jobs.values()) + SPARE_WORDS
            )
