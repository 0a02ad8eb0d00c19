"""Gaussian expectations in closed form.

An elementwise expression is multiplied out into terms: affine factors, times an exponential, times one wave, error
function or step. The exponential shifts the means, and Stein's lemma trades the factors for derivatives.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import sympy

from ...ir import Node, constant, constant_value, from_sympy, topological_order
from ...ir.operations import Fold, arrays, elementwise, product
from ...ir.operations.arrays import broadcast, sum_of
from ...ir.operations.elementwise import add, greater, multiply, stop_gradient, subtract, where
from ..derivatives.reverse import within_a_step
from .covariances import Unstructured, with_plain_entries
from .expectation import Expectation, Intractable
from .monomials import ALL_SIDES, Monomial, Monomials, Polynomial
from .price import half_trace

m, v = sympy.Symbol("m", real=True), sympy.Symbol("v", positive=True)

#: The expectation of each function of a Gaussian with mean m and variance v.
SMOOTHED = {
    "exp": sympy.exp(m + v / 2),
    "cos": sympy.exp(-v / 2) * sympy.cos(m),
    "sin": sympy.exp(-v / 2) * sympy.sin(m),
    "erf": sympy.erf(m / sympy.sqrt(1 + 2 * v)),
    "erfc": sympy.erfc(m / sympy.sqrt(1 + 2 * v)),
    "step": sympy.erfc(-m / sympy.sqrt(2 * v)) / 2,
}


def smoothed(kind: str, order: int, mean: Node, variance: Node) -> Node:
    """The expectation of a function's derivative of some order."""
    return from_sympy(SMOOTHED[kind].diff(m, order), {m: mean, v: variance})


def _sum(terms: Iterable[Node]) -> Node:
    return functools.reduce(add, terms, constant(0))


class ClosedForms(Expectation):
    estimator = "exact"
    need = "made of polynomials, exponentials, waves, error functions, kinks and steps of affine functions"

    def __init__(self, draws: Sequence[Node]) -> None:
        super().__init__(draws)
        self.monomials = Monomials(self)
        #: For each step: the condition under which it is not smoothed, and what it is then a step of.
        self.bare_steps: list[tuple[Node, Node]] = []

    def of_bend(self, node: Node) -> Node:
        try:
            return broadcast(self._of_polynomial(self.monomials.multiplied_out(node)), node.shape)
        except Intractable as fault:
            try:
                mean = self._rearranged(node) or self._by_laplacians(node)
            except (Intractable, Unstructured):
                mean = None
            if mean is None:
                raise fault from None
            return mean

    def _rearranged(self, node: Node) -> Node | None:
        """The expectation of an outer product, or of a scalar times a sum."""
        if node.op is product and (plain := with_plain_entries(node)):
            return self.of(plain)
        for summed, scalar in (node.operands, node.operands[::-1]) if node.op is multiply else ():
            if summed.op is sum_of and not scalar.rank and scalar.op is not sum_of:
                return sum_of(self.of(multiply(summed.operands[0], scalar)), *summed.attributes)
        return None

    def _by_laplacians(self, node: Node) -> Node | None:
        """For any scalar polynomial p, E p = exp(½ tr(C ∇²)) p at the mean, and the series ends."""
        degree = self._degree(node)
        if node.rank or degree is None:
            return None
        for covariances in self.covariances:
            terms = [node]
            for k in range(1, degree // 2 + 1):
                cotangents = within_a_step(terms[-1], covariances.draw)
                bends = _sum(term for term, _ in half_trace(covariances, cotangents, guarded=set()))
                terms.append(multiply(sympy.Rational(1, k), bends))
            node = _sum(terms)
        return node

    def _degree(self, root: Node) -> int | None:
        degrees: dict[Node, int] = {}
        for node in topological_order([root]):
            op, parts = node.op, [degrees[operand] for operand in node.operands]
            exponent = constant_value(node.operands[1]) if op is elementwise.power else None
            if not self.draws_in(node) or self.is_affine(node):
                degrees[node] = int(self.is_affine(node))
            elif op is multiply or op is product:
                degrees[node] = sum(parts)
            elif exponent is not None and exponent.is_Integer and exponent > 0:
                degrees[node] = parts[0] * int(exponent)
            elif self.is_linear(node) and not isinstance(op, Fold):
                degrees[node] = max(parts)
            else:
                return None
        return degrees[root]

    def _of_polynomial(self, polynomial: Polynomial) -> Node:
        return _sum(multiply(coefficient, self._of_monomial(term)) for term, coefficient in polynomial.items())

    def _of_monomial(self, term: Monomial) -> Node:
        def mean(x: Node) -> Node:
            return add(x, self.covariance(x, term.exponent)) if term.exponent else x

        def times(a: Node, b: Node) -> Node:
            return constant(0) if constant(0) in (a, b) else multiply(a, b)

        @functools.cache
        def moment(factors: tuple[Node, ...], order: int) -> Node:
            """Of the factors times a derivative of the function: E[x g] = E[x] E[g] + Σ cov(x, y) E[∂g/∂y]."""
            if not factors:
                return self._of_function(term, order, mean(term.argument)) if term.argument else constant(1)
            x, rest = factors[0], factors[1:]
            parts = [times(mean(x), moment(rest, order))]
            for y in dict.fromkeys(rest):
                others = rest[: rest.index(y)] + rest[rest.index(y) + 1 :]
                parts.append(times(times(constant(rest.count(y)), self.covariance(x, y)), moment(others, order)))
            if term.argument:
                parts.append(times(self.covariance(x, term.argument), moment(rest, order + 1)))
            return _sum(parts)

        result, exponent = moment(term.factors, 0), term.exponent
        return times(smoothed("exp", 0, exponent, self.covariance(exponent, exponent)), result) if exponent else result

    def _of_function(self, term: Monomial, order: int, mean: Node) -> Node:
        assert term.argument is not None
        variance = self.covariance(term.argument, term.argument)
        if term.function != "step":
            return smoothed(term.function, order, mean, variance)
        # With no variance, as for a row of zeros in the data, the step is simply taken at the mean.
        is_certain = elementwise.less_equal(stop_gradient(variance), 0)
        variance, gap = where(is_certain, 1, variance), subtract(mean, term.threshold)
        self.bare_steps.append((is_certain, gap))
        sides = [side for side in ALL_SIDES if side in term.sides]
        spread = _sum(
            multiply(side**order, smoothed("step", order, multiply(side, gap), variance)) for side in sides if side
        )
        tests = {-1: elementwise.less, 0: elementwise.equal, 1: greater}
        certain = _sum(where(tests[side](stop_gradient(gap), 0), 1, 0) for side in sides if not order)
        return arrays.unstretched(where(is_certain, certain, spread))
