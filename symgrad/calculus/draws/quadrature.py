"""Reduces a loss to one-dimensional Gaussian integrals, which all take their points from one rule."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import Equations, Level, Role, substituted, topological_order
from ...ir.graph import INPUT, Node, Smoothness, constant, constant_value
from ...ir.operations import NORMAL, Fold, elementwise, product, surrogate
from ...ir.operations.arrays import broadcast, unstretched, zeros
from ...ir.operations.elementwise import COMPARISONS, Elementwise, add, divide, multiply, stop_gradient, subtract, where
from ..analysis.dependences import Landscape, nodes_of
from ..analysis.singularities import Singularities
from ..derivatives.forward import propagate
from .expectation import Expectation, Intractable
from .gaussians import Variance

POINT, WEIGHT = (INPUT(Role.RULE, name, (), Level.ROW) for name in ("point", "weight"))


class Marginal(Variance):
    """The law of each entry of an affine value. Where its variance is 0, the value is its mean."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.is_certain = elementwise.less_equal(stop_gradient(self.scales[0]), 0)
        self.noise, self.scales = where(self.is_certain, 0, POINT), [where(self.is_certain, 1, self.scales[0])]

    def held_sample(self) -> Node:
        return where(self.is_certain, self.mean, super().held_sample())

    def scores(self) -> Node:
        """Values of 0, each with the derivative of its entry's log density."""
        score = where(self.is_certain, 0, self.entry_scores())
        return subtract(score, stop_gradient(score))


class Quadrature(Expectation):
    """Each term becomes a function of a draw from a `Marginal`: "reparam" if it is continuous, and else "score"."""

    estimator, need = "quadrature", "a sum of terms that each depend on one affine function"

    def __init__(self, draws: Sequence[Node], equations: Equations) -> None:
        super().__init__(draws)
        self.equations = equations

    def is_linear(self, node: Node) -> bool:
        # The rule's one point cannot stand for two independent factors.
        is_product = node.op in (multiply, product) and all(map(self.draws_in, node.operands))
        return not is_product and super().is_linear(node)

    def of_bend(self, node: Node) -> Node:
        node, argument = self._centred(node, self._argument(node))
        name = next(draw.leaf.name for draw in self.draws if draw in self.draws_in(argument))
        scales = [self.covariance(argument, argument)]
        marginal = NORMAL(name, argument, scales, "var", "reparam", argument.level, role=Role.RULE)
        term = substituted(node, {argument: marginal})
        landscape = Landscape(self.equations, term)
        met = Singularities(landscape, nodes_of(landscape.reached([marginal])))
        # The score costs a rule no accuracy, so it is taken wherever continuity is not proved.
        if not any(met.jumps()) and not any(own.likely_jump or own.breaks is Smoothness.JUMP for own in met):
            return term
        for part in (part for part in topological_order([node]) if part.op is surrogate and self.draws_in(part)):
            raise Intractable(part, "shares its term with a jump, whose score would take the slope of its value")
        marginal = NORMAL(name, argument, scales, "var", "score", argument.level, role=Role.RULE)
        term = substituted(node, {argument: marginal})
        return add(term, multiply(stop_gradient(term), Marginal(marginal).scores()))

    def _centred(self, root: Node, argument: Node) -> tuple[Node, Node]:
        """The same term as a function of the distance to a jump, so that a parameter that moved it moves the mean."""
        landscape = Landscape(self.equations, root)
        varying = nodes_of(landscape.reached([argument]))
        is_entrywise = all(isinstance(node.op, Elementwise) for node in varying - {argument})
        for _, switch in Singularities(landscape, varying).jumps(likely=True):
            gap = subtract(*switch.operands) if switch.op in COMPARISONS else switch
            if not (self.is_affine(gap) and (is_entrywise or gap.shape == argument.shape == ())):
                continue
            slope = propagate(topological_order([gap]), {argument: broadcast(constant(1), argument.shape)}).get(gap)
            offset = substituted(gap, {argument: zeros(argument.shape)})
            is_moved = any(node.op is INPUT and node.leaf.role is Role.PARAM for node in self.equations.order([offset]))
            if is_moved and slope and constant_value(unstretched(slope)):
                centred = switch.op.build([gap, constant(0)]) if switch.op in COMPARISONS else gap
                term = substituted(root, {switch: centred, argument: divide(subtract(gap, offset), slope)})
                if term.level is root.level and self._argument(term) is gap:
                    return term, gap
        return root, argument

    def _argument(self, root: Node) -> Node:
        """The affine value that each entry of `root` reads one entry of, and through which alone it reads draws."""
        frontier, is_entrywise, is_folded = {root}, True, False
        for node in reversed(topological_order([root])):
            if node not in frontier:
                continue
            is_single = (is_entrywise or not node.rank) and not (is_folded and node.level.clock)
            if frontier == {node} and is_single and self.is_affine(node):
                return node
            if node in self.draws:
                break
            is_entrywise &= isinstance(node.op, Elementwise)
            is_folded |= isinstance(node.op, Fold)
            frontier = (frontier - {node}) | set(filter(self.draws_in, node.operands))
        raise Intractable(root, "depends on more than one")
