"""Computes on an idle core, in a copy of this process."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, TypeVar

_Result = TypeVar("_Result")
#: This thread holds no lock that a copy would need.
_HARMLESS_THREAD = "symgrad progress"
_PR_SET_PDEATHSIG = 1


def is_safe_to_fork() -> bool:
    """Whether no other thread could hold a lock, which would stay locked in the copy.

    The idle threads of BLAS are ready for a fork, and bear the name of the process. Those of JAX or CUDA do not.
    """
    others = [thread for thread in threading.enumerate() if thread.name != _HARMLESS_THREAD]
    if sys.platform != "linux" or others != [threading.current_thread()]:
        return False
    try:
        names = {(task / "comm").read_bytes().strip() for task in Path("/proc/self/task").iterdir()}
    except OSError:
        return False
    # Linux keeps 15 bytes of a name.
    return len(names - {_HARMLESS_THREAD.encode()[:15]}) == 1


@contextlib.contextmanager
def aside(compute: Callable[[], _Result], may_fork: bool) -> Iterator[Callable[[], _Result]]:
    """Starts `compute`, and gives a function that waits for its result, which must be fit to pickle.

    If there is no copy, or it fails in any way, that function computes here. So errors are raised as usual.
    """
    child = None
    try:
        if may_fork:
            with _signals_held():
                child = _started(compute)
        yield functools.cache(functools.partial(_result, compute, child[1] if child else None))
    finally:
        if child:
            _end(*child)


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """A copy never lets go of them, so the program's handlers run once only."""
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)


def _started(compute: Callable[[], Any]) -> tuple[int, BinaryIO] | None:
    """The copy's number and the pipe from it, unless the system has no room for one."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as ends:
        parent, (reading, writing) = os.getpid(), os.pipe()
        with open(writing, "wb") as sent:
            pipe = ends.enter_context(open(reading, "rb"))
            # Python warns of every other thread.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                number = os.fork()
            if not number:
                _serve(compute, parent, pipe, sent)
        ends.pop_all()
        return number, pipe
    return None


def _serve(compute: Callable[[], Any], parent: int, pipe: BinaryIO, sent: BinaryIO) -> NoReturn:
    try:
        # The program's garbage may have finalisers, which flush files or remove them.
        gc.freeze()
        pipe.close()
        # A program that is killed cannot end its copy, which would go on, and hold its pipes and sockets open.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() == parent:
            sent.write(pickle.dumps(compute()))
        sent.close()
    finally:
        os._exit(0)


def _result(compute: Callable[[], _Result], pipe: BinaryIO | None) -> _Result:
    if pipe:
        with pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
            return pickle.loads(pipe.read())
    return compute()


def _end(number: int, pipe: BinaryIO) -> None:
    pipe.close()
    # A program that ignores SIGCHLD has no ended children to wait for.
    with contextlib.suppress(ChildProcessError, ProcessLookupError):
        if not os.waitpid(number, os.WNOHANG)[0]:
            os.kill(number, signal.SIGKILL)
            os.waitpid(number, 0)
