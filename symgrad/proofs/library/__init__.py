"""The library of identities: what is true, each with its proof, and the tempting forms that are false."""

import importlib
import pkgutil
from types import ModuleType

from ... import calculus, language
from ..checker import Statement
from ..rules import rule_claims
from . import compiler, diffusion, gaussian, geometry, latent, recurrent

# An operation joins the table when its module is imported.
for _package in (language, calculus):
    for _module in pkgutil.walk_packages(_package.__path__, f"{_package.__name__}."):
        importlib.import_module(_module.name)


def _written_in(*modules: ModuleType) -> list[Statement]:
    return [value for module in modules for value in vars(module).values() if isinstance(value, Statement)]


def _rules(kind: str) -> list[Statement]:
    return [make() for name, make in rule_claims().items() if name.startswith(f"{kind}-")]


TOPICS: dict[str, list[Statement]] = {
    "Backpropagation through time": _written_in(recurrent, compiler),
    "Gradients of Gaussian expectations": _written_in(gaussian),
    "Latent Gaussian models": _written_in(latent),
    "Stochastic differential equations": _written_in(diffusion),
    "Brownian motion on manifolds": _written_in(geometry),
    "The compiler's derivatives": _rules("derivative"),
    "The compiler's adjoints": _rules("adjoint"),
    "The compiler's expansions": _rules("expansion"),
    "The compiler's stable forms": _rules("stable"),
    "The compiler's Gaussian estimators": _rules("law") + _rules("estimator"),
    "The compiler's SDE steps": _rules("scheme") + _rules("metric"),
}

CLAIMS: dict[str, Statement] = {claim.name: claim for claims in TOPICS.values() for claim in claims}
