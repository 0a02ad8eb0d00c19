"""The wait for a first result, the fixed costs, and how time and memory grow."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ..arrays.encoder.problem import Encoder
from ..cells.problem import Network
from ..gaussian.problem import Expectation
from ..harness.suite import Contender, Probe, Suite
from ..networks.attention.problem import Attention
from ..networks.sequences.problem import Translator
from ..odes.problem import Ode
from ..pools.bound.problem import Bound
from ..pools.calibration.problem import Calibration
from ..recursions.problem import Recursion
from ..sde.problem import Diffusion
from ..spheres.problem import Sphere
from ..wait.problem import Wait
from .contenders import ON_NUMPY, entry


def waiting(title: str, cases: Sequence[Wait], own: str, peer: str) -> Suite:
    sides = {"symgrad": f"symgrad_{own}", "jax": f"jax_{peer}"}
    processes = {name: Contender(entry(f"wait.processes:{function}")) for name, function in sides.items()}
    if peer == "later":
        processes["jax with no cache"] = Contender(entry("wait.processes:jax_new"), is_peer=False)
    return Suite(title, "Model, and its layers or terms", cases, processes, charted=False, budget=0.01)


WAITS = [
    *map(Wait, ["logistic", "garch", "kalman", "words", "autoencoder", "diffusion", "attention"]),
    *(Wait("lstm", 4), Wait("mamba"), Wait("mamba", 4), Wait("terms", 1000)),
]
#: Each count is then made four times as large.
LENGTHENING = {"terms": 250, "equations": 125, "states": 25, "lstm": 2, "mamba": 2}
LONG_WAITS = [Wait(model, count * factor) for model, count in LENGTHENING.items() for factor in (1, 4)]
OVERHEADS = [
    Probe("A call of GARCH, 1 series of 5 steps (µs)", "call_microseconds", (Recursion("garch", 1, 5),)),
    Probe("A call of the LSTM, 2 steps of hidden 4 (µs)", "call_microseconds", (Network("lstm", 1, 2, 2, 4, 1),)),
    Probe("Ragged over full batch, lstm 64,200,32,64,16", "ragged_ratio", (Network("lstm", 64, 200, 32, 64, 16),)),
    Probe("Ragged over full batch, garch 1000,2000", "ragged_ratio", (Recursion("garch", 1000, 2000),)),
    Probe("`symgrad --help` (s)", "help_seconds"),
    Probe("`symgrad generate lstm` (s)", "generation_seconds"),
    Probe("The LSTM's first result, with a cold cache (s)", "first_result_seconds", (False,)),
    Probe("The LSTM's first result in a later process (s)", "first_result_seconds", (True,)),
    *(Probe(f"Generation and first result of {n} fixed heads (s)", "heads_seconds", (n,)) for n in (2, 8, 32)),
    Probe("`symgrad generate`, 500 equations (s)", "large_model_seconds", ("generation",)),
    Probe("The first result of those, with a cold cache (s)", "large_model_seconds", ("result",)),
]
#: Each case, and the sizes that are made ten times as large in turn.
GROWING = {
    Network("lstm", 32, 100, 16, 64, 4): ("steps", "batch"),
    Recursion("garch", 200, 1000): ("steps", "series"),
    Expectation("rosenbrock", "full", 8, 10**5): ("samples",),
    Diffusion("coupled", 3, 4000, 50): ("steps", "paths"),
    Sphere("brownian", 3, 2000, 50): ("steps", "paths"),
    Ode("cycle", 200, 20, 1e-6): ("examples",),
    Bound(16, 32, 4, 20, 200): ("samples",),
    Calibration("heston", 7, 4, 8, 4000): ("paths", "substeps"),
    Translator(16, 20, 500, 32, 48): ("batch", "words"),
    Attention(4, 64, 2, 24, 1): ("batch", "steps"),
    Encoder(32, 28, (1, 8, 16), 16): ("batch",),
}
TENFOLD = {
    (case, size): dataclasses.replace(case, **{size: 10 * getattr(case, size)})
    for case, sizes in GROWING.items()
    for size in sizes
}
WEIGHED = [own for case, sizes in GROWING.items() for own in (case, *(TENFOLD[case, size] for size in sizes))]
BACK_ENDS = {
    "Numba": Contender(entry("scaling"), is_peer=False),
    "NumPy": Contender(entry("scaling"), ON_NUMPY, is_peer=False),
}

SUITES = {
    "scaling": Suite(
        "The time of a gradient at ten times the size, as a multiple",
        "Case, and what grows",
        [Probe(f"{case.name}: {size}", "time_ratio", (case, large)) for (case, size), large in TENFOLD.items()],
        BACK_ENDS,
        charted=False,
    ),
    "scaling-memory": Suite(
        "The working memory of a gradient (MB)",
        "Case",
        [
            *(Probe(case.name, "working_megabytes", (case,)) for case in WEIGHED),
            Probe("10⁶ steps of an elementwise cell, hidden 256, float64", "long_megabytes", (10**6, 256)),
        ],
        BACK_ENDS,
        charted=False,
    ),
    "overheads": Suite("Overheads", "Measure", OVERHEADS, {"symgrad": Contender(entry("overheads"))}, charted=False),
    "wait-new": waiting("A whole process: a new model, on a machine that has compiled another", WAITS, "new", "new"),
    "wait-first": waiting("A whole process: the first model on a machine", WAITS[:4], "first", "new"),
    "wait-later": waiting("A whole process: an unchanged model", WAITS[:-1], "later", "later"),
    "wait-growth": Suite(
        "A whole process: a new model at four times the length (s)",
        "Model, and its count",
        [Probe(case.name, "new_seconds", (case,)) for case in LONG_WAITS],
        {"symgrad": Contender(entry("wait.processes"))},
        charted=False,
    ),
}
