"""Threads that run kernels. Waking one takes as long as a small job, so each polls for a moment before it sleeps."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .mailboxes import MAIL_ARGUMENTS, MAIL_DONE, MAIL_ENGAGED, MAIL_POSTED, MAIL_STATE, ONLY_WAIT, SERVE, TAKE_OVER

#: A poll takes some tens of nanoseconds.
WORKER_POLLS, SENDER_POLLS = 20_000, 100_000
LONGEST_NAP = 0.02


class Worker:
    """A thread, its mailbox and its workspace. `watch` is `watch_mailbox`, compiled."""

    def __init__(self, watch: Callable[..., int], words: int) -> None:
        self.watch, self.mailbox = watch, np.zeros(MAIL_ARGUMENTS + words, np.int64)
        self.address, self.workspace = self.mailbox.ctypes.data, np.zeros(0, np.uint8)
        #: The arrays of the call in the mailbox, which must outlive it whatever happens to the sender.
        self.held: Any = None
        self.is_asleep, self.alarm = False, queue.SimpleQueue[None]()
        threading.Thread(target=self._serve, name="symgrad worker", daemon=True).start()

    def _serve(self) -> None:
        while True:
            self.watch((self.mailbox,), WORKER_POLLS, SERVE)
            self.is_asleep = True
            if self.mailbox[MAIL_STATE] != MAIL_POSTED and not self.mailbox[MAIL_ENGAGED]:
                self.alarm.get()
            self.is_asleep = False

    def post(self, kernel: Callable[..., int], needed: int, flat: list[np.ndarray], first: int, count: int) -> None:
        if len(self.workspace) < needed:
            self.workspace = np.zeros(needed, np.uint8)
        self.held = (*flat, self.workspace, self.mailbox)
        kernel(self.held, first, count)
        self._wake()

    def engage(self, is_engaged: bool) -> None:
        """While it is in a team it stays awake, for tasks that a kernel posts to its `address`."""
        self.mailbox[MAIL_ENGAGED] = is_engaged
        if is_engaged:
            self._wake()

    def _wake(self) -> None:
        if self.is_asleep:
            self.alarm.put(None)

    def join(self, may_take_over: bool) -> None:
        """Returns when the call is done. A long wait is spent in naps, from which Ctrl-C can wake this thread."""
        # A thread with no share of its own does not poll, since that would take a core from one that has.
        if not may_take_over or self.watch((self.mailbox,), SENDER_POLLS, TAKE_OVER) != MAIL_DONE:
            started = time.monotonic()
            while self.watch((self.mailbox,), 1, ONLY_WAIT) != MAIL_DONE:
                time.sleep(min((time.monotonic() - started) / 100, LONGEST_NAP))
        self.held = None
