"""From a scheduled graph to the statements of each stage."""

from __future__ import annotations

from collections.abc import Sequence

import sympy

from ...ir import STATE, DType, Level, Node, Role, constant, role_of
from ...ir.index_maps import with_axis
from ...ir.operations import arrays, timeline
from ...ir.operations.elementwise import add, is_condition
from ...ir.operations.opaque import Opaque
from ...ir.operations.products import product, summed_indices
from ...ir.operations.running import cumsum
from ...ir.operations.softmax import max_of
from ...ir.shapes import Shape, size_of
from .. import loops as loop_ir
from ..accuracy import long_sum
from ..gates import condition_of
from ..loops import (
    ZERO,
    Apply,
    Assignment,
    Buffer,
    Count,
    Expression,
    Kind,
    Position,
    Read,
    Routine,
    Statement,
    index_at,
    loops_over,
)
from ..preparation import PreparedEntryPoint, is_outer, is_sampled
from ..schedule import SETUP, Program, Stage
from ..storage import adds_rows, is_shared_product, is_shared_solve, is_view, lookups_in
from .abreast import regrouped
from .exponentials import share_exponentials
from .nests import fitted
from .own_lengths import varies
from .phases import set_phases
from .products import Products
from .tiling import contiguous_axes, is_stack

KERNEL, SPAN, POINT = loop_ir.Context
_MOST_SPILLED = 64
#: The most columns that a panel of tiles has.
_PANEL = sympy.Integer(64)


def lower(entry_point: PreparedEntryPoint, program: Program, dtype: str, wide: bool) -> dict[Stage, list[Statement]]:
    """In the `wide` layout, products with shared matrices are batched over points."""
    return _Lowering(entry_point, program, dtype, wide).statements()


