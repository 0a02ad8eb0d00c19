"""Claims that the compiler's algebra of each form of scale is that of the Gaussian which the form describes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import sympy as sp

from ...calculus.derivatives.reverse import within_a_step
from ...calculus.draws.laws import LAWS, Law
from ...ir import Level, Node
from ...ir.operations import NORMAL
from ...ir.operations.elementwise import multiply
from ..algebra.exact import Evaluation, Place, symbol, variable
from ..algebra.generic import determinant, differential, inner, inverse
from ..checker import Claim, Step
from .examples import Example

#: The inputs of these names have positive entries. That of the name "cov" is symmetric.
_POSITIVE = ("var", "d")
#: For each form, the name and the shape of each scale, in each case that is proved.
_CASES: dict[str, list[dict[str, tuple[int, ...]]]] = {
    "std": [{"std": (2,)}, {"std": ()}],
    "var": [{"var": (2,)}, {"var": ()}],
    "cov": [{"cov": (2, 2)}],
    "factor": [{"factor": (2, 2)}, {"factor": (2, 3)}],
    "precision": [{"d": (2,), "u": (2,)}],
}


def theorem(name: str) -> Any:
    """The formula of a claim in the library, which is loaded only if a model needs it."""
    from ..library import THEOREMS

    return THEOREMS[name].formula


def entry(node: Node, point: Place, index: tuple[int, ...]) -> sp.Expr:
    name = node.leaf.name
    own = symbol(node, point, tuple(sorted(index)) if name == "cov" else index)
    return sp.Symbol(own.name, positive=True) if name in _POSITIVE else own


def matrix_of(node: Node, evaluation: Evaluation | None = None) -> sp.Matrix:
    """A value in the first row. A scalar or a vector is a column."""
    return sp.Matrix(np.atleast_1d((evaluation or Evaluation(entries=entry)).at(node)).tolist())


def covariance_of(draw: Node) -> sp.Matrix:
    """What the form of a draw means, for its entries in order."""
    form, scales = draw.attributes[1], [matrix_of(scale) for scale in draw.operands[1:]]
    if form in ("std", "var"):
        entries = np.broadcast_to(Evaluation(entries=entry).at(draw.operands[1]), tuple(map(int, draw.shape)))
        return sp.diag(*entries.flat) ** (2 if form == "std" else 1)
    if form == "precision":
        return theorem("rank-one-covariance").covariance(*scales)
    return scales[0] if form == "cov" else scales[0] * scales[0].T


def _steps(law: Law, draw: Node, at: str) -> Iterator[Step]:
    C, mean, noise, deviation = covariance_of(draw), *map(matrix_of, (law.mean, law.noise, law.deviation()))
    R = deviation.jacobian(noise)
    yield Step(r"A sample is $\mu + R \epsilon$.", matrix_of(law.sample()), mean + R * noise, at)
    yield Step(r"$R R^\top = C$.", R * R.T, C, at)
    yield Step("The variances are the diagonal of $C$.", matrix_of(law.variances()), C.diagonal(), at)
    for x in (variable("x", 2, level=Level.ROW), variable("x", 3, 2)):
        rows = matrix_of(x) if x.rank == 2 else matrix_of(x).T
        yield Step("Products with $C$ are right.", matrix_of(law.times(x)), rows * C, at)
    yield Step(r"So is $C^{-1} R \epsilon$.", C * matrix_of(law.precise_deviation()), deviation, at)
    # Exponentials compare logarithms without a case for each sign.
    divergences = matrix_of(law.divergence())[0], theorem("gaussian-kl")(mean, C)
    yield Step(r"So is $\log \det C$.", sp.exp(matrix_of(law.log_determinant())[0]), determinant(C), at)
    sides = 2 * divergences[0] + matrix_of(law.log_determinant())[0], 2 * divergences[1] + sp.log(determinant(C))
    yield Step("The divergence is that of gaussian-kl.", *sides, at)
    yield from _score_steps(law, draw, C, at)


def _score_steps(law: Law, draw: Node, C: sp.Matrix, at: str) -> Iterator[Step]:
    """With a = C⁻¹(ξ - μ), the log density changes by aᵀdμ + (aᵀ dC a - tr(C⁻¹ dC)) / 2."""
    held, pull = variable("a", 2, level=Level.ROW), law.precise_deviation()
    a = matrix_of(held)
    evaluation = Evaluation(entries=lambda n, *place: entry(held if n is pull else n, *place), free=[pull])
    for argument in draw.operands:
        symbols, slopes = matrix_of(argument), matrix_of(within_a_step(law.score(), argument)[argument], evaluation)
        changes = {x: sp.Symbol(f"d{x.name}", real=True) for x in symbols}
        dmu, dC = (part.applyfunc(lambda e: differential(e, changes)) for part in (matrix_of(law.mean), C))  # noqa: B023
        sides = inner(slopes, map(changes.get, symbols)), theorem("score").density(a, inverse(C), dmu, dC)
        yield Step("The derivative of the score term is that of the log density.", *sides, at)


def law_claim(form: str) -> Claim:
    def proof(law: type[Law]) -> Iterator[Step]:
        for shapes in _CASES[form]:
            # A factor is inverted ahead of the samples if it can be, and else solved for.
            for level in (Level.CALL, Level.ROW)[: 1 + (shapes == {"factor": (2, 2)})]:
                scales = [variable(name, *shape, level=level) for name, shape in shapes.items()]
                draw = NORMAL("eps", variable("mu", 2), scales, form, "auto", Level.ROW)
                yield from _steps(law(draw), draw, Example(draw).label)

    class Doubled(LAWS[form]):  # type: ignore[valid-type, misc]
        def deviation(self) -> Node:
            return multiply(2, super().deviation())

    return Claim(
        name=f"law-{form}",
        title=f"A draw given by {form}",
        statement=[r"\xi = \mu + R \epsilon, \quad R R^\top = C"],
        hypotheses=["$C$ is the covariance that the arguments describe, and is positive definite."],
        scope="generic entries, d = 2",
        formula=LAWS[form],
        proof=proof,
        mutants={"a factor that is twice too large": Doubled},
    )
