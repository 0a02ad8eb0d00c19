"""`symgrad check` passes right modules, and catches corrupted ones."""

import types

import numpy as np
import pytest
from proofs.test_domains import DOMAINS, written
from random_models import model_of
from sampled_cases import crossed

import symgrad as sg
from symgrad import checking, cli
from symgrad.checking import Checker, Report, check, compare
from symgrad.codegen.files import load_text
from symgrad.generation import source_text
from symgrad.models.garch import Garch
from symgrad.models.kalman import Kalman
from symgrad.models.rnn import RNN


@pytest.mark.parametrize(("model", "dtype"), crossed([RNN, Garch, Kalman], ["float64", "float32"]))
def test_bundled_models_pass_every_call_within_a_tight_tolerance(model, dtype):
    report = check(model, "numpy", dtype)
    assert report.passed, report
    assert {comparison.status for comparison in report.comparisons} == {"ok"}
    assert max(comparison.tolerance for comparison in report.comparisons) < 1e5 * np.finfo(dtype).eps
    for word in ("forward", "wrt=all", "per_example", "vjp", "hessian", "lengths=", "state="):
        assert word in str(report)


@pytest.mark.parametrize(
    "body",
    [
        "a = sg.param(3); loss = sg.sum(a**3)",
        "a = sg.param(); h = sg.state(); h.init = a; h.next = a * h; loss = h",
        "x = sg.data(2); y = sg.output(sg.exp(x))",
        "a = sg.param(); x = sg.series(); loss = (1e4 + a * x) ** 2 - (1e4 + x) ** 2",
        "a = sg.param(); x = sg.series(); loss = sg.exp(200 * a * x)",
    ],
    ids=["no inputs", "no series", "no parameters", "ill conditioned", "overflowing"],
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_unusual_models_pass(body, dtype):
    report = check(model_of(body.split("; ")), "numpy", dtype)
    assert report.passed, report


DRAWS = {
    "var": "m = sg.param(); v = sg.param(); xi = sg.normal(m, var=v, {}); loss = xi**2; twice = sg.output(2 * m)",
    "cov": "m = sg.param(2); C = sg.param(2, 2); x = sg.data(2); xi = sg.normal(m, cov=C, {}); loss = sg.cos(x @ xi)",
}


@pytest.mark.parametrize(("scale", "estimator"), crossed(DRAWS, ["reparam", "price", "score", "exact", "quadrature"]))
def test_models_with_draws_are_checked_at_given_noise(scale, estimator):
    report = check(model_of(DRAWS[scale].format(f"estimator={estimator!r}").split("; ")), "numpy")
    assert {comparison.status for comparison in report.comparisons} == {"ok"}, report
    assert "gradient, wrt=all" in str(report)


@pytest.mark.parametrize("law", ["a * h, std=0.5", "0, std=a, per_step=True, estimator='price'"])
def test_a_draw_at_each_step(law):
    body = f"a = sg.param(); x = sg.series(); h = sg.state(); xi = sg.normal({law}); h.next = sg.sin(xi + x + h)"
    report = check(model_of([*body.split("; "), "y = sg.output(h.next)", "loss = y**2"]), "numpy")
    assert {comparison.status for comparison in report.comparisons} == {"ok"}, report


@pytest.mark.parametrize("estimator", ["score", "quadrature"])
def test_a_corrupted_derivative_of_an_estimator_fails(estimator):
    body = ["m, v = sg.param(), sg.param()", f"xi = sg.normal(m, var=v, estimator={estimator!r})", "loss = sg.sign(xi)"]
    text = source_text(model := model_of(body), "numpy")
    start = text.index("def gradient_")
    corrupted = load_text(text[:start] + text[start:].replace("np.sign(", "np.tanh(", 1), "corrupted")
    comparisons = compare(corrupted, Checker(model.__specification__, "float64"))
    assert {c.call.partition(",")[0] for c in comparisons if c.status == "FAILED"} == {"gradient", "objective"}


def test_what_is_skipped_says_why():
    large = check(model_of(["a = sg.param(2001)", "loss = sg.sum(a**3)"]), "numpy")
    assert "skipped  hessian: the model has over 2000 parameters" in str(large)
    rough = check(model_of(["a = sg.param()", "loss = sg.sin(1e6 * sg.exp(a))"]), "numpy", "float32")
    assert "rounding alone can move" in str(rough)


def test_fixed_sizes_are_the_ones_checked():
    assert check(RNN, "numpy", sizes={"H": 20}).passed
    with pytest.raises(ValueError, match="too large"):
        check(RNN, "numpy", sizes={"H": 4000})


def test_a_corrupted_kernel_fails_the_command(monkeypatch, capsys):
    text = source_text(RNN, "numpy", is_complete=True)
    assert "np.tanh(" in text
    corrupted = load_text(text.replace("np.tanh(", "np.tanh(1.000000001 * "), "corrupted")
    assert cli.main(["check", "rnn", "--backend", "numpy"]) == 0
    monkeypatch.setattr(checking, "complete_module", lambda *arguments: corrupted)
    assert cli.main(["check", "rnn", "--backend", "numpy"]) == 1
    assert "FAILED   forward" in capsys.readouterr().out


@pytest.fixture(scope="module")
def rnn():
    return sg.compile(RNN, "numpy"), Checker(RNN.__specification__, "float64")


def nudged(array):
    array.flat[array.size // 2] += 1e-9
    return array


def corruptions(module):
    def without(option):
        return lambda params, **inputs: module.forward(params, **{**inputs, option: None})

    def gradient(harm):
        def harmed(params, **inputs):
            harm(grad := (result := module.gradient(params, **inputs)).grad, inputs)
            return types.SimpleNamespace(loss=result.loss, outputs=None, state=result.state, grad=grad)

        return harmed

    def vjp(params, **inputs):
        result, pullback = module.vjp(params, **inputs)
        return result, lambda cotangents: pullback({**cotangents, "loss": 1.0})

    return {
        "ignores state": ("forward", without("state"), "forward, lengths="),
        "ignores lengths": ("forward", without("lengths"), "forward, lengths="),
        "one entry": ("gradient", gradient(lambda grad, _: nudged(grad["W"])), "gradient"),
        "a start": ("gradient", gradient(lambda grad, _: "h" in grad and nudged(grad["h"])), "gradient, wrt=all"),
        "a NaN": ("gradient", gradient(lambda grad, _: grad["B"].fill(np.nan)), "gradient"),
        "a missing key": ("gradient", gradient(lambda grad, _: grad.pop("x", None)), "gradient, wrt=all"),
        "a wrong shape": ("gradient", gradient(lambda grad, _: grad.update(B=grad["B"][None])), "gradient"),
        "rows swapped": (
            "gradient",
            gradient(lambda grad, inputs: inputs.get("per_example") and grad.update(B=grad["B"][::-1])),
            "gradient, per_example",
        ),
        "the loss's weight": ("vjp", vjp, "vjp"),
        "the hessian": ("hessian", lambda params, **inputs: nudged(module.hessian(params, **inputs)), "hessian"),
    }


@pytest.mark.parametrize("name", corruptions(None))
def test_each_corruption_fails_just_the_calls_that_it_touches(rnn, name):
    module, checker = rnn
    function, corrupted, calls = corruptions(module)[name]
    report = Report("", compare(types.SimpleNamespace(**{**vars(module), function: corrupted}), checker))
    failed = [comparison.call for comparison in report.comparisons if comparison.status == "FAILED"]
    assert not report.passed
    assert failed
    assert all(call.startswith(calls) for call in failed)


def test_a_function_that_cannot_be_compared_fails_the_command(tmp_path, capsys):
    (path := tmp_path / "huge.py").write_text(
        "import symgrad as sg\nclass Huge(sg.Model):\n    a = sg.param()\n    loss = sg.exp(100 + a**2)\n"
    )
    assert cli.main(["check", str(path), "--backend", "numpy"]) == 0
    assert cli.main(["check", str(path), "--backend", "numpy", "--dtype", "float32"]) == 1
    assert "NOT CHECKED: forward, gradient" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["distant", "ordered cuts", "positive definite", "the steps", "a size", "the clock"])
def test_a_model_is_checked_in_its_domain(name):
    report = check(written(DOMAINS[name]), "numpy")
    assert report.passed, report


def test_a_distant_branch_is_checked():
    model = written("a, x = sg.param(), sg.data(); loss = sg.where(x > 1990, sg.sin(a), a * x)")
    corrupted = load_text(source_text(model, "numpy").replace("np.cos(", "np.sin("), "corrupted")
    assert not Report("", compare(corrupted, Checker(model.__specification__, "float64"))).passed
