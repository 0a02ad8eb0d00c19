"""Each method against PyTorch's, in NumPy and in the fused kernel, and the gradients that threads leave apart."""

import dataclasses

import numpy as np
import pytest
import torch
from modules import built, held_to

import symgrad as sg
from symgrad.fitting import run
from symgrad.fitting.fused import FusedOptimiser
from symgrad.fitting.optimiser import Optimiser
from symgrad.fitting.rules import Rule
from symgrad.fitting.slopes import Place, Slopes


class Pairs(sg.Model):
    """A table that is looked up twice, beside a matrix and a vector."""

    V, D = sg.size(), sg.size()
    E, R, c = sg.param(V, D, lower=-0.3), sg.param(80, D), sg.param(2, upper=[0.01, 9])
    a, b, y = sg.series(index=V), sg.series(index=V), sg.series()
    loss = (sg.sum(sg.tanh(R @ (E[a] + 2 * E[b + 1]))) + sg.sum(c) - y) ** 2


def pairs(seed, examples=6, words=300):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(0, words - 1, (2, examples, 4))
    return {"a": a, "b": b, "y": rng.normal(1, 1, a.shape), "lengths": rng.integers(0, 5, examples)}


BATCHES = [pairs(seed, examples) for seed, examples in enumerate([6, 6, 1, 9, 6, 2])]
START = {
    name: np.random.default_rng(0).uniform(-0.3, 0.3, shape) * (name != "c")
    for name, shape in {"E": (300, 19), "R": (80, 19), "c": 2}.items()
}
METHODS = {
    "adamw": (torch.optim.AdamW, {}),
    "adamw, decay": (torch.optim.AdamW, {"weight_decay": 0.3}),
    "adam, decay": (torch.optim.Adam, {"weight_decay": 0.3}),
    "sgd": (torch.optim.SGD, {}),
    "sgd, all": (torch.optim.SGD, {"weight_decay": 0.3, "momentum": 0.8}),
}


def by_torch(method, batches, clip=None):
    kind, options = METHODS[method]
    p = {name: torch.tensor(array, requires_grad=True) for name, array in START.items()}
    optimiser, losses = kind(p.values(), lr=0.01, **options), []
    for batch in batches:
        optimiser.zero_grad()
        read = torch.tensor(np.arange(4) < batch["lengths"][:, None])
        guess = ((p["E"][batch["a"]] + 2 * p["E"][batch["b"] + 1]) @ p["R"].T).tanh().sum(-1) + p["c"].sum()
        loss = ((guess - torch.tensor(batch["y"]))[read] ** 2).sum() / max(read.sum(), 1)
        loss.backward(inputs=[p[name] for name in batch.get("wrt", p)])
        slopes = [own.grad for own in p.values() if own.grad is not None]
        norm = sum((slope**2).sum() for slope in slopes) ** 0.5
        for slope in slopes if clip and norm > clip else ():
            slope *= clip / norm
        optimiser.step()
        losses.append(loss.item())
        with torch.no_grad():
            p["E"].clamp_(min=-0.3)
            p["c"].clamp_(max=torch.tensor([0.01, 9], dtype=torch.float64))
    return {name: own.detach().numpy() for name, own in p.items()}, losses


def assert_is_torchs(module, method, batches=BATCHES, clip=None, **options):
    options |= METHODS[method][1] | {"method": method.partition(",")[0], "rate": 0.01, "clip": clip}
    fitted, (params, losses) = (
        sg.fit(module, START, batches, progress=False, **options),
        by_torch(method, batches, clip),
    )
    np.testing.assert_allclose(fitted.losses, losses, rtol=1e-9)
    for name, array in params.items():
        np.testing.assert_allclose(fitted.params[name], array, rtol=1e-8, atol=1e-11)


@pytest.fixture
def fused(monkeypatch):
    """For any size, in many pieces, on all threads."""
    monkeypatch.setattr(run, "FUSED_FROM", {"numba": 0, "numpy": 0})
    monkeypatch.setattr("symgrad.fitting.fused._NUMBERS_IN_PIECE", 500)
    monkeypatch.setattr("symgrad.fitting.fused._NUMBERS_FOR_A_THREAD", 500)


@pytest.mark.parametrize("clip", [None, 2.0])
@pytest.mark.parametrize("method", METHODS)
def test_a_small_model_follows_pytorch(method, clip):
    assert_is_torchs(built(Pairs, "numpy"), method, clip=clip)


@pytest.mark.parametrize(("method", "clip"), [("adamw", None), ("adam, decay", 2.0), ("sgd", None), ("sgd, all", 2.0)])
def test_the_fused_update_follows_pytorch_from_the_rows_that_each_thread_touched(fused, method, clip):
    module = held_to(built(Pairs), "entries")
    module.WORK_FOR_A_THREAD = 1
    assert module.DESCRIPTION.entry_points["gradient"].lookups == {"grad:E": ()}
    assert_is_torchs(module, method, clip=clip, threads=3)
    assert_is_torchs(built(Pairs, "numpy"), method, clip=clip)


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_parameter_that_wrt_leaves_out_neither_decays_nor_counts_the_update(request, is_fused):
    if is_fused:
        request.getfixturevalue("fused")
    wanted = [("R",), ("E", "c"), ("E", "R", "c"), ("c",), ("E", "R", "c"), ("R", "E")]
    batches = [batch | {"wrt": wrt} for batch, wrt in zip(BATCHES, wanted, strict=True)]
    assert_is_torchs(held_to(built(Pairs), "entries"), "adamw, decay", batches)


