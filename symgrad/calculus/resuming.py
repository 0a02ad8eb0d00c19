"""What `state=` changes: where the states and the clocks start."""

from __future__ import annotations

import dataclasses

from ..errors import ModelError
from ..ir import INPUT, Equations, Level, Node, Role, Specification
from ..ir.lengths import clocks_in
from ..ir.operations import arrays, elementwise, is_continuous
from ..ir.operations.masks import is_mask
from ..ir.operations.mesh import has_mesh
from ..ir.operations.timeline import STEP_LENGTH, TIME, first, stack_over_time, start_time, step_number, time_on, total
from ..ir.types import DEFAULT_CLOCK


def with_starts(model: Specification) -> Specification:
    """Let the caller say where the states and the clocks start."""
    model = _with_start_checks(model)
    is_timed, is_on_mesh = is_continuous(model.equations), has_mesh(model.equations, model.options)

    def resumed(node: Node) -> Node | None:
        if node.op is not time_on or (node is TIME and is_on_mesh):
            return None
        steps = step_number(*node.attributes)
        elapsed = elementwise.multiply(steps, STEP_LENGTH) if is_timed and node is TIME else steps
        return elementwise.add(start_time(*node.attributes), elapsed)

    equations, recurrences = model.equations.rewrite(resumed), {}
    for state, rule in equations.recurrences.items():
        start = INPUT(Role.START, state.leaf.key, state.shape, Level.ROW, state.leaf.index)
        if rule.init is not arrays.zeros(state.shape):
            given = elementwise.not_equal(INPUT(Role.GIVEN, state.leaf.key, (), Level.CALL), 0)
            start = elementwise.where(given, start, rule.init)
        recurrences[state] = rule._replace(init=start)
    return model.with_equations(dataclasses.replace(equations, recurrences=recurrences))


def start_check(clock: str) -> str:
    """The key of the check that this clock starts at 0, if a model has one."""
    return f"start_of_{clock}"


def _with_start_checks(model: Specification) -> Specification:
    """The places in a stack count from this call's first step, so they fit the time only if that starts at 0."""
    equations, checks = model.equations, dict(model.checks)
    results = dict(equations.results)
    for clock in model.stacked_clocks:
        if place := _place_beside_time(equations, clock):
            own = "sg" if clock == DEFAULT_CLOCK else clock
            is_moved = elementwise.where(elementwise.not_equal(start_time(clock), 0), 1, 0)
            results[Role.CHECK.of(start_check(clock))] = total(is_moved, Level.ROW, Level.CALL)
            checks[start_check(clock)] = ModelError(
                f"`state=` moves `{own}.time` on, but a stack holds only this call's steps, which count from 0",
                f"write `sg.stack_over_time({own}.time)` for `sg.arange({own}.steps)`, and index a stack with "
                f"`{own}.time - sg.first({own}.time)`; or leave {clock!r} out of `state=`",
                equations.source_of(place, model.declared_at[""]),
            ).for_a_module()
    return dataclasses.replace(model, checks=checks, equations=equations.with_results(results))


def _place_beside_time(equations: Equations, clock: str) -> Node | None:
    """In a model that reads the time: an axis of steps that no stack made, or a pick from one that moves with it."""
    order, time = equations.order(), time_on(clock)
    if time not in order:
        return None
    elapsed = elementwise.subtract(time, first(time))
    timed = equations.dependents([time], lambda node, _: node.dtype.is_integer and node is not elapsed)
    for node in order:
        has_axis = [clock in clocks_in(*part.shape) for part in (node, *node.operands)]
        is_carried = node.op is stack_over_time or node in equations.recurrences
        is_alike_everywhere = is_mask(node) or node is arrays.zeros(node.shape)
        if has_axis[0] and not any(has_axis[1:]) and not is_carried and not is_alike_everywhere:
            return node
        if node.op is arrays.gather:
            (view,) = node.attributes
            picks = (at.pick for at, n in zip(view.coordinates, view.source, strict=True) if clock in clocks_in(n))
            if any(pick and node.operands[pick] in timed for pick in picks):
                return node
    return None
