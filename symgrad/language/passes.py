"""The rules on passes over time, and on the clocks that they run on."""

from __future__ import annotations

from ..errors import ModelError
from ..ir import Level, Node, Role, Specification
from ..ir.equations import components
from ..ir.lengths import clocks_in
from ..ir.operations import ADVANCE, WIENER, Fold
from ..ir.operations.timeline import STEP_COUNT, read_at_this_step
from ..ir.types import DEFAULT_CLOCK
from .body import Body, Declaration

_NAMES = {"final": "`.final`", "stack_over_time": "a stack"}


def check_passes(model: Specification, body: Body) -> None:
    states = {own.thing.node: own for own in body.declarations if own.role is Role.STATE}
    places = {node: place for place, node in enumerate(states)}
    _check_clocks(model, body)
    for cycle in (set(group) for group in components(model.equations) if group[1:]):
        _check_cycle(cycle, [states[node] for node in sorted(cycle & states.keys(), key=places.__getitem__)])
    _check_increments_look_back(model, states)


def _check_clocks(model: Specification, body: Body) -> None:
    for name, clock in body.clocks.items():
        if body.get(name) is not clock:
            rule = f"`{name}` is already a clock, and `lengths=` and `steps=` know it by that name"
            raise ModelError(rule, "give this value a name of its own", model.declared_at[name])
    equations, others = model.equations, [clock for clock in model.clocks if clock != DEFAULT_CLOCK]
    if not others or DEFAULT_CLOCK not in model.clocks:
        return
    order = equations.order()
    if all(node.level is not Level.STEP for node in (*order, *model.leaves.values())):
        culprit = next(filter(_counts_default_steps, [*model.leaves.values(), *order]))
        raise ModelError(
            "`sg.steps`, and a reduction over time of what does not vary in time, count the steps of the default "
            "clock, and nothing in this model runs on that",
            f"write `{others[0]}.steps`; a sum of a constant over those is `{others[0]}.steps * x`",
            equations.source_of(culprit, model.declared_at[""]),
        )


def _counts_default_steps(node: Node) -> bool:
    is_folded = isinstance(node.op, Fold) and node.op.level_folded(node) is Level.STEP
    lengths = *node.shape, *node.op.lengths_read(node.attributes)
    return is_folded or node is STEP_COUNT or DEFAULT_CLOCK in clocks_in(*lengths)


def _check_cycle(cycle: set[Node], states: list[Declaration]) -> None:
    """The states on a cycle run in one pass, so they share a direction, and no reduction over time lies on it."""
    if any(isinstance(node.op, Fold) for node in cycle):
        for state in states:
            for part, value in state.thing.parts.items():
                for fold in (x for x in read_at_this_step(value.node) if isinstance(x.op, Fold) and x in cycle):
                    raise ModelError(
                        f"{_NAMES.get(fold.op.name, 'a reduction over time')} exists only after the last step, so it "
                        f"cannot feed `{state.name}`, which it depends on{_by_way_of(state, states)}",
                        "keep a running value in a state of its own, or feed another state, which makes a second pass",
                        state.thing.set_at[part],
                    )
    directions = {state.thing.is_reversed: state for state in reversed(states)}
    if len(directions) > 1:
        raise ModelError(
            f"`{directions[False].name}` runs forward and `{directions[True].name}` is reversed, and each depends on "
            "the other, so neither can run first",
            "let only one of them read the other; for a further pass, declare another state. `sg.lag` runs forward",
            directions[True].thing.set_at["next"],
        )


def _by_way_of(state: Declaration, states: list[Declaration]) -> str:
    others = [f"`{other.name}`" for other in states if other is not state]
    return f" by way of {', '.join(others[:4])}{' and more' if others[4:] else ''}" if others else ""


def _check_increments_look_back(model: Specification, states: dict[Node, Declaration]) -> None:
    """Itô's and Stratonovich's integrals have no meaning for what knows the future of their own noise."""
    equations = model.equations
    for wiener in (node for node in equations.order() if node.op is WIENER):
        moved = equations.dependents([wiener])
        ahead = [x for x in moved if isinstance(x.op, Fold) or (x in states and states[x].thing.is_reversed)]
        informed = equations.dependents(ahead)
        for node, state in states.items():
            leaving = equations.recurrences[node].next
            if node in informed and leaving.op is ADVANCE and wiener in read_at_this_step(leaving):
                raise ModelError(
                    f"`{state.name}` depends on later increments of the noise that drives it, through `.final`, a "
                    "reduction over time or a reversed state, so its integral has no meaning",
                    f"give `{state.name}` an `sg.wiener` of its own",
                    state.thing.set_at["next"]._replace(name=f"{state.name}.d"),
                )
