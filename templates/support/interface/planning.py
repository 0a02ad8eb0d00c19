"""All that follows from the shapes and options of a call. It is worked out once and then reused."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np

from ..layouts.costs import fastest_layout, layout_costs
from ..layouts.variants import ACROSS_DIRECTIONS, BYTES_OF_DIRECTIONS, Window
from ..threads.machine import MODEST_BYTES, default_threads, require_memory
from .clocks import lengths_keys
from .conversion import INDEX_TYPE, as_count
from .counting import require_exact_counters, require_limits
from .description import (
    BACKWARD,
    FORWARD,
    OWN_STEPS,
    PER_CALL,
    PER_STEP,
    WHOLE,
    WITHOUT_LOSS,
    Description,
    formula_value,
)
from .extents import Extents
from .ragged import end_to_end
from .spelling import known_as

#: A kernel counts its bytes in 64 bits. A row that computes this many numbers would take a week.
MOST_NUMBERS_IN_A_ROW = 2**50
#: Draws are counted by row in 48 bits.
MOST_ROWS = 2**48
#: The roles of the inputs that a module makes for itself, by the axes that they have.
MADE_FOR_EXAMPLES, MADE_FOR_SAMPLES = ("baseline", "pool", "shares", "others"), ("rule", "shares", "others")


class Plan(Extents):
    """`shapes` has the shape of each array given, under its kernel key, and the lengths if there are any.

    `strides` has each array's distance between examples and between samples, which is 0 for an axis that it lacks.
    """

    phase = WHOLE
    #: Whether its steps are the substeps of a call, and then the results that have a value for each.
    is_on_mesh, of_each_step = False, list[str]()

    def __init__(
        self,
        model: Description,
        entry_point: str,
        shapes: dict[str, tuple[int, ...]],
        wrt: tuple[str, ...],
        steps: Any,
        samples: Any,
        threads: Any,
        of: tuple[str, ...] = (),
    ) -> None:
        #: The keys of the tangents that are wanted.
        self.of = of
        #: The names that results must know by other spellings too, each with the key that it has there.
        self.spellings = {name: name for name in model.other_spellings}
        self.spellings |= {name: typed for typed in wrt if (name := known_as(typed, model.fields)) != typed}
        wrt = tuple(known_as(typed, model.fields) for typed in wrt)
        self.wrt = wrt
        self.dtype = np.dtype(model.dtype)
        self.threads = default_threads() if threads is None else as_count("threads", threads, 1)
        if entry_point == "gradient" and "tangent" in model.entry_points and set(wrt) <= set(model.named("param")):
            entry_point = "tangent"
        self.entry_name = entry_point.removesuffix(WITHOUT_LOSS)
        self.entry_point = model.entry_points.get(entry_point) or model.entry_points[self.entry_name]
        self.has_inputs = set(model.named("data", "series")) <= set(shapes)
        self.has_loss = "loss" in self.entry_point.sums and self.has_inputs
        if entry_point == "forward" and not self.has_loss:
            self.entry_point = model.entry_points.get(entry_point + WITHOUT_LOSS, self.entry_point)

        self.is_sampled = model.is_random or any(key.startswith("rule:") for key in self.entry_point.inputs)

        super().__init__(model, shapes, steps, samples)
        #: The clocks that have lengths, with their keys.
        self.lengths = {clock: key for clock, key in lengths_keys(model).items() if key in shapes}
        #: The keys of the times that the call resumes from.
        self.resumed = tuple(key for clock in model.clocks if (key := f"start:{clock}") in shapes)
        #: Whether every example takes all the steps, and there are some.
        self.is_whole = not self.lengths and all(self.steps_on.values())
        self.kernel_sizes = [self.sizes[name] for name in model.sizes]
        if model.stacked_clocks:
            self.kernel_sizes += [self.steps_on[clock] for clock in model.stacked_clocks]
        if model.has_several_clocks or model.stacked_clocks:
            # Costs weigh each clock by its share of the steps.
            self.sizes |= {OWN_STEPS + clock: count for clock, count in self.steps_on.items()}
            self.sizes["__steps"] = max(self.steps, 1)
        if model.counters:
            require_exact_counters(self)
        if model.limits:
            require_limits(self)
        self.end_to_end = end_to_end(self, self.steps_given) if model.has_time else {}
        self.examples = 1 if self.batch is None else self.batch
        #: A gradient leaves out final states that have a sample axis, until it is asked for them.
        self.has_state = self.entry_name == "forward" or not (model.is_random and model.has_time)
        #: Those of the call, of which a round may take a window.
        self.all_samples = self.samples
        self._lay_out()

    def _lay_out(self) -> None:
        """All that depends on the entry point's kernels, or on the number of samples."""
        model, shapes, wrt = self.model, self.shapes, self.wrt
        self.rows = self.examples * self.samples
        if self.rows > MOST_ROWS:
            raise ValueError(f"samples times examples must be at most 2**48, and is {self.rows}")
        #: All the samples, with the seed left open, and their number as NumPy divides by it fastest.
        self.window = np.array(Window(self.samples, 0, 0, self.samples, 0))
        self.divisor = np.array(self.samples, self.dtype)
        self.has_baselines = any(key.startswith("baseline:") for key in self.entry_point.inputs)
        self.indices = {
            key: int(formula_value(bound, self.sizes)) for key in shapes if (bound := model.field_of(key).index)
        }
        self.strides: dict[str, tuple[int, int]] = {}
        sampled = [] if self.has_state else [name for name in model.named("state") if model.fields[name].sampled]
        self.state_bytes = (
            self.rows * self.dtype.itemsize * sum(math.prod(model.shape_of(x, self.sizes)) for x in sampled)
        )
        self._lay_out_sums()
        self._lay_out_results()
        #: Whether a call's arguments and results are so large that it must first see if there is the memory.
        self.is_large = self.result_bytes + 8 * sum(map(math.prod, shapes.values())) > MODEST_BYTES
        if self.steps > (
            most := MOST_NUMBERS_IN_A_ROW // max(formula_value(self.entry_point.footprint, self.sizes), 1)
        ):
            raise ValueError(f"steps must be at most {most} for {model.name} at these sizes, and is {self.steps}")
        self._lay_out_inputs()
        #: For each gradient: its name, its key and, if it is among the sums, its index there and a matrix's shape.
        self.gradients = [(name, f"grad:{name}", *self._place_in_sums(f"grad:{name}")) for name in wrt]
        #: Where each parameter in `wrt` lies in one flat vector of them, and its shape.
        self.places: dict[str, tuple[slice, tuple[int, ...]]] = {}
        self.columns = 0
        for name in dict.fromkeys(name for name in wrt if model.fields[name].role == "param"):
            shape = model.shape_of(name, self.sizes)
            self.places[name] = slice(self.columns, self.columns + math.prod(shape)), shape
            self.columns += math.prod(shape)
        self.work = float(formula_value(self.entry_point.work, self.sizes))
        self.costs = layout_costs(self) if self.entry_point.costs else {}
        self.across = fastest_layout(self) if self.entry_point.costs else ""
        #: The columns of a matrix that one run gives. Its directions, sums and results have that as their last axis.
        self.directions = BYTES_OF_DIRECTIONS // self.dtype.itemsize if self.across == ACROSS_DIRECTIONS else 1
        if self.directions > 1:
            self._lay_out_directions()
        self.checks = [
            (self.sums[key][0].start * self.directions, text)
            for key, text in model.checks.items()
            if key in self.sums and (self.has_inputs or not key.startswith("check:loss"))
            # One that ends in a name bears on the gradient for that alone.
            if set(key.split(":")[2:]) <= set(wrt)
        ]
        #: What the engine has worked out for this plan, and the plans of other entry points on the same arguments.
        self.launches: dict[Any, Any] = {}
        self.others: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"launches": {}, "others": {}}

    def for_entry_point(self, entry_point: str, of: tuple[str, ...] = ()) -> Plan:
        if (key := (entry_point, of)) not in self.others:
            self.others[key] = Plan(
                self.model, entry_point, self.shapes, self.wrt, self.steps_option, self.samples, self.threads, of
            )
        return self.others[key]

    def with_samples(self, samples: int, name: str = "") -> Plan:
        """The same call on so many samples, or its round of that name."""
        if (key := (name, samples)) not in self.others:
            twin = copy.copy(self)
            twin.entry_point = self.model.entry_points[name] if name else self.entry_point
            twin.samples, twin.by_sample = samples, set(self.by_sample)
            twin._lay_out()
            self.others[key] = twin
        return self.others[key]

    def common_round(self, name: str, is_for_all: bool) -> Plan:
        """One of the model's `common_rounds`, for all examples or for one."""
        twin = copy.copy(self)
        twin.entry_name, twin.entry_point, twin.by_sample = name, self.model.entry_points[name], set()
        twin.batch, twin.examples = (self.batch, self.examples) if is_for_all else (None, 1)
        twin._lay_out()
        return twin

    def with_state(self) -> Plan:
        """The same call, with the final states among its results."""
        if self.model.is_random and not self.has_state:
            if "with state" not in self.others:
                twin = copy.copy(self)
                twin.has_state, twin.strides, twin.by_sample = True, dict(self.strides), set(self.by_sample)
                twin._lay_out_results()
                self.others["with state"] = twin
            return self.others["with state"]
        return self

    def forward_phase(self) -> Plan | None:
        """For a plan of `forward`: one with the same results that also fills a tape, if the model has that."""
        if "forward phase" not in self.others:
            is_lean = self.entry_point is not self.model.entry_points["forward"]
            entry_point = self.model.entry_points.get(name := "pullback" + WITHOUT_LOSS * is_lean)
            if entry_point and entry_point.has_phases:
                whole, twin, own = self.for_entry_point(name), copy.copy(self), self.entry_point
                twin.entry_point = entry_point._replace(sums=own.sums, results=own.results, added=own.added)
                twin.phase, twin.strides = FORWARD, dict(self.strides)
                # Both phases must take the same layout, and share out the rows alike.
                twin.across, twin.costs, twin.dense_length = whole.across, whole.costs, whole.dense_length
                twin._lay_out_inputs()
                self.others["forward phase"] = twin
        return self.others.get("forward phase")

    def backward_phase(self) -> Plan:
        """For a plan of a pullback: one that reads the tape, and leaves out the checks that `forward` has made."""
        if "backward phase" not in self.others:
            twin, made = copy.copy(self), self.model.entry_points["forward"].sums
            places = {place.start for key, (place, _) in self.sums.items() if key in made}
            twin.phase, twin.checks = BACKWARD, [check for check in self.checks if check[0] not in places]
            self.others["backward phase"] = twin
        return self.others["backward phase"]

    def lay_out_arrays(self) -> None:
        """Again, for a copy whose steps have changed."""
        self._lay_out_results()
        self._lay_out_inputs()
        if self.directions > 1:
            self._lay_out_directions()

    def dtype_of(self, key: str) -> np.dtype:
        return INDEX_TYPE if key in self.entry_point.integers else self.dtype

    def row_shape(self, key: str, per: str) -> tuple[int, ...]:
        steps = (self.steps_on[self.model.field_of(key).clock],) if per == PER_STEP else ()
        return steps + self.model.shape_of(key, self.sizes)

    def _place_in_sums(self, key: str) -> tuple[Any, tuple[int, ...]]:
        place, shape = self.sums.get(key, (None, ()))
        return place if shape or place is None else (place.start, ...), shape if len(shape) > 1 else ()

    def _set_strides(self, key: str, per: str, has_batch_axis: bool, has_sample_axis: bool) -> tuple[int, ...]:
        """Gives the whole shape of the array."""
        shape = ((self.samples,) if has_sample_axis else ()) + (own := self.row_shape(key, per))
        self.strides[key] = (math.prod(shape) * has_batch_axis, math.prod(own) * has_sample_axis)
        return ((self.examples,) if has_batch_axis else ()) + shape

    def _lay_out_inputs(self) -> None:
        """What the caller leaves out is 0, shared by all examples."""
        self.defaults: dict[str, np.ndarray] = {}
        for key, per in self.entry_point.inputs.items():
            role, _, name = key.rpartition(":")
            has_batch_axis = key in self.batched or (role in MADE_FOR_EXAMPLES and self.batch is not None)
            if self.model.common_rounds and role == "pool":
                has_batch_axis = False
            shape = self._set_strides(key, per, has_batch_axis, key in self.by_sample or role in MADE_FOR_SAMPLES)
            if role == "table":
                self.defaults[key] = np.array(self.model.tables[key], self.dtype_of(key))
            elif role in ("weight", "given"):
                self.defaults[key] = np.array(role == "weight" or f"start:{name}" in self.shapes, self.dtype)
            elif key not in self.shapes:
                self.defaults[key] = np.zeros(0 if key.startswith(("noise:", "mask:")) else shape, self.dtype_of(key))
        #: The draws whose noise the caller gave. A pilot run must be independent of them.
        self.given = tuple(
            k for k in self.shapes if k.startswith(("noise:", "mask:")) and "pilot" not in self.entry_name
        )

    def _lay_out_sums(self) -> None:
        #: Where each sum lies in the one array that holds them all, and its shape.
        self.sums: dict[str, tuple[slice, tuple[int, ...]]] = {}
        self.sums_length = 0
        for key in self.entry_point.sums:
            shape, (role, _, name) = self.model.shape_of(key, self.sizes), key.partition(":")
            if role in ("grad", "curvature") and len(shape) > 1 and name not in self.wrt:
                continue
            self.sums[key] = slice(self.sums_length, self.sums_length + math.prod(shape)), shape
            self.sums_length += math.prod(shape)
        #: An optimiser may have each thread leave its gradients in a part of "call:parts", and only mark the rows of a
        #: table that it has not touched. These are the sums written in full, a part's length, and the marks' places.
        self.dense_length, self.part_length, self.marks = self.sums_length, 0, dict[str, int]()

    def _lay_out_results(self) -> None:
        #: The shapes of the results that are wanted, those that are averaged, and those in which several rows meet.
        self.results: dict[str, tuple[int, ...]] = {}
        self.added: list[str] = []
        self.pooled: list[str] = []
        for key, per in self.entry_point.results.items():
            role, _, name = key.partition(":")
            if (role == "grad" and name not in self.wrt) or (role == "final" and not self.has_state):
                continue
            if role in ("tangent", "score", "jacobian") and key not in self.of:
                continue
            if role == "watch" and not self.model.watches[key].bears_on(self.wrt, self.all_samples):
                continue
            field, has_batch_axis = self.model.field_of(key), self.batch is not None
            has_sample_axis = field.sampled
            if self.model.common_rounds and role == "pool":
                has_batch_axis = False
            if role == "grad":
                source = f"start:{name}" if field.role == "state" else name
                has_batch_axis = (
                    source in self.batched if source in self.shapes and field.per != PER_CALL else has_batch_axis
                )
                has_sample_axis = source in self.by_sample
            self.results[key] = self._set_strides(key, per, has_batch_axis, has_sample_axis)
            self.by_sample |= {key} if has_sample_axis else set()
            if key in self.entry_point.added:
                self.added.append(key)
                if self.is_sampled or (not has_batch_axis and self.examples != 1):
                    self.pooled.append(key)
        #: The pooled results that are added up in float64, though the model is not.
        self.widened = tuple(self.pooled) if self.dtype != np.float64 else ()
        self.result_bytes = sum(map(math.prod, self.results.values()), self.sums_length) * self.dtype.itemsize
        #: The results that are int64.
        self.integers = tuple(key for key in self.entry_point.integers if key in self.results)
        self.of_other_types = self.widened + self.integers
        self.result_bytes += 8 * sum(math.prod(self.results[key]) for key in self.of_other_types)
        require_memory(self.result_bytes)

    def _lay_out_directions(self) -> None:
        self.results = {key: (*shape, self.directions) for key, shape in self.results.items()}
        for key in [key for key in self.defaults if key.startswith("direction:")]:
            self.defaults[key] = np.zeros(self.defaults[key].size * self.directions, self.dtype)
        require_memory(self.result_bytes * self.directions)
