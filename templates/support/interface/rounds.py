"""Runs an entry point that reduces over samples: one kernel after another, with the reductions in between.

Means are added up by the kernels. The terms of a log-sum-exp come back a window of samples at a time, and all rounds
take the same windows, as the noise of the NumPy back end depends on them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..layouts.variants import Window
from ..threads.machine import keep_pages
from .planning import Plan

#: The terms that a window holds at most, unless one sample of each example has more.
MOST_TERMS = 2**20
PLACE_OF_FIRST_ROW = Window._fields.index("first_row")

Totals = tuple[np.ndarray, dict[str, Any]]


#: The largest of some terms, and the log-sum-exp of the rest. So the others of any one are found to rounding.
Peak = tuple[np.ndarray, np.ndarray]


def peak_of(terms: np.ndarray, axis: int, is_rest_needed: bool) -> Peak:
    """Unless the rest is needed by itself, it is right only to the rounding of the top, which takes half the time."""
    top = shift = terms.max(axis, keepdims=True)
    if is_rest_needed:
        terms = terms.copy()
        np.put_along_axis(terms, terms.argmax(axis, keepdims=True), -np.inf, axis)
        shift = terms.max(axis, keepdims=True)
    ratios = terms - (shift := np.where(np.isfinite(shift), shift, 0))
    rest = np.exp(ratios, ratios).sum(axis, np.float64, keepdims=True) - (not is_rest_needed)
    return top, np.log(np.maximum(rest, 0)) + shift


def higher_peak(a: Peak, b: Peak) -> Peak:
    return np.maximum(a[0], b[0]), np.logaddexp(np.logaddexp(a[1], b[1]), np.minimum(a[0], b[0]))


class Rounds:
    """One run of a plan. `run` takes a round's plan and arrays to its kernel."""

    def __init__(self, run: Callable[[Plan, dict[str, Any]], Totals], plan: Plan, arrays: dict[str, Any]) -> None:
        self.run, self.plan, self.arrays = run, plan, arrays
        window, self.axis = Window(*arrays["call:window"].tolist()), int(plan.batch is not None)
        self.samples = window.samples
        if window.samples != window.rows_per_example:
            raise TypeError(f"{plan.model.name} reduces over samples, so it cannot be run on a part of them")
        #: The reductions so far, as later rounds read them, and the peaks of the terms.
        self.known: dict[str, Any] = {"option:samples": np.array(self.samples, plan.dtype)}
        #: The window that was run last, and its terms.
        self.latest: tuple[range, dict[str, Any]] = range(0), {}
        self.rounds, self.length = plan.launches.get("rounds") or plan.launches.setdefault(
            "rounds", needed_rounds(plan)
        )

    def totals(self, spread: Callable[[str, dict[str, Any]], Iterable[Totals]] | None = None) -> Totals:
        """What one kernel would give for all samples. `spread` may give a round's parts, from its name and `known`."""
        plan, sums, results = self.plan, np.empty(self.plan.sums_length, self.plan.dtype), dict[str, Any]()
        unwritten = set(plan.sums)
        with np.errstate(all="ignore"):
            for name, is_sampled in self.rounds:
                if not is_sampled:
                    own, found = self.of_window(name, range(1))
                else:
                    own, found = self.joined(spread(name, self.known)) if spread else self.part(name, 0, self.samples)
                layout, repeats = plan.with_samples(1, name), 1 if is_sampled else self.samples
                for key, (place, _) in layout.sums.items():
                    if key in unwritten:
                        np.multiply(own[place], repeats, sums[plan.sums[key][0]])
                    else:
                        sums[plan.sums[key][0]] += own[place] * repeats
                unwritten.difference_update(layout.sums)
                for key, value in found.items():
                    if key.startswith("terms:"):
                        self._keep_peak(key, value)
                    elif key.startswith("pool:"):
                        self.known[key] = (value / self.samples if is_sampled else value).astype(plan.dtype, copy=False)
                    else:
                        value = value * repeats if key in layout.added else value
                        results[key] = value if key in plan.integers else np.asarray(value, plan.dtype)
        return sums, results

    def _keep_peak(self, key: str, peak: Peak) -> None:
        mean = np.logaddexp(*peak).squeeze(self.axis) - math.log(self.samples)
        self.known |= {key: peak, key.replace("terms", "pool"): np.asarray(mean, self.plan.dtype)}

    def part(self, name: str, first: int, count: int) -> Totals:
        """A round's totals over some samples, with a peak in the place of any terms."""
        starts = range(first, first + count, self.length)
        return self.joined(self._reduced(name, range(at, min(at + self.length, first + count))) for at in starts)

    def _reduced(self, name: str, window: range) -> Totals:
        sums, results = self.of_window(name, window)
        for key in [key for key in results if key.startswith("terms:")]:
            results[key] = peak_of(results[key], self.axis, self.plan.model.has_pooled_scores)
        return sums, results

    def joined(self, parts: Iterable[Totals]) -> Totals:
        """Those of consecutive samples, as one."""
        sums, results = next(parts := iter(parts))
        plan, stretches = self.plan, {key: [x] for key, x in results.items() if key in self.plan.by_sample}
        for more, further in parts:
            sums = np.add(sums, more, dtype=np.float64)
            for key, value in further.items():
                if key in stretches:
                    stretches[key].append(value)
                elif key.startswith("terms:"):
                    results[key] = higher_peak(results[key], value)
                elif key.startswith("pool:") or key in plan.added:
                    results[key] = np.add(results[key], value, dtype=np.float64)
        for key, own in stretches.items():
            results[key] = np.concatenate(own, self._sample_axis(key, own[0])) if own[1:] else own[0]
        return sums, results

    def _sample_axis(self, key: str, array: np.ndarray) -> int:
        return array.ndim - len(self.plan.row_shape(key, self.plan.per(key))) - 1

    def of_window(self, name: str, window: range) -> Totals:
        plan, arrays = self.plan.with_samples(len(window), name), self.arrays | self.known
        arrays["call:window"] = place = arrays["call:window"].copy()
        place[0] = len(window)
        place[PLACE_OF_FIRST_ROW] += window.start
        for key in plan.entry_point.inputs:
            if key.startswith(("shares:", "others:")):
                arrays[key] = self._from_terms(key, window).astype(plan.dtype, copy=False)
            elif key == "weight:penalty":
                arrays[key] = np.array(arrays.get(key, 1) * (len(window) / self.samples), plan.dtype)
            elif key in plan.by_sample and key in arrays and len(window) < self.plan.samples:
                before = (slice(None),) * (key in plan.batched)
                arrays[key] = arrays[key][(*before, slice(window.start, window.stop))]
        sums, results = self.run(plan, arrays)
        if terms := {key: value for key, value in results.items() if key.startswith("terms:")}:
            self.latest = window, self.latest[1] | terms if self.latest[0] == window else terms
        return sums, results

    def _from_terms(self, key: str, window: range) -> np.ndarray:
        """For each sample, its share in a log-mean-exp, or the log-mean-exp of the other samples."""
        role, _, number = key.partition(":")
        if (source := f"terms:{number}") not in self.latest[1] or self.latest[0] != window:
            entry_points = self.plan.model.entry_points
            self.of_window(next(name for name, _ in self.rounds if source in entry_points[name].results), window)
        terms, (top, rest) = self.latest[1][source], self.known[source]
        ratios, whole = np.exp(terms - top), 1 + np.exp(rest - top)
        if role == "shares":
            return np.multiply(ratios, (self.samples / whole).astype(ratios.dtype), ratios)
        if self.samples == 1:
            return np.zeros_like(ratios)
        return np.where(terms == top, rest, top + np.log(whole - ratios)) - math.log(self.samples - 1)


def needed_rounds(plan: Plan) -> tuple[list[tuple[str, bool]], int]:
    """The rounds that lead to a result which the call wants, and the samples in a window."""
    rounds, wanted, entry_points = list[tuple[str, bool]](), set(plan.sums) | set(plan.results), plan.model.entry_points
    for name, is_sampled in reversed(plan.entry_point.rounds):
        own = entry_points[name]
        if not wanted.isdisjoint([*own.sums, *own.results]):
            rounds.insert(0, (name, is_sampled))
            numbers = [key.partition(":")[2] for key in own.inputs if key.startswith(("pool:", "shares:", "others:"))]
            wanted.update(f"{role}:{number}" for number in numbers for role in ("pool", "terms"))
    keep_pages(4 * plan.sums_length * plan.dtype.itemsize)
    made = [key for name, _ in entry_points["forward"].rounds for key in entry_points[name].results]
    size = sum(math.prod(plan.row_shape(key, plan.per(key))) for key in made if key.startswith("terms:"))
    return rounds, max(1, MOST_TERMS // max(plan.examples * size, 1)) if size else 2**62
