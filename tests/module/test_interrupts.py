"""Ctrl-C stops a long call within a second, threads and all, and leaves the module usable."""

import signal
import sys
import textwrap
import time

import pytest
from modules import built, output_of, start

import symgrad as sg


class Mixing(sg.Model):
    H = sg.size()
    W, h = sg.param(H, H), sg.state(H)
    h.next = sg.tanh(W @ h + 1)
    loss = sg.sum(h.next)


PROGRAM = """
    import runpy, signal, sys, time
    import numpy as np

    path, function, (H, batch, steps) = *sys.argv[1:3], map(int, sys.argv[3:])
    call, params, state = runpy.run_path(path)[function], {"W": np.eye(H) / 2}, {"h": np.zeros((batch, H))}
    call.__globals__["MOST_WORKSPACE_BYTES"] = 1
    before = call(params, state=state, steps=3).loss
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.alarm(30)
    try:
        print("started", flush=True)
        call(params, state=state, steps=steps)
    except KeyboardInterrupt:
        stopped = time.time()
    time.sleep(0.2)
    used = time.process_time()
    time.sleep(0.2)
    print(stopped, time.process_time() - used, call(params, state=state, steps=3).loss - before)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize(
    ("backend", "function", "H", "batch", "steps"),
    [
        ("numba", "gradient", 64, 4, 10**8),
        ("numba", "forward", 2, 1, 10**11),
        ("numba", "forward", 2, 64, 10**10),
        ("numpy", "gradient", 8, 10**4, 10**4),
    ],
    ids=["entries", "steps", "rows", "numpy"],
)
def test_ctrl_c(backend, function, H, batch, steps):
    # The program's first call compiles the kernel of the long one, with checkpoints, so the signal finds that running.
    path = built(Mixing, backend, **({"H": 2} if H == 2 else {})).__file__
    process = start("-c", textwrap.dedent(PROGRAM), path, function, H, batch, steps, OPENBLAS_NUM_THREADS=1)
    assert process.stdout.readline() == "started\n", output_of(process)
    time.sleep(0.3)
    sent = time.time()
    process.send_signal(signal.SIGINT)
    stopped, busy_afterwards, change = map(float, output_of(process).split())
    assert stopped - sent < 1
    assert busy_afterwards < 0.05
    assert change == 0
