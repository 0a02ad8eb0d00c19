"""Bugs planted in each rewrite and in the support code are stopped by a proof, by `generate` or by `check`."""

import functools
import inspect
import sys
import textwrap

import pytest
from programs import unverified_text
from random_models import model_of

import symgrad as sg
from symgrad.calculus import entry_points, resuming
from symgrad.calculus.derivatives import inner_gradients
from symgrad.calculus.diffusions import euler, milstein, paths, systems, transitions
from symgrad.calculus.draws import estimators, gaussians, laws, price, quadrature, scores
from symgrad.calculus.draws.expectation import Expectation
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.checking import CASES, Checker, compare, draws, routes
from symgrad.checking.means import compare_means
from symgrad.codegen.files import load_text, signed
from symgrad.generation import source_text
from symgrad.ir.operations.elementwise import negative
from symgrad.language.manifolds import metric
from symgrad.language.manifolds.charts import Chart
from symgrad.pipeline import verified_entry_points
from symgrad.proofs.numerical.reference import Reference
from symgrad.proofs.rules import rule_claims
from symgrad.proofs.verify import VerificationError


def plant(monkeypatch, owner, name, old, new):
    """Gives a function other code, wherever it has been imported."""
    function = inspect.getattr_static(owner, name)
    function = getattr(function, "func", function)
    source = textwrap.dedent(inspect.getsource(function))
    assert old in source
    source = source[source.index("def ") :].replace(old, new)
    exec("from __future__ import annotations\n" + source, vars(sys.modules[function.__module__]), made := {})
    monkeypatch.setattr(function, "__code__", made[name].__code__)


def written(text):
    return model_of(text.split("; "))


HEAD = "m, s, a = sg.param(), sg.param(), sg.param(); h = sg.state(); "
SDE = HEAD + "dW = sg.wiener({}); h.init = a; h.d = m * sg.time * sg.dt + s * sg.cos(h) * dW; loss = {}"
ITO, STRATONOVICH = SDE.format("", "h.final**2"), SDE.format("stratonovich=True", "h**2 * sg.dt")
DIGITAL = SDE.format("estimator='score'", "sg.sign(h.final)")
CLOCK = HEAD + "h.init = s; h.next = a * h + sg.time; loss = m * h; penalty = a**2"
DESCENT = HEAD + "h.init = s; h.next = h - a * sg.grad(sg.cos(m * h), h); loss = h.final"
DRAW = "m, v, C = sg.param(2), sg.param(2), sg.param(2, 2); z = sg.normal(m, {}); loss = {}"
WALK = HEAD + "z = sg.normal(m, std=s, per_step=True, estimator={!r}); h.next = h + a * z; loss = h.next**2"


def milsteins(text):
    model = written(text)
    model.__specification__.options["scheme"] = "milstein"
    return model


