from __future__ import annotations

import functools
from typing import Any

import jax
import numpy as np

from ...harness.jax_forms import jitted, named
from ...harness.suite import Form, Forms
from .problem import Encoder

#: The order of the axes of a picture and of a kernel.
LAYOUTS = {"channels first": ("NCHW", "OIHW"), "channels last": ("NHWC", "HWIO")}


def _turned(array: Any, old: str, new: str) -> Any:
    return np.einsum(f"{old}->{new}", array).copy() if array.ndim == 4 else array


def forms(case: Encoder) -> Forms:
    def build(pictures: str, kernels: str) -> Form:
        def layer(x: Any, kernel: Any, bias: Any) -> Any:
            axes = pictures, kernels, pictures
            sums = jax.lax.conv_general_dilated(x, kernel, (2, 2), [(1, 1)] * 2, dimension_numbers=axes)
            return jax.nn.relu(sums + (bias if pictures == "NHWC" else bias[:, None, None]))

        def loss(p: dict[str, Any], x: Any, y: Any) -> Any:
            features = jax.numpy.einsum(f"{pictures}->NCHW", layer(layer(x, p["A"], p["a"]), p["B"], p["b"]))
            return ((features.reshape(case.batch, -1) @ p["E"].T + p["e"] - y) ** 2).sum()

        def answer(result: Any) -> Any:
            return {name: _turned(np.asarray(array), kernels, "OIHW") for name, array in named(result).items()}

        params, (x, y) = {name: _turned(array, "OIHW", kernels) for name, array in case.params().items()}, case.data()
        return jitted(jax.value_and_grad(loss), params, _turned(x, "NCHW", pictures), y, answer=answer)

    return {name: functools.partial(build, *axes) for name, axes in LAYOUTS.items()}
