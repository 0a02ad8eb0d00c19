"""Each way to call a module: its functions, the adapters, and compiled code."""

from __future__ import annotations

from ..cells.problem import Network
from ..harness.suite import Contender, Probe, Suite
from ..interfaces.problem import Problem, Use
from ..posteriors.problem import Posterior
from ..pullbacks.problem import PULLBACKS
from ..recursions.problem import Recursion
from .cells import NETWORK, ODD_SIZES, SIZES, networks
from .contenders import ON_NUMPY, contenders, entry


def training(framework: str) -> Suite:
    sides = {"symgrad": "adapted", framework: "native"}
    return Suite(
        f"A training step through to_{framework}",
        NETWORK,
        networks([*SIZES[2:6], ODD_SIZES[1]], "mgu"),
        {name: Contender(entry(f"adapters.in_{framework}:{function}")) for name, function in sides.items()}
        | {"direct": Contender(entry("adapters.direct:forms"), is_peer=False)},
    )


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

SUITES = {
    "interfaces": Suite(
        "Every interface, on other models",
        "Call: model batch,steps,inputs,width",
        # The wide layers have too many parameters for a dense Hessian.
        [Use(name, own) for name in INTERFACES for own in PROBLEMS if name != "hessian" or own.width < 10],
        contenders("interfaces", "jax")
        | {"NumPy back end": Contender(entry("interfaces.with_symgrad:forms"), ON_NUMPY, is_peer=False)},
        budget=0.04,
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
    "adapters-torch": training("torch"),
    "adapters-jax": training("jax"),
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
}
