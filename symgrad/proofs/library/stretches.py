"""A stretch of affine steps is affine, so the stretches of a series can be probed side by side and then chained."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import sympy as sp

from ..algebra.generic import matrix
from ..checker import Step, claim

_Map = Callable[[sp.Matrix], sp.Matrix]


class Chaining(NamedTuple):
    """`slope(end, end from zero, size of the probe)`, and `with_column(end so far, slope, entry of the start)`."""

    slope: Callable[[Any, Any, Any], Any]
    with_column: Callable[[Any, Any, Any], Any]


_CHAINING = Chaining(lambda end, base, size: (end - base) / size, lambda end, slope, start: end + slope * start)


def _run(steps: Sequence[tuple[sp.Matrix, sp.Matrix]], state: sp.Matrix) -> sp.Matrix:
    return functools.reduce(lambda x, step: step[0] * x + step[1], steps, state)


def _chained(rule: Chaining, own: _Map, probed: _Map, start: sp.Matrix) -> sp.Matrix:
    """The end of the stretch `own`, with the slopes of the stretch `probed`."""
    size, zero = sp.Symbol("s", positive=True), sp.zeros(*start.shape)
    end = own(zero)
    for j, entry in enumerate(start):
        pairs = zip(end, probed(size * sp.eye(len(start))[:, j]), probed(zero), strict=True)
        end = sp.Matrix([rule.with_column(so_far, rule.slope(a, b, size), entry) for so_far, a, b in pairs])
    return end


@claim(
    "affine-stretches",
    "Probes give the end of a stretch of affine steps from any start",
    statement=(
        r"F = f_n \circ \dots \circ f_1, \qquad f_t(x) = A_t x + b_t",
        r"F(x) = F(0) + \sum_j \frac{F(s e_j) - F(0)}{s} \, x_j",
    ),
    hypotheses=(
        r"$s \ne 0$, and the arithmetic is exact.",
        r"If $A_t$ is the same at every step, the quotient may be taken from any other stretch of $n$ steps.",
    ),
    scope="any number of steps, by induction, for generic matrices at fixed small sizes",
    formula=_CHAINING,
    mutants={
        "the end from zero stays in the slope": _CHAINING._replace(slope=lambda end, base, size: end / size),
        "the probe's size is ignored": _CHAINING._replace(slope=lambda end, base, size: end - base),
        "the start is ignored": _CHAINING._replace(with_column=lambda end, slope, start: end + slope),
    },
)
def affine_stretches(rule: Chaining) -> Iterator[Step]:
    for n in (1, 2, 3):
        x, M, A, label = matrix("x", n), matrix("M", n, n), matrix("A", n, n), f"size {n}"
        c, b, other = matrix("c", n), matrix("b", n), matrix("d", n)
        longer, whole, twin = (functools.partial(_run, steps) for steps in ([(M, c), (A, b)], [(M, c)], [(M, other)]))
        yield Step(
            "One more affine step leaves a stretch affine, with a matrix that depends on no input $b_t$.",
            longer(x),
            _run([(A * M, A * c + b)], x),
            label,
        )
        yield Step("The probes of an affine map give its value.", _chained(rule, whole, whole, x), whole(x), label)
        yield Step("So do those of another with the same matrix.", _chained(rule, whole, twin, x), whole(x), label)
