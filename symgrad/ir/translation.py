"""The way from a SymPy expression to the graph. The table of operations imports it, so it finds them by name."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import sympy
from sympy import Piecewise, S
from sympy.core.relational import Relational

from ..errors import ModelError
from ..spellings import FIXES, LISTED
from .graph import OPERATIONS, Node, constant, constant_value
from .lengths import as_length, is_length

#: The operation that each SymPy function stands for.
BY_HEAD: dict[Any, Any] = {}
_POLYGAMMAS = ("digamma", "trigamma", "tetragamma")


class _Table:
    def __getattr__(self, name: str) -> Any:
        return OPERATIONS[name]


_table = _Table()


def not_in_the_table(name: str) -> ModelError:
    return ModelError(f"{name} is not in symgrad's table of operations", FIXES.get(name, LISTED))


def branches(
    piecewise: Piecewise, value_of: Callable[[sympy.Expr], Node], condition_of: Callable[[sympy.Basic], Node]
) -> Node:
    """Nested `where`s. Where no branch applies the value is NaN, as in SymPy."""
    result = constant(S.NaN)
    for value, test in reversed(piecewise.args):
        condition = None if test is S.true else condition_of(test)
        known = True if condition is None else _known_truth(condition)
        if known is not False:
            result = value_of(value) if known else _table.where(condition, value_of(value), result)
    return result


def _known_truth(condition: Node) -> bool | None:
    values = [constant_value(operand) for operand in condition.operands]
    are_known = all(value is not None and value.is_Rational for value in values)
    head: Any = getattr(condition.op, "head", None)
    return bool(head(*values)) if are_known and head in Relational.ValidRelationOperator.values() else None


def from_sympy(expression: sympy.Basic, bound: dict[Any, Node], reciprocals: bool = False) -> Node:
    """The graph of an elementwise expression whose symbols are `bound` to nodes, or are sizes.

    With `reciprocals`, a quotient is a product with a reciprocal, which several slopes can then share.
    """

    made = dict(bound)

    def convert(e: sympy.Basic) -> Node:
        if e not in made:
            made[e] = constant(e) if e.is_Rational else converted(e)
        return made[e]

    def converted(e: sympy.Basic) -> Node:
        if isinstance(e, sympy.Expr) and not e.has_free(*bound) and not isinstance(e, Piecewise):
            return _real_constant(e)
        if e.is_Add:
            return functools.reduce(_table.add, map(convert, _in_stable_order(e)))
        if e.is_Mul:
            return product(e)
        if e.is_Pow:
            return _table.sqrt(convert(e.base)) if e.exp == S.Half else _table.power(convert(e.base), convert(e.exp))
        if isinstance(e, Piecewise):
            return branches(e, convert, convert)
        if isinstance(e, sympy.ITE):
            return convert(e.to_nnf(simplify=False))
        if isinstance(e, sympy.Heaviside):
            step = _table.heaviside(convert(e.args[0]))
            return (
                step
                if e.args[1] == S.Half
                else _table.where(_table.equal(convert(e.args[0]), 0), convert(e.args[1]), step)
            )
        if isinstance(e, sympy.polygamma):
            if e.args[0] not in range(len(_POLYGAMMAS)):
                raise ModelError(
                    f"`loggamma` has only three derivatives here, and this needs `polygamma({e.args[0]}, x)`",
                    "keep what is differentiated out of it, or hold that with `sg.stop_gradient`",
                )
            return OPERATIONS[_POLYGAMMAS[e.args[0]]].build([convert(e.args[1])])
        if isinstance(e, sympy.floor | sympy.ceiling):
            # N / 49 is exact where 49 divides N, and N times a rounded 1/49 is not.
            return BY_HEAD[e.func](_table.divide(*map(convert, e.args[0].as_numer_denom())))
        if e.func not in BY_HEAD:
            raise not_in_the_table(e.func.__name__)
        op = BY_HEAD[e.func]
        if isinstance(e, sympy.Max | sympy.Min | sympy.And | sympy.Or):
            return functools.reduce(op, map(convert, _in_stable_order(e)))
        return op(*map(convert, e.args))

    def product(e: sympy.Mul) -> Node:
        coefficient, rest = e.as_coeff_Mul()
        if coefficient.is_negative:
            return _table.negative(convert(-e))
        factors = list(sympy.Mul.make_args(rest))
        below = [f for f in factors if f.is_Pow and f.exp.is_negative and f.exp.is_Number and f.has_free(*bound)]
        above = functools.reduce(
            _table.multiply, [convert(f) for f in factors if f not in below], constant(coefficient)
        )
        if not below:
            return above
        denominator = functools.reduce(_table.multiply, [convert(1 / factor) for factor in below])
        return (
            _table.multiply(above, _table.divide(1, denominator)) if reciprocals else _table.divide(above, denominator)
        )

    return convert(expression)


def _in_stable_order(e: sympy.Basic) -> list[sympy.Basic]:
    """Positive terms first, so that the others become subtractions, and in no order that depends on a hash."""
    keyed = [(term.is_Mul and term.args[0].is_negative is True, term.sort_key(), term) for term in e.args]
    return [term for *_, term in sorted(keyed, key=operator.itemgetter(0, 1))]


def _real_constant(e: sympy.Expr) -> Node:
    if strangers := [symbol for symbol in e.free_symbols if not (symbol.is_integer and symbol.is_positive)]:
        raise ModelError(
            f"the SymPy symbol {min(map(str, strangers))} is not a value of the model",
            "declare it with `sg.param`, `sg.data` or `sg.series`",
        )
    if e.is_extended_real is False or e is S.ComplexInfinity or e.atoms(sympy.core.function.AppliedUndef):
        raise ModelError(f"the constant {e} is not a real number", "use real numbers only")
    e = e.xreplace(
        {part: as_length(part) for part in e.atoms(sympy.floor, sympy.ceiling, sympy.Mod) if is_length(part)}
    )
    return constant(e.xreplace({number: sympy.Rational(number) for number in e.atoms(sympy.Float)}))


def unfolded(expression: sympy.Expr) -> sympy.Expr:
    """`expression` with the table's own functions, such as sigmoid, replaced by their definitions."""
    for head, op in BY_HEAD.items():
        if isinstance(head, sympy.core.function.UndefinedFunction) and expression.has(head):
            expression = expression.replace(head, sympy.Lambda(op.arguments, op.definition))
    return expression
