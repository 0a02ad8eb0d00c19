"""Chooses the length of each attempted substep, as plain recurrences, so that each row and each lane has its own."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import sympy

from ...ir import INPUT, STATE, Level, Node, Recurrence, Role, constant
from ...ir.operations import arrays, functions, mesh
from ...ir.operations import elementwise as ew
from ...ir.operations.elementwise import (
    absolute,
    add,
    divide,
    greater,
    less,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    minimum,
    multiply,
    not_equal,
    subtract,
    where,
)
from ...ir.operations.integers import within
from ...ir.operations.timeline import final
from .accuracy import Precision, largest
from .switches import Switch, numbered

#: The share of a step that is tried first if a rate may be periodic. It is no round number, so the stages do not all
#: meet the zeros of a forcing.
_FIRST_SHARE = 0.371
#: A new length is this share of what the error asks for, and within these multiples of the last.
_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.8, 0.1, 10
#: A substep is stretched by up to so much, to end with its step.
_STRETCH = 1.15
#: What grows from 0 as a high power of time has no relative accuracy at first. So many of a step's substeps may miss
#: the tolerance while they are as short as they can be. The second number holds where their errors are added up.
_MOST_FORCED, _MOST_COUNTED = 128, 8192
#: Switches closer than these shares of the time, and of the step, are not told apart. By dtype.
_MARGINS = {"float64": (2.0**-44, 2.0**-60), "float32": (2.0**-21, 2.0**-40)}


def _smallest(values: Sequence[Node]) -> Node:
    return ew.negative(largest(map(ew.negative, values), -sympy.oo))


class Control:
    """`steps` is the size of the arrays that hold each row's steps. `values` says what the mesh has in this attempt."""

    def __init__(
        self, steps: sympy.Symbol, switches: Sequence[Switch], dtype: str, is_periodic: bool, may_pulse: bool
    ) -> None:
        self.steps, self.switches, self.precision = steps, switches, Precision.of(dtype)
        self.may_pulse = may_pulse
        self.first_share = _FIRST_SHARE if is_periodic else 1
        self.inputs = starts, lengths, self.count = [
            INPUT(Role.DATA, name, shape, Level.ROW)
            for name, shape in (("step starts", (steps,)), ("step lengths", (steps,)), ("step count", ()))
        ]
        self.number = STATE(Role.HELD, "control:number", (), Level.STEP, steps)
        names = (
            "elapsed",
            "proposal",
            "attempts",
            "finished",
            "forced",
            "turns",
            "stiff",
            "failed",
            "late",
            "last",
            "passed",
            "blurred",
        )
        self.state = {name: STATE(Role.HELD, f"control:{name}", (), Level.STEP) for name in names}
        self.is_running = ew.equal(mesh.HALTED, 0)
        self.is_fresh = ew.equal(self.state["attempts"], 0)
        start, self.whole = (arrays.take(x, self.number) for x in (starts, lengths))
        self.now, self.remaining = add(start, self.state["elapsed"]), subtract(self.whole, self.state["elapsed"])
        self.shares = _MARGINS[dtype]
        self.margin = self._margin_at(self.now)
        self.beyond = add(self.now, self.margin)
        self.before = where(self.is_fresh, subtract(self.now, self.margin), self.state["late"])
        self.pending = self._pending()
        #: Whether this is a substep of no length, which ends at a moving switch.
        self.is_passing = not_equal(self.pending, 0)
        self.length, self.is_closing = self._length()
        #: Whether it would end the row's last step.
        self.is_ending = logical_and(self.is_closing, ew.greater_equal(add(self.state["finished"], 1), self.count))
        end = add(self.now, self.length)
        self.latest = maximum(subtract(end, self._margin_at(end)), self.beyond)
        earliest, latest = self.beyond, self.latest
        if may_pulse and switches:
            # A pulse could hide in the margins, so they are kept only at a switch.
            is_after, is_before = self._is_at_a_switch(self.now), self._is_at_a_switch(end)
            earliest = where(is_after, earliest, self.now)
            latest = maximum(where(is_before, subtract(end, self._margin_at(end)), end), earliest)
        self.values = {
            mesh.SUBSTEP: self.length,
            mesh.NOW: self.now,
            mesh.START: start,
            mesh.LENGTH: self.whole,
            mesh.NUMBER: self.number,
            mesh.IS_FIRST: where(logical_and(self.is_fresh, self.is_running), 1, 0),
            mesh.EARLIEST: where(self.is_passing, self.before, earliest),
            mesh.LATEST: where(self.is_passing, self.before, latest),
            mesh.BEYOND: self.beyond,
            mesh.FROM_SWITCH: self.state["last"],
            mesh.TO_SWITCH: self.pending,
        }

    def _margin_at(self, time: Node) -> Node:
        return add(multiply(self.shares[0], absolute(time)), multiply(self.shares[1], self.whole))

    def _is_at_a_switch(self, time: Node) -> Node:
        near = [own(time, self._margin_at(time)) for own in (subtract, add)]
        return greater(largest(where(not_equal(*map(own.side, near)), 1, 0) for own in self.switches), 0)

    def _pending(self) -> Node:
        """The number of the next moving switch whose root is here, or 0. One that an inner switch flips has no root."""
        found = []
        for switch, numbers in numbered(self.switches):
            is_near = less(absolute(switch.way_to_root(self.now)), multiply(4, subtract(self.beyond, self.before)))
            is_near = logical_and(is_near, not_equal(switch.at(self.now)[1], 0))
            is_new = logical_and(is_near, greater(numbers, self.state["passed"]))
            flips = not_equal(switch.side(self.before), switch.side(self.beyond))
            found.append(where(logical_and(flips, is_new), numbers, sympy.oo))
        if not found:
            return constant(0)
        is_live = logical_and(self.is_running, greater(self.whole, 0))
        return where(logical_and(is_live, less(least := _smallest(found), sympy.oo)), least, 0)

    def _distance(self, switch: Switch, time: Node) -> Node:
        """From the level that its gap is heading for just beyond the substep's start."""
        gap, slope = switch.at(self.beyond)
        level = add(functions.floor(gap), where(greater(slope, 0), 1, 0)) if switch.rounds else constant(0)
        return subtract(switch.at(time)[0], level)

    @functools.cached_property
    def _proposal(self) -> Node:
        return where(greater(self.state["proposal"], 0), self.state["proposal"], multiply(self.first_share, self.whole))

    @functools.cached_property
    def _shortest(self) -> Node:
        """Where a rate may pulse in time, the stages must also be told apart by that."""
        eps, elapsed = self.precision.eps, self.state["elapsed"]
        size = maximum(elapsed, absolute(self.now)) if self.may_pulse else elapsed
        shortest = maximum(multiply(4 * eps, size), multiply(eps**3, self.whole))
        if not any(own.moves for own in self.switches):
            return shortest
        # The substep that starts at a moving switch carries its slope, so only its first stage may lie in the margin.
        return maximum(shortest, where(ew.equal(self.state["last"], 0), 0, multiply(8, self.margin)))

    def _length(self) -> tuple[Node, Node]:
        """And whether that ends the step. It goes no further than the tangent of any switch's gap takes to reach 0."""
        remaining, elapsed, length = self.remaining, self.state["elapsed"], maximum(self._proposal, self._shortest)
        length = where(
            less(multiply(_STRETCH, length), remaining), minimum(length, multiply(0.5, remaining)), remaining
        )
        if self.switches:
            ways = [
                divide(self._distance(own, self.beyond), ew.negative(own.at(self.beyond)[1])) for own in self.switches
            ]
            way = _smallest([where(ew.greater_equal(way, 0), way, sympy.oo) for way in ways])
            way = add(way, self.margin)
            length = where(less(way, subtract(remaining, self.margin)), minimum(length, way), length)
        is_regular = logical_and(self.is_running, logical_not(self.is_passing))
        is_closing = ew.greater_equal(length, remaining)
        # The lengths then add up to the step's with no rounding.
        length = where(is_closing, remaining, subtract(add(elapsed, length), elapsed))
        return where(is_regular, length, 0), logical_and(is_regular, is_closing)

    @functools.cached_property
    def _share_before_switch(self) -> Node:
        """Of this substep, by the secant, if a curved gap has crossed its level after all. Else it is infinite."""
        shares = []
        for switch in (own for own in self.switches if not own.is_affine):
            early, late = (self._distance(switch, time) for time in (self.beyond, self.latest))
            share = divide(early, subtract(early, late))
            share = where(logical_and(greater(share, 0), less(share, 1)), share, 0.5)
            is_crossed = logical_and(not_equal(switch.side(self.beyond), switch.side(self.latest)), not_equal(early, 0))
            shares.append(where(is_crossed, share, sympy.oo))
        return _smallest(shares) if shares else constant(sympy.oo)

    def verdict(self, ratio: Node) -> tuple[Node, Node]:
        """Whether a substep with this ratio of error is accepted, and whether it ends its step."""
        is_forced = logical_and(ew.less_equal(self.length, multiply(2, self._shortest)), less(ratio, sympy.oo))
        is_good = logical_or(ew.less_equal(ratio, 1), is_forced)
        if not all(own.is_affine for own in self.switches):
            is_good = logical_and(is_good, logical_or(self.is_passing, greater(self._share_before_switch, 1)))
        accepted = logical_and(self.is_running, is_good)
        return accepted, logical_and(accepted, self.is_closing)

    def recurrences(
        self, ratio: Node, order: int, is_stiff: Node | None, is_blurred: Node | None
    ) -> dict[Node, Recurrence]:
        state, length, (accepted, is_last) = self.state, self.length, self.verdict(ratio)
        has_moved = logical_and(accepted, logical_not(self.is_passing))
        factor = multiply(_SAFETY, _inverse_root(ratio, order))
        factor = where(greater(factor, _LEAST_FACTOR), minimum(factor, _MOST_FACTOR), _LEAST_FACTOR)
        proposal = multiply(length, factor)
        # One that was cut short says nothing against the length that was proposed.
        is_cut = logical_and(accepted, less(multiply(2, length), self._proposal))
        proposal = where(is_cut, maximum(proposal, self._proposal), proposal)
        if not all(own.is_affine for own in self.switches):
            share = where(self.is_passing, sympy.oo, self._share_before_switch)
            secant = add(self.margin, multiply(share, subtract(self.latest, self.beyond)))
            proposal = where(less(share, 1), minimum(proposal, secant), proposal)
        misses = logical_and(self.is_running, logical_not(ew.less_equal(ratio, 1)))
        misses = logical_and(misses, ew.less_equal(length, multiply(2, self._shortest)))
        is_hopeless = logical_or(
            logical_not(accepted), ew.greater_equal(state["forced"], _MOST_COUNTED if is_blurred else _MOST_FORCED)
        )

        def counted(name: str, condition: Node) -> Node:
            return add(state[name], where(condition, 1, 0))

        leaving = {
            "elapsed": where(is_last, 0, add(state["elapsed"], where(accepted, length, 0))),
            "proposal": where(self.is_running, proposal, state["proposal"]),
            "attempts": where(is_last, 0, counted("attempts", self.is_running)),
            "finished": counted("finished", is_last),
            "forced": where(is_last, 0, counted("forced", misses)),
            "turns": counted("turns", self.is_running),
            "stiff": counted("stiff", logical_and(accepted, is_stiff)) if is_stiff else state["stiff"],
            "failed": counted("failed", logical_and(misses, is_hopeless)),
            "blurred": counted("blurred", is_blurred) if is_blurred else state["blurred"],
            "late": where(has_moved, self.latest, self.before),
            "last": where(accepted, self.pending, state["last"]),
            "passed": where(has_moved, 0, maximum(state["passed"], self.pending)),
        }
        rules = {state[name]: Recurrence(constant(0), value) for name, value in leaving.items()}
        number = within(add(self.number, where(is_last, 1, 0)), self.steps)
        is_over = logical_or(ew.greater_equal(leaving["finished"], self.count), greater(leaving["failed"], 0))
        rules[mesh.HALTED] = Recurrence(where(greater(self.count, 0), 0, 1), where(is_over, 1, 0))
        return rules | {self.number: Recurrence(constant(0), number)}

    def report(self, blurred_at: Node | None) -> Node:
        """What `support/interface/adaptive.py` reads of each row."""
        names = "turns", "finished", "failed", "elapsed", "stiff", "attempts", "blurred"
        return arrays.stack(
            [final(x) for x in (*map(self.state.__getitem__, names), blurred_at or self.state["blurred"])]
        )


def _inverse_root(x: Node, order: int) -> Node:
    """About x to the power -1 / order. Square roots hold up the next substep for less time than a logarithm would."""
    fourth = ew.sqrt(ew.sqrt(maximum(x, 2.0**-100)))
    if order >= 8:
        return divide(1, ew.sqrt(fourth))
    return divide(1 if order <= 4 else ew.sqrt(ew.sqrt(fourth)), fourth)
