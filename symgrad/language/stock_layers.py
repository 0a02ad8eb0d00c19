"""The mistakes that people make with `symgrad.layers`, most of them by habit from `torch.nn`.

The checks are kept apart so that those classes hold only equations.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from ..errors import ModelError, WrongType
from ..ir import Level
from ..ir.shapes import show
from .body import Holder
from .declarations import State
from .values import Value

#: What stands here for the keywords of other libraries.
_KEYWORDS = {
    "bidirectional": "make a second cell with `reverse=True`, and join the two results with `sg.concat`",
    "num_layers": "make a cell for each layer, and give each the result of the last",
    "dropout": "apply `sg.dropout` between layers",
    "batch_first": "leave it out: a model has no axis for examples or steps",
    "activation": "apply the function to the layer's result",
    "nonlinearity": "write `RNN(D, H, activation=sg.relu)`",
}


def is_stock(layer: Holder) -> bool:
    """A class that derives from one of them is its author's own."""
    return type(layer).__module__ == "symgrad.layers"


def check_options(layer: Holder, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    name, method = type(layer).__name__, layer.__init__  # type: ignore[misc]
    parts = inspect.signature(method).parameters
    usage = ", ".join(f"{key}=…" if part.kind is part.KEYWORD_ONLY else key for key, part in parts.items())
    hints = [_KEYWORDS[key] for key in keywords if key in _KEYWORDS and key not in parts]
    _check_fit(name, method, arguments, keywords, "; ".join(hints) or f"write `{name}({usage})`")


def check_call(layer: Holder, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    name, held = type(layer).__name__, vars(layer)
    state = held.get("h")
    fix = f"call it with its input alone{_how_to_start(layer)}"
    (x,) = _check_fit(name, layer.__call__, arguments, keywords, fix)  # type: ignore[operator]
    if not isinstance(x, Value):
        return
    if isinstance(state, State) and (given := x.node.level).clock not in ("", state.node.level.clock):
        keyword = "without `clock=`" if given.clock == Level.STEP.clock else f"as `{name}(…, clock={given.clock})`"
        raise ModelError(
            f"this `{name}` runs on the clock {state.node.level.clock!r}, and its input varies on {given.clock!r}",
            f"make it {keyword}, or read that input through `sg.stack_over_time`, `.final` or a reduction",
        )
    if (weights := held.get("U", held.get("W"))) is None:
        return
    wanted, shape = weights.node.shape[1:], x.node.shape
    if (shape if state is not None else shape[-1:]) != wanted:
        if not shape:
            fix = "a scalar becomes a vector of one entry by `x[None]`"
        elif shape[-1:] == wanted:
            fix = "give it the value at one step, and not a stack: it runs over the steps by itself"
        else:
            fix = f"make it for that width, as in `{name}(x.shape[-1], H)`"
        raise ModelError(f"this `{name}` takes vectors of shape {show(wanted)}, and its input is {show(shape)}", fix)


def unread_attribute(layer: Holder, attribute: str) -> ModelError:
    """For `cell.init = start`, which Python would accept, and the layer would ignore."""
    name = type(layer).__name__
    declared = [f"`.{key}`" for key, held in vars(layer).items() if isinstance(held, Value) and not held.node.operands]
    fix = f"it declares {', '.join(declared)}, and takes its options when it is made{_how_to_start(layer)}"
    return ModelError(f"this `{name}` has no `.{attribute}`, and would not read it", fix)


def _how_to_start(layer: Holder) -> str:
    return "; to start it from a value, set `cell.h.init`" if "h" in vars(layer) else ""


def _check_fit(
    name: str, method: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any], fix: str
) -> list[Any]:
    try:
        return list(inspect.signature(method).bind(*arguments, **keywords).arguments.values())
    except TypeError as error:
        raise WrongType(f"`{name}`: {error}", fix) from None
