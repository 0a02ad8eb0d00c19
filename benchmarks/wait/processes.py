"""Each contender's forms: a process, started on the caches that its situation leaves it."""

from __future__ import annotations

import functools
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from typing import Any

from ..harness.store import CACHE, ROOT
from ..harness.suite import Form, Forms
from .problem import Wait

#: Byte code is cached, and machine code lies beside its module, as they do by default.
UNSET = ("PYTHONDONTWRITEBYTECODE", "NUMBA_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR", "SYMGRAD_AFRESH")
#: What is kept between rounds. Both contenders' caches notice a change of code or version.
LATER, WARM = CACHE / "wait-later", CACHE / "wait-warm"


def process(contender: str, case: Wait, **variables: object) -> Any:
    environment = {name: value for name, value in os.environ.items() if name not in UNSET}
    environment |= {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-m", f"{__package__}.in_{contender}", case.model, str(case.count)]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode().strip().rpartition("\n")[2])
    return pickle.loads(done.stdout)


def _only(name: str, run: Any, is_cold: bool = False) -> Forms:
    return {name: lambda: Form(run, dict, is_cold)}


def _on_a_copy(case: Wait, cache: Path | None) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        if cache:
            shutil.copytree(cache, folder, dirs_exist_ok=True)
        return process("symgrad", case, XDG_CACHE_HOME=folder)


@functools.cache
def _warmed() -> Path:
    shutil.rmtree(WARM, ignore_errors=True)
    process("symgrad", Wait("gated"), XDG_CACHE_HOME=WARM)
    return WARM


def symgrad_first(case: Wait) -> Forms:
    return _only("empty cache", functools.partial(_on_a_copy, case, None))


def symgrad_new(case: Wait) -> Forms:
    return _only("after another model", functools.partial(_on_a_copy, case, _warmed()))


def new_seconds(case: Wait) -> float:
    return min(timeit.repeat(functools.partial(_on_a_copy, case, _warmed()), number=1, repeat=2))


def symgrad_later(case: Wait) -> Forms:
    return _only("cached", functools.partial(process, "symgrad", case, XDG_CACHE_HOME=LATER), is_cold=True)


def jax_new(case: Wait) -> Forms:
    """Its cache holds whole programs, so another model's is of no use to it."""
    return _only("jit", functools.partial(process, "jax", case))


def jax_later(case: Wait) -> Forms:
    kept = {"JAX_COMPILATION_CACHE_DIR": LATER / "jax", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0}
    return _only("persistent cache", functools.partial(process, "jax", case, **kept), is_cold=True)
