"""Counts the indices that are out of range and the divisors that are 0, so that a call raises.

A guard has already made each of them harmless. One does not count where a `where` discards all that is made from it.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Container, Iterable

from ..errors import ModelError
from ..ir import INPUT, STATE, Equations, Level, Node, Role, Specification, constant, reachable, topological_order
from ..ir.operations import NORMAL, Fold, arrays, estimator_of, product, total
from ..ir.operations.arrays import broadcast, gather, spread, sum_of, sum_to_shape
from ..ir.operations.elementwise import Elementwise, greater, logical_and, logical_not, logical_or, not_equal, where
from ..ir.operations.integers import Guard, within
from ..ir.operations.softmax import log_softmax, softmax
from ..ir.operations.timeline import stack_over_time
from ..ir.shapes import broadcast_shapes
from .draws.choice import INTEGRATED

#: The entries of a value that are used, as a condition that broadcasts to its shape. None stands for all, always.
Used = Node | None


def with_index_checks(model: Specification) -> Specification:
    equations = model.equations
    guards = [node for node in equations.order() if isinstance(node.op, Guard)]
    if not guards:
        return model
    roots = [*equations.results.values(), *(node for rule in equations.recurrences.values() for node in rule[:2])]
    losses = [equations.results[key] for key in ("loss", "penalty") if key in equations.results]
    for loss in losses:
        roots.remove(loss)
    unsampled = equations.dependents(x for x in equations.order() if x.op is NORMAL and estimator_of(x) in INTEGRATED)
    # A call that leaves out the inputs of the loss must not fail for its sake, and skips the checks named "loss…".
    for_others, for_the_loss = (used_entries(equations, own, unsampled) for own in (roots, losses))
    # Only the checks named "row_index…" bear on an example with no steps, which may have some on another clock.
    of_rows = (root for root in roots if not root.level.clock)
    timeless = set(reachable(of_rows, lambda node: () if isinstance(node.op, Fold) else node.operands))
    checks, results = dict(model.checks), dict(equations.results)
    for number, guard in enumerate(guards):
        if guard in unsampled:
            raise ModelError(
                'a draw may take this index out of range, or this divisor to 0, and "exact" and "quadrature" have no '
                "samples that would show it",
                'keep it inside with `%` or `sg.clip`, or use the estimator "auto"',
                equations.source_of(guard, model.declared_at[""]),
            )
        kind = "row_index" if guard in timeless or len(model.clocks) > 1 else "index"
        cases = {f"{kind}{number}": for_others[guard]} if guard in for_others else {}
        if guard in for_the_loss and {None, for_the_loss[guard]}.isdisjoint(cases.values()):
            cases[f"loss_index{number}"] = for_the_loss[guard]
        for key, used in cases.items():
            is_changed = not_equal(guard, guard.operands[0])
            is_fault = logical_and(used, is_changed) if used else is_changed
            results[Role.CHECK.of(key)] = total(sum_of(where(is_fault, 1, 0)), is_fault.level, Level.CALL)
            checks[key] = _refusal(model, guard).for_a_module()
    return dataclasses.replace(model, checks=checks, equations=equations.with_results(results))


def used_entries(equations: Equations, roots: Iterable[Node], unsampled: Container[Node]) -> dict[Node, Used]:
    """For the guards that the roots read at this step, and all between.

    The `unsampled` values read a draw that is integrated out. That takes every value, so they discard nothing.
    """
    order = topological_order(roots := list(roots))
    guarded = equations.dependents(node for node in order if isinstance(node.op, Guard))
    uses: dict[Node, list[Used]] = defaultdict(list, {root: [None] for root in roots})
    found: dict[Node, Used] = {}
    for node in filter(guarded.__contains__, reversed(order)):
        masks = [mask for mask in dict.fromkeys(uses[node]) if mask]
        if len({mask.level.clock for mask in masks} - {""}) > 1:
            masks = list(map(_at_some_step, masks))
        found[node] = None if None in uses[node] else functools.reduce(logical_or, masks)
        for position, operand in enumerate(node.operands):
            uses[operand] += [_used_of_operand(node, found[node], position, unsampled)] if operand in guarded else []
    return found


def _at_some_step(used: Node) -> Node:
    return greater(total(where(used, 1, 0), used.level, Level.ROW), 0) if used.level.clock else used


def _both(a: Used, b: Used) -> Used:
    return logical_and(a, b) if a and b else a or b


def _where_it_can_be(condition: Node, truth: bool, unsampled: Container[Node]) -> Used:
    if condition not in unsampled:
        return condition if truth else logical_not(condition)
    if condition.op is logical_not:
        return _where_it_can_be(condition.operands[0], not truth, unsampled)
    if condition.op not in (logical_and, logical_or):
        return None
    a, b = (_where_it_can_be(part, truth, unsampled) for part in condition.operands)
    return _both(a, b) if truth == (condition.op is logical_and) else a and b and logical_or(a, b)


def _used_of_operand(node: Node, used: Used, position: int, unsampled: Container[Node]) -> Used:
    op, operand = node.op, node.operands[position]
    if op is where and position:
        used = _both(used, _where_it_can_be(node.operands[0], position == 1, unsampled))
    if used and isinstance(op, Fold):
        used = _at_some_step(used)
        is_along_steps = op is stack_over_time and used.rank == node.rank
        return greater(op.adjoint(node, broadcast(where(used, 1, 0), node.shape), 0), 0) if is_along_steps else used
    if not (used and used.rank) or isinstance(op, Guard):
        return used
    if isinstance(op, Elementwise) and broadcast_shapes(used.shape, operand.shape) == operand.shape:
        return used
    if op is gather and any(pick in unsampled for pick in node.operands[1:]):
        return greater(sum_of(where(used, 1, 0)), 0)
    return greater(_readers(node, broadcast(where(used, 1, 0), node.shape), position), 0)


def _readers(node: Node, marks: Node, position: int) -> Node:
    """For each entry of an operand, how many marked entries of `node` it goes into."""
    op, shape = node.op, node.operands[position].shape
    if isinstance(op, Elementwise):
        return sum_to_shape(marks, shape)
    if op is gather and position:
        return sum_of(marks, [axis for axis in range(node.rank) if axis not in node.attributes[0].picked])
    if isinstance(op, arrays.Reduction):
        return spread(marks, shape, *node.attributes)
    if op in (softmax, log_softmax):
        return spread(sum_of(marks, *node.attributes), shape, *node.attributes)
    if op is product:
        ones = [x if k == position else broadcast(constant(1), x.shape) for k, x in enumerate(node.operands)]
        return op.adjoint(Node(op, tuple(ones), node.attributes), marks, position)
    return op.adjoint(node, marks, position) if op.linear and op.passes_derivative(position) else sum_of(marks)


def _refusal(model: Specification, guard: Node) -> ModelError:
    equations = model.equations
    source = equations.source_of(guard, model.declared_at[""])
    if guard.op is not within:
        return ModelError("this divides an integer by 0", "discard those cases with `sg.where`", source)
    return ModelError(
        f"{' or '.join(indexed_by(equations, guard))} is outside range({guard.attributes[0]})",
        "keep it inside, as `%` does, or discard those cases with `sg.where`; a negative one does not wrap around",
        source,
    )


def indexed_by(equations: Equations, guard: Node) -> list[str]:
    """What the guard is for, in the model's own names."""
    views = equations.dependents([guard], lambda node, k: node.op is gather and k == 0)
    views = {node for node in views if node.op is gather} | {guard}
    found = [
        f"the state {state.leaf.name}"
        for state, rule in equations.recurrences.items()
        if state.leaf.index is not None and not views.isdisjoint([rule.next, rule.init, *rule.init.operands])
    ]
    for node in equations.order():
        if node.op is gather and not views.isdisjoint(node.operands[1:]):
            found.append(f"an index of {_name_of_array(equations, node.operands[0])}")
    return list(dict.fromkeys(found)) or ["an index"]


def _name_of_array(equations: Equations, array: Node) -> str:
    """Its own, that of what it is a view of, or those of the arrays that it is made from."""

    def name(node: Node) -> str | None:
        return node.leaf.name if node.op in (INPUT, STATE) else equations.names.get(node)

    parts = reachable([array], lambda node: () if name(node) else node.operands[: 1 if node.op is gather else None])
    names = [own for node in parts if node.rank and (own := name(node))]
    is_a_view = all(node.op is gather for node in parts[:-1])
    return "an array" if not names else names[0] if is_a_view else f"an array made from {', '.join(names)}"
