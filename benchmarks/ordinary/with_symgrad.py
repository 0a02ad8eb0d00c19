"""Every size is left open, so one module serves all the cases of a kind."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

import numpy as np

import symgrad as sg

from ..harness.suite import Forms
from ..harness.symgrad_forms import gradient_forms, module_of
from .problem import Ordinary


class Namespace:
    def __init__(self) -> None:
        self.states: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(sg, name)

    def zeros(self, shape: Any) -> Any:
        return sg.zeros(*np.atleast_1d(shape))

    def rows(self, table: Any, place: Any) -> Any:
        return table[place]

    pick = rows

    def cross_entropy(self, scores: Any, label: Any) -> Any:
        return -sg.log_softmax(scores)[label]

    def attend(self, query: Any, key: Any, value: Any) -> Any:
        return sg.softmax(query @ key.T / sg.sqrt(key.shape[-1])) @ value

    def scan(self, step: Callable[..., Any], starts: list[Any], *series: Any) -> Any:
        states = [sg.state(*start.shape) for start in starts]
        following, seen = step(*states, *series)
        for state, start, value in zip(states, starts, following, strict=True):
            state.init, state.next = start, value
        self.states += states
        return [state.final for state in states], seen


def model_of(case: Ordinary) -> type[sg.Model]:
    kind, xp, sizes, arrays = case.kind, Namespace(), collections.defaultdict[str, Any](sg.size), {}
    declare = sg.series if "steps" in case.sizes else sg.data

    class Model(sg.Model):
        for name, letters in kind.params.items():
            vars()[name] = arrays[name] = sg.param(*map(sizes.__getitem__, letters))
        for name, own in kind.inputs.items():
            if own.is_draw:
                arrays[name] = sg.normal(sg.zeros(*map(sizes.__getitem__, own.shape)), std=1)
            else:
                arrays[name] = declare(
                    *map(sizes.__getitem__, own.shape), index=sizes[own.index] if own.index else None
                )
            vars()["draw" if own.is_draw else name] = arrays[name]
        vars().update(sizes)
        loss = kind.loss(xp, **arrays)
        states = xp.states

    return Model


def arguments_of(case: Ordinary) -> dict[str, Any]:
    data = case.data()
    if "steps" in case.sizes and "rows" in case.sizes:
        return {name: array.swapaxes(0, 1).copy() for name, array in data.items()}
    return data | ({"noise": {"draw": data["noise"]}} if "samples" in case.sizes else {})


def forms(case: Ordinary) -> Forms:
    return gradient_forms(module_of(model_of(case), case.kind.dtype), case.params(), **arguments_of(case))
