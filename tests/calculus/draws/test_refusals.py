"""What the smoothness analysis finds, and what is refused."""

import inspect

import numpy as np
import pytest
import sympy as sp
from expectations import POINT, assert_agrees, compiled, estimated, of_a_scalar, scalar, step

import symgrad as sg
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.language.model import specification_of

JUMP, KINK, SMOOTH = "jump", "kink", "smooth"
LOSSES = {
    "sign": (sg.sign, JUMP),
    "heaviside": (sp.Heaviside, JUMP),
    "atan2": (lambda x: sg.atan2(x, -1), JUMP),
    "step of a function": (lambda x: sg.tanh(step(sg.sin(x))), JUMP),
    "branches apart": (lambda x: sg.where(x > 1, x, 0), JUMP),
    "one edge of two": (lambda x: sg.where((x > 0) & (x < 1), x, 0), JUMP),
    "a picked condition": (lambda x: sg.where((x * np.ones(2) > 0)[0], 1, 0), JUMP),
    "equal on a half line": (lambda x: sg.where(sg.Eq(sg.relu(x), 0), 1, 0), JUMP),
    "outside a domain": (lambda x: sg.where(sg.isnan(sg.log(x)), 1, 0), JUMP),
    "one side of abs": (lambda x: sg.where(abs(x) < 1, x, 1), JUMP),
    "the slope of a kink": (lambda x: sg.grad(sg.relu(x), x), JUMP),
    "a root that touches 0": (lambda x: sg.sqrt(1 - sg.cos(x)), KINK),
    "a root of an expanded square": (lambda x: sg.sqrt(x**2 - 2 * x + 1), KINK),
    "an arc that touches 1": (lambda x: sg.acos(sg.exp(-(x**2))), KINK),
    "roots that stay clear of 0": (lambda x: sg.sqrt(2 + sg.sin(x)) * sg.sqrt(1 - sg.tanh(x) ** 2), SMOOTH),
    "monotonic operands": (lambda x: sg.sqrt(sg.exp(2 * x + 9) - 1) + sg.asin(sg.erfc(x + 9)), SMOOTH),
    "an arc that stays clear of 1": (lambda x: sg.asin(0.5 * sg.sin(x)), SMOOTH),
    "a sign as a quotient": (lambda x: (x - 1) / abs(x - 1), JUMP),
    "a sign by a root": (lambda x: 2 * x / sg.sqrt(x**2), JUMP),
    "a step as a quotient": (lambda x: sg.relu(x) / x, JUMP),
    "0 to the 0": (lambda x: 0 ** sg.relu(x), JUMP),
    "a clamped exponent": (lambda x: 2 ** sg.relu(x), KINK),
    "a root by logarithms": (lambda x: sg.exp(sg.log(x**2) / 2 - x), KINK),
    "a varying root by logarithms": (lambda x: sg.exp(sg.sigmoid(x) * sg.log(x**2)), KINK),
    "smooth powers by logarithms": (lambda x: sg.exp(2 * sg.log(x**2) + x * sg.log(1 + x**2)), SMOOTH),
    "a root of a probability": (lambda x: sg.sqrt(sg.softmax(sg.concat(x, 1))[0]), SMOOTH),
    "softsign": (lambda x: x / (1 + abs(x)), SMOOTH),
    "relu": (sg.relu, KINK),
    "max": (lambda x: sg.max(sg.concat(x, 1)), KINK),
    "clip": (lambda x: sp.Min(sp.Max(x, 0), 1), KINK),
    "where as relu": (lambda x: sg.where(x > 0, x, 0), KINK),
    "where of abs": (lambda x: sg.where(x > 0, abs(x), 0), KINK),
    "shifted": (lambda x: sg.where(2 * x - 2 > 0, sg.log(x), 0), KINK),
    "three pieces": (lambda x: sp.Piecewise((0, x < 0), (x, x < 1), (1, True)), KINK),
    "root of a square": (lambda x: sg.sqrt(x**2), KINK),
    "a kink beside its square": (lambda x: sg.relu(x) ** 2 + sg.relu(x), KINK),
    "a shifted square": (lambda x: (sg.relu(x) + 1) ** 2, KINK),
    "the slope of a square": (lambda x: sg.grad(sg.relu(x) ** 2, x), KINK),
    "squared hinge": (lambda x: sg.Max(1 - x, 0) ** 2, SMOOTH),
    "x abs x": (lambda x: x * abs(x), SMOOTH),
    "huber": (lambda x: sg.where(abs(x) <= 2, x**2 / 2, 2 * (abs(x) - 1)), SMOOTH),
    "elu": (lambda x: sg.where(x > 0, x, sg.exp(x) - 1), SMOOTH),
    "pseudo-huber": (lambda x: sg.sqrt(1 + x**2), SMOOTH),
    "hidden": (lambda x: x + sg.stop_gradient(sg.sign(x) - x), SMOOTH),
    "softmax": (lambda x: sg.logsumexp(sg.concat(x, 1)), SMOOTH),
}


