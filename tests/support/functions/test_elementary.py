"""The elementary and special functions against MPFR, as compiled for three processors."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable

import gmpy2
import mpmath
import numpy as np
import pytest
from staged_kernels import PROCESSORS, Kernel, can_run, on_processor, register_lanes
from symgrad.templates.support.functions import elementary, powers, special, trigonometric
from symgrad.templates.support.numpy import beta
from symgrad.templates.support.staging.values import Value

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
DTYPES = ("float32", "float64")
INF, NAN = math.inf, math.nan
STAGED = vars(elementary) | vars(trigonometric) | vars(powers) | vars(special)
STAGED["sigmoid_given"] = lambda x: elementary.sigmoid_given(x, elementary.exp(-elementary.absolute(x)))


def exact_trigamma(x: gmpy2.mpfr) -> gmpy2.mpfr:
    if not gmpy2.is_finite(x):
        return gmpy2.mpfr(0 if x > 0 else NAN)
    if x <= 0:
        if gmpy2.is_integer(x):
            return gmpy2.inf()
        pi = gmpy2.const_pi()
        return (pi / gmpy2.sin(pi * (x - gmpy2.rint(x)))) ** 2 - exact_trigamma(1 - x)
    steps, y = sum(1 / (x + k) ** 2 for k in range(30)), x + 30
    return steps + 1 / y + 1 / (2 * y * y) + sum(b / y ** (2 * k + 3) for k, b in enumerate(BERNOULLI))


def by_mpmath(function: Callable[..., mpmath.mpf], *operands: gmpy2.mpfr) -> gmpy2.mpfr:
    return gmpy2.mpfr(str(function(*(mpmath.mpf(float(x)) for x in operands))))


@mpmath.workdps(30)
def exact_erfinv(x: gmpy2.mpfr) -> gmpy2.mpfr:
    return x * by_mpmath(lambda t: mpmath.erfinv(t) / t if t else 1, x) if abs(x) < 1 else gmpy2.atanh(x)


def exact_tetragamma(x: gmpy2.mpfr) -> gmpy2.mpfr:
    if not gmpy2.is_finite(x):
        return gmpy2.mpfr(-0.0 if x > 0 else NAN)
    if x <= 0:
        pi, t = gmpy2.const_pi(), x - gmpy2.rint(x)
        return exact_tetragamma(1 - x) - 2 * (pi / gmpy2.sin(pi * t)) ** 3 * gmpy2.cos(pi * t) if t else gmpy2.nan()
    steps, y = sum(2 / (x + k) ** 3 for k in range(30)), x + 30
    return -(steps + 1 / y**2 + 1 / y**3 + sum((2 * k + 3) * b / y ** (2 * k + 4) for k, b in enumerate(BERNOULLI)))


def exact_erfcx(x: gmpy2.mpfr) -> gmpy2.mpfr:
    if x > 1000:
        return (1 - 1 / (2 * x * x) + 3 / (4 * x**4)) / x / gmpy2.sqrt(gmpy2.const_pi())
    return gmpy2.exp(x * x) * gmpy2.erfc(x)


BERNOULLI = [gmpy2.mpq(*map(int, mpmath.bernfrac(n))) for n in range(2, 20, 2)]
MPFR_NAMES = (
    "exp expm1 log log1p sqrt tanh sinh cosh asinh acosh atanh sin cos tan asin acos atan atan2 erf erfc digamma"
)
EXACT: dict[str, Callable[..., gmpy2.mpfr]] = {name: getattr(gmpy2, name) for name in MPFR_NAMES.split()} | {
    "sigmoid": lambda x: 1 / (1 + gmpy2.exp(-x)),
    "softplus": lambda x: (x if x > 0 else 0) + gmpy2.log1p(gmpy2.exp(-abs(x))),
    "power": lambda x, y: x**y,
    "loggamma": lambda x: gmpy2.lgamma(x)[0],
    "trigamma": exact_trigamma,
    "tetragamma": exact_tetragamma,
    "erfcx": exact_erfcx,
    "erfinv": exact_erfinv,
}
EXACT["sigmoid_given"] = EXACT["sigmoid"]
# MPFR is slow on the special functions.
SAMPLES = dict.fromkeys(EXACT, 1500) | dict.fromkeys(("erf", "erfc", "erfcx", "loggamma", "digamma", "trigamma"), 400)
SAMPLES |= {"tetragamma": 200, "erfinv": 100}


def edges(dtype: str) -> np.ndarray:
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 1e-20, 0.5, 1, 2, 2.5, 3, 800, 2 / info.eps - 1, info.max, INF, NAN]
    return np.array([sign * size for size in sizes for sign in (1, -1)], dtype)


def around(centres: object, dtype: str) -> np.ndarray:
    """The floats at 0, 1, 2, 4, … places on either side of each centre."""
    x = np.array(centres, dtype)[:, None]
    places = np.array([0, *(sign * 2**k for k in (0, 1, 2, 5, 10, 15, 20) for sign in (1, -1))])
    return (x + places * np.spacing(x)).astype(dtype).ravel()


def hard_angles(dtype: str) -> np.ndarray:
    """Floats close to a multiple of π/2 in each binade: the continued fraction of π/2 finds the closest."""
    digits, angles = np.finfo(dtype).nmant + 1, []
    with gmpy2.context(precision=1400):
        for exponent in [*range(1, 45), *range(45, np.finfo(dtype).maxexp, 17)]:
            rest, numerators = gmpy2.const_pi() * gmpy2.exp2(digits - exponent - 1), [0, 1]
            while numerators[-1] < 2**digits:
                numerators.append(int(gmpy2.floor(rest)) * numerators[-1] + numerators[-2])
                rest = 1 / gmpy2.frac(rest)
            angles += [math.ldexp(numerator, exponent - digits) for numerator in numerators[-4:-1]]
    return np.array(angles, dtype)


@functools.cache
def arguments(name: str, dtype: str) -> tuple[np.ndarray, ...]:
    random, size, info = np.random.default_rng(0), SAMPLES[name], np.finfo(dtype)
    lowest, normal, highest = (math.log(x) for x in (info.smallest_subnormal, info.tiny, info.max))

    def anything() -> np.ndarray:
        return np.frombuffer(random.bytes(size * info.bits // 8), dtype)

    def scattered(octaves: int) -> np.ndarray:
        return random.choice([-1, 1], size) * 2 ** random.uniform(-octaves, octaves, size)

    if name in ("atan2", "power"):
        pairs = [np.array(list(itertools.product(edges(dtype), repeat=2))).T, (anything(), anything())]
        pairs += [(scattered(2), scattered(2)), (scattered(8), np.round(scattered(6)))]
        for x in (abs(anything()), random.uniform(0.7, 1.6, size), 1 + scattered(20) / 2**21):
            pairs.append((x, random.uniform(lowest - 2, highest + 2, size) / np.log(x)))
        return tuple(np.concatenate(column).astype(dtype) for column in zip(*pairs, strict=True))
    parts = [edges(dtype), anything(), scattered(40), *(random.uniform(-end, end, size) for end in (1, 4, 30))]
    parts += [around([-3, -2, -1, -0.5, -0.25, 0.5, 0.75, 1, 1.4616321449683623, 1.5, 2, 3], dtype)]
    if name in ("sin", "cos", "tan"):
        parts += [hard_angles(dtype), around(np.arange(1, 40) * np.pi / 4, dtype)]
    elif name in ("exp", "expm1", "sinh", "cosh", "sigmoid", "sigmoid_given", "softplus"):
        parts += [random.uniform(lowest - 2, end, size) for end in (normal, highest + 2)]
        parts += [around([lowest, lowest - math.log(2), highest, highest + math.log(2)], dtype)]
    elif name in ("erfinv", "atanh", "acosh"):
        parts += [1 + side * info.eps ** random.uniform(0, 1, size) for side in (-1, 1)]
    elif name == "erfc":
        parts += [np.sqrt(-random.uniform(lowest, normal + 5, size))]
    else:
        parts += [random.uniform(0, 4, size) * info.tiny, random.uniform(0, 4, size) / math.sqrt(info.max)]
    return (np.concatenate(parts).astype(dtype),)


@functools.cache
def expected(name: str, dtype: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rounded results, what each lacks in ulp, and the ulp in which errors are counted."""
    columns = arguments(name, dtype)
    with gmpy2.context(precision=90):
        exact = [EXACT[name](*map(gmpy2.mpfr, row)) for row in zip(*(x.tolist() for x in columns), strict=True)]
        rounded = np.array([float(y) for y in exact]).astype(dtype)
        scale = abs(rounded)
        if name in ("loggamma", "digamma", "tetragamma") and dtype == "float64":
            for i in np.flatnonzero((columns[0] < 0) & np.isfinite(rounded)):
                scale[i] = max(1, scale[i], abs(float(EXACT[name](1 - gmpy2.mpfr(columns[0][i])))))
        ulp = np.spacing(np.minimum(scale, np.nextafter(np.finfo(dtype).max, 0))).astype(float)
        lack = [float((y - near) / unit) for y, near, unit in zip(exact, rounded.tolist(), ulp.tolist(), strict=True)]
    return rounded, np.array(lack), ulp


