"""The conditions in the support code that are the same in every call of a module."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_FIELDS = (
    "has_differences",
    "has_dropout",
    "has_duration",
    "has_matrices",
    "has_pools",
    "common_rounds",
    "has_pooled_scores",
    "has_mesh",
    "is_adaptive",
    "has_pooled_hvp",
    "has_teams",
    "is_random",
    "watches",
    "counters",
    "limits",
    "has_several_clocks",
    "stacked_clocks",
)


def invariants(description: Mapping[str, Any]) -> dict[str, bool]:
    """The truth of attributes, by their last two words. `description` is what the module's templates are given."""
    has_time, is_random, layouts = description["model"].has_time, description["is_random"], description["layouts"]
    inputs = [key for entry_point in description["entry_points"].values() for key in entry_point["inputs"]]
    known = {f"model.{field}": bool(description[field]) for field in _FIELDS}
    known |= {"model.has_time": has_time}
    if not (layouts and description["has_pools"]):
        known |= {"entry_point.costs": bool(layouts)}
    if not any(entry_point["has_phases"] for entry_point in description["entry_points"].values()):
        known |= dict.fromkeys(["plan.phase", "variant.phase", "entry_point.has_phases"], False)
    if not has_time:
        known |= {"variant.ragged": False, "variant.checkpointed": False}
    if not description["has_several_clocks"]:
        known |= {"variant.unsorted": False}
    if not description["stacked_clocks"]:
        known |= {"self.row_matrices": False, "span.has_own_lengths": False}
    if not description["has_teams"]:
        known |= {"variant.team": False}
    if is_random or not description["has_rule"]:
        known |= dict.fromkeys(["plan.is_sampled", "launch.is_sampled", "variant.sampled"], is_random)
    if not any(key.startswith("baseline:") for key in inputs):
        known |= {"plan.has_baselines": False}
    if not any("uniform=True" in field for key, field in description["fields"].items() if key.startswith("noise:")):
        known |= {"noise_field.uniform": False}
    if ("wide" in layouts) != ("lanes" in layouts):
        known |= {"kernel.lanes_are_points": "lanes" in layouts}
    return known
