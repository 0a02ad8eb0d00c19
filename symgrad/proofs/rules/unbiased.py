"""Claims that the estimators stay unbiased when draws act over several steps.

The losses are polynomials, so the mean of the derived gradient is a sum of Gaussian moments.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy as sp

from ...calculus.draws.estimators import estimate
from ...calculus.entry_points import gradient_entry_point
from ...ir import INPUT, Equations, Node, Role
from ...language.declarations import param, state
from ...language.draws import normal
from ...language.model import Model, specification_of
from ..algebra.exact import Evaluation, Place, symbol
from ..algebra.generic import gradient
from ..checker import Claim, Step

_STEPS = 2
#: The mean of each step's draw, from the parameter m and the state h. A "price" draw may not feed the next.
_MEANS: dict[str, Callable[[Any, Any], Any]] = {"price": lambda m, h: m, "score": lambda m, h: m + h}


def normal_moment(power: int) -> int:
    return 0 if power % 2 else math.prod(range(1, power, 2))


def _mean(polynomial: sp.Expr, normals: Sequence[sp.Symbol]) -> sp.Expr:
    terms = sp.Poly(polynomial, *normals).terms()
    return sp.Add(*(term * math.prod(map(normal_moment, powers)) for powers, term in terms))


def _slopes(entry_point: Equations, names: str) -> sp.Matrix:
    """The derived gradient, averaged over any random signs."""
    probes = [node for node in entry_point.order() if node.op is INPUT and node.leaf.name.endswith(":probe")]
    places = [(node, point) for node in probes for point in Evaluation(lengths=(_STEPS,)).points(node.level)]

    def with_signs(signs: tuple[int, ...]) -> sp.Matrix:
        def entries(node: Node, point: Place, index: tuple[int, ...]) -> sp.Expr:
            return sp.S(signs[places.index((node, point))]) if node in probes else symbol(node, point, index)

        evaluation = Evaluation(entry_point.recurrences, (_STEPS,), entries)
        return sp.Matrix([evaluation.at(entry_point.results[Role.GRAD.of(name)]).item() for name in names])

    slopes = list(map(with_signs, itertools.product((-1, 1), repeat=len(places))))
    return functools.reduce(sp.Matrix.add, slopes) / len(slopes)


def _sides(estimator: str) -> tuple[sp.Matrix, sp.Matrix]:
    mean_of = _MEANS[estimator]

    class Walk(Model):
        m, s, a, h = param(), param(), param(), state()
        eps = normal(mean_of(m, h), std=s, per_step=True, estimator=estimator)
        h.next = a * h + eps
        loss = h.next**2

    m, s, a = parameters = sp.symbols("m s a", real=True)
    normals, h, loss = sp.symbols(f"eps_0_:{_STEPS}", real=True), sp.S.Zero, sp.S.Zero
    for noise in normals:
        h = a * h + mean_of(m, h) + s * noise
        loss += h**2
    slopes = _slopes(gradient_entry_point(*estimate(specification_of(Walk))[:2]), "msa")
    return slopes.applyfunc(lambda slope: _mean(slope, normals)), gradient(_mean(loss, normals), sp.Matrix(parameters))


def _claim(estimator: str) -> Claim:
    def proof(error: int) -> Iterator[Step]:
        means, truth = _sides(estimator)
        yield Step("The mean of the gradient is the gradient of the mean.", means + error * sp.ones(3, 1), truth)

    return Claim(
        name=f"estimator-{estimator}-steps",
        title=f"The estimator {estimator} over several steps",
        statement=[r"\mathbb{E}[\text{derived gradient}] = \nabla \, \mathbb{E}\left[\sum_t l_t\right]"],
        scope=f"generic parameters and baseline; a quadratic loss of a state, over {_STEPS} steps",
        assumes=["The moments of a standard normal."],
        formula=0,
        proof=proof,
        mutants={"a result that is off by one": 1},
    )


#: The other estimators follow each sample, or integrate each step alone.
CLAIMS: dict[str, Callable[[], Claim]] = {f"estimator-{name}-steps": functools.partial(_claim, name) for name in _MEANS}
