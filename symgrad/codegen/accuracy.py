"""Finds what float32 could get wrong once an axis or a series is long: sums, and counts that are used as numbers."""

from __future__ import annotations

import sympy

from ..ir import Equations, Node
from ..ir.operations import STEP_COUNT, TIME, arrays, is_continuous
from ..ir.operations.elementwise import divide, maximum, multiply
from ..templates.support.interface.counting import STEPS
from ..templates.support.layouts.variants import LONG_SUM


def long_sum(node: Node, dtype: str) -> sympy.Expr | None:
    """The number of terms that `node` adds into one entry, if they may be too many for `dtype`."""
    terms = node.op.terms(node)
    return terms if dtype == "float32" and (terms.free_symbols or terms > LONG_SUM) else None


def long_sums(equations: Equations, dtype: str) -> tuple[str, ...]:
    return tuple(sorted({str(terms) for node in equations.order() if (terms := long_sum(node, dtype))}))


def counters(equations: Equations) -> dict[str, str]:
    """The whole numbers that the model computes with: for the formula of each one's range, what and where it is."""
    order = equations.order()
    # Rounding a factor or a divisor, as of a mean, does no more harm than any other rounding.
    roots = [*equations.results.values(), *(node for rule in equations.recurrences.values() for node in rule[:2])]
    in_arithmetic, beyond_scaling = set(roots), set(roots)
    for node in reversed(order):
        if node.op is arrays.gather:
            in_arithmetic.update(node.operands[:1] if node in in_arithmetic else ())
        else:
            in_arithmetic.update(node.operands[:1] if node.op is arrays.scatter else node.operands)
        if node.op not in (multiply, divide, maximum) or (node.op is maximum and node in beyond_scaling):
            beyond_scaling.update(node.operands)
    found: dict[str, str] = {}
    for node in order:
        if node.op is arrays.arange:
            found.setdefault(str(node.shape[0]), "the positions that sg.arange, sg.eye, sg.diag or sg.tril count")
        elif node in in_arithmetic and not node.operands and (bound := arrays.index_bound(node)) is not None:
            found.setdefault(str(bound), f"the index {node.leaf.name}, which is used as a number,")
        elif node is TIME and not is_continuous(equations):
            found.setdefault(STEPS, "sg.time")
        elif node is STEP_COUNT and node in beyond_scaling:
            found.setdefault(STEPS, "sg.steps")
    return found
