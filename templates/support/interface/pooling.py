"""Calls of a model that reduces over samples. Its samples are not independent terms, so whole calls give the errors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..layouts.variants import ORDINARY, SOBOL, Window
from .calls import Result
from .description import SAMPLED_HVP, argument_name
from .planning import Plan
from .samplers import sampler_of
from .sampling import PLACE_OF_SEED, SampledInterface

#: The calls that a standard error is taken from, with the first.
REPLICATES = 16
#: Times a replicate's number, this turns a seed into the replicate's.
REPLICATE_SEED_MASK = 0x0765_A1D3_9B4F_2E87
#: In float32, one of more samples than this could not be told from the rounding of their mean.
MOST_SCORED_IN_FLOAT32 = 2**16


def replicate_seeds(seed: int) -> list[int]:
    """Those of the other calls."""
    return [seed ^ k * REPLICATE_SEED_MASK for k in range(1, REPLICATES)]


def require_own_noise(plan: Plan) -> None:
    for key in sorted(plan.by_sample.intersection(plan.shapes)):
        raise ValueError(
            f"{plan.model.name} reduces over samples, so its stderr comes from calls with other draws, and "
            f"{argument_name(key)} fixes those: leave that out, or compare several calls yourself"
        )


def require_sound_weights(plan: Plan, sampler: str) -> None:
    """For a model that weighs each score by its sample's part in a reduction over samples."""
    weighs = f"{plan.model.name} weighs each score by its sample's part in a reduction over samples, which"
    if not plan.entry_name.startswith("forward") and sampler != ORDINARY:
        raise ValueError(f"{weighs} is unbiased only for independent samples: leave out sampler={sampler!r}")
    if not plan.entry_name.startswith("forward") and plan.dtype == np.float32 and plan.samples > MOST_SCORED_IN_FLOAT32:
        raise ValueError(f"{weighs} float32 cannot resolve past {MOST_SCORED_IN_FLOAT32} samples: use float64")


def spread_of(
    calls: Iterator[dict[str, Any]], dtype: np.dtype, with_one_more: Callable[[], dict[str, Any]] | None
) -> dict[str, Any]:
    """The standard deviation of each of the calls' arrays.

    Every scramble of Sobol's points may put as many past a step, though their mean is then off by about one sample's
    weight. A call `with_one_more` shows that weight.
    """
    mean = {name: np.array(x, np.float64) for name, x in next(calls).items()}
    scatter = {name: np.zeros_like(x) for name, x in mean.items()}
    with np.errstate(invalid="ignore"):
        for count, call in enumerate(calls, 2):
            for name, x in call.items():
                gap = x - mean[name]
                mean[name] += gap / count
                scatter[name] += gap * (x - mean[name])
        errors = {name: np.sqrt(x / (REPLICATES - 1)) for name, x in scatter.items()}
        tied = {name: x < np.finfo(dtype).eps * abs(mean[name]) for name, x in errors.items()}
        for name, x in with_one_more().items() if with_one_more and any(map(np.any, tied.values())) else ():
            errors[name] = np.maximum(errors[name], tied[name] * abs(x - mean[name]))
    return errors


def with_errors(plan: Plan, results: Iterator[Result], with_one_more: Callable[[], Result] | None) -> Result:
    """The first result, with the spread of the loss, the gradients, and the outputs that have no sample axis."""

    def numbers(own: Result) -> dict[str, Any]:
        shared = {name: x for name, x in (own.outputs or {}).items() if not plan.model.fields[name].sampled}
        return ({} if own.loss is None else {"loss": own.loss}) | (own.grad or {}) | shared

    result = next(results)
    calls = map(numbers, itertools.chain([result], results))
    errors = spread_of(calls, plan.dtype, with_one_more and (lambda: numbers(with_one_more())))
    result.stderr = {name: float(x) if name == "loss" else np.array(x, plan.dtype) for name, x in errors.items()}
    return result


class PooledInterface(SampledInterface):
    def run(self, plan: Plan, arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        if self.model.has_pooled_scores or (self.model.has_pooled_hvp and plan.entry_name == SAMPLED_HVP):
            require_sound_weights(plan, sampler_of(arrays))
        return super().run(plan, arrays)

    def pilot_samples(self, plan: Plan) -> int:
        """Where a weight is linear about the pilot's reductions, those must be as near the truth as the call's."""
        is_about_pools = any(key.startswith("baseline:pooled") for key in plan.entry_point.inputs)
        return max(plan.samples, 2 * REPLICATES) if is_about_pools else super().pilot_samples(plan)

    def replicates(self, plan: Plan, arrays: dict[str, np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
        """The same arguments with other draws."""
        for seed in replicate_seeds(arrays["call:window"].item(PLACE_OF_SEED)):
            window = arrays["call:window"].copy()
            window[PLACE_OF_SEED] = seed
            yield arrays | {"call:window": window}

    def estimate(self, plan: Plan, arrays: dict[str, np.ndarray], stderr: bool) -> Result:
        call = functools.partial(super().estimate, stderr=False)
        return self.replicated(call, plan, arrays) if stderr else call(plan, arrays)

    def replicated(self, call: Callable[[Plan, Any], Result], plan: Plan, arrays: dict[str, np.ndarray]) -> Result:
        """The result of a call, with the errors that its replicates show."""
        require_own_noise(plan)
        calls = (call(plan, own) for own in (arrays, *self.replicates(plan, arrays)))

        def with_one_more() -> Result:
            more, seed = plan.with_samples(plan.samples + 1), arrays["call:window"].item(PLACE_OF_SEED)
            window = Window(more.samples, 0, seed, more.samples, 0)
            return call(more, arrays | {"call:window": np.array(window)})

        return with_errors(plan, calls, with_one_more if sampler_of(arrays) == SOBOL else None)
