"""Compiles the kernels that a plan needs, and hands them its arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..interface.description import FORWARD, Description
from ..interface.planning import Plan
from ..interface.samplers import sampler_of
from ..layouts.kernel import Kernel
from ..layouts.variants import ACROSS_ENTRIES, ORDINARY, SOBOL, Variant
from ..staging.compiling import compile_staged
from ..staging.values import Value
from .common_states import rounds_in_common, run_in_common
from .launches import Launch
from .mailboxes import run_or_post
from .object_scripts import ran_as_script
from .objective_kernel import ObjectiveKernel
from .running import Threads
from .shortcuts import objective_script

#: A flag that is never raised, or a team with nobody in it.
NEVER = np.zeros(1, np.int64)
#: In the place of an int64 result that is not wanted.
NO_INTEGERS = np.zeros(0, np.int64)
INTEGER_KEYS = ("call:order", "lengths", "call:window", "call:team", "call:stop", "call:settings")


class NumbaEngine:
    """`layouts` has the class of each layout that the model has kernels for: wide, lanes, directions or stretches."""

    objective_kernel, objective_script = ObjectiveKernel, staticmethod(objective_script)

    def __init__(self, model: Description, **layouts: type[Kernel]) -> None:
        self.model, self.layouts = model, layouts
        self.kernels: dict[tuple[Any, Variant], Callable[..., int]] = {}
        self.threads, self.nothing = Threads(model), np.zeros(0, model.dtype)

    def compiled(self, plan: Plan, variant: Variant, keys: list[str]) -> Callable[..., int]:
        model, text = self.model, "wide" if variant.across == ACROSS_ENTRIES else "lanes"
        equations = plan.entry_point.kernels[text]
        layout = self.layouts.get(variant.across) or self.layouts[text]

        def run(*values: Value) -> None:
            *pointers, available, first, count = values
            arrays = dict(zip([*keys, "call:workspace"], pointers, strict=True))
            with_sums = [*keys, *plan.entry_point.sums, *(f"dimension:{key}" for key in variant.arranged)]
            equations(layout(variant, len(plan.kernel_sizes), with_sums, arrays, available, first, count))

        if (equations, variant) not in self.kernels:
            dtypes = ["int64" if key in INTEGER_KEYS + plan.entry_point.integers else model.dtype for key in keys]
            dtypes = ["float64" if key in variant.widened else dtype for key, dtype in zip(keys, dtypes, strict=True)]
            if variant.sampler == SOBOL:
                dtypes[keys.index("call:sobol")] = "int32"
            if variant.phase:
                dtypes[keys.index("call:tape")] = "uint8"
            name, body = f"{equations.__name__}_{model.fingerprint}", functools.partial(run_or_post, run)
            self.kernels[equations, variant] = compile_staged(body, [*dtypes, "uint8", "int64"], name, variant)
        return self.kernels[equations, variant]

    def launch(self, plan: Plan, ragged: bool, sampler: str = ORDINARY) -> Launch:
        key = ragged if sampler == ORDINARY else (ragged, sampler)
        return plan.launches.get(key) or plan.launches.setdefault(key, Launch(plan, ragged, self.compiled, sampler))

    def common_rounds_of(self, plan: Plan) -> list[tuple[Plan, bool]]:
        if "common rounds" not in plan.launches:
            plan.launches["common rounds"] = rounds_in_common(plan)
        return plan.launches["common rounds"]

    def is_worth_a_tape(self, plan: Plan) -> bool:
        return self.launch(plan, self.model.has_time and not plan.is_whole).is_worth_a_tape()

    def run(self, plan: Plan, arrays: dict[str, Any], results: dict[str, Any], order: np.ndarray | None) -> np.ndarray:
        """Fills `results` and gives the sums, for the examples in `order` (longest first) or else for all."""
        if self.model.common_rounds and (rounds := self.common_rounds_of(plan)):
            return run_in_common(self.run, plan, rounds, arrays, results)
        if self.model.is_random and "call:sampler" in arrays:
            launch = self.launch(plan, order is not None, sampler_of(arrays))
            arrays = arrays | launch.tables
        else:
            launch = plan.launches.get(order is not None) or self.launch(plan, order is not None)
        samples = arrays["call:window"].item(0) if launch.is_sampled else 1
        count = (plan.examples if order is None else len(order)) * samples
        shares = launch.shares.get(count) or launch.shares_of(count)
        if plan.phase:
            shares = arrays["call:tape"].shares or shares
        if self.model.has_time and order is not None:
            order, shares = launch.shared_out(order, samples, shares)
            arrays = arrays | {"call:order": order}
        flat = [arrays[key].ravel() for key in launch.inputs]
        for key in plan.entry_point.results:
            if key in results:
                flat.append(results[key].ravel())
            else:
                flat.append(NO_INTEGERS if key in plan.entry_point.integers else self.nothing)
        parts = arrays["call:parts"].take(plan, len(shares)) if plan.part_length else ()
        sums = parts[0] if parts else np.empty(plan.sums_length * plan.directions, plan.dtype)
        flat += NEVER, sums, NEVER, launch.settings
        tapes: Sequence[np.ndarray] = ()
        if plan.phase:
            if plan.phase == FORWARD:
                arrays["call:tape"].reserve(shares, [launch.tape_size(rows)[0] for _, rows in shares])
            tapes = arrays["call:tape"].parts
            flat.append(tapes[0])
        if launch.variant.team:
            self.threads.run_in_team(launch, flat, count)
        elif len(shares) == 1 and count <= launch.most_rows_at_once:
            self.threads.run_here(launch, flat, 0, count)
        elif parts or not ran_as_script(self.threads, launch, flat, shares, tapes):
            self.threads.run_shares(launch, flat, shares, parts=parts, tapes=tapes)
        return sums
