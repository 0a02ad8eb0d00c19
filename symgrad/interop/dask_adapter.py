"""A generated module's gradient, with its examples or samples sharded over a Dask cluster."""

from __future__ import annotations

import functools
import itertools
import runpy
import zlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import dask
import dask.array
import numpy as np

from ..templates.support.interface.arguments import Framework, converted
from ..templates.support.interface.clocks import by_clock
from ..templates.support.interface.conversion import as_count, as_training
from ..templates.support.interface.description import PER_CALL, argument_name
from ..templates.support.interface.differences import with_bias
from ..templates.support.interface.dropping import NO_STDERR
from ..templates.support.interface.pooling import replicate_seeds, require_own_noise, require_sound_weights, with_errors
from ..templates.support.interface.ragged import end_to_end, refuse_end_to_end
from ..templates.support.interface.samplers import as_sampler, error_blocks
from ..templates.support.interface.spelling import respelled, typed_names
from ..templates.support.layouts.variants import ORDINARY, SOBOL
from . import portable
from .arguments import Signature, current_interface_of, module_for, plan_from_shapes, source_of, steps_in
from .calls import of_role
from .portable import Arrays

Totals = tuple[np.ndarray, Arrays]
Window = tuple[int, int]
#: From a module that cannot be imported, a function is pickled as its code. So no other machine needs symgrad.
_run_shard, _run_round = map(
    runpy.run_path(portable.__file__, run_name="symgrad_shard").__getitem__, ("run_shard", "run_round")
)


