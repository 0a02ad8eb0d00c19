"""The typed graph that every stage of the compiler reads and writes.

Nodes are immutable and interned: building the same operation on the same operands gives the same object.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy

from ..errors import ModelError
from .bounds import LAST_INT64, Bounds
from .facts import Facts, Levels, Smoothness
from .lengths import clocks_in, is_length
from .numbers import Numbers
from .shapes import ONE, ZERO, Shape, checked_rank
from .types import DType, Level, Role, joined


class Node:
    """One operation applied to operands. Its type is a dtype, a level, and the shape at one point of that level."""

    __slots__ = ("__weakref__", "attributes", "dtype", "level", "op", "operands", "shape")

    def __init__(self, op: Operation, operands: tuple[Node, ...], attributes: tuple[Any, ...]) -> None:
        self.op, self.operands, self.attributes = op, operands, attributes
        self.shape: Shape = checked_rank(op.shape(*operands, *attributes))
        self.dtype: DType = op.dtype(operands, attributes)
        self.level: Level = op.level(operands, attributes)
        if not self.level and clocks_in(*self.shape, *op.lengths_read(attributes)):
            self.level = Level.ROW
        if len(self.level.clocks) > 1 and operands:
            raise ModelError(
                f"this mixes values that vary on the clocks {' and '.join(map(repr, sorted(self.level.clocks)))}, and "
                "no value can vary on two",
                "bring one of them into view with `sg.stack_over_time`, or reduce it with `.final` or "
                "`sg.mean_over_time`; if they share their steps, give their series and states the same `clock=`",
            )

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def leaf(self) -> Leaf:
        """What an input or a state stands for, or the noise of a draw."""
        return self.attributes[0]

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.attributes or ''} {self.dtype.name.lower()}{self.shape} {self.level}>"


OPERATIONS: dict[str, Operation] = {}
_interned: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()


class Operation:
    """An entry in the table of operations: its shape rule, meaning, derivatives, facts and cost.

    `shape` takes the operands followed by the attributes, and `meaning` a kind of number before those.
    """

    smoothness = Smoothness.SMOOTH
    #: Linear in all of its differentiable operands together, so that its tangent is itself.
    linear = False
    #: The operands that are conditions.
    conditions: tuple[int, ...] = ()
    #: Only a function of one operand has them. One without is read through its definition.
    facts: Facts | None = None
    levels_off = Levels.NEVER
    #: Whether it chooses, so that an entry which it throws away need not be finite.
    discards = False
    #: Whether each entry lies between the least and the greatest entry of the operands that pass a derivative.
    keeps_range = False
    #: Whether it is the logarithm of a weighted sum of exponentials, to which an entry of -inf adds nothing.
    sums_exponentials = False
    #: Whether it takes a cycle or two, as against a division or an elementary function.
    is_cheap = False
    #: Whether its attributes are lengths and positions, which a test on shorter axes must shorten too.
    has_lengths = True
    #: Whether integers give an integer, whose `bounds` it then knows.
    keeps_integers = False

    def __init__(self, name: str) -> None:
        self.name = name
        OPERATIONS[name] = self

    def __repr__(self) -> str:
        return self.name

    def build(self, operands: Sequence[Node], attributes: tuple[Any, ...] = ()) -> Node:
        """The node for this operation, or a simpler one with the same value, shape and level."""
        key = (self, tuple(operands), attributes)
        return _interned.get(key) or _interned.setdefault(key, Node(*key))

    def shape(self, *arguments: Any) -> Shape:
        raise NotImplementedError

    def level(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> Level:
        return joined(operand.level for operand in operands)

    def lengths_read(self, attributes: tuple[Any, ...]) -> Sequence[sympy.Expr]:
        """What its value depends on besides its operands and its shape, if that can be an example's own steps."""
        return ()

    def dtype(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> DType:
        if not self.keeps_integers:
            return DType.REAL
        dtypes = {operand.dtype for operand in operands}
        return DType.REAL if DType.REAL in dtypes else DType.INT64 if DType.INT64 in dtypes else DType.INTEGER

    def bounds(self, node: Node, *operands: Bounds) -> Bounds:
        """Of an integer, from those of its integer operands."""
        raise NotImplementedError(f"the bounds of {self.name} are not known")

    def requirements(self, node: Node) -> list[sympy.Expr]:
        """Expressions in the sizes that must be whole and not negative."""
        return []

    def terms(self, node: Node) -> sympy.Expr:
        """The most terms that it adds into one entry."""
        return ONE

    def meaning(self, numbers: Numbers, *arguments: Any) -> Any:
        """The value, on arrays of that kind with the hidden axes last (see `numbers.py`), and with sizes as ints."""
        raise NotImplementedError(f"{self.name} has no meaning")

    def expansion(self, node: Node) -> Node | None:
        """For an operation with no kernel of its own: the form in which it is computed."""
        return None

    def passes_derivative(self, position: int) -> bool:
        return True

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        """What the cotangent of `node` adds to the cotangent of one operand, in that operand's shape."""
        raise NotImplementedError

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        """What the tangent of one operand adds to the tangent of `node`. Linear operations need none."""
        raise NotImplementedError


class Leaf(NamedTuple):
    """A value from outside the equations. An integer lies in range(`index`), or else within its `bounds`."""

    role: Role
    name: str
    shape: Shape
    level: Level
    index: sympy.Expr | None = None  # type: ignore[assignment]
    #: If it does not follow from those.
    dtype: DType | None = None
    bounds: Bounds | None = None
    #: Noise is standard normal, or else uniform between 0 and 1, which it never reaches.
    is_uniform: bool = False

    @property
    def key(self) -> str:
        """The name under which a kernel receives it."""
        # The name of a tangent holds its direction and a colon.
        is_bare = self.role in (Role.PARAM, Role.DATA, Role.SERIES, Role.STATE, Role.TANGENT)
        return self.name if is_bare else self.role.of(self.name)


class _Source(Operation):
    def shape(self, leaf: Leaf) -> Shape:  # type: ignore[override]
        return leaf.shape

    def level(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> Level:
        return attributes[0].level

    def dtype(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> DType:
        (leaf,) = attributes
        return leaf.dtype or (DType.REAL if leaf.index is None and leaf.bounds is None else DType.INTEGER)

    def bounds(self, node: Node, *operands: Bounds) -> Bounds:
        return node.leaf.bounds or Bounds(ZERO, sympy.S(node.leaf.index) - 1)

    def like(self, node: Node, role: Role, name: str) -> Node:
        """A leaf that can stand in for `node`."""
        index = node.leaf.index if node.op is self else None
        return self.build((), (Leaf(role, name, node.shape, node.level, index, node.dtype),))

    def integer(self, role: Role, name: str, shape: Shape, level: Level, bounds: Bounds) -> Node:
        return self.build((), (Leaf(role, name, shape, level, bounds=bounds),))

    def __call__(self, role: Role, name: str, shape: Shape, level: Level, index: sympy.Expr | None = None) -> Node:
        return self.build((), (Leaf(role, name, shape, level, index),))


class _Constant(Operation):
    """An exact scalar, which may depend on sizes."""

    def shape(self, value: sympy.Expr) -> Shape:  # type: ignore[override]
        return ()

    def dtype(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> DType:
        (value,) = attributes
        if value.is_Number:
            return DType.INTEGER if value.is_Integer and abs(value.p) <= LAST_INT64 else DType.REAL
        is_whole = is_length(value) and all(n.is_Integer for n in value.atoms(sympy.Number))
        return DType.INTEGER if is_whole and all(x.exp > 0 for x in value.atoms(sympy.Pow)) else DType.REAL

    def lengths_read(self, attributes: tuple[Any, ...]) -> Sequence[sympy.Expr]:
        return () if attributes[0].is_Number else attributes

    def bounds(self, node: Node, *operands: Bounds) -> Bounds:
        return Bounds.around(node.attributes)

    def __call__(self, value: Any) -> Node:
        if isinstance(value, float | sympy.Float):
            value = sympy.Float(value)
            value = sympy.Rational(value) if value.is_finite else value
        return self.build((), (sympy.sympify(value, strict=True),))


class _Table(Operation):
    """A constant array. Its attributes are its shape and its entries, flat."""

    def shape(self, shape: Shape, entries: tuple[float, ...]) -> Shape:  # type: ignore[override]
        return shape

    def dtype(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> DType:
        is_whole = all(abs(entry) <= LAST_INT64 and entry % 1 == 0 for entry in attributes[1])
        return DType.INTEGER if is_whole else DType.REAL

    def bounds(self, node: Node, *operands: Bounds) -> Bounds:
        return Bounds(*(sympy.Integer(int(end(node.attributes[1]))) for end in (min, max)))


INPUT = _Source("input")
STATE = _Source("state")
constant = _Constant("constant")
TABLE = _Table("table")


def constant_value(node: Node) -> sympy.Expr | None:
    return node.attributes[0] if node.op is constant else None
