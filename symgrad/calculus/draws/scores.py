"""The score estimator's term: each draw's score, weighted by the part of the loss that the draw can change.

The slope of a score has mean 0 given all other noise, so a term of the loss that does not read that draw adds only
variance. With a loss l and scores s at each step of a chain, the sum of s(t) l(u) over t ≤ u is taken as that of
l(u) times a running sum of the scores. Reverse mode makes of that state the loss still to come.
"""

from __future__ import annotations

import enum
import functools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...ir import INPUT, STATE, Equations, Level, Node, Recurrence, Role, constant
from ...ir.operations import final, is_draw, mesh, total
from ...ir.operations.elementwise import add, divide, multiply, negative, stop_gradient, subtract
from ...ir.operations.pools import is_pool
from .pooled_scores import Advantages, of_others

_MOST_TERMS = 256


class Steps(enum.Flag):
    """The steps at which a value reads a draw that is made at one step. One that has no such steps reads `ALL`."""

    NONE = 0
    SAME = enum.auto()
    LATER = enum.auto()
    EARLIER = enum.auto()
    ALL = SAME | LATER | EARLIER


class Term(NamedTuple):
    """A part of the loss, which is counted at each point of `level`."""

    node: Node
    level: Level

    @property
    def of_a_row(self) -> Node:
        return total(self.node, self.level, Level.ROW)


#: Given the equations, a draw and the terms of the loss: the steps of each term that weigh a step's score.
Weighing = Callable[[Equations, Node, Sequence[Term]], list[Steps]]


class ScoreTerm(NamedTuple):
    """The term for one row, the states that it adds, and by its key what each baseline is the mean of."""

    node: Node
    recurrences: dict[Node, Recurrence]
    baselines: dict[str, Node]
    #: Whether some score is weighted by less than the whole loss.
    is_partial: bool
    #: Whether some part of the loss that weighs one reads other samples.
    is_pooled: bool = False


def baseline(name: str, level: Level) -> Node:
    return INPUT(Role.BASELINE, name, (), level)


def carried(steps: Steps, backward: bool) -> Steps:
    """Those at which a state reads a draw, given those at which its next value does."""
    onward = Steps.EARLIER if backward else Steps.LATER
    return onward if steps in Steps.SAME | onward else Steps.ALL


def steps_reading(equations: Equations, draw: Node) -> Mapping[Node, Steps]:
    """For each value that depends on the draw in any way. A fold, a stack or another clock mixes all steps."""
    users = defaultdict(list)
    for node in equations.order():
        for origin in equations.origins(node):
            users[origin].append(node)
    found = defaultdict(lambda: Steps.NONE, {draw: Steps.SAME if draw.level.clock else Steps.ALL})
    pending = [draw]
    for origin in pending:
        for user in users[origin]:
            steps = found[origin] if user.level is draw.level else Steps.ALL
            steps = carried(steps, equations.recurrences[user].backward) if user.op is STATE else steps
            if steps not in found[user]:
                found[user] |= steps
                pending.append(user)
    return found


def terms_of(equations: Equations, random: Container[Node]) -> list[Term]:
    """The loss as a sum: through factors that are not `random`, sums over time, and states that only add up."""
    loss = equations.results["loss"]
    terms, pending = [], [(constant(1), Term(loss, loss.level | Level.ROW))]
    for factor, (node, level) in pending:
        can_split = node in random and len(pending) < _MOST_TERMS
        parts = list(_addends(equations, node, level, random)) if can_split else []
        pending += [(multiply(factor, own), part) for own, part in parts]
        terms += [] if parts else [Term(multiply(factor, node), level)]
    return terms


def _addends(equations: Equations, node: Node, level: Level, random: Container[Node]) -> Iterator[tuple[Node, Term]]:
    op, operands, one = node.op, node.operands, constant(1)
    if op in (add, subtract, negative):
        signs = [one] * (op is not negative) + [one if op is add else constant(-1)]
        yield from ((sign, Term(x, level)) for sign, x in zip(signs, operands, strict=True))
    elif op in (multiply, divide) and operands[1] not in random:
        yield op(1, operands[1]), Term(operands[0], level)
    elif op is multiply and operands[0] not in random:
        yield operands[0], Term(operands[1], level)
    elif op is total and level is Level.ROW:
        yield one, Term(operands[0], node.attributes[0])
    elif op is final and level is Level.ROW:
        state, (init, leaving, _) = operands[0], equations.recurrences[operands[0]]
        if leaving.op in (add, subtract) and leaving.operands[0] is state:
            gain = negative(leaving.operands[1]) if leaving.op is subtract else leaving.operands[1]
        elif leaving.op is add and leaving.operands[1] is state:
            gain = leaving.operands[0]
        else:
            return
        # Of any other state, the later gains alone may vary far more than the whole does.
        if state not in equations.order([gain]):
            yield from [(one, Term(init, level)), (one, Term(gain, state.level))]


