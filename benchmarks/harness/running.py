"""Starts each contender in a process of its own, one after another, and the same number of times."""

from __future__ import annotations

import itertools
import json
import math
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import psutil
from tqdm import tqdm

from .store import ROOT, Rows
from .suite import Case, Suite
from .timing import hopeless_forms
from .worker import Request

#: These would hold NumPy's BLAS to the kernels of an older processor.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def others_seconds() -> float:
    """The processor time that the machine has spent outside this process and its finished children."""
    spent = psutil.cpu_times()
    return spent.user + spent.system + getattr(spent, "nice", 0) - sum(os.times()[:4])


def in_process(request: Request, environment: Mapping[str, str], label: str) -> list[dict[str, Any]]:
    """A figure for each case."""
    inherited = {name: value for name, value in os.environ.items() if name not in UNSET}
    command, pipe = [sys.executable, "-m", f"{__package__}.worker"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=ROOT, env={**inherited, **environment}) as process:
        assert process.stdin and process.stdout
        with process.stdin:
            pickle.dump(request, process.stdin)
        lines = tqdm(process.stdout, label, len(request.cases), leave=False, disable=None)
        figures = [json.loads(line) for line in lines]
    lost = {"error": f"the process ended with status {process.returncode}"}
    return figures + [lost] * (len(request.cases) - len(figures))


def run_suite(
    suite: Suite, cases: Sequence[Case], contenders: Sequence[str], budget: float, rounds: int, earlier: Rows
) -> Rows:
    """Each contender's best figure of the rounds: JAX's time can differ severalfold between processes.

    An error counts before any figure. Forms that were hopeless in a round, or in the `earlier` rows, are left out.
    """
    rows: Rows = {case.name: {} for case in cases}
    for number, name in itertools.product(range(rounds), contenders):
        contender, known = suite.contenders[name], rows if number else earlier
        work = [(case, hopeless_forms(known.get(case.name, {}).get(name, {}))) for case in cases]
        figures = in_process(Request(contender.entry, work, budget), contender.environment, name)
        for case, figure in zip(cases, figures, strict=True):
            held = rows[case.name].get(name, figure)
            rows[case.name][name] = min(held, figure, key=lambda own: own.get("value", -math.inf))
    return rows
