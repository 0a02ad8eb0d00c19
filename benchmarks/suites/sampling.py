"""Models with draws."""

from __future__ import annotations

from ..dlgm.problem import Latent
from ..gaussian.problem import Expectation
from ..harness.suite import Contender, Probe, Suite
from ..pools.bound.problem import Bound
from ..pools.calibration.problem import Calibration
from ..samplers.problem import Accuracy
from ..sde.problem import Diffusion
from ..spheres.problem import Sphere
from .contenders import IN_FOLDERS, contenders, entry

SUITES = {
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
    "spheres": Suite(
        "Paths on a sphere, float32",
        "Motion states,paths,steps",
        [
            *(Sphere("brownian", *size) for size in [(3, 1000, 100), (3, 10**5, 50), (10, 10**4, 100)]),
            *(Sphere("langevin", *size) for size in [(3, 10**4, 200), (6, 4000, 100)]),
        ],
        contenders("spheres", "jax"),
    ),
}
