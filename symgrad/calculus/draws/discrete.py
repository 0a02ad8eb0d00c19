"""The laws of integers. Each entry is a function of one uniform number, which rises or falls in steps.

Where the chances are a sigmoid or a softmax, the score is taken from the logits, which cannot round to an end.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator

import sympy

from ...ir import Equations, Node, reachable, substituted
from ...ir.operations import Fold, elementwise
from ...ir.operations.arrays import arange, broadcast, entry, spread, sum_of, take, unstretched
from ...ir.operations.elementwise import (
    Elementwise,
    add,
    divide,
    equal,
    greater_equal,
    is_not_finite,
    less,
    less_equal,
    log,
    logical_and,
    logical_not,
    logical_or,
    multiply,
    negative,
    scale,
    stop_gradient,
    subtract,
    where,
)
from ...ir.operations.integers import MOST_RATE, argmax, poisson_quantile
from ...ir.operations.running import cumsum
from ...ir.operations.softmax import log_softmax, softmax
from ...ir.shapes import broadcast_shapes
from ..analysis.ranges import Ranges
from ..analysis.signs import is_nonnegative, is_positive
from .law import Fault, Law, logarithm


def _is_outside(x: Node, highest: int) -> Node:
    """A NaN is, and an integer made from it would not show it."""
    return logical_not(logical_and(greater_equal(x, 0), less_equal(x, highest)))


def _on_support(terms: Node, *margins: Node) -> Node:
    """The sum of the terms of a log probability, each of which is -∞ where a margin is negative."""
    tests = [less(margin, 0) for margin in margins if not Ranges(Equations({})).of(margin).sign > 0]
    return sum_of(where(functools.reduce(logical_or, tests), -sympy.oo, terms) if tests else terms)


def logarithms_among(nodes: Iterable[Node]) -> dict[Node, Node]:
    """The functions that can make a logit infinite, as log(p) does, each with what is 0 at its pole."""
    with_poles = [x for x in nodes if x.op.facts and x.op.facts.ends and x.op.facts.pole is not None]
    poles = {x: x.op.at(x, x.op.facts.pole) for x in with_poles}  # type: ignore[attr-defined, union-attr]
    return {x: pole for x, pole in poles.items() if not is_positive(pole)}


class _Choice(Law):
    """One of a few outcomes. It has `logits` if its `chances` are written as a function of those."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        (self.chances,) = node.operands
        self.logits = self.written_logits()

    def written_logits(self) -> Node | None:
        raise NotImplementedError

    def density_faults(self) -> Iterator[Fault]:
        return iter(()) if self.logits else self.faults()

    def guarded_logits(self) -> Node:
        """With no slope through the pole of a logarithm. `edges.py` sees to what that leaves out."""

        def terms(node: Node) -> tuple[Node, ...]:
            is_linear = node.op.linear and not isinstance(node.op, Fold)
            return node.operands if is_linear or node.op is log_softmax or isinstance(node.op, Elementwise) else ()

        assert self.logits
        logarithms = logarithms_among(reachable([self.logits], terms))
        return substituted(self.logits, {x: where(is_not_finite(x), stop_gradient(x), x) for x in logarithms})


class Bernoulli(_Choice):
    def written_logits(self) -> Node | None:
        chances = unstretched(self.chances)
        return broadcast(chances.operands[0], self.chances.shape) if chances.op is elementwise.sigmoid else None

    def is_one(self) -> Node:
        return less(self.noise, self.chances)

    def sample(self) -> Node:
        return where(self.is_one(), 1, 0)

    def score(self) -> Node:
        if self.logits:
            logits = self.guarded_logits()
            return negative(sum_of(elementwise.softplus(where(self.is_one(), negative(logits), logits))))
        return sum_of(log(where(self.is_one(), self.chances, subtract(1, self.chances))))

    def log_density(self, at: Node) -> Node:
        """Between 0 and 1 it is linear in the outcome: minus the cross-entropy."""
        if self.logits:
            of_one, of_zero = (negative(elementwise.softplus(x)) for x in (negative(self.logits), self.logits))
        else:
            of_one, of_zero = log(self.chances), elementwise.log1p(negative(self.chances))
        return _on_support(add(scale(at, of_one), scale(subtract(1, at), of_zero)), at, subtract(1, at))

    def faults(self) -> Iterator[Fault]:
        problem = "has a logit that is NaN" if self.logits else "has a probability that is NaN or outside [0, 1]"
        yield _is_outside(self.chances, 1), problem

    def edges(self) -> Iterator[Node]:
        yield from () if self.logits else (self.chances, subtract(1, self.chances))


