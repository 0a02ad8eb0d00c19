"""Completes a scheme's step for the states that are held on surfaces."""

from __future__ import annotations

import dataclasses

from ...ir import Node, topological_order
from ...ir.operations import is_stratonovich
from ...ir.operations.elementwise import add, subtract
from ..diffusions.path_checks import Check
from ..diffusions.systems import System, VectorField
from .checks import surface_checks
from .holding import STEP
from .returns import returned


def on_its_surface(system: System, x: Node, stepped: Node) -> Node:
    """Where a step of any state ends."""
    return next((returned(own, stepped) for own in system.surfaces if own.normals.point is x), stepped)


def held_on_surfaces(system: System, leaving: VectorField) -> tuple[System, VectorField, dict[str, Check]]:
    """The checks keep paths from the poles of a projection or a return, as they do from those of a metric."""
    leaving, checks, guarded = dict(leaving), dict[str, Check](), set(system.charted)
    is_corrected = any(is_stratonovich(w) or system.model.options["scheme"] != "euler" for w in system.wieners)
    for surface in system.surfaces:
        normals, stepped = surface.normals, leaving[x := surface.normals.point]
        if is_corrected:
            # The return brings the normal part of a correction, and is judged against the tangent part alone.
            stepped = add(x, normals.tangent_part(subtract(stepped, x)))
        leaving[x] = returned(surface, stepped)
        checks.update(surface_checks(system, normals, stepped, leaving[x]))
        guarded.update(topological_order([leaving[x]], known=set(topological_order([stepped]))))
        gram = normals.gram(normals)
        guarded.update(x for x in topological_order([stepped]) if gram in x.operands)
    claims = [*system.claims, STEP] if system.surfaces else system.claims
    return dataclasses.replace(system, charted=guarded, claims=claims), leaving, checks
