"""Threads change no result, and survive forks and callers that are threads themselves."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from harness.kinds import Completion
from harness.problems import LAYOUTS, wide
from harness.references import assert_same_result
from modules import ROOT, built, held_to, imported, own_pool, printed


@pytest.mark.parametrize(
    "options",
    [{}, {"ragged": True}, {"ragged": True, "per_example": True}, {"gain": 0.5}],
    ids=["full", "ragged", "per_example", "shared_input"],
)
def test_any_number_of_threads_gives_the_same_result(layout, options):
    problem = LAYOUTS[layout](batch={"entries": 37, "rows": 101, "steps": 5}[layout])
    module = held_to(built(problem.model), layout)
    module.WORK_FOR_A_THREAD, module.allowed_processors, pool = 1, lambda: 4, own_pool(module)
    arguments = problem.inputs | options | {"wrt": problem.differentiable()}
    arguments["lengths"] = problem.lengths() if arguments.pop("ragged", False) else None
    want = built(problem.model, "numpy").gradient(problem.params, **arguments)
    for threads in (1, 2, 3, 64):
        got = module.gradient(problem.params, **arguments, threads=threads)
        assert_same_result(got, want)
        assert_same_result(module.gradient(problem.params, **arguments, threads=threads), got, 0)
    assert pool.workers


@pytest.mark.parametrize("is_long", [False, True])
def test_threads_beyond_the_processors_are_not_started_and_change_no_bit(is_long):
    problem, results = wide(batch=37), []
    arguments = problem.inputs | {"gain": 0.5, "wrt": problem.differentiable()}
    for processors in (1, 3, 7):
        module = held_to(built(problem.model), "entries")
        module.WORK_FOR_A_THREAD, module.allowed_processors = 1, lambda processors=processors: processors
        module.WORK_OF_A_LONG_CALL, pool = 1 if is_long else 1e30, own_pool(module)
        results.append(module.gradient(problem.params, **arguments, threads=7))
        assert_same_result(results[-1], results[0], 0)
        assert_same_result(module.gradient(problem.params, **arguments, threads=10**9), results[0])
        assert len(pool.workers) == processors - (not is_long)


def test_a_team_is_no_larger_than_the_processors():
    problem = wide(batch=1, H=150)
    module = held_to(built(problem.model), "team")
    module.allowed_processors, pool = lambda: 3, own_pool(module)
    one, many = (module.gradient(problem.params, **problem.inputs, threads=threads) for threads in (1, 1000))
    assert_same_result(many, one, 0)
    assert len(pool.workers) == 2


@pytest.mark.parametrize("layout_", ["entries", "team"])
@pytest.mark.parametrize("is_long", [False, True])
def test_a_call_gives_the_same_bits_where_no_thread_can_start(layout_, is_long, monkeypatch):
    problem = wide(batch=7, H=77)
    module = held_to(built(problem.model), layout_)
    module.WORK_FOR_A_THREAD, module.BEARABLE_SECONDS, module.WORK_OF_A_LONG_CALL = 1, 0, 1 if is_long else 1e30
    module.allowed_processors = lambda: 3
    own_pool(module)
    want, pool = module.gradient(problem.params, **problem.inputs, threads=3), own_pool(module)
    monkeypatch.setattr(threading.Thread, "start", Mock(side_effect=RuntimeError("can't start new thread")))
    assert_same_result(module.gradient(problem.params, **problem.inputs, threads=3), want, 0)
    assert threading.Thread.start.called and not pool.workers


@pytest.mark.parametrize(("batch", "H"), [(1, 1), (1, 150), (7, 77)])
def test_a_team_of_any_size_gives_the_bits_of_one_thread(batch, H):
    problem = wide(batch=batch, steps=30, H=H, K=40)
    module = held_to(built(problem.model), "team")
    want, pool = module.gradient(problem.params, **problem.inputs, threads=1), own_pool(module)
    for threads in (2, 3, 5, 2):
        assert_same_result(module.gradient(problem.params, **problem.inputs, threads=threads), want, 0)
    assert len(pool.workers) == 4


@pytest.mark.parametrize(("N", "D"), [(2, 3), (700, 37), (40, 300)])
def test_a_team_shares_out_the_matrices_of_one_example_with_the_same_bits(N, D):
    module, Y = held_to(built(Completion), "team"), np.random.default_rng(0).standard_normal((N, D))
    params, pool = module.init(N=N, D=D, K=11, seed=0), own_pool(module)
    want = module.gradient(params, Y=Y, threads=1)
    assert_same_result(want, built(Completion, "numpy").gradient(params, Y=Y))
    for threads in (2, 3):
        assert_same_result(module.gradient(params, Y=Y, threads=threads), want, 0)
    assert len(pool.workers) == 2


def test_teams_serve_several_python_threads_at_once():
    problems = [wide(batch=1, steps=20, H=100 + k) for k in range(12)]
    module = held_to(built(problems[0].model), "team")

    def gradient(problem, threads=3):
        return module.gradient(problem.params, **problem.inputs, threads=threads)

    with ThreadPoolExecutor(4) as pool:
        for problem, result in zip(problems, pool.map(gradient, problems), strict=True):
            assert_same_result(result, gradient(problem, threads=1), 0)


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
        from harness.problems import wide
        from modules import imported

        module, tiny, large = imported(sys.argv[1]), wide(), wide(batch=64, steps=50, H=64)
        module.allowed_processors = lambda: 3
        module.gradient(tiny.params, **tiny.inputs)
        print(threading.active_count())
        module.gradient(large.params, **large.inputs)
        print(threading.active_count())
        for_a_team = wide(batch=1, H=400)
        losses = lambda: [module.gradient(each.params, **each.inputs).loss for each in (large, for_a_team)]
        before = losses()
        assert any(variant.team for _, variant in module.INTERFACE.engine.kernels)
        if not os.fork():
            signal.alarm(60)
            os._exit(losses() != before)
        print(os.wait()[1])
    """
    path = built(wide().model).__file__
    assert printed(program, path, cwd=ROOT / "tests", NUMBA_NUM_THREADS=3).split() in (["1", n, "0"] for n in "34")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_makes_the_first_worker_does_not_wait_for_it():
    program = """
        import os, signal, sys, threading
        from harness.problems import wide
        from modules import imported

        module, large = imported(sys.argv[1]), wide(batch=64, steps=50, H=64)
        module.allowed_processors = lambda: 2
        loss = lambda threads: module.gradient(large.params, **large.inputs, threads=threads).loss
        before, plain, entered, forked = loss(1), module.compile_staged, threading.Event(), threading.Event()

        def held_up(*arguments):
            entered.set()
            forked.wait()
            return plain(*arguments)

        module.compile_staged = held_up
        threading.Thread(target=loss, args=[2]).start()
        entered.wait()
        module.compile_staged = plain
        if not os.fork():
            signal.alarm(30)
            os._exit(abs(loss(2) - before) > 1e-6)
        forked.set()
        print(os.wait()[1])
    """
    assert printed(program, built(wide().model).__file__, cwd=ROOT / "tests").split() == ["0"]
