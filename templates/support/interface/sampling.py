"""Calls of a model with draws: the average over samples, and its standard error.

A row is one sample of one example. A kernel run covers a window of the samples of every example.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ..layouts.variants import SOBOL, Window
from ..threads.machine import require_memory
from .calls import Result
from .clocks import lengths_table
from .conversion import as_count, inside_unit_interval
from .description import OWN_STEPS, PER_STEP, PILOT_OF_HVP, SAMPLED_HVP, argument_name
from .differences import with_bias, with_chosen_steps
from .planning import Plan
from .public import Interface
from .samplers import error_blocks, sampler_of, settle_sampler, takes_sampler, with_ties_broken
from .spelling import as_typed, respelled, typed_names
from .watching import judge_watches

#: The float64 copies of what is averaged that the running mean and scatter hold at once.
ERROR_COPIES = 7
#: A baseline is the mean of a few independent samples: this share of the call's, within these bounds.
PILOT_SHARE, FEWEST_PILOT_SAMPLES, MOST_PILOT_SAMPLES = 8, 2, 4096
#: What turns a seed into that of the pilot run.
PILOT_SEED_MASK = 0x5851F42D4C957F2D
#: Times its first sample, this turns a seed into that of a block of Sobol's points.
BLOCK_SEED_STRIDE = 0x2545F4914F6CDD1D
#: A gradient works out a larger state only when that is read, unless the copy of its arguments would be larger still.
MODEST_STATE_BYTES = 2**20
PLACE_OF_SEED = Window._fields.index("seed")


def seed_bits(seed: Any) -> int:
    """The seed as a signed 64-bit key. With none, it comes from the operating system."""
    if seed is None:
        return int.from_bytes(os.urandom(8), signed=True)
    if type(seed) is int and 0 <= seed < 2**63:
        return seed
    if as_count("seed", seed, 0) >= 2**64:
        raise ValueError(f"seed must be below 2**64, and got {seed}")
    return (int(seed) + 2**63) % 2**64 - 2**63


def resumed_seed(seed: int, time: np.ndarray, name: str = "time") -> int:
    """Steps are counted from 0 in each call, so one that starts at a later time must not repeat their draws."""
    if not time.any():
        return seed
    clock = time.astype("<f8").ravel()
    clock = clock[:1] if (clock == clock[0]).all() else clock
    # Equal times on two clocks must not cancel.
    text = clock.tobytes() + (b"" if name == "time" else name.encode())
    return seed ^ int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), signed=True)


def require_unit_interval(plan: Plan, arrays: dict[str, np.ndarray], key: str) -> None:
    """For uniform noise that the caller gave. Padding may hold anything."""
    model, field, is_wrong = plan.model, plan.model.fields[key], ~((arrays[key] >= 0) & (arrays[key] <= 1))
    for example, lengths in enumerate(lengths_table(plan, arrays).tolist() if is_wrong.any() else ()):
        steps = dict(zip(model.clocks, lengths, strict=True))
        own = model.shape_of(key, plan.sizes | {OWN_STEPS + clock: count for clock, count in steps.items()})
        own = (steps[field.clock], *own) if field.per == PER_STEP else own
        read: Any = (..., *map(slice, own))
        if (is_wrong[example] if key in plan.batched else is_wrong)[read].any():
            raise ValueError(f"{argument_name(key)} must hold numbers from 0 to 1, as that draw's noise is uniform")


class SeededInterface(Interface):
    def settle_seed(self, plan: Plan, arrays: dict[str, np.ndarray], seed: Any) -> None:
        """Every run on these arrays then has the same noise."""
        arrays["call:window"] = window = plan.window.copy()
        is_late = plan.resumed or (self.model.has_mesh and "times" in arrays)
        window[PLACE_OF_SEED] = self.key_for(seed, *self.start_times(arrays)) if is_late else seed_bits(seed)

    def start_times(self, arrays: dict[str, Any]) -> list[Any]:
        """On each clock, or None. A call whose `times` end at 0 must not have the draws of one that resumes there."""
        starts = {clock: arrays.get(f"start:{clock}") for clock in self.model.clocks}
        if self.model.has_mesh and starts["time"] is None and "times" in arrays:
            starts["time"] = arrays["times"][..., 0]
        return list(starts.values())

    def key_for(self, seed: Any, *times: np.ndarray | None) -> int:
        """What the generator is keyed on, for a call that starts at these times on the model's clocks."""
        key, draws = seed_bits(seed), map(self.model.field_of, self.model.named("noise", "mask"))
        drawn_on = {draw.clock for draw in draws if draw.per == PER_STEP}
        for clock, start in zip(self.model.clocks, times, strict=False):
            key = resumed_seed(key, np.asarray(start), clock) if start is not None and clock in drawn_on else key
        return key


