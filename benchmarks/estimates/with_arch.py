"""The model is built before the timing, and fitted from the common start or from its own."""

from __future__ import annotations

import functools
from typing import Any

from arch import arch_model

from ..harness.suite import Form, Forms
from .problem import Volatility


def forms(case: Volatility) -> Forms:
    model = arch_model(case.data(), vol="GARCH" if case.model == "GJR" else "EGARCH", o=1, dist="t", rescale=False)

    def run(start: Any) -> dict[str, Any]:
        found = model.fit(disp="off", starting_values=start, cov_type="robust")
        return {"loss": -found.loglikelihood, "estimates": found.params, "errors": found.std_err}

    starts = {"common start": case.flat_start(), "own start": None}
    return {name: functools.partial(Form, functools.partial(run, own), dict, True) for name, own in starts.items()}
