"""The very text that a refusal offers computes the function that it stands in for, at extreme values too."""

import itertools
import math
import re
import subprocess
import sys

import mpmath
import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
import sympy
import torch
from modules import built

import symgrad as sg
from symgrad.spellings import LOGARITHMS, RECIPES

inf, x, y = math.inf, *sympy.symbols("x y", real=True)
SIZES = [1e-300, 1e-20, 1e-9, 0.3, 1 - 1e-9, 1, 1 + 1e-9, 2.5, 40, 99, 101, 800, 1e5, 1e9, 1e20, 1e200, 1.7e308, inf]
EXTREMES = [0, *SIZES, *np.negative(SIZES)]
NAMES = [name for names in RECIPES.values() for name in names.split()]
Phi = sympy.erfc(-x / sympy.sqrt(2)) / 2
log_beta = sympy.loggamma(x) + sympy.loggamma(y) - sympy.loggamma(x + y)
log_binomial = sympy.loggamma(x + 1) - sympy.loggamma(y + 1) - sympy.loggamma(x - y + 1)


def advice(name):
    """The code in the refusal of `sg.name` or, if that exists, of a method of that name."""
    with pytest.raises(AttributeError) as refusal:
        getattr(sg.time if name in sg.__all__ else sg, name)
    (code,) = re.findall(r"write `([^`]+)`", str(refusal.value).splitlines()[-1])
    assert ("for its logarithm" in str(refusal.value)) == (name in LOGARITHMS)
    return code


def limit_at_minus_infinity(function):
    return lambda x: np.where(x == -inf, 0, function(x))


def precisely(formula):
    """With enough digits for terms of 1e308 to cancel. What is not real is NaN."""
    function = sympy.lambdify([x, y], formula, "mpmath")

    def at(*point):
        with mpmath.workdps(350 if formula.has(sympy.loggamma, sympy.polygamma) and max(point) > 1e9 else 50):
            try:
                value = mpmath.mpc(function(*map(mpmath.mpf, point)))
            except (ZeroDivisionError, ValueError, OverflowError):
                return math.nan
        return math.nan if value.imag else float(value.real)

    return lambda x, y=1.0: np.array([at(*point) for point in zip(*np.broadcast_arrays(x, y), strict=True)])


#: For each recipe's first name: the library's function, and a formula whose derivatives are the slopes.
ELEMENTWISE = {
    "abs": (np.abs, abs(x)),
    "sgn": (np.sign, sympy.S.Zero),
    "heaviside": (np.heaviside, None),
    "maximum": (np.maximum, sympy.Max(x, y)),
    "minimum": (np.minimum, sympy.Min(x, y)),
    "where": (lambda x, y: np.where(x > y, x, y), sympy.Max(x, y)),
    "clip": (lambda x: np.clip(x, -1, 1), sympy.Min(sympy.Max(x, -1), 1)),
    "square": (np.square, x**2),
    "pow": (np.power, None),
    "log1p": (np.log1p, sympy.log(1 + x)),
    "log2": (np.log2, sympy.log(x, 2)),
    "log10": (np.log10, sympy.log(x, 10)),
    "expm1": (np.expm1, sympy.exp(x)),
    "logaddexp": (np.logaddexp, sympy.log(sympy.exp(x) + sympy.exp(y))),
    "expit": (scipy.special.expit, 1 / (1 + sympy.exp(-x))),
    "log_expit": (scipy.special.log_expit, -sympy.log(1 + sympy.exp(-x))),
    "logit": (scipy.special.logit, sympy.log(x / (1 - x))),
    "ndtr": (scipy.special.ndtr, Phi),
    "log_ndtr": (scipy.special.log_ndtr, sympy.log(Phi)),
    "gelu": (limit_at_minus_infinity(lambda x: x * scipy.special.ndtr(x)), x * Phi),
    "silu": (limit_at_minus_infinity(lambda x: x * scipy.special.expit(x)), x / (1 + sympy.exp(-x))),
    "leaky_relu": (lambda x: torch.nn.functional.leaky_relu(torch.tensor(x)).numpy(), sympy.Max(x, x / 100)),
    "gammaln": (scipy.special.gammaln, sympy.loggamma(x)),
    "factorial": (lambda x: scipy.special.gammaln(x + 1), sympy.loggamma(x + 1)),
    "betaln": (precisely(log_beta), log_beta),
    "binomial": (precisely(log_binomial), log_binomial),
    "sec": (lambda x: 1 / np.cos(x), sympy.sec(x)),
    "csc": (lambda x: 1 / np.sin(x), sympy.csc(x)),
    "cot": (lambda x: 1 / np.tan(x), sympy.cot(x)),
    "sech": (lambda x: 1 / np.cosh(x), sympy.sech(x)),
    "coth": (lambda x: 1 / np.tanh(x), sympy.coth(x)),
    "arcsin": (np.arcsin, sympy.asin(x)),
    "arccos": (np.arccos, sympy.acos(x)),
    "arctan": (np.arctan, sympy.atan(x)),
    "arctan2": (np.arctan2, None),
    "asinh": (np.arcsinh, sympy.asinh(x)),
    "acosh": (np.arccosh, sympy.acosh(x)),
    "atanh": (np.arctanh, sympy.atanh(x)),
    "digamma": (scipy.special.digamma, sympy.digamma(x)),
    "erfinv": (scipy.special.erfinv, sympy.erfinv(x)),
    "floor": (np.floor, sympy.S.Zero),
    "ceil": (np.ceil, sympy.S.Zero),
    "detach": (lambda x: x, sympy.S.Zero),
}
DOMAINS = {
    "gammaln": lambda x, y: x > -inf,
    "digamma": lambda x, y: x > 1e-100,
    "factorial": lambda x, y: x >= 0,
    "betaln": lambda x, y: (x > 0) & (y > 0) & (x + y < 1e300),
    "binomial": lambda x, y: (y >= 0) & (y <= x) & (x < 1e300),
}


