"""symgrad as its users call it."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

import symgrad as sg

from .suite import Form, Forms

#: A contender chooses this through its environment.
BACKEND = os.environ.get("BENCHMARK_BACKEND", "numba")


@functools.cache
def module_of(model: type[sg.Model], dtype: str, backend: str = BACKEND, products: str = "full") -> Any:
    return sg.compile(model, dtype=dtype, backend=backend, products=products)


def answer_of(result: Any) -> dict[str, Any]:
    return {"loss": result.loss, **result.grad}


def gradient_forms(
    module: Any, params: dict[str, Any], answer: Callable[[Any], Any] = answer_of, **inputs: Any
) -> Forms:
    """The one form: the public call, with its checks, packing and allocation."""
    run = functools.partial(module.gradient, params, **inputs)
    return {"gradient": lambda: Form(run, answer, is_cold=True)}
