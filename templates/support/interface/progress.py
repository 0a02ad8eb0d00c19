"""Tells of a long wait, on a terminal or in a notebook."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from time import monotonic
from typing import TextIO

#: A shorter stage passes in silence. A first result waits for two: generation, and then the compiler.
PATIENCE_SECONDS = 1.0


def is_watched(stream: TextIO | None) -> bool:
    with contextlib.suppress(AttributeError, OSError, ValueError):
        return stream is not None and (type(stream).__module__.startswith("ipykernel.") or stream.isatty())
    return False


@contextlib.contextmanager
def showing_progress(activity: str) -> Iterator[None]:
    """One line on stderr counts the seconds, and is wiped at the end."""
    stream, ended, start = sys.stderr, threading.Event(), monotonic()
    # A stage within another, even one of another module, leaves the line to that.
    if not is_watched(stream) or any(thread.name == "symgrad progress" for thread in threading.enumerate()):
        yield
        return

    def count() -> None:
        line = ""
        with contextlib.suppress(OSError, ValueError):
            while not ended.wait(PATIENCE_SECONDS / (2 if line else 1)):
                # A line that wraps cannot be written over.
                line = f"symgrad: {activity[:56]}, {monotonic() - start:.0f} s"
                print(f"\r{line}", end="", file=stream, flush=True)
            if line:
                print(f"\r{' ' * len(line)}\r", end="", file=stream, flush=True)

    counter = threading.Thread(target=count, name="symgrad progress", daemon=True)
    counter.start()
    try:
        yield
    finally:
        ended.set()
        counter.join()