def derived(model):
    return derive_entry_points(specification_of(model))


@pytest.mark.parametrize("name", LOSSES)
def test_each_estimator_is_allowed_just_where_it_is_valid(name):
    f, smoothness = LOSSES[name]
    assert ("estimator-score" in derived(scalar(f)).theorems) == (smoothness == JUMP)
    for estimator, is_valid in {"reparam": smoothness != JUMP, "price": smoothness == SMOOTH}.items():
        if is_valid:
            derived(scalar(f, estimator))
        else:
            with pytest.raises(sg.ModelError, match=f'(?s)"{estimator}" would be biased.*`xi`.*Fix: .*"auto"'):
                derived(scalar(f, estimator))


@pytest.mark.parametrize("call", [sg.derive, sg.compile])
def test_a_refusal_names_the_line_of_a_kink_behind_a_state(call):
    class Hidden(sg.Model):
        mu, y = sg.param(), sg.series()
        xi = sg.normal(mu, std=1, estimator="price")
        h, g = sg.state(), sg.state()
        h.next = h + xi
        bend, line = abs(h - y), inspect.currentframe().f_lineno
        g.next = sg.tanh(bend + g)
        loss = g.final

    with pytest.raises(sg.ModelError) as caught:
        call(Hidden)
    assert caught.value.source == (__file__, Hidden.line, "bend")


def test_a_jump_that_no_draw_crosses_is_no_obstacle():
    class Masked(sg.Model):
        mu, y = sg.param(), sg.data()
        xi = sg.normal(mu, std=1, estimator="price")
        loss = sg.where(sg.isnan(y), 0, (y - xi) ** 2) * sg.sign(mu)
        guess = sg.output(step(xi))

    assert_agrees(estimated(Masked, {"mu": 2.0}, y=[1, np.nan]), {"loss": 2, "mu": 2})


@pytest.mark.parametrize("estimator", ["auto", "score", "quadrature"])
def test_a_parameter_may_not_move_a_jump(estimator):
    class Cut(sg.Model):
        mu, cut = sg.param(), sg.param()
        xi = sg.normal(mu, std=1, estimator=estimator)
        edge = 2 * cut
        # Quadrature can follow one jump, and then the other moves.
        loss = sg.where((xi > edge) & (xi < 1) if estimator == "quadrature" else xi > edge, sg.tanh(xi), 0)

    with pytest.raises(sg.ModelError, match=r"(?s)`cut` moves that jump.*move `cut` into the draw's mean"):
        derived(Cut)


def test_an_input_may_move_a_jump_but_has_no_gradient():
    class Threshold(sg.Model):
        mu, y = sg.param(), sg.data()
        xi = sg.normal(mu, std=1)
        loss = step(xi - y)

    assert_agrees(estimated(Threshold, {"mu": 1.0}, y=1.0), {"loss": 0.5, "mu": 1 / np.sqrt(2 * np.pi)})
    with pytest.raises(ValueError, match="`y` moves that jump"):
        compiled(Threshold).gradient({"mu": 1.0}, y=1.0, wrt="y", samples=10)


