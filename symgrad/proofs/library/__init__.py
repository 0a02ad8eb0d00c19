"""The library of identities: what is true, each with its proof, and the tempting forms that are false."""

from symgrad.proofs.checker import Statement
from symgrad.proofs.library import diffusion, gaussian, geometry, latent, recurrent

TOPICS: dict[str, list[Statement]] = {
    title: [value for value in vars(module).values() if isinstance(value, Statement)]
    for title, module in {
        "Backpropagation through time": recurrent,
        "Gradients of Gaussian expectations": gaussian,
        "Latent Gaussian models": latent,
        "Stochastic differential equations": diffusion,
        "Brownian motion on manifolds": geometry,
    }.items()
}

CLAIMS: dict[str, Statement] = {claim.name: claim for claims in TOPICS.values() for claim in claims}
