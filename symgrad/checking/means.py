"""Compares what a module estimates, by its own draws or rule, with the mean of the model as it was written.

The model is read literally and sampled by NumPy's generator. Its slopes are differences of its mean at common noise,
which no estimator enters, with a step long enough for paths to cross a jump. All seeds are fixed.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..ir import Evaluation, Point, Role, Specification
from ..ir.operations import WIENER, is_draw
from ..ir.operations.pools import has_pools
from ..proofs.numerical.reference import Reference
from ..proofs.numerical.sampling import generator
from .calls import Calls, keyed
from .checker import unwatched
from .report import FAILED, OK, SKIPPED, Comparison, raised, worst
from .simulation import INNER_STEP, Simulation

#: The module's mean is that of so many independent batches, whose spread gives its standard error.
_BATCHES = 32
#: In standard errors. Student's t with 31 degrees of freedom passes it once in ten million.
_ALLOWED = 7
#: Relative to each entry. A disagreement must outlast the shorter steps.
_STEP, _SHORTENINGS = 0.1, (1, 8, 64, 512, 4096)
#: A variance that fewer samples than this make up is itself unreliable.
_FEWEST_EFFECTIVE = 12
#: A tolerance beyond this share of the value says too little to count as a pass.
_SHARP = 0.5
#: More points are tried until one has a tolerance this low.
_SOUGHT = 0.15
#: Each result is compared at this many points where it is sharp, if the first so many hold them.
_SHARP_POINTS, _MOST_POINTS = 2, 5
#: A baseline that is not independent biases most where samples are fewest.
_CALLS_OF_TWO_SAMPLES = 1024
_FORWARD, _GRADIENT = "forward, against the model's mean", "gradient, against differences of the model's mean"
_FEW_SAMPLES = "gradient, samples=2, against the same"


class _Refusal(Exception):
    """A module may refuse paths that leave a chart, or a sum that a few of them swamp."""


class Mean(NamedTuple):
    """`slack` bounds what is not chance, such as the error of a difference. `size` is that of a usual sample."""

    value: float
    error: float
    slack: float = 0.0
    is_reliable: bool = True
    size: float = 0.0
    samples: Any = None

    @classmethod
    def of(cls, samples: Any, slack: float = 0.0) -> Mean:
        samples = np.ravel(samples)
        mean, squares = samples.mean(), (samples - samples.mean()) ** 2
        # Differences of a constant are rounding alone.
        is_constant = squares.mean() <= (1e-6 * mean) ** 2
        is_reliable = is_constant or squares.sum() ** 2 >= _FEWEST_EFFECTIVE * (squares**2).sum()
        error = math.sqrt(squares.mean() / (len(samples) - 1))
        return cls(mean, error, slack, is_reliable and np.isfinite(mean), np.abs(samples).mean(), samples)

    @property
    def width(self) -> float:
        return _ALLOWED * self.error + self.slack if self.is_reliable else math.inf


def compare_means(module: ModuleType, model: Specification, reference: Reference) -> list[Comparison]:
    """Nothing, for a model with no draws."""
    if not any(is_draw(node) or node.op is WIENER for node in model.equations.order()):
        return []
    if has_pools(model.equations):
        return [Comparison("mean", SKIPPED, "the model reduces over samples, so it was compared at given noise alone")]
    written, found = Simulation(model, reference), defaultdict[tuple[str, str], list[Comparison]](list)
    excuse, tried = "no point was found where all samples are finite", 0
    most_points = _MOST_POINTS if written.is_cheap else _SHARP_POINTS + 1

    def is_wanted(call: str, key: str) -> bool:
        sharp = [comparison for comparison in found[call, key] if comparison.status != SKIPPED]
        if call == _FEW_SAMPLES:
            # They are slow, and can tell only where many samples have just told well.
            is_telling = any(c.status == OK and c.tolerance < 2 * _SOUGHT for c in found.get((_GRADIENT, key), [])[-1:])
            return is_telling and not sharp and len(found[call, key]) < _SHARP_POINTS
        return len(sharp) < _SHARP_POINTS or min(comparison.tolerance for comparison in sharp) > _SOUGHT

    with np.errstate(all="ignore"):
        for point in written.points():
            try:
                for key, comparison in _AtPoint(module, written, point).comparisons(is_wanted):
                    found[comparison.call, key].append(comparison)
            except _Refusal as refusal:
                excuse = f"the module refuses the points tried: {refusal}"
                continue
            except Exception as error:  # Whatever else it raises is a finding.
                return [raised("mean", error)]
            has_failed = any(comparison.status == FAILED for each in found.values() for comparison in each)
            tried += 1
            if has_failed or tried == most_points or not any(itertools.starmap(is_wanted, found)):
                break
    results = [worst(each, Comparison(call, SKIPPED, f"{key}: {excuse}")) for (call, key), each in found.items()]
    sharp = [result for result in results if result.status != SKIPPED]
    lines = [worst((c for c in sharp if c.call == call), sharp[0]) for call in dict.fromkeys(c.call for c in sharp)]
    lines += [result for result in results if result.status == SKIPPED and result.call != _FEW_SAMPLES]
    return lines or [Comparison("mean", SKIPPED, excuse)]


class _AtPoint:
    def __init__(self, module: ModuleType, written: Simulation, point: Point) -> None:
        self.module, self.written, self.point = module, written, point
        self.calls = calls = Calls(written.reference, point)
        self.inputs = {name: value for name, value in calls.inputs.items() if name != "noise"}
        self.rounding = 1e3 * float(written.reference.float.eps) + 1e-6
        self.noises = [written.noise(run) for run in range(written.runs)]
        results, self.levels = written.equations.results, calls.value_levels
        shown = [key for key, node in results.items() if key == "loss" or node in written.sampled]
        batches = [self._values(written.run(point, noise), shown) for noise, _ in self.noises]
        self.values = {key: np.concatenate([batch[key] for batch in batches], axis=1) for key in shown}
        self.weights = np.concatenate([np.broadcast_to(weights, written.samples) for _, weights in self.noises])

    def _values(self, evaluation: Evaluation, keys: list[str]) -> dict[str, np.ndarray]:
        """With a row for each entry, in the module's order, and a column for each sample."""
        values, samples = {}, self.written.samples
        for key in keys:
            value = np.moveaxis(evaluation.at_level(self.written.equations.results[key], self.levels[key]), -2, 0)
            values[key] = np.broadcast_to(value, (*value.shape[:-1], samples)).reshape(-1, samples)
        return values

    def _called(self, function: str, seed: int, samples: int, **options: Any) -> dict[str, Any]:
        if self.module.DESCRIPTION.is_random:
            options |= {"samples": samples, "seed": seed}
        try:
            return keyed(getattr(self.module, function)(self.calls.params, **self.inputs, **options))
        except ValueError as refusal:
            raise _Refusal(refusal) from None

    def _batches(self, function: str, samples: int, **options: Any) -> list[dict[str, Any]]:
        if not self.module.DESCRIPTION.is_random:
            return [self._called(function, 0, 0, **options)] * _BATCHES
        return [self._called(function, seed, samples, **options) for seed in range(_BATCHES)]

    def comparisons(self, is_wanted: Callable[[str, str], bool]) -> Iterator[tuple[str, Comparison]]:
        """Of each result that is still wanted, under its key."""
        if not all(np.isfinite(values).any() for values in self.values.values()):
            return
        groups = self.written.groups
        if keys := [key for key in self.values if is_wanted(_FORWARD, key)]:
            forward = self._batches("forward", len(self.weights) // _BATCHES)
            yield from ((key, self._of_value(_FORWARD, key, forward)) for key in keys)
        wrt, slopes = [name for group in groups for name in group], list(map(self._slopes, groups))
        for call in (_GRADIENT, _FEW_SAMPLES) if "pilot" in self.module.DESCRIPTION.entry_points else (_GRADIENT,):
            batches = None
            for direction, slope in slopes:
                if is_wanted(call, key := ", ".join(Role.GRAD.of(name) for name in direction)):
                    batches = batches or self._gradients(call, wrt)
                    yield key, self._of_slope(call, key, direction, slope, batches)

    def _gradients(self, call: str, wrt: list[str]) -> list[dict[str, Any]]:
        if call == _GRADIENT:
            return self._batches("gradient", 2 * len(self.weights) // _BATCHES, wrt=wrt)
        with unwatched(self.module):
            return [self._called("gradient", seed, 2, wrt=wrt) for seed in range(_CALLS_OF_TWO_SAMPLES)]

    def _of_value(self, name: str, key: str, batches: list[dict[str, Any]]) -> Comparison:
        values = self.values[key]
        if key == "loss":
            truth = Mean.of(values * self.weights, self.rounding * np.abs(values * self.weights).mean())
            is_seen = values.std() > 0 or self.written.equations.results[key] not in self.written.sampled
            truth = truth._replace(is_reliable=truth.is_reliable and is_seen)
            return _compared(name, key, [batch[key] for batch in batches], truth)
        # A bounded function of each entry tells its place and its spread, whatever its tails are.
        centre, spread = np.median(values, axis=1, keepdims=True), values.std(1, keepdims=True)
        spread = spread + 1e3 * self.rounding * np.abs(centre) + 1e-30

        def features(entries: np.ndarray) -> np.ndarray:
            squashed = np.tanh((entries - centre) / spread)
            signs = generator(key).choice([-1, 1], (len(values), 1))
            return np.stack([(signs * squashed).mean(0), (squashed**2).mean(0), squashed.mean(0) ** 2])

        own = np.array([features(np.reshape(batch[key], (-1, len(values))).T).mean(1) for batch in batches])
        truths = [Mean.of(feature * self.weights, 2e-3) for feature in features(values)]
        found = [_compared(name, key, own[:, k], truth._replace(size=0.5)) for k, truth in enumerate(truths)]
        return worst(found, found[0])

    def _slopes(self, names: list[str]) -> tuple[dict[str, np.ndarray], Callable[[int], Mean]]:
        """A direction, and what gives the slope along it with a step shortened by some factor."""
        direction, known = {}, dict[int, Mean]()
        for name in names:
            entries, rng = self.point.inputs[name], generator("direction", name)
            size = np.nan_to_num(np.maximum(np.abs(entries), 0.3), nan=0)
            direction[name] = size * rng.uniform(0.5, 1, entries.shape) * rng.choice([-1, 1], entries.shape)
        forward = self.written.reference.compiled["forward"].equations
        moved = self.written.reference.sampler(self.written.frame).admitted(self.point.with_inputs(direction), forward)
        direction = {name: moved.inputs[name] for name in names}

        def slope(shortening: int) -> Mean:
            if shortening not in known:
                steps = (_STEP / shortening / 4**k for k in range(8))
                means = (self._difference(direction, step) for step in steps)
                known[shortening] = next(filter(None, means), Mean(math.nan, 0, 0, False))
            return known[shortening]

        return direction, slope

    def _difference(self, direction: Mapping[str, np.ndarray], step: float) -> Mean | None:
        """None if the step leaves the domain."""
        losses = []
        for (noise, _), k in itertools.product(self.noises, (2, -2, 1, -1)):
            moved = {name: self.point.inputs[name] + k * step * along for name, along in direction.items()}
            losses.append(self.written.loss_beside(self.point, moved, noise, abs(k) * INNER_STEP))
            if not np.isfinite(losses[-1]).all():
                return None
        far, far_back, near, near_back = (np.ravel(losses[k::4]) * self.weights for k in range(4))
        here = self.values["loss"][0] * self.weights
        slopes = (near - near_back) / (2 * step)
        # The third and fourth differences show the error of the first, whether it comes from a bend or a kink.
        third = slopes - (far - far_back) / (4 * step)
        fourth = (2 * (near + near_back - 2 * here) - (far + far_back - 2 * here) / 2) / step
        # An event too rare to be sampled may still count.
        unseen = (self.rounding + 10 / len(here)) * np.abs(slopes).mean() + self.rounding * np.abs(here).mean()
        mean = Mean.of(slopes, 1.5 * abs(third.mean()) + abs(fourth.mean()) / 2 + unseen)
        return mean._replace(is_reliable=mean.is_reliable and bool(slopes.any()))

    def _of_slope(
        self,
        name: str,
        key: str,
        direction: Mapping[str, np.ndarray],
        slope: Callable[[int], Mean],
        batches: list[dict],
    ) -> Comparison:
        own = [
            sum(np.sum(batch[Role.GRAD.of(name)] * along, where=along != 0) for name, along in direction.items())
            for batch in batches
        ]
        # A step that is long for this loss only widens the tolerance.
        is_long = slope(1).slack > _ALLOWED * slope(1).error + 0.01 * slope(1).size
        lengths = _SHORTENINGS[1:] if is_long and slope(_SHORTENINGS[1]).width < slope(1).width else _SHORTENINGS
        first = _compared(name, key, own, truth := slope(lengths[0]))
        for other in map(slope, lengths[1:] if first.status == FAILED else ()):
            # A loss that wiggles within the step misleads most samples. A jump that a short step misses moves few.
            gap, closer = abs(np.mean(own) - truth.value), _compared(name, key, own, other)
            if (
                other.is_reliable
                and closer.status != FAILED
                and np.median(abs(other.samples - truth.samples)) > gap / 8
            ):
                return closer
        return first


def _compared(name: str, key: str, batches: Any, truth: Mean) -> Comparison:
    """Errors are relative to the size of a sample."""
    own = Mean.of(np.asarray(batches, float))
    # Calls of so few samples may all miss a rare event.
    if not truth.is_reliable or (name == _FEW_SAMPLES and not (own.is_reliable and own.error)):
        return Comparison(name, SKIPPED, f"{key}, whose mean a few samples decide")
    error, tolerance = abs(own.value - truth.value), _ALLOWED * math.hypot(own.error, truth.error) + truth.slack
    scale = truth.size or 1.0
    if not error <= tolerance:
        return Comparison(name, FAILED, key, error / scale, tolerance / scale)
    if tolerance > _SHARP * scale:
        return Comparison(name, SKIPPED, f"{key}, which is too noisy to tell", error / scale, tolerance / scale)
    return Comparison(name, OK, key, error / scale, tolerance / scale)
