"""The process of one contender. It reads a `Request` from stdin and writes a line of JSON for each case."""

from __future__ import annotations

import contextlib
import json
import pickle
import pkgutil
import sys
from typing import Any, NamedTuple

from .suite import Case, Probe
from .timing import best_form, ready


class Request(NamedTuple):
    entry: str
    #: Each with the forms to leave out, and the seconds that they took when they were last timed.
    cases: list[tuple[Case, dict[str, float]]]
    #: Seconds for each median. With none, the forms are compiled and not timed.
    budget: float


def figure_of(request: Request, case: Case, left_out: dict[str, float]) -> dict[str, Any]:
    entry = pkgutil.resolve_name(request.entry)
    if isinstance(case, Probe):
        return {"value": getattr(entry, case.function)(*case.arguments)}
    offered = entry(case)
    if not offered:
        return {"abstains": True}
    forms = {name: build for name, build in offered.items() if name not in left_out} or offered
    if not request.budget:
        for build in forms.values():
            ready(build)
        return {}
    figure = best_form(forms, request.budget)
    figure["forms"] = {name: left_out[name] for name in offered if name in left_out} | figure["forms"]
    return figure


def serve(request: Request) -> None:
    for case, left_out in request.cases:
        try:
            with contextlib.redirect_stdout(sys.stderr):
                figure = figure_of(request, case, left_out)
        except Exception as error:  # A contender that cannot run is a result, and the other cases go on.
            figure = {"error": f"{type(error).__name__}: {error}".splitlines()[0]}
        print(json.dumps(figure), flush=True)


if __name__ == "__main__":
    serve(pickle.load(sys.stdin.buffer))
