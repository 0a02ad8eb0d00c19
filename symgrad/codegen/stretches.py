"""Which kernels can run stretches of one series side by side, and what they know of each sweep."""

from __future__ import annotations

from collections import defaultdict

from ..calculus.analysis.affine import affine_step
from ..ir import INPUT, STATE, DType, Equations, Node, Role
from .schedule import Program, Stage

#: Draws and masks are made a row at a time, and a path in continuous time seldom forgets its start.
_IN_ORDER = (Role.NOISE, Role.MASK, Role.RULE, Role.STEP)


def can_stretch(equations: Equations) -> bool:
    nodes = equations.order()
    states = [node for node in nodes if node.op is STATE]
    is_in_order = any(node.op is INPUT and node.leaf.role in _IN_ORDER for node in nodes)
    return bool(states) and not is_in_order and not any(state.dtype is DType.INT64 for state in states)


def affine_sweeps(program: Program) -> dict[int, str]:
    """The sweeps whose one scan is affine in its states, each with the kind of its matrix."""
    scans: dict[Stage, list[Node]] = defaultdict(list)
    for node in program.order if can_stretch(program.equations) else ():
        if (stage := program.stage_of.get(node)) and stage.is_scan:
            scans[stage].append(node)
    kinds = {stage.sweep: affine_step([x for x in own if x.op is STATE], own) for stage, own in scans.items()}
    return {sweep: kind for sweep, kind in kinds.items() if kind}
