"""Times and substeps, with the other parts of the language and the other ways to call a module."""

import numpy as np
import pytest
from modules import built, imported
from ode_references import assert_gradient, slopes

import symgrad as sg
from symgrad.checking import check

pytestmark = pytest.mark.slow


class Decay(sg.Model):
    k, start, seen, x = sg.param(init=1, lower=0), sg.data(), sg.series(), sg.state()
    x.init, x.d = start, -k * x * sg.dt
    miss = sg.output(x.next - seen)
    loss = miss**2


class Noisy(sg.Model):
    k, x, dW = sg.param(), sg.state(), sg.wiener()
    x.init, x.d = 1, -k * x * sg.dt + dW / 10
    loss = x.final**2


TIMES = [np.array([0, 0.5, 2, 2.25]), np.array([1, 4.0]), np.array([-1, 0, 1.0])]
CALL = {
    "times": TIMES,
    "start": [1.0, 2, 3],
    "seen": [(n + 1) * np.exp(-0.6 * (t[1:] - t[0])) for n, t in enumerate(TIMES)],
}
SAMPLING = {"times": [0, 0.5, 2], "substeps": 8, "samples": 32, "seed": 1}


def test_torch_takes_times():
    torch = pytest.importorskip("torch")
    for model, call in (
        (Decay, CALL | {"tolerance": 1e-6}),
        (Noisy, SAMPLING),
        (Noisy, {"duration": [1, 2], "steps": 3, "samples": 4, "seed": 0}),
    ):
        k, module = torch.tensor(0.9, dtype=torch.float64, requires_grad=True), built(model)
        sg.to_torch(module).loss({"k": k}, **call).backward()
        assert k.grad.item() == pytest.approx(module.gradient({"k": 0.9}, **call).grad["k"], rel=1e-12)
    f, k = sg.to_torch(built(Decay)), torch.tensor(0.9, dtype=torch.float64)
    bend = torch.func.hessian(lambda k: (f({"k": k}, **CALL)["miss"] ** 2).sum())(k)
    assert bend.item() == pytest.approx(built(Decay).hessian({"k": 0.9}, **CALL).item(), rel=1e-6)
    with pytest.raises(ValueError, match="times requires a gradient"):
        f.loss({"k": k}, start=1, seen=[1.0], times=torch.tensor([0.0, 1], requires_grad=True))


def test_jax_takes_traced_and_mapped_times():
    jax = pytest.importorskip("jax")
    times, seen = np.array([[0, 1, 3.0], [0, 0.2, 0.3]]), np.array([1.0, 2])
    with jax.enable_x64():
        f = sg.to_jax(built(Decay))
        slope = jax.grad(lambda k, t: (f({"k": k}, start=1.0, seen=seen, times=t)["miss"] ** 2).sum())
        found = jax.jit(jax.vmap(slope, (None, 0)))(0.9, times)
        noisy = jax.jit(jax.grad(lambda k: sg.to_jax(built(Noisy)).loss({"k": k}, **SAMPLING)))(0.9)
    expected = built(Decay).gradient({"k": 0.9}, start=1, seen=seen, times=times, per_example=True).grad["k"]
    np.testing.assert_allclose(found, expected, rtol=1e-12)
    np.testing.assert_allclose(noisy, built(Noisy).gradient({"k": 0.9}, **SAMPLING).grad["k"], rtol=1e-12)


def test_dask_shares_out_times():
    distributed = pytest.importorskip("distributed")
    with distributed.Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        for model, call in (Decay, CALL), (Noisy, SAMPLING):
            found = sg.to_dask(built(model), client, shards=2).gradient({"k": 0.9}, **call)
            assert found.grad["k"] == pytest.approx(built(model).gradient({"k": 0.9}, **call).grad["k"], rel=1e-12)


