"""Times from the start of a process to its end, for the bundled LSTM, for heads, and for a model of 500 equations."""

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
LARGE_MODEL = """
import symgrad as sg

class Large(sg.Model):
    H = sg.size()
    W, a, b, x, h = sg.param(H, H), sg.param(H), sg.param(H), sg.series(H), sg.state(H)
    z = W @ h + x
    for k in range(166):
        u = a * z + b
        v = (sg.tanh, sg.sigmoid, sg.sin)[k % 3](u)
        z = z + v / (k + 2)
    h.next = z / 4
    loss = sg.sum(h.next**2)
"""
LARGE_RESULT = "import large, numpy; large.gradient(large.init(H=16), x=numpy.ones((8, 10, 16)))"
HEADS_RESULT = """
import sys, numpy, symgrad as sg

class Heads(sg.Model, dtype="float32"):
    N = int(sys.argv[1])
    Q, P, V = sg.param(N, 16, 32), sg.param(N, 16, 32), sg.param(N, 16, 32)
    x, S = sg.series(32), sg.state(N, 16, 16)
    k = P @ x / sg.norm(P @ x, axis=-1, keepdims=True)
    S.next = S + (V @ x - sg.einsum("nij,nj->ni", S, k))[:, :, None] * k[:, None, :]
    loss = sg.sum(sg.tanh(sg.einsum("nij,nj->ni", S.next, Q @ x)) ** 2)

sg.generate(Heads, ".")
import heads
heads.gradient(heads.init(), x=numpy.ones((8, 10, 32)))
"""


@contextlib.contextmanager
def fresh_folder() -> Iterator[Callable[..., None]]:
    """A way to run Python in an empty folder. Byte code is cached, as it is by default, but no derivation is."""
    ignored = ("PYTHONDONTWRITEBYTECODE", "NUMBA_CACHE_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in ignored} | {"SYMGRAD_AFRESH": "1"}

    def python(*arguments: str) -> None:
        done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr.strip().rpartition("\n")[2])

    with tempfile.TemporaryDirectory() as folder:
        environment["XDG_CACHE_HOME"] = os.path.join(folder, ".cache")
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


def heads_seconds(heads: int) -> float:
    with fresh_folder() as python:
        return timeit.timeit(functools.partial(python, "-c", HEADS_RESULT, str(heads)), number=1)


def large_model_seconds(what: str) -> float:
    return _large_model()[what]


@functools.cache
def _large_model() -> dict[str, float]:
    with fresh_folder() as python:
        python("-c", f"open('model.py', 'w').write({LARGE_MODEL!r})")
        commands = {"generation": ("-m", "symgrad", "generate", "model.py", "-o", "."), "result": ("-c", LARGE_RESULT)}
        return {what: timeit.timeit(functools.partial(python, *words), number=1) for what, words in commands.items()}
