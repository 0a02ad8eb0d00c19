"""Claims that each draw which is made from uniform noise has its law, and that its score is that of the law.

The noise of a discrete draw is a generic point of the interval that should give one outcome. The intervals fill
(0, 1), and each is as long as its outcome is likely.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy as sp

from ...calculus.derivatives.reverse import within_a_step
from ...calculus.draws.discrete import Bernoulli, Categorical, Poisson
from ...calculus.draws.law import Law
from ...calculus.draws.laws import Uniform
from ...ir import Level, Node, Symbols
from ...ir.operations.draws import BERNOULLI, CATEGORICAL, POISSON, UNIFORM
from ...ir.operations.elementwise import INEQUALITIES, log, multiply, sigmoid, subtract
from ...ir.operations.integers import poisson_quantile
from ...ir.operations.softmax import softmax
from ..algebra.exact import Evaluation, Place, symbol, variable
from ..checker import Claim, Step

_INSIDE = sp.Symbol("s", positive=True)


class Ordered(Symbols):
    """It decides an inequality whose sides differ by a ratio of sums with terms of one sign."""

    def entry(self, op: Any, *operands: sp.Expr) -> Any:
        if op not in INEQUALITIES:
            return super().entry(op, *operands)
        above, below = (sp.sign(sp.expand(part)) for part in sp.fraction(sp.together(operands[0] - operands[1])))
        return sp.Integer(bool(op.head(above * below, 0)))


def _evaluation(law: Law, noises: Sequence[sp.Expr], entries: dict[sp.Expr, sp.Expr]) -> Evaluation:
    def entry(node: Node, point: Place, index: tuple[int, ...]) -> sp.Expr:
        if node is law.noise:
            return noises[index[0] if index else 0]
        return symbol(node, point, index).xreplace(entries)

    evaluation = Evaluation(entries=entry)
    evaluation.numbers = Ordered()
    return evaluation


def _outcome_steps(
    law: Law, argument: Node, chances: list[dict[int, sp.Expr]], entries: dict[sp.Expr, sp.Expr], at: str
) -> Iterator[Step]:
    """`chances` has those of each entry of the draw, in the order of their intervals. `entries` makes them valid."""
    yield Step("The chances add up to 1.", [sp.Add(*own.values()) for own in chances], [1] * len(chances), at)
    symbols, slope = Evaluation().everywhere(argument), within_a_step(law.score(), argument)[argument]
    for outcomes in itertools.product(*chances):
        noises = []
        for own, outcome in zip(chances, outcomes, strict=True):
            start = sp.Add(*(own[other] for other in itertools.takewhile(outcome.__ne__, own)))
            noises.append((start + own[outcome] * _INSIDE / (1 + _INSIDE)).xreplace(entries))
        evaluation = _evaluation(law, noises, entries)
        drawn = [k + 1 for k in evaluation.everywhere(law.sample())]
        yield Step("An interval as long as its chance gives each outcome.", drawn, [k + 1 for k in outcomes], at)
        chance = sp.Mul(*map(dict.__getitem__, chances, outcomes))
        truth = [(chance.diff(x) / chance).xreplace(entries) for x in symbols]
        yield Step("The score's slope is that of the log of the chance.", evaluation.everywhere(slope), truth, at)


def _bernoulli(kind: type[Law]) -> Iterator[Step]:
    x = variable("x", 2)
    symbols = Evaluation().everywhere(x)
    shares = {own: (odds := sp.Symbol(f"w{k}", positive=True)) / (1 + odds) for k, own in enumerate(symbols)}
    logistic = [sp.exp(own) / (1 + sp.exp(own)) for own in symbols]
    for at, operand, ones, entries in (("p", x, symbols, shares), ("logits", sigmoid(x), logistic, {})):
        law = kind(BERNOULLI("u", [operand], Level.ROW))
        yield from _outcome_steps(law, x, [{1: p, 0: 1 - p} for p in ones], entries, at)


def _categorical(kind: type[Law]) -> Iterator[Step]:
    vector, stack = variable("x", 3), variable("x", 2, 2)
    for at, x, operand, weight in (
        ("p", vector, vector, sp.S),
        ("logits", vector, softmax(vector, [0]), sp.exp),
        ("logarithms", vector, softmax(log(vector), [0]), sp.S),
        ("a stack of logits", stack, softmax(stack, [1]), sp.exp),
    ):
        rows = Evaluation().at(x).reshape(-1, int(x.shape[-1]))
        chances = [{k: weight(own) / sp.Add(*map(weight, row)) for k, own in enumerate(row)} for row in rows]
        positive = {own: sp.Symbol(own.name, positive=True) for own in rows.flat} if weight is sp.S else {}
        yield from _outcome_steps(kind(CATEGORICAL("u", [operand], Level.ROW)), x, chances, positive, at)


def _poisson(kind: type[Law]) -> Iterator[Step]:
    law = kind(POISSON("u", [argument := variable("rate")], Level.ROW))
    (rate,), (u,), k = *map(Evaluation().everywhere, (argument, law.noise)), sp.Symbol("k", positive=True, integer=True)
    yield Step("The sample is the quantile.", Evaluation().everywhere(law.sample()), poisson_quantile.head(u, rate))
    slope, mass = within_a_step(law.score(), argument)[argument], sp.exp(-rate) * rate**k / sp.factorial(k)
    for count in (sp.S.Zero, k):

        def entry(node: Node, point: Place, index: tuple[int, ...], count: sp.Expr = count) -> sp.Expr:
            return count if node.op is poisson_quantile else symbol(node, point, index)

        derived = Evaluation(entries=entry, free=[law.sample()]).everywhere(slope)
        truth = sp.cancel(mass.diff(rate) / mass).subs(k, count)
        yield Step("The score's slope is that of the log of the chance.", derived, truth, f"the count {count}")


def _uniform(kind: type[Law]) -> Iterator[Step]:
    ends = variable("low"), variable("high", 2)
    law, (low,), highs = kind(UNIFORM("u", ends, Level.ROW)), *map(Evaluation().everywhere, ends)
    points = sp.symbols("x:2", real=True)
    shares = [(x - low) / (high - low) for x, high in zip(points, highs, strict=True)]
    samples = _evaluation(law, shares, {}).everywhere(law.sample())
    yield Step("The sample is $x$ where the noise is the distribution function at $x$.", samples, list(points))


def _changed(kind: type[Law], method: str, change: Callable[[Node], Node]) -> type[Law]:
    return type(kind.__name__, (kind,), {method: lambda law: change(getattr(kind, method)(law))})


_DOUBLED = functools.partial(multiply, 2)
_LAWS: dict[str, tuple[type[Law], Callable[[type[Law]], Iterator[Step]], str, str]] = {
    "uniform": (Uniform, _uniform, r"P(\xi \le x) = \frac{x - a}{b - a}", "two entries"),
    "bernoulli": (Bernoulli, _bernoulli, r"P(\xi = 1) = p", "two entries"),
    "categorical": (Categorical, _categorical, r"P(\xi = k) = p_k / \sum_j p_j", "three outcomes, and a stack of two"),
    "poisson": (Poisson, _poisson, r"P(\xi = k) = e^{-\lambda} \lambda^k / k!", "every count"),
}


def _claim(name: str) -> Claim:
    kind, proof, statement, scope = _LAWS[name]
    mutants = {"a sample that is turned round": _changed(kind, "sample", functools.partial(subtract, 1))}
    assumes = ["The noise is uniform on (0, 1)."]
    if kind is not Uniform:
        mutants["a score that is twice too large"] = _changed(kind, "score", _DOUBLED)
    if kind is Poisson:
        assumes.append(
            "The quantile of a uniform has the law. How kernels find the quantile is tested, and not proved."
        )
    return Claim(
        name=f"law-{name}",
        title=f"The law of sg.{name}",
        statement=[statement],
        hypotheses=["The arguments are valid, and no chance is 0."],
        assumes=assumes,
        scope=f"generic arguments; {scope}",
        formula=kind,
        proof=proof,
        mutants=mutants,
    )


CLAIMS: dict[str, Callable[[], Claim]] = {f"law-{name}": functools.partial(_claim, name) for name in _LAWS}
