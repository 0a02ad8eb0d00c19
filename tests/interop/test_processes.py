"""Each of these is a program of its own, because what matters is what a process has imported and started."""

import pickle
import sys

import pytest
from interop.cases import tagger, tagger_model
from modules import output_of, printed, start

import symgrad as sg

POOLS = """
import functools, multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
import numpy as np

if __name__ == "__main__":
    {load}
    params, generator = module.init(D=32, H=64, K=8, seed=0) | dict(gain=1.0), np.random.default_rng(0)
    inputs = dict(x=generator.random((32, 50, 32)), label=np.zeros((32, 50), int), bias=np.zeros(64), threads=2)
    gradient = functools.partial(module.gradient, **inputs)
    points = [params | dict(gain=gain) for gain in (1.0, 2.0, 3.0)]
    wanted = list(map(gradient, points))
    for method in ["threads", *sys.argv[1:]]:
        context = method == "threads" or multiprocessing.get_context(method)
        with ThreadPoolExecutor(3) if method == "threads" else ProcessPoolExecutor(1, context) as pool:
            for got, want in zip(pool.map(gradient, points), wanted, strict=True):
                np.testing.assert_allclose(got.loss, want.loss, rtol=1e-12)
                np.testing.assert_allclose(got.grad["W"], want.grad["W"], rtol=1e-9, atol=1e-9)
        print(method)
"""


@pytest.mark.parametrize(
    "load",
    [
        "from generated import tagger as module",
        "from symgrad.codegen.files import load_text; module = load_text(open({path!r}, 'rb').read().decode(), 'a')",
    ],
    ids=["imported", "compiled"],
)
def test_functions_and_results_cross_to_threads_and_processes(tmp_path, load):
    if "generated" in load:
        sg.generate(tagger_model(), tmp_path / "generated")
    (tmp_path / "pools.py").write_text(POOLS.format(load=load.format(path=tagger(backend="numba").__file__)))
    methods = ["spawn"] + ["fork"] * (sys.platform == "linux")
    assert output_of(start(tmp_path / "pools.py", *methods)).split() == ["threads", *methods]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_pickled_adapter_runs_in_a_new_process_and_in_its_forked_child(tmp_path):
    (tmp_path / "f").write_bytes(pickle.dumps(sg.to_torch(tagger(backend="numba"))))
    program = """
        import multiprocessing, pickle, sys, numpy as np, torch
        torch.set_num_threads(2)
        f = pickle.loads(open(sys.argv[1], "rb").read())
        params = f.module.init(D=2, H=128, K=4, seed=0)
        inputs = dict(x=np.ones((32, 100, 2)), label=np.zeros((32, 100), int), bias=np.zeros(128), threads=2)
        def call():
            print(f.loss(params, **inputs).item() - (params["W"] ** 2).sum() / 2, flush=True)
        call()
        child = multiprocessing.get_context("fork").Process(target=call, daemon=True)
        child.start()
        child.join(20)
    """
    # With a gain of 0, each of the 3200 points costs log 4.
    assert list(map(float, printed(program, tmp_path / "f").split())) == pytest.approx([4436.141955583650] * 2)


def test_a_missing_library_gives_the_install_command():
    program = """
        import sys
        sys.modules.update(torch=None, jax=None, distributed=None)
        from symgrad import *
        for adapt in (to_torch, to_jax, lambda module: to_dask(module, None)):
            try:
                adapt(None)
            except ImportError as error:
                print(error)
    """
    commands = [line.partition(": ")[2] for line in printed(program).splitlines()]
    assert commands == [f'pip install "symgrad[{extra}]"' for extra in ("torch", "jax", "dask")]


def test_a_model_is_not_a_module():
    with pytest.raises(TypeError, match=r"sg.compile\(Model\)"):
        sg.to_torch(tagger_model())
