"""Runs sweeps and programs each in a process of its own, which is forked from one that has done the imports."""

import atexit
import functools
import gc
import importlib
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import traceback

from harness.elsewhere import Elsewhere
from modules import WITH_RECORDS, output_of, start

MOST_SECONDS = 1800
USED_BY_PROGRAMS = ["symgrad.pipeline", "symgrad.generation", "matplotlib.pyplot", "scipy.stats"]


@functools.cache
def warm_python():
    atexit.register((python := Elsewhere(sys.executable)).close)
    return python


def sweep(*arguments):
    """To import the guards compiles them, which only the process that uses them should wait for."""
    from harness import sweeps

    return sweeps.sweep(*arguments)


def sweep_on(*arguments):
    """The finished process of a `sweep`, which a guard may kill. It prints a line of kernels for each processor."""
    return warm_python()(forked, ["harness.sweeps"], {}, print_kernels, *arguments)


def print_kernels(*arguments):
    for processor, kernels in sweep(*arguments).items():
        print(processor, *kernels)


def printed_by_program(path, *arguments, cwd="."):
    """It must succeed, and may not start another Python that imports it."""
    if sys.platform != "linux":
        return output_of(start(path, *arguments, cwd=cwd, **WITH_RECORDS))
    words = [os.path.abspath(cwd), *map(str, (path, *arguments))]
    done = warm_python()(forked, USED_BY_PROGRAMS, WITH_RECORDS, run_program, *words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_program(folder, *words):
    os.chdir(folder)
    sys.argv, sys.path[0] = list(words), os.path.dirname(words[0])
    runpy.run_path(words[0], run_name="__main__")


def forked(imports, variables, function, *arguments):
    import resource

    for name in imports:
        importlib.import_module(name)
    # A search for garbage would copy every page of the parent.
    gc.freeze()
    with tempfile.TemporaryFile("w+", encoding="utf-8") as out, tempfile.TemporaryFile("w+", encoding="utf-8") as err:
        if not (child := os.fork()):
            try:
                sys.stdout = out
                os.dup2(err.fileno(), 2)
                signal.alarm(MOST_SECONDS)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                os.environ |= variables
                function(*arguments)
                out.flush()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        out.seek(0), err.seek(0)
        return subprocess.CompletedProcess(arguments, status, out.read(), err.read())
