"""The loss on inputs that are held out, and the parameters that did best on them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .batches import LabelsSeen, points_in
from .options import refuse_training
from .results import Arrays


class Validation:
    """Its draws are the same after every epoch, so that a gain is the parameters' and not luck."""

    def __init__(
        self, interface: Any, params: Arrays, inputs: Any, inherited: Any, seed: int, labels: LabelsSeen
    ) -> None:
        if not isinstance(inputs, Mapping):
            raise TypeError(f"validation must be a dict of inputs, and is a {type(inputs).__name__}")
        model, given = interface.model, {**inherited, **inputs}
        if model.has_dropout:
            refuse_training(given)
            given["training"] = False
        if model.is_random:
            given.setdefault("seed", int(np.random.SeedSequence(seed, spawn_key=(0,)).generate_state(1, np.uint64)[0]))
        try:
            self.plan, self.arrays = interface.prepare("forward", params, given)
            labels.check_columns(getattr(self.arrays, "labels", ()))
        except (TypeError, ValueError) as error:
            raise type(error)(f"in validation, {error}") from None
        if missing := [name for name in model.named("data", "series") if name not in self.arrays]:
            raise TypeError(f"validation needs the input {missing[0]}, which the loss reads")
        self.interface, self.points = interface, points_in(self.plan, self.arrays)
        if not self.points:
            raise ValueError("validation has no example with a step")

    def loss(self, params: Arrays) -> float:
        return self.interface.run(self.plan, self.arrays | params)[0].item(0) / self.points


class Best:
    """The parameters of the epoch with the least validation loss, and how many epochs have passed `since`."""

    def __init__(self, patience: int) -> None:
        self.patience, self.loss, self.since = patience, math.inf, 0
        self.params: Arrays = {}
        #: Whether no update has been made since.
        self.is_latest = False

    def keep(self, params: Arrays, loss: float, since: int = 0) -> None:
        self.params, self.loss, self.since = copied(params), math.inf if math.isnan(loss) else loss, since
        self.is_latest = True

    def consider(self, params: Arrays, loss: float) -> None:
        if loss < self.loss or not self.params:
            self.keep(params, loss)
        else:
            self.since += 1

    @property
    def is_out_of_patience(self) -> bool:
        return self.since >= self.patience


def copied(arrays: Mapping[str, Any]) -> Arrays:
    return {name: np.array(array) for name, array in arrays.items()}
