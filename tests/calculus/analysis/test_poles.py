"""Poles and narrow turns: "auto" gives the right slope, or the call is refused. What is tame pays nothing."""

import numpy as np
import pytest
from expectations import POINT, assert_agrees, compiled, estimated, of_a_scalar, scalar, with_slopes
from scipy.stats import norm

import symgrad as sg
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.language.model import specification_of

RUN = {"samples": 20_000, "seed": 0, "stderr": True}


def derived(model):
    return derive_entry_points(specification_of(model))


def clip(x, low, high):
    return sg.Min(sg.Max(x, low), high)


def narrow_components(x):
    return -((x - np.array([1, -1])) ** 2) / 2e-4


#: Each is in effect a step from the first number to the second, where x passes 0.
STEPS = {
    "a softened sign": (lambda x: x / (abs(x) + 1e-12), -1, 1),
    "a softened root": (lambda x: x / sg.sqrt(x * x + 1e-12), -1, 1),
    "a floor by Max": (lambda x: x / sg.Max(abs(x), 1e-12), -1, 1),
    "a floor on one side": (lambda x: sg.relu(x) / sg.Max(x, 1e-12), 0, 1),
    "a negative power": (lambda x: x * (x**2) ** -0.5, -1, 1),
    "a power by logarithms": (lambda x: x * sg.exp(-sg.log(x**2) / 2), -1, 1),
    "a steep tanh": (lambda x: sg.tanh(1e12 * x), -1, 1),
    "a steep sigmoid": (lambda x: sg.sigmoid(x / 1e-9), 0, 1),
    "a steep erf": (lambda x: sg.erf(1e6 * x), -1, 1),
    "a steep logistic": (lambda x: 1 / (1 + sg.exp(-1e6 * x)), 0, 1),
    "a steep decay": (lambda x: sg.exp(-1e9 * sg.relu(x)), 1, 0),
    "a steep softmax": (lambda x: sg.softmax(sg.concat(1e9 * x, 0))[0], 0, 1),
    "a steep sigmoid by softplus": (lambda x: sg.exp(-sg.softplus(-1e6 * x)), 0, 1),
    "two firm turns": (lambda x: sg.sigmoid(1000 * sg.tanh(1000 * x)), 0, 1),
    "a share by logarithms": (lambda x: sg.exp(sg.log_softmax(narrow_components(x))[0]), 0, 1),
    "a share of a sum": (lambda x: (sg.exp(u := narrow_components(x)) / sg.sum(sg.exp(u)))[0], 0, 1),
    "a steep clip": (lambda x: clip(1e9 * x, 0, 1), 0, 1),
    "a steep clip along an axis": (lambda x: sg.min([sg.max([1e9 * x, 0]), 1]), 0, 1),
    "a clip of the largest": (lambda x: sg.Min(sg.max(sg.concat(1e9 * x * np.ones(2), 0)), 1), 0, 1),
    "a spread of soft maxima": (lambda x: sg.logsumexp([1e9 * x, 1]) - sg.logsumexp([1e9 * x, 0]), 1, 0),
    "a steep chain": (lambda x: sg.expm(1e9 * sg.relu(x) * np.array([[-1, 1], [1, -1]]))[0, 0], 1, 0.5),
    "a narrow clip": (lambda x: clip(x, 0, 1e-9) / 1e-9, 0, 1),
    "a call spread": (lambda x: (sg.relu(x + 1e-6) - sg.relu(x)) / 1e-6, 0, 1),
    "a smooth call spread": (lambda x: sg.softplus(1e9 * x + 1) - sg.softplus(1e9 * x), 0, 1),
    "a ramp of branches": (lambda x: sg.where(x > 1e-9, 1, sg.where(x < 0, 0, x / 1e-9)), 0, 1),
    "a direction on a line": (lambda x: (sg.concat(x, 0 * x) / sg.sqrt(sg.sum(sg.concat(x, 0 * x) ** 2)))[0], -1, 1),
    "a pivot that touches 0": (lambda x: sg.cholesky([[x * x, x], [x, 2]])[1, 0], -1, 1),
}
#: With the places at which they jump.
SQUASHED = {
    "tanh": (lambda m, x: m.tanh(1 / x), [0]),
    "a clip": (lambda m, x: m.Min(m.Max(1 / x, -1), 1), [0]),
    "a tangent": (lambda m, x: m.tanh(m.tan(x)), np.pi * np.arange(-3.5, 4)),
    "a cubic": (lambda m, x: m.tanh(1 / (x**3 - x)), [-1, 0, 1]),
    "a difference": (lambda m, x: m.tanh(1 / (m.exp(x) - 1)), [0]),
    "a multiple": (lambda m, x: (2 * x - 2) / abs(x - 1), [1]),
    "an expanded square": (lambda m, x: (x - 1) / m.sqrt(x**2 - 2 * x + 1 + 0 * x), [1]),
    "a cosine that touches 1": (lambda m, x: m.sin(x) / m.sqrt(1 - m.cos(x)), 2 * np.pi * np.arange(-1, 2)),
    "a logarithm": (lambda m, x: m.log(abs(x)), [0]),
}
TAME = {
    "softsign": lambda x: x / (1 + abs(x)),
    "a bounded quotient": lambda x: x / (1 + x * x),
    "a denominator that only nears 0": lambda x: sg.tanh(1 / sg.exp(x)),
    "a likelihood": lambda x: (1 - x) ** 2 / sg.softplus(x) ** 2 + sg.log(sg.softplus(x)),
    "a guarded logarithm": lambda x: sg.log(1 - sg.sigmoid(x) + 1e-12) + sg.log(1 - sg.tanh(x) ** 2 + 1e-6),
    "a safe denominator": lambda x: 1 / sg.where(x > 1, x, 1),
    "a pole in the other branch": lambda x: sg.where(x > 1, 1 / x, 1),
    "a norm": lambda x: sg.sqrt(x * x + 1e-12),
    "a narrow kernel": lambda x: sg.exp(-x * x / 2e-4),
    "a large notional": lambda x: 1e6 * sg.relu(x),
    "a wide clip along an axis": lambda x: sg.min([sg.max([x, 0]), 1]),
    "a firm sigmoid": lambda x: sg.sigmoid(100 * x),
    "two guards": lambda x: sg.relu(x) + 1 / (1 + sg.Max(x, 1e-8)),
    "a gamma function": lambda x: sg.loggamma(sg.exp(x)),
}


