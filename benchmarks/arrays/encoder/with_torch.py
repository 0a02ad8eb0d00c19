from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch.nn import functional

from ...harness.suite import Form, Forms
from ...harness.torch_forms import compiled, differentiated
from .problem import Encoder


def forms(case: Encoder) -> Forms:
    def build(way: Callable[..., Form], layout: torch.memory_format) -> Form:
        def placed(array: object) -> torch.Tensor:
            tensor = torch.tensor(array)
            return tensor.to(memory_format=layout) if tensor.ndim == 4 else tensor

        p = {name: placed(array).requires_grad_() for name, array in case.params().items()}
        x, y = map(placed, case.data())

        def loss() -> torch.Tensor:
            first = functional.conv2d(x, p["A"], p["a"], stride=2, padding=1).relu()
            second = functional.conv2d(first, p["B"], p["b"], stride=2, padding=1).relu()
            return ((functional.linear(second.flatten(1), p["E"], p["e"]) - y) ** 2).sum()

        return way(loss, p)

    return {
        "channels first": functools.partial(build, differentiated, torch.contiguous_format),
        "channels last": functools.partial(build, differentiated, torch.channels_last),
        "compiled, channels last": functools.partial(build, compiled, torch.channels_last),
    }
