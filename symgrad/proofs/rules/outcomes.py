"""Claims that the gradient of a model with uniform or discrete draws is unbiased, however its scores are weighted.

Each runs the compiler on small models, and sums the gradient that comes out over every outcome. The losses are
polynomials, so a count or a continuous draw adds only its moments. Baselines are generic, so each drops out by itself.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import sympy as sp

from ...calculus.draws.estimators import estimate, loss_of_a_row
from ...calculus.draws.scores import Steps, Term, Weighing, carried, weighing_steps
from ...calculus.entry_points import gradient_entry_point
from ...ir import INPUT, Equations, Level, Node, Role, Specification, topological_order
from ...ir.operations import NORMAL, is_continuous_draw, is_discrete_draw
from ...ir.operations.draws import BERNOULLI, POISSON, is_coin
from ...ir.operations.elementwise import add, multiply, subtract
from ...ir.operations.integers import argmax, bounds_of, poisson_quantile
from ...language import reductions, views
from ...language.clocks import clock, stack_over_time
from ...language.declarations import param, state
from ...language.draws import bernoulli, categorical, normal, poisson, uniform
from ...language.functions import mean_over_time, sum_over_time
from ...language.model import Model, specification_of
from ..algebra.exact import Entries, Evaluation, Place, symbol
from ..checker import Claim, Step
from .unbiased import normal_moment

_STEPS = 2
_BY_SIGN = {-1: Steps.EARLIER, 0: Steps.SAME, 1: Steps.LATER}
#: A draw's name and point.
Entry = tuple[str, Place]


def _evaluation(
    equations: Equations,
    drawn: Mapping[Node, str],
    outcomes: Mapping[Entry, Any],
    samples: int,
    inputs: Entries = symbol,
) -> Evaluation:
    """The nodes that are `drawn` take the outcomes of the draws that they are named for."""

    def entries(node: Node, point: Place, index: tuple[int, ...]) -> sp.Expr:
        return outcomes[drawn[node], point] if node in drawn else inputs(node, point, index)

    return Evaluation(equations.recurrences, (_STEPS,) * samples, entries, drawn, {"other": (_STEPS,) * samples})


def _samples(entry_point: Equations) -> dict[Node, str]:
    """What the discrete draws have become, each with the name of the last noise that it reads."""
    order = entry_point.order()
    tests = [node.operands[0] for node in order if is_coin(node)]
    found = {test: test.operands[0].leaf.name for test in tests}
    found |= {node: node.operands[0].leaf.name for node in order if node.op is poisson_quantile}
    for node in (node for node in order if node.op is argmax):
        *_, noise = (x for x in topological_order([node]) if x.op is INPUT and x.leaf.role is Role.NOISE)
        found[node] = noise.leaf.name
    return found


def _followed(node: Node) -> Node | None:
    """A uniform draw, or a Gaussian one given by `std`, in terms of its noise."""
    if not is_continuous_draw(node):
        return None
    first, second = node.operands
    return add(first, multiply(second if node.op is NORMAL else subtract(second, first), INPUT.build((), (node.leaf,))))


def _mean(terms: sp.Matrix, x: sp.Symbol, moment: Callable[[int], Any]) -> sp.Matrix:
    """Of polynomials in x."""
    return terms.applyfunc(lambda own: sp.Add(*(c * moment(n) for (n,), c in sp.Poly(sp.cancel(own), x).terms())))


def _weighed(terms: sp.Matrix, draw: Node, arguments: Any, outcome: Any) -> sp.Matrix:
    """What one outcome adds to their mean. That of a Poisson draw is a symbol, which stands for all."""
    if draw.op is POISSON:
        return _mean(terms, outcome, lambda n: sp.bell(n, arguments.item()))
    if draw.op is BERNOULLI:
        return terms * (arguments.item() if outcome else 1 - arguments.item())
    return terms * arguments[outcome] / sum(arguments)


def means_over_outcomes(
    written: Specification, entry_point: Equations, rows: int = 1, inputs: Entries = symbol
) -> sp.Matrix:
    """The mean of the loss, and then that of each of the entry point's gradients."""
    plain = written.equations.rewrite(_followed)
    parameters, points = written.declared(Role.PARAM), _evaluation(plain, {}, {}, rows).points
    draws, samples = {x: x.leaf.name for x in plain.order() if is_discrete_draw(x)}, _samples(entry_point)
    entries = [(draw, k, point) for draw in draws for k, point in enumerate(points(draw.level))]
    count = sp.Symbol("count", positive=True, integer=True)
    ranges = [[count] if draw.op is POISSON else range(bounds_of(draw).high + 1) for draw, _, _ in entries]
    means = sp.zeros(1 + len(parameters), 1)
    for outcome in itertools.product(*ranges):
        outcomes = {(draws[draw], point): own for (draw, _, point), own in zip(entries, outcome, strict=True)}
        values, derived = (
            _evaluation(plain, draws, outcomes, rows),
            _evaluation(entry_point, samples, outcomes, rows, inputs),
        )
        slopes = (derived.at(entry_point.results[Role.GRAD.of(name)]).item() for name in parameters)
        terms = sp.Matrix([sum(values.everywhere(loss_of_a_row(plain), Level.ROW)), *slopes])
        for (draw, k, _), own in zip(entries, outcome, strict=True):
            terms = _weighed(terms, draw, values.at_level(draw.operands[0], draw.level)[..., k, 0], own)
        means += terms
    for noise in (node for node in plain.order() if node.op is INPUT and node.leaf.role is Role.NOISE):
        for point in points(noise.level):
            means = _mean(means, symbol(noise, point), _uniform_moment if noise.leaf.is_uniform else normal_moment)
    return means


