"""At an infinite bound, a probability of 0 or a distance of 0, each derivative is right or else not a finite number.

The compiled equations run here in an interpreter with the precision and range of a float, so that forward mode can be
tried on every model. The truth is a one-sided difference of the model as written, in high precision.
"""

import collections
import functools

import gmpy2
import numpy as np
import pytest
from stable_forms import NAMES

from symgrad.calculus.entry_points import derive_entry_points
from symgrad.calculus.expand import expand
from symgrad.ir.graph import INPUT
from symgrad.ir.interpreter import Interpreter
from symgrad.ir.operations.elementwise import multiply, scale
from symgrad.ir.points import Point
from symgrad.language.model import specification_of
from symgrad.proofs.numerical import precise
from symgrad.proofs.numerical.precise import Precise

inf = np.inf
STEPS = 3


def model_of(text, params, data):
    """A model of these lines. A state carries the loss, which makes forward mode a rival to reverse mode."""
    lines = [f"{name} = sg.param(*{np.shape(value)})" for name, value in params.items()]
    lines += [f"{name} = sg.data(*{np.shape(value)})" for name, value in data.items()]
    lines += ["clock, total = sg.series(), sg.state()", *text.split("; ")]
    lines += ["total.next = total + cost + clock", "loss = total.final"]
    scope = dict(NAMES)
    exec("class Case(sg.Model):\n" + "".join(f"    {line}\n" for line in lines), scope)
    return scope["Case"]


def run(equations, inputs, bits=53, exponent=1024):
    point = Point({}, (STEPS,), {})
    leaves = [node for node in equations.order() if node.op is INPUT]
    given = {n.leaf.key: np.broadcast_to(inputs.get(n.leaf.key, 0.0), point.array_shape(n)) for n in leaves}
    evaluation = Interpreter(equations, Precise).run(point.with_inputs(given), bits, exponent)
    return {key: evaluation.array(node) for key, node in equations.results.items()}


Answers = collections.namedtuple("Answers", "slopes reverse forward curvatures hessian")


def answers(text, params, data):
    derived = derive_entry_points(specification_of(model_of(text, params, data)))
    # 0 log 0 is taken as its limit.
    written = derived.written.rewrite(lambda node: scale(*node.operands) if node.op is multiply else None)
    entry_points = {name: expand(entry_point) for name, entry_point in derived.entry_points.items()}
    units = [(name, index) for name, value in params.items() for index in np.ndindex(np.shape(value))]

    def moved(places, by, start):
        values = {name: precise.numbers(np.array([start(value)], float)) for name, value in params.items()}
        for name, index in places:
            values[name][0, *index] += by
        return {name: value[0] for name, value in values.items()}

    def flat(results, role):
        return np.array([results[f"{role}:{name}"][index] for name, index in units], float)

    with precise.precision(1200):
        step = gmpy2.mpfr(2) ** -200
        loss = functools.cache(
            lambda *places: run(written, data | moved(places, step, np.array), 1200, 1 << 16)["loss"][()]
        )
        slopes = [(loss(i) - loss()) / step for i in units]
        curvatures = [[(loss(*sorted([i, j])) - loss(i) - loss(j) + loss()) / step**2 for j in units] for i in units]
    directions = [{f"direction:{k}": v for k, v in moved([i], 1, np.zeros_like).items()} for i in units]
    return Answers(
        np.array(slopes, float),
        *(flat(run(entry_points[entry_point], data | params), "grad") for entry_point in ("gradient", "tangent")),
        np.array(curvatures, float),
        np.array([flat(run(entry_points["curvature"], data | params | along), "curvature") for along in directions]),
    )


def assert_right_where_finite(found, truth):
    np.testing.assert_allclose(found, np.where(np.isfinite(found), truth, found), 1e-9, 1e-9)


