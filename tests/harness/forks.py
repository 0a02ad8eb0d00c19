"""Runs each sweep in a process that a guard may kill. It is forked from one that has done the imports."""

import atexit
import functools
import os
import signal
import subprocess
import sys
import tempfile
import traceback

from harness.elsewhere import Elsewhere

MOST_SECONDS = 1800


def sweep(*arguments):
    """To import the guards compiles them, which only the process that uses them should wait for."""
    from harness import sweeps

    return sweeps.sweep(*arguments)


@functools.cache
def warm_python():
    atexit.register((python := Elsewhere(sys.executable)).close)
    return python


def sweep_on(processor, *arguments):
    """The finished process of a `sweep`, which prints the kernels that it reached."""
    return warm_python()(forked_sweep, processor, arguments)


def forked_sweep(processor, arguments):
    import gc
    import resource

    import harness.sweeps  # noqa: F401

    # A search for garbage would copy every page of the parent.
    gc.freeze()
    with tempfile.TemporaryFile("w+", encoding="utf-8") as out, tempfile.TemporaryFile("w+", encoding="utf-8") as err:
        if not (child := os.fork()):
            try:
                os.dup2(err.fileno(), 2)
                signal.alarm(MOST_SECONDS)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                os.environ |= {} if processor == "host" else {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": ""}
                print(*sweep(*arguments), sep="\n", file=out, flush=True)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        out.seek(0), err.seek(0)
        return subprocess.CompletedProcess(arguments, status, out.read(), err.read())
