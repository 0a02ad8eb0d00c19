"""Minibatch descent with a diagonal preconditioner, on any generated module."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
import math
import numbers
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from statistics import fmean
from time import monotonic
from types import ModuleType
from typing import Any

import numpy as np
from tqdm.auto import tqdm

#: For each method, the decay of the running mean of the gradient, and of its square.
_DECAYS = {"adam": (0.9, 0.999), "rmsprop": (0.0, 0.99)}
_BAR = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"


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
    if isinstance(batches, Mapping):
        raise TypeError("batches must be an iterable of dicts of inputs, and is one dict: pass it as keywords")
    own_keywords = inspect.signature(fit).parameters.keys() - {"inputs"}
    if batches is None and (hidden := own_keywords.intersection(module.DESCRIPTION.named("data", "series"))):
        raise TypeError(f"the input {min(hidden)} is named like an option of fit: pass the inputs as batches=[{{...}}]")
    if method not in _DECAYS:
        raise ValueError(f"method must be {' or '.join(_DECAYS)}, and got {method!r}")
    _check_number("rate", 0 if callable(rate) else "None" if rate is None else rate, least=0)
    for name, number in {"epochs": epochs, "updates": updates, "seconds": seconds}.items():
        _check_number(name, number, least=0, is_whole=name != "seconds")
    _check_number("batch_size", batch_size, least=1, is_whole=True)
    _check_number("clip", clip, least=sys.float_info.min)
    if carry_state and batch_size is not None:
        raise ValueError("carry_state needs `batches` that continue one another, and batch_size shuffles examples")
    if carry_state and module.DESCRIPTION.is_random:
        raise ValueError("carry_state cannot work on a sampled model, whose gradient keeps no state")
    interface = module.INTERFACE
    trained = {name: array.copy() for name, array in interface.gather(params, {}, None, None).items()}
    if epochs is None and updates is None and seconds is None:
        epochs = 1
    # One seed for all updates would train on one fixed set of draws.
    seed = inputs.pop("seed", None)
    _check_number("seed", seed, least=0, is_whole=True)
    seeds = None if seed is None else np.random.default_rng(seed)
    if batches is None:
        one_epoch, per_epoch = _minibatches(interface, trained, inputs, batch_size, shuffle_seed)
        shared: dict[str, Any] = {}
    elif batch_size is not None:
        raise ValueError("batch_size cuts up arrays, and `batches` are already cut: give only one of the two")
    else:
        one_epoch, per_epoch, shared = lambda: ((batch, 1.0) for batch in batches), _length(batches), inputs
    planned = 0 if 0 in (epochs, updates, seconds) else min(updates or math.inf, (epochs or math.inf) * per_epoch)
    descent, state, started = _Descent(module, trained, method), None, monotonic()
    losses: list[float] = []

    # The bar shows the fraction done, which the updates or the seconds may set.
    with tqdm(total=1.0, disable=not progress, mininterval=0.5, bar_format=_BAR) as bar:
        for batch, share, is_first in _epochs(one_epoch, epochs):
            done = max(len(losses) / planned if planned else 1, (monotonic() - started) / (seconds or math.inf))
            bar.update(min(done, 1) - bar.n)
            if done >= 1:
                break
            carried = {"state": state} if carry_state and not is_first else {}
            drawn = {"seed": int(seeds.integers(2**63))} if seeds else {}
            result, points = _gradient(interface, trained, {**shared, **drawn, **batch, **carried}, share)
            if not math.isfinite(result.loss):
                advice = "lower the rate, or look for NaN in the data" if losses else "check the data and `params`"
                raise FloatingPointError(f"the loss is {result.loss} at update {len(losses) + 1}: {advice}")
            descent.step(result.grad, points, rate(done) if callable(rate) else rate, clip)
            state = result.state
            losses.append(result.loss / points)
            bar.set_postfix_str(f"update {len(losses)}, loss {fmean(losses[-20:]):.4g}", refresh=False)
        bar.update(1 - bar.n)
    return Fit({**params, **trained}, losses)


def _check_number(name: str, number: Any, least: float, is_whole: bool = False) -> None:
    if number is None:
        return
    if not isinstance(number, numbers.Integral if is_whole else numbers.Real):
        raise TypeError(f"{name} must be {'an int' if is_whole else 'a number'}, and got {number!r}")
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
    interface: Any, params: dict[str, Any], inputs: dict[str, Any], batch_size: int | None, seed: int | None
) -> tuple[Callable[[], Iterator[Any]], float]:
    options = dict(inputs)
    plan, arrays = interface.prepare("gradient", params, options, options.pop("wrt", None))
    if batch_size is not None and plan.batch is None:
        raise ValueError("batch_size needs inputs with a batch axis, and none has one")
    if batch_size is None:
        return lambda: iter([(inputs, 1.0)]), 1
    generator = np.random.default_rng(seed)

    def one_epoch() -> Iterator[Any]:
        order = generator.permutation(plan.batch)
        for start in range(0, plan.batch, batch_size):
            rows, batch = order[start : start + batch_size], dict(inputs)
            for key in plan.batched:
                role, _, name = key.rpartition(":")
                option = {"start": "state"}.get(role, role)
                batch[option or name] = {**batch[option], name: arrays[key][rows]} if role else arrays[key][rows]
            yield batch, len(rows) / plan.batch

    return one_epoch, math.ceil(plan.batch / batch_size)


def _gradient(interface: Any, params: dict[str, Any], inputs: dict[str, Any], share: float) -> tuple[Any, int]:
    """A minibatch's result, with its share of the penalty, and how many examples and steps it holds."""
    plan, arrays = interface.prepare("gradient", params, inputs, inputs.pop("wrt", None))
    arrays["weight:penalty"] = np.array(share, plan.dtype)
    steps = np.broadcast_to(arrays.get("lengths", max(plan.steps, 1)), plan.examples)
    return interface.estimate(plan, arrays, stderr=False), max(int(steps.sum()), 1)


class _Descent:
    """Adam, of which RMSprop is the case without momentum. Parameters are kept within their bounds."""

    def __init__(self, module: ModuleType, params: dict[str, np.ndarray], method: str) -> None:
        self.params, self.decays, self.count = params, _DECAYS[method], 0
        self.fields = module.DESCRIPTION.fields
        self.means, self.squares = ({name: np.zeros_like(p) for name, p in params.items()} for _ in self.decays)

    def step(self, grad: dict[str, np.ndarray], points: int, rate: float, clip: float | None) -> None:
        grad = {name: slope for name, slope in grad.items() if name in self.params}
        if not grad:
            raise ValueError("wrt names no parameter, so there is nothing to train")
        norm = math.sqrt(sum(float(np.vdot(slope, slope)) for slope in grad.values())) / points
        if not math.isfinite(norm):
            raise FloatingPointError(f"the gradient is not finite at update {self.count + 1}: lower the rate")
        scale = min(1, clip / norm if clip and norm else 1) / points
        self.count += 1
        momentum, memory = self.decays
        # Both running means start at 0, and these factors undo that bias.
        spread = math.sqrt(1 - memory**self.count)
        stride = rate * spread / (1 - momentum**self.count)
        for name, slope in grad.items():
            mean, square, field = self.means[name], self.squares[name], self.fields[name]
            slope *= scale
            mean *= momentum
            mean += (1 - momentum) * slope
            slope *= slope
            square *= memory
            square += (1 - memory) * slope
            self.params[name] -= stride * mean / (np.sqrt(square) + 1e-8 * spread)
            if field.lower is not None or field.upper is not None:
                np.clip(self.params[name], field.lower, field.upper, out=self.params[name])
