"""All that follows from the shapes and options of a call. It is worked out once and then reused."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from .conversion import as_count
from .description import PER_CALL, PER_ROW, PER_STEP, Description, formula_value, infer_sizes, unknown_sizes
from .workers import default_threads


def argument_name(key: str) -> str:
    """How the caller knows an array."""
    role, _, name = key.rpartition(":")
    return {"start": f"state[{name!r}]", "cotangent": f"the cotangent of {name}"}.get(role, name)


class Plan:
    """`shapes` has the shape of each array given, under its kernel key, and `lengths` if there are any.

    `strides` has each array's distance between examples and between samples, which is 0 for an axis that it lacks.
    """

    def __init__(
        self,
        model: Description,
        job: str,
        shapes: dict[str, tuple[int, ...]],
        wrt: tuple[str, ...],
        steps: Any,
        threads: Any,
    ) -> None:
        self.model, self.shapes, self.wrt = model, shapes, wrt
        self.dtype = np.dtype(model.dtype)
        self.threads = default_threads() if threads is None else as_count("threads", threads, 1)
        if job == "gradient" and "tangent" in model.jobs and set(wrt) <= set(model.named("param")):
            job = "tangent"
        self.job_name, self.job = job, model.jobs[job]
        self.has_loss = "loss" in self.job.sums and set(model.named("data", "series")) <= set(shapes)

        self.batched = {key for key in shapes if self._has_batch_axis(key)}
        self.sizes = self._sizes()
        self.batch = self._batch()
        self.steps = self._steps(steps)
        self.examples, self.samples = 1 if self.batch is None else self.batch, 1
        self.indices = {
            name: int(formula_value(field.index, self.sizes))
            for name, field in model.fields.items()
            if field.index and name in shapes
        }
        self.strides: dict[str, tuple[int, int]] = {}
        self._lay_out_inputs()
        self._lay_out_results()
        self.work = float(formula_value(self.job.work, self.sizes))
        #: What the engine has worked out for this plan.
        self.launches: dict[Any, Any] = {}

    def per(self, key: str) -> str:
        role, _, name = key.rpartition(":")
        if role == "start" or key == "lengths":
            return PER_ROW
        return self.model.fields[name].per if role in ("", "cotangent") else PER_CALL

    def _formulas(self, key: str) -> tuple[str, ...]:
        is_scalar = key in ("lengths", "start:time")
        return () if is_scalar else self.model.fields[key.rpartition(":")[2]].shape

    def _has_batch_axis(self, key: str) -> bool:
        rank = len(self._formulas(key)) + (self.per(key) == PER_STEP)
        if len(self.shapes[key]) not in (rank, rank + (self.per(key) != PER_CALL)):
            raise self._wrong_shape(key)
        return len(self.shapes[key]) > rank

    def _wrong_shape(self, key: str, because: str = "") -> ValueError:
        def written(axes: list[str]) -> str:
            return f"({', '.join(axes)}{',' * (len(axes) == 1)})"

        axes = ["steps"] * (self.per(key) == PER_STEP) + list(self._formulas(key))
        expected = written(axes) if self.per(key) == PER_CALL else f"{written(['batch', *axes])} or {written(axes)}"
        return ValueError(f"{argument_name(key)} must have the shape {expected}{because}, and has {self.shapes[key]}")

    def _sizes(self) -> dict[str, int]:
        lengths = [
            (formula, length, key)
            for key, shape in self.shapes.items()
            for formula, length in zip(self._formulas(key)[::-1], shape[::-1], strict=False)
        ]
        sizes, origins = infer_sizes((formula, length, argument_name(key)) for formula, length, key in lengths)
        # A size that only an input left out would have settled can be anything that the model allows.
        for name in self.model.sizes:
            if name not in sizes:
                allowed = (size for size in range(1, 4096) if not self.model.broken_constraint({**sizes, name: size}))
                sizes[name], origins[name] = next(allowed, 1), "default"
        for formula, length, key in lengths:
            if formula_value(formula, sizes) != length:
                known = [f"{name} = {sizes[name]} from {origins[name]}" for name in unknown_sizes(formula, {})]
                raise self._wrong_shape(key, f" with {' and '.join(known)}" if known else "")
        if broken := self.model.broken_constraint(sizes):
            raise ValueError(broken)
        return sizes

    def _agreed(self, what: str, counts: dict[str, int]) -> int | None:
        for (first, expected), (other, count) in itertools.pairwise(counts.items()):
            if count != expected:
                raise ValueError(
                    f"{argument_name(other)} has {count} {what}, and {argument_name(first)} has {expected}"
                )
        return next(iter(counts.values()), None)

    def _batch(self) -> int | None:
        counts = {key: shape[0] for key, shape in self.shapes.items() if key in self.batched}
        columns = [key for key in counts if self.per(key) == PER_STEP and self.shapes[key][1:] == (1,)]
        columns = [key for key in columns if not self._formulas(key) and counts[key] > 1]
        if columns and len(columns) == len(counts):
            name, count = argument_name(columns[0]), counts[columns[0]]
            raise ValueError(
                f"{name} has the shape ({count}, 1), which could be one series in a column or {count} series of one "
                f"step: pass {name}[:, 0] for the first, or add lengths=[1] * {count} for the second"
            )
        return self._agreed("examples", counts)

    def _steps(self, given: Any) -> int:
        if not self.model.has_time:
            if given is not None or "lengths" in self.shapes:
                raise TypeError(f"{self.model.name} has no time axis, so it takes neither steps nor lengths")
            return 0
        counts = {key: shape[key in self.batched] for key, shape in self.shapes.items() if self.per(key) == PER_STEP}
        steps = self._agreed("steps", counts if given is None else {**counts, "steps": as_count("steps", given, 0)})
        if steps is None:
            raise TypeError(f"no series gives {self.model.name} its number of steps: pass steps=")
        return steps

    def row_shape(self, key: str, per: str) -> tuple[int, ...]:
        return (self.steps,) * (per == PER_STEP) + self.model.shape_of(key, self.sizes)

    def _lay_out_inputs(self) -> None:
        """What the caller leaves out is 0, shared by all examples."""
        self.defaults: dict[str, np.ndarray] = {}
        for key, per in self.job.inputs.items():
            role, _, name = key.rpartition(":")
            shape = self.row_shape(key, per)
            self.strides[key] = (math.prod(shape) * (key in self.batched), 0)
            if role == "table":
                self.defaults[key] = np.array(self.model.tables[key], self.dtype)
            elif role in ("weight", "given"):
                self.defaults[key] = np.array(role == "weight" or f"start:{name}" in self.shapes, self.dtype)
            elif key not in self.shapes:
                is_index = not role and self.model.fields[name].index
                self.defaults[key] = np.zeros(shape, np.int64 if is_index else self.dtype)

    def _lay_out_results(self) -> None:
        #: Where each sum lies in the one array that holds them all, and its shape.
        self.sums: dict[str, tuple[slice, tuple[int, ...]]] = {}
        self.sums_length = 0
        for key in self.job.sums:
            shape = self.model.shape_of(key, self.sizes)
            self.sums[key] = slice(self.sums_length, self.sums_length + math.prod(shape)), shape
            self.sums_length += math.prod(shape)
        #: The shapes of the results that are wanted, and those among them to which several examples add.
        self.results: dict[str, tuple[int, ...]] = {}
        self.pooled: list[str] = []
        for key, per in self.job.results.items():
            role, _, name = key.partition(":")
            if role == "grad" and name not in self.wrt:
                continue
            source = f"start:{name}" if self.model.fields[name].role == "state" else name
            is_shared = role == "grad" and self.per(source) != PER_CALL and source in self.shapes.keys() - self.batched
            shape = self.row_shape(key, per)
            has_batch_axis = self.batch is not None and not is_shared
            self.results[key] = (self.examples,) * has_batch_axis + shape
            self.strides[key] = (math.prod(shape) * has_batch_axis, 0)
            self.pooled += [key] * (is_shared and self.examples > 1)
