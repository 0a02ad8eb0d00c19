"""Builds and imports generated modules, and runs programs, for tests that act as a user."""

import functools
import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import symgrad as sg

ROOT = Path(__file__).parent.parent
#: For a program that plants no fault. It takes the proofs that other programs have recorded, as a user's does.
WITH_RECORDS = {"SYMGRAD_AFRESH": ""}


@functools.cache
def built(model, backend="numba", dtype="float64", **sizes):
    """`sg.compile`, without deriving the same model again."""
    return sg.compile(model, backend=backend, dtype=dtype, sizes=sizes)


def imported(path):
    """A private copy of the module at `path`, which is not in `sys.modules`. It shares the machine code on disk."""
    spec = importlib.util.spec_from_file_location(Path(path).stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def held_to(module, layout):
    """A private copy that takes this layout wherever it has it, whatever it costs.

    "team" is the layout across entries, with every matrix shared out among all the threads.
    """
    module, across = imported(module.__file__), "entries" if layout == "team" else layout
    costs_of, compile_staged = getattr(module, "layout_costs", None), getattr(module, "compile_staged", None)
    module.layout_costs = lambda plan: {across: costs[across]} if across in (costs := costs_of(plan)) else costs
    if layout == "team":
        module.team_size, module.WORK_FOR_A_PART = lambda plan: plan.threads, 1
        module.allowed_processors = lambda: 64
        # That number is compiled in, so this machine code must not be cached under the usual name.
        module.compile_staged = lambda body, dtypes, name, details: compile_staged(body, dtypes, f"{name}_all", details)
    return module


def compilations(module):
    """A list that gains an entry whenever this module compiles a kernel, and not when it loads one."""
    made, plain = [], module.compiled_objects
    module.compiled_objects = lambda *arguments: made.append(arguments) or plain(*arguments)
    return made


#: The same for a program, in which `gradient` is a function of the module.
COUNTING = (
    "made, names = [], gradient.__globals__; plain = names['compiled_objects']; "
    "names['compiled_objects'] = lambda *arguments: made.append(arguments) or plain(*arguments)"
)


def own_pool(module):
    """Parts a private copy from the threads and workspaces that the other modules share."""
    module.INTERFACE.engine.threads.pool = pool = module.Pool()
    return pool


def usual_environment():
    """With bytecode and Numba's cache where they are by default."""
    hidden = ("PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX", "NUMBA_CACHE_DIR", "NUMBA_NUM_THREADS")
    return {name: value for name, value in os.environ.items() if name not in hidden}


def start(*arguments, cwd=None, **variables):
    """Starts Python."""
    environment = usual_environment() | {name: str(value) for name, value in variables.items()}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen([sys.executable, *map(str, arguments)], cwd=cwd, env=environment, **pipes)


def finish(process, seconds=180):
    """Waits for a process, and kills one that hangs."""
    with process:
        try:
            stdout, stderr = process.communicate(timeout=seconds)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def output_of(process):
    done = finish(process)
    assert done.returncode == 0, done.stderr
    return done.stdout


def printed(program, *arguments, **options):
    """What a program prints in a process of its own. It must succeed."""
    return output_of(start("-c", textwrap.dedent(program), *arguments, **options))