def weighing_steps(equations: Equations, draw: Node, terms: Sequence[Term]) -> list[Steps]:
    """For each term, the steps of it that weigh a step's score.

    A term that does not read the draw stays if it shares noise with one that does: it may be there to cancel that.
    """
    equations = equations.with_results({str(k): term.node for k, term in enumerate(terms)})
    reading = steps_reading(equations, draw)
    own = [reading[node] if level is draw.level or not reading[node] else Steps.ALL for node, level in terms]
    readers = [term.node for term, steps in zip(terms, own, strict=True) if steps]
    sharing = equations.dependents(filter(is_draw, equations.order(readers)))
    beside = functools.reduce(Steps.__or__, (steps for steps in own if steps is not Steps.ALL), Steps.NONE)

    def widened(term: Term, steps: Steps) -> Steps:
        if steps:
            return steps | beside & Steps.SAME
        if term.node not in sharing:
            return Steps.NONE
        return beside if beside and term.level is draw.level else Steps.ALL

    return list(map(widened, terms, own))


def score_term(
    equations: Equations,
    scores: Mapping[Node, Node],
    weighing: Weighing,
    losses: Mapping[Node, Node],
    others: Callable[[Node], Node] = of_others,
) -> ScoreTerm:
    """Terms of the loss that weigh all the scores alike make one part, with a baseline for each of its points.

    `scores` is by draw, and `losses` has what weighs each. That is the loss, unless the draw reaches a surrogate.
    """
    terms: list[Term] = []
    weighed: list[tuple[Steps, ...]] = []
    draws = list(scores)
    advantages, products = Advantages(equations, draws, others), []
    for loss in dict.fromkeys(losses[draw] for draw in draws):
        scope = equations.with_results({"loss": loss})
        parts = terms_of(scope, random := scope.dependents(draws))
        after_pools = scope.dependents(filter(is_pool, random))
        if pooled := [term for term in parts if not after_pools.isdisjoint(equations.order([term.node]))]:
            part, parts = _sum(term.of_a_row for term in pooled), [term for term in parts if term not in pooled]
            read = set(equations.order([part]))
            own = _sum(total(scores[x], x.level, Level.ROW) for x in draws if losses[x] is loss and x in read)
            products.append(multiply(stop_gradient(advantages.of(part, random)), own))
        terms += parts
        columns = (weighing(scope, x, parts) if losses[x] is loss else [Steps.NONE] * len(parts) for x in draws)
        weighed += zip(*columns, strict=True)
    groups: dict[tuple[Level, tuple[Steps, ...], bool], list[Node]] = defaultdict(list)
    for term, steps in zip(terms, weighed, strict=True):
        if not set(steps) <= {Steps.NONE, Steps.ALL}:
            groups[term.level, steps, mesh.is_taken_once(term.node)].append(term.node)
        elif any(steps):
            groups[Level.ROW, steps, False].append(term.of_a_row)
    is_partial = any(set(steps) != {Steps.ALL} for _, steps, _ in groups) or sum(map(len, groups.values())) < len(terms)
    if not ((is_pooled := bool(products)) or is_partial):
        groups = {key: [Term(loss, loss.level).of_a_row] for key in groups}
    traces, baselines = _Traces(), advantages.baselines
    for k, ((level, steps, is_taken_once), nodes) in enumerate(groups.items()):
        part, mean = _sum(nodes), baseline("loss" if len(groups) == 1 else f"loss_{k + 1}", level)
        baselines[mean.leaf.key] = part
        # A step's baseline is given to each of its substeps.
        mean = multiply(mesh.IS_LAST, mean) if is_taken_once else mean
        weighted = traces.weighted_by(level, [(scores[x], x.level, own) for x, own in zip(draws, steps, strict=True)])
        products.append(total(multiply(stop_gradient(subtract(part, mean)), weighted), level, Level.ROW))
    return ScoreTerm(_sum(products), traces.recurrences | advantages.recurrences, baselines, is_partial, is_pooled)


class _Traces:
    """The running sums of scores."""

    def __init__(self) -> None:
        self.recurrences: dict[Node, Recurrence] = {}
        self._states: dict[tuple[Node, bool], Node] = {}

    def weighted_by(self, level: Level, scores: Sequence[tuple[Node, Level, Steps]]) -> Node:
        """The sum of the scores that a part of the loss weighs, at one point of its level."""
        sums = [total(score, own, Level.ROW) for score, own, steps in scores if steps is Steps.ALL]
        partial = [(score, steps) for score, _, steps in scores if steps is not Steps.ALL]
        sums += [score for score, steps in partial if Steps.SAME in steps]
        for side in (Steps.LATER, Steps.EARLIER):
            if own := [score for score, steps in partial if side in steps]:
                sums.append(self._state(_sum(own), level, backward=side is Steps.EARLIER))
        return _sum(sums)

    def _state(self, score: Node, level: Level, backward: bool) -> Node:
        if (score, backward) not in self._states:
            name = f"scores_{len(self._states) + 1}" if self._states else "scores"
            self._states[score, backward] = state = STATE(Role.TRACE, name, (), level)
            self.recurrences[state] = Recurrence(constant(0), add(state, score), backward)
        return self._states[score, backward]


def _sum(nodes: Iterable[Node]) -> Node:
    return functools.reduce(add, nodes, constant(0))
