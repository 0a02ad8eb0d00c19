"""The step with `torch.optim`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

import symgrad as sg

from ..cells.problem import Network
from ..cells.with_symgrad import module_for
from ..cells.with_torch import Tensors, network
from ..harness.suite import Form, Forms
from ..harness.torch_forms import differentiated, leaves_of
from . import RATE


def training(loss: Callable[[], torch.Tensor], p: Tensors) -> Form:
    gradient, optimiser = differentiated(loss, p), torch.optim.SGD(p.values(), RATE)
    gradient.run()

    def step() -> Any:
        result = gradient.run()
        optimiser.step()
        return result

    return gradient._replace(run=step)


def native(case: Network) -> Forms:
    return {"loop": lambda: training(*network(case))}


def adapted(case: Network) -> Forms:
    f, p = sg.to_torch(module_for(case)), leaves_of(case.params())
    data = {name: torch.from_numpy(array) for name, array in case.data().items()}
    return {"to_torch": lambda: training(lambda: f(p, **data)["loss"], p)}