class Sharded:
    def __init__(self, module: ModuleType, client: Any, shards: int | None = None) -> None:
        self.interface = current_interface_of(module, "sg.to_dask")
        if not hasattr(client, "nthreads"):
            raise TypeError(f"client must be a dask.distributed.Client, and is a {type(client).__name__}")
        self.module, self.client, self.signature = module, client, Signature(module.DESCRIPTION)
        self.shards = None if shards is None else as_count("shards", shards, 1)
        text, name = source_of(module)
        # Every task carries the text, so that a worker that has just joined can run it.
        self.source = name, zlib.compress(text.encode())

    def gradient(
        self, params: Any, /, *, wrt: Any = None, per_example: bool = False, stderr: bool = False, **inputs: Any
    ) -> Any:
        """What the module's `gradient` gives. Inputs may be Dask arrays, and then each chunk of examples is a shard.

        `threads=` is for each shard, and by default 1.
        """
        if (module := module_for(self.module, inputs)) is not self.module:
            twin = Sharded(module, self.client, self.shards)
            return twin.gradient(params, wrt=wrt, per_example=per_example, stderr=stderr, **inputs)
        arrays, options = self._arguments(params, inputs)
        if self.signature.has_dropout:
            is_training = as_training(self.signature.name, options.get("training"))
            if stderr and is_training and not self.signature.draws:
                raise TypeError(f"{self.signature.name} {NO_STDERR}")
        entry_point = "per_example" if per_example and self.signature.parameters else "gradient"
        plan = plan_from_shapes(self.interface, entry_point, {key: a.shape for key, a in arrays.items()}, options, wrt)
        for clock, name in end_to_end(plan, by_clock(plan.model, "steps", steps_in(options))).items():
            lengths = self._values(arrays[self.signature.lengths[clock]])
            refuse_end_to_end(plan.model, clock, name, lengths, plan.steps_on[clock])
            options[self.signature.steps[clock]] = plan.steps_on[clock]
        if not plan.model.has_differences:
            return respelled(self._with_errors(entry_point, plan, arrays, options, stderr), typed_names(plan, arrays))
        # The steps are chosen here, so that all the shards take the same.
        given = {key: self._values(array) for key, array in arrays.items()}
        local = portable.prepared_shard(self.module, entry_point, options, plan.wrt, 0, given)
        steps = {"call:steps": self.interface.with_steps(*local)["call:steps"]}

        def estimate(steps: Arrays, stderr: bool) -> Any:
            return self._with_errors(entry_point, plan, arrays, options | steps, stderr)

        result = with_bias(plan, steps, estimate) if stderr else estimate(steps, False)
        return respelled(result, typed_names(plan, arrays))

    def _with_errors(self, entry_point: str, plan: Any, arrays: Arrays, options: dict[str, Any], stderr: bool) -> Any:
        if not (stderr and plan.model.has_pools):
            return self._estimate(entry_point, plan, arrays, options, stderr)
        require_own_noise(plan)
        seeds = [options["seed"], *replicate_seeds(options["seed"])]
        results = (self._estimate(entry_point, plan, arrays, options | {"seed": seed}, stderr=False) for seed in seeds)

        def with_one_more() -> Any:
            more = options | {"samples": plan.samples + 1}
            return self._estimate(entry_point, plan.with_samples(plan.samples + 1), arrays, more, stderr=False)

        return with_errors(plan, results, with_one_more if options.get("sampler") == SOBOL else None)

    def _estimate(self, entry_point: str, plan: Any, arrays: Arrays, options: dict[str, Any], stderr: bool) -> Any:
        shards, is_pooled = self.shards or max(1, sum(self.client.nthreads().values())), plan.model.has_pools
        sampler = as_sampler(options.get("sampler", ORDINARY))
        if plan.model.has_pooled_scores:
            require_sound_weights(plan, sampler)
        if is_pooled and plan.examples < shards and not (plan.model.has_differences or plan.model.has_mesh):
            whole = self._in_rounds(entry_point, plan, arrays, options, shards)
            return self._result(plan, [(0, plan.samples)], lambda _: [whole], stderr, sampler)
        edges, parts = _split_examples(plan, arrays, shards)
        count = 1 if is_pooled else -(-shards // len(parts))

        def totals_of(windows: list[Window]) -> list[Totals]:
            groups = [windows[first:last] for first, last in _ranges(len(windows), count)]
            shard = functools.partial(_run_shard, self.source, entry_point, options, plan.wrt)
            calls = [
                dask.delayed(functools.partial(shard, first, own, stderr), "symgrad")(part)
                for first, part in zip(edges, parts, strict=True)
                for own in groups
            ]
            totals = list(itertools.chain(*self.client.compute(calls, sync=True, optimize_graph=False)))
            return [_joined(plan, totals[k :: len(windows)]) for k in range(len(windows))]

        # Standard errors come from the same blocks as in a local call.
        if stderr and plan.model.is_random:
            windows = error_blocks(plan.samples, sampler)
        else:
            windows = [(first, last - first) for first, last in _ranges(plan.samples, count)]
        return self._result(plan, windows, totals_of, stderr, sampler)

    def _in_rounds(self, entry_point: str, plan: Any, arrays: Arrays, options: dict[str, Any], shards: int) -> Totals:
        """Each shard takes some samples of every example, and the reductions over them are joined here."""
        given = {key: self._values(array) for key, array in arrays.items()}
        plan, arrays = portable.prepared_shard(self.module, entry_point, options, plan.wrt, 0, given)
        rounds = self.interface.rounds(plan, arrays)
        baselines = {key: x for key, x in self.interface.with_baselines(plan, arrays).items() if key not in arrays}
        rounds.known |= baselines | {"weight:penalty": np.array(plan.samples, plan.dtype)}

        def spread(name: str, known: Arrays) -> list[Totals]:
            task = functools.partial(_run_round, self.source, entry_point, options, plan.wrt, name)
            windows = ((first, last - first) for first, last in _ranges(plan.samples, shards))
            calls = [dask.delayed(functools.partial(task, window, known, given), "symgrad")() for window in windows]
            return self.client.compute(calls, sync=True, optimize_graph=False)

        return rounds.totals(spread)

    def _values(self, given: Any) -> Any:
        return self.client.compute(given, sync=True) if dask.is_dask_collection(given) else given

    def _arguments(self, params: Any, inputs: dict[str, Any]) -> tuple[Arrays, dict[str, Any]]:
        given, options = self.signature.split(params, inputs)
        for key, array in given.items():
            if not isinstance(array, dask.array.Array):
                # A lazy table has its labels only once it is computed.
                given[key] = self._values(array)
            elif np.isnan(array.size):
                raise ValueError(
                    f"{argument_name(key)} has chunks of unknown size: call its compute_chunk_sizes() first"
                )
        framework = Framework(dask.array.Array, dask.array, dask.array.asarray, self._values)
        arrays = converted(self.signature.model, given, steps_in(options), framework=framework)
        # What a shard would otherwise settle for itself.
        for clock in self.signature.clocks_from_lengths(arrays, options):
            lengths = self._values(arrays[self.signature.lengths[clock]])
            options[self.signature.steps[clock]] = max(0, np.max(lengths, initial=0))
        if self.signature.draws or self.signature.has_dropout:
            times = map(self._values, self.interface.start_times(arrays))
            options["seed"] = self.interface.key_for(options.get("seed"), *times) % 2**64
        return arrays, {"threads": 1} | options

    def _result(
        self, plan: Any, windows: list[Window], totals_of: Callable[..., list[Totals]], stderr: bool, sampler: str
    ) -> Any:
        interface, module = self.interface, self.module

        def flat_totals_of(windows: list[Window]) -> list[np.ndarray]:
            return [module.flattened(plan, *totals) for totals in totals_of(windows)]

        if plan.model.is_random:
            blocks = [(n, flat) for (_, n), flat in zip(windows, flat_totals_of(windows), strict=True)]
            if stderr:
                return interface.summarise(plan, {}, blocks, {}, *[flat_totals_of] if sampler == SOBOL else [])
            return interface.unpack(plan, {}, *module.unflattened(plan, sum(flat for _, flat in blocks) / plan.samples))
        ((sums, results),) = totals_of(windows)
        state = {name: results[f"final:{name}"] for name in of_role("final", results)}
        result = module.Result(sums.item(0), interface.gradients(plan, sums, results), None, state)
        if stderr:
            result.stderr = {"loss": 0.0} | {name: np.zeros_like(slope) for name, slope in result.grad.items()}
        return result


def _ranges(length: int, count: int) -> list[tuple[int, int]]:
    count = max(1, min(count, length))
    return list(itertools.pairwise(length * k // count for k in range(count + 1)))


def _split_examples(plan: Any, arrays: Arrays, shards: int) -> tuple[list[int], list[Arrays]]:
    """Each shard's first example, and its arrays. The largest Dask array stays in the chunks that it has."""
    batched, times = set(plan.batched), [f"start:{clock}" for clock in plan.model.clocks]
    if batched and plan.model.is_random and of_role("start", arrays) and batched.isdisjoint(times):
        # This keeps a shard with as many examples as samples from reading its state's first axis as samples.
        arrays = arrays | {times[0]: arrays.get(times[0], 0) + np.zeros(plan.batch, np.int64)}
        batched.add(times[0])
    remote = [array for key, array in arrays.items() if key in batched and dask.is_dask_collection(array)]
    if remote and plan.examples:
        sizes = tuple(size for size in max(remote, key=lambda array: array.nbytes).chunks[0] if size)
        ranges = list(itertools.pairwise([0, *itertools.accumulate(sizes)]))
    else:
        ranges = _ranges(plan.examples, shards)
    columns = {key: _pieces(array, ranges if key in batched else None) for key, array in arrays.items()}
    parts = [{key: pieces[k * (key in batched)] for key, pieces in columns.items()} for k in range(len(ranges))]
    return [first for first, _ in ranges], parts


def _pieces(array: Any, ranges: list[tuple[int, int]] | None) -> Sequence[Any]:
    if not dask.is_dask_collection(array):
        return [array] if ranges is None else [array[first:last] for first, last in ranges]
    chunks: list[Any] = list(array.shape)
    if ranges is not None:
        chunks[0] = tuple(last - first for first, last in ranges)
    return array.rechunk(tuple(chunks)).to_delayed(optimize_graph=False).ravel()


def _joined(plan: Any, shards: Sequence[Totals]) -> Totals:
    """The totals of one window over all the examples."""

    def added(parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(np.sum(parts, 0, np.float64), plan.dtype)

    results = {}
    for key in shards[0][1]:
        parts = [own[key] for _, own in shards]
        role, _, name = key.partition(":")
        source = next((given for given in (name, f"start:{name}") if given in plan.shapes), None)
        is_shared = role == "grad" and source and source not in plan.batched and plan.per(key) != PER_CALL
        results[key] = parts[0] if len(parts) == 1 else added(parts) if is_shared else np.concatenate(parts)
    return added([sums for sums, _ in shards]), results
