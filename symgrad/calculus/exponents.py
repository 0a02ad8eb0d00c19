"""Keeps the exponentials of a product or a sum apart, as one exponent, so that a logarithm or a ratio stays finite."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import sympy

from ..language import arrays, elementwise
from ..language.arrays import View, broadcast, sum_of, unstretched
from ..language.elementwise import add, divide, exp, less, log, multiply, negative, subtract, where
from ..language.graph import Node, constant, constant_value
from ..language.logarithms import log1mexp, weighted_exp
from ..language.products import product
from ..language.shapes import broadcast_shapes
from ..language.softmax import max_of
from .signs import is_positive

#: How many operations are looked through.
_DEEPEST = 40
#: Exponents from 0 to this are safe in float32, even in a second derivative.
_SAFE_EXPONENT = 32
_UNIT, _NONE = constant(1), constant(0)


class Scaled(NamedTuple):
    """mantissa * exp(exponent)."""

    mantissa: Node
    exponent: Node

    def shifted(self, shift: Node) -> Node:
        gap = subtract(self.exponent, shift)
        if is_positive(self.mantissa):
            return multiply(self.mantissa, exp(gap))
        return elementwise.scale(self.mantissa, weighted_exp(gap))

    def bid(self, like: Node) -> Node:
        """The shift that this term asks for, at no higher level or rank than `like`. A weight of 0 asks for none."""
        if is_positive(self.mantissa):
            return self.exponent
        if self.mantissa.level <= like.level and broadcast_shapes(self.mantissa.shape, like.shape) == like.shape:
            return where(elementwise.equal(self.mantissa, 0), -sympy.oo, self.exponent)
        # To look at this weight would repeat the exponentials for each of its values.
        return _cautious(self.exponent)

    def logarithm(self) -> Node:
        return self.exponent if self.mantissa is _UNIT else add(log(self.mantissa), self.exponent)


def _cautious(exponent: Node) -> Node:
    """The least shift that makes an exponent safe. With more, a term of weight 0 could drown the others."""
    return subtract(exponent, elementwise.minimum(elementwise.relu(exponent), _SAFE_EXPONENT))


def _shift(largest: Node) -> Node:
    """Any number would do, so it needs no derivative."""
    return elementwise.stop_gradient(where(less(elementwise.absolute(largest), sympy.oo), largest, 0))


def is_shift(node: Node) -> bool:
    choice = node.operands[0] if node.op is elementwise.stop_gradient else None
    return choice is not None and choice.op is where and node is _shift(choice.operands[1])


class Exponents:
    """`known` gives the stable logarithm of a positive value other than an exponential, if it has one."""

    def __init__(self, known: Callable[[Node], Node | None] | None = None) -> None:
        self.known = known
        #: What finds only the exponentials that are written out. They alone can overflow.
        self.written: Exponents = Exponents() if known else self
        self.split = functools.cache(self._split)

    def logarithm(self, node: Node) -> Node | None:
        if node.op is subtract:
            above, below = map(self.split, node.operands)
            if above and below and above.mantissa is below.mantissa is _UNIT:
                return add(above.exponent, log1mexp(subtract(below.exponent, above.exponent)))
        if node.op is add and _UNIT in node.operands:
            # With a mantissa of unknown sign, this is left to log1p.
            rest = self.written.split(node.operands[node.operands[0] is _UNIT])
            return elementwise.softplus(rest.logarithm()) if rest and is_positive(rest.mantissa) else None
        scaled = self.split(node)
        return scaled and broadcast(scaled.logarithm(), node.shape)

    def ratio(self, node: Node) -> Node | None:
        """For a quotient of exponentials whose divisor is a sum."""
        divisor = node.operands[1]
        while isinstance(divisor.op, View):
            divisor = divisor.operands[0]
        above, below = map(self.written.split, node.operands) if divisor.op in (add, sum_of) else (None, None)
        return above and below and broadcast(divide(above.shifted(below.exponent), below.mantissa), node.shape)

    def _split(self, node: Node, depth: int = _DEEPEST) -> Scaled | None:
        """Each part broadcasts to the shape of `node`. None if it holds no exponential that can be kept apart."""
        op = node.op
        if op in (exp, weighted_exp):
            return Scaled(_UNIT, *node.operands)
        if self.known and (logarithm := self.known(node)):
            return Scaled(_UNIT, logarithm)
        if not depth:
            return None
        if op in (sum_of, product):
            return self._of_reduction(node, [self.written.split(operand, depth - 1) for operand in node.operands])
        if op in (add, subtract):
            return self._of_sum(node, depth - 1)
        if op is where:
            condition, *branches = node.operands
            a, b = (self.split(branch, depth - 1) for branch in branches)
            return a and b and Scaled(*(p if p is q else where(condition, p, q) for p, q in zip(a, b, strict=True)))
        if isinstance(op, View):
            whole = self.split(node.operands[0], depth - 1)
            return whole and Scaled(*(_viewed(node, part) for part in whole))
        return self._of_product(node, depth - 1) if op in _PRODUCTS else None

    def _of_product(self, node: Node, depth: int) -> Scaled | None:
        op, last = node.op, node.operands[-1]
        found = [self.split(operand, depth) for operand in node.operands[: 1 if op is elementwise.power else 2]]
        if not any(found):
            return None
        a, *others = (scaled or Scaled(x, _NONE) for scaled, x in zip(found, node.operands, strict=False))
        if op is negative:
            return Scaled(negative(a.mantissa), a.exponent)
        if others and op is not elementwise.power:
            (b,) = others
            return Scaled(op.build([a.mantissa, b.mantissa]), (subtract if op is divide else add)(a[1], b[1]))
        power = constant(1 / 2) if op is elementwise.sqrt else last
        if is_positive(a.mantissa):
            return Scaled(_UNIT, elementwise.scale(power, a.logarithm()))
        if (n := constant_value(power)) is None or not (2 - abs(n)).is_nonnegative:
            # The mantissa's power could overflow where that of the whole, such as (t / exp(a))**k, does not.
            return None
        return Scaled(op.build([a.mantissa, *node.operands[1:]]), elementwise.scale(power, a.exponent))

    def _of_sum(self, node: Node, depth: int) -> Scaled | None:
        can_overflow = any(self.written.split(operand, depth) for operand in node.operands)
        a, b = (
            Scaled(x, _NONE) if can_overflow and constant_value(x) is not None else self.split(x, depth)
            for x in node.operands
        )
        if not (a and b):
            return None
        largest = elementwise.maximum(a.exponent, b.exponent)
        if largest.level < node.level:
            # As in exp(a) + exp(b) * x**2, the exponentials are only coefficients. A shift would slow every point.
            return None
        shift = _shift(elementwise.maximum(a.bid(largest), b.bid(largest)))
        return Scaled(node.op.build([a.shifted(shift), b.shifted(shift)]), shift)

    @staticmethod
    def _of_reduction(node: Node, found: list[Scaled | None]) -> Scaled | None:
        """A sum over axes, or a matrix times a vector of exponentials."""
        for position, (operand, terms) in enumerate(zip(node.operands, found, strict=True)):
            if terms and (node.op is sum_of or node.attributes[position] == "k"):
                axes = node.attributes[0] if node.op is sum_of else (0,)
                bids = terms.bid(broadcast(terms.exponent, operand.shape))
                if node.op is product and not is_positive(node.operands[1 - position]):
                    bids = _cautious(bids)
                shift = _shift(max_of(broadcast(bids, operand.shape), axes))
                operands = list(node.operands)
                operands[position] = broadcast(terms.shifted(arrays.spread(shift, operand.shape, axes)), operand.shape)
                return Scaled(node.op.build(operands, node.attributes), shift)
        return None


_PRODUCTS = (multiply, elementwise.scale, divide, negative, elementwise.power, elementwise.sqrt)


def _viewed(view: Node, part: Node) -> Node:
    """The entries of `part` that a view picks from its own operand."""
    whole, *rest = view.operands
    return unstretched(view.op.build([broadcast(part, whole.shape), *rest], view.attributes)) if part.rank else part