def test_fit_and_estimate_take_times():
    module = built(Decay)
    fit = sg.fit(module, module.init(), epochs=150, batch_size=2, rate=0.02, seed=0, validation=CALL, **CALL)
    assert fit.params["k"] == pytest.approx(0.6, abs=0.02)
    assert sg.fit(built(Noisy), {"k": 1.0}, epochs=3, **SAMPLING).params["k"] > 1
    blurred = CALL | {"seen": [own * (1 + 0.01 * (-1) ** np.arange(len(own))) for own in CALL["seen"]]}
    for options in ({"residuals": "miss"}, {"covariance": "robust"}, {"tolerance": 1e-5}):
        assert sg.estimate(module, module.init(), **blurred, **options).params["k"] == pytest.approx(0.6, abs=0.01)


def test_a_generated_sde_takes_any_times_or_says_how(tmp_path):
    class General(sg.Model, times="any"):
        k, x, dW = sg.param(), sg.state(), sg.wiener()
        x.init, x.d = 1, -k * x * sg.dt + dW / 10
        loss = x.final**2

    found = imported(sg.generate(General, tmp_path)).gradient({"k": 0.9}, **SAMPLING)
    assert found.loss == built(Noisy).gradient({"k": 0.9}, **SAMPLING).loss
    with pytest.raises(TypeError, match='times="any"'):
        imported(sg.generate(Noisy, tmp_path)).gradient({"k": 0.9}, **SAMPLING)


def test_lags_integers_and_another_clock_count_steps_and_not_substeps(backend):
    class Mixed(sg.Model):
        before = sg.clock()
        w, rates, past, y = sg.param(), sg.param(2), sg.series(clock=before), sg.series()
        h, x, turn = sg.state(clock=before), sg.state(), sg.state(index=2)
        h.next, turn.next = w * h + past, (turn + 1) % 2
        x.init, x.d = h.final, (sg.lag(y) / sg.steps - rates[turn] * x) * sg.dt
        loss = x.final

    def loss(w):
        x = 2 * w + 1
        for push, rate, length in zip((0, 1, 2), (0.5, 2, 0.5), (1, 0.5, 2), strict=True):
            x = push / rate + (x - push / rate) * np.exp(-rate * length)
        return x

    call = {"past": [2, 1], "y": [3, 6, 9], "times": [0, 1, 1.5, 3.5]}
    assert_gradient(built(Mixed, backend).gradient({"w": 0.3, "rates": [0.5, 2]}, **call), loss, {"w": 0.3})


def test_a_mean_over_samples_at_the_end_of_each_step():
    class Spread(sg.Model):
        m, seen, x = sg.param(), sg.series(), sg.state()
        k = sg.normal(m, std=0.3)
        x.init, x.d = 1, -k * x * sg.dt
        loss = (sg.mean_over_samples(x.next) - seen) ** 2

    noise, times = np.array([-1, 0.2, 3]), np.array([0, 1, 2.5])

    def loss(m):
        return ((np.exp(-(m + 0.3 * noise)[:, None] * times[1:]).mean(0) - [1, 0]) ** 2).sum()

    assert_gradient(built(Spread).gradient({"m": 1}, seen=[1, 0], times=times, noise={"k": noise}), loss, {"m": 1})


def test_a_flow_on_a_surface_and_an_inner_gradient():
    class Turning(sg.Model):
        a, x = sg.param(), sg.state(2)
        x.init = [1, 0]
        x.d = sg.Surface(x, x @ x - 1).project(sg.grad(a * x[1], x)) * sg.dt
        loss = x.final[1]

    assert_gradient(built(Turning).gradient({"a": 0.7}, duration=2, steps=2), lambda a: np.tanh(2 * a), {"a": 0.7})


