"""`estimator="difference"`: its errors cover the truth at any scale, and what it cannot give is refused."""

import numpy as np
import pytest
from modules import built
from scipy.stats import norm

import symgrad as sg
from symgrad.proofs.rules.differences import differences_claim


class Digital(sg.Model):
    """A parameter moves its jump, which no other estimator takes."""

    strike, spread, cubic = sg.param(), sg.param(lower=0), sg.data()
    z = sg.normal(0, std=spread, estimator="difference")
    loss = sg.where(z > strike, 1, 0) + cubic * strike**3


class Wave(sg.Model):
    mu, C, shift = sg.param(2), sg.param(2, 2), sg.data()
    z = sg.output(sg.normal(mu, cov=C, estimator="difference"))
    loss = sg.cos(z[0] - z[1] + shift)
    penalty = sg.sum(mu**2)


class Rooted(sg.Model):
    """The mean of v stays at its start, but for the clamp."""

    start, vol = sg.param(), sg.param()
    v, dW = sg.state(), sg.wiener(estimator="difference")
    v.init = start
    v.d = vol * sg.sqrt(sg.Max(v, 0)) * dW
    loss = v.final


class Matching(sg.Model):
    spread = sg.param()
    z = sg.normal(0, std=spread, estimator="difference")
    loss = (sg.mean_over_samples(sg.where(z > 0.2, 1, 0)) - 0.1) ** 2


WAVE = {"mu": np.array([0.5, -0.2]), "C": np.array([[1, 0.3], [0.3, 0.5]])}


def wave_gradient():
    along, gap = np.array([1, -1]), WAVE["mu"] @ [1, -1] + 0.1
    damping = np.exp(-along @ WAVE["C"] @ along / 2)
    slope = -np.sin(gap) * damping
    return {
        "mu": slope * along + 2 * WAVE["mu"],
        "C": -np.cos(gap) * damping * np.outer(along, along) / 2,
        "shift": slope,
    }


def assert_covered(module, params, name, want, most, seeds=40, **options):
    """The errors are as large as they say, and under `most` of the truth."""
    runs = [module.gradient(params, wrt=name, seed=seed, stderr=True, **options) for seed in range(seeds)]
    gaps, errors = np.array([[run.grad[name] - want, run.stderr[name]] for run in runs]).T
    assert 0.55 < np.sqrt(np.mean(gaps**2) / np.mean(errors**2)) < 1.35
    assert np.mean(abs(gaps) < 2 * errors) >= 0.85 and np.median(errors) < most * abs(want)


@pytest.mark.parametrize(
    ("strike", "spread", "cubic", "most"),
    [(0.5, 1, 0, 0.04), (0, 1e-4, 0, 0.04), (500, 1000, 0, 0.04), (1e-9, 1, 1, 0.2), (3, 1, 0, 0.3)],
)
def test_errors_cover_the_slope_of_a_jump_at_any_scale(strike, spread, cubic, most):
    want = 3 * cubic * strike**2 - norm.pdf(strike / spread) / spread
    params = {"strike": strike, "spread": spread}
    assert_covered(built(Digital), params, "strike", want, most, samples=20_000, cubic=cubic)


def test_errors_count_the_bias():
    """Sobol's points leave so little noise that nearly all the error is bias."""
    params, options = {"strike": 0.5, "spread": 1}, {"samples": 2**15, "sampler": "sobol", "cubic": 0}
    assert_covered(built(Digital), params, "spread", norm.pdf(0.5) / 2, 0.03, seeds=20, **options)


@pytest.mark.slow
def test_a_loss_of_means():
    want = 10 * (norm.sf(1) - 0.1) * norm.pdf(1)
    assert_covered(built(Matching), {"spread": 0.2}, "spread", want, 0.15, seeds=20, samples=20_000)


@pytest.mark.slow
def test_a_parameter_on_its_bound_moves_one_way():
    class Floor(sg.Model):
        more = sg.param(lower=0, upper=0.5)
        z = sg.normal(0, std=1, estimator="difference")
        loss = sg.exp(more) * z**2 + 100 * sg.relu(-more) + 100 * sg.relu(more - 0.5)

    for more in 0, 1e-7, 0.5:
        assert_covered(built(Floor), {"more": more}, "more", np.exp(more), 0.04, seeds=8, samples=2000)


def test_matrices_inputs_and_a_penalty(backend):
    result = built(Wave, backend).gradient(
        WAVE, shift=0.1, wrt=["mu", "C", "shift"], samples=40_000, seed=0, stderr=True
    )
    for name, want in wave_gradient().items():
        assert (abs(result.grad[name] - want) < 4 * result.stderr[name]).all() and (result.stderr[name] < 0.01).all()


def test_a_pullback_adds_differences_to_the_slopes_of_its_outputs():
    module, options = built(Wave), {"shift": 0.1, "samples": 500, "seed": 1, "wrt": "mu"}
    pullback, own = module.vjp(WAVE, **options)[1], module.gradient(WAVE, **options).grad["mu"]
    np.testing.assert_allclose(pullback({"loss": 3, "z": np.ones((500, 2))})["mu"], 3 * own + 500)
    np.testing.assert_allclose(pullback({"z": np.ones((500, 2))})["mu"], 500)
    np.testing.assert_allclose(module.objective(WAVE, **options)(WAVE["mu"])[1], own)