class Plain:
    """The same functions on numbers."""

    tanh, tan, exp, sin, cos, log, Min, Max = np.tanh, np.tan, np.exp, np.sin, np.cos, np.log, min, max

    @staticmethod
    def sqrt(x):
        return np.sqrt(max(x, 1e-300))


@pytest.mark.parametrize("name", STEPS)
def test_a_step_in_disguise_has_the_slope_of_a_step(name):
    f, below, above = STEPS[name]
    want = with_slopes(lambda mu, C: below + (above - below) * norm.cdf(mu / np.sqrt(C)), POINT)
    assert_agrees(estimated(scalar(f), POINT, samples=20_000), want)


@pytest.mark.parametrize("name", SQUASHED)
def test_a_squashed_pole_is_a_jump(name):
    f, breaks = SQUASHED[name]
    want = of_a_scalar(lambda x: f(Plain, x), breaks=breaks)
    assert_agrees(estimated(scalar(lambda x: f(sg, x)), POINT, samples=20_000), want)


def test_a_singular_matrix_is_a_pole():
    model = scalar(lambda x: sg.atan(sg.solve([[x, 1], [1, 2]], [1, 0])[0]))
    assert_agrees(estimated(model, POINT), of_a_scalar(lambda x: np.arctan(2 / (2 * x - 1)), breaks=[0.5]))


