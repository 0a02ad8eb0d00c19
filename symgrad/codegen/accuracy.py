"""Finds what float32 could get wrong once an axis or a series is long: sums, and counts that are used as numbers."""

from __future__ import annotations

import sympy

from ..ir import DType, Equations, Node
from ..ir.operations import TIME, arrays, is_continuous
from ..ir.operations.elementwise import add, divide, maximum, multiply
from ..ir.operations.integers import argmax, bounds_of
from ..ir.operations.timeline import start_time, step_count, step_number, time_on
from ..ir.types import DEFAULT_CLOCK
from ..templates.support.interface.counting import STEPS
from ..templates.support.layouts.variants import LONG_SUM
from .integers import Int64Plan, int64_results


def long_sum(node: Node, dtype: str) -> sympy.Expr | None:
    """The number of terms that `node` adds into one entry, if they may be too many for `dtype`."""
    terms = node.op.terms(node)
    return (
        terms
        if dtype == "float32" and node.dtype is not DType.INT64 and (terms.free_symbols or terms > LONG_SUM)
        else None
    )


def long_sums(equations: Equations, dtype: str) -> tuple[str, ...]:
    return tuple(sorted({str(terms) for node in equations.order() if (terms := long_sum(node, dtype))}))


def _owner(clock: str) -> str:
    return "sg" if clock == DEFAULT_CLOCK else clock


def counters(equations: Equations) -> dict[str, str]:
    """The whole numbers that the model computes with: for the formula of each one's range, what and where it is."""
    order, plan = equations.order(), Int64Plan(equations, "float32", int64_results(equations))
    roots = [node for key, node in equations.results.items() if key not in plan.results]
    roots += [node for state, rule in equations.recurrences.items() if state not in plan.exact for node in rule[:2]]
    # Rounding a factor or a divisor, as of a mean, does no more harm than any other rounding.
    in_arithmetic, beyond_scaling = set(roots), set(roots)
    for node in reversed(order):
        if node.op is arrays.gather:
            in_arithmetic.update(node.operands[:1] if node in in_arithmetic else ())
        elif node not in plan.exact:
            in_arithmetic.update(node.operands[:1] if node.op is arrays.scatter else node.operands)
        if node.op not in (multiply, divide, maximum) or (node.op is maximum and node in beyond_scaling):
            beyond_scaling.update(node.operands)
    found: dict[str, str] = {}
    resumed = {add(start_time(*node.attributes), node) for node in order if node.op is step_number}
    for node in filter(in_arithmetic.__contains__, order):
        if node.op is arrays.arange:
            found.setdefault(str(node.shape[0]), "the positions that sg.arange, sg.eye, sg.diag or sg.tril count")
        elif node.op is argmax and node not in plan.exact:
            found.setdefault(str(bounds_of(node).high + 1), "the places that sg.argmax counts")
        elif not node.operands and (bound := arrays.index_bound(node)) is not None:
            found.setdefault(str(bound), f"the index {node.leaf.name}, which is used as a number,")
        elif node in resumed or (node.op is time_on and not (node is TIME and is_continuous(equations))):
            found.setdefault(STEPS + node.level.clock, f"{_owner(node.level.clock)}.time")
        elif node.op is step_count and node in beyond_scaling:
            found.setdefault(STEPS + node.attributes[0], f"{_owner(*node.attributes)}.steps")
    return found
