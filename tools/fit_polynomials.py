"""Recompute templates/support/functions/coefficients.py: `python tools/fit_polynomials.py`.

Each polynomial minimises the largest weighted error on its interval. The weight turns an error of the polynomial into
one of the function that it serves, which is printed in units of 2**-precision.
"""

from __future__ import annotations

import dataclasses
import itertools
import textwrap
from collections.abc import Callable
from pathlib import Path

import mpmath as mp
import numpy as np
from mpmath import asin, atan, cos, cot, coth, erf, erfc, exp, expm1, log, loggamma, pi, psi, sin, sqrt

mp.mp.dps = 70
OUTPUT = Path(__file__).parent.parent / "templates" / "support" / "functions" / "coefficients.py"
PRECISION = {32: 24, 64: 53}
GRID_POINTS = 600


@dataclasses.dataclass(frozen=True)
class Fit:
    name: str
    meaning: str
    function: Callable[[mp.mpf], mp.mpf]
    weight: Callable[[mp.mpf], mp.mpf]
    interval: tuple[float, float] | dict[int, tuple[float, float]]
    terms: dict[int, int]


def of_square(function: Callable[[mp.mpf], mp.mpf]) -> Callable[[mp.mpf], mp.mpf]:
    return lambda z: function(sqrt(z))


def of_ratio(function: Callable[[mp.mpf], mp.mpf], centre: float) -> Callable[[mp.mpf], mp.mpf]:
    """The function of x as one of v = (x - centre) / (x + centre)."""
    return lambda v: function(centre * (1 + v) / (1 - v))


def of_inverse_square(function: Callable[[mp.mpf], mp.mpf]) -> Callable[[mp.mpf], mp.mpf]:
    return lambda w: function(1 / sqrt(w))


def erfinv_ratio(w: mp.mpf) -> mp.mpf:
    """erfinv(x) / x as a function of w = -log(1 - x²)."""
    x = sqrt(-expm1(-w))
    return mp.erfinv(x) / x


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)

