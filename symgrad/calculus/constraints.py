"""A model's constraints as a second model, so that the one compiler derives, verifies and prints their derivatives.

It has the same parameters. Its output is the two sides of every comparison, the lesser first, and its loss is their
differences weighted by its first input: the multipliers. Its other inputs only bring in the sizes.
"""

from __future__ import annotations

import dataclasses
import math

from ..ir import INPUT, Level, Node, Role, Specification
from ..ir.equations import topological_order
from ..ir.lengths import as_formula
from ..ir.operations import arrays, elementwise, product
from ..ir.shapes import ONE
from .entry_points import Derived

#: With spaces, so that no line of a model has bound these names.
MULTIPLIERS, SIDES = "all multipliers", "both sides"
_SIGNS = {"less": "<", "greater": "<", "less_equal": "<=", "greater_equal": "<=", "equal": "=="}


def _sides(comparison: Node) -> list[Node]:
    is_turned = comparison.op in (elementwise.greater, elementwise.greater_equal)
    shape, operands = comparison.shape, comparison.operands[:: -1 if is_turned else 1]
    return [arrays.reshape(arrays.broadcast(side, shape), (math.prod(shape, start=ONE),)) for side in operands]


def model_of_constraints(model: Specification) -> Specification:
    equations = model.relations
    lesser, greater = (arrays.concat(side, 0) for side in zip(*map(_sides, equations.results.values()), strict=True))
    shapes = {MULTIPLIERS: lesser.shape} | {f"size {size}": (size,) for size in model.sizes}
    inputs = {name: INPUT(Role.DATA, name, shape, Level.ROW) for name, shape in shapes.items()}
    loss = arrays.sum_to_shape(elementwise.scale(inputs[MULTIPLIERS], elementwise.subtract(lesser, greater)), ())
    parameters = model.declared(Role.PARAM)
    bounds = {name: {k: v for k, v in model.settings[name].items() if k != "init"} for name in parameters}
    return Specification(
        name=model.name,
        doc="",
        options=model.options | {"products": "full"},
        sizes=model.sizes,
        leaves=parameters | inputs,
        settings=bounds | {name: {} for name in (*inputs, SIDES)},
        declared_at=model.declared_at | dict.fromkeys([*inputs, SIDES, "loss"], model.declared_at[""]),
        equations=equations.with_results({"loss": loss, Role.OUTPUT.of(SIDES): arrays.stack([lesser, greater])}),
        fixed_sizes=model.fixed_sizes,
    )


def for_estimates(derived: Derived) -> Derived:
    """With only the entry points that `sg.estimate` and `symgrad check` call."""
    wanted = ("forward", "gradient", "per_example", "curvature", "pushforward", "pullback")
    kept = {name: equations for name, equations in derived.entry_points.items() if name in wanted}
    return dataclasses.replace(derived, entry_points=kept, has_matrices=False)


def described_relations(model: Specification) -> tuple[tuple[str, str, str, bool], ...]:
    """For each comparison: its constraint's name, its sign, the formula for its entries, and whether it is linear."""
    return tuple(
        (key.partition(":")[0], _SIGNS[node.op.name], as_formula(math.prod(node.shape, start=ONE)), _is_linear(node))
        for key, node in model.relations.results.items()
    )


def _is_linear(comparison: Node) -> bool:
    moving: set[Node] = set()
    for node in topological_order(comparison.operands):
        moves = [operand in moving for operand in node.operands]
        if any(moves) and not (
            node.op in (*elementwise.SUMS, arrays.sum_of, arrays.concat)
            or (node.op in (elementwise.multiply, product) and sum(moves) == 1)
            or (node.op in (elementwise.divide, arrays.gather, arrays.scatter) and not any(moves[1:]))
        ):
            return False
        moving |= {node} if node.op is INPUT or any(moves) else set()
    return True
