"""Makes Ctrl-C wait for the end of an update, so that what it interrupts can be resumed."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


class Uninterrupted:
    """While it is `installed`, a `with` block of this is not interrupted. Entering one makes no call to the system."""

    def __init__(self) -> None:
        self.is_entered = False
        self.handler: Any = None
        self.waiting: tuple[Any, ...] = ()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        self.handler = signal.getsignal(signal.SIGINT)
        # Python raises in the main thread alone, and only from a handler of its own.
        if not callable(self.handler) or threading.current_thread() is not threading.main_thread():
            yield
            return
        try:
            signal.signal(signal.SIGINT, self._handle)
            yield
        finally:
            if signal.getsignal(signal.SIGINT) == self._handle:
                signal.signal(signal.SIGINT, self.handler)

    def _handle(self, *arguments: Any) -> None:
        if self.is_entered:
            self.waiting = arguments
        else:
            self.handler(*arguments)

    def __enter__(self) -> None:
        self.is_entered = True

    def __exit__(self, kind: Any, *_: Any) -> None:
        self.is_entered = False
        if self.waiting:
            waiting, self.waiting = self.waiting, ()
            if kind is None:
                self.handler(*waiting)
