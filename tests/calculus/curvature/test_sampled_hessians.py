"""`hessian` and `hvp` of sampled models are unbiased, with honest errors, or are refused."""

import re

import numpy as np
import pytest
from bending import CASES, estimated, phi
from modules import built, imported

import symgrad as sg
from symgrad.calculus.curvature import gradual, second_model, slopes
from symgrad.calculus.draws import gaussians
from symgrad.checking import check
from symgrad.ir.operations.elementwise import multiply
from symgrad.proofs.catalogue import CLAIMS
from symgrad.proofs.verify import VerificationError

QUICK = ("Wave", "Calls", "Digital", "European")
RUN = {"samples": 20_000, "seed": 0}


def slow_unless(is_quick, *values):
    return pytest.param(*values, marks=[] if is_quick else [pytest.mark.slow])


def of_two(function):
    class Two(sg.Model):
        a, b = sg.param(), sg.param()
        z = sg.normal(a, std=1)
        cost = function(a, b, z)
        loss = cost

    return sg.compile(Two, "numpy")


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        slow_unless(name in QUICK and backend == "numpy", name, backend)
        for name in CASES
        for backend in ("numpy", "numba")
    ],
)
def test_the_hessian_is_that_of_the_mean(name, backend):
    own, module = CASES[name], built(CASES[name].model, backend)
    (matrix, errors), truth = estimated(module, own, 100_000 if backend == "numba" else 40_000), own.truth()
    assert np.all(abs(matrix - truth) <= 4.5 * errors + 1e-6) and errors.max() < 0.15 * abs(truth).max()
    assert np.array_equal(matrix, matrix.T) and np.array_equal(errors, errors.T)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        slow_unless(name == "Digital" and not options, name, options)
        for name in ("Calls", "Digital", "Counts", "wide-kink", "European", "Ending", "PooledKink")
        for options in ({}, {"sampler": "sobol"}, {"sampler": "antithetic"})
        if not (options and name == "PooledKink")
    ],
)
def test_the_errors_cover_the_truth_as_often_as_they_should(name, options):
    own, is_quick = CASES[name], name == "Digital" and not options
    module, truth = built(own.model, "numpy" if is_quick else "numba"), own.truth()
    runs = np.array([estimated(module, own, 4096, seed, **options) for seed in range(30 if is_quick else 200)])
    is_random = runs[:, 1].min(0) > 1e-9
    scores = (runs[:, 0] - truth)[:, is_random] / runs[:, 1][:, is_random]
    assert 0.88 < np.mean(abs(scores) < 2) < 0.995 and 0.8 < scores.std() < 1.25
    spread = runs[:, 0].std(0) / len(runs) ** 0.5
    assert np.all(abs(runs[:, 0].mean(0) - truth) < 4.5 * spread + 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CLAIMS if name.startswith("hessian-")])
def test_proved(name):
    result = CLAIMS[name].check()
    assert result.status == "proved", result.reason


@pytest.mark.parametrize(
    ("owner", "function", "claim"),
    [
        (gradual, "motion", "steps"),
        (gradual, "score", "steps"),
        (slopes, "_score", "jump"),
        (slopes, "_score", "discrete"),
        (second_model, "_score", "kink"),
        (gaussians.Variance, "whitened", "kink"),
        (gaussians.Factor, "whitened", "kink"),
    ],
)
def test_a_doubled_formula_fails_its_proof(monkeypatch, owner, function, claim):
    plain = getattr(owner, function)
    monkeypatch.setattr(owner, function, lambda *arguments: multiply(2, plain(*arguments)))
    assert CLAIMS[f"hessian-{claim}"].check().status == "failed"


@pytest.mark.slow
def test_a_wrong_slope_fails_verification(monkeypatch):
    plain = slopes._tangents

    def doubled(*arguments):
        own = plain(*arguments)
        return own.with_results({key: multiply(2, node) for key, node in own.results.items()})

    monkeypatch.setattr(slopes, "_tangents", doubled)
    with pytest.raises(VerificationError, match="pushforward"):
        of_two(lambda a, b, z: b**3 * sg.relu(z)).hessian({"a": 0, "b": 1}, **RUN)


