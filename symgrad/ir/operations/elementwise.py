"""The table of elementwise operations.

Each entry is a SymPy expression in the operands x, y, z. SymPy differentiates it, and writes the derivative in terms
of the result r where it can. An entry gives its own `partials` only where SymPy's would overflow or is not a function.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
from sympy import Eq, Interval, Piecewise, S, oo, pi
from sympy.functions.elementary.trigonometric import TrigonometricFunction

from ..bounds import Bounds
from ..facts import Facts, Levels, Smoothness
from ..graph import Node, Operation, constant, constant_value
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
    """`head` is the SymPy function that stands for the operation, and `computed_as` builds it from other operations.

    `in_numpy` is the function by which the NumPy back end computes it, or a call with `{}` for the operands.
    At an `edge` a slope is infinite though the operands are finite: the value is finite there if it is `singular`, and
    has a pole if not. Both follow from the `facts`, as `levels_off` does.
    Where its `gap` is 0 it turns or breaks. Its `pieces` are what it is where that is negative, and where positive.
    """

    #: If integers give an integer: its bounds, from theirs.
    on_integers: Callable[..., Bounds] | None = None
    #: Whether it has neither facts nor a definition in other operations.
    is_primitive = False

    def __init__(
        self,
        name: str,
        definition: sympy.Basic,
        partials: Sequence[Any] | None = None,
        *,
        facts: Facts | None = None,
        head: Any = None,
        in_numpy: str | None = None,
        smoothness: Smoothness = Smoothness.SMOOTH,
        gap: sympy.Expr | None = None,
        pieces: tuple[Any, Any] | None = None,
        singular: bool = False,
        edge: sympy.Basic | None = None,
        levels_off: Levels = Levels.NEVER,
        is_cheap: bool = False,
        computed_as: Callable[..., Node | None] | None = None,
    ) -> None:
        super().__init__(name)
        self.definition, self.own_partials, self.computed_as = definition, partials, computed_as
        self.arguments = tuple(symbol for symbol in (x, y, z) if definition.has(symbol))
        self.head = head or sympy.Function(name, real=True)
        self.in_numpy, self.is_cheap = in_numpy or f"np.{name}", is_cheap
        #: The name of its ufunc in NumPy or SciPy, if it has one.
        self.numpy = name if "(" in self.in_numpy else self.in_numpy.rpartition(".")[2]
        self.facts, self.smoothness, self.pieces = facts, smoothness, pieces
        self.gap = functools.reduce(operator.sub, self.arguments) if pieces else gap
        self.singular, self.edge, self.levels_off = singular, edge, levels_off
        if facts:
            self.singular = facts.root is not None
            self.edge = sympy.Or(*(Eq(x, end) for end in facts.ends)) if facts.ends else edge
            self.levels_off = Levels(sum(bool(limit.is_finite) for limit in facts.limits))
        ELEMENTWISE[name] = BY_HEAD[self.head] = self

    def __call__(self, *operands: Any) -> Node:
        return self.build([operand if isinstance(operand, Node) else constant(operand) for operand in operands])

    def build(self, operands: Sequence[Node], attributes: tuple[Any, ...] = ()) -> Node:
        shape = self.shape(*operands)
        operands = [unstretched(operand) for operand in operands]
        return broadcast(_simplified(self, operands) or super().build(operands), shape)

    def shape(self, *operands: Any) -> Shape:
        return broadcast_shapes(*(operand.shape for operand in operands))

    @property
    def keeps_integers(self) -> bool:  # type: ignore[override]
        return self.on_integers is not None

    def dtype(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> DType:
        is_a_product = self is power and constant_value(operands[1]) in range(2, _LARGEST_UNROLLED_POWER + 1)
        return operands[0].dtype if is_a_product else super().dtype(operands, attributes)

    def bounds(self, node: Node, *operands: Bounds) -> Bounds:
        if self is power:
            return functools.reduce(Bounds.times, operands[:1] * int(operands[1].high))
        return self.on_integers(*operands) if self.on_integers else super().bounds(node, *operands)

    def expansion(self, node: Node) -> Node | None:
        return self.computed_as(*node.operands) if self.computed_as else None

    def partial(self, position: int) -> sympy.Expr:
        """The slope in one operand, in terms of x, y, z and the result r."""
        if self.own_partials is not None:
            return S(self.own_partials[position])
        return _differentiated(self.definition, self.arguments[position])

    def passes_derivative(self, position: int) -> bool:
        return self.partial(position) is not S.Zero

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

    def at(self, node: Node, expression: sympy.Basic | None) -> Node:
        """One of its facts, such as its edge or its pole, for the operands of `node`."""
        return from_sympy(expression, self._bound(node))

    def at_edge(self, node: Node) -> Node:
        return self.at(node, self.edge)

    def can_be_singular(self, node: Node) -> bool:
        exponent = constant_value(node.operands[1]) if self is power else None
        return self.singular and not (exponent is not None and exponent.is_integer)

    def adjoint(self, node: Node, cotangent: Node, position: int, times: Times | None = None) -> Node:
        return sum_to_shape(self.chain(node, cotangent, position, times), node.operands[position].shape)

    def tangent(self, node: Node, tangent: Node, position: int, times: Times | None = None) -> Node:
        return self.chain(node, tangent, position, times)


class Logical(Elementwise):
    """An operation whose result is a condition."""

    is_primitive = True

    def __init__(self, name: str, definition: sympy.Basic, head: Any = None) -> None:
        super().__init__(name, definition, (0, 0), head=head, smoothness=Smoothness.JUMP, is_cheap=True)

    def dtype(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> DType:
        return DType.CONDITION


def is_condition(node: Node) -> bool:
    return node.dtype is DType.CONDITION


@functools.cache
def _differentiated(definition: sympy.Expr, argument: sympy.Symbol) -> sympy.Expr:
    slope = definition.diff(argument)
    return slope.subs(definition, r) if definition.is_Function else slope


def of_sympy(head: Any, facts: Facts, **options: Any) -> Elementwise:
    return Elementwise(head.__name__, head(x), facts=facts, head=head, **options)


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


def _limit(name: str, head: Any, first_if: sympy.Basic, second_if: sympy.Basic, pieces: tuple[Any, Any]) -> Elementwise:
    """A choice between two operands, which share a tie equally."""
    slopes = [Piecewise((a, first_if), (1 - a, second_if), (S.Half, True)) for a in (1, 0)]
    return Elementwise(name, head(x, y), slopes, head=head, smoothness=KINK, pieces=pieces, is_cheap=True)


KINK, JUMP = Smoothness.KINK, Smoothness.JUMP
REALS, POSITIVE, NONNEGATIVE = S.Reals, Interval.open(0, oo), Interval(0, oo)
UNIT, OPEN_UNIT = Interval(-1, 1), Interval.open(-1, 1)

add = Elementwise("add", x + y, head=sympy.Add, is_cheap=True)
subtract = Elementwise("subtract", x - y, is_cheap=True)
multiply = Elementwise("multiply", x * y, head=sympy.Mul, is_cheap=True)
divide = Elementwise("divide", x / y, (1 / y, -r / y), edge=Eq(y, 0))
negative = Elementwise("negative", -x, facts=Facts(REALS, -1, zero=0), is_cheap=True)
#: A product that is 0 wherever a factor is, even if the other is not finite.
scale = Elementwise("scale", x * y, in_numpy="masked_product", computed_as=_masked_product)
power = Elementwise(
    "power",
    x**y,
    (scale.head(y, x ** (y - 1)), Piecewise((0, Eq(x, 0)), (scale.head(r, sympy.log(x)), True))),
    singular=True,
    edge=Eq(x, 0),
    computed_as=_power_by_products,
)
_SQUARE_ROOT = Facts(NONNEGATIVE, 1, NONNEGATIVE, zero=0, order=S.Half, root=x)
sqrt = Elementwise("sqrt", sympy.sqrt(x), (1 / (2 * r),), facts=_SQUARE_ROOT)
exp = of_sympy(sympy.exp, Facts(POSITIVE, 1, sharpened=JUMP, saturates=300))
log = of_sympy(sympy.log, Facts(REALS, 1, POSITIVE, zero=1, pole=x))
expm1 = Elementwise(
    "expm1", exp.head(x) - 1, facts=Facts(Interval.open(-1, oo), 1, zero=0, sharpened=JUMP, saturates=300)
)
log1p = Elementwise("log1p", log.head(1 + x), facts=Facts(REALS, 1, Interval.open(-1, oo), zero=0, pole=1 + x))
sin, cos = of_sympy(sympy.sin, Facts(UNIT)), of_sympy(sympy.cos, Facts(UNIT))
tan = of_sympy(sympy.tan, Facts(REALS, pole=sympy.cos(x)))
sinh = of_sympy(sympy.sinh, Facts(REALS, 1, zero=0, saturates=300))
cosh = of_sympy(sympy.cosh, Facts(Interval(1, oo), is_even=True, sharpened=KINK, saturates=300))
tanh = of_sympy(sympy.tanh, Facts(OPEN_UNIT, 1, zero=0, sharpened=JUMP, saturates=15))
asin = of_sympy(sympy.asin, Facts(Interval(-pi / 2, pi / 2), 1, UNIT, zero=0, root=1 - x**2), in_numpy="np.arcsin")
acos = of_sympy(sympy.acos, Facts(Interval(0, pi), -1, UNIT, 1, order=S.Half, root=1 - x**2), in_numpy="np.arccos")
atan = of_sympy(sympy.atan, Facts(Interval.open(-pi / 2, pi / 2), 1, zero=0, sharpened=JUMP), in_numpy="np.arctan")
atan2 = Elementwise(
    "atan2",
    sympy.atan2(x, y),
    head=sympy.atan2,
    in_numpy="np.arctan2",
    smoothness=JUMP,
    singular=True,
    edge=Eq(x, 0) & Eq(y, 0),
    levels_off=Levels.TWICE,
)
erf = of_sympy(sympy.erf, Facts(OPEN_UNIT, 1, zero=0, sharpened=JUMP, saturates=5), in_numpy="special.erf")
erfc = of_sympy(sympy.erfc, Facts(Interval.open(0, 2), -1, sharpened=JUMP, saturates=5), in_numpy="special.erfc")
#: There is a pole at 0 and at each negative integer.
_GAMMA = Facts(REALS, pole=sympy.Max(x, 0))
loggamma = of_sympy(sympy.loggamma, _GAMMA, in_numpy="special.gammaln", edge=Eq(x, 0))
digamma = Elementwise("digamma", sympy.polygamma(0, x), facts=_GAMMA, in_numpy="special.digamma")
trigamma = Elementwise("trigamma", sympy.polygamma(1, x), facts=_GAMMA, in_numpy="real(special.polygamma(1, {}))")
_STEP, _RAMP = (
    Facts(Interval.open(0, 1), 1, sharpened=JUMP, saturates=30),
    Facts(POSITIVE, 1, sharpened=KINK, saturates=30),
)
sigmoid = Elementwise("sigmoid", 1 / (1 + sympy.exp(-x)), (r * (1 - r),), facts=_STEP, in_numpy="logistic")
softplus = Elementwise(
    "softplus", sympy.log(1 + sympy.exp(x)), (sigmoid.head(x),), facts=_RAMP, gap=x, in_numpy="log_one_plus_exp"
)
stop_gradient = Elementwise("stop_gradient", x, (0,), facts=Facts(REALS, 1, zero=0), computed_as=lambda a: a)

absolute = Elementwise(
    "absolute",
    sympy.Abs(x),
    (sympy.sign(x),),
    facts=Facts(NONNEGATIVE, zero=0, is_even=True),
    head=sympy.Abs,
    smoothness=KINK,
    pieces=(-x, x),
    is_cheap=True,
)
relu = Elementwise(
    "relu",
    sympy.Max(x, 0),
    (Piecewise((1, x > 0), (0, True)),),
    smoothness=KINK,
    pieces=(0, x),
    levels_off=Levels.ONCE,
    computed_as=lambda a: maximum(a, 0),
)
maximum: Elementwise = _limit("maximum", sympy.Max, x > y, x < y, pieces=(y, x))
minimum = _limit("minimum", sympy.Min, x < y, x > y, pieces=(x, y))
sign = of_sympy(sympy.sign, Facts(UNIT, 1), partials=(0,), smoothness=JUMP, pieces=(-1, 1))
heaviside = Elementwise(
    "heaviside",
    sympy.Heaviside(x),
    (0,),
    facts=Facts(Interval(0, 1), 1),
    head=sympy.Heaviside,
    in_numpy="np.heaviside({}, 0.5)",
    smoothness=JUMP,
    pieces=(0, 1),
)
#: The condition x is 1 or 0.
where: Elementwise = Elementwise(
    "where",
    Piecewise((y, Eq(x, 1)), (z, True)),
    (0, Piecewise((1, x), (0, True)), Piecewise((0, x), (1, True))),
    smoothness=JUMP,
    is_cheap=True,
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
where.discards = maximum.discards = minimum.discards = True
add.on_integers, subtract.on_integers, multiply.on_integers = Bounds.plus, Bounds.minus, Bounds.times
maximum.on_integers, minimum.on_integers, absolute.on_integers = Bounds.larger, Bounds.smaller, Bounds.size
negative.on_integers, relu.on_integers = Bounds.negated, lambda own: own.larger(Bounds(S.Zero, S.Zero))
where.on_integers = stop_gradient.on_integers = Bounds.hull

INEQUALITIES = (less, less_equal, greater, greater_equal)
COMPARISONS = (*INEQUALITIES, equal, not_equal)
SUMS = (add, subtract, negative)
ARITHMETIC = (*SUMS, multiply, divide)
#: The analyses have a rule of their own for each of these.
STRUCTURAL = (*ARITHMETIC, scale, power, maximum, minimum, where, atan2)


def spelt_out(node: Node) -> Node | None:
    """The definition of an elementwise operation that has no facts or rule of its own."""
    op = node.op
    if not isinstance(op, Elementwise) or op.is_primitive or op.facts or op in STRUCTURAL:
        return None
    if (form := op.at(node, op.definition)) is node:
        raise NotImplementedError(f"{op.name} needs facts, as it is not defined by other operations")
    return form


def gap_of(node: Node) -> Node | None:
    """What is 0 where a function or an inequality goes over from one side to the other."""
    op = node.op
    if op in INEQUALITIES:
        return subtract(*node.operands)
    return op.at(node, op.gap) if isinstance(op, Elementwise) and op.gap is not None else None


def is_periodic(node: Node) -> bool:
    return isinstance(node.op, Elementwise) and isinstance(node.op.definition, TrigonometricFunction)


def is_not_finite(node: Node) -> Node:
    return isnan(subtract(node, node))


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
