"""The check that a model's derived equations pass before any module is written.

Every entry point, as it is compiled, is compared with central differences of the model before any stable form or
derivative rule, in high precision. What the compiler rewrites before that, such as draws and SDEs, is compared with a
literal reading of the model. This tests at sampled points, and proves nothing.
"""

from __future__ import annotations

import dataclasses

from ...calculus.entry_points import Derived, with_slopes_at_ties
from ...errors import Source
from ...ir import Equations, Node, Specification
from ...ir.operations.elementwise import COMPARISONS
from ..numerical.dimensions import small_sizes
from .differences import TOLERANCE
from .examination import Fault, examine
from .gaps import require_regular_surfaces
from .single_operations import OperationCheck, operation_checks
from .subjects import FOR_PLACING


class VerificationError(Exception):
    """Derived equations disagree with the model. `rule` and `source` say what is at fault, if that was found."""

    def __init__(
        self, message: str, entry_point: str, result: str, rule: str = "", source: Source | None = None
    ) -> None:
        super().__init__(message, entry_point, result, rule, source)
        self.entry_point, self.result, self.rule, self.source = entry_point, result, rule, source

    def __str__(self) -> str:
        return self.args[0]


@dataclasses.dataclass(frozen=True)
class Verification:
    """What was tested: the `entry_points` at some `points`, and some `rules` each on its own.

    `unchecked` has, for each entry point, the results that no point could decide. `unreached` names the lines with a
    condition that came out the same at every point.
    """

    entry_points: tuple[str, ...]
    points: int
    rules: int
    unchecked: dict[str, list[str]]
    unchecked_rules: tuple[str, ...]
    is_shortened: bool
    unreached: tuple[str, ...] = ()
    needs_starts: bool = False

    @property
    def is_complete(self) -> bool:
        return not self.unchecked and not self.unchecked_rules

    @property
    def summary(self) -> str:
        rules = f"{_counted(self.rules, 'rule')} alone"
        if self.points:
            where = _counted(self.points, "point") + (" with long axes shortened" if self.is_shortened else "")
            text = f"Tested to {TOLERANCE:g} against high-precision differences: the model at {where}, and {rules}."
        else:
            text = f"The model as a whole is NOT tested: no point was found where it is finite. Tested: {rules}."
        if self.needs_starts:
            text += " It was finite only with `state=`, so not tested from its own starts."
        if self.unreached:
            text += f" No point was found on one side of a condition in {_listed(list(self.unreached))}."
        if self.points and (
            gaps := [f"{entry_point} ({_listed(results)})" for entry_point, results in self.unchecked.items()]
        ):
            text += f" Withheld, for want of a finite and regular point to test at: {', '.join(gaps)}."
        if self.unchecked_rules:
            text += f" Tested only as part of the model: {', '.join(self.unchecked_rules)}."
        return text


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' if count != 1 else ''}"


def _listed(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def verify(derived: Derived, model: Specification | None = None) -> Verification:
    """Raise `VerificationError` if an entry point is wrong. With the `model` as written, test the rewrites too."""
    sizes, model = small_sizes(derived.model), model and with_slopes_at_ties(model)
    require_regular_surfaces(derived)
    whole = examine(derived, sizes, model)
    parts = [(check, examine(check.derived, sizes, sides=(-1, 0, 1))) for check in operation_checks(derived)]
    faulty = [(check, outcome.fault) for check, outcome in parts if outcome.fault]
    # A wrong rule also spoils the higher derivatives of the rules that use it, so the lowest order shows the culprit.
    culprit = min(faulty, key=lambda pair: (bool(pair[1].claim.names), pair[1].claim.is_second_order), default=None)
    if fault := whole.fault or (culprit and culprit[1]):
        raise _error(derived, fault, culprit and culprit[0], in_whole=whole.fault is not None)
    unchecked: dict[str, list[str]] = {}
    for claim in whole.undecided:
        unchecked[claim.entry_point] = list(dict.fromkeys(unchecked.get(claim.entry_point, []) + claim.results))
    untested = {check.rule: None for check, outcome in parts if outcome.undecided}
    tested = {check.rule for check, _ in parts} - untested.keys()
    entry_points = tuple(name for name in derived.entry_points if name not in FOR_PLACING)
    # The rewrites bring conditions of their own, which guard against what should not happen.
    written = (model or derived.model).equations
    conditions = [node for node in written.order() if node.op in COMPARISONS] if whole.unreached else []
    own = _lines_of(written, conditions, derived.model)
    unreached = tuple(name for name in _lines_of(derived.written, whole.unreached, derived.model) if name in own)
    return Verification(
        entry_points,
        whole.points,
        len(tested),
        unchecked,
        tuple(untested),
        whole.is_shortened,
        unreached,
        whole.needs_starts,
    )


def is_tested(derived: Derived) -> bool:
    """For equations that were derived from a verified model: whether each result was decided. A wrong one raises."""
    if (whole := examine(derived, small_sizes(derived.model))).fault:
        raise _error(derived, whole.fault, None, in_whole=True)
    return not whole.undecided


def _lines_of(equations: Equations, nodes: list[Node], model: Specification) -> list[str]:
    return list(dict.fromkeys(equations.source_of(node, model.declared_at[""]).name for node in nodes))


def _error(derived: Derived, fault: Fault, culprit: OperationCheck | None, in_whole: bool) -> VerificationError:
    model, entry_point, result = derived.model, fault.claim.entry_point, _listed(fault.claim.results)
    rule, source = (culprit.rule, culprit.source(derived)) if culprit else ("", None)
    subject = f"`{result}`" if in_whole else f"{rule}, taken alone,"
    lines = [f"{model.name} failed verification: in the {entry_point} entry point, {subject} {fault.problem}."]
    if rule:
        place = f", which {source.file}, line {source.line}, uses in `{source.name}`" if source else ""
        lines.append(f"The fault is in {rule}{place}.")
    elif fault.claim.is_literal:
        rule = "a rewrite before differentiation"
        lines.append(f"The fault is in {rule}: of the clock, a start, a draw, an SDE, `sg.grad` or the loss's sum.")
    lines.append("This is a bug in symgrad and not in the model: please report it.")
    return VerificationError("\n".join(lines), entry_point, result, rule, source)
