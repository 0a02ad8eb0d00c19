"""The operations that give only integers: floor division, the place of a maximum, Poisson's count, and guards.

None has a slope. All are defined for any integers, so that nothing can trap or read out of bounds. Where a guard
changes its operand a call fails, unless that value is discarded (see `calculus/index_checks.py`).
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy

from ...errors import ModelError
from ..bounds import Bounds, is_at_most
from ..equations import topological_order
from ..graph import INPUT, Node, Operation, Smoothness, constant, constant_value
from ..numbers import Numbers
from ..shapes import ONE, ZERO, Shape
from ..types import DType, Level, Role
from .arrays import Reduction, arange, broadcast, spread, unstretched
from .elementwise import Elementwise, equal, isnan, logical_or, maximum, minimum, subtract, where, x, y
from .softmax import max_of

# mypy: disable-error-code="override"

FOR_REALS = "write `sg.floor(x / y)` and `x - y * sg.floor(x / y)`, or declare the input with `index=`"
#: The largest rate of a Poisson draw, and a bound on its count that leaves int64 room for long sums of counts.
MOST_RATE, MOST_COUNT = 10**12, 2**40
_bounds: weakref.WeakKeyDictionary[Node, Bounds] = weakref.WeakKeyDictionary()


class _Settled:
    """The nodes whose bounds are known, or that have none."""

    def __contains__(self, node: Any) -> bool:
        return node in _bounds or not node.dtype.is_integer


def bounds_of(root: Node) -> Bounds:
    """Of an integer."""
    for node in topological_order([root], known=_Settled()):
        _bounds[node] = node.op.bounds(node, *(_bounds[x] for x in node.operands if x.dtype.is_integer))
    return _bounds[root]


def input_for(node: Node, role: Role, name: str, level: Level) -> Node:
    """An input that can hold the value of `node`, and keeps its bounds if that is an integer."""
    leaf = role, name, node.shape, level
    return INPUT.integer(*leaf, bounds_of(node)) if node.dtype.is_integer else INPUT(*leaf)


class Stepped(Elementwise):
    """An elementwise operation that gives an integer, so that no derivative passes it."""

    def __init__(self, name: str, definition: sympy.Expr, bounds: Callable[..., Bounds], **options: Any) -> None:
        super().__init__(name, definition, (0, 0), smoothness=Smoothness.JUMP, **options)
        self.on_integers = bounds


class _PoissonQuantile(Stepped):
    """For a uniform x and a rate y: the least k with P(count > k) ≤ x. It is 0 for a rate that is not valid.

    The code generator gives it the attribute `DType.INT64`, as its kernels give that from real operands.
    """

    is_primitive = True

    def __init__(self, name: str) -> None:
        head = sympy.Function(name, integer=True, nonnegative=True)
        bounds = Bounds(ZERO, sympy.Integer(MOST_COUNT))
        super().__init__(name, head(x, y), lambda *_: bounds, head=head, in_numpy="poisson_quantiles({})")

    def build(self, operands: Sequence[Node], attributes: tuple[Any, ...] = ()) -> Node:
        return broadcast(Operation.build(self, list(map(unstretched, operands)), attributes), self.shape(*operands))

    def shape(self, *arguments: Any) -> Shape:
        return super().shape(*arguments[:2])

    def dtype(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> DType:
        return attributes[0] if attributes else DType.INTEGER


class Division(Stepped):
    """Python's, which rounds down."""

    def __call__(self, *operands: Any) -> Node:
        a, b = (operand if isinstance(operand, Node) else constant(operand) for operand in operands)
        if not (a.dtype.is_integer and b.dtype.is_integer):
            raise ModelError("`//` and `%` take integers below 2**63, and this is a real number", FOR_REALS)
        if constant_value(b) == 0:
            raise ModelError("this divides an integer by 0", "give `//` and `%` another divisor")
        return self.build([a, nonzero(b)])