class _Lowering(Products):
    def statements(self) -> dict[Stage, list[Statement]]:
        program = self.program
        states = [node for node in program.order if node.op is STATE]
        for node in program.order:
            if node.op is timeline.stack_over_time:
                self._stack(node)
            elif node in program.folded_in:
                self._fold(node)
            elif node in self.stored and not (self._is_made_in_state(node) or self._is_made_in_join(node)):
                self._compute(node, self._buffer(node), program.stage_of[node])
                self._gate(self.gates.get(node), self._buffer(node), program.stage_of[node])
        for key, node in program.equations.results.items():
            self._write(key, node)
        for state in states:
            start = Stage(program.stage_of[state].sweep, -1)
            self._copy(self._buffer(state), self.recurrences[state].init, start, self._guard(state))
        # States change last, and each from a value that no other's change can touch.
        made = [state for state in states if self._is_made_in_state(self.recurrences[state].next)]
        for state, value in [(state, self._leaving(state)) for state in states if state not in made]:
            loops, index = loops_over(state.shape)
            update = Assignment(Read(self._buffer(state), index), value, loops, self._guard(state))
            self.stages[program.stage_of[state]].append(update)
        for state in made:
            self._compute(self.recurrences[state].next, self._buffer(state), program.stage_of[state])
        self._set_horizons()
        self._guard_copies()
        stages, stacks = dict(sorted(self.stages.items())), [node.shape for node in program.order if is_stack(node)]
        stages = fitted(stages, stacks, self.wide)
        if self.wide:
            stages = regrouped(stages, is_sampled(self.entry_point.streams) or "rule:weight" in self.entry_point.inputs)
        if self.entry_point.values:
            set_phases(stages, self.entry_point.values)
        share_exponentials(stages)
        return stages

    def _gate(self, condition: Node | None, target: Buffer, stage: Stage) -> None:
        """Lets points skip the last statement, if that is a loop which writes `target`."""
        last = self.stages[stage][-1] if condition else None
        if condition and isinstance(last, Assignment) and last.target.buffer is target and last.loops:
            last.gate = self._value(condition, (), stage)

    def _stack(self, node: Node) -> None:
        (x,), stage = node.operands, self.program.folded_in[node]
        loops, index = loops_over(x.shape)
        entry = Read(self._buffer(node), (Position.of(Count("step", is_int64=True)), *index))
        self.stages[stage].append(Assignment(entry, self._value(x, index, stage), loops, self._guard(node)))

    def _set_horizons(self) -> None:
        for horizon, (lead, sweep) in self.horizons.leads(self.program).items():
            stage, position = Stage(sweep, -1), Position((), sympy.S(lead.number))
            for node, times in lead.terms:
                value = self._value(node, (), stage)
                position += Position.of(value if node.dtype is DType.INT64 else Apply("as_int64", (value,))) * sympy.S(
                    times
                )
            self.stages[stage].append(Assignment(Read(horizon.lead, ()), Count(position, is_int64=True), ()))

    def _is_made_in_state(self, node: Node) -> bool:
        """A product that only becomes a state is written there, after all else in the step."""
        if not (self.wide and is_shared_product(node) and len(self.uses[node]) == 1):
            return False
        ((user, stage),), vector = self.uses[node], node.operands[1]
        is_next = isinstance(user, Node) and user.op is STATE and stage == self.program.stage_of[node] and stage.is_scan
        return is_next and vector in self.stored and bool(vector.level.clock) and vector not in self.recomputed

    def _compute(self, node: Node, target: Buffer, stage: Stage) -> None:
        guard, op = self._guard(node), node.op
        if op is arrays.concat:
            self._join(node, target, (sympy.S.Zero,) * node.rank, stage, guard)
        elif isinstance(op, Opaque):
            self._call(node, op, target, stage)
        elif self.wide and op is product and self._multiply(node, target, stage):
            pass
        elif isinstance(op, arrays.Reduction) or (op is product and summed_indices(node)):
            self._reduce(node, target, stage)
        elif op is cumsum:
            self._copy(target, node.operands[0], stage, guard)
            arguments = KERNEL, POINT, target, *node.attributes
            self.stages[stage].append(Routine("cumsum_in_place", arguments, [target], guard))
        elif op is arrays.gather and not is_view(node):
            loops, counters = loops_over(node.attributes[0].lengths)
            entry = Read(target, index_at(node.attributes[0].own_coordinates, counters))
            value = self._value(node.operands[0], self._mapped(node, counters, stage), stage)
            self.stages[stage].append(Assignment(entry, _as_number(value, node), loops, guard))
        elif op is arrays.scatter and not is_view(node):
            self._scatter(node, target, stage)
        else:
            loops, index = loops_over(self.horizons.shape(node))
            value = _as_number(self._formula(node, index, stage), node)
            self.stages[stage].append(Assignment(Read(target, index), value, loops, guard))

    def _join(self, node: Node, target: Buffer, corner: Shape, stage: Stage, guard: tuple[str, ...]) -> None:
        (axis,) = node.attributes
        for k, part in enumerate(node.operands):
            start = with_axis(corner, axis, corner[axis] + arrays.concat.start(node, k))
            if self._is_made_in_join(part):
                self._join(part, target, start, stage, guard)
                continue
            loops, index = loops_over(part.shape)
            place = tuple(at + offset for at, offset in zip(index, start, strict=True))
            self.stages[stage].append(Assignment(Read(target, place), self._value(part, index, stage), loops, guard))

    def _is_made_in_join(self, node: Node) -> bool:
        """A join that is only a part of another is written there."""
        if node.op is not arrays.concat or len(node.operands) == 1 or len(self.uses[node]) != 1:
            return False
        ((user, stage),) = self.uses[node]
        return isinstance(user, Node) and user.op is arrays.concat and stage == self.program.stage_of[node]

    def _reduce(self, node: Node, target: Buffer, stage: Stage) -> None:
        if node.op is product:
            letters, lengths = node.attributes[2] + summed_indices(node), self.horizons.lengths(node)
            # The vector runs along memory in the larger operand.
            x, own = max(zip(node.operands[::-1], node.attributes[1::-1], strict=True), key=lambda pair: pair[0].rank)
            along = own + "".join(own[axis] for axis in contiguous_axes(x))
            vector = next((letters.index(letter) for letter in along[::-1] if lengths[letter] != 1), None)
            folded: Sequence[int] = range(node.rank, len(letters))
            loops, index = loops_over(tuple(lengths[letter] for letter in letters), folded, vector)
            term = self._term(node, dict(zip(letters, index, strict=True)), stage)
        else:
            (x,), (folded,) = node.operands, node.attributes
            loops, index = loops_over(self.horizons.shape_folded(node), folded)
            term = self._value(x, index, stage)
        kept = tuple(at for axis, at in enumerate(index) if axis not in folded)
        count = sum(bool(index[axis].terms) for axis in folded)
        how = "max" if node.op is max_of else "sum", count, long_sum(node, self.dtype)
        self.stages[stage].append(Assignment(Read(target, kept), term, loops, self._guard(node), False, *how))

    def _scatter(self, node: Node, target: Buffer, stage: Stage) -> None:
        """A sum that may be long is made apart, where it can be kept in float64."""
        guard, terms, (loops, index) = self._guard(node), long_sum(node, self.dtype), loops_over(node.shape)
        options: dict[str, loop_ir.Constant] = {"joined": True, "terms": terms}
        sums = Buffer(Kind.BUFFER, "", node.shape, node.level, options=options) if terms else target
        self.stages[stage].append(Assignment(Read(sums, index), ZERO, loops, guard))
        if how := self.absorbed.get(node.operands[0]):
            self._contract(node.operands[0], how, sums, stage, guard, node)
        else:
            self.stages[stage].append(self._adding(node, sums, stage, guard))
        if sums is not target:
            # A statement in the same loop takes the value from a register, so it is rounded before the store.
            rounded = Apply("real", (Read(sums, index),))
            self.stages[stage].append(Assignment(Read(target, index), rounded, loops, guard))

    def _adding(self, scatter: Node, target: Buffer, stage: Stage, guard: tuple[str, ...]) -> Assignment:
        # Two picks can name one entry, so the lanes of a vector run along a counter that moves a coordinate itself.
        (view,) = scatter.attributes
        vector = max((counter for at in view.coordinates for counter, _ in at.terms), default=-1)
        x, count = scatter.operands[0], len(view.lengths)
        summed = summed_indices(x) if x in self.absorbed else ""
        lengths = (*view.lengths, *(self.horizons.lengths(x)[index] for index in summed))
        loops, counters = loops_over(lengths, range(count, len(lengths)), vector)
        place, index = self._mapped(scatter, counters[:count], stage), index_at(view.own_coordinates, counters)
        if x not in self.absorbed:
            return Assignment(Read(target, place), self._value(x, index, stage), loops, guard, adding=True)
        term = self._term(x, dict(zip(x.attributes[2] + summed, index + counters[count:], strict=True)), stage)
        how = "sum", sum(length != 1 for length in lengths[count:]), long_sum(x, self.dtype)
        return Assignment(Read(target, place), term, loops, guard, True, *how)

    def _call(self, node: Node, op: Opaque, target: Buffer, stage: Stage) -> None:
        """A routine reads whole vectors from its operands, so they must be in buffers."""
        name, place = f"{op.name}_in_{'blocks' if self.wide else 'lanes'}", POINT
        work = [Buffer(Kind.BUFFER, f"{op.name}_work", shape, node.level) for shape in op.workspace(node)]
        if self.wide and is_shared_solve(node) and not varies(*node.shape):
            name, place = f"{op.name}_for_points", SPAN
            operands = [self._in_buffer(node.operands[0], stage), self._rows(node.operands[1], stage)]
            work = [Buffer(Kind.BUFFER, "panel", (node.shape[-1], _PANEL), Level.CALL)]
        else:
            operands = [self._in_buffer(x, stage) for x in node.operands]
        arguments = KERNEL, place, target, *operands, *work
        self.stages[stage].append(Routine(name, arguments, [target, *work], self._guard(node), op.options(node)))

    def _in_buffer(self, node: Node, stage: Stage) -> Buffer:
        own = self._memory(node, stage)
        is_shared = node.level is Level.CALL < stage.level
        return own if own and own.kind is not Kind.ARGUMENT else self._held(node, SETUP if is_shared else stage, "copy")

    def _is_in_rows(self, node: Node, stage: Stage) -> bool:
        """Whether it is a vector that a matrix product keeps for all the points of `stage` anyway."""
        users = [user for user, at in self.uses[node] if at == stage and isinstance(user, Node)]
        return node.rank == 1 and node in self.stored and any(is_shared_product(u) or is_outer(u) for u in users)

    def _fold(self, node: Node) -> None:
        (x,), stage, guard = node.operands, self.program.folded_in[node], self._guard(node)
        if self.wide and node.rank > 1:
            guard = self.only_for_sums.get(node, ())
        is_absorbed = node.op is timeline.total and x not in self.stored
        is_batched = is_absorbed and self.wide and is_outer(x) and not varies(*x.shape)
        is_scattered = is_absorbed and x.op is arrays.scatter
        is_loss = node.op is timeline.total and node.level is Level.CALL and not node.shape
        hint = self._hint(node) or (self._hint(x) if is_loss else "")
        is_table = self.wide and is_scattered and adds_rows(x)
        kind = Kind.OUTER_ACCUMULATOR if is_batched else Kind.TABLE_ACCUMULATOR if is_table else Kind.ACCUMULATOR
        options: dict[str, loop_ir.Constant] = {"fold": "max" if node.op is timeline.peak else None}
        # A short sum is spilled whole, which must not cost more than the few entries that it took.
        is_small = is_scattered and is_view(x) and (size_of(x.shape) <= _MOST_SPILLED) is sympy.true
        options["sparse"] = (is_scattered and not is_table and not is_small) or None
        if self.absorbed.get(x) and node.level is Level.ROW:
            kind = Kind.STACK_ACCUMULATOR
        accumulator = Buffer(kind, hint and f"{hint}_sum", node.shape, node.level, options=options)
        # A short sum of float32 would get more terms than it is spilled for.
        if stage.clock and not is_scattered and (is_batched or self.dtype == "float64"):
            accumulator = self._shared(node, accumulator, (stage, guard, kind))
        self.buffers[node, "accumulator"] = accumulator
        if varies(*node.shape) and not is_table:
            self._start(accumulator, stage, guard)
        if is_batched:
            factors = [self._rows(factor, stage) for factor in x.operands]
            self.stages[stage].append(Routine("add", (SPAN, *factors), [accumulator], guard, owner=accumulator))
        elif self.wide and node.op is timeline.total and node.level is Level.CALL and self._is_in_rows(x, stage):
            arguments = SPAN, accumulator, self._rows(x, stage)
            self.stages[stage].append(Routine("add_rows", arguments, [accumulator], guard))
        elif how := self.absorbed.get(x):
            self._contract(x, how, accumulator, stage, guard, node)
        elif is_scattered:
            self.stages[stage].append(self._adding(x, accumulator, stage, guard))
        else:
            loops, index = loops_over(self.horizons.shape_folded(node))
            value = self._value(x, index, stage)
            if node.op is timeline.first:
                value = Apply("where", (Apply("equal", (Count("step"), ZERO)), value, ZERO))
                accumulator.key = "first"
            self.stages[stage].append(Assignment(Read(accumulator, index), value, loops, guard, adding=True))
            if (
                node.op is timeline.total
                and x.operands[1:2]
                and x.operands[1] in self.gates
                and x.operands[2:] == (constant(0),)
            ):
                self._gate(condition_of(x), accumulator, stage)
            elif self.wide and node.op is timeline.total and node.rank > 1 and stage.level is Level.ROW:
                accumulator.options["once_a_row"] = (node.level is Level.CALL and not varies(*node.shape)) or None
        if node.level is Level.ROW:
            loops, index = loops_over(node.shape)
            collect = Assignment(Read(self._buffer(node), index), Read(accumulator, index), loops, guard)
            self.stages[self.program.stage_of[node]].append(collect)

    def _shared(self, node: Node, accumulator: Buffer, how: object) -> Buffer:
        """Sums that are only added together need one accumulator, as the stages of a scheme do for a gradient."""
        whole = node
        while node.op is timeline.total and node.level is Level.CALL and len(self.uses[whole]) == 1:
            ((user, _),) = self.uses[whole]
            if not (isinstance(user, Node) and user.op is add and (user.level, user.shape) == (node.level, node.shape)):
                break
            if user.operands[0] is user.operands[1]:
                break
            whole = user
        if (shared := self.buffers.setdefault((whole, how), accumulator)) is not accumulator:
            self.merged.add(node)
        return shared

    def _start(self, accumulator: Buffer, stage: Stage, guard: tuple[str, ...]) -> None:
        """Clears a row's own part of it, where the kernel would clear the padding too."""
        if accumulator.kind is Kind.ACCUMULATOR:
            accumulator.options["cleared"] = False
        loops, index = loops_over(accumulator.shape)
        neutral = loop_ir.Number(-sympy.oo) if accumulator.options["fold"] else ZERO
        self.stages[Stage(stage.sweep, -1)].append(Assignment(Read(accumulator, index), neutral, loops, guard))

    def _write(self, key: str, node: Node) -> None:
        level, is_optional = self.program.result_levels[key], key in self.entry_point.optional
        target = Buffer(Kind.SUMMAND if level is Level.CALL else Kind.ARGUMENT, key, node.shape, level, key)
        stage = self.program.written_in[key]
        guard = (key,) if is_optional or key in self.entry_point.on_request else ()
        accumulator = self.buffers.get((node, "accumulator"))
        tables = [self.buffers[term, "accumulator"] for term in lookups_in(node)]
        if level is Level.CALL and accumulator and accumulator.kind is Kind.OUTER_ACCUMULATOR:
            self.stages[stage].append(Routine("copy_to", [target], [target], guard, owner=accumulator))
        elif level is Level.CALL and tables and all(table.kind is Kind.TABLE_ACCUMULATOR for table in tables):
            self.stages[stage].append(Routine("copy_tables", [KERNEL, target, *tables], [target], guard))
        elif self.wide or not level.clock or node.dtype is DType.INT64 or role_of(key) is Role.POOL:
            self._copy(target, node, stage, guard, adding=key in self.entry_point.added)
        else:
            self._copy(block := Buffer(Kind.BUFFER, f"{key}_block", node.shape, level), node, stage, guard)
            arguments = KERNEL, SPAN, target, block
            self.stages[stage].append(Routine("deliver_block", arguments, [target], guard, {"adding": is_optional}))

    def _leaving(self, state: Node) -> Expression:
        stage, value = self.program.stage_of[state], self.recurrences[state].next
        _, index = loops_over(state.shape)
        is_safe = value in self.stored or self.program.stage_of.get(value) != stage
        return self._value(value, index, stage) if is_safe else Read(self._held(value, stage, "new"), index)


def _as_number(value: Expression, node: Node) -> Expression:
    return Apply("where", (value, loop_ir.ONE, ZERO)) if is_condition(node) else value
