"""Claims that `sg.log_density` is the logarithm of each law's density, and `sg.kl` the mean of a difference of two."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import sympy as sp

from ...calculus.draws.densities import closed_form
from ...calculus.draws.gaussians import gaussian_of
from ...ir import Level, Node
from ...ir.operations import DIVERGENCE, FORMS, LAW, LOG_DENSITY, NORMAL, arrays
from ...ir.operations.draws import BERNOULLI, CATEGORICAL, POISSON, UNIFORM
from ...ir.operations.elementwise import add, exp, multiply, sigmoid, subtract
from ...ir.operations.softmax import softmax
from ..algebra.exact import Evaluation, Place, symbol, variable
from ..algebra.generic import determinant, inverse
from ..checker import Claim, Step
from .examples import Example
from .laws import CASES, covariance_of, matrix_of
from .quantiles import Ordered

Form = Callable[[Node], Any]


def _law(draw: Node) -> Node:
    return LAW.build(draw.operands, draw.attributes)


def _gaussians(form: str, mark: str = "") -> Iterator[Node]:
    for shapes in CASES[form]:
        scales = [variable(name + mark, *shape) for name, shape in shapes.items()]
        yield NORMAL("eps" + mark, variable("mu" + mark, 2), scales, form, "auto", Level.ROW)


def _value(node: Node) -> sp.Expr:
    return matrix_of(node)[0]


def _gaussian_density(form: str, written: Form) -> Iterator[Step]:
    """The log-determinant is that of `law-<form>`. Once it is taken out, the rest is rational."""
    for draw in _gaussians(form):
        law, C, at = gaussian_of(draw), covariance_of(draw), Example(draw).label
        for x in (variable("x", 2, level=Level.ROW), variable("x", 2, 2)):
            points = matrix_of(x).T if x.rank == 2 else matrix_of(x)
            gaps = [points[:, k] - matrix_of(law.mean) for k in range(points.cols)]
            truth = sp.Add(*((gap.T * inverse(C) * gap)[0] + 2 * sp.log(2 * sp.pi) for gap in gaps))
            rest = -2 * _value(written(LOG_DENSITY.build([_law(draw), x]))) - len(gaps) * _value(law.log_determinant())
            yield Step("It is the logarithm of the density, summed over the points.", rest, truth, at)
        yield Step(r"Its constant has $\log \det C$.", sp.exp(_value(law.log_determinant())), determinant(C), at)
        whitened, root = (
            matrix_of(law.whitened(law.deviation())),
            matrix_of(law.deviation()).jacobian(matrix_of(law.noise)),
        )
        sides = whitened, root.T * matrix_of(law.precise_deviation())
        yield Step(r"The noise that is recovered from a sample is $R^\top C^{-1} R \epsilon$.", *sides, at)
        if own := law.own_distance():
            distances = _value(law.distance(subtract(law.sample(), law.mean))), _value(own)
            yield Step(r"At its own sample, the quadratic form is $\epsilon^\top \epsilon$.", *distances, at)


def _divergence(forms: tuple[str, str], written: Form) -> Iterator[Step]:
    """Under q, the mean of (ξ - m)(ξ - m)ᵀ is C + (μ - m)(μ - m)ᵀ, and both log densities are linear in that."""
    for q, p in itertools.product(_gaussians(forms[0]), _gaussians(forms[1], "'")):
        at, gap = f"{Example(q).label}; {Example(p).label}", matrix_of(q.operands[0]) - matrix_of(p.operands[0])
        volumes = _value(gaussian_of(p).log_determinant()) - _value(gaussian_of(q).log_determinant())
        truth = (inverse(covariance_of(p)) * (covariance_of(q) + gap * gap.T)).trace() - 2
        rest = 2 * _value(written(DIVERGENCE.build([_law(q), _law(p)]))) - volumes
        yield Step(r"It is the mean under $q$ of $\log q - \log p$.", rest, truth, at)


def _chance(written: Form, draw: Node, outcome: Any, **values: Any) -> sp.Expr:
    """The exponential of the log density. The inputs that `values` names have those entries."""
    at = variable("at", *np.shape(outcome), index=3 if draw.op is CATEGORICAL else None)

    def entries(node: Node, point: Place, index: tuple[int, ...]) -> sp.Expr:
        given = (values | {"at": outcome}).get(node.leaf.name)
        return symbol(node, point, index) if given is None else np.array(given, object)[index]

    evaluation = Evaluation(entries=entries)
    evaluation.numbers = Ordered()
    return sp.exp(evaluation.at(written(LOG_DENSITY.build([_law(draw), at]))).item())


_SAYS, _OUTSIDE = "Its exponential is the density, or the chance of the outcome.", "That is 0 outside the support."
_a, _b, _c = sp.symbols("a b c", positive=True)


def _uniform(written: Form) -> Iterator[Step]:
    draw, low = UNIFORM("u", [variable("low"), variable("high")], Level.ROW), sp.Symbol("low", real=True)
    chance = functools.partial(_chance, written, draw, low=low, high=low + _a + _b)
    yield Step(_SAYS, [chance(low + _a), chance([low, low + _a + _b])], [1 / (_a + _b), 1 / (_a + _b) ** 2])
    yield Step(_OUTSIDE, [chance(low - _c), chance(low + _a + _b + _c)], [0, 0], zero=True)


def _bernoulli(written: Form) -> Iterator[Step]:
    x, logit = variable("x"), sp.Symbol("x", real=True)
    cases: list[tuple[str, Node, Any, Any]] = [("p", x, _a / (1 + _a), _a / (1 + _a))]
    for at, operand, given, p in [*cases, ("logits", sigmoid(x), logit, 1 / (1 + sp.exp(-logit)))]:
        chance = functools.partial(_chance, written, BERNOULLI("u", [operand], Level.ROW), x=given)
        yield Step(_SAYS, [chance(0), chance(1), chance([1, 0])], [1 - p, p, p * (1 - p)], at)
        yield Step(_OUTSIDE, [chance(-_c), chance(1 + _c)], [0, 0], at, zero=True)


def _categorical(written: Form) -> Iterator[Step]:
    weights = np.array(sp.symbols("w:6", positive=True)).reshape(2, 3)
    for (at, weight), x in itertools.product(
        (("p", sp.S), ("logits", sp.exp)), (variable("x", 3), variable("x", 2, 3))
    ):
        draw = CATEGORICAL("u", [x if at == "p" else softmax(x, [x.rank - 1])], Level.ROW)
        rows = weights if x.rank == 2 else weights[[0, 0]]
        for places in ((0, 1), (2, 2)):
            truth = sp.Mul(*(weight(row[k]) / sp.Add(*map(weight, row)) for k, row in zip(places, rows, strict=True)))
            yield Step(_SAYS, _chance(written, draw, places, x=rows if x.rank == 2 else rows[0]), truth, at)


def _poisson(written: Form) -> Iterator[Step]:
    x, k = variable("x"), sp.Symbol("k", positive=True, integer=True)
    for at, operand, rate in (("a rate", x, _a), ("a log rate", exp(x), sp.exp(_a))):
        chance = functools.partial(_chance, written, POISSON("u", [operand], Level.ROW), x=_a)
        yield Step(_SAYS, chance(0), sp.exp(-rate), at)
        yield Step(_SAYS, sp.log(chance(k)), k * sp.log(rate) - rate - sp.loggamma(k + 1), at)
        yield Step(_OUTSIDE, chance(-sp.S.Half), 0, at, zero=True)


def _with_point_moved(node: Node) -> Node | None:
    law, at = node.operands
    centre = {"categorical": 2, "uniform": multiply(2, law.operands[0])}.get(law.attributes[1], 1)
    return closed_form(node.op.build([law, subtract(centre, at)]))


def _density_claim(form: str) -> Claim:
    others = {"uniform": _uniform, "bernoulli": _bernoulli, "categorical": _categorical, "poisson": _poisson}
    gaussian = r"\log p(x) = -\tfrac12 \left( (x - \mu)^\top C^{-1} (x - \mu) + \log \det (2 \pi C) \right)"
    return Claim(
        name=f"density-{form}",
        title=f"The log density of {f'a draw given by {form}' if form in FORMS else f'sg.{form}'}",
        statement=[gaussian if form in FORMS else r"e^{\text{log density}(x)} = p(x)"],
        hypotheses=["The arguments are valid, and the law has a density."],
        scope="generic entries; d = 2, at one point and at two" if form in FORMS else "generic arguments",
        formula=closed_form,
        proof=others.get(form) or functools.partial(_gaussian_density, form),
        mutants={
            "another constant": lambda node: add(closed_form(node), 1),
            "a point that is turned round": _with_point_moved,
        },
    )


def _divergence_claim(forms: tuple[str, str]) -> Claim:
    def without_means(node: Node) -> Node | None:
        laws = (LAW.build([arrays.zeros(x.shape), *x.operands[1:]], x.attributes) for x in node.operands)
        return closed_form(node.op.build(list(laws)))

    return Claim(
        name="divergence-{}-{}".format(*forms),
        title="The divergence of a law given by {} from one given by {}".format(*forms),
        statement=[
            r"\mathrm{KL}(q \,\|\, p) = \tfrac12 \left( \operatorname{tr}(C_p^{-1} C_q) + (\mu_q - \mu_p)^\top C_p^{-1}"
            r" (\mu_q - \mu_p) - d + \log \det C_p - \log \det C_q \right)"
        ],
        hypotheses=["Both covariances are positive definite."],
        assumes=[r"$q$ has mass 1, mean $\mu_q$ and covariance $C_q$."],
        scope="generic entries, d = 2",
        formula=closed_form,
        proof=functools.partial(_divergence, forms),
        mutants={"no half": lambda node: multiply(2, closed_form(node)), "the means are left out": without_means},
    )


CLAIMS: dict[str, Callable[[], Claim]] = {
    **{
        f"density-{form}": functools.partial(_density_claim, form)
        for form in (*FORMS, "uniform", "bernoulli", "categorical", "poisson")
    },
    **{
        "divergence-{}-{}".format(*forms): functools.partial(_divergence_claim, forms)
        for forms in itertools.product(FORMS, FORMS)
    },
}