def ulp_errors(name: str, dtype: str, found: np.ndarray) -> np.ndarray:
    """Infinite where a NaN, an infinity or the sign of a zero is wrong."""
    rounded, lack, ulp = expected(name, dtype)
    errors = abs((found.astype(float) - rounded) / ulp - lack)
    errors[(found == rounded) & np.isinf(found) | np.isnan(found) & np.isnan(rounded)] = 0
    errors[np.isnan(errors) | (found == 0) & (np.signbit(found) != np.signbit(rounded))] = INF
    return errors


def evaluate(cases: dict[tuple[str, str], tuple[np.ndarray, ...]]) -> dict[tuple[str, str], np.ndarray]:
    """One row of results for each number of lanes."""
    results = {}
    for (name, dtype), columns in cases.items():
        widths = (1, register_lanes(dtype), register_lanes(dtype) * (2 if dtype == "float64" else 4))
        kernels = [Kernel(STAGED[name], [(dtype, lanes)] * len(columns)) for lanes in widths]
        results[name, dtype] = np.array([kernel(*columns) for kernel in kernels])
    return results


EXACT_VALUES = {
    "exp": {0: 1, -800: 0, 800: INF},
    "expm1": {-800: -1},
    "log": {1: 0},
    "softplus": {800: 800, -800: 0},
    "sigmoid": {0: 0.5, -800: 0, 800: 1, -INF: 0, INF: 1},
    "tanh": {INF: 1, -INF: -1, 800: 1, 1e-20: 1e-20},
    "cos": {0: 1},
    "cosh": {0: 1},
    "acos": {1: 0},
    "erf": {INF: 1, -INF: -1},
    "erfc": {0: 1, INF: 0, -INF: 2},
    "loggamma": {1: 0, 2: 0},
    "power": {(0, 2): 0, (NAN, 0): 1, (800, 0): 1, (1, NAN): 1, (2, 3): 8, (-3, 2): 9, (3, 1): 3, (2, -1): 0.5},
}
RANGES = {"sigmoid": (0, 1), "erfc": (0, 2), "cosh": (1, INF), "softplus": (0, INF), "expm1": (-1, INF)}
EXACT_VALUES["sigmoid_given"], RANGES["sigmoid_given"] = EXACT_VALUES["sigmoid"], RANGES["sigmoid"]
RANGES |= dict.fromkeys(("tanh", "sin", "cos", "erf"), (-1, 1))