def test_differences_take_the_noise_that_is_given(backend):
    noise = np.random.default_rng(0).normal(size=(300, 2))
    z = WAVE["mu"] + noise @ np.linalg.cholesky(WAVE["C"]).T
    result = built(Wave, backend).gradient(WAVE, shift=0.1, wrt="shift", noise={"normal_1": noise}, seed=0)
    np.testing.assert_allclose(result.grad["shift"], -np.sin(z @ [1, -1] + 0.1).mean(), rtol=0.02)


@pytest.mark.slow
def test_paths_that_would_swamp_the_gradient():
    class Followed(sg.Model):
        start, vol = sg.param(), sg.param()
        v, dW = sg.state(), sg.wiener()
        v.init = start
        v.d = (0.02 - v) * sg.dt + vol * sg.sqrt(sg.Max(v, 0)) * dW
        loss = v.final

    params, options = {"start": 0.04, "vol": 1}, {"duration": 1, "steps": 50, "samples": 20_000, "seed": 0}
    with pytest.raises(ValueError, match=r'(?s)swamp.*the estimator "difference"'):
        built(Followed, "numpy").gradient(params, **options)
    result = built(Rooted).gradient(params, stderr=True, **options)
    for name, want in {"start": 1, "vol": 0}.items():
        assert abs(result.grad[name] - want) < 4 * result.stderr[name] < 0.4
    resumed = built(Rooted).gradient(params, state={"v": 0.04}, wrt="v", stderr=True, **options)
    assert abs(resumed.grad["v"] - 1) < 4 * resumed.stderr["v"] < 0.4


def test_fit_descends():
    fit = sg.fit(
        built(Digital), {"strike": 0.3, "spread": 1}, wrt="strike", cubic=0, samples=2000, seed=0, epochs=10, rate=0.1
    )
    assert fit.params["strike"] > 1


def test_what_differences_cannot_give_is_refused():
    module, options = built(Wave), {"shift": 0.1, "samples": 10}
    with pytest.raises(TypeError, match="none for each example"):
        module.gradient(WAVE, per_example=True, **options)
    with pytest.raises(ValueError, match="shift has such an axis"):
        module.gradient(WAVE, shift=[0, 1], wrt="shift", samples=10)
    for call in (
        lambda: module.hessian(WAVE, **options),
        lambda: module.hvp(WAVE, WAVE, **options),
        lambda: (f := module.objective(WAVE, **options)).hessian(f.x0),
    ):
        with pytest.raises(TypeError, match="second differences"):
            call()
    with pytest.raises(ValueError, match=r"pass state\['v'\]"):
        built(Rooted).gradient({"start": 1, "vol": 1}, wrt="v", duration=1, steps=2, samples=10)
    with pytest.raises(ValueError, match="positive definite"):
        module.gradient(WAVE | {"C": -np.eye(2)}, **options)


@pytest.mark.slow
def test_limits_and_declared_slopes_are_refused():
    class Many(sg.Model):
        mu, fixed = sg.param(65), sg.param(lower=1, upper=1.0 + 2**-52)
        loss = sg.sum(sg.normal(mu, std=fixed, estimator="difference"))

    params = {"mu": np.zeros(65), "fixed": 1}
    with pytest.raises(ValueError, match="at most 64, and got 66"):
        built(Many, "numpy").gradient(params, samples=10)
    with pytest.raises(ValueError, match="cannot move fixed either way"):
        built(Many, "numpy").gradient(params, wrt="fixed", samples=10)

    class Held(sg.Model):
        mu = sg.param()
        loss = sg.normal(mu, std=1, estimator="difference") * sg.stop_gradient(mu)

    with pytest.raises(sg.ModelError, match=r"would ignore this `sg\.stop_gradient`"):
        sg.compile(Held)


def test_the_derivation_says_where_the_slopes_come_from():
    page = " ".join(str(sg.derive(Wave)).split())
    assert "central differences" in page and "assumed ∂L/∂C = difference" in page and "∂L/∂mu = difference + " in page


def test_the_modules_own_formulas_pass_the_proof():
    assert differences_claim().holds_for((built(Digital).difference_of, built(Digital).bias_of))


@pytest.mark.parametrize(("strike", "spread", "samples"), [(0.5, 1e6, 2000), (0.01, 1, 16)])
def test_a_jump_that_no_sample_crosses_still_has_an_error(strike, spread, samples):
    options = {"samples": samples, "cubic": 0, "wrt": "strike", "stderr": True}
    runs = [built(Digital).gradient({"strike": strike, "spread": spread}, seed=seed, **options) for seed in range(12)]
    errors = [run.stderr["strike"] for run in runs if run.grad["strike"] == 0]
    assert errors and 3 * min(errors) > norm.pdf(strike / spread) / spread


def test_a_scale_that_float32_cannot_resolve_is_refused():
    class Narrow(sg.Model, backend="numpy"):
        strike, spread = sg.param(), sg.data()
        loss = sg.where(sg.normal(1000, std=spread, estimator="difference") > strike, 1, 0)

    module, options = sg.compile(Narrow, dtype="float32"), {"samples": 20_000, "seed": 0}
    with pytest.raises(ValueError, match="no step short enough for strike"):
        module.gradient({"strike": 1000}, spread=0.01, **options)
    assert module.gradient({"strike": 1000}, spread=1, **options).grad["strike"] == pytest.approx(-norm.pdf(0), rel=0.1)
