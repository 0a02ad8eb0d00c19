"""What a call leaves for later ones. All modules of a process share it, and it is given up when it lies idle."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

Shared = TypeVar("Shared")
#: Making threads and pages anew takes milliseconds, which is little after a pause of this long.
IDLE_SECONDS = 2.0


def once_in_process(name: str, make: Callable[[], Shared]) -> Shared:
    """Modules cannot import each other, so they meet in `sys`. The number changes whenever what they share does."""
    shared = vars(sys).setdefault("_symgrad_shared_1", {})
    return shared[name] if name in shared else shared.setdefault(name, make())


class Pool:
    """Each shelf holds what is free, with the time at which it was left. Concurrent calls each take their own."""

    def __init__(self) -> None:
        self.shelves: list[deque[tuple[float, Any]]] = [deque(), deque(), deque(maxlen=1)]
        self.workers, self.workspaces, self.last_tape = self.shelves
        #: Workspaces too small to be worth a thread that gives them up.
        self.small_workspaces: list[Any] = []
        self.is_swept = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def leave(self, shelf: deque[tuple[float, Any]], item: Any) -> None:
        shelf.append((time.monotonic(), item))
        if not self.is_swept:
            # Where no thread can start, the next call tries again.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._sweep, name="symgrad sweeper", daemon=True).start()

    def _sweep(self) -> None:
        # The flag falls before the last look, so that nothing can be left unseen.
        while any(self.shelves) and not self.is_swept:
            self.is_swept = True
            time.sleep(IDLE_SECONDS / 2)
            for shelf in self.shelves:
                with contextlib.suppress(IndexError):
                    while shelf[0][0] < time.monotonic() - IDLE_SECONDS:
                        shelf.popleft()
            self.is_swept = False

    def _forget(self) -> None:
        """A forked child has none of the threads."""
        self.is_swept = False
        for shelf in self.shelves:
            shelf.clear()