def test_the_score_takes_substeps_but_no_step_of_no_length():
    class Digital(sg.Model):
        m, x, dW = sg.param(), sg.state(), sg.wiener()
        x.d = m * sg.dt + dW
        loss = sg.where(x.final > 0, 1, 0)

    call = {"times": [0, 0.25, 1], "substeps": 2, "samples": 200_000, "seed": 0, "stderr": True}
    result = built(Digital).gradient({"m": 0.5}, **call)
    assert abs(result.grad["m"] - np.exp(-0.125) / np.sqrt(2 * np.pi)) < 4 * result.stderr["m"] < 0.02
    with pytest.raises(ValueError, match="merge the steps"):
        built(Digital).gradient({"m": 0.5}, **call | {"times": [0, 1, 1]})


def test_a_stack_takes_any_times_in_whole_steps():
    def stacked(scheme):
        class Stacked(sg.Model, scheme=scheme):
            k, x = sg.param(), sg.state()
            x.init, x.d = 1, -k * x * sg.dt
            loss = sg.sum(sg.stack_over_time(x.next))

        return Stacked

    module, times = built(stacked("rk4")), np.linspace(0, 1, 30) ** 2
    assert_gradient(module.gradient({"k": 1}, times=times), lambda k: np.exp(-k * times[1:]).sum(), {"k": 1})
    with pytest.raises(ValueError, match="no room for substeps"):
        module.gradient({"k": 1}, times=times, substeps=2)
    with pytest.raises(sg.ModelError, match='scheme="rk4"'):
        sg.compile(stacked("dopri5"))


def test_a_network_in_float32_with_a_switch():
    class Neural(sg.Model, dtype="float32"):
        H = sg.size()
        A, B, until, start, x = sg.param(H, 3), sg.param(3, H), sg.param(), sg.data(3), sg.state(3)
        x.init, x.d = start, sg.where(sg.time < until, B @ sg.relu(A @ x), 0) * sg.dt
        loss = sg.sum(x.final**2)

    narrow, wide, start = (
        built(Neural, "numba", "float32"),
        built(Neural, "numba", "float64"),
        np.random.default_rng(0).normal(size=(5, 3)),
    )
    params, call = narrow.init(H=70, seed=0) | {"until": 1.3}, {"start": start, "duration": 2, "steps": 1}
    found, expected = narrow.gradient(params, **call), wide.gradient(params, tolerance=1e-7, **call)
    for name in params:
        assert np.linalg.norm(found.grad[name] - expected.grad[name]) < 3e-3 * np.linalg.norm(expected.grad[name])
    moved = slopes(lambda until: wide.forward(params | {"until": until}, **call).loss, {"until": 1.3}, 1e-2)
    assert found.grad["until"] == pytest.approx(moved["until"], rel=1e-2)


@pytest.mark.parametrize("times", ["even", "any"])
def test_an_sde_with_jumps_passes_its_check(times):
    class Shocks(sg.Model, times=times, backend="numpy"):
        k, kick, x, dW = sg.param(), sg.series(), sg.state(), sg.wiener()
        x.jump, x.d = kick - x / 2, -k * x * sg.dt + dW
        loss = (x - kick) ** 2 + x * sg.dt

    assert (report := check(Shocks)).passed, report


def test_an_adaptive_path_reads_what_attention_made_of_another_clock():
    class Attentive(sg.Model):
        visits, focus, x = sg.clock(), sg.param(), sg.state()
        lab = sg.series(clock=visits)
        labs = sg.stack_over_time(lab)
        x.init = labs[-1]
        x.d = -(sg.softmax(focus * labs) @ labs) * x * sg.dt
        loss = x.final

    labs = [np.array([0.5, 2, 1]), np.array([3.0])]

    def exact(focus):
        return sum(own[-1] * np.exp(-2 * np.average(own, weights=np.exp(focus * own))) for own in labs)

    result = sg.compile(Attentive, "numpy").gradient({"focus": 0.3}, lab=labs, duration=2, steps={"time": 1})
    assert result.loss == pytest.approx(exact(0.3), rel=1e-6)
    assert result.grad["focus"] == pytest.approx((exact(0.3001) - exact(0.2999)) / 2e-4, rel=1e-5)