#: Distribution functions with the parameters a and b, each with the lower end of its support.
CDFS = {
    "normal": ("Phi((T - a) / b)", -inf),
    "normal by its precision": ("erfc((a - T) * exp(b)) / 2", -inf),
    "normal by its variance": ("Phi((T - a) / sqrt(b))", -inf),
    "error function": ("erf((T - a) / b) / 2", -inf),
    "logistic": ("sigmoid((T - a) / b)", -inf),
    "logistic, written out": ("1 / (1 + exp(-b * (T - a)))", -inf),
    "hyperbolic": ("(1 + tanh(b * T - a)) / 2", -inf),
    "Cauchy": ("atan((T - a) / b) / np.pi + 0.5", -inf),
    "Gumbel": ("exp(-exp((a - T) / b))", -inf),
    "complementary log-log": ("1 - exp(-exp(b * T + a))", -inf),
    "Laplace": ("where(T < a, exp((T - a) / b) / 2, 1 - exp((a - T) / b) / 2)", -inf),
    "uniform": ("Min(Max((T - a + 1) / (4 * b), 0), 1)", -inf),
    "exponential": ("1 - exp(-a * b * T)", 0),
    "Weibull": ("1 - exp(-((T / a) ** b))", 0),
    "Weibull in logarithms": ("1 - exp(-exp(b * (log(T) - a)))", 0),
    "Rayleigh": ("1 - exp(-((T / a) ** 2) / b)", 0),
    "log-normal": ("Phi(log(T / a) / b)", 0),
    "log-logistic": ("1 / (1 + (T / a) ** -b)", 0),
    "Fréchet": ("exp(-((a / T) ** b))", 0),
    "Lomax": ("1 - (1 + T / a) ** -b", 0),
    "Gompertz": ("1 - exp(-a * (exp(b * T) - 1))", 0),
    "Lévy": ("erfc(sqrt(a / (b * T)))", 0),
}


@pytest.mark.parametrize("name", CDFS)
def test_an_interval_with_an_open_end(name):
    cdf, start = CDFS[name]
    text = f"cost = sg.sum(log(({cdf.replace('T', 'high')}) - ({cdf.replace('T', 'low')})))"
    found = answers(text, {"a": 0.75, "b": 1.5}, {"low": [start, 1, start], "high": [1, inf, inf]})
    np.testing.assert_allclose([found.reverse, found.forward], [found.slopes] * 2, 1e-9)
    np.testing.assert_allclose(found.hessian, found.curvatures, 1e-9)


