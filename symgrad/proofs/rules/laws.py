"""Claims that the compiler's algebra of each form of scale is that of the Gaussian which the form describes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import sympy as sp

from ...calculus.derivatives.reverse import within_a_step
from ...calculus.draws.gaussians import GAUSSIANS, Gaussian, gaussian_of
from ...ir import Level, Node, substituted
from ...ir.operations import NORMAL, arrays
from ...ir.operations.elementwise import add, multiply
from ..algebra.exact import Evaluation, Place, symbol, variable
from ..algebra.generic import determinant, differential, inner, inverse
from ..checker import Claim, Step
from .examples import Example

#: The inputs of these names have positive entries. That of the name "cov" is symmetric.
_POSITIVE = ("var", "d")
#: For each form, the name and the shape of each scale, in each case that is proved.
CASES: dict[str, list[dict[str, tuple[int, ...]]]] = {
    "std": [{"std": (2,)}, {"std": ()}],
    "var": [{"var": (2,)}, {"var": ()}],
    "cov": [{"cov": (2, 2)}],
    "factor": [{"factor": (2, 2)}, {"factor": (2, 3)}],
    "precision": [{"d": (2,), "u": (2,)}],
}
#: The form, shape and level of the scale in each stack that is proved. A lone matrix is shared by the vectors.
_STACKS = [
    ("cov", (2, 2, 2), Level.CALL),
    ("cov", (2, 2), Level.CALL),
    ("factor", (2, 2, 2), Level.ROW),
    ("factor", (2, 2, 3), Level.CALL),
]


def theorem(name: str) -> Any:
    """The formula of a claim in the library, which is loaded only if a model needs it."""
    from ..library import THEOREMS

    return THEOREMS[name].formula


def entry(node: Node, point: Place, index: tuple[int, ...]) -> sp.Expr:
    name = node.leaf.name.rstrip("'")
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


def _steps(law: Gaussian, draw: Node, at: str) -> Iterator[Step]:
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


def _score_steps(law: Gaussian, draw: Node, C: sp.Matrix, at: str) -> Iterator[Step]:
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
    def proof(law: type[Gaussian]) -> Iterator[Step]:
        for shapes in CASES[form]:
            # A factor is inverted ahead of the samples if it can be, and else solved for.
            for level in (Level.CALL, Level.ROW)[: 1 + (shapes == {"factor": (2, 2)})]:
                scales = [variable(name, *shape, level=level) for name, shape in shapes.items()]
                draw = NORMAL("eps", variable("mu", 2), scales, form, "auto", Level.ROW)
                yield from _steps(law(draw), draw, Example(draw).label)

    class Doubled(GAUSSIANS[form]):  # type: ignore[valid-type, misc]
        def deviation(self) -> Node:
            return multiply(2, super().deviation())

    return Claim(
        name=f"law-{form}",
        title=f"A draw given by {form}",
        statement=[r"\xi = \mu + R \epsilon, \quad R R^\top = C"],
        hypotheses=["$C$ is the covariance that the arguments describe, and is positive definite."],
        scope="generic entries, d = 2",
        formula=GAUSSIANS[form],
        proof=proof,
        mutants={"a factor that is twice too large": Doubled},
    )


def _stack_steps(law: Gaussian, draw: Node) -> Iterator[Step]:
    """Each vector of a stack of two is held to the law of a lone draw, with its own arguments and noise."""
    (mean, scale), x, at = draw.operands, variable("x", 2, 2, level=Level.ROW), Example(draw).label
    parts: dict[str, Callable[[Gaussian, Node], Node]] = {
        "A sample": lambda own, rows: own.sample(),
        r"$C^{-1} R \epsilon$": lambda own, rows: own.precise_deviation(),
        "The diagonal of $C$": lambda own, rows: own.variances(),
        "A product with $C$": lambda own, rows: own.times(rows),
    }
    read, logarithms = functools.partial(matrix_of, evaluation=Evaluation()), []
    for k in range(2):
        scales = [arrays.entry(scale, 0, k) if scale.rank == 3 else scale]
        alone = gaussian_of(NORMAL("alone", arrays.entry(mean, 0, k), scales, draw.attributes[1], "auto", Level.ROW))
        logarithms.append(alone.log_determinant())
        for name, part in parts.items():
            own = substituted(part(alone, arrays.entry(x, 0, k)), {alone.noise: arrays.entry(law.noise, 0, k)})
            in_stack = arrays.entry(part(law, x), 0, k)
            yield Step(f"{name} is that of each vector alone.", read(in_stack), read(own), at)
    yield Step("The log-determinants add up.", read(law.log_determinant()), read(add(*logarithms)), at)


def stacks_claim() -> Claim:
    def proof(law: Callable[[Node], Gaussian]) -> Iterator[Step]:
        for form, shape, level in _STACKS:
            scale = variable(form, *shape, level=level)
            draw = NORMAL("eps", variable("mu", 2, 2), [scale], form, "auto", Level.ROW)
            yield from _stack_steps(law(draw), draw)

    def with_one_noise(draw: Node) -> Gaussian:
        law = gaussian_of(draw)
        shared = {law.noise: arrays.broadcast(arrays.entry(law.noise, 0, 0), law.noise.shape)}
        law.deviation = lambda: substituted(type(law).deviation(law), shared)  # type: ignore[method-assign]
        return law

    return Claim(
        name="law-stacks",
        title="A stack of vectors given by cov or factor",
        statement=[r"\xi_k = \mu_k + R_k \epsilon_k, \quad \log \det C = \sum_k \log \det C_k"],
        hypotheses=["Each $C_k$ is positive definite."],
        scope="generic entries, two vectors with d = 2",
        formula=gaussian_of,
        proof=proof,
        mutants={"one noise for all the vectors": with_one_noise},
    )
