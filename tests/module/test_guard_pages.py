"""No kernel reads or writes outside its arrays. Numba checks no bounds on raw pointers, so the hardware does here.

Each kernel runs twice on copies of its arrays: once with each array just after a forbidden page, and once just before.
"""

import ctypes
import functools
import itertools
import mmap
import signal
import sys

import numpy as np
import pytest
from module.problems import Filter, Layers, normals, small, wide
from module.references import assert_all_close, assert_same_result
from modules import ROOT, built, finish, imported, start
from staged_kernels import PROCESSORS, can_run, on_processor

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")

#: Around each multiple of every width of vector, tile and block, up to several tiles.
EDGES = sorted({*range(1, 19), *(edge + k for edge in (24, 32, 48, 64, 96, 128) for k in (-1, 0, 1))})
LONG = (255, 256, 257, 513)


@functools.cache
def between_guards(slot, size):
    """Memory of its own for each `slot`, with a forbidden page on either side."""
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for guard in (memory, memory[-mmap.PAGESIZE :]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return memory[mmap.PAGESIZE : -mmap.PAGESIZE]


def guarded(array, at_end, slot=0):
    memory = between_guards(slot, max(2 ** array.nbytes.bit_length(), mmap.PAGESIZE))
    copy = np.ndarray(array.shape, array.dtype, memory, (len(memory) - array.nbytes) * at_end)
    copy[...] = array
    return copy


def run_guarded(kernel, runs, arrays, first, count):
    """The workspace is the least that the kernel asks for, and starts as NaN so that a stale read shows."""
    *own, workspace, mailbox = arrays
    needed = kernel((*own, workspace[:0], mailbox), first, count)
    if not len(workspace):
        return needed
    for at_end in (False, True):
        given = (*own, np.full(needed, 255, np.uint8), mailbox)
        copies = tuple(guarded(array, at_end, slot) for slot, array in enumerate(given))
        assert kernel(copies, first, count) == 0
    for array, copy in zip(own, copies, strict=False):
        if array.tobytes() != copy.tobytes():
            array[...] = copy
    runs.append(count)
    return 0


def with_guards(model, dtype, runs):
    module = imported(built(model, "numba", dtype).__file__)
    plain = module.compile_staged
    module.compile_staged = lambda *arguments: functools.partial(run_guarded, plain(*arguments), runs)
    return module


def problems(model):
    """Each size passes every edge, while the others take turns at them."""
    if model is Filter:
        yield from (small(batch, steps) for batch in EDGES for steps in (1, 17))
        yield from (small(batch, steps) for batch in (2, 7) for steps in (*EDGES, *LONG))
        return
    generator = np.random.default_rng(0)
    for name, size in itertools.product(("batch", "steps", "D", "H", "K"), EDGES):
        others = dict(zip(("batch", "steps", "D", "H", "K"), generator.integers(2, (8, 4, 19, 19, 19)), strict=True))
        yield wide(**others | {name: size})


def compare(job, module, reference, problem, tolerance):
    arguments = problem.inputs | {"threads": 1} | ({"lengths": problem.lengths()} if "ragged" in job else {})
    if "forward" in job:
        got, want = (m.forward(problem.params, **arguments) for m in (module, reference))
        return assert_same_result(got, want, tolerance)
    arguments |= {"wrt": problem.differentiable() | problem.state, "state": problem.state}
    if "pullback" in job:
        (result, got), (_, want) = (m.vjp(problem.params, **arguments) for m in (module, reference))
        cotangents = normals(y=result.outputs["y"].shape)
        return assert_all_close(got(cotangents), want(cotangents), tolerance)
    got, want = (m.gradient(problem.params, **arguments, per_example="per_example" in job) for m in (module, reference))
    return assert_same_result(got, want, tolerance)


def sweep(model_name, dtype, job):
    """Compares guarded kernels with the NumPy back end in float64, and gives the number of times that they ran."""
    model, runs = {"Layers": Layers, "Filter": Filter}[model_name], []
    module = with_guards(model, dtype, runs)
    if "checkpointed" in job:
        module.MOST_WORKSPACE_BYTES = 1
    for problem in problems(model):
        compare(job, module, built(model, "numpy"), problem, 1e-10 if dtype == "float64" else 1e-3)
    return len(runs)


#: Most jobs go to the host, whose kernels other tests compile anyway.
CASES = [
    *(("host", "float64", job) for job in ("forward", "gradient", "ragged gradient", "ragged per_example", "pullback")),
    ("host", "float64", "ragged checkpointed gradient"),
    ("host", "float32", "gradient"),
    *((processor, "float32", "ragged gradient") for processor in PROCESSORS[1:]),
    *((processor, "float64", "forward") for processor in PROCESSORS[1:]),
]


@pytest.mark.parametrize("model", ["Layers", "Filter"])
@pytest.mark.parametrize(("processor", "dtype", "job"), CASES)
def test_kernels_stay_inside_their_arrays_and_are_right(processor, dtype, job, model):
    if not can_run(processor):
        pytest.skip(f"this machine cannot run code for {processor}")
    assert on_processor(processor, sweep, model, dtype, job) > 4 * len(EDGES)


@pytest.mark.parametrize(("at_end", "offset"), [(False, -1), (True, 24)])
def test_a_guard_stops_a_read_one_byte_outside(at_end, offset):
    program = (
        "import ctypes, resource, numpy; from module.test_guard_pages import guarded\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        f"array = guarded(numpy.ones(3), {at_end}); ctypes.string_at(array.ctypes.data + {offset}, 1)"
    )
    assert -finish(start("-c", program, cwd=ROOT / "tests")).returncode in (signal.SIGSEGV, signal.SIGBUS)
