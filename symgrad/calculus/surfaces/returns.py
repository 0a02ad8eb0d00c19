"""Returns a point to a surface, along the normals at that point."""

from __future__ import annotations

from ...ir import Node, topological_order
from ...ir.operations.arrays import zeros
from ...ir.operations.elementwise import add, divide, multiply, sqrt, subtract
from ...ir.operations.timeline import replaced_at_this_step
from ..derivatives.forward import propagate
from .holding import Surface
from .normals import Normals, solved


def returned(surface: Surface, point: Node) -> Node:
    """y - J(y)ᵀλ, with the λ at which the constraints are 0."""
    normals, start = surface.normals, surface.normals.at(point)
    if surface.constraints.is_quadric:
        return subtract(point, start.combination(_root(normals, start)))
    for _ in range(surface.constraints.newton_steps):
        here = normals.at(point)
        point = subtract(point, start.combination(solved(here.gram(start), here.values)))
    return point


def _root(normals: Normals, start: Normals) -> Node:
    """The root of c - |n|² λ + nᵀ∇²c n λ² / 2 that is nearer to 0, in the form that does not cancel."""
    x, n = normals.point, normals.jacobian
    bent = replaced_at_this_step(propagate(topological_order([n]), {x: n}).get(n) or zeros(n.shape), {x: start.point})
    if bent is start.jacobian:
        # On a sphere. What cancels here is no more than the rounding of the constraint itself.
        return subtract(1, sqrt(subtract(1, divide(multiply(2, start.values), start.gram(start)))))
    per_square = divide(1, start.gram(start))
    twice_newtons, bend = multiply(multiply(2, start.values), per_square), multiply(start.slopes(bent), per_square)
    return divide(twice_newtons, add(1, sqrt(subtract(1, multiply(twice_newtons, bend)))))
