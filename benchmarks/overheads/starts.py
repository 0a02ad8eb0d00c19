"""Times from the start of a process to its end, for the bundled LSTM."""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator

from ..harness.timing import median_seconds

GENERATE = ("-m", "symgrad", "generate", "lstm", "-o", ".", "--dtype", "float32")
FIRST_RESULT = """
import lstm, numpy
lstm.gradient(lstm.init(D=32, H=64, K=16), x=numpy.ones((8, 10, 32)), label=numpy.zeros((8, 10), int))
"""


@contextlib.contextmanager
def fresh_folder() -> Iterator[Callable[..., None]]:
    """A way to run Python in an empty folder. Byte code is cached, as it is by default."""
    ignored = ("PYTHONDONTWRITEBYTECODE", "NUMBA_CACHE_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in ignored}

    def python(*arguments: str) -> None:
        done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr.strip().rpartition("\n")[2])

    with tempfile.TemporaryDirectory() as folder:
        yield python


def help_seconds() -> float:
    with fresh_folder() as python:
        return median_seconds(functools.partial(python, "-m", "symgrad", "--help"), 0.3)


def generation_seconds() -> float:
    with fresh_folder() as python:
        return median_seconds(functools.partial(python, *GENERATE), 0)


def first_result_seconds(is_cached: bool) -> float:
    with fresh_folder() as python:
        python(*GENERATE)
        run = functools.partial(python, "-c", FIRST_RESULT)
        cold = timeit.timeit(run, number=1)
        return median_seconds(run, 0) if is_cached else cold
