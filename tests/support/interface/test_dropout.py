"""`sg.dropout`: which masks a call gets, and that every function of a module sees the same ones."""

import numpy as np
import pytest
from expectations import assert_agrees
from modules import built, held_to, imported

import symgrad as sg
from symgrad.checking import check
from symgrad.checking.masks import mask_statistics, showing_masks

RATE = 0.25


class Leaky(sg.Model):
    """The outputs show the factors that the recurrence gets."""

    H = sg.size()
    w, x, h = sg.param(H), sg.series(H), sg.state(H)
    fresh, held = sg.output(sg.dropout(sg.ones(H), RATE, per_step=True)), sg.output(sg.dropout(sg.ones(H), RATE))
    h.next = held * h / 2 + fresh * w * x
    loss = sg.sum(h.next**2)


X, PARAMS = np.random.default_rng(0).normal(size=(37, 21, 11)), {"w": np.linspace(0.5, 1.5, 11)}
LENGTHS = np.arange(37) * 5 % 22


def squares(outputs, lengths=None):
    """For each example and entry, the loss over w²."""
    h, total = 0, 0
    for t in range(X.shape[1]):
        h = outputs["held"] * h / 2 + outputs["fresh"][:, t] * X[:, t]
        total = total + h**2 * (1 if lengths is None else (t < lengths)[:, None])
    return total


def test_the_masks_are_independent():
    for what, error, allowed in mask_statistics(built(showing_masks(), "numpy"), "float64"):
        assert error <= allowed, what


@pytest.mark.parametrize("lengths", [None, LENGTHS], ids=["whole", "ragged"])
def test_every_function_sees_the_masks_of_its_seed(lengths):
    module, w, call = built(Leaky, "numpy"), PARAMS["w"], {"x": X, "training": True, "seed": 5}
    outputs = module.forward(PARAMS, **call).outputs
    assert outputs["held"].shape == (37, 11) and set(outputs["fresh"].round(9).flat) == {0, round(4 / 3, 9)}
    own, call = squares(outputs, lengths), call | {"lengths": lengths}
    result, forward = module.gradient(PARAMS, **call), module.forward(PARAMS, **call)
    np.testing.assert_allclose([result.loss, forward.loss], own.sum(0) @ w**2)
    np.testing.assert_allclose(result.grad["w"], 2 * w * own.sum(0))
    np.testing.assert_allclose(result.state["h"], forward.state["h"])
    np.testing.assert_allclose(module.gradient(PARAMS, **call, per_example=True).grad["w"], 2 * w * own)
    np.testing.assert_allclose(module.hessian(PARAMS, **call), np.diag(2 * own.sum(0)))
    np.testing.assert_allclose(module.objective(PARAMS, **call)(2 * w)[1], 4 * w * own.sum(0))


def test_without_a_seed_each_call_has_new_masks_and_keeps_them():
    module = built(Leaky, "numpy")
    (result, pullback), f = module.vjp(PARAMS, x=X, training=True), module.objective(PARAMS, x=X, training=True)
    for cotangents in ({"loss": 1.0}, {"loss": 1.0, "held": np.ones((37, 11))}):
        np.testing.assert_allclose(pullback(cotangents)["w"], 2 * PARAMS["w"] * squares(result.outputs).sum(0))
    assert f(f.x0)[0] == f(f.x0)[0] != pytest.approx(result.loss)


def test_a_call_that_resumes_has_new_masks():
    module, call = built(Leaky, "numpy"), {"x": X, "training": True, "seed": 0}
    state = module.gradient(PARAMS, **call).state
    first, second = (module.forward(PARAMS, **call, state=start).outputs["fresh"] for start in (None, state))
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.05


def test_blocks_and_padding_leave_the_masks_as_they_are():
    module, call = imported(built(Leaky, "numpy").__file__), {"training": True, "seed": 5}
    usual, partition = built(Leaky, "numpy").forward(PARAMS, x=X, **call).outputs, module.partition
    module.partition = lambda *arguments: partition(*arguments)._replace(rows=4, steps=8, is_narrow=True)
    part = module.forward(PARAMS, x=X[:9, :13], **call).outputs
    assert np.array_equal(part["fresh"], usual["fresh"][:9, :13]) and np.array_equal(part["held"], usual["held"][:9])


