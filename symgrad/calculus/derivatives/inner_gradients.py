"""Replaces each `sg.grad` and `sg.jacobian` by the equations that the derivative rules give for it."""

from __future__ import annotations

from collections.abc import Container

from ...errors import ModelError
from ...ir import INPUT, Equations, Level, Node, Role, constant, substituted, topological_order
from ...ir.guesses import typical
from ...ir.operations import ADVANCE, GRADIENT, Fold, arrays, is_draw, product
from ...ir.operations.elementwise import multiply
from ...ir.operations.gradients import function_for, rotated
from ...ir.operations.pools import Pool
from ...ir.operations.products import aligned
from ...ir.shapes import size_of
from ..draws.aside import with_draws_aside
from ..stable import stabilise
from .columns import diagonal_of, matrix_of
from .forward import propagate
from .reverse import within_a_step
from .singular_points import SingularPoints, carries_derivative


def _is_random(node: Node) -> bool:
    return is_draw(node) or node.op is ADVANCE


def without_gradients(equations: Equations, among: Container[Node] | None = None) -> Equations:
    """All are checked, and those `among` some nodes replaced."""
    found = [node for node in equations.order() if node.op is GRADIENT]
    for node in found:
        _check_path(equations, node)
    chosen = {node for node in found if among is None or node in among}

    def replacement(node: Node, operands: list[Node]) -> Node | None:
        if node in chosen:
            return gradient(*operands)
        sides = [k for k, x in enumerate(node.operands) if x in chosen] if node.op is product else []
        return next(filter(None, (_scaled(operands, node.attributes, side) for side in sides)), None)

    return equations.rebuild(replacement)


def gradient(value: Node, x: Node) -> Node:
    """The gradient or the Jacobian at one step. It is taken of the stable form, which must not absorb `x`."""
    variable = INPUT(Role.VARIABLE, "x", x.shape, x.level)
    stable = with_draws_aside(Equations({"value": substituted(value, {x: variable})}), lambda e: stabilise(e)[0])
    form = stable.results["value"]
    slopes = _jacobian(form, variable) if value.rank else within_a_step(form, variable).get(variable)
    return substituted(slopes or arrays.zeros(value.shape + x.shape), {variable: x})


def _jacobian(value: Node, x: Node) -> Node | None:
    """By columns in forward mode, or by rows if those are fewer or if a slope can be infinite."""
    scope = Equations({"value": value})
    points = SingularPoints(scope, scope.dependents([x], carries_derivative), [value])
    by_rows = bool(points.edges or points.infinite) or typical(size_of(value.shape)) < typical(size_of(x.shape))
    seed = INPUT(Role.VARIABLE, "seed", (value if by_rows else x).shape, Level.CALL)
    image = within_a_step(value, x, seed).get(x) if by_rows else propagate(scope.order(), {x: seed}).get(value)
    if image is None:
        return None
    matrix = matrix_of(image, seed) if seed.rank else substituted(image, {seed: constant(1)})
    return arrays.reshape(rotated(matrix, -1) if by_rows and not diagonal_of(matrix) else matrix, value.shape + x.shape)


def _scaled(factors: list[Node], indices: tuple[str, ...], side: int) -> Node | None:
    """A matrix product whose factor on one side is diagonal."""
    entries, own, other, result = diagonal_of(factors[side]), indices[side], indices[1 - side], indices[2]
    summed, new = set(own).difference(result), set(own).difference(other)
    if not entries or len(summed) != 1 or len(new) != 1:
        return None
    (gone,), (kept,) = summed, new
    return multiply(aligned(entries, kept, result), aligned(factors[1 - side], other.replace(gone, kept), result))


def _check_path(equations: Equations, node: Node) -> None:
    value, x = node.operands
    between = topological_order([substituted(value, {x: INPUT(Role.VARIABLE, "x", x.shape, x.level)})])
    obstacles = [part for part in between if isinstance(part.op, Fold | Pool) or _is_random(part)]
    moved = equations.dependents([x]) if obstacles else set()
    for part in obstacles:
        reads_x = any(leaf.op is INPUT and leaf.leaf.role is Role.VARIABLE for leaf in topological_order([part]))
        if reads_x or (part in moved and not _is_random(part)):
            obstacle = "a draw" if is_draw(part) else "the step of an SDE"
            raise ModelError(
                f"{function_for(value)} differentiates within one step, and here the "
                f"{'value' if value.rank else 'scalar'} depends on the variable through "
                + (obstacle if _is_random(part) else "`.final` or a reduction over time or samples"),
                "differentiate for that value itself, or let `gradient` derive this",
                equations.source_of(node),
            )
