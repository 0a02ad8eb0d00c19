"""Minibatch descent with a diagonal preconditioner, on any generated module."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
import math
import numbers
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from time import monotonic
from types import ModuleType
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..interop.arguments import Signature, current_interface_of
from ..interop.portable import as_keywords
from ..templates.support.interface.conversion import as_count
from ..templates.support.interface.labels import HIDDEN_AXES, OF_EXAMPLES, Labels, require_agreement
from ..templates.support.interface.spelling import AnySpelling, known_as

#: For each method, the decay of the running mean of the gradient, and of its square.
_DECAYS = {"adam": (0.9, 0.999), "rmsprop": (0.0, 0.99)}
_BAR = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
_REDRAW_SECONDS = 0.5
#: An update passes over the parameters many times, so it takes as many as stay in cache.
_NUMBERS_AT_ONCE = 2**15


@dataclasses.dataclass
class Fit:
    """The trained parameters, and the loss of each update for one example at one step."""

    params: dict[str, np.ndarray]
    losses: list[float]


def fit(
    module: ModuleType,
    params: Mapping[str, Any],
    batches: Iterable[Mapping[str, Any]] | None = None,
    *,
    epochs: int | None = None,
    updates: int | None = None,
    seconds: float | None = None,
    batch_size: int | None = None,
    rate: float | Callable[[float], float] = 1e-3,
    method: str = "adam",
    clip: float | None = None,
    carry_state: bool = False,
    shuffle_seed: int | None = 0,
    progress: bool = True,
    **inputs: Any,
) -> Fit:
    """Minimises the module's loss from `params`, which are left as they are.

    The data is either `inputs`, cut into shuffled minibatches of `batch_size` examples, or `batches`, an iterable of
    dicts of inputs. Other keywords, such as `wrt=` or `threads=`, go to `module.gradient`. Training stops at the first
    of `epochs`, `updates` and `seconds` to run out: by default, after one epoch. `rate` may be a function of the
    fraction done. `clip` bounds the norm of the gradient for one example at one step. With `carry_state`, each batch
    starts from the state that the last one left: truncated BPTT.
    """
    if not hasattr(module, "INTERFACE"):
        raise TypeError(f"fit takes a generated module, such as sg.compile(Model), and got {module!r}")
    interface = current_interface_of(module, "sg.fit")
    if isinstance(batches, Mapping):
        raise TypeError("batches must be an iterable of dicts of inputs, and is one dict: pass it as keywords")
    own_keywords = list(inspect.signature(fit).parameters)[:-1]
    if batches is None and (hidden := set(own_keywords).intersection(module.DESCRIPTION.named("data", "series"))):
        raise TypeError(f"the input {min(hidden)} is named like an option of fit: pass the inputs as batches=[{{...}}]")
    known = (*Signature(module.DESCRIPTION).keywords, "wrt")
    if unknown := [name for name in inputs if known_as(name, known) not in known]:
        keywords = ", ".join(name for name in own_keywords if name not in ("module", "params"))
        raise TypeError(f"fit has no keyword {unknown[0]}. Its own are {keywords}, and it passes on {', '.join(known)}")
    if method not in _DECAYS:
        raise ValueError(f"method must be {' or '.join(_DECAYS)}, and got {method!r}")
    _check_number("rate", 0 if callable(rate) else "None" if rate is None else rate, least=0)
    _check_number("seconds", seconds, least=0)
    counts = {"epochs": epochs, "updates": updates, "batch_size": batch_size, "seed": inputs.pop("seed", None)}
    epochs, updates, batch_size, seed = (
        None if count is None else as_count(name, count, int(name == "batch_size")) for name, count in counts.items()
    )
    _check_number("clip", clip, least=sys.float_info.min)
    if carry_state and batch_size is not None:
        raise ValueError("carry_state needs `batches` that continue one another, and batch_size shuffles examples")
    if carry_state and module.DESCRIPTION.is_random:
        raise ValueError("carry_state cannot work on a sampled model, whose gradient keeps no state")
    start = interface.gather(params, {}, None, None)
    descent, labels = _Descent(module, start, method), _LabelsSeen(getattr(start, "labels", ()), carry_state)
    trained = descent.params
    if epochs is None and updates is None and seconds is None:
        epochs = 1
    # One seed for all updates would train on one fixed set of draws.
    seeds = None if seed is None else np.random.default_rng(seed)
    if batches is None:
        one_epoch, per_epoch = _minibatches(interface, params, inputs, batch_size, shuffle_seed)
        shared: dict[str, Any] = {}
    elif batch_size is not None:
        raise ValueError("batch_size cuts up arrays, and `batches` are already cut: give only one of the two")
    else:
        one_epoch, per_epoch, shared = lambda: ((batch, 1.0) for batch in batches), _length(batches), inputs
    planned = 0 if 0 in (epochs, updates, seconds) else min(updates or math.inf, (epochs or math.inf) * per_epoch)
    state, started, redraw = None, 0.0, 0.0
    losses: list[float] = []

    # The bar shows the fraction done, which the updates or the seconds may set.
    with tqdm(total=1.0, disable=not progress, mininterval=0, miniters=0, bar_format=_BAR) as bar:
        for batch, share, is_first in _epochs(one_epoch, epochs):
            elapsed = monotonic() - started if losses else 0
            done = max(len(losses) / planned if planned else 1, elapsed / (seconds or math.inf))
            if done >= 1:
                break
            carried = {"state": state} if carry_state and not is_first else {}
            drawn = {"seed": int(seeds.integers(2**63))} if seeds else {}
            given = {**shared, **drawn, **batch, **carried}
            plan, arrays = interface.prepare("gradient", trained, given, given.pop("wrt", None))
            if type(arrays) is not dict:
                labels.check(arrays.labels)
            result, points = _gradient(interface, plan, arrays, share)
            if not math.isfinite(result.loss):
                advice = "lower the rate, or look for NaN in the data" if losses else "check the data and `params`"
                raise FloatingPointError(f"the loss is {result.loss} at update {len(losses) + 1}: {advice}")
            # The first call may compile, which is no part of the training.
            started = started if losses else monotonic()
            descent.step(result.grad, points, rate(done) if callable(rate) else rate, clip)
            state = result.state
            losses.append(result.loss / points)
            if elapsed >= redraw:
                redraw = elapsed + _REDRAW_SECONDS
                _show(bar, done, losses)
        _show(bar, 1, losses)
    spellings = getattr(start, "spellings", {})
    fitted = {**params, **{spellings.get(name, name): array.copy() for name, array in trained.items()}}
    is_respelled = spellings or not set(module.DESCRIPTION.other_spellings).isdisjoint(trained)
    return Fit(AnySpelling(fitted) if is_respelled else fitted, losses)


class _LabelsSeen:
    """A batch must have the parameters' columns and the first batch's, and to carry state its examples too."""

    def __init__(self, of_parameters: Sequence[Labels], carry_state: bool) -> None:
        self.of_parameters, self.carry_state = of_parameters, carry_state
        self.first: dict[tuple[str, int], Labels] = {}

    def check(self, labelled: Sequence[Labels]) -> None:
        if self.of_parameters:
            require_agreement([*self.of_parameters, *(own for own in labelled if own.axis not in HIDDEN_AXES)])
        for own in labelled:
            is_carried = self.carry_state and own.axis == OF_EXAMPLES
            if is_carried or (own.axis not in HIDDEN_AXES and own.are_names):
                own = own._replace(example=None)
                first = self.first.setdefault((own.key, own.number), own._replace(word=f"first batch's {own.word}"))
                require_agreement([first, own])


def _show(bar: Any, done: float, losses: list[float]) -> None:
    bar.set_postfix_str(f"update {len(losses)}, loss {fmean(losses[-20:]):.4g}" if losses else "", refresh=False)
    bar.update(done - bar.n)


def _check_number(name: str, number: Any, least: float) -> None:
    if number is None:
        return
    if not isinstance(number, numbers.Real):
        raise TypeError(f"{name} must be a number, and got {number!r}")
    if not float(number) >= least:
        raise ValueError(f"{name} must {'be positive' if least else 'not be negative'}, and got {number!r}")


def _length(batches: Iterable[Any]) -> float:
    return len(batches) if hasattr(batches, "__len__") else math.inf  # type: ignore[arg-type]


def _epochs(one_epoch: Callable[[], Iterator[Any]], epochs: int | None) -> Iterator[tuple[Any, float, bool]]:
    """Each batch, its share of the data, and whether it starts an epoch. It ends early if the data runs out."""
    for epoch in itertools.count() if epochs is None else range(epochs):
        number = -1
        for number, (batch, share) in enumerate(one_epoch()):
            yield batch, share, number == 0
        if number < 0 and epoch and epochs:
            raise ValueError(f"batches ran out after one of {epochs} epochs: pass a list, and not a generator")
        if number < 0:
            return


def _minibatches(
    interface: Any, params: Any, inputs: dict[str, Any], batch_size: int | None, seed: int | None
) -> tuple[Callable[[], Iterator[Any]], float]:
    options = dict(inputs)
    plan, arrays = interface.prepare("gradient", params, options, options.pop("wrt", None))
    if batch_size is not None and plan.batch is None:
        raise ValueError("batch_size needs inputs with a batch axis, and none has one")
    # The inputs are converted once. A part of the lengths may add up to the steps, so those are stated.
    passed_on = ("wrt", *Signature(interface.model).options)
    options = {name: given for name, given in inputs.items() if name in passed_on}
    options |= {"steps": plan.steps} if plan.end_to_end else {}
    whole = as_keywords({key: arrays[key] for key in plan.shapes if key not in interface.parameters}, options)
    if batch_size is None:
        return lambda: iter([(whole, 1.0)]), 1
    generator = np.random.default_rng(seed)

    def one_epoch() -> Iterator[Any]:
        order = generator.permutation(plan.batch)
        for start in range(0, plan.batch, batch_size):
            rows = order[start : start + batch_size]
            yield as_keywords({key: arrays[key][rows] for key in plan.batched}, whole), len(rows) / plan.batch

    return one_epoch, math.ceil(plan.batch / batch_size)


def _gradient(interface: Any, plan: Any, arrays: dict[str, Any], share: float) -> tuple[Any, int]:
    """A minibatch's result, with its share of the penalty, and how many examples and steps it holds."""
    arrays["weight:penalty"] = np.array(share, plan.dtype)
    steps = arrays["lengths"].sum() if "lengths" in arrays else max(plan.steps, 1)
    points = int(steps) * (1 if "lengths" in plan.batched else plan.examples)
    return interface.estimate(plan, arrays, stderr=False), max(points, 1)