@pytest.mark.parametrize("processor", PROCESSORS)
def test_accuracy(processor: str, subtests: pytest.Subtests) -> None:
    if not can_run(processor):
        pytest.skip("needs AVX2")
    cases = {case: arguments(*case) for case in itertools.product(EXACT, DTYPES)}
    for (name, dtype), rows in on_processor(processor, evaluate, cases).items():
        with subtests.test(function=name, dtype=dtype):
            points = np.array(cases[name, dtype]).T
            for found in rows:
                errors = ulp_errors(name, dtype, found)
                assert errors.max() <= 4, f"{found[errors.argmax()]} at {points[errors.argmax()].tolist()}"
            low, high = RANGES.get(name, (-INF, INF))
            assert not np.any((rows < low) | (rows > high))
            for point, value in EXACT_VALUES.get(name, {}).items():
                index = np.isclose(points, np.array(point, dtype), rtol=0, atol=0, equal_nan=True).all(axis=1)
                assert set(rows[:, index].ravel()) == {np.array(value, dtype)[()]}, point


PIECEWISE = {
    "absolute": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "sign": lambda x: np.where(x == 0, x, np.sign(x)),
    "heaviside": lambda x: np.heaviside(x, 0.5),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("lanes", [1, 16])
def test_piecewise_functions_are_exact(dtype: str, lanes: int) -> None:
    x = edges(dtype)
    for name, exact in PIECEWISE.items():
        found = Kernel(STAGED[name], [(dtype, lanes)])(x)
        np.testing.assert_array_equal(found, exact(x))
        np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(exact(x)[found == 0]))
    np.testing.assert_array_equal(Kernel(lambda v: elementary.isnan(v).to(v.element), [(dtype, lanes)])(x), np.isnan(x))
    a, b = np.array(list(itertools.product(x, x))).T
    for name in ("maximum", "minimum"):
        np.testing.assert_array_equal(Kernel(STAGED[name], [(dtype, lanes)] * 2)(a, b), getattr(np, name)(a, b))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "exact"), [(f.__name__.replace("arc", "a"), f) for f in (np.maximum, np.minimum, np.arctan2, np.power)]
)
def test_a_scalar_or_a_number_may_meet_a_vector(name: str, exact: np.ufunc, dtype: str) -> None:
    def mixed(vector: Value, scalar: Value) -> list[Value]:
        return [STAGED[name](*pair) for pair in ((vector, scalar), (scalar, vector), (vector, 2), (1.5, vector))]

    x = np.linspace(0.25, 4, 8)
    found = Kernel(mixed, [(dtype, 8), (dtype, 1)])(x, 1.25)
    wanted = [exact(x, 1.25), exact(1.25, x), exact(x, 2), exact(1.5, x)]
    np.testing.assert_allclose(found, wanted, rtol=8 * np.finfo(dtype).eps)


