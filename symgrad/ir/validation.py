"""What every graph must satisfy. The tests check it after each rewrite."""

from __future__ import annotations

from collections.abc import Iterator

from .equations import Equations
from .graph import INPUT, STATE, Node
from .operations.arrays import gather, scatter
from .operations.products import product
from .operations.timeline import Fold
from .types import DType, Role


class InvalidGraph(Exception):
    """A fault of the compiler, never of a model."""


def validate_node(node: Node) -> None:
    for fault in _faults(node):
        raise InvalidGraph(f"{node} on {list(node.operands)}: {fault}")


def validate(equations: Equations) -> None:
    """What no single node shows."""
    for state, (init, leaving, _) in equations.recurrences.items():
        if state.op is not STATE or not state.level.clocks:
            raise InvalidGraph(f"{state} has a recurrence, and is no state on a clock")
        if not state.shape == init.shape == leaving.shape or DType.CONDITION in (init.dtype, leaving.dtype):
            raise InvalidGraph(f"{state} starts as {init} and becomes {leaving}")
        if init.level.clocks or not leaving.level <= state.level:
            raise InvalidGraph(f"{state} starts as {init} and becomes {leaving}, which vary along other axes")


def _faults(node: Node) -> Iterator[str]:
    op, operands = node.op, node.operands
    if len(node.level.clocks) > 1:
        yield "it varies on two clocks"
    if isinstance(op, Fold) and node.level is not op.level(operands, node.attributes):
        yield "it adds up examples whose shapes differ"
    if op in (INPUT, STATE) and not isinstance(node.leaf.role, Role):
        yield "its role is not a Role"
    for position, operand in enumerate(operands):
        wants_condition = position in op.conditions
        if (operand.dtype is DType.CONDITION) != wants_condition and (op, position) != (gather, 0):
            yield f"operand {position} must be a {'condition' if wants_condition else 'number'}"
    if op in (gather, scatter):
        (x, *picks), (view,) = operands, node.attributes
        if x.shape != (view.source if op is gather else view.shape):
            yield "its index map is for another shape"
        if sorted(at.pick for at in view.coordinates if at.pick) != list(range(1, len(operands))):
            yield "its index map has other picks"
        if any(not pick.dtype.is_integer or pick.shape != tuple(view.shape[k] for k in view.picked) for pick in picks):
            yield "a pick must be an integer, shaped like the axes that it makes"
        if any(bound.is_negative for bound in view.bounds()):
            yield "it reads outside its array"
    if op is product:
        indices = "".join(node.attributes)
        if any(len(set(own)) < len(own) for own in node.attributes) or any(indices.count(k) < 2 for k in indices):
            yield "each index must stand in two or three of its arrays, and once in each"
        lengths = set(zip(indices, operands[0].shape + operands[1].shape + node.shape, strict=True))
        if len(lengths) > len(set(indices)):
            yield "an index has two lengths"
