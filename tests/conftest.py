import functools
import gc
import os
import runpy
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

STARTUP = Path(__file__).parent / "startup"


def pytest_addoption(parser):
    parser.addoption("--update-generated", action="store_true", help="rewrite generated/ instead of comparing with it")


def pytest_configure(config):
    """Points the user's cache at a temporary folder. Workers and subprocesses inherit it, and so share kernels."""
    if not hasattr(config, "workerinput"):
        cache = tempfile.mkdtemp(prefix="symgrad-")
        os.environ["XDG_CACHE_HOME"] = cache
        config.add_cleanup(functools.partial(shutil.rmtree, cache, ignore_errors=True))
        # Tests plant faults in the compiler, and compare what two processes derive.
        os.environ["SYMGRAD_AFRESH"] = "1"
        # Idle threads of BLAS spin, on the core that the other worker needs.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))
    runpy.run_path(STARTUP / "sitecustomize.py")
    # A script's background job ignores Ctrl-C, which some tests send.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_logfinish():
    """What outlives a test is mostly modules and caches, which later searches for garbage need not visit."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def validated_graphs():
    """Every node that a test makes, and the equations after every rewrite, must pass the validator."""
    from symgrad.ir.equations import Equations
    from symgrad.ir.graph import Node
    from symgrad.ir.validation import validate, validate_node

    def checked(make, check):
        return lambda self, *arguments, **keywords: make(self, *arguments, **keywords) or check(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Node, "__init__", checked(Node.__init__, validate_node))
        patch.setattr(Equations, "__init__", checked(Equations.__init__, validate))
        yield


@pytest.fixture(scope="session", autouse=True)
def one_process():
    """What a forked copy works out is not shared, nor seen by a test that counts it. Subprocesses do fork."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("symgrad.pipeline.is_safe_to_fork", lambda: False)
        yield


@pytest.fixture(autouse=True)
def shared_work(request):
    """A test that patches anything, or is marked `afresh`, takes nothing from the others and leaves them nothing."""
    with pytest.MonkeyPatch.context() as patch:
        if "monkeypatch" not in request.fixturenames and not request.node.get_closest_marker("afresh"):
            from sharing import share

            share(patch)
        yield


@pytest.fixture(params=["numba", "numpy"])
def backend(request):
    return request.param
