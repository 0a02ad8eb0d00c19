"""The pipeline: from a finished model to its derivation, and to the text of a verified module."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from .calculus.constraints import for_estimates, model_of_constraints
from .calculus.entry_points import Derived, derive_entry_points, has_sampled_curvature
from .codegen.module import module_draft
from .codegen.records import Records
from .ir import Role, Specification
from .process.forking import aside, is_safe_to_fork
from .proofs.derivation import Derivation
from .proofs.verify import Verification, VerificationError, is_tested, verify
from .proofs.verify.gaps import withholding
from .templates.support.threads.machine import default_threads


class _Draft(NamedTuple):
    """All of a module that does not depend on its verification."""

    derived: Derived
    #: The outcome of each rule's proof.
    proofs: dict[str, str]
    equations: list[str]
    finish: Callable[[dict[str, list[str]]], str]


def derivation_of(model: Specification) -> Derivation:
    return Derivation(derive_entry_points(model))


def verified_entry_points(model: Specification, is_complete: bool = False) -> tuple[Derived, Verification]:
    """The entry points that a module may hold, which are those that passed their test."""
    verification = verify(derived := derive_entry_points(model, is_complete), model)
    return _with_curvature(withholding(derived, verification.unchecked), model), verification


def verified_text(
    model: Specification, backend: str, dtype: str, layouts: tuple[str, ...] | None, is_complete: bool = False
) -> str:
    """With a core to spare, the module is drafted while it is verified. The outcome is the same either way."""
    derived, may_fork, draft = derive_entry_points(model, is_complete), _has_spare_core() and is_safe_to_fork(), None
    constraints, of_constraints = _verified_constraints(model) if model.relations.results else (None, [])
    options: dict[str, Any] = {"backend": backend, "dtype": dtype, "layouts": layouts, "constraints": constraints}
    drafted: Callable[[Derived], _Draft] = functools.partial(_drafted, may_fork=may_fork, **options)
    with aside(functools.partial(verify, derived, model), may_fork) as verified:
        if may_fork and not _needs_curvature(derived):
            # If it fails, the verification speaks first, and it is then drafted again.
            with contextlib.suppress(Exception):
                draft = drafted(derived)
        verification = verified()
    if draft is None or verification.unchecked:
        draft = drafted(_with_curvature(withholding(derived, verification.unchecked), model))
    statuses = Derivation(draft.derived, verification, draft.proofs).statuses_of(draft.proofs)
    rests_on = [f"    {name}: {status}" for name, status in statuses.items()]
    return draft.finish(
        {
            "equations": draft.equations,
            "evidence": [verification.summary, "", "It rests on:", *rests_on, *of_constraints],
        }
    )


def _needs_curvature(derived: Derived) -> bool:
    return derived.is_complete and has_sampled_curvature(derived.model, derived.entry_points, derived.theorems)


def _with_curvature(derived: Derived, model: Specification) -> Derived:
    """A complete set with draws gains its second model, if that passes its test, and so does the slope that it sums."""
    if not _needs_curvature(derived):
        return derived
    from .calculus.curvature.second_model import curvature_of

    refusals, second, first = curvature_of(model)
    if first and second and not (is_tested(first) and is_tested(second)):
        untested = f"{model.name} has no hessian: no point was found at which it is finite, so it could not be tested"
        refusals, second = dict.fromkeys(model.declared(Role.PARAM), untested) | refusals, None
    return dataclasses.replace(derived, second=second, no_hessian=refusals)


def _verified_constraints(model: Specification) -> tuple[Derived, list[str]]:
    """Their second model, and the lines of evidence for it."""
    derived, verification = verified_entry_points(model_of_constraints(model))
    proofs = _shown(derived)[0]
    statuses = Derivation(derived, verification, proofs).statuses_of(proofs)
    rests_on = [f"    {name}: {status}" for name, status in statuses.items()]
    return for_estimates(derived), [
        "",
        "The constraints' derivatives:",
        verification.summary,
        "",
        "They rest on:",
        *rests_on,
    ]


def _has_spare_core() -> bool:
    # A bad NUMBA_NUM_THREADS is for a call to report.
    with contextlib.suppress(ValueError):
        return default_threads() > 1
    return False


def _drafted(derived: Derived, may_fork: bool, **options: Any) -> _Draft:
    with aside(functools.partial(_shown, derived), may_fork) as shown:
        try:
            finish = module_draft(derived, may_fork=may_fork, **options)
        except Exception:
            shown()
            raise
        return _Draft(derived, *shown(), finish)


def _shown(derived: Derived) -> tuple[dict[str, str], list[str]]:
    """A proof does not depend on the model, so each is checked once for this code. A failure is never recorded."""
    shown, records, proofs, fresh = Derivation(derived), Records(), {}, {}
    for rule in shown.rules:
        if not (outcome := records.get(subject := f"proof {rule}")):
            outcome = fresh[subject] = shown.proof_of(rule)
        if outcome == "failed":
            raise VerificationError(f"the rule {rule} fails its proof, so nothing is written", "", "", rule)
        proofs[rule] = outcome
    records.keep(fresh)
    return proofs, shown.summary_lines()