def two_draws(first, second, mean, loss_of, output=None):
    class Two(sg.Model):
        mu = sg.param(2)
        a = sg.normal(mu, std=1, estimator=first)
        b = sg.normal(mean(a), std=1, estimator=second)
        loss = sg.sum(loss_of(a, b))
        seen = sg.output(output(a) if output else mu)

    return Two


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        *(
            ((e, "auto", lambda a: a, lambda a, b: b), "`a` feeds the draw `b`")
            for e in ("price", "exact", "quadrature")
        ),
        (("exact", "auto", lambda a: a, lambda a, b: b + sg.kl(b)), "`a` feeds the draw `b`"),
        (("exact", "auto", lambda a: 0, lambda a, b: a, lambda a: a), "not the output `seen`"),
        (("quadrature", "auto", lambda a: 0, lambda a, b: a * b), "`b` is sampled"),
        (("quadrature", "quadrature", lambda a: 0, lambda a, b: a * b), "depends on more than one"),
        (("quadrature", "auto", lambda a: 0, lambda a, b: sg.tanh(a[0]) * a[1]), "depends on more than one"),
        (("quadrature", "auto", lambda a: 0, lambda a, b: sg.softmax(a)), "depends on more than one"),
        (("quadrature", "auto", lambda a: 0, lambda a, b: sg.sum(a**2) ** 2), "depends on more than one"),
        (("exact", "auto", lambda a: 0, lambda a, b: sg.tanh(a)), "`tanh` here has no closed form"),
        (("exact", "auto", lambda a: 0, lambda a, b: sg.exp(a**2)), "not affine"),
        (("exact", "exact", lambda a: 0, lambda a, b: sg.cos(a * b)), "not affine"),
        (("exact", "auto", lambda a: 0, lambda a, b: step(a[0]) * step(a[1])), "product of `step` and `step`"),
        (("exact", "auto", lambda a: 0, lambda a, b: sg.stop_gradient(a)), "no closed form"),
        (("reparam", "score", lambda a: a, lambda a, b: step(a + b)), '"reparam" would be biased'),
        (("reparam", "score", step, lambda a, b: b), '"reparam" would be biased'),
    ],
)
def test_what_cannot_be_done_is_refused(arguments, says):
    with pytest.raises(sg.ModelError, match=says):
        derived(two_draws(*arguments))


def test_a_state_cannot_read_a_draw_that_takes_no_samples():
    class Carried(sg.Model):
        mu, h = sg.param(), sg.state()
        xi = sg.normal(mu, std=1, estimator="exact")
        h.next = h + xi
        loss = h**2

    with pytest.raises(sg.ModelError, match="not the state `h`"):
        derived(Carried)


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda v, M: sg.normal(v), "exactly one scale"),
        (lambda v, M: sg.normal(v, 1), "exactly one scale"),
        (lambda v, M: sg.normal(v, std=1, var=1), "exactly one scale"),
        (lambda v, M: sg.normal(v, std=1, estimator="reinforce"), "no estimator 'reinforce'"),
        (lambda v, M: sg.normal(v, cov=v), "needs a square matrix"),
        (lambda v, M: sg.normal(v, cov=M), "needs a square matrix"),
        (lambda v, M: sg.normal(v, factor=M.T), "the mean has the shape"),
        (lambda v, M: sg.normal(v, std=M), "do not broadcast"),
        (lambda v, M: sg.normal(v, precision=v), "takes a pair"),
        (lambda v, M: sg.normal(0, precision=(M, M)), "draws a vector"),
        (lambda v, M: sg.kl(v), "takes a Gaussian draw"),
        (lambda v, M: sg.kl(sg.uniform(0, v)), "takes a Gaussian draw"),
        (lambda v, M: sg.uniform(v, M), "do not broadcast"),
        (lambda v, M: sg.bernoulli(), "exactly one of"),
        (lambda v, M: sg.bernoulli(v, logits=v), "exactly one of"),
        (lambda v, M: sg.categorical(v), "by its keyword"),
        (lambda v, M: sg.categorical(logits=v[0]), "is a scalar"),
        (lambda v, M: sg.poisson(v, per_step="time"), "True or False"),
        (lambda v, M: sg.poisson(v, clock="time"), "what `sg.clock"),
    ],
)
def test_mistakes_in_a_draw(make, says):
    with pytest.raises(sg.ModelError, match=says):

        class Mistaken(sg.Model):
            v, M = sg.param(2), sg.param(2, 3)
            xi = make(v, M)
            loss = sg.sum(xi)


def test_a_draw_belongs_to_its_model():
    class Other(sg.Model):
        xi = sg.normal(0, std=1)
        loss = xi

    with pytest.raises(sg.ModelError, match="does not declare"):

        class Borrower(sg.Model):
            w = sg.param()
            loss = w * Other.xi


@pytest.mark.parametrize(("estimator", "f"), [("price", sg.relu), ("score", step), ("quadrature", step)])
def test_an_exact_draw_with_no_variance_hides_nothing_from_another(estimator, f):
    class Blurred(sg.Model):
        m, v, s = sg.param(), sg.param(), sg.param()
        xi = sg.normal(0, var=v, estimator=estimator)
        blur = sg.normal(m, std=s, estimator="exact")
        loss = f(xi + blur)

    # Either slope is the density at 0, which for the kink is halved.
    name, slope = ("v", 0.5) if estimator == "price" else ("m", 1)
    result = estimated(Blurred, {"m": 0, "v": 0.64, "s": 0.6}, estimator, samples=10_000)
    assert_agrees(result, {name: slope / np.sqrt(2 * np.pi)})
    with pytest.raises(ValueError, match="blur has a variance of 0"):
        estimated(Blurred, {"m": 0, "v": 1, "s": 0}, estimator, samples=8)


