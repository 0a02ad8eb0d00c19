from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp

from ...dlgm.with_jax import forms_of
from ...harness.suite import Forms
from .problem import Bound


def forms(case: Bound) -> Forms:
    def loss(*arguments: Any) -> Any:
        return jnp.sum(math.log(case.samples) - jax.nn.logsumexp(case.log_weights(*arguments), 1))

    return forms_of(case, loss)
