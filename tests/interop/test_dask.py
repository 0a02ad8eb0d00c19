import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array
import numpy as np
import pytest
from distributed import Client, LocalCluster
from harness.clocked import NoisyClocks, Relay, examples_of
from interop.cases import Decay, Walk, as_inputs, assert_same, noisy_model, problem, tagger, tagger_model
from interop.test_integers import Counter
from modules import built, imported
from sampled_cases import crossed

import symgrad as sg

#: Each worker runs this as it starts.
WITHOUT_SYMGRAD = "import sys\nsys.modules.update(symgrad=None, sympy=None)\n"
POINT = {"mu": 0.5, "scale": 1.5}
EVERYTHING = ("U", "W", "V", "gain", "x", "bias", "h")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Its workers cannot import symgrad, and have a cache of their own."""
    folder = tmp_path_factory.mktemp("workers")
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": folder, "preload": [WITHOUT_SYMGRAD]}
    cluster = LocalCluster(2, threads_per_worker=1, env={"XDG_CACHE_HOME": str(folder)}, **options)
    with cluster, Client(cluster, set_as_default=False) as client:
        with pytest.raises(ImportError):
            client.submit(exec, "import symgrad").result()
        yield client


def assert_local_answer(module, client, params, inputs, remote=None, shards=None):
    got = sg.to_dask(module, client, shards).gradient(params, **inputs | (remote or {}))
    want = module.gradient(params, **inputs)
    if "samples" in inputs and want.state:
        want.state = None  # Shards do not send back every sample's state.
    for name in ("loss", "grad", "state", "stderr"):
        assert (getattr(got, name) is None) == (getattr(want, name) is None)
        if getattr(want, name) is not None:
            assert_same(getattr(got, name), getattr(want, name))


@pytest.mark.parametrize("shards", [None, 5, 20])
@pytest.mark.parametrize(
    "options",
    [{}, {"wrt": EVERYTHING, "lengths": np.arange(7) % 5}, {"wrt": EVERYTHING, "per_example": True, "stderr": True}],
)
def test_examples_give_the_local_answer(client, options, shards):
    params, reals, label = problem(batch=(7,))
    assert_local_answer(tagger(), client, params, as_inputs(reals, label, **options), shards=shards)


@pytest.mark.parametrize("batch", [(7,), (), (0,)])
def test_shared_inputs_and_small_batches(client, batch):
    params, reals, label = problem(batch=batch)
    inputs = as_inputs(reals | {"bias": np.ones(5), "h": np.ones(5)}, label, wrt=EVERYTHING)
    assert_local_answer(tagger(), client, params, inputs)
    assert_local_answer(tagger(), client, params, inputs | {"state": None})


def test_every_shard_takes_the_steps_of_the_longest_example(client):
    inputs = {"start": [1.0, 2.0, 3.0], "lengths": np.array([1, 0, 6]), "state": {"time": 3}}
    assert_local_answer(built(Decay, "numpy"), client, {"rate": 0.5}, inputs, shards=3)
    remote = {"lengths": dask.array.from_array(inputs["lengths"], 2)}
    assert_local_answer(built(Decay, "numpy"), client, {"rate": 0.5}, inputs, remote)


def test_dask_arrays_stay_on_the_workers(client, tmp_path):
    params, reals, label = problem(batch=(9,))

    def made_on_a_worker(block):
        with (tmp_path / "makers").open("a") as file:
            print(os.getpid(), file=file)
        return block

    x = dask.array.from_array(reals["x"], ((4, 0, 2, 3), 2, 1)).map_blocks(made_on_a_worker, meta=np.zeros((0, 0, 0)))
    remote = {"x": client.persist(x), "label": dask.array.from_array(label, 2), "bias": dask.array.ones(5, chunks=2)}
    for _ in range(2):
        inputs = as_inputs(reals | {"bias": np.ones(5)}, label, wrt=EVERYTHING)
        assert_local_answer(tagger(), client, params, inputs, remote)
    makers = (tmp_path / "makers").read_text().split()
    assert len(makers) == x.npartitions
    assert str(os.getpid()) not in makers


@pytest.mark.parametrize("stderr", [False, True])
@pytest.mark.parametrize(("target", "shards"), [(0.3, 3), ([0.3, 1.0, -2.0], 2), ([0.3, 1.0], 5)])
def test_samples_give_the_local_answer(client, target, shards, stderr):
    inputs = {"target": target, "samples": 1001, "seed": 2**63 + 5, "stderr": stderr, "wrt": ("mu", "scale", "target")}
    assert_local_answer(built(noisy_model("score")), client, POINT, inputs, shards=shards)


@pytest.mark.parametrize("state", [{"x": np.arange(6.0)}, {"x": np.arange(3.0), "time": 0}])
def test_a_state_keeps_the_meaning_of_its_axis(client, state):
    """The first is of six examples, in shards as long as the sample axis. The second is of three samples."""
    inputs = {"state": state, "samples": 3, "steps": 4, "seed": 0, "wrt": ("pull", "sigma", "x")}
    assert_local_answer(built(Walk), client, {"pull": 0.7, "sigma": 0.4}, inputs)


def test_examples_that_resume_at_different_times_get_the_local_draws(client):
    inputs = {"state": {"x": np.ones(6), "time": np.arange(6)}, "samples": 3, "steps": 4, "seed": 0}
    assert_local_answer(built(Walk), client, {"pull": 0.7, "sigma": 0.4}, inputs)


def test_quadrature_counts_the_penalty_once(client):
    assert_local_answer(built(noisy_model("quadrature", False), "numpy"), client, POINT, {"target": [0.3, 1.0, -2.0]})


def test_given_noise_is_split_with_the_examples(client):
    noise = {"xi": np.random.default_rng(0).standard_normal((3, 10))}
    inputs = {"target": [0.3, 1.0, -2.0], "noise": noise, "stderr": True}
    assert_local_answer(built(noisy_model(), "numpy"), client, POINT, inputs, shards=6)


def test_without_a_seed_each_call_draws_anew(client):
    sharded = sg.to_dask(built(noisy_model(), "numpy"), client)
    assert len({sharded.gradient(POINT, target=0.0, samples=10).loss for _ in range(2)}) == 2


def test_workers_do_not_need_the_file(client, tmp_path):
    params, reals, label = problem()
    module = imported(path := sg.generate(tagger_model(False, False), tmp_path, "numpy"))
    sharded = sg.to_dask(module, client)
    path.unlink()
    inputs = as_inputs(reals, label)
    assert_same(sharded.gradient(params, **inputs).grad, module.gradient(params, **inputs).grad)


def test_mistakes_reach_the_caller(client):
    params, reals, label = problem(batch=(6,))
    gradient, label[4, 1] = sg.to_dask(tagger(), client).gradient, 9
    with pytest.raises(ValueError, match=r"label must hold .* at \(1, 1\), in the shard that starts at example 3"):
        gradient(params, **as_inputs(reals, label))
    with pytest.raises(ValueError, match="label has 5 examples"):
        gradient(params, **as_inputs(reals, label[:5]))
    x = dask.array.from_array(reals["x"])
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        gradient(params, **as_inputs(reals | {"x": x[x[:, 0, 0] > 0]}, label))
    with pytest.raises(TypeError, match="Client"):
        sg.to_dask(tagger(), None)


def test_a_worker_is_killed_in_the_middle_of_a_shard(client, tmp_path):
    params, reals, label = problem(batch=(8,))
    module, marker = tagger(), tmp_path / "victim"

    class Block:
        """The first shard to read its input says which process it is in, and waits there."""

        def __init__(self, array):
            self.array = array

        def __array__(self, dtype=None, copy=None):
            try:
                marker.symlink_to(str(os.getpid()))
            except FileExistsError:
                return self.array
            time.sleep(60)

    blocks = [dask.array.from_delayed(dask.delayed(Block)(part), part.shape, float) for part in np.split(reals["x"], 4)]
    inputs, before = as_inputs(reals, label), set(client.run(os.getpid).values())
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(assert_local_answer, module, client, params, inputs, {"x": dask.array.concatenate(blocks)})
        while not marker.is_symlink() and not call.done():
            time.sleep(0.01)
        victim = int(marker.readlink().name)
        assert victim in before and not call.done()
        os.kill(victim, signal.SIGKILL)
        call.result(timeout=40)
    client.wait_for_workers(2)
    assert victim not in client.run(os.getpid).values()
    assert_local_answer(module, client, params, inputs)


def test_integer_states_stay_integers_and_a_bad_index_raises(client):
    sharded = sg.to_dask(built(Counter, "numpy", "float32"), client)
    params, y = {"w": np.float32([1, 2, 3])}, np.ones((2, 2), np.float32)
    assert sharded.gradient(params, y=y, state={"k": [0, 2**36]}).state["k"].tolist() == [4, 2**36 + 4]
    with pytest.raises(ValueError, match="an index of w"):
        sharded.gradient(params, y=y, state={"time": 2})


def test_each_clock_has_its_own_lengths_and_time(client):
    module, lengths = built(Relay, "numpy"), {"time": [3, 0, 2, 1], "source": [1, 4, 0, 2], "audio": [2, 5, 3, 0]}
    params, inputs = examples_of(module, lengths, {"time": 3, "source": 4, "audio": 5})
    inputs |= {"lengths": lengths, "steps": {"audio": 5}, "state": {"audio": np.arange(4)}, "wrt": ["W", "sound"]}
    remote = {"lengths": lengths | {"source": dask.array.from_array(np.array(lengths["source"]), 3)}}
    assert_local_answer(module, client, params, inputs, remote)


def test_draws_resume_on_each_clock(client):
    module = built(NoisyClocks, "numpy")
    inputs = {"x": np.ones((3, 1)), "y": np.ones(2), "state": {"source": 4}, "samples": 5, "seed": 0}
    got, want = (each.gradient(module.init(N=1, seed=0), **inputs) for each in (sg.to_dask(module, client, 1), module))
    assert_same(got.grad, want.grad)


def test_shards_have_the_masks_of_a_local_call(client):
    class Thinned(sg.Model):
        w, x, h = sg.param(40), sg.series(40), sg.state(40)
        h.next = h + sg.dropout(w * x, 0.5)
        loss = sg.sum(h.next)

    module, params, x = built(Thinned, "numpy"), {"w": np.ones(40)}, np.ones((6, 3, 40))
    call = {"x": x, "state": {"time": np.arange(6)}, "per_example": True}
    for options in ({"training": True, "seed": 3}, {"training": False}):
        assert_local_answer(module, client, params, call | options, shards=3)
    sharded = sg.to_dask(module, client, 3)
    assert len(np.unique(sharded.gradient(params, **call, training=True).grad["w"], axis=0)) == 6
    for wrong, words in (({}, "training=True or"), ({"training": True, "stderr": True}, "no stderr")):
        with pytest.raises(TypeError, match=words):
            sharded.gradient(params, x=x, **wrong)


@pytest.mark.parametrize("per_example", [False, True])
def test_data_that_the_penalty_reads(client, per_example):
    class Ridge(sg.Model):
        w, centre, x = sg.param(2), sg.data(2), sg.data(2)
        loss = sg.sum((w - x * centre) ** 2)
        penalty = sg.sum((w - centre) ** 2)

    inputs = {"centre": [1, 3], "x": np.arange(14.0).reshape(7, 2), "wrt": ["w", "centre"], "per_example": per_example}
    assert_local_answer(sg.compile(Ridge, "numpy"), client, {"w": np.ones(2)}, inputs, shards=3)


@pytest.mark.parametrize("sampler", ["sobol", "antithetic"])
@pytest.mark.parametrize("stderr", [False, True])
def test_samplers_give_the_local_answer(client, sampler, stderr):
    class Step(sg.Model):
        mu, y = sg.param(), sg.data()
        loss = sg.where(sg.normal(mu + y, std=1) > 0, 1, 0)

    for y in np.zeros(2), np.arange(3.0):
        inputs = {"y": y, "samples": 512, "seed": 3, "sampler": sampler, "stderr": stderr}
        assert_local_answer(built(Step), client, {"mu": 0.0}, inputs, shards=7)


class Weighted(sg.Model):
    a, b, x = sg.param(), sg.param(), sg.data()
    z, coin = sg.normal(a * x, std=1), sg.bernoulli(logits=b)
    loss = sg.logsumexp_over_samples(b * z * coin) * sg.mean_over_samples(z**2)
    penalty = a**2


@pytest.mark.parametrize(("x", "stderr"), crossed([0.5, [0.5, -1.0], [0.5, -1.0, 2.0, 0.1]], [False, True]))
def test_reductions_over_samples_span_the_shards(client, x, stderr):
    inputs = {"x": np.array(x), "samples": 50, "seed": 2**63 + 3, "stderr": stderr, "wrt": ("a", "b", "x")}
    assert_local_answer(built(Weighted), client, {"a": 0.3, "b": 0.4}, inputs, shards=3)


def test_differences_give_the_local_answer(client):
    class Cut(sg.Model):
        strike, y = sg.param(), sg.data()
        loss = sg.where(sg.normal(y, std=1, estimator="difference") > strike, 1, 0)

    inputs = {"y": np.arange(2.0), "samples": 512, "seed": 3, "stderr": True}
    assert_local_answer(built(Cut), client, {"strike": 0.5}, inputs, shards=5)


def test_reductions_over_samples_within_substeps(client):
    class Smile(sg.Model):
        a, x, dW = sg.param(), sg.state(), sg.wiener()
        x.d = -a * x * sg.dt + dW
        loss = sg.sum_over_time(sg.mean_over_samples(x.next**2) ** 2)

    inputs = {"times": np.array([0, 0.5, 2]), "substeps": 3, "samples": 50, "seed": 2}
    assert_local_answer(built(Smile, "numpy"), client, {"a": 0.3}, inputs, shards=3)
