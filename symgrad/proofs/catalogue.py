"""Every claim, by topic and by name: the library's, and those of the compiler's rules."""

import importlib
import pkgutil

from .. import calculus, language
from .checker import Statement
from .library import THEORY
from .rules import rule_claims

# An operation joins the table when its module is imported.
for _package in (language, calculus):
    for _module in pkgutil.walk_packages(_package.__path__, f"{_package.__name__}."):
        importlib.import_module(_module.name)


def _rules(kind: str) -> list[Statement]:
    return [make() for name, make in rule_claims().items() if name.startswith(f"{kind}-")]


TOPICS: dict[str, list[Statement]] = {
    **THEORY,
    "The compiler's derivatives": _rules("derivative"),
    "The compiler's adjoints": _rules("adjoint"),
    "The compiler's passes over time": _rules("bptt"),
    "The compiler's expansions": _rules("expansion"),
    "The compiler's stable forms": _rules("stable"),
    "The compiler's facts about functions": _rules("facts"),
    "The compiler's draws and estimators": _rules("law") + _rules("estimator"),
    "The compiler's second derivatives of means": _rules("hessian"),
    "The compiler's densities and divergences": _rules("density") + _rules("divergence"),
    "The compiler's steps in continuous time": _rules("scheme") + _rules("metric") + _rules("surface"),
}

CLAIMS: dict[str, Statement] = {claim.name: claim for claims in TOPICS.values() for claim in claims}
