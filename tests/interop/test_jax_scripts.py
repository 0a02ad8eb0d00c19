"""Under `jit` a call runs as machine code alone, and gives the bits that the module's Python does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from interop.cases import Decay, Walk, as_inputs, assert_same, mixed, problem, tagger
from modules import built, imported, printed

import symgrad as sg
from symgrad.interop import jax_lowering

SLOW = pytest.mark.slow


class Seasons(sg.Model):
    """Its effects are looked up by an input and by a computed index, and one output is an integer."""

    rate, effect = sg.param(), sg.param(3)
    y, kind, skip = sg.series(), sg.series(index=3), sg.data(index=5)
    h = sg.state()
    h.next = rate * h + effect[kind] + effect[skip + 0 * kind] * y
    loss = (h.next - y) ** 2
    path, large = sg.output(h.next), sg.output(skip % 4 * 2**30)


PARAMS = {"rate": np.float32(0.5), "effect": np.float32([0.1, -0.2, 0.3])}
INPUTS = {"y": np.arange(12).reshape(3, 4), "kind": np.arange(12).reshape(3, 4) % 3, "skip": np.array([0, 1, 1])}


@pytest.fixture
def in_python(monkeypatch):
    """The results of each call that a script left to Python."""
    calls, evaluate = [], jax_lowering.evaluate
    monkeypatch.setattr(
        jax_lowering, "evaluate", lambda call, *rest: calls.append(call.results) or evaluate(call, *rest)
    )
    return calls


def assert_scripted(function, *arguments, calls=None, tolerance=0):
    """Eager calls go through the module's Python."""
    arguments = jax.tree.map(jnp.asarray, arguments)
    compiled = jax.jit(function).lower(*arguments).compile()
    assert "callback" not in compiled.as_text()
    assert calls in (None, compiled.as_text().count('custom_call_target="symgrad"'))
    assert_same(compiled(*arguments), function(*arguments), tolerance)


@pytest.fixture(scope="module")
def f():
    return sg.to_jax(built(Seasons, dtype="float32"))


def gradient(f):
    return jax.value_and_grad(lambda params, inputs: f.loss(params, **inputs))


def test_lengths_with_any_padding(f, in_python):
    kind = np.where(np.arange(4) < (lengths := np.array([2, 4, 2]))[:, None], INPUTS["kind"], -1)
    assert_scripted(gradient(f), PARAMS, INPUTS | {"kind": kind.astype(np.int8), "lengths": lengths}, calls=1)
    assert not in_python
    assert_scripted(gradient(f), PARAMS, INPUTS | {"lengths": np.array([2, 0, 3])})
    assert len(in_python) == 1


@pytest.mark.parametrize(
    "wrong",
    [
        {"kind": INPUTS["kind"] + 1},
        {"kind": -INPUTS["kind"]},
        {"skip": np.array([0, 3, 1])},
        {"lengths": np.array([4, 5, 4])},
        {"y": INPUTS["y"] + 2**24},
    ],
)
def test_errors_in_values_have_the_modules_message(f, wrong):
    inputs = INPUTS | {"lengths": np.array([4, 4, 4])} | wrong
    with pytest.raises(ValueError) as direct:
        f.module.gradient(PARAMS, **inputs)
    with pytest.raises(jax.errors.JaxRuntimeError) as jitted:
        jax.block_until_ready(jax.jit(gradient(f))(PARAMS, inputs))
    assert str(direct.value) in str(jitted.value)


def test_a_resumed_state_and_integers_that_do_not_fit(f, in_python):
    def stream(params, inputs):
        return f.with_state(params, **inputs, state=f.with_state(params, **inputs)[1])

    assert_scripted(stream, PARAMS, INPUTS)
    assert not in_python
    with pytest.raises(jax.errors.JaxRuntimeError, match="large has integers beyond int32"):
        jax.block_until_ready(jax.jit(stream)(PARAMS, INPUTS | {"skip": np.array([0, 2, 1])}))


def test_the_values_and_the_pullback_share_one_pass(in_python):
    f = sg.to_jax(built(Decay, dtype="float32"))
    slopes = jax.value_and_grad(lambda *own: (f(own[0], start=own[1], steps=4)["path"] ** 2).sum(), (0, 1))
    assert_scripted(slopes, {"rate": 0.5}, np.float32([1, 2]), calls=2)
    assert not in_python


def test_draws_follow_the_seed(in_python):
    f = sg.to_jax(built(Walk, dtype="float32"))
    slopes = jax.value_and_grad(lambda params, key: f.loss(params, seed=key, samples=7, steps=3))
    for seed in 0, 1:
        assert_scripted(slopes, {"pull": 0.5, "sigma": 0.3}, jax.random.PRNGKey(seed), calls=1)
    assert not in_python


def test_brief_shares_run_in_turn(in_python):
    module = imported(built(Seasons, dtype="float32").__file__)
    module.WORK_FOR_A_THREAD, rng = 1, np.random.default_rng(0)
    inputs = {"y": rng.random((70, 4), np.float32), "kind": rng.integers(3, size=(70, 4)), "skip": np.arange(70) % 2}
    f = sg.to_jax(module)
    slopes = jax.value_and_grad(lambda params, inputs: f.loss(params, threads=3, **inputs))
    try:
        assert_scripted(slopes, PARAMS, inputs | {"lengths": rng.integers(1, 5, 70)}, calls=1)
    finally:
        sg.to_jax(built(Seasons, dtype="float32"))
    assert not in_python


def test_a_call_that_is_worth_threads_keeps_them():
    f = sg.to_jax(built(Walk, dtype="float32"))
    loss = jax.jit(lambda params: f.loss(params, seed=0, samples=10**5, steps=100, threads=2))
    assert "callback" in loss.lower({"pull": 0.5, "sigma": 0.3}).as_text()