def test_quadrature_sees_a_squashed_pole_that_a_parameter_moves():
    class Moved(sg.Model):
        mu, c = sg.param(), sg.param()
        xi = sg.normal(mu, std=1, estimator="quadrature")
        loss = sg.atan(1 / (xi - c))

    want = of_a_scalar(lambda x: np.arctan(1 / x), mu=0.3, C=1)["mu"]
    assert_agrees(compiled(Moved).gradient({"mu": 0.5, "c": 0.2}), {"mu": want, "c": -want}, 1e-6)


@pytest.mark.parametrize("name", TAME)
def test_what_is_proved_tame_is_followed_and_not_watched(name):
    found = derived(scalar(TAME[name]))
    assert "estimator-reparam" in found.theorems and not found.hazards


@pytest.mark.parametrize(
    ("f", "plain"),
    [
        (lambda x: sg.sin(x) / x, lambda x: np.sinc(x / np.pi)),
        (lambda x: x * x / abs(x), abs),
        (lambda x: x * sg.log(abs(x)), lambda x: x * np.log(abs(x))),
        (lambda x: sg.log(x + 30) + 1 / (x + 30), lambda x: np.log(x + 30) + 1 / (x + 30)),
    ],
)
def test_a_pole_that_is_removed_or_out_of_reach_is_followed(f, plain):
    assert "estimator-reparam" in derived(scalar(f, "auto")).theorems
    assert_agrees(estimated(scalar(f), POINT, samples=20_000), of_a_scalar(plain))


class Bearing(sg.Model):
    """The score would not see the observer move the pole."""

    mu, observer = sg.param(2), sg.param()
    p = sg.normal(mu, std=1)
    angle = sg.atan(p[1] / (p[0] - observer))
    loss = angle


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_pole_that_a_parameter_moves_is_refused_where_samples_cross_it(backend, dtype):
    module = compiled(Bearing, backend, dtype=dtype)
    far = module.gradient({"mu": [100, 0], "observer": 0}, **RUN)
    assert_agrees(far, {"mu": [0, 0.01]}, tolerance=1e-3)
    for options in RUN, {"samples": 16, "seed": 0}:
        with pytest.raises(ValueError, match=r"(?s)`angle`.*pass over a pole.*gradient for observer"):
            module.gradient({"mu": [0.3, 1], "observer": 0}, wrt="observer", **options)


def test_reparam_by_request_is_watched_too():
    module = compiled(scalar(lambda x: sg.tanh(1 / x), "reparam"))
    assert module.gradient({"mu": 10, "C": 1}, **RUN).grad["mu"] == pytest.approx(-0.0102, rel=0.01)
    with pytest.raises(ValueError, match="pass over a pole"):
        module.gradient(POINT, **RUN)


@pytest.mark.parametrize(
    "f",
    [
        lambda m, x, w: x / (abs(x) + w),
        lambda m, x, w: x / m.sqrt(x**2 + w**2),
        lambda m, x, w: m.tanh(x / w),
        lambda m, x, w: (m.Max(x + w, 0) - m.Max(x - w, 0)) / w - 1,
        lambda m, x, w: m.Min(m.Max(x / w, -1), 1),
        lambda m, x, w: 2 * sg.softmax(sg.concat(x, -x) / w)[0] - 1 if m is sg else np.tanh(x / w),
    ],
)
def test_a_width_from_an_input_is_judged_in_each_call(f):
    class Soft(sg.Model):
        mu, w = sg.param(), sg.data()
        x = sg.normal(mu, std=1)
        loss = f(sg, x, w)

    module = compiled(Soft)
    want = of_a_scalar(lambda x: f(Plain, x, 0.05), mu=0.3, C=1, breaks=(-0.05, 0.05))["mu"]
    assert_agrees(module.gradient({"mu": 0.3}, w=0.05, **RUN), {"mu": want})
    with pytest.raises(ValueError, match="pass over a pole or a sharp turn"):
        module.gradient({"mu": 0.3}, w=1e-9, **RUN)


def test_a_steep_clip_between_inputs_has_the_slope_of_a_step():
    class Clipped(sg.Model):
        mu, low, high = sg.param(), sg.data(), sg.data()
        x = sg.normal(mu, std=1)
        loss = sg.clip(1e8 * x, low, high)

    module = compiled(Clipped)
    assert_agrees(module.gradient({"mu": 0}, low=-2, high=1, **RUN), {"mu": 3 * norm.pdf(0)})


