"""What happens during a wait: work on the idle core, and a line of progress."""

import io
import signal
import sys
import textwrap
import threading

import numpy as np
import pytest
import threadpoolctl
from modules import finish, printed, start
from symgrad.templates.support.interface import progress

import symgrad as sg
from symgrad import pipeline
from symgrad.language.model import specification_of

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="only Linux is asked to fork")


@needs_fork
def test_a_copy_computes_aside_and_never_outlives_its_task():
    program = """
    import os, signal, threading, time
    from symgrad.process.forking import aside, is_safe_to_fork

    parent = os.getpid()
    with aside(os.getpid, is_safe_to_fork()) as result:
        print(result() != parent)
    # Whatever goes wrong there, it is computed here.
    for mishap in lambda: os.kill(os.getpid(), signal.SIGKILL), lambda: 1 / 0, threading.Lock:
        with aside(lambda: "here" if os.getpid() == parent else mishap(), True) as result:
            print(result())
    try:
        with aside(lambda: time.sleep(600), True):
            raise KeyboardInterrupt
    except KeyboardInterrupt:
        print(open(f"/proc/self/task/{parent}/children").read() or "ended")
    threading.Thread(target=time.sleep, args=[600], daemon=True).start()
    print(is_safe_to_fork())
    """
    assert printed(program).split() == ["True", "here", "here", "here", "ended", "False"]


@needs_fork
def test_a_copy_ends_with_a_program_that_is_killed():
    program = """
    import os, signal, time
    from symgrad.process.forking import aside

    def outlive():
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(30)
        os.write(1, b"outlived")

    with aside(outlive, True) as result:
        result()
    """
    done = finish(start("-c", textwrap.dedent(program)))
    assert (done.returncode, done.stdout) == (-signal.SIGKILL, "")


@needs_fork
@pytest.mark.program
def test_the_idle_core_changes_neither_a_module_nor_a_refusal():
    program = """
    import os, symgrad as sg
    from symgrad import pipeline
    from symgrad.generation import source_text
    from symgrad.ir.operations import elementwise

    class Chain(sg.Model):
        a, x = sg.param(), sg.data()
        h = x
        for k in range(60):
            h = sg.sin(a * h + k)
        loss = h

    forks, texts = [], set()
    os.register_at_fork(after_in_parent=lambda: forks.append(1))
    for has_core in False, True:
        pipeline._has_spare_core = lambda: has_core
        texts.add(source_text(Chain))
        print(bool(forks))
    elementwise.ELEMENTWISE["sin"].own_partials = [2]
    try:
        source_text(Chain)
    except pipeline.VerificationError as error:
        print(len(texts), error.rule)
    """
    assert printed(program).split("\n")[:3] == ["False", "True", "1 the operation `sin`"]


def test_the_search_for_a_domain_keeps_blas_to_one_thread_and_gives_the_others_back(monkeypatch):
    class Remote(sg.Model, backend="numpy"):
        a, x = sg.param(), sg.data()
        loss = sg.log(1e-3 - (a * x - 500) ** 2)

    blas, plain, seen = threadpoolctl.ThreadpoolController().select(user_api="blas"), np.linalg.lstsq, set()
    numpys = [library for library in blas.lib_controllers if "numpy" in library.filepath] or blas.lib_controllers

    def lstsq(*arguments, **options):
        seen.update(library.get_num_threads() for library in numpys)
        return plain(*arguments, **options)

    monkeypatch.setattr(np.linalg, "lstsq", lstsq)
    with blas.limit(limits=2):
        pipeline.verified_entry_points(specification_of(Remote))
        assert seen == {1}
        assert {library.get_num_threads() for library in numpys} == {2}


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.shown = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.shown.set()


class Notebook(Terminal):
    __module__, isatty = "ipykernel.iostream", io.StringIO.isatty


class Pipe(Terminal):
    isatty = io.StringIO.isatty


@pytest.mark.parametrize("kind", [Terminal, Notebook, Pipe])
def test_a_long_wait_shows_one_line_and_wipes_it(kind, monkeypatch):
    class Slow(sg.Model):
        a = sg.param()
        loss = a

    def interrupted(*_):
        with progress.showing_progress("an inner stage"):
            stream.shown.wait(0.1 if kind is Pipe else 60)
        raise KeyboardInterrupt

    monkeypatch.setattr(sys, "stderr", stream := kind())
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(pipeline, "verified_text", interrupted)
    with pytest.raises(KeyboardInterrupt):
        sg.compile(Slow)
    if kind is Pipe:
        assert not stream.getvalue()
    else:
        _, *lines, blank, end = stream.getvalue().split("\r")
        assert lines and all(line.startswith("symgrad: deriving and verifying Slow, ") for line in lines)
        assert (blank, end) == (" " * len(lines[-1]), "")


def test_a_short_wait_shows_nothing(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := Terminal())
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 600)
    with progress.showing_progress("nothing"):
        pass
    assert not stream.getvalue()
