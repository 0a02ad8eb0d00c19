"""Medians, and the choice of a contender's best form."""

from __future__ import annotations

import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

from .agreement import sketch
from .suite import Form, Forms

#: A form this many times slower than the best is left out of later rounds.
HOPELESS = 3
#: A call of this many seconds is timed once, and needs no call before it to warm the caches.
LONG = 0.7


def median_seconds(run: Callable[[], Any], budget: float) -> float:
    """The median of as many timings as fit the budget, and of three at least. Short calls are timed in batches."""
    timer, deadline = timeit.Timer(run), time.perf_counter() + budget
    times = [timer.timeit(1)]
    batch = max(1, int(2e-4 / times[0]))
    while len(times) < 3 or time.perf_counter() < deadline:
        times.append(timer.timeit(batch) / batch)
    return statistics.median(times)


def ready(build: Callable[[], Form]) -> Form:
    form = build()
    if form.is_cold:
        form.run()
    return form


def best_form(forms: Forms, budget: float) -> dict[str, Any]:
    """Screens every form, then times the fastest afresh, so that the figure is not the luckiest of several."""
    screened: dict[str, float] = {}
    for name, build in forms.items():
        form, to_beat = ready(build), min(screened.values(), default=float("inf"))
        start = time.perf_counter()
        first = form.run()
        seconds = time.perf_counter() - start
        if seconds < LONG:
            seconds = timeit.timeit(form.run, number=1)
        if len(forms) > 1 and seconds < budget / 4:
            seconds = median_seconds(form.run, budget / 8)
        screened[name] = seconds
        if seconds < to_beat:
            winner, run, summary = name, form.run, sketch(form.answer(first))
    seconds = screened[winner] if screened[winner] >= LONG else median_seconds(run, budget)
    return {"value": seconds, "form": winner, "forms": screened, "sketch": summary}


def hopeless_forms(figure: dict[str, Any]) -> dict[str, float]:
    screened = figure.get("forms", {})
    return {name: seconds for name, seconds in screened.items() if seconds > HOPELESS * screened[figure["form"]]}
