"""Marks what comes from states that read no data, such as a Kalman filter's covariance. All examples have it in common.

A gradient with those marks averages the examples' cotangents there, so such states and their adjoints can run once.
"""

from __future__ import annotations

from ..ir import INPUT, STATE, Equations, Node, Role
from ..ir.lengths import clocks_in
from ..ir.operations import product
from ..ir.operations.opaque import Opaque
from ..ir.operations.pools import has_pools
from .sharing import with_marks

#: The entry point, and the name of its theorem.
IN_COMMON, COMMON_STATES = "gradient_in_common", "bptt-common"
_OWN = Role.DATA, Role.SERIES
_PLAIN = *_OWN, Role.PARAM, Role.START, Role.GIVEN


def own_inputs(equations: Equations) -> list[Node]:
    """An example's data, and the starts of the states that read those."""
    inputs = [node for node in equations.order() if node.op is INPUT]
    data = [node for node in inputs if node.leaf.role in _OWN]
    states = {node.leaf.key for node in equations.dependents(data) if node.op is STATE}
    return data + [node for node in inputs if node.leaf.role is Role.START and node.leaf.name in states]


def with_common_states(equations: Equations) -> Equations | None:
    """None unless those states take work on whole matrices at each step, which alone repays further kernels."""
    order = equations.order()
    is_plain = all(node.leaf.role in _PLAIN for node in order if node.op is INPUT) and not has_pools(equations)
    has_one_clock = len({node.level.clock for node in order} - {""}) == 1
    if not (is_plain and has_one_clock) or equations.results_of(Role.CHECK) or any(clocks_in(*x.shape) for x in order):
        return None
    varying = equations.dependents(own_inputs(equations))
    common = equations.dependents(state for state in equations.recurrences if state not in varying) - varying
    is_costly = any(
        node.level.clock and node.rank > 1 and (node.op is product or isinstance(node.op, Opaque)) for node in common
    )
    return with_marks(equations, common, varying) if is_costly and equations.results["loss"] in varying else None