CHAIN = {"A": (np.eye(4) + np.eye(4, k=1)) / 2, "y": [0, 1, 1.5, 2]}
START = "f = state(4); f.init = [0, -inf, -inf, -inf]; "
EMIT = " - (y - a) ** 2 * b; cost = logsumexp(f.next)"
MASK = {"z": [1, 2, 3], "mask": [0, -inf, 0]}
LINE = {"x": [0, 0.5, 2], "y": [1, 0.5, -1]}
GRID = {"X": [[0, 0], [0.5, 1], [2, 0.25]], "y": [1, 0.5, -1]}
EXPANDED = "Z = X * [a, b]; n = sg.sum(Z**2, axis=1); s = n[:, None] + n - 2 * Z @ Z.T; "
GAUSSIAN = "; C = K + eye(3); cost = y @ solve(C, y) + logdet(C)"
#: Lines and their data. Here every derivative exists and must be found, but for those Hessians that may be NaN.
REGULAR = {
    "a chain by a product": (START + "f.next = log(exp(f) @ A)" + EMIT, CHAIN),
    "a chain by logsumexp": (START + "f.next = logsumexp(f[:, None] + log(A), axis=0)" + EMIT, CHAIN),
    "a tempered chain": (START + "f.next = logsumexp(b * (f[:, None] + log(A)), axis=0) / b" + EMIT, CHAIN),
    "a best path": (START + "f.next = sg.max(b * f[:, None] + log(A), axis=0)" + EMIT, CHAIN),
    "a chain with masked weights": (
        START + "W = A * exp(a * y); f.next = log(exp(f) @ (W / sg.sum(W, axis=1)[:, None]))" + EMIT,
        CHAIN,
    ),
    "a chain of probabilities": (
        "p = state(4); p.init = [1, 0, 0, 0]; p.next = exp(log(p @ A) - (y - a) ** 2 * b); cost = log(sg.sum(p.next))",
        CHAIN,
    ),
    "an alignment": (START + "g = concat(-inf, f[:3]); f.next = log(exp(f) + exp(g))" + EMIT, {"y": CHAIN["y"]}),
    "a weighted alignment": (
        START + "g = concat(-inf, f[:3]); f.next = log(a * exp(f) + (1 - a) * exp(g))" + EMIT,
        {"y": CHAIN["y"]},
    ),
    "a masked softmax": ("cost = softmax((a * z + mask) / b) @ z", MASK),
    "a masked log softmax": ("cost = log(softmax((a * z + mask) * b)[0])", MASK),
    "a mask of ones": ("cost = softmax((a * z + log(exp(mask))) / b) @ z", MASK),
    "a mask by choice": ("cost = softmax(where(mask < 0, -inf, a * z) / b) @ z", MASK),
    "a row that is all masked": (
        "p = softmax((a * z + M) / b); cost = sg.sum(where(isnan(p), 0, p) * z)",
        {"z": [1, 2], "M": [[0, 0], [-inf, -inf]]},
    ),
    "an entropy": ("p = softmax((a * z + mask) / b); cost = sg.sum(where(p > 0, p * log(p), 0))", MASK),
    "an entropy with no choice": ("p = softmax((a * z + mask) / b); cost = sg.sum(p * log(p))", MASK),
    "an entropy of weights": ("p = exp(mask) * (a + b * z); cost = sg.sum(p * log(p))", MASK),
    "an entropy in logarithms": ("l = log_softmax((a * z + mask) / b); cost = sg.sum(exp(l) * l)", MASK),
    "a probability that is not picked": ("cost = log(exp(mask) * (a + b * z))[0]", MASK),
    "outer cuts": (
        "F = sigmoid((concat(-inf, a, 2 * a, inf) - 1) / b); cost = sg.sum(log(F[1:] - F[:-1]) * z)",
        {"z": [1, 2, 3]},
    ),
    "a density at an open end": ("cost = sg.sum(exp(-(((mask - a) / b) ** 2)))", {"mask": MASK["mask"]}),
    "a rectified open end": ("cost = sg.sum(relu(mask * b + a) ** 2)", {"mask": MASK["mask"]}),
    "Matérn 1/2": ("K = b * exp(-sqrt(((x[:, None] - x) / a) ** 2))" + GAUSSIAN, LINE),
    "Matérn 3/2": ("r = Abs(x[:, None] / a - x / a); K = b * (1 + r) * exp(-r)" + GAUSSIAN, LINE),
    "a powered exponential": ("K = exp(-((Abs(x[:, None] - x) / a) ** b))" + GAUSSIAN, LINE),
    "weighted distances": ("r = sqrt(D @ [a, b]); cost = sg.sum((1 + r) * exp(-r))", {"D": [[0, 0], [1, 2]]}),
    "a quadratic form": ("u = a * v; cost = cos(sqrt(u @ (b * eye(2)) @ u)) * b", {"v": [0, 0]}),
    "a discarded root": ("s = a - 0.75; cost = where(s > 1, cos(sqrt(s)), b**2)", {}),
    "a root that a later step discards": (
        "h = state(); h.next = sqrt(a - 0.75); cost = where(b > 9, cos(h), b**2)",
        {},
    ),
    "a root that is not picked": ("cost = cos(sqrt(concat(a - 0.75, b)))[1]", {}),
    "a root with a weight of 0": ("cost = (b - w * sqrt(a - 0.75)) ** 2", {"w": 0}),
    "a root times its operand": ("s = a - 0.75; cost = b**2 + s * sqrt(s)", {}),
    "expanded Matérn 1/2": (EXPANDED + "K = exp(-sqrt(Max(s, 0)))" + GAUSSIAN, GRID),
    "expanded Matérn 5/2": (EXPANDED + "r = sqrt(5 * Max(s, 0)); K = (1 + r + r**2 / 3) * exp(-r)" + GAUSSIAN, GRID),
    "expanded RBF": (EXPANDED + "K = exp(-(sqrt(relu(s)) ** 2))" + GAUSSIAN, GRID),
    "expanded under Abs": (EXPANDED + "K = exp(-sqrt(Abs(s)))" + GAUSSIAN, GRID),
    "expanded under a choice": (EXPANDED + "K = exp(-where(s > 0, sqrt(s), 0))" + GAUSSIAN, GRID),
    "an expanded peak": ("r = sqrt(Max(a**2 + b**2 / 4 - a * b, 0)); cost = (1 + r) * exp(-r)", {}),
    "a great circle": ("cost = b * exp(-acos(Min(Max(cos(a * t) + a - a, -1), 1)))", {"t": 0}),
    "a squared norm": ("cost = sqrt((a - 0.75) ** 2 + (b - 1.5) ** 2) ** 2", {}),
    "a smooth peak": ("r = sqrt(3 * (a - 0.75) ** 2); cost = b * (1 + r) * exp(-r)", {}),
    "a clamped peak": ("r = sqrt(Max((a - 0.75) ** 2, 0)); cost = b * (1 + r) * exp(-r)", {}),
    "a rectified peak": ("r = sqrt(relu((a - 0.75) ** 2)); cost = b * cos(r)", {}),
    "a peak of a Gram matrix": ("Z = outer([a - 0.75, 0], [1, 2]); cost = b * cos(sqrt((Z @ Z.T)[0, 0]))", {}),
    "a peak by a power": ("cost = b * exp(-((((a - 0.75) ** 2) ** 0.5) ** 2))", {}),
    "a peak by a logarithm": ("cost = b * exp(log((a - 0.75) ** 2))", {}),
    "a root of a fourth power": ("cost = b * sqrt((a - 0.75) ** 4)", {}),
    "a peak with a safe norm": ("s = (a - 0.75) ** 2; cost = b * cos(where(s > 0, sqrt(where(s > 0, s, 1)), 0))", {}),
    "two halves of a square": ("u = a - 0.75; cost = b * (Max(u, 0) ** 2 + Max(-u, 0) ** 2)", {}),
    "a divergence": ("p = exp(mask) * (a + b * z); cost = sg.sum(p * log(p / z) - p * (log(p) - a))", MASK),
    "Matérn by Abs": ("r = Abs(a - 0.75); cost = b * (1 + r) * exp(-r)", {}),
    "a sum of exponentials by hand": ("cost = (Max(2 * a, b) + log(1 + exp(-Abs(b - 2 * a)))) ** 2", {}),
    "a sum of exponentials in order": ("m = Max(2 * a, b); cost = (m + log(1 + exp(Min(b, 2 * a) - m))) ** 2", {}),
    "the size of a square": ("cost = b * exp(Abs((a - 0.75) ** 2))", {}),
    "the peak of a sinc": ("u = a - 0.75; cost = b * where(u == 0, 1, sin(u) / u)", {}),
    "forces with no self": ("s = ((x[:, None] - x) / a) ** 2; cost = sg.sum(where(s > 0, b / sqrt(s), 0))", LINE),
    "a kink in time": ("h = state(2); h.next = h / 2 + [a - 0.75, 1.5 - b]; cost = sg.sum(cos(Abs(h))) * b", {}),
    "Huber's loss": ("r = Abs(a - 0.75); q = Min(r, 1); cost = b * q * (r - q / 2)", {}),
    "softplus by hand": ("z = a - 0.75; cost = b * (Max(z, 0) + log(1 + exp(-Abs(z))))", {}),
}
MAY_LACK_A_HESSIAN = ("peak", "norm", "fourth power", "its operand")


