"""The table of elementwise operations.

Each entry is a SymPy expression in the operands x, y, z. SymPy differentiates it, and writes the derivative in terms
of the result r where it can. An entry gives its own `partials` only where SymPy's would overflow or is not a function.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import sympy
from sympy import Eq, Piecewise, S

from ..graph import Node, Operation, Smoothness, constant, constant_value
from ..shapes import Shape, broadcast_shapes
from ..translation import BY_HEAD, branches, from_sympy
from ..types import DType
from .arrays import broadcast, sum_to_shape, unstretched

x, y, z, r = sympy.symbols("x y z r", real=True)
ELEMENTWISE: dict[str, Elementwise] = {}
#: Up to this exponent, repeated multiplication stays within the error allowed to an elementary function.
_LARGEST_UNROLLED_POWER = 6
#: Multiplies a cotangent or a tangent by a slope.
Times = Callable[[Node, Node], Node]


class Elementwise(Operation):
    """`head` is the SymPy function that stands for the operation, and `numpy` the NumPy function that computes it.

    At an `edge` a slope is infinite though the operands are finite: the value is finite there if it is `singular`, and
    has a pole if not. `computed_as` builds it from other operations.
    """

    def __init__(
        self,
        name: str,
        definition: sympy.Basic,
        partials: Sequence[Any] | None = None,
        *,
        head: Any = None,
        numpy: str | None = None,
        smoothness: Smoothness = Smoothness.SMOOTH,
        singular: bool = False,
        edge: sympy.Basic | None = None,
        computed_as: Callable[..., Node | None] | None = None,
    ) -> None:
        super().__init__(name)
        self.definition, self.own_partials, self.computed_as = definition, partials, computed_as
        self.arguments = tuple(symbol for symbol in (x, y, z) if definition.has(symbol))
        self.head = head or sympy.Function(name, real=True)
        self.numpy, self.smoothness, self.singular, self.edge = numpy or name, smoothness, singular, edge
        ELEMENTWISE[name] = BY_HEAD[self.head] = self

    def __call__(self, *operands: Any) -> Node:
        return self.build([operand if isinstance(operand, Node) else constant(operand) for operand in operands])

    def build(self, operands: Sequence[Node], attributes: tuple[Any, ...] = ()) -> Node:
        shape = self.shape(*operands)
        operands = [unstretched(operand) for operand in operands]
        return broadcast(_simplified(self, operands) or super().build(operands), shape)

    def shape(self, *operands: Any) -> Shape:
        return broadcast_shapes(*(operand.shape for operand in operands))

    def expansion(self, node: Node) -> Node | None:
        return self.computed_as(*node.operands) if self.computed_as else None

    def partial(self, position: int) -> sympy.Expr:
        """The slope in one operand, in terms of x, y, z and the result r."""
        if self.own_partials is not None:
            return S(self.own_partials[position])
        return _differentiated(self.definition, self.arguments[position])

    def passes_derivative(self, position: int) -> bool:
        return self.partial(position) != 0

    def chain(self, node: Node, incoming: Node, position: int, times: Times | None = None) -> Node:
        """`incoming` times the slope. `times` says what 0 times a number that is not finite is."""
        bound = self._bound(node)
        times = times or (scale if self.masks(node) else multiply)

        def product(slope: sympy.Expr) -> Node:
            # A branch with slope 0 must select, not multiply: `incoming` may be infinite there.
            if isinstance(slope, Piecewise):
                return branches(slope, product, lambda condition: from_sympy(condition, bound))
            return constant(0) if slope == 0 else times(incoming, from_sympy(slope, bound, reciprocals=True))

        return broadcast(product(self.partial(position)), node.shape)

    def _bound(self, node: Node) -> dict[sympy.Symbol, Node]:
        return {**dict(zip(self.arguments, node.operands, strict=False)), r: node}

    def masks(self, node: Node) -> bool:
        """Whether its slope is multiplied with `scale` unless the caller knows better."""
        return self is scale or self.can_be_singular(node)

    def at_edge(self, node: Node) -> Node:
        """The condition that `node` is at its edge."""
        return from_sympy(self.edge, self._bound(node))

    def can_be_singular(self, node: Node) -> bool:
        exponent = constant_value(node.operands[1]) if self is power else None
        return self.singular and not (exponent is not None and exponent.is_integer)

    def adjoint(self, node: Node, cotangent: Node, position: int, times: Times | None = None) -> Node:
        return sum_to_shape(self.chain(node, cotangent, position, times), node.operands[position].shape)

    def tangent(self, node: Node, tangent: Node, position: int, times: Times | None = None) -> Node:
        return self.chain(node, tangent, position, times)


class Logical(Elementwise):
    """An operation whose result is a condition."""

    def __init__(self, name: str, definition: sympy.Basic, head: Any = None, numpy: str | None = None) -> None:
        super().__init__(name, definition, (0, 0), head=head, numpy=numpy, smoothness=Smoothness.JUMP)

    def dtype(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> DType:
        return DType.CONDITION


def is_condition(node: Node) -> bool:
    return node.dtype is DType.CONDITION


@functools.cache
def _differentiated(definition: sympy.Expr, argument: sympy.Symbol) -> sympy.Expr:
    slope = definition.diff(argument)
    return slope.subs(definition, r) if definition.is_Function else slope


def _function(head: Any, name: str | None = None, partials: Sequence[Any] | None = None, **options: Any) -> Elementwise:
    return Elementwise(name or head.__name__, head(x), partials, head=head, **options)


def _power_by_products(base: Node, exponent: Node) -> Node | None:
    n = constant_value(exponent)
    if n is None or not n.is_Rational or n.q > 2 or abs(n) > _LARGEST_UNROLLED_POWER or n == 0:
        return None
    if n < 0:
        # The base is inverted first, as its power could overflow where the result does not.
        return divide(1, sqrt(base)) if n == -S.Half else power(divide(1, base), -n) if n >= -3 else None
    if n.q == 2:
        return sqrt(base) if n == S.Half else multiply(power(base, n - S.Half), sqrt(base))
    half = power(base, n // 2)
    return multiply(power(base, n - 1), base) if n % 2 else multiply(half, half)


def _masked_product(a: Node, b: Node) -> Node:
    return where(logical_or(equal(a, 0), equal(b, 0)), 0, multiply(a, b))


def _selects(first_if: sympy.Basic, second_if: sympy.Basic) -> tuple[sympy.Expr, ...]:
    """The slopes of a choice between two operands, which share a tie equally."""
    return tuple(Piecewise((a, first_if), (1 - a, second_if), (S.Half, True)) for a in (1, 0))


KINK, JUMP = Smoothness.KINK, Smoothness.JUMP

add = Elementwise("add", x + y, head=sympy.Add)
subtract = Elementwise("subtract", x - y)
multiply = Elementwise("multiply", x * y, head=sympy.Mul)
divide = Elementwise("divide", x / y, (1 / y, -r / y), edge=Eq(y, 0))
negative = Elementwise("negative", -x)
#: A product that is 0 wherever a factor is, even if the other is not finite.
scale = Elementwise("scale", x * y, computed_as=_masked_product)
power = Elementwise(
    "power",
    x**y,
    (scale.head(y, x ** (y - 1)), Piecewise((0, Eq(x, 0)), (scale.head(r, sympy.log(x)), True))),
    singular=True,
    edge=Eq(x, 0),
    computed_as=_power_by_products,
)
sqrt = Elementwise("sqrt", sympy.sqrt(x), (1 / (2 * r),), singular=True, edge=Eq(x, 0))
exp, log = _function(sympy.exp), _function(sympy.log, edge=Eq(x, 0))
expm1 = Elementwise("expm1", sympy.exp(x) - 1)
log1p = Elementwise("log1p", sympy.log(1 + x), edge=Eq(x, -1))
sin, cos, tan = _function(sympy.sin), _function(sympy.cos), _function(sympy.tan)
sinh, cosh, tanh = _function(sympy.sinh), _function(sympy.cosh), _function(sympy.tanh)
asin = _function(sympy.asin, numpy="arcsin", singular=True, edge=Eq(x, 1) | Eq(x, -1))
acos = _function(sympy.acos, numpy="arccos", singular=True, edge=asin.edge)
atan = _function(sympy.atan, numpy="arctan")
atan2 = Elementwise(
    "atan2",
    sympy.atan2(x, y),
    head=sympy.atan2,
    numpy="arctan2",
    smoothness=JUMP,
    singular=True,
    edge=Eq(x, 0) & Eq(y, 0),
)
erf, erfc = _function(sympy.erf), _function(sympy.erfc)
loggamma = _function(sympy.loggamma, edge=Eq(x, 0))
digamma = Elementwise("digamma", sympy.polygamma(0, x))
trigamma = Elementwise("trigamma", sympy.polygamma(1, x))
sigmoid = Elementwise("sigmoid", 1 / (1 + sympy.exp(-x)), (r * (1 - r),))
softplus = Elementwise("softplus", sympy.log(1 + sympy.exp(x)), (sigmoid.head(x),))
stop_gradient = Elementwise("stop_gradient", x, (0,), computed_as=lambda a: a)

absolute = _function(sympy.Abs, "absolute", (sympy.sign(x),), smoothness=KINK)
relu = Elementwise(
    "relu", sympy.Max(x, 0), (Piecewise((1, x > 0), (0, True)),), smoothness=KINK, computed_as=lambda a: maximum(a, 0)
)
maximum: Elementwise = Elementwise("maximum", sympy.Max(x, y), _selects(x > y, x < y), head=sympy.Max, smoothness=KINK)
minimum = Elementwise("minimum", sympy.Min(x, y), _selects(x < y, x > y), head=sympy.Min, smoothness=KINK)
sign = _function(sympy.sign, partials=(0,), smoothness=JUMP)
heaviside = _function(sympy.Heaviside, "heaviside", (0,), smoothness=JUMP)
#: The condition x is 1 or 0.
where: Elementwise = Elementwise(
    "where",
    Piecewise((y, Eq(x, 1)), (z, True)),
    (0, Piecewise((1, x), (0, True)), Piecewise((0, x), (1, True))),
    smoothness=JUMP,
)

less, less_equal = Logical("less", x < y, sympy.Lt), Logical("less_equal", x <= y, sympy.Le)
greater, greater_equal = Logical("greater", x > y, sympy.Gt), Logical("greater_equal", x >= y, sympy.Ge)
equal: Logical = Logical("equal", Eq(x, y), Eq)
not_equal = Logical("not_equal", sympy.Ne(x, y), sympy.Ne)
logical_and = Logical("logical_and", Eq(x, 1) & Eq(y, 1), sympy.And)
logical_or = Logical("logical_or", Eq(x, 1) | Eq(y, 1), sympy.Or)
logical_not = Logical("logical_not", Eq(x, 0), sympy.Not)
isnan = Logical("isnan", sympy.Ne(x, x, evaluate=False))
where.conditions = logical_not.conditions = (0,)
logical_and.conditions = logical_or.conditions = (0, 1)

COMPARISONS = (less, less_equal, greater, greater_equal, equal, not_equal)
ARITHMETIC = (add, subtract, multiply, divide, negative)


def is_not_finite(node: Node) -> Node:
    return isnan(subtract(node, node))


def guarded_value(node: Node) -> Node | None:
    """x, if `node` is one of reverse mode's guards on x, which differ from x only where something is not finite."""
    if node.op is multiply and node.operands[1].op is add:
        kept, marks = node.operands[0], node.operands[1].operands[1]
        return kept if marks.op in (multiply, scale) and marks.operands[1] is constant(S.NaN) else None
    if node.op is not where:
        return None
    condition, chosen, kept = node.operands
    if chosen is kept or (kept.op is scale and chosen is multiply(*kept.operands)):
        return kept
    tests = condition.operands if condition.op is logical_and else (condition,)
    return kept if is_not_finite(kept) in tests else None


