"""Reads a call's examples, samples, steps and sizes from the shapes of its arrays, and refuses those that disagree."""

from __future__ import annotations

import itertools
from typing import Any

from .clocks import as_option, by_clock, lengths_keys
from .conversion import as_count
from .description import (
    OWN_STEPS,
    PER_CALL,
    PER_STEP,
    Description,
    argument_name,
    formula_value,
    infer_sizes,
    size_name,
    unknown_sizes,
)
from .own_lengths import refusal_of_no_steps


class Extents:
    def __init__(self, model: Description, shapes: dict[str, tuple[int, ...]], steps: Any, samples: Any) -> None:
        self.model, self.shapes = model, shapes
        self.batched: set[str] = set()
        self.by_sample: set[str] = set()
        self.samples = self._read_axes(None if samples is None else as_count("samples", samples, 1))
        self.steps_given = steps = by_clock(model, "steps", steps)
        self.sizes = self._sizes(steps)
        self.batch = self._batch()
        #: The padded steps of each clock, the most of them, and what `steps=` takes to ask for the same.
        self.steps_on = {clock: self._steps(clock, steps.get(clock)) for clock in model.clocks}
        self.steps = max(self.steps_on.values(), default=0)
        self.steps_option = self.steps_on if model.has_several_clocks else self.steps if model.has_time else None

    def per(self, key: str) -> str:
        return self.model.field_of(key).per

    def _formulas(self, key: str) -> tuple[str, ...]:
        return self.model.field_of(key).shape

    def _read_axes(self, samples: int | None) -> int:
        """Finds the arrays that have a batch axis, and those that have a sample axis. Gives the number of samples."""
        undecided = []
        for key, shape in self.shapes.items():
            field = self.model.field_of(key)
            extra, is_start = len(shape) - len(field.shape) - (field.per == PER_STEP), key.startswith("start:")
            if not field.sampled * (not is_start) <= extra <= (field.per != PER_CALL) + field.sampled:
                raise self._wrong_shape(key)
            if field.sampled and is_start and extra == 1:
                undecided.append(key)
            elif extra:
                self.by_sample |= {key} if field.sampled else set()
                self.batched |= {key} if extra > field.sampled else set()
        counts = {key: shape[key in self.batched] for key, shape in self.shapes.items() if key in self.by_sample}
        samples = self._agreed("samples", counts if samples is None else {**counts, "samples": samples})
        if not samples and self.model.is_random:
            raise TypeError(f"{self.model.name} is sampled, so it needs samples= or noise= with at least one sample")
        has_batch = bool(self.batched)
        for key in undecided:
            # The time in a returned state has a batch axis if there was one, so a state that was returned is clear.
            could_be_samples = not has_batch and self.shapes[key][0] == samples
            if could_be_samples and not any(f"start:{clock}" in self.shapes for clock in self.model.clocks):
                time = argument_name(f"start:{self.model.field_of(key).clock}")
                raise ValueError(
                    f"the first axis of {argument_name(key)} could be examples or samples: add {time}, with a "
                    "batch axis for the first and as a scalar for the second"
                )
            (self.by_sample if could_be_samples else self.batched).add(key)
        return samples or 1

    def _wrong_shape(self, key: str, because: str = "") -> ValueError:
        def written(axes: list[str]) -> str:
            return f"({', '.join(axes)}{',' if len(axes) == 1 else ''})"

        field = self.model.field_of(key)
        axes = (["samples"] if field.sampled else []) + (
            ["steps + 1" if field.role == "times" else "steps"] if field.per == PER_STEP else []
        )
        axes += map(size_name, field.shape)
        expected = written(axes) if field.per == PER_CALL else f"{written(['batch', *axes])} or {written(axes)}"
        if (field.role, field.per) == ("data", PER_CALL) and not because:
            because = " with no batch axis, as the penalty reads it once for all examples"
        return ValueError(f"{argument_name(key)} must have the shape {expected}{because}, and has {self.shapes[key]}")

    def _sizes(self, steps: dict[str, Any]) -> dict[str, int]:
        lengths, unsettled = [], {}
        if self.model.stacked_clocks:
            for clock in self.model.stacked_clocks:
                if not (count := self._steps(clock, steps.get(clock))):
                    raise refusal_of_no_steps(self.model, clock, "this call")
                lengths.append((OWN_STEPS + clock, count, "steps"))
                # Its constraints are for each example's own length.
                unsettled[OWN_STEPS + clock] = lengths_keys(self.model)[clock] in self.shapes
        lengths += [
            (formula, length, key)
            for key, shape in self.shapes.items()
            for formula, length in zip(self._formulas(key)[::-1], shape[::-1], strict=False)
        ]
        sizes, origins = infer_sizes((formula, length, argument_name(key)) for formula, length, key in lengths)

        def broken_by(trial: dict[str, int]) -> str | None:
            return self.model.broken_constraint({name: n for name, n in trial.items() if not unsettled.get(name)})

        def is_allowed(trial: dict[str, int]) -> bool:
            fits = (unknown_sizes(formula, trial) or formula_value(formula, trial) == n for formula, n, _ in lengths)
            return all(fits) and not broken_by(trial)

        # A size that only an input left out would have settled can be anything that the model allows.
        for name in self.model.sizes:
            if name not in sizes:
                allowed = (size for size in range(1, 4096) if is_allowed({**sizes, name: size}))
                sizes[name], origins[name] = next(allowed, 1), "default"
        for formula, length, key in lengths:
            if formula_value(formula, sizes) != length:
                known = [f"{size_name(n)} = {sizes[n]} from {origins[n]}" for n in unknown_sizes(formula, {})]
                raise self._wrong_shape(key, f" with {' and '.join(known)}" if known else "")
        if broken := broken_by(sizes):
            raise ValueError(broken)
        return sizes

    def _agreed(self, what: str, counts: dict[str, int]) -> int | None:
        for (first, expected), (other, count) in itertools.pairwise(counts.items()):
            if count != expected:
                is_of_times = self.model.has_mesh and "times" in (first, other) and what != "examples"
                raise ValueError(
                    f"{argument_name(other)} has {count} {what}, and {argument_name(first)} has {expected}"
                    + (
                        ": times holds the start and then the end of each step, so one entry more"
                        if is_of_times
                        else ""
                    )
                )
        return next(iter(counts.values()), None)

    def _batch(self) -> int | None:
        counts = {key: shape[0] for key, shape in self.shapes.items() if key in self.batched}
        columns = [key for key in counts if self.per(key) == PER_STEP and self.shapes[key][1:] == (1,)]
        columns = [key for key in columns if not self._formulas(key) and key not in self.by_sample and counts[key] > 1]
        if columns and len(columns) == len(counts):
            name, count = argument_name(columns[0]), counts[columns[0]]
            lengths = as_option(self.model, "lengths", self.model.field_of(columns[0]).clock, f"[1] * {count}")
            raise ValueError(
                f"{name} has the shape ({count}, 1), which could be one series in a column or {count} series of one "
                f"step: pass {name}[:, 0] for the first, or add {lengths} for the second"
            )
        return self._agreed("examples", counts)

    def _steps(self, clock: str, given: Any) -> int:
        counts = {}
        for key, shape in self.shapes.items():
            field = self.model.field_of(key)
            if field.per == PER_STEP and field.clock == clock:
                counts[key] = shape[-1 - len(field.shape)] - (field.role == "times")
                if counts[key] < 0:
                    raise ValueError("times is empty, and must hold the start, and then the end of each step")
            elif OWN_STEPS + clock in field.shape:
                counts[key] = shape[field.shape.index(OWN_STEPS + clock) - len(field.shape)]
        what = f"steps on the clock {clock!r}" if self.model.has_several_clocks else "steps"
        steps = self._agreed(what, counts if given is None else {**counts, "steps": as_count("steps", given, 0)})
        if steps is None:
            option = as_option(self.model, "steps", clock)
            raise TypeError(f"no series gives {self.model.name} its number of {what}: pass {option}")
        return steps
