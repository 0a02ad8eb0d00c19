"""A generated module and the arguments of a call, as all the adapters see them: a flat dict of arrays, and options.

An array's key is the name of a parameter or an input, "lengths", "start:<state>" or "noise:<draw>". With several
clocks, each has its own array "lengths:<clock>" and option "steps:<clock>".
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ..codegen.files import fingerprint_of, module_name
from ..templates.support.interface.arguments import by_key, draw_names, state_names
from ..templates.support.interface.clocks import by_clock, clocks_shown, lengths_keys
from ..templates.support.interface.description import TIME_KEYS
from ..templates.support.interface.times import needs_mesh
from .portable import GROUPS, Arrays, as_keywords


def interface_of(module: Any) -> Any:
    if not hasattr(module, "INTERFACE"):
        raise TypeError(f"an adapter takes a generated module, such as sg.compile(Model), and got {module!r}")
    if "jobs" in module.Description._fields:
        # A pickle of format 1 holds its module, which has these names for the entry points.
        module.Description.entry_points, module.Plan.entry_point = module.Description.jobs, property(attrgetter("job"))
    if "clocks" not in module.Description._fields:
        # A stored module may be from when there was only the default clock.
        module.Description.clocks = property(lambda model: ("time",) if model.has_time else ())
        module.Description.has_several_clocks, module.Description.stacked_clocks, module.Field.clock = False, (), "time"
        module.Plan.steps_on = property(lambda plan: dict.fromkeys(plan.model.clocks, plan.steps))
    return module.INTERFACE


def current_interface_of(module: Any, user: str) -> Any:
    """For what relies on fields that a module from 0.1.0 lacks."""
    if not hasattr(module, "INTERFACE"):
        raise TypeError(f"{user} takes a generated module, such as sg.compile(Model), and got {module!r}")
    if "products" not in module.Description._fields:
        raise TypeError(f"{module.__name__} is from an older symgrad: generate it again to use it with {user}")
    return module.INTERFACE


def module_for(module: Any, inputs: Mapping[str, Any]) -> Any:
    """The module that takes a call with these inputs: this one, or its twin for any times."""
    interface = module.INTERFACE
    if interface.model.has_duration and not getattr(interface.model, "has_mesh", True) and needs_mesh(inputs):
        interface.for_times(inputs)
        return interface.for_any_times()
    return module


def integer_results(model: Any) -> tuple[str, ...]:
    """The keys of the outputs and the final states that are int64, among others. An older module has none."""
    return getattr(model.entry_points["forward"], "integers", ())


def source_of(module: ModuleType) -> tuple[str, str]:
    """The module's text, and a name for it that no other text has."""
    text = getattr(module, "__source__", None) or Path(str(module.__file__)).read_text(encoding="utf-8")
    if module.DESCRIPTION.fingerprint not in text:
        raise RuntimeError(f"{module.__file__} has been generated again since it was imported: import it again")
    return text, f"{module_name(module.DESCRIPTION.name)}_{fingerprint_of(text)}"


