"""Cuts an entry point that reduces over samples into rounds, each a plain kernel that runs when the last has ended.

A round leaves "pool:<k>", whose mean over the samples later ones read under that key. Or it leaves "terms:<k>" for
each sample, and later ones read their log-mean-exp as "pool:<k>", and "shares:<k>" and "others:<k>" for each sample.
Rounds over all samples take turns with rounds for what the samples of an example share.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple

from ..calculus.common_states import IN_COMMON, own_inputs
from ..calculus.entry_points import PENALTY_WEIGHT
from ..ir import INPUT, Equations, Level, Node, Role, constant, parsed, reachable, role_of, substituted
from ..ir.equations import components
from ..ir.operations import arrays, total
from ..ir.operations.elementwise import exp
from ..ir.operations.pools import (
    SAMPLE_COUNT,
    OnSamples,
    differing,
    for_each_example,
    log_mean_exp_of_others,
    sample_log_mean_exp,
    sample_mean,
    weights_of,
)

SAMPLES = INPUT(Role.OPTION, "samples", (), Level.CALL)
#: The results and inputs that have a sample axis if the state or the output of their name has.
_OF_A_FIELD = (Role.START, Role.FINAL, Role.OUTPUT, Role.COTANGENT, Role.GRAD, Role.DIRECTION, Role.TANGENT)
#: How many reductions lie before a round, and whether it runs for every sample.
Turn = tuple[int, bool]


class Round(NamedTuple):
    name: str
    equations: Equations
    is_sampled: bool


def _is_cut(node: Node) -> bool:
    return isinstance(node.op, OnSamples)


def without_pools(equations: Equations) -> Equations:
    """Equations with the same inputs and the same kinds of result as all the rounds together, and other values."""
    return equations.rewrite(lambda x: SAMPLES if x is SAMPLE_COUNT else x.operands[0] if _is_cut(x) else None)


class Rounds:
    """`sampled` has the keys of the draws, and the names of the states and outputs, that differ between samples."""

    def __init__(self, sampled: Container[str]) -> None:
        self.sampled = sampled
        #: What passes between the rounds of any entry point.
        self.leaves: dict[str, Node] = {}
        self._numbers: dict[tuple[Node, bool], int] = {}

    def _has_samples(self, key: str) -> bool:
        role, name = parsed(key)
        return key in self.sampled or (role in _OF_A_FIELD and name in self.sampled)

    def _leaf(self, role: Role, x: Node, is_mean: bool = False) -> Node:
        leaf = INPUT(role, str(self._numbers.setdefault((x, is_mean), len(self._numbers))), x.shape, x.level)
        return self.leaves.setdefault(leaf.leaf.key, leaf)

    def of(self, name: str, equations: Equations) -> list[Round]:
        origins = [node for node in equations.order() if node.op is INPUT and self._has_samples(node.leaf.key)]
        varying = differing(equations, origins)
        depths = _depths(equations, varying)
        last = max(depths.values(), default=0), False

        def turn_of(node: Node, has_samples: bool = False) -> Turn:
            return (depths[node], True) if has_samples or node in varying else last

        wanted: dict[Turn, dict[str, Node]] = defaultdict(dict)
        for key, node in equations.results.items():
            if node.level is not Level.CALL or role_of(key) is Role.CHECK:
                wanted[turn_of(node, self._has_samples(key))][key] = node
                continue
            # What follows a sum over rows is linear in it, as it must be for threads too.
            sums = {x: turn_of(x) for x in reachable([node], _before_sums) if x.op is total}
            turns = sorted(set(sums.values())) or [turn_of(node, self._has_samples(key))]
            for turn in turns:
                absent = {x: arrays.zeros(x.shape) for x, own in sums.items() if own != turn}
                absent |= {} if turn == turns[-1] else {PENALTY_WEIGHT: constant(0)}
                wanted[turn][key] = substituted(node, absent) if absent else node

        rounds = []
        while wanted:
            results = wanted.pop(turn := max(wanted))
            own, read = self._cut(equations.with_results(results), varying, is_sampled=turn[1])
            for key, x in read.items():
                wanted[depths[x], x in varying][key] = x
            rounds.append((own, turn[1]))
        return [Round(f"{name}_round_{k}", *own) for k, own in enumerate(reversed(rounds), 1)]

    def _cut(self, equations: Equations, varying: set[Node], is_sampled: bool) -> tuple[Equations, dict[str, Node]]:
        """One round, and by key what it needs from earlier ones."""
        makers: dict[Node, tuple[str, Node]] = {}

        def replacement(node: Node, operands: list[Node]) -> Node | None:
            pooled = node.operands[0].operands[-1] if node.op is exp and node.operands[0].operands else node
            are_shares = pooled.op is sample_log_mean_exp and node is weights_of(pooled)
            if not (_is_cut(node) or (are_shares and pooled.operands[0] in varying)):
                return SAMPLES if node is SAMPLE_COUNT else None
            (x,) = (pooled if are_shares else node).operands
            is_mean = node.op in (sample_mean, for_each_example)
            is_computed = x.operands or x in equations.recurrences
            if x not in varying and not (is_sampled and is_mean and is_computed and not _is_cut(x)):
                return operands[0]
            # Another kernel would round the terms otherwise, and large ones would then have wrong shares.
            role = Role.SHARES if are_shares else Role.OTHERS if node.op is log_mean_exp_of_others else Role.POOL
            leaf = self._leaf(role, x, is_mean)
            makers[leaf] = (leaf if is_mean else self._leaf(Role.TERMS, x)).leaf.key, x
            return leaf

        own = equations.rebuild(replacement)
        return own, dict(makers[node] for node in own.order() if node in makers)


def common_rounds(equations: Equations) -> tuple[list[Round], dict[str, Node]]:
    """Of the gradient with common states, and what passes between them. Examples take the place of samples."""
    own = own_inputs(equations)
    rounds = Rounds({*(x.leaf.key for x in own), *(x.leaf.name for x in own if x.leaf.role is Role.START)})
    return rounds.of(IN_COMMON, equations), rounds.leaves


def _before_sums(node: Node) -> tuple[Node, ...]:
    return () if node.op is total else node.operands


def _depths(equations: Equations, varying: set[Node]) -> dict[Node, int]:
    """The longest chain of reductions over differing samples that each node waits for."""
    depths: dict[Node, int] = {}
    for group in components(equations):
        waits = any(_is_cut(node) and node.operands[0] in varying for node in group)
        assert not (waits and group[1:]), "a reduction over samples lies on a cycle"
        before = (depths.get(origin, 0) for node in group for origin in equations.origins(node))
        depths |= dict.fromkeys(group, max(before, default=0) + waits)
    return depths
