"""Turns whatever can stand in an equation into a node: model values, numbers, lists, arrays and SymPy's expressions."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
import sympy
from sympy.logic.boolalg import BooleanAtom

from ..errors import ModelError
from ..ir import TABLE, Node, constant
from ..ir.operations import arrays, elementwise
from ..ir.operations.arrays import stack
from ..ir.operations.elementwise import is_condition
from ..ir.shapes import Shape, as_shape, show
from ..ir.translation import from_sympy
from .columns import is_column
from .pending import OfAModel, Pending, variables_in
from .tables import numbers_in
from .unrolling import not_written_out

#: Every class of value and of stand-in. A set of types is the quickest test that SymPy's constructors can make.
MODEL_TYPES: set[type] = set()


class HasNode(OfAModel):
    """A value or a stand-in."""

    node: Node

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        MODEL_TYPES.add(cls)

    @staticmethod
    def rebuilt(expression: sympy.Basic) -> Any:
        """A stand-in gives the value of an expression that holds it."""
        raise NotImplementedError


def as_node(thing: Any) -> Node:
    """Anything that can stand in an equation, as a number. A condition counts as 1 or 0."""
    return _as_number(converted(thing))


def _as_number(node: Node) -> Node:
    return elementwise.where(node, 1, 0) if is_condition(node) else node


def as_condition(thing: Any) -> Node:
    node = converted(thing)
    if isinstance(thing, np.ndarray) and thing.dtype == bool:
        return elementwise.equal(node, 1)
    if not is_condition(node):
        raise ModelError("a condition is needed here, and this is a number", "compare it: `x > 0` or `Ne(x, 0)`")
    return node


def upright(thing: Any) -> Node:
    """A column with the shape (n, 1), and anything else as it is."""
    node = converted(thing)
    return arrays.reshape(node, (*node.shape, sympy.S.One)) if is_column(thing) else node


def as_matrix(thing: Any) -> Node:
    """Where only a matrix will do."""
    return _as_number(upright(thing))


def as_node_for(shape: Shape, thing: Any) -> Node:
    """Where this shape is wanted: a column is a matrix, a vector, or with one entry a scalar."""
    node = as_matrix(thing) if len(shape) > 1 else as_node(thing)
    return arrays.reshape(node, ()) if not shape and is_column(thing) and node.shape == (1,) else node


def converted(thing: Any) -> Node:
    if isinstance(thing, HasNode):
        return thing.node
    if isinstance(thing, bool | np.bool_ | BooleanAtom):
        raise ModelError(
            f"this condition is already the constant {thing}: Python or SymPy decided it before symgrad saw it",
            "write `Eq(a, b)` or `Ne(a, b)` in place of `==` or `!=`, and use Python's `if` for a true constant",
        )
    if isinstance(thing, sympy.MatrixBase | sympy.NDimArray):
        return _array(list(thing) if is_column(thing) else thing.tolist())
    if isinstance(thing, sympy.Basic):
        return _from_expression(thing)
    if isinstance(thing, numbers.Real):
        return constant(thing if isinstance(thing, numbers.Rational) else float(thing))
    if isinstance(thing, list | tuple | range | np.ndarray):
        return _array(thing.tolist() if isinstance(thing, np.ndarray) else thing)
    fix = "use model values, real numbers, lists or arrays"
    if callable(thing):
        fix = "call it, as in `sg.param()` or `layer(x)`; and write the loss as a line, `loss = …`, not as a method"
    raise ModelError(f"a {type(thing).__name__} cannot stand in an equation", fix)


def _from_expression(expression: sympy.Basic) -> Node:
    for whole in sympy.ordered(expression.atoms(sympy.Sum, sympy.Product)):
        is_a_number = not whole.free_symbols and not whole.has(Pending)
        if not is_a_number and not variables_in(whole.function) - set(whole.variables):
            raise not_written_out(whole)
    for pending in sympy.ordered(expression.atoms(Pending)):
        raise pending.refusal()
    stand_in = next((x for x in expression.atoms(sympy.Dummy) if isinstance(x, HasNode)), None)
    return from_sympy(expression, {}) if stand_in is None else converted(stand_in.rebuilt(expression))


def _array(entries: Any) -> Node:
    if not isinstance(entries, list | tuple | range):
        return as_node(entries)
    rows: list[Any] = [row.tolist() if isinstance(row, np.ndarray) else row for row in entries]
    if table := numbers_in(rows):
        return TABLE.build([], (as_shape(table[0]), tuple(table[1])))
    parts = [as_node(row) for row in rows]
    if len({part.shape for part in parts}) > 1:
        raise ModelError(
            f"the entries of a list need one shape, and these have {', '.join(show(part.shape) for part in parts)}",
            "use `sg.concat` to join scalars and vectors",
        )
    return stack(parts)
