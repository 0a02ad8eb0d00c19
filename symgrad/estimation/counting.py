"""How many observations there are, when some entries are padding, missing or masked."""

from __future__ import annotations

import contextlib
import copy
from typing import Any

import numpy as np

from ..templates.support.interface.tangents import run_pushforward
from .replicates import terms_of_the_loss


def observations(objective: Any, x: np.ndarray, of: str) -> int:
    """The entries of an output, or the terms of the loss, that are not 0 or that the parameters or the data can move.

    A 0 with no slope may be a true observation, such as one at the origin of a line through it. That one answers
    to a shift of the data, which leaves alone what can be a mask: an input of 0s and 1s, or a NaN.
    """
    if objective.plan.model.is_random:
        return (
            terms_of_the_loss(objective)
            if of == "loss"
            else int(np.count_nonzero(np.nan_to_num(objective.output(x, of))))
        )
    if (is_live := _live(objective, x, of)).all():
        return is_live.size
    interface, plan = objective.interface, objective.plan
    if of == "loss" and len(objective.places) < len(interface.parameters):
        # A term counts as well if only the parameters that were held move it.
        arrays = objective.arrays | {
            name: x[place].reshape(shape).astype(interface.dtype) for name, (place, shape) in objective.places.items()
        }
        whole = type(objective)(
            interface, interface.plan("gradient", arrays, None, plan.steps_option, None, plan.threads), arrays
        )
        return observations(whole, whole.x0, of)
    shifted, model = copy.copy(objective), interface.model
    shifted.arrays = dict(objective.arrays)
    for k, name in enumerate(model.named("data", "series")):
        if (given := shifted.arrays[name]).dtype.kind == "f" and not np.isin(given, (0, 1)).all():
            size = np.abs(given[np.isfinite(given)]).max(initial=0)
            shifted.arrays[name] = given + given.dtype.type(size * 2**-10 * (k + 2) ** 0.5)
    # A model that refuses such data is left with what the parameters move.
    with contextlib.suppress(ValueError):
        is_live |= _live(shifted, x, of)
    return int(np.count_nonzero(is_live))


def _live(objective: Any, x: np.ndarray, of: str) -> np.ndarray:
    is_live = objective.jacobian(x, of).reshape(-1, len(x)).any(1)
    if of == "loss" and is_live.all():
        return is_live
    values = (_terms(objective, x) if of == "loss" else objective.output(x, of)).ravel()
    return (is_live | (values != 0)) & ~np.isnan(values)


def _terms(objective: Any, x: np.ndarray) -> np.ndarray:
    params, plan = objective.unpack(x), objective.plan.for_entry_point("forward")
    arrays = objective.arrays | {name: np.asarray(params[name], plan.dtype) for name in objective.places}
    still = {f"direction:{name}": np.zeros_like(arrays[name]) for name in objective.places}
    return run_pushforward(objective.interface, plan, arrays, still, (key := "score:terms themselves",))[key]
