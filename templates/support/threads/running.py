"""Runs a kernel: on this thread, on several that each take their own rows through all of it, or with a team."""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np

from ..interface.description import Description
from ..staging.compiling import compile_staged
from .launches import NO_MAILBOX, NO_WORKSPACE, Launch
from .machine import require_memory
from .mailboxes import watch_mailbox
from .pool import Pool, once_in_process
from .workers import Worker

#: Room in a mailbox for all but an entry point's inputs and results, and for the arguments of any task of a team.
SPARE_WORDS = 16
#: How long Ctrl-C may have to wait.
BEARABLE_SECONDS = 0.25
SMALL_WORKSPACE_BYTES = 2**22


def new_workspace(needed: int, threads: int = 1) -> np.ndarray:
    """For one of so many threads. The memory that a plan once found may have gone since its workspaces did."""
    require_memory(needed * threads)
    return np.zeros(needed, np.uint8)


@np.errstate(all="ignore")
def add_shares(flat: list[np.ndarray], others: list[list[np.ndarray]], places: list[int]) -> None:
    for own in others:
        for place in places:
            flat[place] += own[place]


class Threads:
    def __init__(self, model: Description) -> None:
        self.model, self.zero, self.pool = model, np.zeros(1, model.dtype), once_in_process("pool", Pool)
        # The forward phase of a pullback has the inputs of one entry point and the results of another.
        each = model.entry_points.values()
        self.words = max(len(own.inputs) for own in each) + max(len(own.results) for own in each) + SPARE_WORDS

    def run_here(self, launch: Launch, flat: list[np.ndarray], first: int, count: int) -> None:
        kernel, needed = launch.choices.get(count) or launch.choose(flat, count)
        pool, is_small = self.pool, needed <= SMALL_WORKSPACE_BYTES
        try:
            workspace = pool.small_workspaces.pop() if is_small else pool.workspaces.pop()[1]
        except IndexError:
            workspace = NO_WORKSPACE
        if len(workspace) < needed:
            workspace = new_workspace(needed)
        kernel((*flat, workspace, NO_MAILBOX), first, count)
        if is_small:
            pool.small_workspaces.append(workspace)
        elif needed <= launch.most_kept_bytes:
            pool.leave(pool.workspaces, workspace)

    def run_in_team(self, launch: Launch, flat: list[np.ndarray], count: int) -> None:
        if count not in launch.choices:
            # The team spins while it waits, so compiling comes first.
            launch.choose(flat, count)
        team = [self.free_worker() for _ in range(min(launch.team, launch.processors) - 1)]
        flat[launch.team_place] = np.array([1 + len(team), *(worker.address for worker in team)])
        self.run_shares(launch, flat, [(0, count)], team)

    def run_shares(
        self,
        launch: Launch,
        flat: list[np.ndarray],
        shares: list[tuple[int, int]],
        team: Sequence[Worker] = (),
        parts: Sequence[np.ndarray] = (),
        tapes: Sequence[np.ndarray] = (),
    ) -> None:
        """No more shares run at once than there are processors. Their sums are added in order all the same.

        `parts`, if there are any, are where each share writes its sums, and `tapes` where it keeps its tape.
        """
        is_long, deadline = not launch.is_brief(shares), time.monotonic() + BEARABLE_SECONDS
        flat[launch.stop_place], (sums, *pooled) = np.zeros(1, np.int64), launch.private
        for start in range(0, len(shares), launch.processors):
            some, others = shares[start : start + launch.processors], []
            # All but the first share leave out the penalty, and add into arrays of their own.
            for share in range(max(start, 1), start + len(some)):
                others.append(own := flat.copy())
                own[sums] = parts[share] if parts else np.empty_like(flat[sums])
                if launch.variant.phase:
                    own[launch.keys.index("call:tape")] = tapes[share]
                for place in pooled:
                    own[place] = np.zeros(len(flat[place]), flat[place].dtype)
                for place in launch.penalties:
                    own[place] = self.zero
            self._run_at_once(launch, others if start else [flat, *others], some, team, is_long)
            add_shares(flat, others, launch.private)
        if is_long and not launch.variant.ragged and time.monotonic() < deadline:
            # Waking a thread to take this one's place costs milliseconds, so the next such call does without.
            launch.most_rows_at_once = shares[0][1]

    def _run_at_once(
        self,
        launch: Launch,
        flats: list[list[np.ndarray]],
        shares: list[tuple[int, int]],
        team: Sequence[Worker],
        is_long: bool,
    ) -> None:
        """Python cannot see Ctrl-C from inside a kernel, so in a long call this thread only waits."""
        workers, pool = [], self.pool
        try:
            for worker in team:
                worker.engage(True)
            for k in range(not is_long, len(shares)):
                kernel, needed = launch.choices.get(shares[k][1]) or launch.choose(flats[0], shares[k][1])
                # It is listed before it starts, so that no interrupt can come between the two.
                workers.append(worker := self.free_worker())
                if len(worker.workspace) < needed:
                    worker.workspace = new_workspace(needed, len(shares) - k)
                worker.post(kernel, flats[k], *shares[k], team)
            if not is_long:
                self.run_here(launch, flats[0], *shares[0])
            for worker in workers:
                worker.join(not is_long)
        except BaseException:
            flats[0][launch.stop_place][0] = 1
            for worker in workers:
                worker.join(may_take_over=True)
            raise
        finally:
            for worker in team:
                worker.engage(False)
            # After a second interrupt a kernel may still be running, and then its threads are never used again.
            if team and all(worker.held is None for worker in workers):
                workers += team
            for worker in reversed(workers):
                if worker.held is None and worker.has_thread:
                    if len(worker.workspace) > launch.most_kept_bytes:
                        worker.workspace = NO_WORKSPACE
                    pool.leave(pool.workers, worker)

    def lend_worker(self) -> Worker:
        """For a script, which posts to its mailbox and waits for the end."""
        if (worker := self.free_worker()).is_asleep:
            worker.alarm.put(None)
        return worker

    def take_back(self, worker: Worker) -> None:
        if worker.has_thread:
            self.pool.leave(self.pool.workers, worker)

    def free_worker(self) -> Worker:
        try:
            worker = self.pool.workers.pop()[1]
        except IndexError:
            worker = None
        # One that a smaller model made may have too small a mailbox, and then gives way to a new one.
        if worker and worker.words >= self.words:
            return worker
        name = f"watch_mailbox_{self.model.fingerprint}"
        return Worker(once_in_process("watch", lambda: compile_staged(watch_mailbox, ["int64"], name, ())), self.words)