@pytest.mark.parametrize("layout", ["entries", *(pytest.param(x, marks=pytest.mark.slow) for x in ("rows", "steps"))])
def test_each_layout_has_the_same_masks(layout):
    module, call = built(Leaky), {"x": X, "training": True, "seed": 5}
    own = squares(held_to(module, "entries").forward(PARAMS, **call).outputs, LENGTHS)
    module = held_to(module, layout)
    for threads in (1, 3):
        result = module.gradient(PARAMS, **call, lengths=LENGTHS, threads=threads)
        np.testing.assert_allclose(result.grad["w"], 2 * PARAMS["w"] * own.sum(0))
    plain = squares({"held": 1, "fresh": np.ones(X.shape)}, LENGTHS)
    result = module.gradient(PARAMS, x=X, lengths=LENGTHS, training=False)
    np.testing.assert_allclose(result.grad["w"], 2 * PARAMS["w"] * plain.sum(0))


@pytest.mark.parametrize("given", [{}, {"training": None}, {"training": "False"}, {"training": 1}])
def test_a_call_must_say_whether_it_trains(given):
    with pytest.raises(TypeError, match="needs training=True or training=False"):
        built(Leaky, "numpy").gradient(PARAMS, x=X, **given)


@pytest.mark.parametrize("option", ["samples", "stderr"])
def test_masks_are_no_samples(option):
    with pytest.raises(TypeError, match=option):
        built(Leaky, "numpy").gradient(PARAMS, x=X, training=True, **{option: 2})


class Rates(sg.Model):
    w, p = sg.param(200), sg.data()
    none, everything, given = sg.output(sg.dropout(w, 0)), sg.output(sg.dropout(w, 1)), sg.output(sg.dropout(w, p))
    loss = sg.sum(none + everything + given)


def test_rates_of_0_and_1_and_from_inputs():
    module, params, p = built(Rates, "numpy"), {"w": np.full(200, 3.0)}, [0, 0.5, 1]
    outputs = module.forward(params, p=p, training=True, seed=0).outputs
    assert (outputs["none"] == 3).all() and not outputs["everything"].any()
    assert list(map(set, outputs["given"])) == [{3}, {0, 6}, {0}]
    slopes = module.gradient(params, p=p, training=True, seed=0).grad["w"]
    np.testing.assert_allclose(slopes, 3 + outputs["given"].sum(0) / 3)
    assert all((y == 3).all() for y in module.forward(params, p=p, training=False).outputs.values())
    assert "No point was found" not in module.__doc__


@pytest.mark.parametrize("p", [-0.1, 1.5, np.nan])
def test_a_rate_is_a_probability(p):
    with pytest.raises(ValueError, match="not between 0 and 1"):
        built(Rates, "numpy").forward({"w": np.ones(200)}, p=[0.5, p], training=True)
    with pytest.raises(sg.ModelError, match="from 0 to 1"):

        class Fixed(sg.Model):
            w = sg.param(2)
            loss = sg.sum(sg.dropout(w, [0.5, p] if p > 0 else p))


def test_a_rate_is_not_learnt():
    with pytest.raises(ValueError, match="`p` moves this rate"):
        built(Rates, "numpy").gradient({"w": np.ones(200)}, p=0.5, training=True, wrt="p")
    with pytest.raises(sg.ModelError, match="parameter `a`, and a rate cannot be learnt"):

        class Learnt(sg.Model):
            a, x, p = sg.param(), sg.series(), sg.state()
            p.next = sg.sigmoid(a + p)
            loss = sg.dropout(x, p)


def test_only_a_model_with_dropout_reserves_the_name():
    class Plain(sg.Model):
        a, training = sg.param(), sg.data()
        loss = a * training

    assert built(Plain, "numpy").forward({"a": 2}, training=3).loss == 6
    with pytest.raises(sg.ModelError, match="`training` has a meaning of its own"):

        class Taken(sg.Model):
            a, training = sg.param(), sg.data()
            loss = sg.dropout(a, 0.5) * training


def test_each_call_of_a_layer_has_its_own_mask():
    class Thinned(sg.Layer):
        def __call__(self, x):
            return sg.dropout(x, 0.5)

    class Deep(sg.Model):
        x, thin = sg.data(4000), Thinned()
        y = x
        for _ in range(3):
            y = thin(y)
        kept = sg.output(y)

    kept = built(Deep, "numpy").forward({}, x=np.ones(4000), training=True, seed=0).outputs["kept"]
    assert set(kept) == {0, 8} and kept.mean() == pytest.approx(1, abs=0.2)
    assert "mask_thin.dropout_3" in str(sg.derive(Deep))


