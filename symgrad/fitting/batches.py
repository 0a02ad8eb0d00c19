"""Where batches come from: the caller's iterable, or arrays that are shuffled and cut."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from ..interop.arguments import Signature
from ..interop.portable import as_keywords
from ..templates.support.interface.description import OWN_STEPS, PER_STEP, parsed_formula
from ..templates.support.interface.labels import HIDDEN_AXES, OF_EXAMPLES, Labels, require_agreement

#: A dict of inputs, and its share of the penalty.
Batch = tuple[Mapping[str, Any], float]
#: A trimmed batch's steps are rounded up to so many binary digits, since each new shape costs a plan.
_DIGITS_OF_STEPS = 3


def points_in(plan: Any, arrays: Mapping[str, Any]) -> int:
    """All the steps of a call on the loss's clock, or on the model's only one. With neither, its examples."""
    if not (clock := plan.model.loss_clock or (len(plan.steps_on) == 1 and next(iter(plan.steps_on)))):
        return plan.examples
    if (key := plan.lengths.get(clock)) is None:
        return plan.examples * plan.steps_on[clock]
    return int(arrays[key].sum()) * (1 if key in plan.batched else plan.examples)


class Batches:
    """An epoch has `count` batches, of which `position` have been trained on."""

    count: float
    position = 0
    labels: Sequence[Labels] = ()
    #: How the data is cut. A position means nothing in data that is cut another way.
    cut: list[Any]

    def rest_of_epoch(self) -> Iterator[Batch]:
        raise NotImplementedError

    def end_epoch(self) -> None:
        self.position = 0

    def place(self) -> dict[str, Any]:
        return {"cut": list(self.cut), "position": self.position}

    def resume(self, place: Mapping[str, Any]) -> None:
        self.position = place["position"] if place["cut"] == self.cut else 0


class GivenBatches(Batches):
    def __init__(self, batches: Iterable[Mapping[str, Any]], shared: Mapping[str, Any]) -> None:
        self.batches, self.shared = batches, shared
        self.count = len(batches) if isinstance(batches, Sized) else math.inf
        self.cut = ["batches", len(batches) if isinstance(batches, Sized) else None]

    def rest_of_epoch(self) -> Iterator[Batch]:
        # An iterator goes on from where it stands.
        skipped = 0 if isinstance(self.batches, Iterator) else self.position
        for batch in itertools.islice(self.batches, skipped, None):
            if not hasattr(batch, "keys"):
                raise TypeError(f"each of the batches must be a dict of inputs, and one is a {type(batch).__name__}")
            yield {**self.shared, **batch}, 1.0


class Minibatches(Batches):
    """The inputs are converted once. With no `size`, they are one batch."""

    def __init__(self, interface: Any, params: Any, inputs: Mapping[str, Any], size: int | None, seed: int) -> None:
        given = {**inputs, "training": True} if interface.model.has_dropout else dict(inputs)
        plan, arrays = interface.prepare("gradient", params, given, given.pop("wrt", None))
        if size is not None and plan.batch is None:
            raise ValueError("batch_size needs inputs with a batch axis, and none has one")
        passed_on = ("wrt", *Signature(interface.model).options)
        self.options = {name: given for name, given in inputs.items() if name in passed_on}
        # A part of the lengths may add up to the steps, so those are stated.
        self.options |= {"steps": plan.steps_option} if plan.end_to_end else {}
        self.arrays = {key: arrays[key] for key in plan.shapes if key not in interface.parameters}
        self.whole = as_keywords(self.arrays, self.options)
        self.plan, self.size, self.seed, self.labels = plan, size, seed, getattr(arrays, "labels", ())
        self.count, self.cut = 1 if size is None else math.ceil(plan.batch / size), ["arrays", plan.batch, size]
        self.series = {key: field for key in self.arrays if (field := plan.model.field_of(key)).per == PER_STEP}
        #: The clocks on which a batch ends with its longest example.
        self.trimmed = [clock for clock, key in plan.lengths.items() if key in plan.batched and _may_trim(plan, clock)]
        #: The state of the shuffling when this epoch began, and when the next one will.
        self.shuffling: Any = None
        self.next_shuffling: Any = None
        if size is not None:
            self.generator = np.random.default_rng(seed)
            self.shuffling = self.generator.bit_generator.state

    def rest_of_epoch(self) -> Iterator[Batch]:
        if self.size is None:
            yield from [(self.whole, 1.0)][self.position :]
            return
        order = self.generator.permutation(examples := self.plan.batch)
        self.next_shuffling = self.generator.bit_generator.state
        for start in range(self.position * self.size, examples, self.size):
            rows = order[start : start + self.size]
            yield self._batch_of(rows), len(rows) / examples

    def _batch_of(self, rows: np.ndarray) -> Mapping[str, Any]:
        plan, arrays, model = self.plan, self.arrays, self.plan.model
        if not self.trimmed:
            return as_keywords({key: arrays[key][rows] for key in plan.batched}, self.whole)
        steps, batch = dict(plan.steps_on), {}
        for clock in self.trimmed:
            steps[clock] = min(_rounded_up(int(arrays[plan.lengths[clock]][rows].max())), steps[clock])
        for key, array in arrays.items():
            if field := self.series.get(key):
                array = array[..., : steps[field.clock], *[slice(None)] * len(field.shape)]
            batch[key] = array[rows] if key in plan.batched else array
        return as_keywords(batch, self.options | {"steps": steps if model.has_several_clocks else steps[clock]})

    def end_epoch(self) -> None:
        self.position, self.shuffling = 0, self.next_shuffling

    def place(self) -> dict[str, Any]:
        return super().place() | {"seed": self.seed, "shuffling": self.shuffling}

    def resume(self, place: Mapping[str, Any]) -> None:
        """A seed that is new starts a new order, and so a new epoch."""
        if self.size is None or not place.get("shuffling"):
            super().resume(place)
        elif self.seed == place["seed"]:
            super().resume(place)
            self.shuffling = self.generator.bit_generator.state = place["shuffling"]


def _may_trim(plan: Any, clock: str) -> bool:
    """Not where the padded steps divide an SDE's duration, or set the shape of an input."""
    model = plan.model
    formulas = [length for key in plan.shapes for length in model.field_of(key).shape]
    is_read = any(OWN_STEPS + clock in parsed_formula(formula).co_names for formula in formulas)
    return not is_read and not (model.has_duration and clock == "time")


def _rounded_up(steps: int) -> int:
    unit = 1 << max(steps.bit_length() - _DIGITS_OF_STEPS, 0)
    return max(-(-steps // unit) * unit, 1)


class LabelsSeen:
    """A batch must have the parameters' columns and the first batch's, and to carry state its examples too."""

    def __init__(self, of_parameters: Sequence[Labels], carry_state: bool) -> None:
        self.of_parameters, self.carry_state = of_parameters, carry_state
        self.first: dict[tuple[str, int], Labels] = {}

    def check_columns(self, labelled: Sequence[Labels]) -> None:
        self.check([own for own in labelled if own.axis not in HIDDEN_AXES])

    def check(self, labelled: Sequence[Labels]) -> None:
        if self.of_parameters:
            require_agreement([*self.of_parameters, *(own for own in labelled if own.axis not in HIDDEN_AXES)])
        for own in labelled:
            is_carried = self.carry_state and own.axis == OF_EXAMPLES
            if is_carried or (own.axis not in HIDDEN_AXES and own.are_names):
                own = own._replace(example=None)
                first = self.first.setdefault((own.key, own.number), own._replace(word=f"first batch's {own.word}"))
                require_agreement([first, own])