# The intervals of reduced arguments are a little wide, because the reduction rounds.
FITS = [
    Fit(
        "EXP_TERMS",
        "exp(r) = 1 + r + r² P(r)",
        lambda r: (expm1(r) - r) / r**2,
        lambda r: r**2 / expm1(r),
        (-0.3467, 0.3467),
        {32: 5, 64: 10},
    ),
    Fit(
        "EXP_STEP_TERMS",
        "exp(r) = 1 + r P(r), between the entries of a table of 2**(j / n) that fills two registers",
        lambda r: expm1(r) / r,
        lambda r: r,
        {32: (-0.01085, 0.01085), 64: (-0.02167, 0.02167)},
        {32: 2, 64: 6},
    ),
    Fit(
        "COTH_TERMS",
        "h coth(h) = 1 + h² P(h²)",
        of_square(lambda h: (h * coth(h) - 1) / h**2),
        lambda z: z,
        (0, 0.1734**2),
        {32: 2, 64: 5},
    ),
    Fit(
        "SINH_TERMS",
        "sinh(x) = x + x³ P(x²)",
        of_square(lambda x: (mp.sinh(x) - x) / x**3),
        lambda z: z,
        (0, 1),
        {32: 3, 64: 7},
    ),
    Fit(
        "LOG_TERMS",
        "2 atanh(s) = 2 s + s³ P(s²)",
        of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        lambda z: z / 2,
        (0, 0.04),
        {32: 3, 64: 7},
    ),
    Fit(
        "WIDE_LOG_TERMS",
        "2 atanh(s) = 2 s + 2 s³ / 3 + s⁵ P(s²)",
        of_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
        lambda z: z**2 / 2,
        (0, 0.04),
        {64: 8},
    ),
    Fit(
        "SIN_TERMS",
        "sin(r) = r + r³ P(r²)",
        of_square(lambda r: (sin(r) - r) / r**3),
        lambda z: z,
        (0, 0.8**2),
        {32: 3, 64: 6},
    ),
    Fit(
        "COS_TERMS",
        "cos(r) = 1 + r² P(r²)",
        of_square(lambda r: (cos(r) - 1) / r**2),
        lambda z: z,
        (0, 0.8**2),
        {32: 4, 64: 7},
    ),
    Fit(
        "COT_TERMS",
        "r cot(r) = 1 + r² P(r²)",
        of_square(lambda r: (r * cot(r) - 1) / r**2),
        lambda z: z,
        (0, 0.8**2),
        {32: 4, 64: 9},
    ),
    Fit(
        "ASIN_TERMS",
        "asin(s) = s + s³ P(s²)",
        of_square(lambda s: (asin(s) - s) / s**3),
        lambda z: z,
        (0, 0.25),
        {32: 5, 64: 12},
    ),
    Fit(
        "ATAN_TERMS",
        "atan(t) = t + t³ P(t²)",
        of_square(lambda t: (atan(t) - t) / t**3),
        of_square(lambda t: t**3 / atan(t)),
        (0, 1),
        {32: 8, 64: 20},
    ),
    Fit(
        "ERF_TERMS",
        "erf(x) = x + x P(x²)",
        of_square(lambda x: erf(x) / x - 1),
        of_square(lambda x: x / erf(x)),
        (0, 1),
        {32: 7, 64: 12},
    ),
    Fit(
        "ERFC_TERMS",
        "(1 + 2 x) exp(x²) erfc(x) = 1 + P(v), where v = (x - 3) / (x + 3)",
        of_ratio(lambda x: (1 + 2 * x) * exp(x**2) * erfc(x) - 1, 3),
        lambda v: 1,
        (-2.5 / 3.5, 25 / 31),
        {32: 10, 64: 22},
    ),
    Fit(
        "ERFINV_TERMS",
        "erfinv(x) = x (√π / 2 + w P(w - 25/8)), where w = -log(1 - x²)",
        lambda v: (erfinv_ratio(v + 3.125) - sqrt(pi) / 2) / (v + 3.125),
        lambda v: (v + 3.125) / erfinv_ratio(v + 3.125),
        (-3.125, 3.125),
        {32: 10, 64: 23},
    ),
    Fit(
        "ERFINV_TAIL_TERMS",
        "erfinv(x) = x √w (1 + P(4 / √w - 1)), where w = -log(1 - x²)",
        lambda v: erfinv_ratio((4 / (1 + v)) ** 2) * (1 + v) / 4 - 1,
        lambda v: 1,
        {32: (0, 0.601), 64: (-0.335, 0.601)},
        {32: 8, 64: 27},
    ),
    Fit(
        "LOGGAMMA_TERMS",
        "loggamma(x) = (x - 1) (x - 2) (1/2 + P(v)), where v = (x - 5/4) / (x + 5/4)",
        of_ratio(lambda x: loggamma(x) / ((x - 1) * (x - 2)) - 0.5, 1.25),
        lambda v: 2,
        (-3 / 7, 7 / 17),
        {64: 25},
    ),
    Fit(
        "DIGAMMA_TERMS",
        "x digamma(x) = (x - root) (1 + P(v)), where v = (x - 5/4) / (x + 5/4)",
        of_ratio(lambda x: x * psi(0, x) / (x - DIGAMMA_ROOT) - 1, 1.25),
        lambda v: 1,
        (-3 / 7, 7 / 17),
        {64: 24},
    ),
    Fit(
        "LOGGAMMA_FAR_TERMS",
        "loggamma(x) = (x - 1/2) (log(x) - 1) + (log(2 π) - 1) / 2 + P(1 / x²) / x",
        of_inverse_square(lambda x: x * (loggamma(x) - (x - 0.5) * (log(x) - 1) - (log(2 * pi) - 1) / 2)),
        sqrt,
        (0, 1 / 9),
        {64: 11},
    ),
    Fit(
        "DIGAMMA_FAR_TERMS",
        "digamma(x) = log(x) - 1 / (2 x) - P(1 / x²) / x²",
        of_inverse_square(lambda x: x**2 * (log(x) - 1 / (2 * x) - psi(0, x))),
        lambda w: w,
        (0, 1 / 9),
        {64: 11},
    ),
    Fit(
        "TRIGAMMA_FAR_TERMS",
        "trigamma(x) = 1 / x + 1 / (2 x²) + P(1 / x²) / x³",
        of_inverse_square(lambda x: x**3 * (psi(1, x) - 1 / x - 1 / (2 * x**2))),
        lambda w: w,
        (0, 1 / 9),
        {64: 12},
    ),
    Fit(
        "TETRAGAMMA_FAR_TERMS",
        "tetragamma(x) = -1 / x² - 1 / x³ - P(1 / x²) / x⁴",
        of_inverse_square(lambda x: -(x**4) * (psi(2, x) + 1 / x**2 + 1 / x**3)),
        lambda w: w,
        (0, 1 / 9),
        {64: 13},
    ),
    Fit(
        "LOGGAMMA_POLE_TERMS",
        "sin(π t) / π = t + t³ P(t²)",
        of_square(lambda t: (sin(pi * t) / pi - t) / t**3),
        lambda z: z,
        (0, 0.25),
        {64: 8},
    ),
    Fit(
        "DIGAMMA_POLE_TERMS",
        "π cot(π t) = 1 / t + t P(t²)",
        of_square(lambda t: (pi * cot(pi * t) - 1 / t) / t),
        lambda z: z,
        (0, 0.25),
        {64: 15},
    ),
    Fit(
        "TRIGAMMA_POLE_TERMS",
        "π² / sin(π t)² = 1 / t² + P(t²)",
        of_square(lambda t: (pi / sin(pi * t)) ** 2 - 1 / t**2),
        of_square(lambda t: (sin(pi * t) / pi) ** 2),
        (0, 0.25),
        {64: 16},
    ),
    Fit(
        "TETRAGAMMA_POLE_TERMS",
        "2 π³ cos(π t) / sin(π t)³ = (1/4 - t²) P(t²) / t³",
        of_square(lambda t: 2 * (pi * t / sin(pi * t)) ** 3 * cos(pi * t) / (0.25 - t**2)),
        lambda z: 1 / 8,
        (0, 0.25),
        {64: 18},
    ),
    Fit(
        "HALF_TURN_SIN_TERMS",
        "sin(π t) = t P(t²)",
        of_square(lambda t: sin(pi * t) / t),
        of_square(lambda t: t / sin(pi * t)),
        (0, 0.25),
        {32: 5, 64: 9},
    ),
    Fit(
        "HALF_TURN_COS_TERMS",
        "cos(π t) = P(t²)",
        of_square(lambda t: cos(pi * t)),
        lambda z: 1,
        (0, 0.25),
        {32: 5, 64: 9},
    ),
]

