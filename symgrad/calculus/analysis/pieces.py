"""Proves that the pieces of an elementwise expression meet, in value or in slope, where one gives way to the other."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator

import sympy

from ...ir import Node, between, constant_value
from ...ir.operations import elementwise, surrogate
from ...ir.operations.elementwise import COMPARISONS, Elementwise, Logical

#: How many operations around a choice are looked into. The others stand for any smooth function.
_REACH = 24
_MOST_SPLITS = 4


class Choice(sympy.Function):
    """The second argument where the first is negative, and the third where it is positive. At a tie it is unknown."""

    is_real = True

    @classmethod
    def eval(cls, switch: sympy.Expr, below: sympy.Expr, above: sympy.Expr) -> sympy.Expr | None:
        return above if switch.is_positive or below == above else below if switch.is_negative else None

    def _eval_derivative(self, symbol: sympy.Symbol) -> sympy.Expr:
        return Choice(self.args[0], self.args[1].diff(symbol), self.args[2].diff(symbol))


class _OneSide:
    """Nodes as SymPy expressions, with the choice `node` held on one side of its `switch`. Only `opened` nodes open."""

    def __init__(self, opened: set[Node], symbols: dict[Node, sympy.Symbol], node: Node, switch: Node, side: int):
        self.opened, self.symbols, self.node, self.switch, self.side = opened, symbols, node, switch, side
        self.value = functools.cache(self._value)

    def symbol(self, node: Node) -> sympy.Symbol:
        return self.symbols.setdefault(node, sympy.Symbol(f"atom{len(self.symbols)}", real=True))

    def _value(self, node: Node) -> sympy.Expr:
        op, number = node.op, constant_value(node)
        if number is not None or node not in self.opened:
            return self.symbol(node) if number is None else number
        if op is elementwise.where:
            condition, chosen, otherwise = node.operands
            return self._chosen(condition, self.value(chosen), self.value(otherwise), node is self.node)
        assert isinstance(op, Elementwise)
        operands = dict(zip(op.arguments, map(self.value, node.operands), strict=True))
        if op is surrogate:
            # Two of these run on unbroken only if both operands do, which its definition would not show.
            return op.head(*operands.values())
        if not op.pieces:
            return op.definition.xreplace(operands)
        pieces = [sympy.S(piece).xreplace(operands) for piece in op.pieces]
        return pieces[self.side] if node is self.node else Choice(self.gap(node), *pieces)

    def _chosen(self, condition: Node, chosen: sympy.Expr, otherwise: sympy.Expr, is_held: bool) -> sympy.Expr:
        op, parts = condition.op, condition.operands
        if is_held and condition is self.switch:
            return chosen if self.side else otherwise
        if op is elementwise.logical_not:
            return self._chosen(parts[0], otherwise, chosen, is_held)
        if op is elementwise.logical_and:
            return self._chosen(parts[0], self._chosen(parts[1], chosen, otherwise, is_held), otherwise, is_held)
        if op is elementwise.logical_or:
            return self._chosen(parts[0], chosen, self._chosen(parts[1], chosen, otherwise, is_held), is_held)
        if op in (elementwise.greater, elementwise.greater_equal):
            return Choice(self.gap(condition), otherwise, chosen)
        if op in (elementwise.less, elementwise.less_equal):
            return Choice(self.gap(condition), chosen, otherwise)
        return Choice(self.symbol(condition), otherwise, chosen)

    def gap(self, switch: Node) -> sympy.Expr:
        """What is 0 where a comparison or a kink changes sides."""
        return functools.reduce(operator.sub, map(self.value, switch.operands))


@functools.lru_cache(maxsize=1024)
def pieces_meet(whole: Node, node: Node, switch: Node, in_slope: bool) -> bool:
    """Whether `whole` is proved to run on unbroken where the choice `node` in it changes sides.

    `switch` is a comparison in the condition of a `where`, or else the node itself.
    """
    path = between(node, whole) | {node}
    if not (switch.op in COMPARISONS or getattr(switch.op, "pieces", None)) or len(path) > _REACH:
        return False
    if not all(isinstance(part.op, Elementwise) for part in path):
        return False
    # What is compared is first left closed, as it may be too long to open.
    for closed in (set(switch.operands), set()):
        opened, symbols = path | _nearby([*switch.operands, whole, node], closed), {}  # type: ignore[var-annotated]
        below, above = (_OneSide(opened, symbols, node, switch, side) for side in (0, 1))
        gap = above.value(whole) - below.value(whole)
        gaps = [gap, *(gap.diff(symbol) for symbol in symbols.values() if in_slope)]
        if _vanishes(sympy.Tuple(*gaps), below.gap(switch), _MOST_SPLITS):
            return True
    return False


def _nearby(roots: list[Node], closed: set[Node]) -> set[Node]:
    pending, found = list(roots), set[Node]()
    for node in pending:
        if isinstance(node.op, Elementwise) and node not in closed | found and len(found) < _REACH:
            found.add(node)
            pending += node.operands
    return {node for node in found if not isinstance(node.op, Logical)}


def _vanishes(gaps: sympy.Tuple, switch: sympy.Expr, splits: int) -> bool:
    """Whether all the gaps are 0 wherever `switch` is."""
    if switch.is_positive or switch.is_negative or _are_zero(gaps):
        return True
    if inner := next(sympy.ordered(switch.atoms(Choice)), None):
        cases = (_on_one_side(sympy.Tuple(gaps, switch), inner.args[0], side) for side in (1, 2))
        return splits > 0 and all(_vanishes(*case.args, splits - 1) for case in cases)  # type: ignore[call-arg]
    return any(_are_zero(gaps.subs(part, root)) for part, root in _roots(switch))


def _on_one_side(expression: sympy.Basic, switch: sympy.Expr, side: int) -> sympy.Basic:
    return expression.replace(lambda e: isinstance(e, Choice) and e.args[0] == switch, lambda e: e.args[side])


def _roots(switch: sympy.Expr) -> Iterator[tuple[sympy.Expr, sympy.Expr]]:
    """Each part in which `switch` is linear with a fixed slope, and the value of it that makes `switch` 0."""
    unknown = sympy.Dummy(real=True)
    for part in sympy.preorder_traversal(switch):
        line = switch.xreplace({part: unknown})
        if not part.is_number and (slope := line.diff(unknown)).is_Rational and slope != 0:
            yield part, -line.xreplace({unknown: 0}) / slope


def _are_zero(gaps: sympy.Tuple) -> bool:
    return all(gap == 0 or sympy.expand(gap) == 0 for gap in gaps)
