"""The check that a model's derived equations pass before any module is written.

Every job, in the form that is compiled, is compared with central differences of the model as written, in high
precision. That route uses no derivative rule and no stable form. It tests at sampled points, and proves nothing.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import sympy

from ...calculus.jobs import Derived
from ...language.errors import Source
from ..numerical.dimensions import shortened, small_sizes
from ..numerical.evaluate import Evaluation, Point
from ..numerical.sampling import Sampler
from . import branches
from .differences import TOLERANCE, Claim, Pair, Subject, Trial, Verdict
from .miniatures import Miniature, miniatures

#: The steps in each row.
_LENGTHS = (3, 2)


class VerificationError(Exception):
    """Derived equations disagree with the model. `rule` and `source` say what is at fault, if that was found."""

    def __init__(self, message: str, job: str, result: str, rule: str = "", source: Source | None = None) -> None:
        super().__init__(message, job, result, rule, source)
        self.job, self.result, self.rule, self.source = job, result, rule, source

    def __str__(self) -> str:
        return self.args[0]


@dataclasses.dataclass(frozen=True)
class Verification:
    """What was tested: the `jobs` at some `points`, and some `rules` each on its own.

    `unchecked` has, for each job, the results that no point could decide.
    """

    jobs: tuple[str, ...]
    points: int
    rules: int
    unchecked: dict[str, list[str]]
    unchecked_rules: tuple[str, ...]
    is_shortened: bool

    @property
    def is_complete(self) -> bool:
        return not self.unchecked and not self.unchecked_rules

    @property
    def summary(self) -> str:
        rules = f"{_counted(self.rules, 'rule')} alone"
        if self.points:
            where = _counted(self.points, "point") + " with long axes shortened" * self.is_shortened
            text = f"Tested to {TOLERANCE:g} against high-precision differences: the model at {where}, and {rules}."
        else:
            text = f"The model as a whole is NOT tested: no point was found where it is finite. Tested: {rules}."
        gaps = [f"{job} ({_listed(results)})" for job, results in self.unchecked.items() if self.points]
        if gaps := gaps + list(self.unchecked_rules):
            text += f" NOT tested, for want of a finite and regular point: {', '.join(gaps)}."
        return text


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _listed(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


class _Fault(NamedTuple):
    claim: Claim
    problem: str


class _Outcome(NamedTuple):
    points: int
    undecided: list[Claim]
    is_shortened: bool
    fault: _Fault | None = None


def verify(derived: Derived) -> Verification:
    """Test every job of a model, and raise `VerificationError` if one is wrong."""
    sizes = small_sizes(derived.model)
    whole = _examine(derived, sizes)
    parts = [(miniature, _examine(miniature.derived, sizes, (-1, 0, 1))) for miniature in miniatures(derived)]
    faulty = [(miniature, outcome.fault) for miniature, outcome in parts if outcome.fault]
    # A wrong rule also spoils the higher derivatives of the rules that use it, so the lowest order shows the culprit.
    culprit = min(faulty, key=lambda pair: (not pair[1].claim.value, pair[1].claim.job == "curvature"), default=None)
    if fault := whole.fault or (culprit and culprit[1]):
        raise _error(derived, fault, culprit and culprit[0], in_whole=whole.fault is not None)
    unchecked: dict[str, list[str]] = {}
    for claim in whole.undecided:
        unchecked.setdefault(claim.job, []).extend(claim.results)
    untested = {miniature.rule: None for miniature, outcome in parts if outcome.undecided}
    tested = {miniature.rule for miniature, _ in parts} - untested.keys()
    jobs = tuple(name for name in derived.jobs if name != "landmarks")
    return Verification(jobs, whole.points, len(tested), unchecked, tuple(untested), whole.is_shortened)


def _error(derived: Derived, fault: _Fault, culprit: Miniature | None, in_whole: bool) -> VerificationError:
    model, job, result = derived.model, fault.claim.job, _listed(fault.claim.results)
    rule, source = (culprit.rule, culprit.source(derived)) if culprit else ("", None)
    subject = f"`{result}`" if in_whole else f"{rule}, taken alone,"
    lines = [f"{model.name} failed verification: in the {job} job, {subject} {fault.problem}."]
    if rule:
        place = f", which {source.file}, line {source.line}, uses in `{source.name}`" if source else ""
        lines.append(f"The fault is in {rule}{place}.")
    lines.append("This is a bug in symgrad and not in the model: please report it.")
    return VerificationError("\n".join(lines), job, result, rule, source)


def _examine(derived: Derived, sizes: dict[sympy.Symbol, int], sides: tuple[int, ...] = (-1, 1)) -> _Outcome:
    """Judge every claim at the first finite points, and then at those that show a new side of a choice.

    The search ends once all these `sides` are seen, of which 0 is a tie.
    """
    subject = Subject(derived)
    nodes = list(dict.fromkeys(node for job in (subject.written, *subject.jobs.values()) for node in job.order))
    frame = Point(sizes, _LENGTHS, {}, shortened(nodes, subject.written.order, sizes))
    claims, choices = subject.claims(), branches.choices(subject.written.order)
    if fault := _malformed(subject, claims):
        return _Outcome(0, [], False, fault)

    # Work is counted in nodes and not in seconds, so that the outcome is the same on every machine.
    cost = len(subject.written.order)
    tries, trials = min(40, max(8, 20_000 // cost)), min(6, max(2, 2000 // cost))
    sampler = Sampler(derived.model, subject.written, nodes, frame)
    starts = (True, False) if any(key.startswith("start:") for key in sampler.leaves) else (True,)
    wanted: set[object] = {*starts, *itertools.product(choices, sides)}
    undecided, points, seen = claims, 0, set[object]()
    for given, evaluation in _interleaved({given: sampler.finite_points(given, tries) for given in starts}):
        features = {given, *branches.sides(choices, evaluation)}
        if not undecided and features <= seen:
            continue
        trial, trials = Trial(subject, evaluation.point), trials - 1
        outcome = _judged(trial, claims, undecided, can_split=lambda claim: len(claim.names) * cost <= 2000)
        if isinstance(outcome, _Fault):
            return _Outcome(0, [], False, outcome)
        agreed, undecided = outcome
        points += agreed
        seen |= features
        if not trials or (not undecided and wanted <= seen):
            break
    return _Outcome(points, undecided, bool(frame.shortened))


def _interleaved(searches: dict[bool, Iterator[Evaluation]]) -> Iterator[tuple[bool, Evaluation]]:
    while searches:
        for given, search in list(searches.items()):
            if evaluation := next(search, None):
                yield given, evaluation
            else:
                del searches[given]


def _malformed(subject: Subject, claims: list[Claim]) -> _Fault | None:
    """A result that is missing, or has the wrong shape, or varies along an axis that it should be summed over."""
    for claim in claims:
        results = subject.jobs[claim.job].equations.results
        for k, key in enumerate(claim.results):
            like, level = subject.expected(claim, k)
            if key not in results or results[key].shape != like.shape or results[key].level > level:
                problem = "does not have the axes that it should" if key in results else "is missing"
                return _Fault(claim._replace(names=claim.names[k : k + 1]), problem)
    return None


def _judged(
    trial: Trial, claims: list[Claim], undecided: list[Claim], can_split: Callable[[Claim], bool]
) -> tuple[bool, list[Claim]] | _Fault:
    """Whether this trial confirmed anything and what is still undecided after it, or the fault that it found."""
    pending, left, agreed = list(dict.fromkeys(claims + undecided)), [], False
    was_undecided = set(undecided)
    for claim in pending:
        try:
            verdict, pair = trial.judge(claim)
        except (ValueError, IndexError) as error:
            return _Fault(claim, f"cannot be evaluated ({error})")
        if pair:
            return _narrowed(trial, claim, pair)
        agreed |= verdict is Verdict.AGREES
        if verdict is Verdict.UNDECIDED and claim in was_undecided:
            if len(claim.names) > 1 and can_split(claim):
                # One singular leaf need not hide the others.
                pending += (parts := [claim._replace(names=(name,)) for name in claim.names])
                was_undecided.update(parts)
            else:
                left.append(claim)
    return agreed, left


def _narrowed(trial: Trial, claim: Claim, pair: Pair) -> _Fault:
    """Halve the names of a false claim for as long as it stays false."""
    middle = len(claim.names) // 2
    for names in (claim.names[:middle], claim.names[middle:]) if middle else ():
        if narrower := trial.judge(part := claim._replace(names=names))[1]:
            return _narrowed(trial, part, narrower)
    route = "the model as written gives" if claim.value else "along a random direction, and differences give"
    digits = 9 if abs(pair.gap) > 1e-7 * abs(pair.measured) else 33
    return _Fault(
        claim, f"is {pair.derived:.{digits}g}{' where' * bool(claim.value)} {route} {pair.measured:.{digits}g}"
    )
