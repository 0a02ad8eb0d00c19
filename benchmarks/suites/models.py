"""ODEs, models of arrays, whole networks, and ordinary models."""

from __future__ import annotations

from ..arrays.encoder.problem import Encoder
from ..arrays.heads.problem import Heads
from ..arrays.mixture.problem import Mixture
from ..arrays.process.problem import Process
from ..harness.suite import Suite
from ..networks.attention.problem import Attention
from ..networks.sequences.problem import Tagger, Translator
from ..networks.training.problem import Training
from ..odes.problem import Ode
from ..ordinary.further import CASES as FURTHER
from ..ordinary.kinds import CASES as ORDINARY
from ..posteriors.problem import Posterior
from .contenders import IN_FOLDERS, contenders

SUITES = {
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
    "further": Suite("Further ordinary models", "Model: sizes", FURTHER, IN_FOLDERS, budget=0.1),
}