def test_price_refuses_the_factor_of_a_matrix_that_the_draw_can_make_singular():
    class Cusp(sg.Model):
        """The factor of x xᵀ is |x|, whose second derivative is 0 wherever it exists."""

        mu, C = sg.param(1), sg.param(1)
        xi = sg.normal(mu, var=C, estimator="price")
        loss = sg.sum(sg.cholesky(sg.outer(xi, xi)))

    with pytest.raises(sg.ModelError, match="reparam"):
        sg.derive(Cusp)


#: Each is |x| for a = 0.
FLOORS = {
    "a term": lambda x, a: sg.sqrt(a + x**2),
    "a square": lambda x, a: (x * x + a**2) ** 0.5,
    "a term of a sum": lambda x, a: sg.sqrt(sg.sum(sg.concat(x, x) ** 2 + a) / 2),
    "a factor of a positive term": lambda x, a: sg.sqrt(x**2 + a**2 * sg.exp(0 * x)),
    "a matrix": lambda x, a: sg.cholesky(sg.outer(x * np.array([1, 0]), x * np.array([1, 0])) + sg.diag([a, 1]))[0, 0],
}


@pytest.mark.parametrize("name", FLOORS)
def test_price_checks_the_floor_under_a_root_in_each_call(name):
    class Floor(sg.Model):
        mu, C, a = sg.param(), sg.param(), sg.data()
        xi = sg.normal(mu, var=C, estimator="price")
        loss = FLOORS[name](xi, a)

    module, options = compiled(Floor), {"samples": 20_000, "seed": 0, "stderr": True}
    assert_agrees(module.gradient(POINT, a=1, **options), of_a_scalar(lambda x: np.sqrt(1 + x**2)))
    with pytest.raises(ValueError, match=r'xi can cross a kink of the `\w+` in `loss`, so "price" would be biased'):
        module.gradient(POINT, a=[1, 0], **options)


def test_a_floor_does_not_help_a_matrix_that_can_cancel_it():
    with pytest.raises(sg.ModelError, match="may have a kink"):
        sg.derive(scalar(lambda x: sg.sum(sg.cholesky(sg.eye(1) + sg.cos(x) * sg.eye(1))), "price"))


def test_reparam_gives_no_slope_of_0_for_a_variance_of_0():
    origin, module = {"mu": 0, "C": 0}, compiled(scalar(lambda x: x**2))
    assert module.forward(origin, samples=2).loss == 0
    with pytest.raises(ValueError, match="xi has a variance of 0"):
        module.gradient(origin, samples=2)
    assert compiled(scalar(lambda x: x**2, "price")).gradient(origin, samples=2).grad["C"] == 1


@pytest.mark.parametrize(
    ("variance", "fine", "lost"),
    [
        (lambda v, x: v[0] + v[1] * x**2, {"v": [0, 1], "x": 1}, {"v": [0, 0], "x": 1}),
        (lambda v, x: v[0] * x**2 / 2, {"v": [1, 1], "x": 0}, {"v": [0, 1], "x": 1}),
        (lambda v, x: v * np.array([1, 0]), {"v": [1, 0], "x": 0}, {"v": [0, 1], "x": 0}),
        (lambda v, x: sg.concat(v[0], sg.stop_gradient(v[1])), {"v": [1, 0], "x": 0}, {"v": [0, 1], "x": 0}),
        (lambda v, x: v[0] * v[1] ** 2, {"v": [1, 0], "x": 0}, {"v": [0, 1], "x": 0}),
    ],
)
def test_a_variance_of_0_is_refused_only_where_it_has_a_slope(variance, fine, lost):
    class Narrow(sg.Model):
        v, x = sg.param(2), sg.data()
        xi = sg.normal(sg.zeros(2), var=variance(v, x))
        loss = sg.sum(xi**2) + 0 * x

    class Mean(sg.Model):
        v, x = sg.param(2), sg.data()
        loss = sg.sum(variance(v, x) + sg.zeros(2)) + 0 * x

    module, noise = compiled(Narrow), {"xi": np.ones((1, 2))}
    want = compiled(Mean).gradient(fine, x=fine["x"]).grad["v"]
    np.testing.assert_allclose(module.gradient(fine, x=fine["x"], noise=noise).grad["v"], want)
    with pytest.raises(ValueError, match="xi has a variance of 0"):
        module.gradient(lost, x=lost["x"], noise=noise)
