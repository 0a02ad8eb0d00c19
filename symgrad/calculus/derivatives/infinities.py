"""Which values can be infinite while the loss is finite, such as an open bound or the logarithm of a probability of 0.

Only their slopes need care, so a model that has none pays nothing. The answer may leave out a value: the gradient is
then NaN where that value is infinite.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable

from ...ir import INPUT, STATE, TABLE, Equations, Level, Node, Role, constant_value, topological_order
from ...ir.facts import Levels, Smoothness
from ...ir.operations import arrays, elementwise, product, surrogate
from ...ir.operations.arrays import gather, leaves_out
from ...ir.operations.elementwise import Elementwise, divide, power
from ...ir.operations.opaque import Opaque
from ...ir.operations.softmax import log_softmax, logsumexp
from ..analysis.signs import is_positive
from ..stable.exponents import is_shift


class Infinities:
    """`absorbed` holds the values that can be infinite and that a function then makes finite.

    `losses` are taken to be finite, and so are the paths of an SDE and all that goes into or out of a matrix product.
    """

    def __init__(self, equations: Equations, losses: Iterable[Node]) -> None:
        self._equations, self._order = equations, equations.order()
        self._states_read: dict[Node, frozenset[Node]] = {}
        self._before = functools.cache(lambda state: set(equations.order([state])))
        noises = (node for node in self._order if node.op is INPUT and node.leaf.role is Role.NOISE)
        noisy = equations.dependents(node for node in noises if not node.leaf.is_uniform)
        paths = [node for node in noisy if node.op is STATE]
        mixed = [part for node in self._order if _mixes(node) for part in (node, *node.operands)]
        self.finite = self._upstream([*losses, *paths, *mixed], _needs_finite)
        self._parameters = {node for node in self._order if node.op is INPUT and node.leaf.role is Role.PARAM}
        self._sources = self._find_sources()
        ends = [x for node in self._order for k, x in enumerate(node.operands) if self._absorbs(node, k)]
        self.absorbed = self._upstream(ends, lambda node, k: bool(self._passed_on(node, k)))

    @functools.cached_property
    def nonzero(self) -> set[Node]:
        """What cannot be 0, because the loss divides by it or takes its logarithm, or as the reciprocal of a number."""
        poles = [node.operands[-1] for node in self.finite if node.op in (divide, elementwise.log)]
        factors = {elementwise.multiply, elementwise.sqrt, elementwise.negative}
        reciprocals = [node for node in self._order if node.op is divide and constant_value(node.operands[0])]
        poles += [node for node in reciprocals if not self._sources[node.operands[1]]]
        return self._upstream(poles, lambda node, k: node.op in factors or (node.op is gather and not leaves_out(node)))

    def has_source(self, node: Node) -> bool:
        """Whether an infinity can reach it, absorbed or not."""
        return bool(self._sources[node])

    def _upstream(self, roots: Iterable[Node], through: Callable[[Node, int], bool]) -> set[Node]:
        return set(self._equations.upstream(roots, through))

    def _find_sources(self) -> dict[Node, frozenset[Node]]:
        """For each value, the inputs, constants and poles from which an infinity can reach it."""
        self._sources = defaultdict(frozenset)
        open_nodes = [node for node in self._order if node not in self.finite]
        self._sources.update({node: frozenset([node]) for node in open_nodes if self._is_source(node)})
        is_changed = True
        while is_changed:
            is_changed = False
            for node in open_nodes:
                passed = (self._passed_on(node, k) for k in range(len(self._equations.origins(node))))
                merged = self._sources[node].union(*passed)
                is_changed |= merged != self._sources[node]
                self._sources[node] = merged
        return self._sources

    def _is_source(self, node: Node) -> bool:
        if node.op is INPUT:
            return node.leaf.role in (Role.PARAM, Role.DATA, Role.SERIES) and node.leaf.index is None
        if node.op is TABLE:
            return any(abs(entry) == float("inf") for entry in node.attributes[1])
        if (value := constant_value(node)) is not None:
            return bool(value.is_infinite)
        if node.op in (divide, power):
            return self._has_pole(node)
        is_pole = isinstance(node.op, Elementwise) and node.op.edge is not None and not node.op.singular
        return is_pole or node.op in (logsumexp, log_softmax)

    def _has_pole(self, node: Node) -> bool:
        below = node.operands[node.op is divide]
        if (node.op is power and _is_rising(node)) or (not below.operands and constant_value(below) is not None):
            return False
        # A quotient that feeds its own divisor, as a filter's gain does, does not come back from a pole.
        return not is_positive(below) and not (node.level.clock and self._feeds(node, below))

    def _feeds(self, node: Node, operand: Node) -> bool:
        """Whether `node` reaches its own operand, at a later step."""
        for part in topological_order([operand], known=self._states_read):
            read = frozenset([part] if part.op is STATE else [])
            self._states_read[part] = read.union(*map(self._states_read.__getitem__, part.operands))
        return any(node in self._before(state) for state in self._states_read[operand])

    def _passed_on(self, node: Node, position: int) -> frozenset[Node]:
        """The sources of one origin that can make `node` infinite."""
        op, sources = node.op, self._sources[self._equations.origins(node)[position]]
        is_step = op.smoothness is Smoothness.JUMP and not op.passes_derivative(position)
        if (
            not sources
            or op.levels_off is Levels.TWICE
            or is_step
            or (op is surrogate and position == 1)
            or (op is divide and position == 1)
            or is_shift(node)
        ):
            return frozenset()
        if op is arrays.sum_of:
            # An input that is summed is a measurement, not a bound.
            return frozenset(x for x in sources if x.op is not INPUT)
        # An infinite parameter is looked for only in what is computed once for the call.
        return sources if node.level is Level.CALL else sources - self._parameters

    def _absorbs(self, node: Node, position: int) -> bool:
        sources = self._sources[node.operands[position]]
        if node.op is divide:
            return position == 1 and bool(sources - self._sources[node.operands[0]])
        return bool(sources) and _levels_off(node, position) and node.op.passes_derivative(position)


def _mixes(node: Node) -> bool:
    return node.op is product or isinstance(node.op, Opaque)


def _is_rising(node: Node) -> bool:
    exponent = constant_value(node.operands[1])
    return exponent is not None and bool(exponent.is_positive)


def _levels_off(node: Node, position: int) -> bool:
    if node.op is power:
        return not _is_rising(node)
    return bool(node.op.levels_off) or leaves_out(node) or (node.op is divide and position == 1)


def _needs_finite(node: Node, position: int) -> bool:
    """Whether `node` is finite only if all of this origin is."""
    if node.op in (elementwise.absolute, elementwise.stop_gradient, surrogate):
        return position == 0
    is_choice = node.op.smoothness is not Smoothness.SMOOTH or node.op.discards or node.op is elementwise.scale
    return not is_choice and not _levels_off(node, position)
