from __future__ import annotations

import functools
from collections.abc import Callable

import torch

from ...harness.suite import Form, Forms
from ...harness.torch_forms import compiled, differentiated, leaves_of
from .problem import DISTANCES, Mixture


def forms(case: Mixture) -> Forms:
    def build(mode: Callable[..., Form], way: str) -> Form:
        p, x = leaves_of(case.params()), torch.tensor(case.data())
        solve = functools.partial(torch.linalg.solve_triangular, upper=False)
        return mode(lambda: case.loss(torch, solve, torch.logsumexp, DISTANCES[way], p, x), p)

    found: Forms = {way: functools.partial(build, differentiated, way) for way in DISTANCES}
    return found | {"compiled, inverted factors": functools.partial(build, compiled, "inverted factors")}
