"""Threads for kernels that have released the GIL. Each sleeps on a lock, which wakes it sooner than a queue would."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

IDLE_WORKERS: list[Worker] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=IDLE_WORKERS.clear)


def default_threads() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(os.environ.get("NUMBA_NUM_THREADS") or allowed))


class Task:
    """`work(*arguments)`, started on an idle thread, or on a new one if all are busy."""

    def __init__(self, work: Callable[..., Any], *arguments: Any) -> None:
        self.work, self.arguments = work, arguments
        self.error: BaseException | None = None
        self.done = threading.Lock()
        self.done.acquire()
        try:
            worker = IDLE_WORKERS.pop()
        except IndexError:
            worker = Worker()
        worker.task = self
        worker.woken.release()

    def wait(self) -> None:
        with self.done:
            if self.error is not None:
                raise self.error


class Worker:
    def __init__(self) -> None:
        self.task: Any = None
        self.woken = threading.Lock()
        self.woken.acquire()
        threading.Thread(target=self.serve, name="symgrad worker", daemon=True).start()

    def serve(self) -> None:
        while self.woken.acquire():
            task, self.task = self.task, None
            try:
                task.work(*task.arguments)
            except BaseException as error:
                task.error = error
            IDLE_WORKERS.append(self)
            task.done.release()
            del task