class Guard(Operation):
    """Its operand wherever that is valid, and something valid elsewhere. It is left out where that is sure."""

    smoothness = Smoothness.JUMP

    def __call__(self, x: Node, *attributes: Any) -> Node:
        return self.build([x], attributes)

    def build(self, operands: Sequence[Node], attributes: tuple[Any, ...] = ()) -> Node:
        (x,) = operands
        is_idle = x.dtype.is_integer and self.is_valid(bounds_of(x), *attributes)
        return x if is_idle else super().build(operands, attributes)

    def is_valid(self, bounds: Bounds, *attributes: Any) -> bool:
        raise NotImplementedError

    def shape(self, x: Node, *attributes: Any) -> Shape:
        return x.shape

    def dtype(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> DType:
        return operands[0].dtype

    def passes_derivative(self, position: int) -> bool:
        return False


class _Within(Guard):
    """The nearest position in an axis of the length that is its attribute."""

    # Its limit becomes a constant when it is expanded. In a shorter axis a pick wraps around.
    has_lengths = False

    def lengths_read(self, attributes: tuple[Any, ...]) -> Sequence[sympy.Expr]:
        return attributes

    def is_valid(self, bounds: Bounds, length: sympy.Expr) -> bool:
        return bounds.lie_in(length)

    def bounds(self, node: Node, *operands: Bounds) -> Bounds:
        return Bounds(ZERO, node.attributes[0] - 1)

    def meaning(self, numbers: Numbers, x: Any, length: int) -> Any:
        raised = numbers.function(maximum)(x, numbers.array(np.zeros(1, int)))
        return numbers.function(minimum)(raised, numbers.array(np.full(1, length - 1)))

    def expansion(self, node: Node) -> Node:
        return minimum(maximum(node.operands[0], 0), node.attributes[0] - 1)


class _Nonzero(Guard):
    """1 in place of 0."""

    def is_valid(self, bounds: Bounds) -> bool:
        return is_at_most(ONE, bounds.low) or is_at_most(bounds.high, -ONE)

    def bounds(self, node: Node, own: Bounds) -> Bounds:
        low, high = Bounds.around([*own, ONE])
        return Bounds(ONE if is_at_most(ZERO, low) else low, high)

    def meaning(self, numbers: Numbers, x: Any) -> Any:
        zero, one = (numbers.array(np.full(1, number)) for number in (0, 1))
        return numbers.function(where)(numbers.function(equal)(x, zero), one, x)

    def expansion(self, node: Node) -> Node:
        return where(equal(node.operands[0], 0), 1, node.operands[0])


class _Argmax(Reduction):
    """Along one axis: the first place of the largest entry, or of a NaN."""

    smoothness = Smoothness.JUMP

    def dtype(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> DType:
        return DType.INTEGER

    def bounds(self, node: Node, *operands: Bounds) -> Bounds:
        return Bounds(ZERO, node.operands[0].shape[node.attributes[0][0]] - 1)

    def passes_derivative(self, position: int) -> bool:
        return False

    def meaning(self, numbers: Numbers, x: Any, axes: tuple[int]) -> Any:
        is_nan = x != x
        return numbers.array(np.where(is_nan.any(*axes), is_nan.argmax(*axes), x.argmax(*axes)))

    def expansion(self, node: Node) -> Node:
        """Each winner is marked with its distance from the end, and the first has the largest."""
        (x,), (axes,) = node.operands, node.attributes
        length, others = x.shape[axes[0]], [axis for axis in range(x.rank) if axis not in axes]
        wins = equal(x, spread(max_of(x, axes), x.shape, axes))
        wins = wins if x.dtype.is_integer else logical_or(wins, isnan(x))
        distances = spread(subtract(length - 1, arange(length)), x.shape, others)
        return subtract(length - 1, max_of(where(wins, distances, 0), axes))


within, nonzero, argmax = _Within("within"), _Nonzero("nonzero"), _Argmax("argmax")
floor_divide = Division("floor_divide", sympy.floor(x / y), Bounds.quotient)
remainder = Division("remainder", x - y * sympy.floor(x / y), Bounds.remainder, head=sympy.Mod)
poisson_quantile = _PoissonQuantile("poisson_quantile")
