"""Judges every claim about one model, at as few points as decide them all and show each side of each choice."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import sympy

from ...calculus.entry_points import Derived
from ...ir import INPUT, Evaluation, Node, Point, Role, Specification, role_of
from ...ir.operations import elementwise, masks
from ..numerical.dimensions import frame_for
from ..numerical.domain import Goal
from ..numerical.frames import other_frames
from ..numerical.meshes import is_of_mesh
from ..numerical.sampling import Sampler, with_finite_slopes
from ..numerical.stand_ins import shortened
from . import branches
from .differences import Pair, Trial, Verdict
from .literal import differenced, mixed_noises
from .subjects import Claim, Subject

#: The steps in each row.
_LENGTHS = (3, 2)
#: The same, where the rows are reduced over. A covariance of fewer rows than entries would be singular.
_SAMPLES = (3,) * 6
#: The searches for a side that no sampled point has shown.
_MOST_GOALS = 6


class Fault(Exception):
    """A claim that is false."""

    def __init__(self, claim: Claim, problem: str) -> None:
        super().__init__(claim, problem)
        self.claim, self.problem = claim, problem


class Outcome(NamedTuple):
    """`unreached` are the conditions that came out the same at every point.

    A model `needs_starts` if it was finite only where the caller gives them.
    """

    points: int
    undecided: list[Claim]
    unreached: list[Node]
    is_shortened: bool
    needs_starts: bool = False
    fault: Fault | None = None


def examine(
    derived: Derived,
    sizes: Mapping[sympy.Symbol, int],
    model: Specification | None = None,
    sides: tuple[int, ...] = (-1, 1),
) -> Outcome:
    """`model` is as the user wrote it. Of the `sides` that are sought, 0 is a tie."""
    subject, refuted = Subject(derived, model), None
    # Views that wrap around need not fit one another as the true ones do, so a fault must also show without that.
    for may_wrap in (True, False):
        examination = _Examination(subject, dict(sizes), sides, may_wrap)
        if refuted and examination.frame == refuted[0]:
            break
        try:
            return examination.outcome()
        except Fault as fault:
            refuted = examination.frame, fault
    return Outcome(0, [], [], False, fault=refuted and refuted[1])


class _Examination:
    def __init__(
        self, subject: Subject, sizes: dict[sympy.Symbol, int], sides: tuple[int, ...], may_wrap: bool
    ) -> None:
        self.subject, self.model, self.written, model = subject, subject.model, subject.written, subject.source
        interpreters = (self.written, *subject.entry_points.values())
        self.nodes = list(dict.fromkeys(node for interpreter in interpreters for node in interpreter.order))
        self.nodes += model.equations.order() if model else []
        plain = frame_for(self.model, sizes, _SAMPLES if subject.is_one_example else _LENGTHS, is_even=True)
        copies = sum(math.prod(plain.resolved(x.shape)) for x in differenced(model)) if model else 0
        kept = [n for x in mixed_noises(model) for n in plain.resolved(x.shape)] if model else []
        short = shortened(self.nodes, self.written.order, plain.sizes, max(copies, 1), max(kept, default=0), may_wrap)
        self.frame = dataclasses.replace(plain, shortened=short)
        self.claims = self.undecided = subject.claims(self.frame)
        if any(claim.is_literal for claim in self.claims):
            # A rewrite that fails to read an input must still be held to it.
            self.nodes += [node for node in subject.literal(self.frame).written.order if node.op is INPUT]
        self.sampler = Sampler(self.model, self.written, self.nodes, self.frame)
        self.starts = (True, False) if any(role_of(key) is Role.START for key in self.sampler.leaves) else (True,)

        self.choices = [x for x in branches.choices(self.written.order) if not any(map(is_of_mesh, x.operands))]
        self.wanted: set[object] = {*self.starts, *itertools.product(self.choices, sides)}
        self.seeks_ties = 0 in sides
        self.seen: set[object] = set()
        self.points: list[Point] = []
        self.finite_starts: set[bool] = set()
        # Work is counted in nodes and not in seconds, so that the outcome is the same on every machine.
        self.cost = len(self.written.order)

    def outcome(self) -> Outcome:
        self._require_shapes()
        trials = min(6, max(2, 2000 // self.cost))
        # Ties are met only by chance. Other sides are searched for.
        tries = min(40 if self.seeks_ties else 16, max(8, 20_000 // self.cost))
        sampled = _interleaved({given: self.sampler.finite_points(given, tries) for given in self.starts})
        self._judge_at(sampled, trials)
        if self.undecided:
            self._judge_at(self._remote_points(), 8 + len(self.undecided), until_decided=True)
        if self.points and self.points[0].lengths == self.frame.lengths and self.points[0].sizes == self.frame.sizes:
            self._judge_at(self._points_on_unseen_sides(), _MOST_GOALS)
        conditions = [node for node in self.choices if node.op in elementwise.COMPARISONS]
        # With a rate of 0, a mask has one side only.
        conditions = [node for node in conditions if not masks.is_mask(node.operands[0])]
        unreached = [node for node in conditions if not {(node, -1), (node, 1)} <= self.seen]
        is_shortened = any(point.shortened for point in self.points)
        needs_starts = self.finite_starts == {True} != set(self.starts)
        return Outcome(len(self.points), self.undecided, unreached, is_shortened, needs_starts)

    def _remote_points(self) -> Iterator[tuple[bool, Evaluation]]:
        """Points in the domain of each result that is still undecided, and then those at other sizes and lengths."""
        written = self.written.equations
        for frame in (self.frame, *other_frames(self.model, self.nodes, self.written.order, self.frame)):
            sampler = Sampler(self.model, self.written, self.nodes, frame)
            for key, node in written.results.items():
                for given in self.starts:
                    if any(key in self.subject.needs(claim) for claim in self.undecided):
                        attempts = 3 if frame is self.frame else 1
                        part = written.with_results({key: node})
                        for searched in filter(None, [with_finite_slopes(part), part]):
                            points = sampler.solved_points(given, searched, attempts)
                            yield from ((given, self.written.run(point)) for point in itertools.islice(points, 1))

    def _points_on_unseen_sides(self) -> Iterator[tuple[bool, Evaluation]]:
        """A branch may lie as far off as a domain does."""
        sided = [node for node in self.choices if isinstance(node.op, elementwise.Elementwise)]
        sided = [node for node in sided if node.op is not elementwise.isnan]
        unseen = (side for side in itertools.product(sided, (-1, 1)) if side not in self.seen)
        for choice, side in itertools.islice(unseen, _MOST_GOALS):
            is_reversed = choice.op in (elementwise.less, elementwise.less_equal)
            if point := self.sampler.point_with(Goal(choice, -side if is_reversed else side), self.points[0]):
                yield True, self.written.run(point)

    def _judge_at(self, points: Iterator[tuple[bool, Evaluation]], trials: int, until_decided: bool = False) -> None:
        """At the first points, and then at those that show something new."""
        for given, evaluation in points:
            features = {given, *branches.sides(self.choices, evaluation)}
            if not self.undecided and features <= self.seen:
                continue
            point = self.sampler.without_weight_where_not_finite(evaluation)
            if self._judged(trial := Trial(self.subject, point), is_new_start=given not in self.seen):
                self.points.append(point)
                self.finite_starts |= {given} if trial.is_finite() else set()
            self.seen |= features
            trials -= 1
            if not trials or (not self.undecided and (until_decided or self.wanted <= self.seen)):
                break

    def _require_shapes(self) -> None:
        """A result may be missing, or have the wrong shape, or vary along an axis that it should be summed over."""
        for claim in self.claims:
            results = self.subject.entry_points[claim.entry_point].equations.results
            for k, key in enumerate(() if claim.is_literal else claim.results):
                like, level = self.subject.expected(claim, k)
                if key not in results or results[key].shape != like.shape or results[key].level > level:
                    problem = "does not have the axes that it should" if key in results else "is missing"
                    raise Fault(claim._replace(names=claim.names[k : k + 1]), problem)

    def _judged(self, trial: Trial, is_new_start: bool) -> bool:
        """Whether this trial confirmed anything. The rewrites do not depend on sides, so they are judged less often."""
        claims = [claim for claim in self.claims if is_new_start or not claim.is_literal]
        pending, left, agreed = list(dict.fromkeys(claims + self.undecided)), [], False
        was_undecided = set(self.undecided)
        for claim in pending:
            try:
                verdict, pair = trial.judge(claim)
            except (ValueError, IndexError) as error:
                raise Fault(claim, f"cannot be evaluated ({error})") from None
            if pair:
                raise _narrowed(trial, claim, pair)
            agreed |= verdict is Verdict.AGREES
            if verdict is Verdict.UNDECIDED and claim in was_undecided:
                if len(claim.names) > 1 and not claim.value and trial.is_finite():
                    # One singular leaf need not hide the others.
                    middle = len(claim.names) // 2
                    parts = [claim._replace(names=names) for names in (claim.names[:middle], claim.names[middle:])]
                    pending += parts
                    was_undecided.update(parts)
                else:
                    left.append(claim)
        self.undecided = left
        return agreed


def _interleaved(searches: dict[bool, Iterator[Evaluation]]) -> Iterator[tuple[bool, Evaluation]]:
    while searches:
        for given, search in list(searches.items()):
            if evaluation := next(search, None):
                yield given, evaluation
            else:
                del searches[given]


def _narrowed(trial: Trial, claim: Claim, pair: Pair) -> Fault:
    """Halve the names of a false claim for as long as it stays false."""
    middle = len(claim.names) // 2
    for names in (claim.names[:middle], claim.names[middle:]) if middle else ():
        if narrower := trial.judge(part := claim._replace(names=names))[1]:
            return _narrowed(trial, part, narrower)
    route = "where the model as written gives" if claim.value else "along a random direction, and differences give"
    digits = 9 if abs(pair.gap) > 1e-7 * abs(pair.measured) else 33
    return Fault(claim, f"is {pair.derived:.{digits}g} {route} {pair.measured:.{digits}g}")
