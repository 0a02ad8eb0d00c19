"""Runs a generated module against evaluations of its model that share no code with it.

`checker` compares each public function entry by entry, with what the module would choose given instead. `routes` does
so for larger calls in each layout, with threads and with checkpoints. `means` and `draws` leave the module to its own
random numbers.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from ..calculus.constraints import model_of_constraints
from ..generation import complete_module, settled
from ..ir import Specification
from ..language.model import Model
from ..pipeline import verified_entry_points
from ..templates.support.interface.progress import showing_progress
from .checker import CASES, Case, Checker, compare, compared
from .curvature import compare_curvature
from .draws import compare_draws, compare_masks, compare_uniforms
from .means import compare_means
from .products import compare_products
from .report import Comparison, Report
from .routes import compare_routes, private_copy

__all__ = ["CASES", "Case", "Checker", "Comparison", "Report", "check", "compare"]


def check(
    model: type[Model],
    backend: str | None = None,
    dtype: Any = None,
    sizes: Mapping[str, int] | None = None,
    products: str | None = None,
) -> Report:
    """Generate the model's module, and compare what it returns with what the model means."""
    specification, backend, dtype = settled(model, backend, dtype, sizes, products)
    with showing_progress(f"checking {specification.name}"):
        return _report(complete_module(model, backend, dtype, sizes, "full"), specification, backend, dtype)


def _report(module: ModuleType, specification: Specification, backend: str, dtype: str) -> Report:
    derived, _ = verified_entry_points(specification, is_complete=True)
    checker = Checker(specification, dtype, derived=derived)
    comparisons = compare(module, checker) + compare_routes(module, checker, backend)
    comparisons += compare_means(module, specification, checker.reference)
    comparisons += compare_curvature(module, derived, dtype)
    noises = [module.DESCRIPTION.fields[key] for key in module.DESCRIPTION.named("noise")]
    if any(not noise.uniform for noise in noises):
        comparisons += compare_draws(backend, dtype)
    if any(noise.uniform for noise in noises):
        comparisons += compare_uniforms(backend, dtype)
    if specification.has_dropout:
        comparisons += compare_masks(backend, dtype)
    if specification.options["products"] == "bfloat16" and backend == "numba":
        comparisons += compare_products()
    if specification.relations.results:
        comparisons += _compare_constraints(module, specification, dtype)
    return Report(f"{specification.name} ({backend}, {dtype}) against an independent evaluation", comparisons)


def _compare_constraints(module: ModuleType, specification: Specification, dtype: str) -> list[Comparison]:
    """They are the module's second model, which a copy's functions are pointed at."""
    copy = private_copy(module, {})
    vars(copy).update(INTERFACE=copy.CONSTRAINTS, DESCRIPTION=copy.OF_CONSTRAINTS)
    derived, _ = verified_entry_points(second := model_of_constraints(specification), is_complete=True)
    calls = Checker(second, dtype, [Case((0,))], derived=derived).calls
    wanted = (
        call for call in calls if call.name.startswith(("forward", "hessian", "jacobian")) and "loss" not in call.name
    )
    return [compared(call._replace(name=f"constraints: {call.name}"), copy) for call in wanted]