def test_the_fused_update_still_checks_indices_and_slopes(fused):
    module, batch = held_to(built(Pairs), "entries"), pairs(0) | {"lengths": [4] * 6}
    with pytest.raises(ValueError, match="range"):
        sg.fit(module, START, [batch | {"b": np.full((6, 4), 299)}], progress=False)
    # The loss is finite, and its slope in E is 0 times infinity.
    infinite = START | {"R": np.where(np.arange(19) == 0, np.inf, START["R"])}
    with pytest.raises(FloatingPointError, match="gradient is not finite at update 1"):
        sg.fit(module, infinite, [batch], method="adamw", progress=False)


def test_a_fused_run_resumes_to_the_same_bits(fused):
    module, options = held_to(built(Pairs), "entries"), {"method": "adamw", "progress": False}
    resumed = sg.fit(module, None, BATCHES, resume=sg.fit(module, START, BATCHES, updates=3, **options), **options)
    np.testing.assert_equal(resumed.params, sg.fit(module, START, BATCHES, **options).params)


@pytest.mark.parametrize("kind", [Optimiser, FusedOptimiser])
def test_moments_that_decay_go_to_zero_and_not_to_subnormal_numbers(kind):
    model = built(Pairs, "numpy").DESCRIPTION
    optimiser, tiny = kind(model, {"R": np.ones(40)}, Rule("adamw", 0.1, 0.01, 0, np.inf)), np.finfo(float).tiny
    optimiser.totals["R"][:], optimiser.squares["R"][:] = tiny * 2.0 ** np.arange(20, 60), tiny * 1000
    for _ in range(400):
        optimiser.step(Slopes(np.zeros(40), (Place("R", 0, 0),)), 1, 0.1, 1)
        assert not ((optimiser.totals["R"] > 0) & (optimiser.totals["R"] < tiny)).any()
    assert not optimiser.totals["R"].any() and not optimiser.squares["R"].any()


class Words(sg.Model):
    """Inputs name all the rows that are read of both tables."""

    V, D = sg.size(), sg.size()
    E, F, w = sg.param(V, D, upper=0.25), sg.param(V, 70), sg.param(D)
    word, pair = sg.series(index=V), sg.series(2, index=V)
    loss = (w @ sg.tanh(E[word] + sg.lag(E[pair[0]])) + sg.sum(sg.tanh(F[pair])) - 1) ** 2


def words(seed):
    rng = np.random.default_rng(seed)
    lengths, (word, *pair) = rng.integers(0, 5, 3), rng.zipf(1.3, (3, 3, 4)) % 60
    word[np.arange(4) >= lengths[:, None]] = (-7, 10**6)[seed % 2]
    return {"word": word, "pair": np.stack(pair, -1), "lengths": lengths}


@pytest.mark.parametrize(
    "options",
    [
        {"method": "adamw", "weight_decay": 0.3},
        pytest.param({"method": "sgd", "momentum": 0.8, "weight_decay": 0.3, "clip": 1}, marks=pytest.mark.slow),
        pytest.param({"method": "rmsprop"}, marks=pytest.mark.slow),
    ],
    ids=lambda options: options["method"],
)
def test_rows_that_are_left_behind_catch_up_to_the_bits_of_a_dense_update(fused, monkeypatch, options):
    module = held_to(built(Words), "entries")
    module.WORK_FOR_A_THREAD = 1
    assert module.DESCRIPTION.entry_points["gradient"].lookups == {"grad:E": ("word", "pair"), "grad:F": ("pair",)}
    batches = [
        words(seed) | ({"wrt": [("w",), ("F",), ("E", "w")][seed % 3]} if seed > 20 else {}) for seed in range(27)
    ]
    options = options | {"rate": lambda done: 0.05 * (1 - done), "seed": 0, "threads": 2, "progress": False}
    monkeypatch.setattr("symgrad.fitting.fused._LONGEST_HISTORY", 8)
    missed, update = [], FusedOptimiser.update
    monkeypatch.setattr(FusedOptimiser, "update", lambda own, *rest: missed.append(own.missed) or update(own, *rest))

    def fits():
        kept, start = [], module.init(V=60, D=45, seed=0)
        kept.append(sg.fit(module, start, batches, updates=20, **options))
        kept.append(sg.fit(module, start, batches[:5], epochs=2, callback=kept.append, **options))
        kept.append(sg.fit(module, start, batches, epochs=2, validation=words(99), patience=2, **options))
        return list(map(dataclasses.asdict, kept))

    dense = fits()
    assert not any(missed)
    monkeypatch.setattr("symgrad.fitting.fused._FEWEST_IN_TABLE", 0)
    np.testing.assert_equal(fits(), dense)
    assert max(missed) == 8


def test_the_fused_update_of_a_sampled_model_takes_the_mean_over_samples(request):
    class Shaken(sg.Model):
        V, D = sg.size(), sg.size()
        E, word, h = sg.param(V, D), sg.series(index=V), sg.state(D)
        shaken = sg.normal(E[word], std=0.3, per_step=True)
        h.next = sg.tanh(h + shaken)
        loss = sg.sum((h.next - 1) ** 2)

    module, batches = held_to(built(Shaken), "entries"), [{"word": pairs(seed)["a"]} for seed in range(3)]
    module.WORK_FOR_A_THREAD = 1
    options = {"method": "sgd", "rate": 0.5, "samples": 3, "seed": 0, "carry_state": True, "progress": False}
    plain = sg.fit(module, {"E": START["E"]}, batches, threads=2, **options)
    request.getfixturevalue("fused")
    found = sg.fit(module, {"E": START["E"]}, batches, threads=2, **options)
    np.testing.assert_allclose(found.params["E"], plain.params["E"], rtol=1e-12)
    np.testing.assert_allclose(found.losses, plain.losses, rtol=1e-12)