class _Descent:
    """Adam, of which RMSprop is the case without momentum. Parameters are kept within their bounds."""

    def __init__(self, module: ModuleType, start: dict[str, np.ndarray], method: str) -> None:
        self.decays, self.count = _DECAYS[method], 0
        ends = itertools.accumulate((array.size for array in start.values()), initial=0)
        self.places = dict(zip(start, itertools.pairwise(ends), strict=True))
        #: The parameters end to end, their slopes, and the decaying sums of the slopes and of their squares.
        self.flat = np.zeros((4, sum(array.size for array in start.values())), module.DESCRIPTION.dtype)
        self.params, self.slopes = (
            {name: row[slice(*place)].reshape(start[name].shape) for name, place in self.places.items()}
            for row in self.flat[:2]
        )
        self.bounds = []
        for name, array in self.params.items():
            array[...], field = start[name], module.DESCRIPTION.fields[name]
            sides = [(np.maximum, field.lower), (np.minimum, field.upper)]
            self.bounds += [(name, keep, np.array(bound, array.dtype)) for keep, bound in sides if bound is not None]
        self.pieces = functools.cache(self._pieces)

    def _pieces(self, *names: str) -> list[tuple[np.ndarray, ...]]:
        """The rows of `flat` for these parameters, joined where they are neighbours and cut where they are long."""
        runs: list[list[int]] = []
        for start, stop in sorted(self.places[name] for name in names):
            runs.append([runs.pop()[0] if runs and runs[-1][1] == start else start, stop])
        cuts = [
            (k, min(k + _NUMBERS_AT_ONCE, stop)) for start, stop in runs for k in range(start, stop, _NUMBERS_AT_ONCE)
        ]
        return [tuple(self.flat[:, start:stop]) for start, stop in cuts]

    def step(self, grad: dict[str, np.ndarray], points: int, rate: float, clip: float | None) -> None:
        if not (names := [name for name in grad if name in self.params]):
            raise ValueError("wrt names no parameter, so there is nothing to train")
        for name in names:
            self.slopes[name][...] = grad[name]
        pieces = self.pieces(*names)
        # `dot` would wake the threads of BLAS, which then spin on the cores that the module needs.
        norm = math.sqrt(sum([float(np.einsum("i,i", slope, slope)) for _, slope, _, _ in pieces])) / points
        if not math.isfinite(norm):
            raise FloatingPointError(f"the gradient is not finite at update {self.count + 1}: lower the rate")
        self.count += 1
        momentum, memory = self.decays
        # These factors make means of the sums, whose weights fall short of their limits at first.
        spread = math.sqrt((1 - memory**self.count) / (1 - memory))
        stride = rate * spread * (1 - momentum) / (1 - momentum**self.count)
        factors = [min(1, clip / norm if clip and norm else 1) / points, momentum, memory, 1e-8 * spread, stride]
        # NumPy takes twice as long over a Python number.
        scale, kept, remembered, floor, length = [np.array(factor, self.flat.dtype) for factor in factors]
        for value, slope, total, squares in pieces:
            slope *= scale
            total *= kept
            total += slope
            slope *= slope
            squares *= remembered
            squares += slope
            np.sqrt(squares, slope)
            slope += floor
            np.divide(total, slope, slope)
            slope *= length
            value -= slope
        for name, keep, bound in self.bounds:
            if name in grad:
                keep(self.params[name], bound, out=self.params[name])
