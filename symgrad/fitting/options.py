"""Reads the keywords of `sg.fit`: which are its own, whether they make sense, and what a resumed run gives for them."""

from __future__ import annotations

import itertools
import math
import numbers
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..interop.arguments import Signature
from ..templates.support.interface.clocks import by_clock
from ..templates.support.interface.spelling import known_as
from .results import Checkpoint, Fit
from .rules import DECAYS, Rule

#: The options that give way to an input of the same name.
YIELDING = ("weight_decay", "momentum", "validation", "patience", "callback", "resume")
_DEFAULT_RATE, _DECAY_OF_ADAMW = 1e-3, 0.01


def separate(fit: Any, model: Any, options: dict[str, Any], inputs: dict[str, Any], batches: Any) -> Any:
    """Moves from `options` to `inputs` what the model takes for an input. Gives the batches, none of them used up."""
    if isinstance(batches, Mapping):
        raise TypeError("batches must be an iterable of dicts of inputs, and is one dict: pass it as keywords")
    names, own = model.named("data", "series"), _keywords_of(fit)
    if batches is None and (hidden := [name for name in names if name in own and name not in YIELDING]):
        raise TypeError(f"the input {min(hidden)} is named like an option of fit: pass the inputs as batches=[{{...}}]")
    if shared := [name for name in YIELDING if name in names and options[name] is not None]:
        first, batches = ({}, None) if batches is None else _peeked(batches)
        for name in shared:
            if name not in first:
                inputs[name], options[name] = options[name], None
    if model.has_dropout:
        refuse_training(inputs)
    passed_on = dict.fromkeys((*Signature(model).keywords, "wrt"))
    known = tuple(name for name in passed_on if name != "training" or name in names)
    if unknown := [name for name in inputs if known_as(name, known) not in known]:
        keywords = ", ".join(own[2:])
        raise TypeError(f"fit has no keyword {unknown[0]}. Its own are {keywords}, and it passes on {', '.join(known)}")
    return batches


def _keywords_of(function: Any) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _peeked(batches: Iterable[Any]) -> tuple[Any, Iterable[Any]]:
    head = list(itertools.islice(batches, 1))
    return head[0] if head else {}, itertools.chain(head, batches) if isinstance(batches, Iterator) else batches


def refuse_training(inputs: Mapping[str, Any]) -> None:
    if "training" in inputs:
        raise TypeError("fit sets training= itself, to True for updates and False for validation: leave it out")


def inherited_by_validation(model: Any, inputs: Mapping[str, Any], validation: Any, are_shared: bool) -> dict[str, Any]:
    """The options of training, and the inputs that all its batches share. Steps pass only where nothing gives them."""
    names = {*Signature(model).options, *(model.named("data", "series") if are_shared else ())} - {"steps"}
    inherited = {name: given for name, given in inputs.items() if known_as(name, names) in names}
    lengths = validation.get("lengths") if isinstance(validation, Mapping) else None
    known = {model.fields[name].clock for name in model.named("series")}
    known |= set(lengths) if isinstance(lengths, Mapping) else set(() if lengths is None else model.clocks)
    steps = {clock: own for clock, own in by_clock(model, "steps", inputs.get("steps")).items() if clock not in known}
    has_own_span = "time" in known or (isinstance(validation, Mapping) and validation.get("times") is not None)
    if model.has_duration and (has_own_span or np.ndim(inherited.get("duration", 0))):
        # Over other steps it would give another dt, and one for each example belongs to those of training.
        inherited.pop("duration", None)
    return inherited | ({"steps": steps} if steps else {})


def as_number(name: str, number: Any, least: float = 0, is_finite: bool = True) -> float:
    if not isinstance(number, numbers.Real):
        raise TypeError(f"{name} must be a number, and got {number!r}")
    if not float(number) >= least:
        raise ValueError(f"{name} must {'be positive' if least else 'not be negative'}, and got {number!r}")
    if is_finite and math.isinf(number):
        raise ValueError(f"{name} must be finite, and got {number!r}")
    return float(number)


