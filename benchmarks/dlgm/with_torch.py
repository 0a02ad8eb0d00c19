from __future__ import annotations

from collections.abc import Callable

import torch
from torch.nn import functional

from ..harness.suite import Form, Forms
from ..harness.torch_forms import compiled, differentiated, leaves_of
from .problem import Latent


def forms(case: Latent) -> Forms:
    return forms_of(case, case.free_energy)


def forms_of(case: Latent, bound: Callable[..., torch.Tensor]) -> Forms:
    """`bound` takes what `free_energy` does."""
    p, v, shape = leaves_of(case.params()), torch.from_numpy(case.data()), case.noise().shape

    def loss(noise: torch.Tensor) -> torch.Tensor:
        return bound(lambda w, x: functional.linear(x, p[w], p[w.lower()]), functional, torch.exp, v, noise)

    shared = differentiated(lambda: loss(torch.from_numpy(case.noise())), p).run()

    def build(way: Callable[..., Form]) -> Form:
        return way(lambda: loss(torch.randn(shape)), p)._replace(answer=lambda _: shared)

    return {"eager": lambda: build(differentiated), "compiled": lambda: build(compiled)}
