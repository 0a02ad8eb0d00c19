"""Threads change no result, and survive forks and callers that are threads themselves."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from module.problems import small, wide
from module.references import assert_same_result
from modules import ROOT, built, imported, printed


@pytest.mark.parametrize(
    "options",
    [{}, {"ragged": True}, {"ragged": True, "per_example": True}, {"gain": 0.5}],
    ids=["full", "ragged", "per_example", "shared_input"],
)
@pytest.mark.parametrize(
    "problem", [wide(batch=37), small(batch=101), small(batch=5)], ids=["entries", "rows", "steps"]
)
def test_any_number_of_threads_gives_the_same_result(problem, options):
    module = imported(built(problem.model).__file__)
    module.WORK_FOR_A_THREAD = 1
    arguments = problem.inputs | options | {"wrt": problem.differentiable()}
    arguments["lengths"] = problem.lengths() if arguments.pop("ragged", False) else None
    want = built(problem.model, "numpy").gradient(problem.params, **arguments)
    for threads in (1, 2, 3, 64):
        got = module.gradient(problem.params, **arguments, threads=threads)
        assert_same_result(got, want)
        assert_same_result(module.gradient(problem.params, **arguments, threads=threads), got, 0)
    assert module.INTERFACE.engine.threads.workers


def test_python_threads_may_call_one_module_at_once(backend):
    problems = [wide(batch=20 + k % 3, steps=20, H=40 + k % 2) for k in range(24)]
    module = imported(built(problems[0].model, backend).__file__)

    def gradient(problem):
        return module.gradient(problem.params, **problem.inputs, threads=2)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(gradient, problems))
    for problem, result in zip(problems, together, strict=True):
        assert_same_result(result, gradient(problem), 0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_small_jobs_stay_on_one_thread_and_a_forked_child_gets_its_own():
    program = """
        import os, signal, sys, threading
        from module.problems import wide
        from modules import imported

        module, tiny, large = imported(sys.argv[1]), wide(), wide(batch=64, steps=50, H=64)
        module.gradient(tiny.params, **tiny.inputs)
        print(threading.active_count())
        loss = module.gradient(large.params, **large.inputs).loss
        print(threading.active_count())
        if not os.fork():
            signal.alarm(60)
            os._exit(module.gradient(large.params, **large.inputs).loss != loss)
        print(os.wait()[1])
    """
    path = built(wide().model).__file__
    assert printed(program, path, cwd=ROOT / "tests", NUMBA_NUM_THREADS=3).split() in (["1", n, "0"] for n in "23")
