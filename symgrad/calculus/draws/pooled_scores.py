"""What weighs a sample's score in a part of the loss that reads other samples too.

With F the mean of that part over S samples, the weight is S (F - b), for any b that does not read the sample. Only a b
that follows the other samples leaves a weight that stays small as S grows.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping

from ...ir import INPUT, STATE, Equations, Level, Node, Recurrence, Role, constant
from ...ir.operations import is_draw, total
from ...ir.operations.arrays import sum_of, zeros
from ...ir.operations.elementwise import (
    add,
    divide,
    exp,
    greater,
    is_not_finite,
    log,
    maximum,
    minimum,
    multiply,
    subtract,
    where,
)
from ...ir.operations.masks import is_mask
from ...ir.operations.pools import SAMPLE_COUNT, differing, is_pool, log_mean_exp_of_others, sample_mean
from ..derivatives.reverse import Seed, reverse
from .laws import law_of

#: Begins the name of each baseline that needs a pilot run as large as the call.
OF_A_POOL = "pooled"
#: The claim that these weights rest on.
POOLED_SCORES = "estimator-pools"


def of_others(pool: Node) -> Node:
    """A reduction over the other samples."""
    (x,) = pool.operands
    if pool.op is not sample_mean:
        return log_mean_exp_of_others(x)
    return add(pool, divide(subtract(pool, x), maximum(subtract(SAMPLE_COUNT, 1), 1)))


class Advantages:
    """It gathers the states that the weights read, and by its key what each of their baselines is the mean of."""

    def __init__(self, equations: Equations, scored: Iterable[Node], others: Callable[[Node], Node]) -> None:
        self.equations, self.scored, self.others = equations, {draw.leaf for draw in scored}, others
        self.recurrences: dict[Node, Recurrence] = {}
        self.baselines: dict[str, Node] = {}
        self._copies = 0

    def of(self, part: Node, random: Container[Node]) -> Node:
        """For a part of a row's loss. `random` is what depends on the draws that are scored."""
        scope = self.equations.with_results({"part": part})
        pools = [node for node in scope.order() if is_pool(node) and node in random]
        inner = scope.order(pool.operands[0] for pool in pools)
        has_samples = part in differing(scope, (node for node in scope.order() if is_draw(node) or is_mask(node)))
        if has_samples or not set(pools).isdisjoint(inner):
            return self._linearised(scope, pools)
        rest = _finite(self._copied(scope, {pool: self.others(pool) for pool in pools})["part"])
        return multiply(SAMPLE_COUNT, subtract(part, where(greater(SAMPLE_COUNT, 1), rest, 0)))

    def _linearised(self, scope: Equations, pools: list[Node]) -> Node:
        """To leave a sample out of a reduction within another would take S² work.

        So b adds up the other samples' shares of F to first order, about the reductions of an independent run.
        """
        part = scope.results["part"]
        centres = {pool: self._baseline(pool) for pool in pools}
        held = self._copied(scope.with_results({"part": part} | _operands(pools)), centres)
        share = subtract(held["part"], centre := self._baseline(part))
        for k, (pool, slope) in enumerate(zip(pools, self._slopes(scope, pools), strict=True)):
            gap = subtract(held[str(k)], centres[pool])
            # No sample outweighs all the others together by more than their number.
            gap = gap if pool.op is sample_mean else subtract(exp(minimum(gap, log(SAMPLE_COUNT))), 1)
            share = add(share, total(sum_of(_finite(multiply(self._baseline(slope), gap))), pool.level, Level.ROW))
        share = _finite(share)
        return add(share, multiply(SAMPLE_COUNT, sample_mean(subtract(subtract(part, centre), share))))

    def _slopes(self, scope: Equations, pools: list[Node]) -> list[Node]:
        """The cotangent of each reduction. Their means are the slopes of F."""
        scope = scope.with_results(scope.results | {str(k): pool for k, pool in enumerate(pools)}).rewrite(self._drawn)
        # Other names keep its adjoint states apart from those of the gradient.
        scope = Equations(self._copied(scope, {}, everything=True), self.recurrences)
        own = [scope.results[str(k)] for k in range(len(pools))]
        derived, cotangents = reverse(scope, [Seed(scope.results["part"], constant(1), Level.ROW)], own, Level.ROW)
        self.recurrences |= derived.recurrences
        return [cotangents.get(pool) or zeros(pool.shape) for pool in own]

    def _drawn(self, node: Node) -> Node | None:
        if not is_draw(node):
            return None
        return law_of(node).held_sample() if node.leaf in self.scored else law_of(node).sample()

    def _baseline(self, node: Node) -> Node:
        leaf = INPUT(Role.BASELINE, f"{OF_A_POOL}_{len(self.baselines) + 1}", node.shape, node.level | Level.ROW)
        self.baselines[leaf.leaf.key] = node
        return leaf

    def _copied(self, scope: Equations, replacements: Mapping[Node, Node], everything: bool = False) -> dict[str, Node]:
        """The results with some nodes replaced. The states that this changes are new ones."""
        self._copies += 1
        changed = scope.order() if everything else scope.dependents(replacements)
        states = {
            x: STATE.like(x, Role.TWIN, f"{x.leaf.key}_baseline_{self._copies}") for x in changed if x.op is STATE
        }
        copy = scope.rebuild(lambda node, _: replacements.get(node) or states.get(node))
        self.recurrences |= {new: copy.recurrences[new] for new in states.values()}
        return copy.results


def _operands(pools: list[Node]) -> dict[str, Node]:
    return {str(k): pool.operands[0] for k, pool in enumerate(pools)}


def _finite(x: Node) -> Node:
    """A baseline may be any finite number, and one that is not would spoil samples that are."""
    return where(is_not_finite(x), 0, x)
