"""A claim for each rule that the compiler applies, built from the rule itself as it is now."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ...calculus import stable
from ...ir.graph import OPERATIONS, STATE, Operation
from ...ir.operations import FORMS
from ...ir.operations.elementwise import Elementwise
from ...ir.operations.functions import tetragamma
from ...ir.operations.integers import Stepped
from ..checker import Claim
from . import (
    adjoints,
    common_states,
    curvature,
    densities,
    differences,
    estimators,
    facts,
    forms,
    integers,
    laws,
    matrix_rules,
    odes,
    outcomes,
    passes,
    pools,
    primitives,
    quantiles,
    schemes,
    surfaces,
    surrogates,
    unbiased,
)


def _overrides(op: Operation, method: str) -> bool:
    return getattr(type(op), method) is not getattr(Operation, method)


def rule_claims() -> dict[str, Callable[[], Claim]]:
    """How to make the claim of each name. Whatever joins the table of operations or of stable forms is here too."""
    claims: dict[str, Callable[[], Claim]] = {}
    for name, op in OPERATIONS.items():
        if isinstance(op, Elementwise):
            # The compiler refuses to differentiate tetragamma, whose derivative is not in the table.
            # No derivative reaches the operands of an integer.
            if op is not tetragamma and not isinstance(op, Stepped):
                claims[f"derivative-{name}"] = functools.partial(adjoints.derivative_claim, op)
        elif op in primitives.CASES:
            claims[f"adjoint-{name}"] = functools.partial(primitives.adjoint_claim, op)
            claims[f"adjoint-{name}-entries"] = functools.partial(adjoints.adjoint_claim, op, "-entries")
        elif op.linear or op is STATE or _overrides(op, "adjoint"):
            claims[f"adjoint-{name}"] = functools.partial(adjoints.adjoint_claim, op)
        if op.computed_as if isinstance(op, Elementwise) else _overrides(op, "expansion"):
            claims[f"expansion-{name}"] = functools.partial(forms.expansion_claim, op)
    claims |= {f"expansion-{name}": functools.partial(forms.composite_claim, name) for name in forms.COMPOSITES}
    claims |= {f"stable-{rule.name}": functools.partial(forms.stable_claim, rule) for rule in stable.IDENTITIES}
    claims |= {f"law-{form}": functools.partial(laws.law_claim, form) for form in FORMS}
    claims |= {
        f"estimator-{name}": functools.partial(estimators.estimator_claim, name) for name in estimators.ESTIMATORS
    }
    claims |= matrix_rules.CLAIMS | schemes.CLAIMS | facts.CLAIMS | integers.CLAIMS | unbiased.CLAIMS | passes.CLAIMS
    claims |= quantiles.CLAIMS | outcomes.CLAIMS | densities.CLAIMS | differences.CLAIMS | surfaces.CLAIMS
    claims |= odes.CLAIMS | curvature.CLAIMS
    return claims | {
        "derivative-surrogate-orders": surrogates.orders_claim,
        pools.POOLED_SCORES: pools.pools_claim,
        common_states.COMMON_STATES: common_states.common_states_claim,
        "law-stacks": laws.stacks_claim,
        "adjoint-broadcasting": adjoints.broadcasting_claim,
        "expansion-views": primitives.composition_claim,
        forms.LOG_PRODUCT: forms.log_product_claim,
        "expansion-arithmetic": forms.simplification_claim,
        f"stable-{stable.EXPONENTS}": forms.exponents_claim,
    }


@functools.cache
def rule_status(name: str) -> str:
    """Check one claim, once in this process: "proved" or "failed", or "assumed" if no claim has this name."""
    if make := rule_claims().get(name):
        return make().check().status
    # Most models rest on no theorem, and need not wait for the library to load.
    from ..library import THEOREMS

    return THEOREMS[name].check().status if name in THEOREMS else "assumed"
