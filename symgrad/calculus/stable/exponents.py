"""Keeps the exponentials of a product or a sum apart, as one exponent, so that a logarithm or a ratio stays finite."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container
from typing import NamedTuple

import sympy

from ...ir import INPUT, Level, Node, Role, constant, constant_value, topological_order
from ...ir.operations import arrays, elementwise, product
from ...ir.operations.arrays import broadcast, gather, sum_of, unstretched
from ...ir.operations.elementwise import add, divide, equal, exp, expm1, less, log, multiply, negative, subtract, where
from ...ir.operations.logarithms import log1mexp, log_erfc, log_half_erfc, weighted_exp
from ...ir.operations.products import aligned, summed_indices
from ...ir.operations.softmax import max_of, softmax
from ...ir.shapes import MAX_RANK, size_of
from ..analysis.signs import is_positive

#: How many operations are looked through.
_DEEPEST = 40
#: Up to this many rows of a matrix, each gets a shift of its own, at the price of its own exponentials.
FEW_ROWS = 8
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

    def bid(self) -> Node:
        """The shift that this term asks for. A weight of 0 asks for none, or it could drown the others."""
        return self.exponent if is_positive(self.mantissa) else where(equal(self.mantissa, 0), -sympy.oo, self.exponent)

    def logarithm(self) -> Node:
        if self.mantissa.op is divide:
            # The slope of a quotient holds the square of its divisor, which may overflow.
            above, below = self.mantissa.operands
            size, shift = self.exponent.operands if self.exponent.op is add else (_NONE, _NONE)
            if is_positive(above) and is_shift(size) and below is exp(size):
                # What only brought a sum to 1 cancels.
                return Scaled(above, shift).logarithm()
            if is_positive(above):
                return subtract(Scaled(above, self.exponent).logarithm(), log(below))
            if _can_be_vast(below):
                signed = Scaled(multiply(above, elementwise.sign(below)), self.exponent)
                return subtract(signed.logarithm(), log(elementwise.absolute(below)))
        return self.exponent if self.mantissa is _UNIT else add(log(self.mantissa), self.exponent)


def _can_be_vast(mantissa: Node) -> bool:
    """Whether it holds an exponential that no shift keeps small."""
    parts = topological_order([mantissa])
    grows = any(part.op in (exp, expm1, elementwise.sinh, elementwise.cosh) for part in parts)
    return grows and not any(map(is_shift, parts))


def _has_only_coefficients(value: Node, level: Level) -> bool:
    """Whether its exponentials are all taken outside this level, as in exp(k) + x. A shift would slow every point."""
    return all(part.level < level for part in topological_order([value]) if part.op in (exp, weighted_exp))


def _shift(largest: Node) -> Node:
    """Any number would do, so it needs no derivative."""
    return elementwise.stop_gradient(where(less(elementwise.absolute(largest), sympy.oo), largest, 0))


def is_shift(node: Node) -> bool:
    choice = node.operands[0] if node.op is elementwise.stop_gradient else None
    return choice is not None and choice.op is where and node is _shift(choice.operands[1])


class Exponents:
    """`known` gives the stable logarithm of a positive value other than an exponential, if it has one.

    An `eager` one splits every sum that holds an exponential, whatever that costs. None looks into a product with one
    of the `lengths` of a substep: that is added to a state, which has no exponent, and each stage would nest the last.
    """

    def __init__(
        self, known: Callable[[Node], Node | None] | None = None, eager: bool = False, lengths: Container[Node] = ()
    ) -> None:
        self.known, self.is_eager, self.lengths = known, eager, lengths
        #: What finds only the exponentials that are written out. They alone can overflow.
        self.written: Exponents = Exponents(None, eager, lengths) if known else self
        self.eager: Exponents = self if eager else Exponents(known, True, lengths)
        self.split = functools.cache(self._split)

    def logarithm(self, node: Node) -> Node | None:
        if node.op is subtract:
            above, below = map(self.split, node.operands)
            if above and below and above.mantissa is below.mantissa is _UNIT:
                larger, smaller = _in_lower_tail(above.exponent, below.exponent)
                return add(larger, log1mexp(subtract(smaller, where(equal(larger, -sympy.oo), 0, larger))))
        if node.op is add and _UNIT in node.operands:
            # With a mantissa of unknown sign, this is left to log1p.
            rest = self.written.split(node.operands[node.operands[0] is _UNIT])
            return elementwise.softplus(rest.logarithm()) if rest and is_positive(rest.mantissa) else None
        scaled = self.split(node)
        return scaled and broadcast(scaled.logarithm(), node.shape)

    def ratio(self, node: Node) -> Node | None:
        """For a quotient of exponentials whose divisor is a sum."""
        divisor = node.operands[1]
        while divisor.op is gather:
            divisor = divisor.operands[0]
        above = self.written.split(node.operands[0]) if divisor.op in (add, sum_of) else None
        if above and above.exponent.level < node.level and _has_only_coefficients(node.operands[1], node.level):
            return None
        below = above and self.written.eager.split(node.operands[1])
        return above and below and broadcast(divide(above.shifted(below.exponent), below.mantissa), node.shape)

    def _split(self, node: Node, depth: int = _DEEPEST) -> Scaled | None:
        """Each part broadcasts to the shape of `node`. None if it holds no exponential that can be kept apart."""
        op = node.op
        if op in (exp, weighted_exp):
            return Scaled(_UNIT, *node.operands)
        if self.known and (logarithm := self.known(node)):
            return Scaled(_UNIT, logarithm)
        if not depth or (op is multiply and node.operands[0] in self.lengths):
            return None
        if op in (sum_of, product):
            return (self._of_total if op is sum_of else self._of_matrix_product)(node, depth - 1)
        if op in (add, subtract):
            return self._of_sum(node, depth - 1)
        if op is where:
            condition, *branches = node.operands
            a, b = (self.split(branch, depth - 1) for branch in branches)
            return a and b and Scaled(*(p if p is q else where(condition, p, q) for p, q in zip(a, b, strict=True)))
        if op is gather:
            whole = self.split(node.operands[0], depth - 1)
            return whole and Scaled(*(_viewed(node, part) for part in whole))
        return self._of_product(node, depth - 1) if op in _PRODUCTS else None

    def _of_product(self, node: Node, depth: int) -> Scaled | None:
        op, last = node.op, node.operands[-1]
        found = [self.split(operand, depth) for operand in node.operands[: 1 if op is elementwise.power else 2]]
        if not any(found):
            return None
        # A factor that kept its exponentials would overflow or underflow once those of the other are taken away.
        found = [scaled or self.eager.split(x, depth) for scaled, x in zip(found, node.operands, strict=False)]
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
        can_overflow = any((self if self.is_eager else self.written).split(x, depth) for x in node.operands)
        a, b = (
            self.split(x, depth)
            or (Scaled(x, _NONE) if can_overflow and (self.is_eager or constant_value(x) is not None) else None)
            for x in node.operands
        )
        if not (a and b):
            return None
        if a.exponent.level | b.exponent.level < node.level and not self.is_eager:
            # As in exp(a) + exp(b) * x**2, the exponentials are only coefficients. A shift would slow every point.
            return None
        if node.op is subtract and a.mantissa is b.mantissa:
            ends = _in_lower_tail(a.exponent, b.exponent)
            shift = _shift(elementwise.maximum(*ends))
            return Scaled(multiply(a.mantissa, subtract(*(expm1(subtract(end, shift)) for end in ends))), shift)
        shift = _shift(elementwise.maximum(a.bid(), b.bid()))
        return Scaled(node.op.build([a.shifted(shift), b.shifted(shift)]), shift)

    def _of_total(self, node: Node, depth: int) -> Scaled | None:
        """A sum over axes."""
        (operand,), (axes,) = node.operands, node.attributes
        if not (terms := self.written.split(operand, depth)):
            return None
        shift = _shift(max_of(broadcast(terms.bid(), operand.shape), axes))
        shifted = terms.shifted(arrays.spread(shift, operand.shape, axes))
        return Scaled(sum_of(broadcast(shifted, operand.shape), axes), shift)

    def _of_matrix_product(self, node: Node, depth: int) -> Scaled | None:
        """Weights times exponentials, as a matrix times a vector of them is."""
        # Exponentials in the weights are only coefficients, and a shift would cost new ones at every point.
        is_of_vector = node.attributes[1:] == ("k", "i")
        sides = [1] if is_of_vector else [k for k in (1, 0) if node.operands[k].level is node.level]
        found = ((k, self.written.split(node.operands[k], depth)) for k in sides if summed_indices(node))
        position, terms = next(((k, terms) for k, terms in found if terms), (0, None))
        if terms is None:
            return None
        matrix, vector = node.operands[1 - position], node.operands[position]
        of_matrix, of_vector, of_result = (node.attributes[k] for k in (1 - position, position, 2))
        rows = size_of([length for k, length in zip(of_matrix, matrix.shape, strict=True) if k not in of_vector])
        every = of_matrix + "".join(k for k in of_vector if k not in of_matrix)
        if rows.is_Integer and rows <= FEW_ROWS and not _is_dense(matrix) and len(every) <= MAX_RANK:
            weights, kept = aligned(matrix, of_matrix, every), "".join(k for k in every if k in of_result)
            products = multiply(weights, aligned(vector, of_vector, every))
            whole = self._of_total(sum_of(products, sorted(map(every.index, summed_indices(node)))), depth)
            return whole and Scaled(*(aligned(part, kept, of_result) for part in whole))
        # A row may weigh only the small terms, so the shift lowers them only if the largest would overflow.
        axes = sorted(map(of_vector.index, summed_indices(node)))
        largest = max_of(broadcast(terms.bid(), vector.shape), axes)
        shift = _shift(where(less(exp(largest), sympy.oo), elementwise.minimum(largest, 0), largest))
        shifted = broadcast(
            terms.shifted(arrays.spread(shift, vector.shape, axes) if shift.rank else shift), vector.shape
        )
        sums = product.build([matrix, shifted] if position else [shifted, matrix], node.attributes)
        shift = aligned(shift, "".join(k for k in of_vector if k in of_result), of_result) if shift.rank else shift
        # Each sum is then brought to 1, as a second derivative holds its square.
        size = _shift(log(elementwise.absolute(sums)))
        return Scaled(divide(sums, exp(size)), add(size, shift))


def _is_dense(matrix: Node) -> bool:
    """Whether it is a positive function of a parameter, so that every row weighs the largest term."""
    inner = matrix.operands[0] if matrix.op in (exp, softmax) else None
    return inner is not None and inner.op is INPUT and inner.leaf.role is Role.PARAM


def _tail_of(exponent: Node) -> tuple[Callable[[Node], Node], Node] | None:
    """log F and p, if `exponent` is log F(p) for a falling function with F(p) + F(-p) constant."""
    if exponent.op is gather:
        whole = _tail_of(exponent.operands[0])
        return whole and (whole[0], _viewed(exponent, whole[1]))
    if exponent.op in (log_erfc, log_half_erfc):
        return exponent.op, exponent.operands[0]  # type: ignore[return-value]
    is_logistic = exponent.op is negative and exponent.operands[0].op is elementwise.softplus
    return (_log_logistic_tail, exponent.operands[0].operands[0]) if is_logistic else None


def _log_logistic_tail(p: Node) -> Node:
    return negative(elementwise.softplus(p))


def _in_lower_tail(first: Node, second: Node) -> tuple[Node, Node]:
    """Exponents whose exponentials differ by as much. F(p) - F(q) is F(-q) - F(-p), and small terms cancel less."""
    tails = _tail_of(first), _tail_of(second)
    if not (tails[0] and tails[1]) or tails[0][0] is not tails[1][0]:
        return first, second
    (logarithm, p), (_, q) = tails[0], tails[1]
    is_upper = less(add(p, q), 0)
    return logarithm(where(is_upper, negative(q), p)), logarithm(where(is_upper, negative(p), q))


_PRODUCTS = (multiply, elementwise.scale, divide, negative, elementwise.power, elementwise.sqrt)


def _viewed(view: Node, part: Node) -> Node:
    """The entries of `part` that a view picks from its own operand."""
    return unstretched(arrays.viewed(view, part)) if part.rank else part
