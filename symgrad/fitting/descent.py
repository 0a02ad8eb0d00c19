"""Minibatch descent on any generated module: `sg.fit`, and its loop over epochs and batches."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from time import monotonic
from types import ModuleType
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..interop.arguments import current_interface_of, module_for
from ..templates.support.interface.conversion import as_count
from .batches import Batches, GivenBatches, Minibatches
from .options import as_number, inherited_by_validation, kept_wrt, resumed_fit, rule_of, separate
from .results import Fit
from .run import Run
from .validation import Best, Validation

_BAR = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
_REDRAW_SECONDS = 0.5


def fit(
    module: ModuleType,
    params: Mapping[str, Any] | None = None,
    batches: Iterable[Mapping[str, Any]] | None = None,
    *,
    epochs: int | None = None,
    updates: int | None = None,
    seconds: float | None = None,
    batch_size: int | None = None,
    rate: float | Callable[[float], float] | None = None,
    method: str | None = None,
    weight_decay: float | None = None,
    momentum: float | None = None,
    clip: float | None = None,
    carry_state: bool | None = None,
    validation: Mapping[str, Any] | None = None,
    patience: int | None = None,
    callback: Callable[[Fit], bool | None] | None = None,
    resume: Fit | str | os.PathLike[str] | None = None,
    seed: int | None = None,
    shuffle_seed: int | None = None,
    progress: bool = True,
    **inputs: Any,
) -> Fit:
    """Minimises the module's loss from `params`, which are left as they are, or goes on with the run to `resume`.

    The data is either `inputs`, cut into shuffled minibatches of `batch_size` examples, or `batches`, an iterable of
    dicts of inputs. Other keywords, such as `wrt=` or `threads=`, go to `module.gradient`. Training stops at the first
    of `epochs`, `updates`, `seconds` and `patience` to run out: by default, after one epoch.

    `method` is "adam" (the default), "adamw", "rmsprop" or "sgd". `rate` is 0.001 by default, and may be a function of
    the fraction done. `clip` bounds the norm of the gradient for one example at one step. With `carry_state`, each
    batch starts from the state that the last one left: truncated BPTT.

    After each epoch the loss is taken on the `validation` inputs, and `callback` is given the `Fit` so far. It ends
    training by returning True. After Ctrl-C, the `KeyboardInterrupt` holds the `Fit` so far as its `fit`.
    """
    current_interface_of(module, "sg.fit")
    for own in (inputs, validation, *(batches[:1] if isinstance(batches, list | tuple) else ())):
        module = module_for(module, own) if isinstance(own, dict) else module
    interface = module.INTERFACE
    model = interface.model
    if hasattr(module, "CONSTRAINTS"):
        raise TypeError(
            f"sg.fit cannot keep the constraint {model.relations[0][0]} of {model.name}: use sg.estimate, or make it "
            "hold by construction, as a softmax does for shares"
        )
    options: dict[str, Any] = {"weight_decay": weight_decay, "momentum": momentum, "validation": validation}
    options |= {"patience": patience, "callback": callback, "resume": resume}
    batches = separate(fit, model, options, inputs, batches)
    weight_decay, momentum, validation, patience, callback, resume = options.values()

    epochs, updates = _count("epochs", epochs), _count("updates", updates)
    seed, shuffle_seed = _count("seed", seed), _count("shuffle_seed", shuffle_seed)
    batch_size, patience = _count("batch_size", batch_size, least=1), _count("patience", patience, least=1)
    seconds = None if seconds is None else as_number("seconds", seconds, is_finite=False)
    if epochs is None and updates is None and seconds is None and patience is None:
        epochs = 1
    if patience is not None and validation is None:
        raise ValueError("patience counts epochs with no gain on the validation inputs: pass validation={...}")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of the Fit, and got {callback!r}")
    if batches is not None and batch_size is not None:
        raise ValueError("batch_size cuts up arrays, and `batches` are already cut: give only one of the two")
    if carry_state and batch_size is not None:
        raise ValueError("carry_state needs `batches` that continue one another, and batch_size shuffles examples")

    earlier = resumed_fit(resume, params, model)
    checkpoint, params = (earlier.checkpoint, earlier.params) if earlier else (None, params)
    wrt = kept_wrt(inputs, checkpoint)
    if carry_state is None:
        carry_state = checkpoint is not None and checkpoint.carry_state and batch_size is None
    if carry_state and model.cannot_carry:
        raise ValueError(f"carry_state cannot cut the series of {model.name}: {model.cannot_carry}")
    rule = rule_of(checkpoint.rule if checkpoint else None, method, rate, weight_decay, momentum, clip)
    if seed is None:
        seed = checkpoint.seed if checkpoint else int.from_bytes(os.urandom(16))
    if shuffle_seed is None:
        shuffle_seed = checkpoint.place.get("seed", seed) if checkpoint and seed == checkpoint.seed else seed
    source: Batches
    if batches is None:
        source = Minibatches(interface, params, inputs, batch_size, shuffle_seed)
    else:
        source = GivenBatches(batches, inputs)
    run = Run(interface, params, rule, seed, source, bool(carry_state))
    run.wrt = wrt
    if validation is not None:
        inherited = inherited_by_validation(model, inputs, validation, are_shared=batches is not None)
        run.validation = Validation(interface, run.optimiser.params, validation, inherited, seed, run.labels)
        run.best = Best(patience) if patience else None
    if earlier and checkpoint:
        run.resume(earlier, checkpoint)

    with run.uninterrupted.installed():
        try:
            # The bar shows the fraction done, which the updates or the seconds may set.
            with tqdm(total=1.0, disable=not progress, mininterval=0, miniters=0, bar_format=_BAR) as bar:
                if 0 not in (epochs, updates, seconds):
                    _Loop(run, bar, epochs, updates, seconds).train(rate if callable(rate) else None, callback)
                _show(bar, 1, run)
            return run.result(is_last=True)
        except KeyboardInterrupt as interrupt:
            interrupt.fit = run.result(is_last=True)  # type: ignore[attr-defined]
            interrupt.add_note(
                f"The {len(run.losses)} updates so far are in this exception's .fit, to use, save or resume. At a "
                "prompt or in a notebook, that is sys.last_value.fit."
            )
            raise


def _count(name: str, count: Any, least: int = 0) -> int | None:
    return None if count is None else as_count(name, count, least)


class _Loop:
    """Its limits count from where the run stands."""

    def __init__(self, run: Run, bar: Any, epochs: int | None, updates: int | None, seconds: float | None) -> None:
        self.run, self.bar, self.epochs, self.seconds = run, bar, epochs, seconds or math.inf
        in_epochs = epochs * run.batches.count - run.batches.position if epochs else math.inf
        self.planned = min(updates or math.inf, in_epochs)
        self.updates, self.done, self.started, self.redraw = 0, 0.0, 0.0, 0.0

    def train(self, schedule: Callable[[float], float] | None, callback: Callable[[Fit], Any] | None) -> None:
        run, first = self.run, self.run.epochs
        if run.best and run.best.is_out_of_patience:
            message = f"nothing is trained: the run to resume has had {run.best.since} epochs with no gain"
            warnings.warn(f"{message}, so it needs more patience than that", stacklevel=3)
        elif schedule and self.planned == self.seconds == math.inf:
            message = "rate is a function of the fraction done, which stays 0 in a run of unknown length"
            warnings.warn(f"{message}: pass updates=, seconds=, or epochs= with data that has a length", stacklevel=3)
        while run.epochs - first != self.epochs and self.done < 1 and not (run.best and run.best.is_out_of_patience):
            if not self._rest_of_epoch(schedule):
                return
            if not run.batches.position:
                if run.epochs > first and self.epochs:
                    raise ValueError(
                        f"batches ran out after one of {self.epochs} epochs: pass a list, and not a generator"
                    )
                return
            run.end_epoch()
            # A callback may well return what its last call did, such as the bytes that it wrote.
            if callback and isinstance(verdict := callback(run.result(is_last=False)), bool | np.bool_) and verdict:
                return

    def _rest_of_epoch(self, schedule: Callable[[float], float] | None) -> bool:
        """Whether it got to the end. It takes no batch that it does not train on."""
        run = self.run
        for batch, share in run.batches.rest_of_epoch():
            found = run.gradient(batch, share)
            # The first call may compile, which is no part of the training.
            self.started = self.started if self.updates else monotonic()
            rate = float(schedule(self.done)) if schedule else run.optimiser.rule.rate
            if rate is None or not 0 <= rate < math.inf:
                raise ValueError(f"rate must give finite numbers, none negative, and rate({self.done}) is {rate}")
            run.update(rate, *found)
            self.updates, elapsed = self.updates + 1, monotonic() - self.started
            self.done = max(self.updates / self.planned, elapsed / self.seconds)
            if elapsed >= self.redraw:
                self.redraw = elapsed + _REDRAW_SECONDS
                _show(self.bar, min(self.done, 1), run)
            if self.done >= 1:
                return run.batches.position == run.batches.count
        return True


def _show(bar: Any, done: float, run: Run) -> None:
    if bar.disable:
        return
    shown = [f"update {len(run.losses)}", f"loss {fmean(run.losses[-20:]):.4g}"] if run.losses else []
    shown += [f"validation {loss:.4g}" for loss in run.validation_losses[-1:]]
    bar.set_postfix_str(", ".join(shown), refresh=False)
    bar.update(done - bar.n)
