"""Rewrites that keep every value and make equations read as one would write them. They serve the page alone."""

from __future__ import annotations

from collections.abc import Iterable

from ...calculus.derivatives.guards import guarded_value
from ...calculus.stable.exponents import is_shift
from ...ir import TABLE, Equations, Level, Node, Role, constant, constant_value
from ...ir.operations import arrays, elementwise, product, total


def folded(equations: Equations) -> Equations:
    """Without the zeros and the detours that metrics and SDEs leave. This is done before differentiation."""

    def replacement(old: Node, operands: list[Node]) -> Node:
        node = old.op.build(operands, old.attributes)
        reads_a_name = any(operand in equations.names for operand in old.operands)
        simpler = _by_zero(node) or _column(node) or (None if reads_a_name else _picked(node) or _gathered(node))
        # A rewrite may drop the operand that gave a value its shape, on which the value's readers rely.
        return arrays.broadcast(simpler or node, old.shape)

    return equations.rebuild(replacement)


def _by_zero(node: Node) -> Node | None:
    if node.op is arrays.gather and arrays.unstretched(node.operands[0]) is constant(0):
        return arrays.zeros(node.shape)
    factors = node.operands[: {elementwise.multiply: 2, elementwise.divide: 1}.get(node.op, 0)]  # type: ignore[call-overload]
    return arrays.zeros(node.shape) if constant(0) in factors else None


def _column(node: Node) -> Node | None:
    """A matrix times a unit vector."""
    if node.op is not product or node.attributes != ("ik", "k", "i") or node.operands[1].op is not TABLE:
        return None
    entries = node.operands[1].attributes[1]
    is_unit = 1 in entries and entries.count(0) == len(entries) - 1
    return arrays.entry(node.operands[0], 1, entries.index(1)) if is_unit else None


def _picked(node: Node) -> Node | None:
    """A slice that undoes a join."""
    if not (span := arrays.span_of(node)) or (whole := node.operands[0]).op is not arrays.concat:
        return None
    axis = whole.attributes[0]
    spans = {(axis, arrays.concat.start(whole, k), part.shape[axis]): part for k, part in enumerate(whole.operands)}
    return spans.get(span)


def _gathered(node: Node) -> Node | None:
    """A product of two numbers and another factor, or a product whose sign can come first."""
    if node.op is elementwise.multiply and (negated := [x for x in node.operands if x.op is elementwise.negative]):
        first, second = (x.operands[0] if x in negated else x for x in node.operands)
        return elementwise.multiply((-1) ** len(negated), elementwise.multiply(first, second))
    if node.op is not elementwise.multiply:
        return None
    number, rest = sorted(node.operands, key=lambda factor: factor.op is not constant)
    if number.op is not constant or rest.op is not elementwise.multiply:
        return None
    other, factor = sorted(rest.operands, key=lambda factor: factor.op is not constant)
    return elementwise.multiply(elementwise.multiply(number, other), factor) if other.op is constant else None


def tidied(equations: Equations, kept: Iterable[Node]) -> tuple[Equations, dict[Node, Node]]:
    """The equations as one would write them, for one example and with no guards, and what became of each node."""
    became: dict[Node, Node] = {}

    def replacement(old: Node, operands: list[Node]) -> Node:
        node = (elementwise.multiply if old.op is elementwise.scale else old.op).build(operands, old.attributes)
        is_named = any(x in equations.names for x in old.operands[-1:])
        became[old] = arrays.broadcast(_plainer(arrays.unstretched(node), is_named) or node, old.shape)
        return became[old]

    extra = {Role.VARIABLE.of(k): node for k, node in enumerate(kept)}
    return equations.with_results(equations.results | extra).rebuild(replacement), became


def _plainer(node: Node, is_named: bool) -> Node | None:
    """`is_named` says whether the last operand has a name, and so must stay as it is."""
    if not node.operands:
        return None
    first, last = node.operands[0], node.operands[-1]
    if kept := guarded_value(node):
        return kept
    if is_shift(node):
        # Any shift gives the same values, and the largest exponent is the one that is meant.
        return elementwise.stop_gradient(first.operands[1])
    if not is_named and (simpler := _picked(node) or _gathered(node)):
        return simpler
    if node.op is arrays.scatter and constant_value(first) == -1:
        return elementwise.negative(arrays.scatter(constant(1), *node.attributes, *node.operands[1:]))
    if node.op is arrays.sum_of and not node.rank and not is_named:
        inner = first.operands[0] if first.op is elementwise.negative else first
        if inner.op is arrays.scatter and not inner.operands[0].rank:
            return inner.operands[0] if inner is first else elementwise.negative(inner.operands[0])
    if node.op is total and node.attributes[0] is Level.ROW:
        return first
    if node.op is elementwise.power and constant_value(last) == -1:
        return elementwise.divide(1, first)
    if node.op is elementwise.multiply and last.op is elementwise.divide and not is_named:
        return elementwise.divide(first, last.operands[1]) if constant_value(last.operands[0]) == 1 else None
    return None