def mean_loss(f, weights=1.0):
    return jax.grad(lambda *own: (jax.vmap(f, (None, 0, 0))(*own)["loss"] * weights).mean(), (0, 1))


def slopes(f, keys=("y", "loss")):
    return jax.value_and_grad(lambda *own: mixed(f(*own), keys), (0, 1))


def ensemble(f):
    def run(params, *rest):
        members = jax.tree.map(lambda own: jnp.stack([own, own / 2]), params)
        return slopes(jax.vmap(f, (0, None, None)), ["loss"])(members, *rest)

    return run


TRANSFORMS = {
    "outputs": slopes,
    "vmap of grad": lambda f: jax.vmap(slopes(f, ["loss"]), (None, 0, 0)),
    "grad of vmap": lambda f: slopes(jax.vmap(f, (None, 0, 0)), ["y", "last"]),
    "equal weights": mean_loss,
    "unequal weights": lambda f: mean_loss(f, jnp.arange(3.0)),
    "ensemble": ensemble,
    "jacrev": lambda f: jax.jacrev(lambda *own: f(*own)["last"]),
    "jacfwd": lambda f: jax.jacfwd(lambda *own: f(*own)["y"], (0, 1)),
    "hessian of the loss": lambda f: jax.hessian(lambda *own: 2 * f(*own)["loss"]),
    "hessian": lambda f: jax.hessian(lambda *own: mixed(f(*own), ["y"])),
}


@SLOW
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_agree_with_the_numpy_back_end(name, in_python):
    def transformed(backend):
        f = sg.to_jax(tagger(penalised=False, backend=backend))
        return jax.jit(TRANSFORMS[name](lambda p, reals, label: f(p, **as_inputs(reals, label))))

    with jax.enable_x64(True):
        compiled = transformed("numba").lower(*(arguments := problem(steps=2, H=3))).compile()
        assert "callback" not in compiled.as_text()
        assert_same(compiled(*arguments), transformed("numpy")(*arguments))
    assert not in_python


@SLOW
def test_mapped_float32_sums_and_a_shared_input(in_python):
    f = sg.to_jax(built(Decay, dtype="float32"))

    def total(rate):
        return jax.vmap(lambda start: f({"rate": rate}, start=start, steps=1)["path"])(jnp.full((3000, 1), 0.1)).sum()

    assert jax.jit(jax.grad(total))(1.0) == pytest.approx(300, 1e-6)
    assert_scripted(jax.grad(lambda start: f.loss({"rate": 0.5}, start=start, steps=3, lengths=jnp.array([3, 1]))), 2.0)
    assert not in_python


class Dropped(sg.Model):
    w, x = sg.param(3), sg.series(3)
    y = sg.output(sg.dropout(w * x, 0.5))
    loss = sg.sum(y**2)


class Drift(sg.Model):
    pull, sigma = sg.param(), sg.param()
    x, dW = sg.state(), sg.wiener()
    x.d = pull * (1 - x) * sg.dt + sigma * dW
    end = sg.output(x.final)
    loss = x.final**2


class Rotated(sg.Model):
    w, y = sg.param(3), sg.series()
    k = sg.state(index=3)
    k.next = (k + 1) % 3
    place = sg.output((k + sg.time) % 3)
    loss = y * w[place] ** 2


W = {"w": np.arange(1.0, 4)}
PATHS = {"samples": 5, "steps": 3, "duration": 0.7, "seed": 2**63 + 2**31}
STARTS = {"k": np.array([1, 2]), "time": np.array([5, 7])}


@SLOW
@pytest.mark.parametrize(
    ("model", "params", "inputs", "key"),
    [
        (Dropped, W, {"x": np.ones((2, 4, 3)), "training": True, "seed": 3}, "y"),
        (Dropped, W, {"x": np.ones((2, 4, 3)), "training": False, "lengths": [1, 3]}, "loss"),
        (Drift, {"pull": 0.5, "sigma": 0.3}, PATHS, "loss"),
        (Drift, {"pull": 0.5, "sigma": 0.3}, PATHS, "end"),
        (Rotated, W, {"y": np.ones((2, 4)), "state": STARTS, "lengths": [3, 4]}, "loss"),
    ],
)
def test_dropout_paths_and_clocks(model, params, inputs, key, in_python):
    f = sg.to_jax(built(model))

    def squares(params):
        values, state = f.with_state(params, **inputs)
        return values[key].sum() if key == "loss" else (values[key] ** 2).sum(), (values, state)

    with jax.enable_x64(True):
        assert_scripted(jax.grad(squares, has_aux=True), params, tolerance=1e-13)
    assert not in_python


@SLOW
def test_stored_programs_and_an_exit_in_the_middle_of_one(tmp_path):
    program = """
        import pathlib, sys, jax, symgrad as sg

        class Bowl(sg.Model, dtype="float32"):
            a = sg.param()
            loss = a**2

        f, stored = sg.to_jax(sg.compile(Bowl)), pathlib.Path(sys.argv[1])
        slope = jax.grad(lambda a: f.loss({"a": a}))
        text = jax.jit(slope).lower(3.0).as_text()
        print(jax.jit(slope)(3.0), stored.exists() and stored.read_text() == text)
        stored.write_text(text)
        jax.jit(lambda a: jax.lax.fori_loop(0, 10**6, lambda _, a: a - slope(a) / 4, a))(1.0)
    """
    assert [printed(program, tmp_path / "text") for _ in range(2)] == ["6.0 False\n", "6.0 True\n"]
