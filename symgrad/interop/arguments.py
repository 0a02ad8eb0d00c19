"""A generated module and the arguments of a call, as all the adapters see them: a flat dict of arrays, and options.

An array's key is the name of a parameter or an input, "lengths", "start:<state>" or "noise:<draw>".
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ..codegen.files import fingerprint_of, module_name
from .portable import GROUPS, Arrays


def interface_of(module: Any) -> Any:
    if not hasattr(module, "INTERFACE"):
        raise TypeError(f"an adapter takes a generated module, such as sg.compile(Model), and got {module!r}")
    return module.INTERFACE


def source_of(module: ModuleType) -> tuple[str, str]:
    """The module's text, and a name for it that no other text has."""
    text = getattr(module, "__source__", None) or Path(str(module.__file__)).read_text(encoding="utf-8")
    if module.DESCRIPTION.fingerprint not in text:
        raise RuntimeError(f"{module.__file__} has been generated again since it was imported: import it again")
    return text, f"{module_name(module.DESCRIPTION.name)}_{fingerprint_of(text)}"


class Signature:
    """What a model's calls may hold. It is plain data, which `torch.compile` can trace through."""

    def __init__(self, model: Any) -> None:
        self.name, self.parameters = model.name, model.named("param")
        self.inputs, self.series = model.named("data", "series"), model.named("series")
        self.states = model.named("state") + ("time",) * model.has_time
        self.draws = model.named("noise")
        self.options = ("steps", "threads") + ("duration",) * model.has_duration + ("samples", "seed") * model.is_random
        self.keywords = (*self.inputs, *self.options, "lengths", *GROUPS.values())
        self.grouped = tuple(f"start:{name}" for name in self.states) + self.draws
        self.real = (
            *self.parameters,
            *(name for name in self.inputs if not model.fields[name].index),
            *(f"start:{name}" for name in model.named("state")),
        )

    def split(self, params: Any, inputs: dict[str, Any]) -> tuple[Arrays, dict[str, Any]]:
        """The arrays, as they were given, and the options."""
        arrays: Arrays = {}
        options: dict[str, Any] = {}
        is_dict = hasattr(params, "keys")
        for name in self.parameters:
            if not is_dict or name not in params:
                came = f"has {list(params)}" if is_dict else f"is a {type(params).__name__}"
                raise TypeError(f"params must be a dict that holds {name}, and it {came}")
            arrays[name] = params[name]
        for name, given in inputs.items():
            if name in self.inputs:
                arrays[name] = given
            elif name not in self.keywords:
                expected = ", ".join(self.inputs) or "none"
                raise TypeError(f"{name} is not an input or an option here; {self.name}'s inputs are: {expected}")
            elif given is not None and name in (*self.options, "lengths"):
                (options if name in self.options else arrays)[name] = given
        for role, option in GROUPS.items():
            if inputs.get(option) is not None:
                arrays.update(self._group(role, option, inputs[option]))
        return arrays, options

    def _group(self, role: str, option: str, given: Any) -> Arrays:
        known = [key[len(role) + 1 :] for key in self.grouped if key.startswith(f"{role}:")]
        if not isinstance(given, Mapping):
            raise TypeError(f"{option} must be a dict with keys among {known}, and is a {type(given).__name__}")
        for name in given:
            if name not in known:
                raise ValueError(f"{option} has the key {name!r}, and {self.name} has only {known}")
        return {f"{role}:{name}": array for name, array in given.items()}

    def takes_steps_from_lengths(self, keys: Iterable[str], options: Mapping[str, Any]) -> bool:
        return "lengths" in keys and "steps" not in options and not any(name in keys for name in self.series)


def plan_from_shapes(
    interface: Any, job: str, shapes: Mapping[str, tuple[int, ...]], options: Mapping[str, Any], wrt: Any = None
) -> Any:
    """The module's plan for arrays whose values are not at hand."""
    blanks = {key: np.broadcast_to(0, shape) for key, shape in shapes.items()}
    return interface.plan(job, blanks, wrt, options.get("steps"), options.get("samples"), options.get("threads"))
