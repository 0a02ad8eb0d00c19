"""How much memory a call takes: checkpoints for long sequences, no growth over calls, and refusal of the impossible."""

import os
import re
import sys
import tracemalloc

import numpy as np
import pytest
from module.problems import LAYOUTS, normals
from module.references import assert_same_result
from modules import built, imported, printed

import symgrad as sg
from symgrad.models.garch import Garch

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads or limits memory as Linux does")


class Decay(sg.Model):
    """It has no series, so any number of steps costs the caller nothing."""

    H = sg.size()
    a, h = sg.param(H), sg.state(H)
    h.next = sg.tanh(a * h + 1)
    y, z, w = sg.output(h), sg.output(2 * h), sg.output(3 * h)
    loss = sg.sum(h.next**2)


def with_peak(function, *arguments, **keywords):
    """The result, and the most bytes that NumPy and Python held for it."""
    tracemalloc.start()
    try:
        return function(*arguments, **keywords), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("ragged", [False, True])
def test_recomputing_from_checkpoints_equals_the_stored_path(layout, ragged):
    problem = LAYOUTS[layout](steps=700)
    stored = built(problem.model)
    recomputing = imported(stored.__file__)
    recomputing.MOST_WORKSPACE_BYTES = 1
    arguments = problem.inputs | {"wrt": problem.differentiable(), "lengths": problem.lengths() if ragged else None}
    assert_same_result(*(module.gradient(problem.params, **arguments) for module in (recomputing, stored)), 1e-12)
    assert any(variant.checkpointed for _, variant in recomputing.INTERFACE.engine.kernels)


def test_a_million_steps_at_hidden_256_take_under_256_megabytes():
    module, params = built(Decay), {"a": np.full(256, 0.5)}
    # The state settles within a hundred steps, and each later step adds the same.
    early, later = (module.gradient(params, steps=n).grad["a"] for n in (100, 200))
    result, peak = with_peak(module.gradient, params, steps=10**6)
    assert peak < 256e6
    np.testing.assert_allclose(result.grad["a"], early + (later - early) * 9999, rtol=1e-9)


def test_working_memory_does_not_grow_with_the_batch(backend):
    module, params = imported(built(Decay, backend).__file__), {"a": np.full(64, 0.5)}
    module.gradient(params, steps=1)
    few, many = normals(h=(200, 64)), normals(h=(2000, 64))
    peaks = [with_peak(module.gradient, params, steps=100, state=state, threads=1)[1] for state in (few, many)]
    assert peaks[1] < peaks[0] + 4 * many["h"].nbytes


@on_linux
def test_memory_is_flat_over_a_hundred_thousand_calls():
    program = """
        import gc, mmap, pathlib, runpy, sys
        import numpy as np

        garch, y = runpy.run_path(sys.argv[1]), np.sin(np.arange(1000))
        params = garch["init"]()
        for _ in range(11):
            for call in range(10**4):
                # One call in ten has a shape that was last seen long ago.
                garch["gradient"](params, y=y[: 20 if call % 10 else 2 + call % 997])
            gc.collect()
            print(int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE)
    """
    before, *_, after = map(int, printed(program, built(Garch).__file__).split())
    assert after - before < 2**21


def bytes_named(message):
    found = re.findall(r"([\d.,]+) ?([KMGTPE])i?B", message)
    return [float(number.replace(",", "")) * 1024 ** ("KMGTPE".index(unit) + 1) for number, unit in found]


@on_linux
@pytest.mark.parametrize("request_", ["one_huge_output", "outputs_that_fit_only_one_at_a_time", "huge_hessian"])
def test_a_request_that_cannot_fit_is_refused_at_once_with_its_size(backend, request_):
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    call = {
        "one_huge_output": "forward({'a': [1]}, steps=10**14)",
        "outputs_that_fit_only_one_at_a_time": f"forward({{'a': [1]}}, steps={installed // 12})",
        "huge_hessian": "hessian({'a': np.ones(10**7)}, steps=1)",
    }[request_]
    # The limit keeps a call that is not refused from taking the machine's memory.
    program = f"""
        import resource, runpy, sys, types
        import numpy as np

        module = types.SimpleNamespace(**runpy.run_path(sys.argv[1]))
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
        try:
            module.{call}
        except MemoryError as error:
            print(error)
    """
    message = printed(program, built(Decay, backend).__file__, OPENBLAS_NUM_THREADS=1)
    assert max(bytes_named(message), default=0) > installed, message
