"""However many modules a process has, they share one set of threads and workspaces, and give it up when idle."""

import gc
import sys
import threading
import time
import weakref

import numpy as np
import pytest
from harness.problems import wide
from modules import built, held_to, imported, own_pool, printed

import symgrad as sg


class Echo(sg.Model):
    H = sg.size()
    W, h = sg.param(H, H), sg.state(H)
    h.next = sg.tanh(W @ h + 1)
    loss = sg.sum(h.next**2)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def test_modules_that_are_kept_share_their_memory_and_threads_and_give_them_up_when_idle(backend):
    program = """
        import runpy, sys, threading, time, tracemalloc, types, numpy as np

        def report():
            domain = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
            arrays = tracemalloc.take_snapshot().filter_traces([domain]).traces
            print(sum(array.size for array in arrays), threading.active_count())

        def call(module):
            return module["gradient"]({"W": np.eye(64)}, state={"h": np.zeros((64, 64))}, steps=400, threads=2).loss

        def wait_idly():
            now[0] += 3
            while threading.active_count() > 1:
                time.sleep(0.01)

        modules, now = [runpy.run_path(sys.argv[1])["gradient"].__globals__ for _ in range(3)], [0]
        for module in modules:
            module["time"] = types.SimpleNamespace(monotonic=lambda: now[0], sleep=lambda _: time.sleep(0.001))
            module["MOST_RECYCLED_BYTES"] = module["SMALL_WORKSPACE_BYTES"] = 0
        (before,) = set(map(call, modules))
        wait_idly()
        tracemalloc.start()
        for module in modules:
            assert call(module) == before
            report()
        wait_idly()
        report()
    """
    first, *later, idle = np.loadtxt(printed(program, built(Echo, backend).__file__).splitlines())
    assert first[0] > 2**20 and first[1] > 1
    assert [(held - first[0] < 2**18, threads) for held, threads in later] == [(True, first[1])] * 2
    assert idle[0] < 2**18


def test_a_worker_of_one_model_serves_a_model_with_more_arguments():
    problem = wide(batch=37)
    small, large = (held_to(built(model), "entries") for model in (Echo, problem.model))
    large.INTERFACE.engine.threads.pool = pool = own_pool(small)
    for module in (small, large):
        module.WORK_FOR_A_THREAD, module.allowed_processors = 1, lambda: 2
    words = []
    for _ in range(2):
        small.gradient({"W": np.eye(64)}, state={"h": np.zeros((4, 64))}, steps=3, threads=2)
        words += [worker.words for _, worker in pool.workers]
        large.gradient(problem.params, **problem.inputs, threads=2)
        words += [worker.words for _, worker in pool.workers]
    few, many = (module.INTERFACE.engine.threads.words for module in (small, large))
    assert few < many
    assert words == [few, many, many, many]


def test_a_dropped_worker_keeps_its_arrays_and_its_team_until_its_call_ends():
    module, running, finish = imported(built(Echo).__file__), threading.Event(), threading.Event()

    def watch(*_):
        running.set()
        finish.wait()

    before = set(threading.enumerate())
    worker, member, array = module.Worker(watch, 1), module.Worker(lambda *_: None, 1), np.zeros(1)
    started, references = set(threading.enumerate()) - before, [weakref.ref(member), weakref.ref(array)]
    worker.post(lambda *_: None, [array], 0, 1, [member])
    running.wait()
    del worker, member, array
    gc.collect()
    assert all(reference() is not None for reference in references)
    finish.set()
    assert len(started) == 2
    assert eventually(lambda: not any(thread.is_alive() for thread in started))


@pytest.mark.skipif(sys.platform != "linux", reason="asks glibc")
def test_a_compiled_kernel_leaves_little_more_than_its_machine_code():
    program = """
        import ctypes, gc, runpy, sys

        class Figures(ctypes.Structure):
            _fields_ = [("before", ctypes.c_size_t * 7), ("used", ctypes.c_size_t), ("after", ctypes.c_size_t * 2)]

        figures = ctypes.CDLL(None).mallinfo2
        figures.restype, modules = Figures, []
        for _ in range(2):
            modules.append(runpy.run_path(sys.argv[1]))
            modules[-1]["CodeFile"].read = lambda _: []
            modules[-1]["Library"].__contains__ = lambda *_: False
            modules[-1]["forward"]({"W": [[1]]}, steps=1)
            gc.collect()
            print(figures().used)
    """
    first, second = map(int, printed(program, built(Echo).__file__).split())
    assert second - first < 1.5 * 2**20


def test_a_threaded_call_works_as_python_exits():
    program = """
        import atexit, runpy, sys, numpy as np

        module = runpy.run_path(sys.argv[1])
        call = lambda: module["gradient"]({"W": np.eye(64)}, state={"h": np.zeros((64, 64))}, steps=9, threads=2).loss
        atexit.register(lambda: print(call()))
        print(call())
    """
    during, at_exit = printed(program, built(Echo).__file__).split()
    assert during == at_exit