#: The model, the function, and the change to its source.
REWRITES = {
    "dW is dt times the noise": (ITO, paths, "simulate", "sqrt(system.length)", "system.length"),
    "the sign of sg.grad": (DESCENT, inner_gradients, "gradient", "(slopes or", "(negative(slopes) or"),
    "the clock ignores dt": (ITO, resuming, "with_starts", "if is_timed and", "if False and"),
    "the clock does not resume": (
        CLOCK,
        resuming,
        "with_starts",
        "elementwise.add(start_time(*node.attributes), elapsed)",
        "elapsed",
    ),
    "a given start is ignored": (
        CLOCK,
        resuming,
        "with_starts",
        "given, start, rule.init",
        "given, rule.init, rule.init",
    ),
    "the penalty is lost": (
        CLOCK,
        entry_points,
        "_loss_seeds",
        "and penalty",
        "and False",
    ),
    "a constant rate counts once": (
        SDE.format("", "a * sg.dt"),
        *(estimators, "at_their_levels", "not equations.results[key].level.clock", "False"),
    ),
    "Euler's drift lacks dt": (ITO, euler, "mean", "scaled(system.drift, dt)", "system.drift"),
    "the scheme is ignored": (milsteins(ITO), paths, "simulate", "SCHEMES[scheme]", "euler.step"),
    "Milstein's term is not halved": (milsteins(ITO), milstein, "step", "halved(system", "(system"),
    "Milstein corrects the wrong noise": (milsteins(STRATONOVICH), milstein, "step", "if not is_str", "if is_str"),
    "Stratonovich's term is not halved": (STRATONOVICH, systems.System, "drift", "halved(self", "(self"),
    "the transition lacks its root": (DIGITAL, transitions, "transition", "sqrt(dt)", "dt"),
    "a variance is taken for a scale": (DRAW.format("var=v", "z @ z"), gaussians.Variance, "root", "sqrt(", "("),
    "the wrong law": (DRAW.format("std=v", "z @ z"), laws, "law_of", "node.attributes[1]", "'var'"),
    "a factor is transposed": (
        DRAW.format("factor=C", "z[0]"),
        gaussians.Factor,
        "deviation",
        "self.root(), self.noise",
        "transposed(self.root()), self.noise",
    ),
    "kl lacks the mean": (
        DRAW.format("cov=C", "sg.kl(z)"),
        gaussians.Gaussian,
        "divergence",
        "squared(self.mean)",
        "0",
    ),
    "kl is doubled": (
        DRAW.format("precision=(v, C[0])", "sg.kl(z)"),
        *(gaussians.Gaussian, "divergence", "sympy.S.Half", "1"),
    ),
    "an output of a scored draw is held": (
        DRAW.format("std=v", "sg.sign(z[0]); y = sg.output(z**2)"),
        *(estimators, "_with_followed_outputs", "if not outputs:", "if True:"),
    ),
    "a followed draw is held": (
        DRAW.format("std=v", "z @ z"),
        estimators,
        "_estimating",
        "if is_held else",
        "if True else",
    ),
}


@pytest.mark.parametrize("name", REWRITES)
def test_generation_stops_a_wrong_rewrite(name, monkeypatch, tmp_path):
    model, *bug = REWRITES[name]
    model = written(model) if isinstance(model, str) else model
    verified_entry_points(model.__specification__)
    monkeypatch.setattr(inner_gradients, "negative", negative, raising=False)
    plant(monkeypatch, *bug)
    with pytest.raises(VerificationError, match="failed verification"):
        sg.generate(model, tmp_path)
    assert not list(tmp_path.iterdir())


PROBE_IGNORES_TIME = price, "_probed", "not draw.rank and draw.level is Level.ROW", "not draw.rank"
PROBE_IS_DRAWN_ONCE = price, "_probed", 'probe", draw.shape, draw.level)', 'probe", draw.shape, Level.ROW)'
LATER_LOSS_IS_DROPPED = scores, "carried", "return onward if", "return Steps.SAME if"
PROOFS = {
    "Price's probe ignores time": ("estimator-price-steps", *PROBE_IGNORES_TIME),
    "Price's probe is drawn once": ("estimator-price-steps", *PROBE_IS_DRAWN_ONCE),
    "a score misses the later loss": ("estimator-score-steps", *LATER_LOSS_IS_DROPPED),
    "Christoffel's indices": ("metric-members", metric.Metric, "christoffel", "(*place)", "(*place[::-1])"),
    "the third pivot": ("metric-members", Chart, "__init__", "range(j + 1)", "[j]"),
}


@pytest.mark.parametrize("name", PROOFS)
def test_a_proof_stops_it(name, monkeypatch):
    claim, *bug = PROOFS[name]
    plant(monkeypatch, *bug)
    assert rule_claims()[claim]().check().reason.startswith("a residual is left")


@pytest.mark.parametrize("estimator", ["price", "score"])
def test_a_model_with_steps_rests_on_that_proof(estimator):
    assert sg.derive(written(WALK.format(estimator))).rests_on[f"estimator-{estimator}-steps"] == "proved"


