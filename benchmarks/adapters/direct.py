"""The step with no framework."""

from __future__ import annotations

from typing import Any

from ..cells.problem import Network
from ..cells.with_symgrad import module_for
from ..harness.suite import Form, Forms
from ..harness.symgrad_forms import answer_of
from . import RATE


def forms(case: Network) -> Forms:
    module, params, data = module_for(case), case.params(), case.data()
    module.gradient(params, **data)

    def step() -> Any:
        result = module.gradient(params, **data)
        for name, array in params.items():
            array -= RATE * result.grad[name]
        return result

    return {"direct": lambda: Form(step, answer_of)}