@pytest.mark.parametrize("name", [slow_unless(name == "Calls", name) for name in CASES])
def test_a_generated_module_stands_alone_and_names_its_rules(name, tmp_path):
    own = CASES[name]
    module = imported(sg.generate(own.model, tmp_path, "numpy"))
    assert set(re.findall(r"(hessian-\w+): proved", module.__doc__)) == own.rules
    np.testing.assert_array_equal(estimated(module, own, 256), estimated(built(own.model, "numpy"), own, 256))


def test_a_smooth_models_hessian_is_the_slope_of_its_gradient_on_the_same_draws():
    own = CASES["Wave"]
    f = built(own.model, "numpy").objective(own.params, samples=50, seed=3)
    columns = np.array([(f(f.x0 + move)[1] - f(f.x0 - move)[1]) / 2e-6 for move in 1e-6 * np.eye(3)])
    np.testing.assert_allclose(f.hessian(f.x0), columns, atol=1e-7)
    np.testing.assert_allclose(f.hvp(f.x0, [1, 2, 3]), columns @ [1, 2, 3], atol=1e-7)


def test_products_parts_and_errors_agree_with_the_matrix():
    own, vector = CASES["Calls"], {"spot": 1.0, "vol": -2.0, "r": 0.5}
    module, RUN = (
        built(own.model, "numpy"),
        {"noise": {"z": np.random.default_rng(0).normal(size=(3, 9000))}, "seed": 0},
    )
    bends, errors = module.hvp(own.params, vector, **own.inputs, **RUN, stderr=True)
    for name, want in zip(vector, own.truth() @ list(vector.values()), strict=True):
        assert abs(bends[name] - want) < 4 * errors[name] < 2
    np.testing.assert_allclose(list(module.hvp(own.params, vector, **own.inputs, **RUN).values()), list(bends.values()))
    whole = module.hessian(own.params, **own.inputs, **RUN)
    np.testing.assert_allclose(module.hessian(own.params, **own.inputs, **RUN, stderr=True)[0], whole)
    np.testing.assert_allclose(module.hessian(own.params, wrt=("r", "spot"), **own.inputs, **RUN), whole[::2, ::2])


def test_the_error_of_a_paths_gamma_hardly_grows_with_its_steps():
    own = CASES["European"]
    module, options = (
        built(own.model, "numpy"),
        {"wrt": "spot", "duration": 1, "stderr": True, "samples": 4000, "seed": 0},
    )
    (_, small), (many, large) = (module.hessian(own.params, steps=steps, **options) for steps in (2, 50))
    assert large < 1.5 * small and abs(many - 5 * phi(0.1)) < 4 * large


def test_a_model_with_no_draws_has_errors_of_0():
    class Plain(sg.Model):
        a = sg.param()
        loss = a**3

    module = built(Plain, "numpy")
    assert module.hessian({"a": 2}, stderr=True) == (12, 0)
    assert module.hvp({"a": 2}, {"a": 1}, stderr=True) == ({"a": 12}, {"a": 0})


def test_only_the_parameter_that_moves_a_kink_is_refused():
    module, params = of_two(lambda a, b, z: sg.relu(z - b)), {"a": 0, "b": 0}
    with pytest.raises(ValueError, match=r"(?s)line \d+, in `cost`.*kink of this `relu`, and `b` moves.*leave `b` out"):
        module.hessian(params, **RUN)
    assert module.hessian(params, wrt="a", **RUN) == pytest.approx(phi(0), rel=0.03)


