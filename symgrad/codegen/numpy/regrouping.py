"""Regroups the operations of each scan into fewer, since NumPy pays for every one at every step."""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import Any

import sympy

from ...ir import Equations, Node
from ...ir.operations import product, total
from ...ir.operations.arrays import gather, is_broadcast, slice_of, span_of
from ...ir.operations.elementwise import Elementwise, add, multiply, negative, scale, where
from ..schedule import Program, schedule

#: A function may be computed for this many times the entries that are wanted, if that takes one call.
_WORTH_OF_ONE_CALL = sympy.Rational(3, 2)


def regrouped(program: Program) -> Program:
    for rewrite in (_unmasked, _totalled_first, _hoisted, _widened):
        program = schedule(rewrite(program), program.result_levels, one_scan=False)
    return program


def _unmasked(program: Program) -> Equations:
    """A masked product is one operation again, which NumPy can do without the mask."""

    def change(node: Node) -> Node | None:
        plain = node.operands[2] if node.op is where else node
        is_masked = node.op is where and plain.op is multiply and scale.computed_as(*plain.operands) is node  # type: ignore[misc]
        return scale(*plain.operands) if is_masked else None

    return program.equations.rewrite(change)


def _totalled_first(program: Program) -> Equations:
    """A total is negated or repeated once, in place of each of its terms."""

    def change(node: Node) -> Node | None:
        if node.op is not total or not ((x := node.operands[0]).op is negative or is_broadcast(x)):
            return None
        inner = total.build(x.operands, node.attributes)
        return x.op.build([change(inner) or inner], x.attributes)

    return program.equations.rewrite(change)


def _hoisted(program: Program) -> Equations:
    """The terms or factors that do not wait for the states are combined first, for all steps at once.

    Only rounding that the user did not choose changes: in a backward scan, and in a sum with a matrix product.
    """
    uses, stage_of = program.uses(), program.stage_of
    #: For each sum or product in a scan, all its terms or factors, each as it was and as it is now.
    terms: dict[Node, list[tuple[Node, Node]]] = {}

    def dissolves(operand: Node, node: Node) -> bool:
        is_private = len(uses[operand]) == 1 and (stage_of[node].is_backward or operand not in program.equations.names)
        return is_private and operand.op is node.op and stage_of[operand] == stage_of[node]

    def replacement(node: Node, operands: list[Node]) -> Node:
        op = node.op
        if isinstance(op, Elementwise) and op in (add, multiply) and (stage := stage_of[node]).is_scan:
            terms[node] = []
            for old, new in zip(node.operands, operands, strict=True):
                terms[node] += terms[old] if dissolves(old, node) else [(old, new)]
            inside = [new for old, new in terms[node] if stage_of.get(old) == stage]
            outside = [new for old, new in terms[node] if stage_of.get(old) != stage]
            has_product = op is add and any(old.op is product for old, _ in terms[node])
            if len(outside) > 1 and (stage.is_backward or has_product):
                return op(functools.reduce(op, inside), functools.reduce(op, outside))
        return op.build(operands, node.attributes)

    return program.equations.rebuild(replacement)


def _slices_under(node: Node) -> tuple[Node, ...]:
    """The slices that `node` is, or that it combines entry by entry, if all lie at one place in their vectors."""
    parts = node.operands if isinstance(node.op, Elementwise) else (node,)
    are_slices = all(span_of(part) and part.rank == 1 for part in parts)
    return parts if are_slices and len(set(map(span_of, parts))) == 1 else ()


def _widened(program: Program) -> Equations:
    """A costly function of neighbouring slices is applied once, and its result is sliced."""
    families: dict[tuple[Any, ...], dict[Node, tuple[Any, Any]]] = defaultdict(dict)
    for node, stage in program.stage_of.items():
        is_costly = isinstance(node.op, Elementwise) and not node.op.is_cheap and len(node.operands) == 1
        if stage.is_scan and is_costly and (parts := _slices_under(node.operands[0])):
            _, start, length = parts[0].attributes[0].span
            family = (stage, node.op, node.operands[0].op, *(part.operands[0] for part in parts))
            families[family][node] = (start, start + length)
    spans: dict[Node, tuple[Any, Any]] = {}
    for members in families.values():
        starts, ends = zip(*members.values(), strict=True)
        first = next((start for start in starts if all((other - start).is_nonnegative for other in starts)), None)
        last = next((end for end in ends if all((end - other).is_nonnegative for other in ends)), None)
        if first is None or last is None:
            continue
        if (_WORTH_OF_ONE_CALL * (sum(ends) - sum(starts)) - (last - first)).is_nonnegative:
            spans.update(dict.fromkeys(members, (first, last - first)))
    new: dict[Node, Node] = {}

    def replacement(node: Node, operands: list[Node]) -> Node:
        new[node] = node.op.build(operands, node.attributes)
        if node in spans:
            (x,), (first, width) = node.operands, spans[node]
            parts = _slices_under(x)
            wide = [slice_of(new[part.operands[0]], 0, first, width) for part in parts]
            whole = node.op.build(wide if x.op is gather else [x.op.build(wide)])
            new[node] = slice_of(whole, 0, parts[0].attributes[0].span[1] - first, node.shape[0])
        return new[node]

    return program.equations.rebuild(replacement)