def text_of(model, backend="numpy"):
    """With no proof in the way, so that `check` must find the bug by itself."""
    derived, _ = verified_entry_points(model.__specification__)
    return unverified_text(derived, backend)


def changed(text, old, new):
    assert old in text
    return load_text(signed(text.replace(old, new)), "planted")


def statuses(comparisons):
    return {comparison.status for comparison in comparisons}


def means_of(model, old="", new=""):
    reference = Reference(derive_entry_points(model.__specification__), "float64", 3)
    return compare_means(changed(text_of(model), old, new), model.__specification__, reference)


STEP = "m, s = sg.param(), sg.param(); z = sg.normal(m, std=s, estimator={!r}); loss = sg.where(z > 0, 3, 2)"
WAVE = DRAW.format("cov=C, estimator={!r}", "sg.cos(2 * v @ z)")
MEANS = {
    "Price's probe ignores time": (WALK.format("price"), *PROBE_IGNORES_TIME),
    "Price's probe is drawn once": (WALK.format("price"), *PROBE_IS_DRAWN_ONCE),
    "a score misses the later loss": (WALK.format("score"), *LATER_LOSS_IS_DROPPED),
    "a path's scores are doubled": (DIGITAL, scores._Traces, "weighted_by", "_sum(sums)", "_sum(sums * 2)"),
    "the score's sign": (
        STEP.format("score"),
        *(scores, "score_term", "subtract(part, mean)", "subtract(mean, part)"),
    ),
    "a jump is taken for smooth": (
        STEP.format("score").replace("3, 2)", "3, 2) + z**2"),
        *(estimators, "_estimating", "not is_discrete_draw(x)}", "False}; score = None"),
    ),
    "a jump is not scored": (STEP.format("score"), estimators, "_estimating", "if score:", "if False:"),
    "a closed form's variance": (WAVE.format("exact"), Expectation, "covariance", "(add, parts)", "(add, parts * 2)"),
    "a rule's variance": (WAVE.format("quadrature"), Expectation, "covariance", "(add, parts)", "(add, parts * 2)"),
    "a rule's jump": (
        STEP.format("quadrature"),
        quadrature.Marginal,
        "scores",
        "score, stop_gradient(score)",
        "stop_gradient(score), score",
    ),
}


AWKWARD = [
    "a = sg.param(); z = sg.normal(0, std=1); loss = z**2 + a + sg.sin(900 * a) / 100",
    "a = sg.param(); z = sg.normal(0, std=1, estimator='exact'); loss = z**2 + sg.where(z > 4.3, 1e4 * a, 0)",
    "a, m = sg.param(), sg.param(); z = sg.normal(m, std=1); loss = sg.sign(z - sg.stop_gradient(a)) + a**2",
]


@pytest.mark.parametrize("name", MEANS)
def test_the_mean_shows_a_wrong_estimator(name, monkeypatch):
    model, *bug = MEANS[name]
    plant(monkeypatch, *bug)
    assert "FAILED" in statuses(means_of(written(model)))


@pytest.mark.parametrize(
    "model", [*dict.fromkeys(model for model, *_ in MEANS.values()), *AWKWARD], ids=lambda text: text[-60:]
)
def test_the_mean_passes_a_right_one(model):
    assert statuses(means_of(written(model))) - {"skipped"} == {"ok"}


@pytest.mark.parametrize(
    ("model", "old", "new"),
    [
        (STEP.format("score"), "own.seed ^ PILOT_SEED_MASK", "own.seed"),
        (STEP.format("score"), "sums /= plan.divisor", "sums /= 1.1 * plan.divisor"),
        (ITO, "standard_normal(shape, self.real)", "standard_normal(shape, self.real) * 2**0.5"),
    ],
    ids=["the baseline shares the draws", "the mean is too small", "the variance is doubled"],
)
def test_the_mean_shows_wrong_support_code(model, old, new):
    assert "FAILED" in statuses(means_of(written(model), old, new))