class Signature:
    """What a model's calls may hold. It is plain data, which `torch.compile` can trace through."""

    def __init__(self, model: Any) -> None:
        self.model, self.name, self.parameters = model, model.name, model.named("param")
        self.inputs, self.lengths = model.named("data", "series"), lengths_keys(model)
        #: The name of the option that has each clock's steps.
        self.steps = {clock: key.replace("lengths", "steps", 1) for clock, key in self.lengths.items()}
        self.states = tuple(state_names(model))
        self.draws = model.named("noise")
        self.options: tuple[str, ...] = ("steps", "threads")
        if model.has_duration:
            self.options += ("duration", "substeps", "tolerance") if hasattr(model, "has_mesh") else ("duration",)
        #: The arrays that say when the steps are. One duration for all examples is an option.
        self.times = TIME_KEYS if getattr(model, "has_mesh", False) else ()
        if model.is_random:
            self.options += ("samples", "seed") if "sampler" in self.inputs else ("samples", "seed", "sampler")
        #: An older module has none.
        self.has_dropout = getattr(model, "has_dropout", False)
        if self.has_dropout:
            self.options += ("training",) if model.is_random else ("training", "seed")
        self.keywords = (*self.inputs, *self.options, *GROUPS.values(), *(["times"] if model.has_duration else []))
        self.groups = {"start": self.states, "noise": tuple(draw_names(model))}
        #: An older module has none.
        self.spellings = {name: name for name in getattr(model, "other_spellings", ())}
        self.real = (
            *self.parameters,
            *(name for name in self.inputs if not model.fields[name].index),
            *(f"start:{name}" for name in model.named("state") if not model.fields[name].index),
        )

    def split(self, params: Any, inputs: dict[str, Any]) -> tuple[Arrays, dict[str, Any]]:
        """The arrays, as they were given, and the options."""
        options = {name: inputs[name] for name in self.options if inputs.get(name) is not None}
        if "steps" in options and (len(self.steps) > 1 or isinstance(options["steps"], Mapping)):
            steps = options.pop("steps")
            steps = steps if self._are_clocks(steps) else by_clock(self.model, "steps", steps)
            options.update({self.steps[clock]: count for clock, count in steps.items()})
        times = {key: inputs[key] for key in self.times if needs_mesh({key: inputs.get(key)})}
        options = {name: given for name, given in options.items() if name not in times} if times else options
        arrays = self._plainly_named(params, inputs)
        if arrays is None:
            named = {name: given for name, given in inputs.items() if name in self.inputs or name not in self.keywords}
            arrays = by_key(self.model, params, named, inputs.get("lengths"), inputs.get("state"), inputs.get("noise"))
        arrays.update(times)
        return arrays, options

    def _are_clocks(self, given: Any) -> bool:
        """Whether it is a dict by clock that needs no closer look."""
        return isinstance(given, dict) and all(name in self.lengths and own is not None for name, own in given.items())

    def _plainly_named(self, params: Any, inputs: dict[str, Any]) -> Arrays | None:
        """None if a name is missing, unknown or spelled otherwise."""
        if not hasattr(params, "keys"):
            return None if self.parameters else self._plainly_named({}, inputs)
        arrays: Arrays = {}
        for name in self.parameters:
            if name not in params:
                return None
            arrays[name] = params[name]
        if len(params) > len(arrays) and not all(str(name).isascii() for name in params.keys()):  # noqa: SIM118
            return None
        for name, given in inputs.items():
            if name not in self.keywords:
                return None
            if name in self.inputs:
                arrays[name] = given
        if self._are_clocks(lengths := inputs.get("lengths")):
            arrays.update({self.lengths[clock]: own for clock, own in lengths.items()})  # type: ignore[union-attr]
        elif lengths is not None:
            if len(self.lengths) != 1 or isinstance(lengths, Mapping):
                return None
            arrays["lengths"] = lengths
        for role, option in GROUPS.items():
            if role in self.groups and (group := inputs.get(option)) is not None:
                if not isinstance(group, Mapping) or not all(name in self.groups[role] for name in group):
                    return None
                arrays.update({f"{role}:{name}": array for name, array in group.items()})
        return arrays

    def clocks_from_lengths(self, keys: Collection[str], options: Mapping[str, Any]) -> list[str]:
        """Those whose steps nothing but their lengths gives."""
        open_clocks = [c for c, key in self.lengths.items() if key in keys and self.steps[c] not in options]
        return [clock for clock in open_clocks if clock not in clocks_shown(self.model, keys)]


def steps_in(options: Mapping[str, Any]) -> Any:
    """What the module takes for `steps=`."""
    return as_keywords({}, options).get("steps")


def plan_from_shapes(
    interface: Any, entry_point: str, shapes: Mapping[str, tuple[int, ...]], options: Mapping[str, Any], wrt: Any = None
) -> Any:
    """The module's plan for arrays whose values are not at hand."""
    blanks = {key: np.broadcast_to(0, shape) for key, shape in shapes.items()}
    return interface.plan(entry_point, blanks, wrt, steps_in(options), options.get("samples"), options.get("threads"))