def test_parameters_alone_may_make_a_step():
    class Steep(sg.Model):
        mu, k = sg.param(), sg.param()
        x = sg.normal(mu, std=1)
        loss = sg.tanh(k * x)

    module = compiled(Steep)
    assert not derived(Steep).hazards
    assert module.gradient({"mu": 50, "k": 1e9}, **RUN).grad["mu"] == 0
    with pytest.raises(ValueError, match="`tanh` in `loss` is a step"):
        module.gradient({"mu": 0.3, "k": 1e9}, **RUN)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_direction_jumps_just_where_it_has_one_dimension(dtype):
    class Normalised(sg.Model):
        D = sg.size()
        mu = sg.param(D)
        z = sg.normal(mu, std=1)
        centred = z - sg.mean(z)
        loss = (centred / sg.sqrt(sg.mean(centred**2) + 1e-12))[0]

    module = compiled(Normalised, dtype=dtype)
    # Three entries less their mean lie in a plane, where the slope of the mean cosine is that of a Rayleigh law.
    assert_agrees(module.gradient({"mu": np.zeros(3)}, **RUN), {"mu": np.array([2, -1, -1]) * np.sqrt(np.pi / 24)})
    with pytest.raises(ValueError, match="pass over a pole"):
        module.gradient({"mu": [0.3, 0]}, **RUN)


@pytest.mark.parametrize(("length", "kinds"), [(16, set()), (2, {"swamp"})])
def test_the_origin_of_a_whole_draw_needs_no_twin(length, kinds):
    class Direction(sg.Model):
        mu, s = sg.param(length), sg.param(length)
        z = sg.normal(mu, std=sg.exp(s))
        loss = z[0] / sg.sqrt(z @ z)

    assert {hazard.kind for hazard in derived(Direction).hazards} == kinds


def test_a_negative_parameter_may_bring_a_pole_into_reach():
    class Saturating(sg.Model):
        mu, K = sg.param(), sg.param()
        z = sg.normal(mu, std=1)
        loss = sg.tanh(1 / (K + sg.exp(z)))

    module = compiled(Saturating)
    want = of_a_scalar(lambda z: np.tanh(1 / (1 + np.exp(z))), mu=0, C=1)["mu"]
    assert_agrees(module.gradient({"mu": 0, "K": 1}, **RUN), {"mu": want}, precision=0.001)
    with pytest.raises(ValueError, match="pass over a pole"):
        module.gradient({"mu": 0, "K": -1}, **RUN)


def test_an_exponent_may_make_a_pole():
    class Signed(sg.Model):
        mu, p = sg.param(), sg.data()
        x = sg.normal(mu, std=1)
        loss = x * abs(x) ** p

    assert_agrees(compiled(Signed).gradient({"mu": 0}, p=1, **RUN), {"mu": 4 * norm.pdf(0)})
    with pytest.raises(ValueError, match="pass over a pole"):
        compiled(Signed).gradient({"mu": 0}, p=-1, **RUN)


def test_price_sees_a_kink_that_a_tiny_constant_softens():
    with pytest.raises(ValueError, match="sharp turn"):
        estimated(scalar(lambda x: sg.sqrt(x**2 + 1e-16), "price"), POINT, samples=1000)
    with pytest.raises(ValueError, match="sharp turn"):
        estimated(scalar(lambda x: sg.softplus(1e9 * x) / 1e9, "price"), POINT, samples=1000)


def test_a_firm_turn_needs_enough_samples():
    module = compiled(scalar(lambda x: sg.sigmoid(1000 * x)))
    want = with_slopes(lambda mu, C: norm.cdf(mu / np.sqrt(C)), POINT)
    assert_agrees(module.gradient(POINT, **RUN | {"samples": 200_000}), want)
    with pytest.raises(ValueError, match="sharp turn"):
        module.gradient(POINT, samples=1000, seed=0)