REFUSED = {
    "a steep corner": (lambda a, b, z: sg.softplus(b * z) / b, 1e6, "sharp turn of this `softplus`"),
    "a written corner": (lambda a, b, z: sg.log(1 + sg.exp(b * z)), 1e6, "sharp turn of this `exp`"),
    "a root with no floor": (lambda a, b, z: sg.sqrt(b + z**2), 0, "kink of the `sqrt`"),
    "a root with a tiny floor": (lambda a, b, z: sg.sqrt(1 + (b * z) ** 2), 1e7, "sharp turn of this `sqrt`"),
    "a pole": (lambda a, b, z: b * (z - 1) * sg.log((z - 1) ** 2), 1, "swamp the second derivatives for a"),
    "a uniform draw": (lambda a, b, z: sg.Abs(sg.uniform(a - 1, b)), 1, "a uniform draw has no score"),
    "a chance of 0": (lambda a, b, z: b * sg.bernoulli(p=a * a), 1, "chance of 0"),
    "no variance": (lambda a, b, z: sg.relu(sg.normal(a, std=b)), 0, "no variance"),
    "a variance of 0": (lambda a, b, z: sg.normal(b, var=a * a) ** 2, 1, "a root here is at 0"),
    "a scale that passes 0": (lambda a, b, z: sg.relu(sg.normal(b * a, std=z)), 1, "comes close to 0"),
    "a hidden slope": (lambda a, b, z: sg.relu(z) * sg.stop_gradient(z + b), 1, "see through this `sg.stop_gradient`"),
    "a jump in a mean": (lambda a, b, z: b * sg.mean_over_samples(sg.sign(z)) ** 2, 1, "reduction over samples"),
}


@pytest.mark.parametrize("name", [slow_unless(name == "a steep corner", name) for name in REFUSED])
@pytest.mark.parametrize("stderr", [False, True])
def test_what_would_be_biased_is_refused(name, stderr):
    loss, b, message = REFUSED[name]
    with pytest.raises(ValueError, match=message):
        of_two(loss).hessian({"a": 0, "b": b}, wrt="a", **RUN, stderr=stderr)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "point"),
    [
        (lambda a, b: sg.sqrt(b + a * a), (0, 1)),
        (lambda a, b: sg.Abs(a - b) ** 2, (1, 1)),
        (lambda a, b: (sg.exp(a) - 1) ** 2 * b, (0, 1)),
        (sg.xlogy, (0, 2)),
        (lambda a, b: sg.log(sg.exp(a) + sg.exp(b)), (800, 800)),
        (lambda a, b: sg.where(a > 0, sg.log(a), b * b * a), (-1, 1)),
        (lambda a, b: sg.digamma(a * b), (1, 2)),
        (lambda a, b: a * a * sg.stop_gradient(a * b), (1, 2)),
        (lambda a, b: sg.surrogate(sg.sign(a), like=sg.tanh(a * b)) ** 2, (1, 2)),
    ],
)
def test_ties_tails_and_declared_slopes_are_as_without_draws(loss, point):
    params = dict(zip("ab", point, strict=True))
    want = of_two(lambda a, b, z: loss(a, b)).hessian(params)
    np.testing.assert_allclose(of_two(lambda a, b, z: loss(a, b) + z).hessian(params, samples=2), want, atol=1e-12)


@pytest.mark.slow
def test_a_scheme_with_no_density_is_named():
    class Milstein(sg.Model, scheme="milstein"):
        vol, S, dW = sg.param(), sg.state(), sg.wiener()
        S.init, S.d = 1, vol * S * dW
        loss = sg.relu(S.final - 1)

    with pytest.raises(ValueError, match='scheme="euler"'):
        built(Milstein, "numpy").hessian({"vol": 0.2}, duration=1, steps=4, **RUN)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Calls", "Ending", "Markov", "PooledKink"])
def test_check_compares_the_kernels(name):
    report = check(CASES[name].model)
    assert [own.status for own in report.comparisons if own.call.startswith("hvp")] == ["ok"] and report.passed


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Calls", "Ragged"])
def test_float32_and_threads(name):
    own, module = CASES[name], built(CASES[name].model, "numba", "float32")
    (matrix, errors), (again, _) = (estimated(module, own, 200_000, threads=threads) for threads in (1, 2))
    assert matrix.dtype == np.float32 and np.all(abs(matrix - own.truth()) < 4.5 * errors)
    np.testing.assert_allclose(again, matrix, atol=1e-3)