def unbiased(model: Any, rows: int = 1, **rules: Any) -> Step:
    """With so many samples of one example. `rules` are for `estimate`."""
    written = specification_of(model)
    means = means_over_outcomes(written, gradient_entry_point(*estimate(written, **rules)[:2]), rows)
    truth = [means[0].diff(symbol(node)) for node in written.declared(Role.PARAM).values()]
    return Step("The mean of the gradient is the gradient of the mean.", means[1:], truth, model.__doc__)


def _uniform_moment(power: int) -> sp.Expr:
    return sp.Rational(1, power + 1)


def _uniform(error: int) -> Iterator[Step]:
    class Cubic(Model):
        low, high, a = param(), param(), param()
        u = uniform(low, high)
        loss = (u - a) ** 3 + a * u

    written = specification_of(Cubic)
    entry_point, (low, high, a, x) = gradient_entry_point(*estimate(written)[:2]), sp.symbols("low high a x", real=True)
    slopes = sp.Matrix([Evaluation().at(entry_point.results[Role.GRAD.of(name)]).item() for name in written.leaves])
    mean = sp.Poly((x - a) ** 3 + a * x, x).integrate()
    truth = [((mean(high) - mean(low)) / (high - low)).diff(own) + error for own in (low, high, a)]
    means = _mean(slopes, sp.Symbol("u_0", real=True), _uniform_moment)
    yield Step("The mean of the gradient is the gradient of the integral against the density.", means, truth)


def _discrete(weighing: Weighing) -> Iterator[Step]:
    class Choice(Model):
        """a categorical draw"""

        a, b = param(), param()
        loss = (categorical(p=views.stack([a, b, 1])) - a) ** 2

    class Count(Model):
        """a Poisson draw"""

        a, b = param(), param()
        loss = (poisson(a) - a * b) ** 2

    class Mixture(Model):
        """a coin whose chance two continuous draws move"""

        a, b = param(), param()
        u, z = uniform(0, a), normal(b, std=a)
        loss = (bernoulli(u * z) + u) * b * z

    class Chain(Model):
        """the end of a chain"""

        a, b, h = param(), param(), state()
        h.next = b * h + bernoulli(a + b * h)
        loss = h.final**2

    return (unbiased(model, weighing=weighing) for model in (Choice, Count, Mixture, Chain))


