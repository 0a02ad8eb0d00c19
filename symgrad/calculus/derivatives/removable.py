"""Gives the right slope to a choice that fills in a removable singularity, as `where(k == 0, 1, expm1(k) / k)` does.

The value that it fills in does not read k, so its slope would be 0 just where the choice is needed: at Box and Cox's
λ = 0, or at the shape 0 of an extreme-value law. It gains the first-order term of the other branch, which is 0 there.
"""

from __future__ import annotations

import functools

import sympy

from ...errors import ModelError
from ...ir import INPUT, Equations, Node, Role, Smoothness, constant_value, from_sympy, topological_order
from ...ir.operations import surrogate
from ...ir.operations.elementwise import Elementwise, add, equal, not_equal, scale, subtract, where
from ...ir.translation import unfolded
from .singular_points import carries_derivative

#: SymPy is asked for the limits of no more operations than this.
_MOST_OPERATIONS = 40


def with_continued_slopes(equations: Equations) -> Equations:
    order = equations.order()
    choices = [node for node in order if node.op is where and node.operands[0].op in (equal, not_equal)]
    if not choices:
        return equations
    active = equations.dependents((n for n in order if n.op is INPUT and n.leaf.role is Role.PARAM), carries_derivative)
    moved = {node for node in choices if not active.isdisjoint(node.operands[0].operands)}
    if not moved:
        return equations
    return equations.rebuild(lambda node, operands: continued(*operands) if node in moved else None)


def continued(condition: Node, *branches: Node) -> Node | None:
    """The same choice with the slope at its tie, if SymPy shows that the function has one there."""
    variable, place = sorted(condition.operands, key=lambda side: constant_value(side) is not None)
    filled, other = branches if condition.op is equal else branches[::-1]
    if (tie := constant_value(place)) is None or not (found := _as_functions(variable, tie, [filled, other])):
        return None
    step, (at_tie, around), bound = found
    try:
        missing = _missing_slope(at_tie, around, step)
        slope = None if missing == 0 else from_sympy(missing, bound)
    except (sympy.PoleError, NotImplementedError, ModelError):
        return None
    if slope is None:
        return None
    filled = add(filled, scale(subtract(variable, tie), slope))
    return where(condition, *((filled, other) if condition.op is equal else (other, filled)))


@functools.lru_cache(256)
def _missing_slope(at_tie: sympy.Expr, around: sympy.Expr, step: sympy.Symbol) -> sympy.Expr:
    """0 unless the two meet at the tie. A series can take seconds, and verification asks for each again."""
    series = around.series(step, 0, 2).removeO().as_poly(step)
    if series is None or around.series(step, 0, 2, dir="-").removeO().as_poly(step) != series:
        return sympy.S.Zero
    if sympy.simplify(series.coeff_monomial(1) - at_tie.subs(step, 0)) != 0:
        return sympy.S.Zero
    return sympy.simplify(series.coeff_monomial(step) - at_tie.diff(step).subs(step, 0))


def _as_functions(
    variable: Node, tie: sympy.Expr, roots: list[Node]
) -> tuple[sympy.Symbol, list[sympy.Expr], dict[sympy.Expr, Node]] | None:
    """A step from the tie, the `roots` as smooth functions of it, and the nodes of their other symbols."""
    step = sympy.Symbol("step", real=True)
    bound: dict[sympy.Expr, Node] = {}
    order = topological_order(roots)
    reading = Equations(dict(zip("ab", roots, strict=True))).dependents([variable])
    # The branches may spell a logarithm or an exponential differently, so their outermost lines are read too.
    opened = reading | {*roots, *(x for root in roots for x in root.operands)}
    values: dict[Node, sympy.Expr] = {variable: tie + step}
    for node in order if len(reading) <= _MOST_OPERATIONS else ():
        op, number = node.op, constant_value(node)
        is_smooth = isinstance(op, Elementwise) and op.smoothness is Smoothness.SMOOTH and op is not surrogate
        if node in values or op in (equal, not_equal):
            continue
        if number is not None:
            values[node] = number
        elif is_smooth and node in opened:
            assert isinstance(op, Elementwise)
            operands = dict(zip(op.arguments, map(values.get, node.operands), strict=True))
            values[node] = unfolded(op.definition.xreplace(operands))
        elif node not in reading:
            values[node] = symbol = sympy.Symbol(f"value{len(bound)}", real=True)
            bound[symbol] = node
        elif op is where and (safe := _away_from_the_tie(node, variable, tie)):
            values[node] = values[safe]
        else:
            return None
    return (step, [values[root] for root in roots], bound) if all(root in values for root in roots) else None


def _away_from_the_tie(choice: Node, variable: Node, tie: sympy.Expr) -> Node | None:
    """The branch that an inner choice on the same tie takes beside it, as that of a safe divisor does."""
    condition = choice.operands[0]
    is_same = variable in condition.operands and tie in map(constant_value, condition.operands)
    return choice.operands[1 + (condition.op is equal)] if is_same and condition.op in (equal, not_equal) else None