# Constants as sums, with the significant bits of each piece. A short piece times a small integer is exact.
SPLITS = [
    ("LOG_2_PIECES", "log(2)", log(2), {32: (15, 24), 64: (41, 53)}),
    ("HALF_PI_PIECES", "π / 2", pi / 2, {32: (24, 24, 24), 64: (53, 53, 53)}),
    ("HALF_PI_SHORT_PIECES", "π / 2", pi / 2, {32: (12, 12, 12, 24), 64: (26, 26, 33, 53)}),
    ("DIGAMMA_ROOT_PIECES", "The positive root of digamma", DIGAMMA_ROOT, {64: (53, 53)}),
]


def remez(fit: Fit, bits: int) -> tuple[list[mp.mpf], mp.mpf]:
    """The best coefficients, constant first, and their weighted error, by exchange on a Chebyshev grid."""
    terms = fit.terms[bits]
    low, high = map(mp.mpf, fit.interval[bits] if isinstance(fit.interval, dict) else fit.interval)
    grid = [low + (high - low) * sin(pi * (i + 0.5) / (2 * GRID_POINTS)) ** 2 for i in range(GRID_POINTS)]
    points = [(x, fit.function(x), abs(fit.weight(x))) for x in grid]
    # The nodes are off centre: a symmetric set can level the error at 0.
    nodes = [int((i + 0.7) * GRID_POINTS / (terms + 1)) for i in range(terms + 1)]
    while True:
        rows = [[points[i][0] ** k for k in range(terms)] + [(-1) ** j / points[i][2]] for j, i in enumerate(nodes)]
        *coefficients, level = mp.lu_solve(rows, [points[i][1] for i in nodes])
        errors = [(y - mp.polyval(coefficients[::-1], x)) * weight for x, y, weight in points]
        worst = max(map(abs, errors))
        if worst < 1.001 * abs(level):
            return coefficients, worst
        runs = itertools.groupby(enumerate(errors), key=lambda point: point[1] > 0)
        peaks = [max(run, key=lambda point: abs(point[1])) for _, run in runs]
        while len(peaks) > terms + 1:
            peaks.pop(0 if abs(peaks[0][1]) < abs(peaks[-1][1]) else -1)
        nodes = [i for i, _ in peaks]


def split(number: mp.mpf, widths: tuple[int, ...]) -> list[mp.mpf]:
    pieces: list[mp.mpf] = []
    for width in widths:
        pieces.append(mp.fsub(number, sum(pieces), prec=width))
    return pieces


def definition(name: str, meaning: str, numbers: dict[int, list[mp.mpf]]) -> str:
    lines = [f"# {meaning}", f"{name} = {{"]
    for bits, values in numbers.items():
        listed = ", ".join(str(np.dtype(f"float{bits}").type(float(value))) for value in values)
        lines += textwrap.wrap(f"{bits}: ({listed}),", 120, initial_indent=" " * 4, subsequent_indent=" " * 9)
    return "\n".join([*lines, "}  # fmt: skip"])


def two_over_pi() -> str:
    with mp.workprec(1300):
        digits = f"{int(mp.ldexp(2 / pi, 1200)):x}"
    lines = [f'    "{line}"' for line in textwrap.wrap(digits, 100)]
    return "# 2**1200 * 2 / π\nTWO_OVER_PI_BITS = int(\n" + "\n".join(lines) + ",\n    16,\n)"


def main() -> None:
    parts = ['"""Numbers for each width of float, constant term first. Written by tools/fit_polynomials.py."""']
    parts.append(two_over_pi())
    for name, meaning, number, widths in SPLITS:
        parts.append(definition(name, f"{meaning}, as a sum", {bits: split(number, widths[bits]) for bits in widths}))
    for fit in FITS:
        numbers = {}
        for bits, terms in fit.terms.items():
            numbers[bits], error = remez(fit, bits)
            print(f"{fit.name:22} float{bits} {terms:3} terms  {float(error * 2 ** PRECISION[bits]):.2g}")
        parts.append(definition(fit.name, fit.meaning, numbers))
    OUTPUT.write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
