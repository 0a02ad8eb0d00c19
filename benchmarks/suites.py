"""Every suite: its cases and its contenders. Nothing here imports a contender."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from .arrays.encoder.problem import Encoder
from .arrays.heads.problem import Heads
from .arrays.mixture.problem import Mixture
from .arrays.process.problem import Process
from .cells.problem import Network
from .dlgm.problem import Latent
from .estimates.problem import Arima, Structural, Switching, Volatility
from .gaussian.problem import Expectation
from .harness.suite import Contender, Probe, Suite
from .interfaces.problem import Problem, Use
from .jacobians.problem import Derivative, Logistic
from .networks.attention.problem import Attention
from .networks.sequences.problem import Tagger, Translator
from .networks.training.problem import Training
from .odes.problem import Ode
from .ordinary.kinds import CASES as ORDINARY
from .pools.bound.problem import Bound
from .pools.calibration.problem import Calibration
from .posteriors.problem import Posterior
from .pullbacks.problem import PULLBACKS
from .recursions.problem import PARAMS, Recursion
from .samplers.problem import Accuracy
from .sde.problem import Diffusion
from .spheres.problem import Sphere
from .wait.problem import Wait

SIZES = [
    (1, 1000, 4, 16, 1),
    (1, 200, 32, 128, 8),
    (16, 200, 8, 32, 4),
    (32, 100, 32, 64, 16),
    (64, 100, 64, 128, 32),
    (64, 100, 128, 256, 64),
    (64, 50, 256, 512, 64),
]
ODD_SIZES = [(32, 100, 10, 50, 3), (20, 100, 30, 77, 7), (5, 200, 13, 100, 5)]
FEW_SIZES = [SIZES[0], SIZES[3], SIZES[4], ODD_SIZES[1]]
NETWORK = "Cell batch,steps,inputs,hidden,outputs"
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}
ONE_BLAS_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
ON_NUMPY = {"BENCHMARK_BACKEND": "numpy"}


def networks(
    sizes: Sequence[tuple[int, int, int, int, int]], cells: str = "rnn gru lstm mgu", dtype: str = "float32"
) -> list[Network]:
    return [Network(cell, *size, dtype) for cell in cells.split() for size in sizes]


def entry(path: str) -> str:
    return f"{__package__}.{path}"


def contenders(family: str, *peers: str) -> dict[str, Contender]:
    return {name: Contender(entry(f"{family}.with_{name}:forms")) for name in ("symgrad", *peers)}


def fitters(peer: str) -> dict[str, Contender]:
    """The peer's matrices are too small for BLAS's threads, which only make it wait."""
    return contenders("estimates") | {peer: Contender(entry(f"estimates.with_{peer}:forms"), ONE_BLAS_THREAD)}


def training(framework: str) -> Suite:
    sides = {"symgrad": "adapted", framework: "native"}
    return Suite(
        f"A training step through to_{framework}",
        NETWORK,
        networks([*SIZES[2:6], ODD_SIZES[1]], "mgu"),
        {name: Contender(entry(f"adapters.in_{framework}:{function}")) for name, function in sides.items()}
        | {"direct": Contender(entry("adapters.direct:forms"), is_peer=False)},
    )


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
TINY = Recursion("garch", 1, 5), Network("lstm", 1, 2, 2, 4, 1)
WITHOUT_PYTHON = [
    *(Probe(f"`f.kernel` in Numba, over the kernel: {case.name}", "kernel_overhead", (case, True)) for case in TINY),
    *(Probe(f"`f.kernel` in Python, over the kernel: {case.name}", "kernel_overhead", (case, False)) for case in TINY),
    *(
        Probe(f"A whole step through `to_jax`, in a jitted loop: {case.name}", "jitted_microseconds", (case,))
        for case in (TINY[0], Recursion("kalman", 1, 5))
    ),
]
PROBLEMS = [
    Problem("layers", 4, 20, 2, 6, "float64"),
    Problem("layers", 32, 100, 32, 96, "float32"),
    Problem("markov", 1, 100, 1, 3, "float32"),
    Problem("mixture", 20_000, 0, 2, 5, "float64"),
]
#: The adapters come last, so that no framework is loaded while the others are timed.
INTERFACES = (
    "forward",
    "gradient",
    "per_example",
    "wrt=x",
    "vjp",
    "hessian",
    "hvp",
    "objective",
    "fit",
    "to_jax",
    "to_torch",
)
DERIVATIVES = ("scores", "hessian", "hvp")
#: Each case, and the sizes that are made ten times as large in turn.
GROWING = {
    Network("lstm", 32, 100, 16, 64, 4): ("steps", "batch"),
    Recursion("garch", 200, 1000): ("steps", "series"),
    Expectation("rosenbrock", "full", 8, 10**5): ("samples",),
    Diffusion("coupled", 3, 4000, 50): ("steps", "paths"),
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
IN_FOLDERS = {name: Contender(entry(f"harness.folders:with_{name}")) for name in ("symgrad", "torch", "jax")}

SUITES = {
    "cells": Suite(
        "Recurrent cells, float32", NETWORK, networks(SIZES + ODD_SIZES), contenders("cells", "torch", "jax")
    ),
    "cells-peak": Suite(
        "The processor's limits",
        "Limit",
        [
            *(
                Probe(f"Multiply-adds on all cores, {dtype} (GFLOP/s)", "peak", (dtype,))
                for dtype in ("float32", "float64")
            ),
            Probe("One core reading 256 KiB from its cache (GB/s)", "cache_bandwidth"),
        ],
        {"processor": Contender(entry("cells.peak"), is_peer=False)},
        charted=False,
    ),
    "cells-large": Suite(
        "Large cells with few series, float32",
        NETWORK,
        networks([(1, 100, 64, 256, 8), (1, 100, 128, 512, 8), (8, 20, 256, 1024, 8)], "gru lstm"),
        contenders("cells", "torch", "jax"),
    ),
    "cells-bfloat16": Suite(
        "Recurrent cells, products in bfloat16",
        NETWORK,
        [dataclasses.replace(case, products="bfloat16") for case in networks([SIZES[1], *SIZES[4:]])],
        contenders("cells", "torch", "jax")
        | {"full products": Contender(entry("cells.with_symgrad:full_forms"), is_peer=False)},
    ),
    "cells64": Suite(
        "Recurrent cells, float64", NETWORK, networks(FEW_SIZES, dtype="float64"), contenders("cells", "torch", "jax")
    ),
    "numpy": Suite(
        "NumPy back end, against BPTT by hand",
        NETWORK,
        networks(FEW_SIZES, "rnn gru lstm"),
        contenders("cells", "numpy") | {"symgrad": Contender(entry("cells.with_symgrad:numpy_forms"))},
    ),
    "avx2": Suite(
        "Recurrent cells, against symgrad held to AVX2",
        NETWORK,
        networks([*FEW_SIZES, SIZES[5]], "rnn lstm"),
        contenders("cells") | {"avx2": Contender(entry("cells.with_symgrad:forms"), AVX2)},
        charted=False,
    ),
    "recursions": Suite(
        "GARCH, Kalman and biquad filters, float64",
        "Model series,steps",
        [
            Recursion(model, *size)
            for model in PARAMS
            for size in [(1, 100), (1, 10**4), (1, 10**6), (1000, 100), (1000, 10**4)]
        ],
        contenders("recursions", "jax"),
    ),
    "recursions-lasting": Suite(
        "The same filters with a long memory, float64",
        "Model series,steps",
        [Recursion(model, 1, steps, is_lasting=True) for model in PARAMS for steps in (10**4, 10**6)],
        contenders("recursions", "jax"),
    ),
    "estimates-arch": Suite(
        "Whole fits with robust errors, float64",
        "Model, returns",
        [Volatility("GJR", "nasdaq"), Volatility("EGARCH", "nasdaq"), Volatility("EGARCH", "sp500")],
        fitters("arch"),
        budget=0.5,
    ),
    "estimates-statsmodels": Suite(
        "Whole fits of filters with their errors, float64",
        "Model, data",
        [
            *(Arima(*own) for own in [("turnover", 12), ("co2", 12), ("co2", 52)]),
            *map(Structural, (0, 4, 12)),
            *(Switching(*own) for own in [("sp500", 1), ("nasdaq", 5)]),
        ],
        fitters("statsmodels"),
        budget=0.5,
    ),
    "interfaces": Suite(
        "Every interface, on other models",
        "Call: model batch,steps,inputs,width",
        # The wide layers have too many parameters for a dense Hessian.
        [Use(name, own) for name in INTERFACES for own in PROBLEMS if name != "hessian" or own.width < 10],
        contenders("interfaces", "jax")
        | {"NumPy back end": Contender(entry("interfaces.with_symgrad:forms"), ON_NUMPY, is_peer=False)},
        budget=0.04,
    ),
    "jacobians-series": Suite(
        "Scores, Hessians and their products on one series, float64",
        "Call: model series,steps",
        [Derivative(what, Recursion(model, 1, 5000)) for what in DERIVATIVES for model in PARAMS],
        contenders("jacobians", "jax"),
    ),
    "jacobians-rows": Suite(
        "Scores, Hessians and their products of a regression, float64",
        "Call: model rows,columns",
        [
            Derivative(what, Logistic(*size))
            for what in DERIVATIVES
            for size in [(100_000, 9), (10_000, 100), (3001, 317)]
        ],
        contenders("jacobians", "jax", "numpy"),
    ),
    "pullbacks": Suite(
        "The outputs and their pullback, as a multiple of a gradient's time",
        "Model batch,steps,sizes",
        [Probe(case.name, "over_gradient", (case,)) for case in PULLBACKS],
        {
            "vjp": Contender(entry("pullbacks.ratios:VJP"), is_peer=False),
            "to_torch": Contender(entry("pullbacks.ratios:TO_TORCH"), is_peer=False),
            "to_jax": Contender(entry("pullbacks.ratios:TO_JAX"), is_peer=False),
            "vjp, NumPy back end": Contender(entry("pullbacks.ratios:VJP"), ON_NUMPY, is_peer=False),
        },
        charted=False,
    ),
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
    "gaussian": Suite(
        "Gaussian expectations, float32",
        "Integrand covariance dimensions,samples",
        [
            *(
                Expectation("softplus", "diagonal", *size)
                for size in [(1, 10**3), (1, 10**7), (10, 10**5), (50, 10**3)]
            ),
            *(Expectation("rosenbrock", "diagonal", *size) for size in [(8, 10**5), (50, 10**6)]),
            *(Expectation("rosenbrock", "full", n, samples) for n in (2, 8, 50) for samples in (10**3, 10**6)),
            Expectation("softplus", "full", 4, 10**7),
        ],
        contenders("gaussian", "torch", "jax"),
    ),
    "dlgm": Suite(
        "Latent Gaussian model, float32",
        "Visible-hidden-latent, batch",
        [Latent(64, 64, 8, 64), Latent(256, 200, 16, 128), Latent(784, 400, 20, 200)],
        contenders("dlgm", "torch", "jax"),
    ),
    "pools": Suite(
        "Functions of means over samples, float32",
        "Bound visible-hidden-latent, batch,samples; or model strikes,maturities,substeps,paths",
        [
            *(Bound(*size) for size in [(16, 32, 4, 100, 200), (64, 64, 8, 64, 50), (256, 200, 16, 128, 5)]),
            *(Bound(*size) for size in [(784, 200, 50, 20, 50), (30, 50, 5, 10, 5000)]),
            *(Calibration("heston", *size) for size in [(7, 4, 16, 10_000), (21, 10, 10, 100_000)]),
            Calibration("sabr", 11, 1, 50, 50_000),
        ],
        IN_FOLDERS,
    ),
    "sde": Suite(
        "SDEs, float32",
        "Drift states,paths,steps",
        [
            *(Diffusion("well", 1, *size) for size in [(500, 100), (16000, 256), (10**6, 32)]),
            *(Diffusion("coupled", *size) for size in [(3, 500, 100), (3, 10**5, 50), (10, 10**4, 100)]),
            *(Diffusion("neural", 10, *size) for size in [(500, 100), (10**4, 100)]),
        ],
        contenders("sde", "torchsde", "diffrax", "jax"),
    ),
    "samplers-error": Suite(
        "The time to a fixed error in the gradient, float32",
        "Integrand dimensions, relative error",
        [Accuracy("smooth", 8, 1e-4), Accuracy("asian", 64, 1e-3)],
        contenders("samplers")
        | {
            "jax, Sobol": Contender(entry("samplers.with_jax:sobol_forms")),
            "jax, own draws": Contender(entry("samplers.with_jax:random_forms")),
            "jax, points kept": Contender(entry("samplers.with_jax:kept_forms"), is_peer=False),
        },
    ),
    "samplers-cost": Suite(
        "The time of a sample, over that of an ordinary one",
        "Sampler, integrand dimensions",
        [
            Probe(
                f"{own[0]}, {own[1]} {own[2]}, {dtype}" + (", 64 examples" if own[3] else ""),
                "cost",
                (*own[:3], dtype, own[3]),
            )
            for own in [
                *(("sobol", "smooth", *size) for size in [(8, 0), (8, 64), (100, 0)]),
                *(("sobol", "asian", steps, 0) for steps in (64, 1000)),
                ("antithetic", "smooth", 8, 0),
            ]
            for dtype in ("float32", "float64")
        ],
        {"symgrad": Contender(entry("samplers.with_symgrad"))},
        charted=False,
    ),
    "odes": Suite(
        "ODEs at equal error in the gradient, float64",
        "Equations examples,observations,error",
        [
            Ode("cycle", 1, 20, 1e-6),
            Ode("cycle", 1000, 20, 1e-6),
            Ode("neural", 32, 10, 1e-6),
            Ode("reactions", 1, 15, 1e-6),
        ],
        contenders("odes", "casadi", "diffrax"),
    ),
    "spheres": Suite(
        "Paths on a sphere, float32",
        "Motion states,paths,steps",
        [
            *(Sphere("brownian", *size) for size in [(3, 1000, 100), (3, 10**5, 50), (10, 10**4, 100)]),
            *(Sphere("langevin", *size) for size in [(3, 10**4, 200), (6, 4000, 100)]),
        ],
        contenders("spheres", "jax"),
    ),
    "arrays": Suite(
        "Heads, convolutions and factorisations",
        "Model: sizes",
        [
            *(Heads(*size) for size in [(16, 128, 32, 4, 16), (32, 128, 64, 8, 32), (10, 100, 30, 3, 21)]),
            Encoder(64, 28, (1, 16, 32), 16),
            Encoder(128, 32, (3, 32, 64), 32),
            Encoder(50, 21, (2, 12, 20), 10),
            *(Mixture(*size) for size in [(2000, 8, 8), (5000, 10, 16), (3001, 7, 37)]),
            *(Process(*size) for size in [(200, 1), (333, 3), (600, 8)]),
        ],
        IN_FOLDERS,
    ),
    "networks": Suite(
        "Whole networks, float32",
        "Model: sizes",
        [
            *(Tagger(*size) for size in [(32, 40, 5000, 64, 64), (64, 60, 10_000, 128, 192), (21, 33, 3000, 50, 100)]),
            *(Translator(*size) for size in [(32, 20, 100, 32, 64), (64, 40, 4000, 128, 128), (25, 31, 700, 50, 90)]),
            *(Attention(*size) for size in [(32, 64, 4, 32, 1), (10, 200, 3, 40, 2), (8, 256, 4, 64, 2)]),
            *(Attention(*size) for size in [(4, 1024, 8, 32, 1), (2, 2048, 4, 64, 1), (2, 2048, 4, 32, 2)]),
            *(Training(128, 32, 32, 50_000, 128, 16, has_cell) for has_cell in (False, True)),
            Training(4, 32, 32, 50_000, 128, 50_000, has_cell=True),
        ],
        IN_FOLDERS,
    ),
    "ordinary": Suite(
        "Ordinary models",
        "Model: sizes",
        [
            *ORDINARY,
            *(Process(*size) for size in [(120, 2), (450, 5)]),
            *(Attention(*size) for size in [(12, 48, 2, 24, 1), (6, 384, 4, 48, 1)]),
            *(Heads(*size) for size in [(8, 60, 24, 2, 12), (24, 96, 48, 6, 24)]),
            *(Posterior("groups", *size) for size in [(12, 100, 200), (60, 700, 200)]),
        ],
        IN_FOLDERS,
        budget=0.1,
    ),
    "adapters-torch": training("torch"),
    "adapters-jax": training("jax"),
    "native": Suite(
        "Calls with no Python (µs)",
        "Measure",
        WITHOUT_PYTHON,
        {"symgrad": Contender(entry("overheads.native"))},
        charted=False,
    ),
    "posteriors": Suite(
        "A whole run of NumPyro's NUTS, float64",
        "Model latent,observations,draws",
        [
            *(Posterior("groups", *size) for size in [(8, 40, 1000), (85, 919, 500)]),
            *(Posterior("volatility", steps, steps, 200) for steps in (500, 2500)),
        ],
        contenders("posteriors", "jax"),
        charted=False,
    ),
    "adapters-dask": Suite(
        "Two one-thread Dask workers against one",
        NETWORK,
        [Network("lstm", 1536, 200, 16, 512, 4)],
        {
            "symgrad": Contender(entry("adapters.in_dask:two_workers")),
            "one worker": Contender(entry("adapters.in_dask:one_worker")),
        },
        charted=False,
    ),
}