@pytest.mark.parametrize("name", REGULAR)
def test_derivatives_that_exist_are_found(name):
    text, data = REGULAR[name]
    found = answers(text, {"a": 0.75, "b": 1.5}, data)
    np.testing.assert_allclose([found.reverse, found.forward], [found.slopes] * 2, 1e-9, 1e-9, equal_nan=False)
    assert_right_where_finite(found.hessian, found.curvatures)
    assert any(word in name for word in MAY_LACK_A_HESSIAN) or np.isfinite(found.hessian).all()


#: At a = 0 the slope in a is a limit of 0 times infinity, and it is not 0.
LIMITS = [
    "cost = b * cos(sqrt(a))",
    "cost = b * sqrt(a) ** 2",
    "cost = b * sqrt(a) * sqrt(2 * a)",
    "cost = b * (a**0.25) ** 4",
    "cost = b * (a ** (1 / b)) ** b",
    "r = sqrt(a); cost = b * (1 + r) * exp(-r)",
    "cost = b * acos(1 - a) ** 2",
    "cost = b * exp(log(a))",
    "cost = b / (1 + 1 / a)",
    "cost = b * a + exp(b / (1 + 1 / a))",
    "cost = b * exp(log(a) / (1 + a))",
    "cost = b * exp(-loggamma(a))",
    "cost = sigmoid(log(a) + b)",
    "cost = where(b > 0, b * cos(sqrt(a)), 0)",
    "cost = logsumexp(log(concat(a, b)))",
    "cost = b * exp(logsumexp(log(concat(a, 2 * a))))",
    "cost = softmax(log(concat(a, b)))[1]",
    "cost = log(exp(log(a)) + exp(b))",
    "d = sqrt(concat(a, b)); cost = logdet(outer(d, d) * eye(2) + eye(2))",
    "cost = b * cos(sqrt(sg.sum(eye(2) @ [a, 0])))",
    "h = state(); h.init = sqrt(a); h.next = h; cost = b * h**2",
    "h = state(); h.next = sqrt(a); cost = where(b > 0, b * h**2, 0)",
    "f = state(2); f.init = log(concat(a, b)); f.next = f; cost = logsumexp(f)",
]


@pytest.mark.parametrize("text", LIMITS)
def test_a_limit_is_never_taken_for_0(text):
    found = answers(text, {"a": 0.0, "b": 1.5}, {})
    assert abs(found.slopes[0]) > 0.01
    for slopes in (found.reverse, found.forward):
        assert_right_where_finite(slopes, found.slopes)
        assert np.isfinite(slopes[1])
    np.testing.assert_array_equal(np.isfinite(found.reverse), np.isfinite(found.forward))
    assert_right_where_finite(found.hessian, found.curvatures)
