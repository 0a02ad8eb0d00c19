"""Whether a series may be cut into calls that each start from the last one's state, and keep its meaning."""

from __future__ import annotations

from ...ir import INPUT, Equations, Node, Role, role_of
from ...ir.operations import timeline
from ...ir.operations.timeline import Fold


def obstacle_to_cutting(forward: Equations) -> str:
    """Why not, or nothing. Outputs are left out: no loss reads them."""
    kept = {key: node for key, node in forward.results.items() if key == "loss" or role_of(key) is Role.FINAL}
    equations = forward.with_results(kept)
    order = equations.order()
    rules = {node: equations.recurrences[node] for node in order if node in equations.recurrences}

    def named(node: Node, otherwise: str) -> str:
        return f"`{equations.names[node]}`" if node in equations.names else otherwise

    def moves_a_state(node: Node) -> bool:
        return not equations.readers([node]).isdisjoint(rule.next for rule in rules.values())

    def is_read_by_steps(node: Node) -> bool:
        return any(reader.level.clock for reader in equations.readers([node])) or moves_a_state(node)

    def starts_a_pass_from_another(fold: Node) -> bool:
        """Only the first batch reads a start. It may take that from its first step, or from a statistic of it."""
        return fold in of_states and fold in after_states and fold.op is not timeline.first

    for state, rule in rules.items():
        if rule.backward:
            return f"the state `{state.leaf.name}` is reversed, and would not see the steps of later batches"
    of_states = set(equations.order(rules))
    after_states = equations.dependents(rules)
    noises = [node for node in forward.order() if node.op is INPUT and node.leaf.role in (Role.NOISE, Role.MASK)]
    for node in order:
        if node.op is timeline.stack_over_time:
            return f"{named(node, 'a stack over time')} would hold the steps of one batch alone"
        if isinstance(node.op, Fold) and node.level and (starts_a_pass_from_another(node) or is_read_by_steps(node)):
            what = named(node, "a final state" if node.op is timeline.final else "a reduction over time")
            return f"{what} feeds another pass, and would cover the steps of one batch alone"
        if node.op is timeline.step_count and moves_a_state(node):
            return "a state reads the number of steps, which would be that of one batch"
        is_drawn_once = node in noises and node.leaf.role is Role.NOISE and not node.level.clock
        if is_drawn_once and any(noise.level.clock for noise in noises) and is_read_by_steps(node):
            return (
                f"`{node.leaf.name}` is drawn once for a series, and beside draws at each step it would be drawn anew "
                "for each batch. Hold it in a state: `held.init = draw` and `held.next = held`"
            )
    return ""