DRAWS = {
    "Box-Muller's variance is doubled": ("numba", "flip_sign(sqrt(square),", "flip_sign(sqrt(2 * square),"),
    "steps repeat": ("numba", "flat_index(turn, entry", "flat_index(0, entry"),
    "examples repeat": ("numpy", "example * window.rows_per_example + ", "0 * "),
    "blocks of steps repeat": ("numpy", "{self.key(row)} {step}", "{self.key(row)}"),
    "draws repeat each other": ("numpy", "{window.seed} {stream} ", "{window.seed} "),
    "entries repeat": (
        "numpy",
        "standard_normal(shape, self.real)",
        "standard_normal((*shape[:2], *[1] * len(self.shape)))",
    ),
    "a resumed call repeats": ("numpy", "clock in drawn_on else key", "False else key"),
    "the blocks of stderr repeat": ("numpy", " + window.first_sample + sample", " + sample"),
}


@functools.cache
def text_showing_draws(backend):
    return source_text(draws._showing_draws(), backend)


@pytest.mark.parametrize("name", DRAWS)
def test_wrong_draws(name, monkeypatch):
    backend, old, new = DRAWS[name]
    monkeypatch.setattr(draws, "compile", lambda *_: changed(text_showing_draws(backend), old, new))
    (failure, *_) = (c for c in draws.compare_draws(backend, "float64") if c.status == "FAILED")
    assert not failure.result.startswith("raised")


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_right_draws(backend, dtype):
    assert statuses(draws.compare_draws(backend, dtype)) == {"ok"}


CELL = "H = sg.size(); W, x, h = sg.param(H, H), sg.series(H), sg.state(H); h.next = sg.tanh(W @ h + x); loss = h @ h"
#: The back end, the end of the name of a route that must show it, and the change to the module.
ROUTES = {
    "threads' sums are subtracted": (
        "numba",
        "across rows, threads",
        "flat[place] += own[place]",
        "flat[place] -= own[place]",
    ),
    "later blocks read the first one's steps": (
        "numba",
        "across steps, threads",
        "_replace(step=start, steps",
        "_replace(step=0 * start, steps",
    ),
    "the wrong checkpoint": ("numba", "across entries, threads, checkpoints", "block * state.length", "0 * block"),
    "a team leaves a part out": ("numba", "a team", "[*values, part, parts]", "[*values, parts - 1, parts]"),
    "a block starts afresh": ("numpy", "narrow blocks", "path[0 if backward else -1]", "path[0]"),
    "checkpoints lose their states": ("numpy", "blocks, checkpoints", "({}, states)", "({}, {})"),
    "rows are not sorted": ("numpy", "blocks", "np.argsort(-lengths,", "np.argsort(lengths,"),
}


@functools.cache
def cell(backend):
    model = written(CELL)
    return source_text(model, backend), Checker(model.__specification__, "float64", CASES[:1])


@pytest.mark.parametrize("name", ROUTES)
def test_each_route_is_reached(name, monkeypatch):
    backend, route, old, new = ROUTES[name]
    (text, checker), every = cell(backend), getattr(routes, f"_{backend}_routes")

    def one_call(module):
        found = next(each for each in every(module) if each.name.endswith(route))
        return [found._replace(calls=found.calls[:1])]

    monkeypatch.setattr(routes, f"_{backend}_routes", one_call)
    (comparison,) = routes.compare_routes(changed(text, old, new), checker, backend)
    assert comparison.status == "FAILED"
    assert comparison.error > comparison.tolerance or backend == "numpy", comparison


def test_a_clock_that_is_returned_wrong():
    module = changed(source_text(model := written(ITO), "numpy"), 'elapsed * arrays["step:dt"]', "elapsed")
    assert "FAILED" in statuses(compare(module, Checker(model.__specification__, "float64")))
