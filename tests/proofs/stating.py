"""The three things that a test says of a claim."""

import sympy as sp

from symgrad.proofs.catalogue import CLAIMS
from symgrad.proofs.checker import Step, holds


def proved(name, scope=""):
    """Every step of the claim reduces to zero, and the same steps reject each of its mutants."""
    result = CLAIMS[name].check()
    assert result.status == "proved", result.reason
    assert result.rejected
    assert scope in result.claim.scope
    return result


def refuted(name, true, false):
    """The counterexample, computed now, gives these two values."""
    result = CLAIMS[name].check()
    assert result.status == "refuted", result.reason
    for found, expected in zip(result.values, (true, false), strict=True):
        equal(found, expected)


def equal(lhs, rhs):
    assert holds(Step("", lhs, rhs, zero=True)), f"{sp.S(lhs)} is not {sp.S(rhs)}"
