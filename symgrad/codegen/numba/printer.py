"""Prints the loop IR as a staged kernel, which the layouts in the support code turn into vector instructions."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Mapping, Sequence

import sympy

from ...ir.lengths import clocks_in, own_steps
from ...ir.operations.mesh import HALTED
from ...ir.types import Level
from .. import loops as loop_ir
from ..costs import axis_to_share
from ..loops import Apply, Assignment, Buffer, Constant, Context, Expression, Kind, Position, Read, Routine, Statement
from ..naming import PER, ByLevel, Names, number_literal
from ..phases import Phases
from ..phrases import Phrase, applied, indented, literal, with_guards_merged
from ..schedule import FINISH, SETUP, Stage
from .fusion import Nest, Part, Unit, fuse, gate_of, lifetimes, way_of
from .own_lengths import Horizon, is_by_row, room_for, varies
from .reuse import hosts_of

_LIFETIMES = ByLevel("SHARED", "ROW", "TAPE")
_LONGEST_PHRASE = 56


def print_numba(
    statements: dict[Stage, list[Statement]],
    names: Names,
    dtype: str,
    wide: bool,
    names_clocks: bool = False,
    affine: Mapping[int, str] | None = None,
) -> list[str]:
    """The body of the function that stages the statements against a `kernel`. It `names_clocks` if it has several.

    `affine` has the sweeps whose step is affine, each with the kind of its matrix.
    """
    return _Printer(statements, names, dtype, wide, names_clocks, affine or {}).lines()


def _units(parts: list[Part]) -> list[Unit]:
    return [unit for part in parts for unit in (part if isinstance(part, list) else [part])]


def _accessed(parts: list[Part]) -> tuple[list[Buffer], list[Buffer]]:
    """The buffers that are written, and those that are read."""
    written: list[Buffer] = []
    read: list[Buffer] = []
    for unit in _units(parts):
        written += unit.writes if isinstance(unit, Routine) else unit.written
        read += unit.operands if isinstance(unit, Routine) else unit.read
    return written, read


def _in_phases(phases: Phases, lines: list[str]) -> list[str]:
    """The test is made as the kernel is staged, so it costs a call nothing."""
    condition = phases.condition("kernel")
    return [f"if {condition}:", *indented(lines)] if condition and lines else lines


def _guarded(keys: Sequence[str], lines: list[str]) -> list[str]:
    return [f"with kernel.wanted({', '.join(map(repr, dict.fromkeys(keys)))}):", *indented(lines)] if keys else lines


def _phases_of(parts: list[Part]) -> Phases:
    return functools.reduce(operator.or_, (unit.phases for unit in _units(parts)), Phases(0)) or Phases.ALL


def _inner_turns(nest: Nest) -> int:
    """How often the fixed loops inside its outermost one run their body."""
    return math.prod(int(loop.length) for loop in nest.loops[1:] if loop.length.is_Integer)


def _call(function: str, arguments: list[str], options: dict[str, Constant]) -> str:
    """A count goes as its formula, by which a variant of the kernel knows it."""
    given = {name: str(x) if isinstance(x, sympy.Expr) else x for name, x in options.items() if x is not None}
    return f"{function}({', '.join([*arguments, *(f'{name}={x!r}' for name, x in given.items())])})"


def _settled(expression: Expression, phrase: Phrase) -> str:
    """The text of a value with several uses, of which none may fuse with its last product."""
    while isinstance(expression, Apply) and expression.op == "negative":
        expression = expression.operands[0]
    is_product = isinstance(expression, Apply) and expression.op == "multiply"
    return f"rounded({phrase.text})" if is_product and not phrase.text.endswith(".value") else phrase.text


class _Printer:
    def __init__(
        self,
        statements: dict[Stage, list[Statement]],
        names: Names,
        dtype: str,
        wide: bool,
        names_clocks: bool,
        affine: Mapping[int, str],
    ) -> None:
        self.names_clocks, self.affine = names_clocks, affine
        self.stages = {stage: fuse(each, wide) for stage, each in statements.items()}
        self.lifetimes, self.names, self.dtype, self.wide = lifetimes(self.stages), names, dtype, wide
        written, read = _accessed([part for parts in self.stages.values() for part in parts])
        self.buffers = list(dict.fromkeys(read + written))
        for buffer in sorted(self.buffers, key=lambda buffer: (buffer.kind is not Kind.ARGUMENT, not buffer.hint)):
            if buffer.hint:
                self._name(buffer)
        self.point = names(("loop", "point"), "p")
        used = {loop.variable for each in statements.values() for s in each for loop in getattr(s, "loops", ())}
        self.variables = {variable: names(("loop", variable), variable) for variable in sorted(used)}
        #: What is in a variable inside the current nest, and the lines that put it there.
        self.known: dict[Expression, Phrase] = {}
        self.body: list[str] = []
        self.is_timeless = True
        self.repeated: Counter[Expression] = Counter()

    def _name(self, buffer: Buffer) -> str:
        return self.names(buffer, buffer.hint)

    def _size(self, length: sympy.Expr) -> str:
        """At the current point."""
        if isinstance(length, Horizon):
            return f"seen_up_to({self._name(length.lead)}, {self.point}, {self._size(length.length)})"
        own = {}
        for clock in clocks_in(length):
            steps = own[own_steps(clock)] = sympy.Symbol(
                f"{self.point}.steps_on[{clock!r}]", integer=True, positive=True
            )
            self.names.given[steps] = steps.name
        return self.names.size(length.xreplace(own))

    def _whole(self, buffer: Buffer) -> str:
        """For a routine that takes its lengths from it."""
        if buffer.kind is Kind.ARGUMENT or not varies(*buffer.shape):
            return self._name(buffer)
        return f"cut_to({self._name(buffer)}, {', '.join(map(self._size, buffer.shape))})"

    def lines(self) -> list[str]:
        rows: list[str] = []
        sweeps = itertools.groupby((s for s in self.stages if s not in (SETUP, FINISH)), lambda s: (s.sweep, s.level))
        for (_, level), stages in sweeps:
            rows += self._stage(next(stages), "group") if level is Level.ROW else self._sweep(list(stages))
        groups = ["for group in kernel.groups():", *indented(rows)] if rows else []
        setup, finish = (self._stage(stage, "") if stage in self.stages else [] for stage in (SETUP, FINISH))
        call = f"{self.point} = kernel.allocate()"
        again = [f"{self.point} = kernel.call"] if groups else []
        return [*self._declarations(), *self._tape(), call, *setup, "", *groups, "", *again, *finish]

    def _declarations(self) -> list[str]:
        lines, hosts = [], hosts_of(self.stages, self.lifetimes)
        for buffer in sorted((own for own in self.buffers if own not in hosts), key=lambda buffer: buffer.kind.value):
            lifetime = self.lifetimes.get(buffer) or _LIFETIMES[buffer.level]
            leading = {Kind.ARGUMENT: [repr(buffer.key), PER[buffer.level]], Kind.SUMMAND: [repr(buffer.key)]}
            leading |= {Kind.PACKED: [], Kind.CONTRACTION: [], Kind.DATA_PRODUCT: [], Kind.STATE: []}
            shape = buffer.shape if buffer.kind is Kind.ARGUMENT else map(room_for, buffer.shape)
            arguments = [*leading.get(buffer.kind, [lifetime]), *self.names.shape(shape)]
            if lifetime != "local":
                options = buffer.options | {"integer": (buffer.is_int64 and buffer.kind is not Kind.ARGUMENT) or None}
                if self.names_clocks and buffer.kind in (Kind.BUFFER, Kind.STATE):
                    options["clock"] = buffer.level.clock or None
                call = _call(f"kernel.{buffer.kind.name.lower()}", arguments, options)
                names = [self._name(own) for own in (buffer, *(guest for guest in hosts if hosts[guest] is buffer))]
                lines.append(" = ".join([*names, call]))
        return lines

    def _tape(self) -> list[str]:
        """What lies between the phases of a pullback, and the sums that its forward phase leaves alone."""
        lines, kept = [], [buffer for buffer in self.buffers if buffer.is_kept]
        for lifetime, buffers in itertools.groupby(
            sorted(kept, key=lambda buffer: buffer.level.depth), lambda buffer: _LIFETIMES[buffer.level]
        ):
            lines.append(_call("kernel.keep", [lifetime, *map(self._name, buffers)], {}))
        units = _units([part for parts in self.stages.values() for part in parts])
        later = _accessed([[unit for unit in units if Phases.FORWARD not in unit.phases]])[0]
        idle = [self._name(buffer) for buffer in dict.fromkeys(later) if buffer.kind.name.endswith("ACCUMULATOR")]
        return lines + _in_phases(Phases.FORWARD, [_call("kernel.leave_idle", idle, {})] if idle else [])

    def _sweep(self, stages: list[Stage]) -> list[str]:
        body: list[str] = []
        for stage in stages:
            if stage.is_scan:
                halts = [self._name(x) for x in _accessed(self.stages[stage])[0] if x.key == HALTED.leaf.key]
                steps = f"steps_until({halts[0]})" if halts else "each_step()"
                body += [f"for step in block.{steps}:", *indented(self._stage(stage, "step"))]
            else:
                body += self._stage(stage, "block")
        written, read = _accessed([part for stage in stages for part in self.stages[stage]])
        states = [self._name(buffer) for buffer in dict.fromkeys(written) if buffer.kind is Kind.STATE]
        taped = [buffer for buffer in written + read if self.lifetimes.get(buffer) == "TAPE"]
        lasting = [buffer for buffer in written if buffer.kind is not Kind.BUFFER or buffer in taped]
        lasting += [buffer for buffer in written if buffer.level is Level.ROW and buffer.kind is Kind.BUFFER]
        flags = {
            "backward": stages[0].is_backward and bool(states),
            "first_only": all(buffer.kind is Kind.ACCUMULATOR and buffer.key == "first" for buffer in lasting),
            "records": any(buffer in written for buffer in taped),
            "recalls": any(buffer not in written for buffer in taped),
        }
        name = self.names(stages[0], "backward_sweep" if flags["backward"] else "forward_sweep")
        listed = [f"[{', '.join(states)}]"] if states else []
        arguments = ["group", name, *listed, *(f"{flag}=True" for flag in flags if flags[flag])]
        arguments += [f"clock={stages[0].clock!r}"] if self.names_clocks else []
        arguments += [f"affine={kind!r}"] if (kind := self.affine.get(stages[0].sweep)) else []
        phases = _phases_of([part for stage in stages for part in self.stages[stage]])
        run = _in_phases(phases, [f"kernel.sweep({', '.join(arguments)})"])
        return ["", f"def {name}(block):", *indented(body), "", *run]

    def _stage(self, stage: Stage, span: str) -> list[str]:
        lines, self.is_timeless = [], not stage.clock
        for part in self.stages[stage]:
            is_loop, (first, *others) = isinstance(part, list) and stage.level is not Level.CALL, _units([part])
            phases = _phases_of([part])
            if is_loop and self.wide and not others and isinstance(first, Nest) and first.is_entrywise:
                lines += _in_phases(phases, self._unit(first, span, with_points=True))
                continue
            inner = []
            for own, units in itertools.groupby((first, *others), lambda unit: unit.phases):
                body = with_guards_merged([line for unit in units for line in self._unit(unit, span)], "with ")
                inner += _in_phases(Phases.ALL if own == phases else own, body)
            if is_loop:
                points = "abreast" if way_of(first) is loop_ir.Way.ABREAST else "points"
                inner = [f"for {self.point} in {span}.{points}():", *indented(inner)]
                if self.wide and all(unit.guard for unit in (first, *others)):
                    inner = _guarded([key for unit in (first, *others) for key in unit.guard], inner)
            lines += _in_phases(phases, inner)
        return with_guards_merged(with_guards_merged(lines, "if "), "with ")

    def _unit(self, unit: Unit, span: str, with_points: bool = False) -> list[str]:
        if isinstance(unit, Routine):
            lines = self._routine(unit, span)
        else:
            lines = self._nest(unit, span if with_points else "")
        return _guarded(unit.guard, lines)

    def _routine(self, routine: Routine, span: str) -> list[str]:
        own = self.names(("loop", "row"), "row") if is_by_row(routine) else span
        is_cut = not routine.owner
        arguments = [
            self._whole(x) if is_cut and isinstance(x, Buffer) else self._argument(x, own) for x in routine.arguments
        ]
        function = f"{self._whole(routine.owner)}.{routine.name}" if routine.owner else routine.name
        lines = [_call(function, arguments, routine.options)]
        return lines if own == span else [f"for {own}, {self.point} in each_row({span}):", *indented(lines)]

    def _argument(self, x: Buffer | Context | loop_ir.Places | Constant, span: str) -> str:
        if isinstance(x, Context):
            return {Context.KERNEL: "kernel", Context.SPAN: span, Context.POINT: self.point}[x]
        if isinstance(x, loop_ir.Places):
            self.variables |= {variable: self.names(("loop", variable), variable) for variable in x.variables}
            entries = ", ".join(f"[{', '.join(map(self._position, index))}]" for index in x.indices)
            return f"lambda {', '.join(map(self.variables.__getitem__, x.variables))}: [{entries}]"
        return self._name(x) if isinstance(x, Buffer) else repr(x)

    def _nest(self, nest: Nest, span: str) -> list[str]:
        """With a `span`, its loop also runs over the points of that."""
        self.known, self.body, self.repeated = {}, [], Counter()
        gating = []
        if not span and (gate := gate_of(nest, self.lifetimes)):
            test = self._phrase(gate, is_whole=True).text
            gating, self.body, self.known = [*self.body, f"with when(any_lane({test})):"], [], {}
        assignments = [each for each in nest.assignments if not self._is_unread_part(each.target, nest)]
        for assignment in assignments:
            self._count(assignment.value)
        opening: list[list[str]] = [[] for _ in nest.loops]
        closing: list[list[str]] = [[] for _ in nest.loops]
        totals: list[tuple[str, list[str]]] = []
        for assignment in assignments:
            value = self._phrase(assignment.value, is_whole=True)
            if nest.way is loop_ir.Way.SUMMED:
                running = self.names((assignment, "running"), f"{self._name(assignment.target.buffer)}_so_far")
                totals.append((running, self._assign(assignment, Phrase(f"{running}.value"), nest)))
                self.body.append(f"{running}.add({value.text})")
                continue
            if not assignment.folded:
                self.body += self._assign(assignment, value, nest)
                continue
            depth, target = len(nest.loops) - assignment.folded, assignment.target.buffer
            running = self.names((target, "running"), f"{self._name(target)}_so_far")
            options: dict[str, Constant] = {"terms": assignment.terms, "integer": target.is_int64 or None}
            start = _call("kernel.running", [self.point, repr(assignment.fold)], options)
            opening[depth].append(f"{running} = {start}")
            folded = [self.variables[loop.variable] for loop in nest.loops[depth:]]
            self.body.append(f"{running}.add({', '.join([value.text, *folded])})")
            closing[depth] += self._assign(assignment, Phrase(f"{running}.value"), nest)
        lines = self.body or (["pass"] if nest.loops or nest.guard else [])
        if totals:
            starts = [f"{running} = SumOfRows(kernel.real_type)" for running, _ in totals]
            ends = [line for _, own in totals for line in own]
            lines, span = [*starts, f"for {self.point} in {span}.again():", *indented(lines), *ends], ""
        shared = self._loop_for_a_team(nest)
        for loop, before, after in reversed(list(zip(nest.loops, opening, closing, strict=True))):
            variable, length = self.variables[loop.variable], self._size(loop.length)
            over = "along" if loop.vector and (self.wide or not loop.rolled) else "rolled" if loop.rolled else "each"
            head = f"for {variable} in kernel.{over}({length}):"
            if not self.wide and loop is nest.loops[0] and over != "rolled" and (turns := _inner_turns(nest)) > 1:
                head = f"for {variable} in kernel.around({length}, {turns}):"
            if loop == shared:
                entries = self._size(sympy.Mul(*(inner.length for inner in nest.loops[nest.loops.index(loop) + 1 :])))
                over = _call("kernel.shared_out", [length, entries], {"along": loop.vector or None})
                head = f"for {variable} in {over}:"
            head = f"for {self.point}, {variable} in {span}.entries({length}):" if span else head
            lines = [head, *indented(lines)]
            lines = [*before, *([*gating, *indented(lines)] if gating and loop is nest.loops[0] else lines), *after]
        return lines

    def _loop_for_a_team(self, nest: Nest) -> loop_ir.Loop | None:
        """Outside time, where its matrices may be large."""
        lengths = [loop.length for loop in nest.loops]
        if not (self.wide and self.is_timeless) or varies(*lengths) or (depth := axis_to_share(lengths)) is None:
            return None
        return nest.loops[depth] if nest.has_separate_turns(nest.loops[depth], self.lifetimes) else None

    def _is_unread_part(self, target: Read, nest: Nest) -> bool:
        """An array that is never in memory is read only in the nests that write it, and not always all of it."""
        is_local_array = self.lifetimes.get(target.buffer) == "local" and bool(target.buffer.shape)
        return is_local_array and target not in nest.read.get(target.buffer, ())

    def _count(self, expression: Expression) -> None:
        self.repeated[expression] += 1
        if isinstance(expression, Apply) and self.repeated[expression] == 1:
            for operand in expression.operands:
                self._count(operand)

    def _assign(self, assignment: Assignment, value: Phrase, nest: Nest) -> list[str]:
        target, name = assignment.target, self._name(assignment.target.buffer)
        if assignment.adding:
            method = "contribute" if target.buffer.kind is Kind.ARGUMENT else "add"
            return [f"{name}.{method}({value.text}, {self._subscript(target)})"]
        is_local = self.lifetimes.get(target.buffer) == "local"
        is_read_here = target in nest.read.get(target.buffer, ()) and target.buffer.kind is Kind.BUFFER
        if not is_local and not (is_read_here and not assignment.folded):
            return [f"{name}[{self._subscript(target)}] = {value.text}"]
        is_only = is_local and len(nest.written[target.buffer]) == 1
        variable = name if is_only else self.names((target, id(nest)), f"{name}_")
        self.known[target] = Phrase(variable)
        stored = "" if is_local else f"{name}[{self._subscript(target)}] = "
        return [f"{stored}{variable} = {_settled(assignment.value, value.typed())}"]

    def _subscript(self, read: Read) -> str:
        return ", ".join([self.point, *map(self._position, read.index)])

    def _position(self, position: Position) -> str:
        parts = [self._size(position.offset)] if position.offset != 0 or not position.terms else []
        for base, step in position.terms:
            text = self.variables[base] if isinstance(base, str) else self._phrase(base).atom
            factor = self._size(step)
            parts.append(text if step == 1 else f"{text} * {factor if step.is_Atom else f'({factor})'}")
        return " + ".join(parts)

    def _phrase(self, expression: Expression, is_whole: bool = False) -> Phrase:
        if expression in self.known:
            return self.known[expression]
        match expression:
            case loop_ir.Number(value):
                return literal(number_literal(value, self.dtype))
            case loop_ir.Count(of, is_int64):
                count = f"{self.point}.{of}" if isinstance(of, str) else self._position(of)
                return Phrase(f"kernel.index({count})" if is_int64 else f"real({count})")
            case loop_ir.Matches(left, right):
                return Phrase(f"kernel.index({self._position(left)}) == {self._position(right)}", 1)
            case Read(buffer, _) if self.lifetimes.get(buffer) == "local":
                return Phrase(self._name(buffer))
            case Read(buffer, _):
                return Phrase(f"{self._name(buffer)}[{self._subscript(expression)}]")
        phrase = applied(expression.op, [self._phrase(operand) for operand in expression.operands], str)
        is_worth_a_name = expression.label or len(phrase.text) > _LONGEST_PHRASE
        if self.repeated[expression] > 1 or (is_worth_a_name and not is_whole):
            self.known[expression] = Phrase(self.names(expression, expression.label))
            text = _settled(expression, phrase) if self.repeated[expression] > 1 else phrase.text
            self.body.append(f"{self.known[expression].text} = {text}")
        return self.known.get(expression, phrase)
