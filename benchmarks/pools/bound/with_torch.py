from __future__ import annotations

import math
from typing import Any

import torch

from ...dlgm.with_torch import forms_of
from ...harness.suite import Forms
from .problem import Bound


def forms(case: Bound) -> Forms:
    def loss(*arguments: Any) -> torch.Tensor:
        return torch.sum(math.log(case.samples) - case.log_weights(*arguments).logsumexp(1))

    return forms_of(case, loss)
