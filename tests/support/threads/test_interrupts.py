"""Ctrl-C stops a long call within a second, threads and all, and leaves the module usable."""

import contextlib
import inspect
import json
import signal
import sys
import textwrap
import time
from pathlib import Path

import pytest
from harness.kinds import IntegratedScalar, Jumping, Matrices, Reverting
from modules import built, finish, output_of, start

import symgrad as sg

pytestmark = [pytest.mark.program, pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")]


class Mixing(sg.Model):
    H = sg.size()
    W, h = sg.param(H, H), sg.state(H)
    h.next = sg.tanh(W @ h + 1)
    loss = sg.sum(h.next)


def moment(process="self"):
    """The time, and on Linux how long each thread has been kept waiting for a processor, as one word."""
    now, waits = time.time(), {}
    for task in Path(f"/proc/{process}/task").glob("*"):
        with contextlib.suppress(OSError):
            waits[task.name] = int((task / "schedstat").read_text().split()[1]) / 1e9
    return json.dumps([now, waits], separators=",:")


def seconds_between(first, second):
    """As on an idle machine: what other programs took does not count."""
    (begun, before), (ended, after) = json.loads(first), json.loads(second)
    return ended - begun - sum(wait - before.get(task, 0) for task, wait in after.items())


PREAMBLE = """
import contextlib, json, os, pathlib, signal, sys, threading, time
from pathlib import Path
import numpy as np

sys.path.append(os.path.dirname(sys.argv[1]))
m = __import__(pathlib.Path(sys.argv[1]).stem)
m.MOST_WORKSPACE_BYTES = 1
signal.signal(signal.SIGINT, signal.default_int_handler)

def mixing(function, H, batch, steps, **options):
    return function({"W": np.eye(H) / 2}, state={"h": np.zeros((batch, H))}, steps=steps, **options)

def fit(updates):
    import symgrad
    return symgrad.fit(m, {"W": np.eye(8)}, steps=100, updates=updates, progress=False).losses[-1]
"""
#: It has started once the long call has worked for a while with nothing to compile, so the signal finds it running.
PROGRAM = """
def announce():
    since = time.process_time()
    while time.process_time() < since + 0.3:
        time.sleep(0.01)
        if any(thread.name == "symgrad compiler" for thread in threading.enumerate()):
            since = time.process_time()
    print("started", flush=True)

call = lambda n: {call}
before = call(8)
signal.alarm(170)
try:
    threading.Thread(target=announce, daemon=True).start()
    call({n})
except KeyboardInterrupt:
    stopped = moment()
time.sleep(0.1)
used = time.process_time()
time.sleep(0.2)
print(stopped, time.process_time() - used, np.max(abs(call(8) - before)))
"""
SMALL = {"H": 2}
JUMPING = "m.gradient(m.init(D=2, K=2, seed=0), x=[1, 2], samples=n, seed=0, stderr={}).loss"
PATHS = "m.gradient(m.init(), level=1, duration=1, seed=0, {}).loss"
#: A model, what it is built with, a call whose time grows with n, and a large n.
CALLS = {
    "entries": (Mixing, {}, "mixing(m.gradient, 64, 4, n).loss", 10**8),
    "one_series_on_one_thread": (Mixing, {}, "mixing(m.gradient, 256, 1, n, threads=1).loss", 10**7),
    "a_team": (Mixing, {}, "mixing(m.gradient, 600, 1, n, threads=3).loss", 10**7),
    "large_blocks": (Mixing, {}, "mixing(m.gradient, 2048, 48, n // 8).loss", 10**5),
    "steps": (Mixing, SMALL, "mixing(m.forward, 2, 1, n).loss", 10**11),
    "rows": (Mixing, SMALL, "mixing(m.forward, 2, 64, n).loss", 10**10),
    "vjp": (Mixing, SMALL, "mixing(m.vjp, 2, 1, n)[1]({'loss': 1})['W']", 10**11),
    "hessian": (Mixing, SMALL, "mixing(m.hessian, 2, 1, n)", 10**8),
    "wide_forward": (Mixing, {}, "mixing(m.forward, 64, 1, n).loss", 10**11),
    "objective": (Mixing, {}, "(f := mixing(m.objective, 64, 1, n))(f.x0)[0]", 10**8),
    "samples": (Jumping, {}, JUMPING.format(False), 10**11),
    "stderr": (Jumping, {}, JUMPING.format(True), 10**11),
    "many_paths": (Reverting, {}, PATHS.format("steps=100, samples=n"), 10**10),
    "long_paths": (Reverting, {}, PATHS.format("steps=n, samples=8"), 10**10),
    "quadrature": (IntegratedScalar, {}, "m.gradient(m.init(), x=np.ones(n)).loss", 10**7),
    "fit": (Mixing, {}, "fit(n)", 10**9),
    "numpy": (Mixing, {"backend": "numpy"}, "mixing(m.gradient, 8, 10**4, n).loss", 10**4),
    "numpy_hessian": (Mixing, {"backend": "numpy"}, "mixing(m.hessian, 4, 1, n)", 10**5),
    "numpy_samples": (Jumping, {"backend": "numpy"}, JUMPING.format(False), 10**11),
}


def interrupted(program, path, after=0):
    """The process, and the moment of a signal sent soon after it says that it has started."""
    process = start("-c", PREAMBLE + inspect.getsource(moment) + textwrap.dedent(program), path, OPENBLAS_NUM_THREADS=1)
    assert process.stdout.readline() == "started\n", output_of(process)
    time.sleep(after)
    waits = json.loads(moment(process.pid))[1]
    process.send_signal(signal.SIGINT)
    return process, json.dumps([time.time(), waits])


@pytest.mark.parametrize("name", CALLS)
def test_ctrl_c(name):
    model, options, call, n = CALLS[name]
    process, sent = interrupted(PROGRAM.format(call=call, n=n), built(model, **options).__file__)
    stopped, busy_afterwards, change = output_of(process).split()
    assert seconds_between(sent, stopped) < 1
    assert float(busy_afterwards) < 0.05
    assert float(change) == 0


#: It has started once LLVM is making machine code, where Python would handle no signal and lose any exception.
FIRST_CALL = """
names = m.forward.__globals__

def announce(texts, plain=names["on_all_processors"]):
    names["on_all_processors"] = plain
    print("started", flush=True)
    return plain(texts)

names["on_all_processors"], names["Library"].__contains__ = announce, lambda *_: False
call = lambda: m.forward({"A": [[0]], "B": [[0]]}, x=[[1]], picks=[[0]]).loss
try:
    call()
except KeyboardInterrupt:
    print(moment(), flush=True)
"""
AFTERWARDS = {
    "call_again": ("print(call())", 0, ["1.0"]),
    "fork": ("signal.alarm(100); print(os.wait()[1] if os.fork() else os._exit(call() != 1))", 0, ["0"]),
    "exit": ("sys.exit(3)", 3, []),
    "uncaught": ("raise", -signal.SIGINT, []),
}


@pytest.mark.parametrize("afterwards", AFTERWARDS)
def test_ctrl_c_while_the_first_call_compiles(afterwards, tmp_path):
    line, code, words = AFTERWARDS[afterwards]
    (path := tmp_path / "uncached.py").write_bytes(Path(built(Matrices).__file__).read_bytes())
    process, sent = interrupted(f"{FIRST_CALL}    {line}", path, after=0.02)
    done = finish(process)
    stopped, *printed = done.stdout.split()
    assert (done.returncode, printed) == (code, words), done.stderr
    assert seconds_between(sent, stopped) < 1