def _weights(weighing: Weighing) -> Iterator[Step]:
    # The step of a value less that of the draw: 0, or any positive or negative number.
    n = sp.Symbol("n", positive=True, integer=True)
    for gap, backward in itertools.product((-n - 1, -1, 0, 1, n + 1), (False, True)):
        before, after = (_BY_SIGN[sp.sign(own)] for own in (gap, gap + (-1 if backward else 1)))
        says = "A state reads a draw one step further on than its next value does, and that is among the steps kept."
        yield Step(says, int(after in carried(before, backward)), 1, "any number of steps")

    class Onward(Model):
        """a chain, a running total and a final state"""

        a, b, h, gains = param(), param(), state(), state()
        coin = bernoulli(a + b * h)
        h.next, gains.next = coin, gains + b * coin * h
        loss = mean_over_time((coin - b * h) ** 2 - a * h) - gains.final + h.final**2

    class BothWays(Model):
        """states in both directions, and one that reads the other"""

        a, b, ahead, back = param(), param(), state(), state(reverse=True)
        coin, again = bernoulli(a, per_step=True), state()
        ahead.next, back.next, again.next = b * ahead + coin, a * back + coin, back
        loss = ahead**2 + b * back**2 + coin * again

    class Passes(Model):
        """a stack, and a draw on another clock that a pass moves"""

        a, b, other = param(), param(), clock()
        coin = bernoulli(a, per_step=True)
        later = bernoulli(b * sum_over_time(coin), clock=other)
        loss = (
            sum_over_time(coin * reductions.sum(stack_over_time(coin))) + sum_over_time(a * later) + sum_over_time(coin)
        )

    yield from (unbiased(model, weighing=weighing) for model in (Onward, BothWays, Passes))


def _without(dropped: Steps) -> Weighing:
    def weighing(equations: Equations, draw: Node, terms: Sequence[Term]) -> list[Steps]:
        return [steps if steps is Steps.ALL else steps & ~dropped for steps in weighing_steps(equations, draw, terms)]

    return weighing


_UNBIASED = r"\mathbb{E}[\text{derived gradient}] = \nabla \, \mathbb{E}[\text{loss}]"


def _uniform_claim() -> Claim:
    return Claim(
        name="estimator-uniform",
        title="The gradient along a uniform draw",
        statement=[_UNBIASED],
        hypotheses=["The loss is continuous in the draw."],
        scope="generic ends; a cubic loss",
        formula=0,
        proof=_uniform,
        mutants={"a result that is off by one": 1},
    )


def _discrete_claim() -> Claim:
    return Claim(
        name="estimator-discrete",
        title="The score of a discrete draw",
        statement=[_UNBIASED],
        hypotheses=["No parameter moves a chance that is 0."],
        assumes=["The moments of a standard normal, a uniform and a Poisson count."],
        scope=f"generic parameters and baselines; polynomial losses, over up to {_STEPS} steps",
        formula=weighing_steps,
        proof=_discrete,
        mutants={"a score that is left out": lambda equations, draw, terms: [Steps.NONE] * len(terms)},
    )


def _weights_claim() -> Claim:
    return Claim(
        name="estimator-weights",
        title="A score needs only the loss that can read its draw",
        statement=[
            r"\mathbb{E}[(l_u - b_u) \, \nabla s_t] = 0 \text{ where } l_u \text{ does not read draw } t",
            _UNBIASED,
        ],
        scope=f"generic parameters and baselines; polynomial losses over {_STEPS} steps, both ways, on two clocks",
        formula=weighing_steps,
        proof=_weights,
        mutants={
            "the later steps are dropped": _without(Steps.LATER),
            "the draw's own step is dropped": _without(Steps.SAME),
            "a reversed state is taken to run forward": _without(Steps.EARLIER),
        },
    )


CLAIMS: dict[str, Callable[[], Claim]] = {
    "estimator-uniform": _uniform_claim,
    "estimator-discrete": _discrete_claim,
    "estimator-weights": _weights_claim,
}
