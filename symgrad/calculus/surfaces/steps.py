"""Completes a scheme's step for the states that are held on surfaces."""

from __future__ import annotations

import dataclasses

from ...ir import topological_order
from ..diffusions.path_checks import Check
from ..diffusions.systems import System, VectorField
from .checks import surface_checks
from .holding import STEP
from .returns import returned


def held_on_surfaces(system: System, leaving: VectorField) -> tuple[System, VectorField, dict[str, Check]]:
    """The checks keep paths from the poles of a projection or a return, as they do from those of a metric."""
    leaving, checks, guarded = dict(leaving), dict[str, Check](), set(system.charted)
    for surface in system.surfaces:
        normals, stepped = surface.normals, leaving[x := surface.normals.point]
        leaving[x] = returned(surface, stepped)
        checks.update(surface_checks(system, normals, stepped, leaving[x]))
        guarded.update(topological_order([leaving[x]], known=set(topological_order([stepped]))))
        gram = normals.gram(normals)
        guarded.update(x for x in topological_order([stepped]) if gram in x.operands)
    claims = [*system.claims, STEP] if system.surfaces else system.claims
    return dataclasses.replace(system, charted=guarded, claims=claims), leaving, checks