@functools.cache
def differences_of_gammas() -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Operands that float32 holds, of any two sizes and of either sign, and the exact results."""
    random = np.random.default_rng(0)
    pairs = [10 ** random.uniform(-span, span, (2, 60)) for span in (1, 4, 17)] + [random.uniform(-5, 0, (2, 4))]
    x, y = np.hstack([*pairs, [[1e15, -0.5, 1, 1e30], [-0.5, 1e15, 1, 1e30]]]).astype("float32").astype(float)
    exact = {
        "logbeta": lambda a, b: EXACT["loggamma"](a) + EXACT["loggamma"](b) - EXACT["loggamma"](a + b),
        "digamma_step": lambda a, b: gmpy2.digamma(a + b) - gmpy2.digamma(a),
        "trigamma_step": lambda a, b: exact_trigamma(a + b) - exact_trigamma(a),
    }
    with gmpy2.context(precision=200):
        rows = [list(map(gmpy2.mpfr, pair)) for pair in zip(x.tolist(), y.tolist(), strict=True)]
        return x, y, {name: np.array([float(f(*row)) for row in rows]) for name, f in exact.items()}


@pytest.mark.parametrize(("dtype", "ulps"), [("float32", 1), ("float64", 32)])
@pytest.mark.parametrize(
    ("name", "on_arrays"),
    [
        ("logbeta", beta.log_of_beta),
        ("digamma_step", beta.digamma_difference),
        ("trigamma_step", beta.trigamma_difference),
    ],
)
def test_differences_of_gammas_do_not_cancel(name: str, on_arrays: Callable, dtype: str, ulps: int) -> None:
    x, y, exact = differences_of_gammas()
    scale = np.maximum(abs(exact[name]), (name == "logbeta") | (x < 0))
    for function in (Kernel(STAGED[name], [(dtype, register_lanes(dtype))] * 2), on_arrays):
        found = function(x.astype(dtype), y.astype(dtype))
        errors = abs(found - exact[name]) / np.spacing(scale.astype(dtype))
        assert found.dtype == dtype
        assert errors.max() <= ulps, (x[errors.argmax()], y[errors.argmax()])
        if name == "logbeta":
            limits = function(*np.array([[0, INF, NAN, 1], [2, 2, 1, NAN]], dtype))
            np.testing.assert_array_equal(limits, [INF, -INF, NAN, NAN])


@pytest.mark.parametrize("name", ["sin", "tan", "loggamma", "digamma", "trigamma", "tetragamma"])
def test_a_lane_that_branches_leaves_the_others_alone(name: str) -> None:
    kernel = Kernel(STAGED[name], [("float64", 8)])
    x = np.array([0.1, 0.7, 1.5, 2.5, 5.0, 80.0])
    for garbage in (NAN, INF, -INF, 1e300, -1e300, -2.5):
        np.testing.assert_array_equal(kernel([garbage, *x, garbage])[1:-1], kernel(x))