class Categorical(_Choice):
    """The chances lie along the last axis, and are taken in proportion to their sum."""

    @property
    def axis(self) -> int:
        return self.chances.rank - 1

    def written_logits(self) -> Node | None:
        is_softmax = self.chances.op is softmax and self.chances.attributes == ((self.axis,),)
        return self.chances.operands[0] if is_softmax else None

    def running_sums(self) -> Node:
        return cumsum(self.chances, self.axis)

    def whole(self) -> Node:
        return entry(self.running_sums(), self.axis, self.chances.shape[-1] - 1)

    def sample(self) -> Node:
        """The first running sum to reach the mark. That is above 0 and at most the last, however they round."""
        is_reached = greater_equal(self.running_sums(), self._repeated(multiply(self.noise, self.whole())))
        return argmax(where(is_reached, 1, 0), [self.axis])

    def _repeated(self, x: Node) -> Node:
        return spread(x, self.chances.shape, [self.axis])

    def _chosen(self, x: Node, at: Node) -> Node:
        """The entries of `x` at these places."""
        if not self.axis:
            return take(x, at)
        shape = (*broadcast_shapes(at.shape, x.shape[:-1]), x.shape[-1])
        places = spread(broadcast(at, shape[:-1]), shape, [len(shape) - 1])
        return sum_of(where(equal(places, arange(x.shape[-1])), x, 0), [len(shape) - 1])

    def _log_chances(self, at: Node, logits: Node | None) -> Node:
        if logits:
            return sum_of(self._chosen(log_softmax(logits, [self.axis]), at))
        return sum_of(subtract(log(self._chosen(self.chances, at)), log(sum_of(self.chances, [self.axis]))))

    def score(self) -> Node:
        return self._log_chances(self.sample(), self.logits and self.guarded_logits())

    def log_density(self, at: Node) -> Node:
        return self._log_chances(at, self.logits)

    def faults(self) -> Iterator[Fault]:
        has_no_law = logical_not(logical_and(less(0, self.whole()), less(self.whole(), sympy.oo)))
        if self.logits:
            yield has_no_law, "has a logit that is NaN or +inf, or only logits of -inf"
        else:
            is_faulty = logical_or(less(self.chances, 0), self._repeated(has_no_law))
            yield is_faulty, "has a probability that is negative or not finite, or only probabilities of 0"

    def edges(self) -> Iterator[Node]:
        whole = stop_gradient(self._repeated(self.whole()))
        yield from () if self.logits else [divide(self.chances, whole)]


class Poisson(Law):
    def sample(self) -> Node:
        return poisson_quantile(self.noise, *self.arguments)

    def score(self) -> Node:
        (rate,), count = self.arguments, self.sample()
        pull = where(equal(count, 0), -1, divide(subtract(count, rate), rate))
        return sum_of(multiply(stop_gradient(pull), rate))

    def log_density(self, at: Node) -> Node:
        """Between the counts, the factorial is the gamma function."""
        (rate,) = self.arguments
        return _on_support(subtract(subtract(scale(at, logarithm(rate)), rate), elementwise.loggamma(add(at, 1))), at)

    def density_faults(self) -> Iterator[Fault]:
        if not is_nonnegative(self.arguments[0]):
            yield less(self.arguments[0], 0), "has a negative rate"

    def faults(self) -> Iterator[Fault]:
        yield _is_outside(self.arguments[0], MOST_RATE), f"has a rate that is negative, NaN or above {MOST_RATE:.0e}"

    def edges(self) -> Iterator[Node]:
        yield from self.arguments