def first_name(name):
    return next(names.split()[0] for names in RECIPES.values() if name in names.split())


def module_of(code, backend, **shapes):
    class Advised(sg.Model):
        N = sg.size()
        for key, rank in shapes.items():
            vars()[key] = sg.param(*[N] * rank)
        z = sg.output(eval(code))

    return built(Advised, backend)


def check_elementwise(name, backend):
    (function, formula), code = ELEMENTWISE[name], advice(name)
    is_binary = bool(re.search(r"\by\b", code))
    grid = EXTREMES if not is_binary else [0, *SIZES[::2], 1, inf, -0.3, -800, -1e20, -inf]
    xs, ys = np.array(list(itertools.product(grid, grid if is_binary else [1])), float).T
    with np.errstate(all="ignore"):
        xs, ys = (each[DOMAINS.get(name, lambda x, y: x == x)(xs, ys)] for each in (xs, ys))
        params = {"x": xs, "y": ys} if is_binary else {"x": xs}
        wanted = function(*params.values())
        result, pullback = module_of(code, backend, **dict.fromkeys(params, 1)).vjp(params)
        slopes = pullback({"z": np.ones_like(xs)})
    if backend == "numba" and name in ("gammaln", "factorial"):
        # Beside its zeros at 1 and 2, SciPy's is right only to 1e-16, and not to its last digits.
        at = xs + (name == "factorial")
        is_near = (at > 0.5) & (at < 2.5)
        wanted[is_near] = precisely(sympy.loggamma(x))(at[is_near])
    # A logarithm near 0 that is a difference of others is known only to their rounding.
    slack = 1e-9 if name == "binomial" else 1e-14 if name == "betaln" else 1e-307
    np.testing.assert_allclose(result.outputs["z"], wanted, rtol=1e-9, atol=slack)
    is_finite = np.isfinite(wanted) & np.isfinite(xs) & np.isfinite(ys)
    for symbol in [x, y][: len(params)] if formula is not None else ():
        slope = precisely(formula.diff(symbol))(xs[is_finite], ys[is_finite])
        exists = np.isfinite(slope) & ((xs != ys) | (name != "where"))[is_finite]
        assert exists.sum() >= 5
        np.testing.assert_allclose(slopes[symbol.name][is_finite][exists], slope[exists], rtol=1e-6, atol=1e-11)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_an_elementwise_recipe_at_extreme_values(name):
    check_elementwise(name, "numpy")


@pytest.mark.slow
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_an_elementwise_recipe_at_extreme_values_on_numba(name):
    check_elementwise(name, "numba")


