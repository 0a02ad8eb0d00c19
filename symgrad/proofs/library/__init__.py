"""The library of identities: what is true, each with its proof, and the tempting forms that are false."""

from types import ModuleType

from ..checker import Statement
from . import compiler, diffusion, gaussian, geometry, latent, recurrent, stretches


def _written_in(*modules: ModuleType) -> list[Statement]:
    return [value for module in modules for value in vars(module).values() if isinstance(value, Statement)]


THEORY: dict[str, list[Statement]] = {
    "Backpropagation through time": _written_in(recurrent, compiler, stretches),
    "Gradients of Gaussian expectations": _written_in(gaussian),
    "Latent Gaussian models": _written_in(latent),
    "Stochastic differential equations": _written_in(diffusion),
    "Brownian motion on manifolds": _written_in(geometry),
}

THEOREMS: dict[str, Statement] = {claim.name: claim for claims in THEORY.values() for claim in claims}