class ResultWithLateState(Result):
    """Its state has a sample axis, and takes no memory until it is read."""

    def __init__(self, result: Result, find_state: Callable[[], Any]) -> None:
        self.loss, self.grad, self.outputs, self.stderr = result.loss, result.grad, result.outputs, result.stderr
        self.find_state = find_state

    @functools.cached_property
    def state(self) -> Any:  # type: ignore[override]
        return self.find_state()

    def __reduce__(self) -> tuple[Any, ...]:
        return ResultWithLateState, (Result(self.loss, self.grad, None, None, self.stderr), self.find_state)

    def __repr__(self) -> str:
        return f"Result(loss={self.loss}, grad={list(self.grad)}, state=...)"


class SampledInterface(SeededInterface):
    def gradient(self, params: Any, inputs: dict[str, Any], wrt: Any, per_example: bool, stderr: bool) -> Result:
        plan, arrays = self.prepare(
            "per_example" if per_example and self.parameters else "gradient", params, inputs, wrt
        )
        is_late = plan.state_bytes > MODEST_STATE_BYTES and plan.state_bytes > sum(x.nbytes for x in arrays.values())
        estimate, spellings = functools.partial(self.estimate, plan if is_late else plan.with_state()), {}
        if self.model.has_differences and stderr:
            result = with_bias(plan, self.with_steps(plan, arrays), estimate)
        else:
            result = estimate(arrays, stderr)
        if type(arrays) is not dict or plan.spellings:
            result = respelled(result, spellings := typed_names(plan, arrays))
        if self.model.has_time and is_late:
            kept = {key: array.copy() for key, array in arrays.items()}
            return ResultWithLateState(result, functools.partial(self._late_state, plan, kept, spellings, stderr))
        return result

    def _late_state(
        self, plan: Plan, arrays: dict[str, np.ndarray], spellings: dict[str, str], stderr: bool
    ) -> dict[str, Any]:
        if self.model.has_differences:
            plan = plan.for_entry_point("forward")
        # Sobol's points differ with `stderr`, and the state must be that of the same paths.
        return as_typed(
            self.estimate(plan.with_state(), arrays, stderr and sampler_of(arrays) == SOBOL).state, spellings
        )

    def prepare(  # type: ignore[override]
        self, entry_point: str, params: Any, inputs: dict[str, Any], wrt: Any = None, keep: bool = False
    ) -> tuple[Plan, dict[str, np.ndarray]]:
        samples, seed, noise = inputs.pop("samples", None), inputs.pop("seed", None), inputs.pop("noise", None)
        sampler = inputs.pop("sampler") if "sampler" in inputs and takes_sampler(self.model) else None
        plan, arrays = Interface.prepare(self, entry_point, params, inputs, wrt, keep, noise, samples)
        for key in plan.given:
            noise_field = self.model.fields[key]
            if noise_field.uniform:
                require_unit_interval(plan, arrays, key)
                arrays[key] = inside_unit_interval(arrays[key])
        self.settle_seed(plan, arrays, seed)
        if sampler is not None:
            settle_sampler(plan, arrays, sampler)
        return plan, arrays

    def run(self, plan: Plan, arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        if self.model.has_differences:
            arrays = self.with_steps(plan, arrays)
        if plan.has_baselines:
            arrays = self.with_baselines(plan, arrays)
        if plan.entry_name == "pullback":
            # Each sample of an output has a cotangent of its own, and what all samples share must count once.
            shared = [key for key in arrays if key.startswith("cotangent:") and key not in plan.by_sample]
            arrays = arrays | {key: arrays[key] / plan.samples for key in [*shared, "weight:loss"]}
            sums, results = super().run(plan, arrays)
            if self.model.watches:
                judge_watches(plan, results, 1)
            return sums, results
        if "weight:penalty" in plan.entry_point.inputs:
            sums, results = self.run_window(plan, arrays, 0, plan.samples)
        else:
            sums, results = Interface.run(self, plan, arrays)
        if plan.samples > 1:
            sums /= plan.divisor
            for key in plan.added:
                results[key] /= plan.divisor
        if self.model.watches:
            judge_watches(plan, results, plan.samples)
        return sums, results

    def unpack(self, plan: Plan, arrays: dict[str, np.ndarray], sums: np.ndarray, results: dict[str, Any]) -> Result:
        # Means that were put together from windows have not been judged yet.
        if self.model.watches:
            judge_watches(plan, results, plan.samples)
        return Interface.unpack(self, plan, arrays, sums, results)

    def run_window(
        self, plan: Plan, arrays: dict[str, np.ndarray], first: int, count: int
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The totals over `count` samples from the `first`. The penalty counts once for each."""
        window, weight = arrays["call:window"].copy(), arrays.get("weight:penalty", 1)
        window[:2] = count, first
        return super().run(
            plan, arrays | {"call:window": window, "weight:penalty": np.array(count * weight, self.dtype)}
        )

    def run_block(
        self, plan: Plan, arrays: dict[str, np.ndarray], first: int, count: int
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The same for one of the `error_blocks`. Sobol's are independent only if each is scrambled afresh."""
        if sampler_of(arrays) == SOBOL:
            window = arrays["call:window"].copy()
            window[PLACE_OF_SEED] ^= first * BLOCK_SEED_STRIDE % 2**63
            arrays = arrays | {"call:window": window}
        return self.run_window(plan, arrays, first, count)

    def with_steps(self, plan: Plan, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """`arrays`, and the steps of any differences."""
        return (
            with_chosen_steps(functools.partial(Interface.run, self), plan, arrays)
            if self.model.has_differences
            else arrays
        )

    def pilot_samples(self, plan: Plan) -> int:
        return min(max(plan.samples // PILOT_SHARE, FEWEST_PILOT_SAMPLES), MOST_PILOT_SAMPLES)

    def with_baselines(self, plan: Plan, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """`arrays`, and what the score estimator subtracts. It comes from other draws, so it adds no bias."""
        if not plan.has_baselines:
            return arrays
        count = self.pilot_samples(plan)
        # Starts and meshes have room for the call's samples alone.
        if self.model.is_adaptive or any(key.startswith("start:") for key in plan.by_sample):
            count = min(count, plan.samples)
        own = Window(*arrays["call:window"].tolist())
        first_example = own.first_row // own.rows_per_example
        window = Window(count, 0, own.seed ^ PILOT_SEED_MASK, count, first_example * count)
        pilot = plan.for_entry_point(PILOT_OF_HVP if plan.entry_name == SAMPLED_HVP else "pilot")
        _, totals = super().run(pilot, arrays | {"call:window": np.array(window)})
        # A baseline may be any finite number, and one that is not would spoil samples that are.
        return arrays | {key: np.nan_to_num(total / count, posinf=0, neginf=0) for key, total in totals.items()}

    def estimate(self, plan: Plan, arrays: dict[str, np.ndarray], stderr: bool) -> Result:
        if not stderr:
            return Interface.estimate(self, plan, arrays, stderr)
        averaged = plan.sums_length + sum(math.prod(plan.results[key]) for key in plan.added)
        require_memory(2 * plan.result_bytes + ERROR_COPIES * 8 * averaged, "this call, with stderr,")
        arrays = self.with_baselines(plan, arrays)
        values: dict[str, np.ndarray] = {}

        def blocks() -> Iterator[tuple[int, np.ndarray]]:
            for first, count in error_blocks(plan.samples, sampler_of(arrays)):
                try:
                    sums, results = self.run_block(plan, arrays, first, count)
                except ValueError as fault:
                    raise self._fault_of_all_samples(plan, arrays) or fault from None
                for key in results.keys() - set(plan.added):
                    place = ((slice(None),) if plan.batch is not None else ()) + (slice(first, first + count),)
                    place = place if key in plan.by_sample else (...,)  # type: ignore[assignment]
                    values.setdefault(key, results[key])[place] = results[key][place]
                yield count, flattened(plan, sums, results)

        totals_of = functools.partial(self.totals_of, plan, arrays)
        return self.summarise(plan, arrays, blocks(), values, totals_of if sampler_of(arrays) == SOBOL else None)

    def totals_of(self, plan: Plan, arrays: dict[str, np.ndarray], blocks: Iterable[tuple[int, int]]) -> Iterator[Any]:
        """Those of each block, flattened."""
        try:
            yield from (flattened(plan, *self.run_block(plan, arrays, *block)) for block in blocks)
        except ValueError as fault:
            raise self._fault_of_all_samples(plan, arrays) or fault from None

    def _fault_of_all_samples(self, plan: Plan, arrays: dict[str, np.ndarray]) -> ValueError | None:
        """A failed check counts paths, and one block has only some of them."""
        try:
            self.run_window(plan, arrays, 0, plan.samples)
        except ValueError as fault:
            return fault
        return None

    def summarise(
        self,
        plan: Plan,
        arrays: dict[str, np.ndarray],
        blocks: Iterable[tuple[int, np.ndarray]],
        values: dict[str, Any],
        totals_of: Callable[[list[tuple[int, int]]], Iterable[np.ndarray]] | None = None,
    ) -> Result:
        """The mean and its standard error, from each block's number of samples and flattened totals.

        For Sobol's points, `totals_of` runs further blocks.
        """
        seen, number, mean, scatter = 0, 0, np.zeros(()), np.zeros(())
        with np.errstate(invalid="ignore"):
            for count, totals in blocks:
                seen, number, gap = seen + count, number + 1, totals / count - mean
                mean = mean + gap * (count / seen)
                scatter = scatter + count * gap * (totals / count - mean)
            spread = np.sqrt(np.maximum(scatter, 0) / ((number - 1) * seen))
            errors = unflattened(plan, with_ties_broken(plan, mean, spread, totals_of) if totals_of else spread)
        sums, results = unflattened(plan, mean)
        result = self.unpack(plan, arrays, sums, values | results)
        result.stderr = {"loss": errors[0].item(0)} if plan.has_loss else {}
        result.stderr |= {} if result.grad is None else self.gradients(plan, *errors)
        return result


def flattened(plan: Plan, sums: np.ndarray, results: dict[str, np.ndarray]) -> np.ndarray:
    """All that is averaged over samples, in one float64 vector."""
    return np.concatenate([sums, *(results[key].ravel() for key in plan.added)], dtype=np.float64)


def unflattened(plan: Plan, flat: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    lengths = [plan.sums_length, *(int(np.prod(plan.results[key])) for key in plan.added)]
    sums, *parts, _ = np.split(flat.astype(plan.dtype), list(itertools.accumulate(lengths)))
    return sums, {key: part.reshape(plan.results[key]) for key, part in zip(plan.added, parts, strict=True)}