class Attending(sg.Model):
    """Masks on a second clock, along a stack, and along a stack at each step of the first."""

    source = sg.clock()
    w, word, query = sg.param(), sg.series(clock=source), sg.series()
    read = sg.output(sg.dropout(word, 0.5))
    memory = sg.output(sg.dropout(sg.stack_over_time(w * word), 0.5))
    pairs = sg.output(sg.dropout(sg.stack_over_time(word) * query, 0.5))
    loss = sg.sum_over_time(pairs @ memory) + w * sg.sum_over_time(read)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.slow)])
def test_masks_on_clocks_and_along_stacks(backend):
    module, call = built(Attending, backend), {"training": True, "seed": 0}
    whole = module.forward({"w": 1}, word=np.ones((5, 45)), query=np.ones((5, 9)), **call).outputs
    assert all(y.std(axis).mean() > 0.7 for y in whole.values() for axis in range(y.ndim))
    words, queries = np.array([38, 3, 17, 1, 20]), np.array([2, 7, 7, 4, 1])
    call |= {"word": np.ones((5, 38)), "query": np.ones((5, 7)), "lengths": {"source": words, "time": queries}}
    is_word, is_query = np.arange(38) < words[:, None], np.arange(7) < queries[:, None]
    part = module.forward({"w": 1}, **call).outputs
    assert all(np.array_equal(part[name], whole[name][:, :38] * is_word) for name in ("read", "memory"))
    assert np.array_equal(part["pairs"], whole["pairs"][:, :7, :38] * is_word[:, None] * is_query[..., None])
    slope = np.einsum("nts,ns", part["pairs"], part["memory"]).sum() + part["read"].sum()
    assert module.gradient({"w": 1}, **call).grad["w"] == pytest.approx(slope)


def noisy(estimator):
    class Noisy(sg.Model):
        mu, x = sg.param(), sg.data()
        factor = sg.output(sg.dropout(x, 0.5))
        xi = sg.normal(mu, std=1, estimator=estimator)
        loss = sg.cos(factor * xi)

    return Noisy


@pytest.mark.parametrize(
    "estimator", ["score", *(pytest.param(x, marks=pytest.mark.slow) for x in ("reparam", "price"))]
)
def test_each_sample_has_its_own_mask(estimator):
    module, call = built(noisy(estimator), "numpy"), {"x": 0.5, "training": True, "samples": 40_000, "seed": 0}
    want = {"loss": (1 + np.cos(0.7) / np.exp(0.5)) / 2, "mu": -np.sin(0.7) / np.exp(0.5) / 2}
    assert_agrees(module.gradient({"mu": 0.7}, **call, stderr=True), want)
    assert module.forward({"mu": 0.7}, **call).outputs["factor"].shape == (40_000,)


@pytest.mark.parametrize("estimator", [pytest.param("exact", marks=pytest.mark.slow), "quadrature"])
def test_a_draw_is_integrated_at_fixed_masks(estimator):
    module, call = built(noisy(estimator), "numpy"), {"x": np.full(20, 0.5), "training": True, "seed": 0}
    factors = module.forward({"mu": 0.7}, **call).outputs["factor"]
    assert set(factors.round(6)) == {0, 1}
    assert module.gradient({"mu": 0.7}, **call).grad["mu"] == pytest.approx(-factors.sum() * np.sin(0.7) / np.exp(0.5))


class Drifting(sg.Model):
    a, x, dW = sg.param(), sg.state(), sg.wiener()
    x.d = sg.dropout(a, 0.5, per_step=True) * sg.dt + dW
    loss = x.final**2


def test_in_an_sde():
    call = {"duration": 1, "steps": 4, "samples": 40_000, "seed": 0, "stderr": True}
    module = built(Drifting, "numpy")
    assert_agrees(module.gradient({"a": 2}, **call, training=True), {"loss": 4 * 1.25 + 1, "a": 4 * 1.25})
    assert_agrees(module.gradient({"a": 2}, **call, training=False), {"loss": 5, "a": 4})


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("model", [Leaky, Drifting, noisy("quadrature"), Attending], ids=lambda model: model.__name__)
def test_check_passes(model, backend):
    report = check(model, backend)
    assert report.passed and "training=False" in str(report) and "masks" in str(report), report