VECTORS = [[0.3, -0.9, 2], [0, 0, 0], [1, 2, inf], [-inf, 1, 2], [1e308, 1e-308, -800], [1e9, 1e9 + 1, 1e9 + 3]]
MATRICES = [[[2, 1, 0], [1, 3, 1], [0, 1, 4]], [[0, 2, 1], [3, 0, 0], [1, 1, 5]], np.diag([1e200, 1e200, 1e-300])]
WITH_INFINITIES = [[1, inf, 2], [-inf, 3, 0], [0, 1, 4]]
#: The function in NumPy or SciPy, in PyTorch for the slopes, and the ranks of its arguments.
ON_ARRAYS = {
    "sum": (np.sum, torch.sum, {"x": 1}),
    "mean": (np.mean, torch.mean, {"x": 1}),
    "max": (np.max, torch.amax, {"x": 1}),
    "min": (np.min, torch.amin, {"x": 1}),
    "var": (np.var, lambda x: x.var(correction=0), {"x": 1}),
    "std": (np.std, lambda x: x.std(correction=0), {"x": 1}),
    "norm": (lambda x: np.hypot.reduce(x), torch.linalg.norm, {"x": 1}),
    "cumsum": (np.cumsum, lambda x: x.cumsum(0), {"x": 1}),
    "roll": (lambda x: np.roll(x, 1), lambda x: x.roll(1), {"x": 1}),
    "pad": (lambda x: np.pad(x, 1), lambda x: torch.nn.functional.pad(x, (1, 1)), {"x": 1}),
    "flip": (np.flip, lambda x: x.flip(0), {"x": 1}),
    "repeat_interleave": (lambda x: np.repeat(x, 2), lambda x: x.repeat_interleave(2), {"x": 1}),
    "tile": (lambda x: np.tile(x, 2), lambda x: x.tile(2), {"x": 1}),
    "logsumexp": (scipy.special.logsumexp, lambda x: x.logsumexp(0), {"x": 1}),
    "softmax": (scipy.special.softmax, lambda x: x.softmax(0), {"x": 1}),
    "log_softmax": (scipy.special.log_softmax, lambda x: x.log_softmax(0), {"x": 1}),
    "dot": (np.dot, torch.matmul, {"x": 2, "y": 1}),
    "inner": (np.inner, torch.inner, {"x": 2, "y": 2}),
    "vdot": (np.vdot, lambda x, y: x.ravel() @ y.ravel(), {"x": 2, "y": 2}),
    "concatenate": (lambda *x: np.concatenate(x), lambda *x: torch.cat(x), {"x": 2, "y": 2}),
    "hstack": (lambda *x: np.hstack(x), lambda *x: torch.hstack(x), {"x": 2, "y": 2}),
    "stack": (lambda *x: np.stack(x), lambda *x: torch.stack(x), {"x": 1, "y": 1}),
    "zeros_like": (np.zeros_like, lambda x: 0 * x, {"x": 1}),
    "ones_like": (np.ones_like, lambda x: 0 * x, {"x": 1}),
    "transpose": (np.transpose, torch.t, {"A": 2}),
    "trace": (np.trace, torch.trace, {"A": 2}),
    "triu": (np.triu, torch.triu, {"A": 2}),
    "diag": (np.diag, torch.diag, {"A": 2}),
    "outer": (np.outer, torch.outer, {"x": 1, "y": 1}),
    "pi": (lambda x: np.pi, lambda x: 0 * x[0], {"x": 1}),
}
FACTORED = {
    "inv": (np.linalg.inv, torch.linalg.inv, {"A": 2}),
    "det": (lambda A: np.log(np.linalg.det(A)), torch.logdet, {"A": 2}),
    "slogdet": (lambda A: np.linalg.slogdet(A)[1], lambda A: torch.slogdet(A)[1], {"A": 2}),
    "solve": (np.linalg.solve, torch.linalg.solve, {"A": 2, "x": 1}),
    "matrix_exp": (scipy.linalg.expm, torch.matrix_exp, {"A": 2}),
    "cholesky": (np.linalg.cholesky, torch.linalg.cholesky, {"A": 2}),
}


