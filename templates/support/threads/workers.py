"""Threads that run kernels. Waking one takes as long as a small job, so each polls for a moment before it sleeps."""

from __future__ import annotations

import queue
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .mailboxes import MAIL_ARGUMENTS, MAIL_DONE, MAIL_ENGAGED, MAIL_POSTED, MAIL_STATE, ONLY_WAIT, SERVE, TAKE_OVER

#: A poll takes some tens of nanoseconds.
WORKER_POLLS, SENDER_POLLS = 20_000, 100_000
LONGEST_NAP = 0.02


class Worker:
    """A thread, its mailbox and its workspace. The thread ends once this is dropped and has no call to finish.

    `watch` is `watch_mailbox`, compiled.
    """

    def __init__(self, watch: Callable[..., int], words: int) -> None:
        self.watch, self.words, self.mailbox = watch, words, np.zeros(MAIL_ARGUMENTS + words, np.int64)
        self.address, self.workspace = self.mailbox.ctypes.data, np.zeros(0, np.uint8)
        #: The arrays and the team of the call in the mailbox, which must outlive it whatever happens to the sender.
        self.held: Any = None
        self.is_asleep, self.alarm, self.has_thread = False, queue.SimpleQueue[Any](), True
        arguments = weakref.ref(self, self.alarm.put), self.alarm
        try:
            threading.Thread(target=self._serve, args=arguments, name="symgrad worker", daemon=True).start()
        except RuntimeError:
            # Python is exiting, or the system allows no more threads. The sender then takes each call back.
            self.has_thread = False

    @staticmethod
    def _serve(reference: weakref.ref[Worker], alarm: queue.SimpleQueue[Any]) -> None:
        while worker := reference():
            worker.is_asleep = False
            worker.watch((worker.mailbox,), WORKER_POLLS, SERVE)
            worker.is_asleep = True
            if worker.mailbox[MAIL_STATE] != MAIL_POSTED and not worker.mailbox[MAIL_ENGAGED]:
                del worker
                alarm.get()

    def post(
        self, kernel: Callable[..., int], flat: list[np.ndarray], first: int, count: int, team: Sequence[Worker]
    ) -> None:
        arrays = (*flat, self.workspace, self.mailbox)
        self.held = arrays, team
        kernel(arrays, first, count)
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
        only_waits = not may_take_over and self.has_thread
        if only_waits or self.watch((self.mailbox,), SENDER_POLLS, TAKE_OVER) != MAIL_DONE:
            started = time.monotonic()
            while self.watch((self.mailbox,), 1, ONLY_WAIT) != MAIL_DONE:
                time.sleep(min((time.monotonic() - started) / 100, LONGEST_NAP))
        self.held = None