def roles_of(model: Any) -> dict[str, str]:
    return {name: model.fields[name].role for name in model.named("param", "data", "series", "state")}


def resumed_fit(resume: Any, params: Any, model: Any) -> Fit | None:
    if resume is None:
        if params is None:
            raise TypeError("fit needs `params` to start from, such as module.init(), or else resume=")
        return None
    if params is not None:
        raise TypeError("resume= brings its own parameters, so `params` must be None")
    if not isinstance(resume, Fit | str | os.PathLike):
        raise TypeError(f"resume takes a Fit or the path that its save wrote, and got a {type(resume).__name__}")
    earlier, what = (resume, "the Fit to resume") if isinstance(resume, Fit) else (Fit.load(resume), os.fspath(resume))
    if (checkpoint := earlier.checkpoint) is None:
        raise ValueError("the Fit to resume did not come from this sg.fit: pass its .params as `params`")
    if difference := _difference(checkpoint, earlier.params, model):
        raise ValueError(
            f"{what} is another model's: {difference}. To start a new run from its parameters, pass those as `params`: "
            "sg.Fit.load(path).params reads them from a file"
        )
    return earlier


def _difference(checkpoint: Checkpoint, params: Any, model: Any) -> str:
    """The plainest sign that a run trained another model than this, if it did."""
    differing = sorted({name for name, _ in checkpoint.roles.items() ^ roles_of(model).items()})
    if checkpoint.model != model.name or differing:
        detail = f", and the two differ in {', '.join(differing)}" if differing else ""
        return f"it trained {checkpoint.model}, this module is {model.name}{detail}"
    for name in (name for name in model.named("param") if name in params):
        had, has = np.shape(params[name]), model.fields[name].shape
        if len(had) != len(has) or any(own.isdigit() and int(own) != n for own, n in zip(has, had, strict=True)):
            return f"its {name} has the shape {had}, and here it is sg.param({', '.join(has)})"
    return "" if checkpoint.loss_digest == model.loss_digest else f"it trained a {model.name} with other equations"


def kept_wrt(inputs: dict[str, Any], checkpoint: Checkpoint | None) -> list[str] | None:
    """Leaves in `inputs` the `wrt` that was given, or else that of the run to resume, as a list."""
    wrt = inputs.pop("wrt", checkpoint.wrt if checkpoint else None)
    if wrt is not None:
        inputs["wrt"] = wrt = list(wrt) if isinstance(wrt, Iterable) and not isinstance(wrt, str) else [wrt]
    return wrt


def rule_of(earlier: Rule | None, method: Any, rate: Any, weight_decay: Any, momentum: Any, clip: Any) -> Rule:
    """What is left out is as it was in the `earlier` run, or else has its default."""
    method = (earlier.method if earlier else "adam") if method is None else method
    if not isinstance(method, str) or method not in DECAYS:
        raise ValueError(f"method must be one of {', '.join(DECAYS)}, and got {method!r}")
    usual = Rule(method, _DEFAULT_RATE, _DECAY_OF_ADAMW if method == "adamw" else 0, 0, math.inf)
    if earlier:
        if DECAYS[method] != DECAYS[earlier.method]:
            raise ValueError(
                f"method={method!r} cannot resume a run of {earlier.method}, whose moments are not its own: pass "
                "that run's .params as `params` to start afresh"
            )
        if rate is None and earlier.rate is None:
            raise TypeError("the rate of the run to resume was a function, which is not kept: pass rate= again")
        usual = earlier if method == earlier.method else usual._replace(rate=earlier.rate, clip=earlier.clip)
    rule = Rule(
        method,
        usual.rate if rate is None else None if callable(rate) else as_number("rate", rate),
        usual.weight_decay if weight_decay is None else as_number("weight_decay", weight_decay),
        usual.momentum if momentum is None else as_number("momentum", momentum),
        usual.clip if clip is None else as_number("clip", clip, sys.float_info.min, is_finite=False),
    )
    if rule.momentum and method != "sgd":
        raise ValueError(f'momentum belongs to method="sgd", and the method is {method}')
    return rule