@pytest.mark.parametrize("name", ON_ARRAYS | FACTORED)
def test_a_recipe_on_arrays(name):
    function, in_torch, ranks = (ON_ARRAYS | FACTORED)[name]
    module = module_of(advice(name), "numpy", **ranks)
    matrices = MATRICES if name in FACTORED else [*MATRICES, WITH_INFINITIES]
    matrices = {"cholesky": MATRICES[::2], "matrix_exp": MATRICES[:2]}.get(name, matrices)
    arrays = {1: VECTORS[:2] if name in FACTORED else VECTORS, 2: matrices}
    for position, given in enumerate(itertools.product(*(arrays[rank] for rank in ranks.values()))):
        params = {key: np.array(value, float) for key, value in zip(ranks, given, strict=True)}
        with np.errstate(all="ignore"):
            wanted, (result, pullback) = function(*params.values()), module.vjp(params)
        is_defined = ~np.isnan(wanted) | (name == "det")
        np.testing.assert_allclose(
            result.outputs["z"][is_defined], np.asarray(wanted)[is_defined], rtol=1e-12, atol=1e-15
        )
        if position == 0 or (position == 1 and name == "slogdet"):
            weights = np.random.default_rng(0).normal(size=np.shape(wanted))
            _, slopes = torch.autograd.functional.vjp(
                in_torch, tuple(map(torch.tensor, params.values())), torch.tensor(weights)
            )
            for key, slope in zip(params, slopes, strict=True):
                np.testing.assert_allclose(pullback({"z": weights})[key], slope, rtol=1e-12, atol=1e-15)


def test_the_least_over_time():
    class Least(sg.Model):
        x = sg.series()
        z = sg.output(eval(advice("min_over_time")))

    assert built(Least, "numpy").forward({}, x=VECTORS).outputs["z"].tolist() == np.min(VECTORS, axis=1).tolist()


@pytest.mark.parametrize("name", NAMES)
def test_each_name_is_offered_a_tested_recipe(name):
    assert first_name(name) in {*ELEMENTWISE, *ON_ARRAYS, *FACTORED, "min_over_time"}
    assert advice(name) == advice(first_name(name))


def test_logaddexp_sums_the_paths_of_a_lattice_that_starts_unreachable(backend):
    class Lattice(sg.Model):
        scores, seen, alive = sg.param(4), sg.series(4), sg.state(4)
        alive.init = (0, -inf, -inf, -inf)
        x, y = alive, sg.concat(-inf, alive[:3])
        alive.next = eval(advice("logaddexp")) + scores * seen
        loss = -alive.final[3]

    scores, seen = torch.tensor([-1.0, -2, -300, -4], dtype=torch.float64, requires_grad=True), np.eye(5, 4) + 1
    paths = (np.cumsum(moves) for moves in itertools.product((0, 1), repeat=5) if sum(moves) == 3)
    loss = -torch.stack([scores[path] @ torch.tensor(seen[range(5), path]) for path in paths]).logsumexp(0)
    loss.backward()
    result = built(Lattice, backend).gradient({"scores": scores.detach().numpy()}, seen=seen)
    np.testing.assert_allclose([result.loss, *result.grad["scores"]], [loss.item(), *scores.grad], rtol=1e-12)


def near_names(name):
    with pytest.raises(AttributeError) as refusal:
        getattr(sg, name)
    return re.findall(r"sg\.(\w+)", str(refusal.value).partition("did you mean")[2])


@pytest.mark.parametrize(
    ("name", "meant"), [("softmx", "softmax"), ("log_sum_exp", "logsumexp"), ("weiner", "wiener"), ("model", "Model")]
)
def test_a_slip_is_told_the_name(name, meant):
    assert near_names(name) == [meant]


def test_no_function_of_another_library_is_taken_for_a_slip():
    libraries = (np, np.linalg, scipy.linalg, scipy.special, scipy.stats, sympy, math, torch, torch.nn.functional)
    names = {name for library in libraries for name in dir(library)} - {*sg.__all__, *object.__dir__(sg)}
    offered = {
        (name.lower().replace("_", ""), near.lower().replace("_", "")) for name in names for near in near_names(name)
    }
    assert [(name, near) for name, near in offered if name != near] == []


@pytest.mark.parametrize("expression", ["sg.logm", "sg.time.shaped"])
def test_python_adds_no_guess_of_its_own(expression):
    done = subprocess.run([sys.executable, "-c", f"import symgrad as sg; {expression}"], capture_output=True, text=True)
    assert "has no" in done.stderr
    assert "did you mean" not in done.stderr.lower()
