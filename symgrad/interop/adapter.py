"""What `to_torch` and `to_jax` return."""

from __future__ import annotations

import abc
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from ..codegen.files import load_text
from ..templates.support.interface.arguments import Framework, converted
from ..templates.support.interface.conversion import as_count, as_duration, as_training
from ..templates.support.interface.samplers import as_sampler
from ..templates.support.interface.spelling import as_typed
from ..templates.support.interface.times import as_tolerance, require_one_span
from .arguments import Signature, interface_of, module_for, source_of, steps_in
from .calls import INTERFACES, WORD, Call


class Adapter(abc.ABC):
    """A generated module as a differentiable function. Inputs and options are those of the module's `forward`."""

    #: The framework's array type and functions.
    framework: Framework
    #: The adapter for any times, if the module takes only even steps.
    twin: Adapter | None = None

    def __init__(self, module: ModuleType) -> None:
        model = interface_of(module).model
        INTERFACES[model.fingerprint] = module.INTERFACE
        self.module, self.fingerprint, self.signature = module, model.fingerprint, Signature(model)
        self.has_loss = "loss" in model.entry_points["forward"].sums
        self.outputs = tuple(f"output:{name}" for name in model.named("output"))

    def __call__(self, params: Any, /, **inputs: Any) -> dict[str, Any]:
        """A dict of "loss" and the outputs. It lacks "loss" if inputs that only the loss needs are left out."""
        return self._values(params, inputs, self.outputs)[0]

    def loss(self, params: Any, /, **inputs: Any) -> Any:
        """The loss alone, whose gradient comes from the same pass."""
        return self._values(params, inputs, (), needs_loss=True)[0]["loss"]

    def with_state(self, params: Any, /, **inputs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The dict, and the final state to pass as the next `state=`. A gradient that reaches that state raises."""
        return self._values(params, inputs, self.outputs + tuple(f"final:{name}" for name in self.signature.states))

    def _values(
        self, params: Any, inputs: dict[str, Any], wanted: tuple[str, ...], needs_loss: bool = False
    ) -> tuple[Any, Any]:
        if "duration" in self.signature.options and (module := module_for(self.module, inputs)) is not self.module:
            self.twin = self.twin or type(self)(module)
            return self.twin._values(params, inputs, wanted, needs_loss)
        arrays, options = self.signature.split(params, inputs)
        gives_loss = self.has_loss and not [name for name in self.signature.inputs if name not in arrays]
        if needs_loss and not gives_loss:
            needed = f"needs the inputs {', '.join(self.signature.inputs)} for its" if self.has_loss else "has no"
            raise TypeError(f"{self.signature.name} {needed} loss")
        spellings = {**self.signature.spellings, **getattr(arrays, "spellings", {})}
        if not self._are_ready(arrays.values()):
            arrays = self._converted(arrays, steps_in(options))
        operands = {key: self._operand(key, given) for key, given in arrays.items()}
        if self.signature.has_dropout:
            options["training"] = as_training(self.signature.name, self._training(options.get("training"), params))
        seed, is_dropping = options.pop("seed", None), options.get("training", False)
        if self.signature.draws or is_dropping:
            # The seed is settled once, so that the backward pass makes the same draws.
            operands["seed"] = self._seed(seed, not is_dropping and all(key in arrays for key in self.signature.draws))
        if "duration" in options or ("duration" in self.signature.options and not self.signature.times):
            options["duration"] = as_duration(options.get("duration"))
        elif self.signature.times:
            require_one_span(self.signature.model, dict(arrays))
        if "tolerance" in options:
            options["tolerance"] = as_tolerance(self.signature.model, options["tolerance"])
        if "sampler" in options:
            options["sampler"] = as_sampler(options["sampler"])
        fixed = tuple(
            [
                (name, v if name in ("duration", "tolerance", "training", "sampler") else _count(name, v))
                for name, v in options.items()
            ]
        )
        results = ("loss", *wanted) if gives_loss else wanted
        call = Call(self.fingerprint, tuple(operands), fixed, results)
        values: dict[str, Any] = {}
        state: dict[str, Any] = {}
        for key, value in zip(results, self._apply(call, list(operands.values())), strict=False):
            (state if key.startswith("final:") else values)[key.split(":")[-1]] = value
        return (as_typed(values, spellings), as_typed(state, spellings)) if spellings else (values, state)

    def _are_ready(self, arrays: Iterable[Any]) -> bool:
        """Whether the module can be left to convert them when it runs."""
        return all(isinstance(array, self.framework.array_type) for array in arrays)

    def _converted(self, arrays: dict[str, Any], steps: Any) -> dict[str, Any]:
        return converted(self.signature.model, arrays, steps, framework=self.framework)

    @abc.abstractmethod
    def _operand(self, key: str, given: Any) -> Any:
        """The framework's array. It is converted only where that is exact, so that the module sees what it rounds."""

    @abc.abstractmethod
    def _training(self, given: Any, params: Any) -> Any:
        """What stands for `training=`, which may not have been given."""

    @abc.abstractmethod
    def _seed(self, given: Any, has_all_noise: bool) -> Any:
        """The framework's array of two 32-bit words."""

    @abc.abstractmethod
    def _apply(self, call: Call, operands: list[Any]) -> Any:
        """A sequence that starts with the call's results."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.signature.name}>"

    # A network that holds an adapter can be copied and saved, although a Python module cannot.
    def __deepcopy__(self, memo: Any) -> Adapter:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (type(self), *source_of(self.module))


def _restored(kind: type[Adapter], text: str, name: str) -> Adapter:
    return kind(load_text(text, name.rpartition("_")[0]))


def _count(name: str, given: Any) -> int:
    return given if type(given) is int else as_count(name, given, 0)


def seed_words(seed: Any) -> list[int]:
    seed = _count("seed", seed)
    if not 0 <= seed < WORD**2:
        raise ValueError(f"seed must be at least 0 and below 2**64, and got {seed}")
    return [seed // WORD, seed % WORD]