def unfolded(expression: sympy.Expr) -> sympy.Expr:
    """`expression` with the table's own functions, such as sigmoid, replaced by their definitions."""
    for head, op in BY_HEAD.items():
        if isinstance(head, sympy.core.function.UndefinedFunction) and expression.has(head):
            expression = expression.replace(head, sympy.Lambda(op.arguments, op.definition))
    return expression


def _simplified(op: Elementwise, operands: list[Node]) -> Node | None:
    """Identities that are exact in floating point, and that keep every operand that is not a constant."""
    values = [constant_value(operand) for operand in operands]
    if op in ARITHMETIC and all(value is not None and value.is_finite for value in values):
        folded = op.definition.xreplace(dict(zip(op.arguments, values, strict=True)))
        return constant(folded) if folded.is_finite else None
    a, b = operands[0], operands[-1]
    if op in (multiply, scale):
        for value, other in ((values[0], b), (values[1], a)):
            if value in (1, -1):
                return other if value == 1 else negative(other)
        if op is scale and any(value is not None and value.is_finite and value.is_nonzero for value in values):
            return multiply(a, b)
    if op is negative and a.op is negative:
        return a.operands[0]
    if op in (add, subtract) and b.op is negative:
        return (subtract if op is add else add)(a, b.operands[0])
    if op is add and a.op is negative:
        return subtract(b, a.operands[0])
    for value, other in ((values[0], b), (values[1], a)) if op is add else ():
        if value is not None and value.is_negative:
            return subtract(other, -value)
        if value == 0:
            return other
    if (op in (power, divide) and values[1] == 1) or (op is subtract and values[1] == 0):
        return a
    return None
