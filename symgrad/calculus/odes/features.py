"""Keeps a substep from passing over a narrow feature of the rates, such as a pulse, that none of its stages meets.

An error estimate sees only the stages. But sums and products make no feature much narrower than their operands are, so
a narrow one needs a function whose operand sweeps far, on that function's own scale. Each function in the rates thus
has a *strain*: how far its operand strays in this substep, over how far it may. Where none is over 1, every value in
the rates is as smooth as its stages show, from the time and the states outwards.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator

import sympy

from ...ir import Node, constant, constant_value
from ...ir.facts import Smoothness
from ...ir.operations import arrays, mesh
from ...ir.operations import elementwise as ew
from ...ir.operations.elementwise import absolute, add, divide, greater, maximum, minimum, multiply, subtract, where
from ...ir.operations.softmax import max_of
from ..diffusions.systems import within_the_step
from .accuracy import Precision, largest, scattered
from .flow import Flow, Step

#: The operand is read at a substep's ends, and at the stages that are nearest to these shares of it.
_INNER_SHARES = 0.3, 0.75
#: How far it may move: near the turn of a function such as exp or tanh, and around the circle.
_TURN, _ARC = 4, 3
#: How far an exponent may bend, short of the size beyond which an exponential is 0 or infinite.
_BEND, _SATURATED = 8, 750
#: The factor by which the distance from a pole may change.
_APPROACH = 16
#: Up to this exponent a power is as mild as a product.
_MILD_POWER = 6
#: A state may be off by so many roundings.
_ROUNDINGS = 16
#: A substep that crosses a kink is at most this many tolerances of its step, for the sake of second derivatives.
_CROSSING = 100
_MOST_STRAIN = 8


class _Track:
    """A value at the ends of a substep and at points within, and its `noise`, which rounding leaves open."""

    def __init__(self, values: list[Node], shares: list[sympy.Rational], noise: Node) -> None:
        self.values, self.noise = values, noise
        self.start, *inner, self.end = values
        change = subtract(self.end, self.start)
        self.movement = absolute(change)
        gaps = (subtract(subtract(x, self.start), multiply(c, change)) for x, c in zip(inner, shares, strict=True))
        #: The most by which it leaves the chord anywhere, if it is a cubic or has one kink.
        self.bend = multiply(2, functools.reduce(maximum, map(absolute, gaps)))
        #: From 0 to the nearer end. It is negative if 0 is between them.
        self.distance = maximum(minimum(self.start, self.end), ew.negative(maximum(self.start, self.end)))


class _Strains:
    def __init__(self, flow: Flow, step: Step, tolerance: Node, precision: Precision, is_strict: bool) -> None:
        self.tolerance, self.is_strict = tolerance, is_strict
        self.flow, self.known, self.crossings = flow, dict[Node, Node | None](), list[_Track]()
        inner = [min(step.stages, key=lambda stage: abs(stage[1] - share)) for share in _INNER_SHARES]
        self.points, self.shares = [({}, 0), *inner, (step.change, 1)], [share for _, share in inner]
        rounding = add(multiply(4 * precision.eps, largest(map(absolute, flow.states))), precision.tiny)
        self.shaken = {
            x: multiply(scattered(x, k), add(multiply(_ROUNDINGS * precision.eps, absolute(x)), rounding))
            for k, x in enumerate(flow.states)
        }
        self.poles: dict[Node, Node | None] = {}
        self.huge = 1 / precision.tiny
        self.running, self.of_states = {mesh.NOW, *flow.states}, set(flow.states)

    def of(self, root: Node) -> Node | None:
        """The largest strain in all that `root` reads, or None if that has no function."""
        for node in within_the_step([root]):
            if node not in self.known:
                for found in self.running, self.of_states:
                    found |= set() if found.isdisjoint(node.operands) else {node}
                self.known[node] = self._of_node(node) if node in self.running else None
        return self.known.get(root)

    def _of_node(self, node: Node) -> Node | None:
        if not node.operands:
            return None
        if not (found := list(self._own(node))) and (form := _in_plainer_terms(node)):
            strain = self.of(form)
            self.poles[node] = self.poles.get(form)
            return strain
        strains, poles = self._of_operands(node, self.known), self._of_operands(node, self.poles)
        found = [where(ew.isnan(x), 0, x if self.is_strict else minimum(x, _MOST_STRAIN)) for x in found]
        strains += [largest(found)] if found else []
        # A function makes a jump or a notch of a pole, as in atan(y / x), which no substep may then pass.
        is_quotient = node.op in (ew.divide, ew.power)
        squashed = poles[1:] if is_quotient else poles if found else []
        strains += [where(greater(pole, 0), sympy.oo, 0) for pole in squashed if pole]
        self.poles[node] = self._passed_poles(node, poles) if is_quotient or node.op is ew.tan or not found else None
        return _largest_of(strains)

    def _of_operands(self, node: Node, table: dict[Node, Node | None]) -> list[Node | None]:
        """A branch that is not taken may be as wild as it likes."""
        found = [table.get(x) for x in node.operands]
        if node.op is ew.where:
            truths = self._values(where(node.operands[0], 1, 0))
            for k, taken in (1, truths), (2, [subtract(1, x) for x in truths]):
                found[k] = (own := found[k]) and where(greater(largest(taken), 0), own, 0)
        return found

    def _passed_poles(self, node: Node, poles: list[Node | None]) -> Node | None:
        """1 if it passes through infinity in this substep. A factor that passes through 0 is taken to cancel that."""
        a, b = node.operands[0], node.operands[-1]
        if node.op is ew.tan:
            return self._passes_zero(ew.cos(a))
        if node.op is ew.power:
            n = constant_value(b)
            return self._passes_zero(a) if n is not None and n.is_negative else poles[0]
        if node.op is ew.divide:
            poles = [poles[0], self._passes_zero(b)]
        if node.op in (multiply, ew.divide) and a is not b:
            for k, other in enumerate((b, a)):
                if (pole := poles[k]) and (zero := self._passes_zero(other)):
                    poles[k] = multiply(pole, subtract(1, zero))
        return _largest_of(poles)

    def _passes_zero(self, node: Node) -> Node | None:
        if self.running.isdisjoint(within_the_step([node])):
            return None
        track = self._track(node)
        is_clear = greater(absolute(track.start), 2**40 / self.huge)
        return largest([where(ew.logical_and(is_clear, ew.less_equal(track.distance, 0)), 1, 0)])

    def _own(self, node: Node) -> Iterator[Node]:
        op = node.op
        if op is max_of:
            x = node.operands[0]
            yield self._kink(subtract(arrays.spread(node, x.shape, *node.attributes), x))
        elif not isinstance(op, ew.Elementwise):
            return
        elif op is ew.divide:
            yield from self._pole(node.operands[1])
        elif op is ew.power:
            yield from self._power(*node.operands)
        elif op is ew.atan2:
            yield from self._pole(add(*(multiply(x, x) for x in node.operands)))
        elif op in ew.INEQUALITIES or op.smoothness is not Smoothness.SMOOTH:
            # Those in time alone are switches, which the mesh locates.
            if node in self.of_states and (gap := ew.gap_of(node)):
                yield self._kink(gap)
        elif gap := ew.gap_of(node):
            yield self._turn(gap)
        elif op.facts and op not in (ew.negative, ew.stop_gradient):
            edge = op.facts.root if op.facts.pole is None else op.facts.pole
            if ew.is_periodic(node):
                track = self._track(node.operands[0])
                yield divide(add(track.movement, track.bend), _ARC)
            elif edge is None:
                yield self._turn(node.operands[0])
            if edge is not None:
                yield from self._pole(op.at(node, edge))

    def _values(self, node: Node) -> list[Node]:
        return [self.flow.at(change, share, {node: node})[node] for change, share in self.points]

    def _track(self, node: Node) -> _Track:
        values = self._values(node)
        noise = absolute(subtract(self.flow.at(self.shaken, 0, {node: node})[node], values[0]))
        return _Track(values, self.shares, constant(2**40 / self.huge) if self.is_strict else multiply(4, noise))

    def _turn(self, operand: Node) -> Node:
        """Away from the turn at 0, an operand may move as far as it is from there."""
        track = self._track(maximum(minimum(operand, self.huge), -self.huge))
        clearance = maximum(subtract(track.distance, track.bend), 0)
        beyond = maximum(subtract(clearance, _SATURATED), 0)
        reach = add(add(_TURN, clearance), multiply(_APPROACH, beyond))
        strain = maximum(divide(track.movement, reach), divide(track.bend, add(_BEND, multiply(_APPROACH, beyond))))
        if not self.is_strict:
            return strain
        # The logarithm of what starts from 0 is infinite, and hides nothing in so short a substep.
        is_finite = ew.less(maximum(absolute(track.start), absolute(track.end)), self.huge)
        is_hidden = ew.logical_and(ew.equal(clearance, 0), greater(strain, 1))
        return where(ew.logical_and(is_finite, is_hidden), sympy.oo, minimum(strain, _MOST_STRAIN))

    def _pole(self, operand: Node) -> Iterator[Node]:
        """One that the ends enclose or touch is harmless, as in x / (1 - exp(-x)), or else the error estimate's."""
        if not self.running.isdisjoint(within_the_step([operand])):
            track = self._track(operand)
            yield _while_apart(track, add(track.bend, divide(track.movement, _APPROACH)))

    def _power(self, base: Node, exponent: Node) -> Iterator[Node]:
        if exponent in self.running:
            yield self._turn(multiply(exponent, ew.log(absolute(base))))
        n = constant_value(exponent)
        if n is None or not (n.is_integer and n.is_nonnegative):
            yield from self._pole(base)
        if base in self.running and not (n is not None and n.is_number and n <= 2):
            # Where it overflows, what reads it can no longer tell how far it is from a turn.
            track, (start, *_, end) = self._track(base), self._values(absolute(ew.power(base, exponent)))
            nearing = divide(add(track.movement, track.bend), multiply(_APPROACH, maximum(track.distance, 0)))
            yield where(greater(maximum(start, end), self.huge), nearing, 0)
        if base in self.running and not (n is not None and n.is_number and abs(n) <= _MILD_POWER):
            # This is the bend of exponent · log(base), where the power is largest.
            track, n_here = self._track(base), self._values(exponent)[0]
            sizes = list(map(absolute, track.values))
            size = where(greater(n_here, 0), functools.reduce(maximum, sizes), functools.reduce(minimum, sizes))
            bend, movement = (divide(x, add(size, track.noise)) for x in (track.bend, track.movement))
            bend = multiply(subtract(absolute(n_here), _MILD_POWER), add(bend, divide(ew.power(movement, 2), 8)))
            beyond = maximum(subtract(absolute(multiply(n_here, ew.log(size))), _SATURATED), 0)
            yield divide(bend, add(_BEND, beyond))

    def _kink(self, gap: Node) -> Node:
        """It must not be crossed and crossed back, and a long substep that crosses it is cut to where it does."""
        self.crossings.append(track := self._track(gap))
        is_long = greater(self.flow.length, multiply(multiply(_CROSSING, self.tolerance), mesh.LENGTH))
        is_crossed = ew.logical_and(greater(0, track.distance), greater(track.movement, track.noise))
        cut = minimum(divide(track.movement, absolute(track.start)), _MOST_STRAIN)
        return where(ew.logical_and(is_long, is_crossed), cut, _while_apart(track, track.bend))

    def of_crossings(self) -> Node | None:
        """Kinks can cancel, as the corners of a tent do. So a substep crosses only those that coincide."""
        if not self.crossings or not (self.crossings[1:] or self.crossings[0].start.rank):
            return None
        latest, earliest = list[Node](), list[Node]()
        for track in self.crossings:
            for found, reach in (latest, absolute(track.start)), (earliest, ew.negative(absolute(track.start))):
                share = divide(subtract(reach, track.noise), track.movement)
                found.append(where(greater(0, track.distance), share, -2))
        spread = add(largest(latest), largest(earliest))
        return where(greater(spread, 0), 2, 0)


def _while_apart(track: _Track, straying: Node) -> Node:
    return where(greater(track.distance, 0), divide(straying, add(track.distance, track.noise)), 0)


def _in_plainer_terms(node: Node) -> Node | None:
    if node.dtype.is_integer or ew.is_condition(node):
        return None
    return node.op.expansion(node) or ew.spelt_out(node)


def _largest_of(strains: Iterable[Node | None]) -> Node | None:
    return largest(found) if (found := list(dict.fromkeys(filter(None, strains)))) else None


def strains_of(flow: Flow, step: Step, tolerance: Node, precision: Precision) -> list[Node]:
    """The first is at most 1 if this substep can hide nothing. Rates that are polynomials have none.

    The second makes no allowance for rounding, and is infinite if a whole turn may be hidden.
    """
    found = []
    for is_strict in False, True:
        strains = _Strains(flow, step, tolerance, precision, is_strict)
        found.append(_largest_of([*map(strains.of, flow.rates.values()), strains.of_crossings()]))
    return [ew.stop_gradient(strain) for strain in found if strain]
