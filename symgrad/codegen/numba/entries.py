"""Where a statement finds one entry of a value: in a buffer, in a copy that is made for it, or by its formula."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict

from ...ir import INPUT, STATE, DType, Level, Node, Role, constant
from ...ir.guesses import typical
from ...ir.operations import arrays, mesh, product, timeline
from ...ir.operations.elementwise import Elementwise, add, is_condition
from ...ir.shapes import Shape, size_of, size_symbol
from .. import loops as loop_ir
from ..gates import gates_of
from ..integers import as_int64, as_real
from ..loops import ZERO, Apply, Assignment, Buffer, Count, Expression, Index, Kind, Position, Read, Routine, loops_over
from ..naming import own_name
from ..preparation import PreparedEntryPoint, is_sampled
from ..schedule import Program, Stage
from ..storage import is_shared_product, is_view, kept_slices, needed_only_by, recomputed_nodes, stored_nodes
from .horizons import Horizons
from .own_lengths import varies


def _broadcast_index(index: Index, shape: Shape) -> Index:
    own = index[len(index) - len(shape) :]
    return tuple(Position() if length == 1 else position for position, length in zip(own, shape, strict=True))


#: The inputs that a kernel makes for itself.
_DRAWN = (Role.NOISE, Role.MASK)
_MOST_GATHERED = 2


class Entries:
    """The buffers of a program, and the statements of each stage so far."""

    def __init__(self, entry_point: PreparedEntryPoint, program: Program, wide: bool) -> None:
        self.entry_point, self.program, self.wide = entry_point, program, wide
        self.names, self.recurrences = program.equations.names, program.equations.recurrences
        self.stored, self.only_for = stored_nodes(program), needed_only_by(program, entry_point.optional)
        self.only_for_sums = needed_only_by(program, entry_point.optional + entry_point.on_request)
        self.has_time = any(stage.clock for stage in program.stage_of.values())
        self.uses, self.recomputed = program.uses(), recomputed_nodes(program)
        self.horizons, self.kept_slices = Horizons(program), kept_slices(program)
        self.gates = gates_of(program.equations)
        self.stages: dict[Stage, list[loop_ir.Statement]] = defaultdict(list)
        self.buffers: dict[object, Buffer] = {}
        self.brought: dict[tuple[Node, Stage], Buffer] = {}
        #: What fills each buffer that `_held` has made.
        self.copies: dict[Buffer, Assignment] = {}
        #: The sums over the call that add into the accumulator of another, with which alone they are added.
        self.merged: set[Node] = set()

    def _guard(self, node: Node) -> tuple[str, ...]:
        return self.only_for.get(node, ())

    def _hint(self, node: Node) -> str:
        """The user's name for it, or for a product or a function one made from those of its operands."""
        own, *parts = (own_name(x, self.names) for x in (node, *node.operands))
        if own or not parts or not all(parts):
            return own
        if is_shared_product(node):
            return ("_T_" if node.attributes[0] == "ki" else "_").join(parts)
        return f"{node.op.name}_{parts[0]}" if len(parts) == 1 and node.op is not timeline.total else ""

    def _buffer(self, node: Node) -> Buffer:
        if node not in self.buffers:
            kind = Kind.ARGUMENT if node.op is INPUT else Kind.STATE if node.op is STATE else Kind.BUFFER
            key = node.leaf.key if node.op is INPUT or node is mesh.HALTED else ""
            is_joined = node.op in (arrays.concat, arrays.gather, arrays.scatter) and not is_view(node)
            self.buffers[node] = Buffer(
                kind,
                self._hint(node),
                node.shape,
                node.level,
                key,
                {"joined": is_joined or None},
                node.dtype is DType.INT64,
            )
        return self.buffers[node]

    def _copy(self, target: Buffer, node: Node, stage: Stage, guard: tuple[str, ...], adding: bool = False) -> None:
        loops, index = loops_over(self.horizons.shape(node))
        value = self._value(node, index, stage)
        self.stages[stage].append(Assignment(Read(target, index), value, loops, guard, adding))

    def _held(
        self, node: Node, stage: Stage, suffix: str, source: Buffer | None = None, order: tuple[int, ...] = ()
    ) -> Buffer:
        """A copy of `node` that is made in `stage`: of the entries in `source`, and with its axes in `order`."""
        key, order = (node, stage, suffix, order), order or tuple(range(node.rank))
        if key not in self.buffers:
            hint = self._hint(node) and f"{self._hint(node)}_{suffix}"
            copy = self.buffers[key] = Buffer(Kind.BUFFER, hint, tuple(node.shape[k] for k in order), stage.level)
            copy.is_int64 = node.dtype is DType.INT64
            loops, index = loops_over(tuple(self.horizons.shape(node)[k] for k in order))
            entry = tuple(index[order.index(axis)] for axis in range(node.rank))
            value = self._value(node, entry, stage) if source is None else Read(source, entry)
            self.copies[copy] = Assignment(Read(copy, index), value, loops, self._guard(node))
            self.stages[stage].append(self.copies[copy])
        return self.buffers[key]

    def _guard_copies(self) -> None:
        """A copy that only optional results read is made only for those, though its source is always needed."""
        guards = defaultdict(list)
        for statement in (statement for own in self.stages.values() for statement in own):
            for read in statement.reads:
                guards[read.buffer].append(statement.guard)
        for copy, statement in self.copies.items():
            keys = tuple(dict.fromkeys(key for guard in guards[copy] for key in guard))
            if keys and all(guards[copy]) and set(keys) <= set(self.entry_point.optional):
                statement.guard = keys

    def _brought_in(self, node: Node, stage: Stage) -> Buffer:
        """Noise is drawn, and a series fetched, for many points at once: at the start of the rows or of a block."""
        per_step, key, is_noise = bool(node.level.clock), node.leaf.key, node.leaf.role in _DRAWN
        start = stage._replace(slot=0) if per_step else Stage(0, -1)
        # Noise costs more to draw again than to keep on the tape, unless it is as long as a stack at each step.
        is_kept = is_noise and not (per_step and varies(*node.shape))
        for (brought, at), buffer in self.brought.items():
            if brought is node and (at == start or (is_kept and at < start)):
                return buffer
        hint, is_mask = f"{node.leaf.name}_{'noise' if is_noise else 'block'}", node.leaf.role is Role.MASK
        kind = Kind.NOISE if is_noise and not (per_step or is_mask) else Kind.BUFFER
        buffer = self.brought[node, start] = Buffer(kind, hint, node.shape, node.level)
        places = loop_ir.Context.KERNEL, loop_ir.Context.SPAN, buffer, self._buffer(node)
        routine = Routine("fetch_block", places, [buffer])
        if is_mask:
            streams = self.entry_point.streams
            routine = Routine(
                "draw_mask", (*places, key, streams[key]), [buffer], options={"by_sample": is_sampled(streams)}
            )
        elif is_noise:
            stream, name = self.entry_point.streams[key], "draw_uniforms" if node.leaf.is_uniform else "draw_normals"
            routine = Routine(name, (*places, key, stream), [buffer], options={"per_step": per_step})
        self.stages[start].insert(0, routine)
        return buffer

    def _memory(self, node: Node, stage: Stage) -> Buffer | None:
        """Where a statement in `stage` finds `node`, unless it must compute it."""
        if node.op is STATE and stage != self.program.stage_of[node]:
            return self._held(node, self.program.stage_of[node], "was", self._buffer(node))
        if node in self.kept_slices and stage != (scan := self.program.stage_of[node.operands[0]]):
            return self._held(node, scan, "was")
        is_fetched = not self.wide and (bool(node.level.clock) or self._is_table(node))
        if node.op is INPUT and node.dtype is not DType.INT64 and (node.leaf.role in _DRAWN or is_fetched):
            return self._brought_in(node, stage)
        if node.op is INPUT and not self.wide and self._is_stretched(node) and stage.level is Level.ROW:
            return self._held(node, Stage(stage.sweep, -1), "copy", self._buffer(node))
        if node in self.recomputed and stage.sweep > self.program.stage_of[node].sweep:
            return None
        is_array = node.op is INPUT and node.leaf.role is not Role.SIZE
        return self._buffer(node) if is_array or node.op is STATE or node in self.stored else None

    def _is_table(self, node: Node) -> bool:
        """Whether it is an array of each example, of more entries than it pays to gather."""
        is_long = node.level is Level.ROW and typical(size_of(node.shape)) > _MOST_GATHERED
        return is_long and not self.has_time and not is_sampled(self.entry_point.streams)

    def _is_stretched(self, node: Node) -> bool:
        """Whether it is an array of each row that a larger one repeats. With lanes, each read of it is a gather."""
        users = (user for user, _ in self.uses[node] if isinstance(user, Node) and isinstance(user.op, Elementwise))
        is_data = node.level is Level.ROW and node.leaf.index is None and node.rank > 0
        return is_data and any(user.rank > node.rank for user in users)

    def _value(self, node: Node, index: Index, stage: Stage) -> Expression:
        """One entry of `node`."""
        if node.op is timeline.total and node.level is Level.CALL:
            return ZERO if node in self.merged else Read(self.buffers[node, "accumulator"], index)
        if buffer := self._memory(node, stage):
            read = Read(buffer, index)
            return Apply("not_equal", (read, ZERO)) if is_condition(node) else read
        return self._formula(node, index, stage)

    def _pick(self, node: Node, number: int, index: Index, stage: Stage) -> Position:
        """One entry of a pick of a gather or a scatter. Idle lanes read 0 from an input, and compute anything."""
        (view,), value = node.attributes, self._value(node.operands[number], index, stage)
        if isinstance(value, Read) and value.buffer.kind is Kind.ARGUMENT:
            return Position.of(value)
        length = next(n for at, n in zip(view.coordinates, view.source, strict=True) if at.pick == number)
        return Position.of(Apply("lanes_within", (value, Count(Position((), length), is_int64=True))))

    def _formula(self, node: Node, index: Index, stage: Stage) -> Expression:
        """One entry of `node`, from its operands."""
        op, value = node.op, functools.partial(self._value, stage=stage)
        if op is add and node.operands[1] in self.merged:
            return value(node.operands[0], _broadcast_index(index, node.operands[0].shape))
        if isinstance(op, Elementwise):
            operands = tuple(value(x, _broadcast_index(index, x.shape)) for x in node.operands)
            return Apply(op.name, operands, self.names.get(node, ""))
        if not node.operands:
            return loop_ir.Number(*node.attributes) if op is constant else self._count(node, index)
        x = node.operands[0]
        if op is as_int64 and not x.operands:
            return dataclasses.replace(self._count(x, index), is_int64=True)
        if op in (as_int64, as_real):
            return Apply("real" if op is as_real else "as_int64", (value(x, index),))
        if op is product:
            return self._term(node, dict(zip(node.attributes[2], index, strict=True)), stage)
        if op is timeline.final:
            return Read(self._buffer(x), index)
        if op is arrays.gather:
            counters = tuple(at for at, axis in zip(index, node.attributes[0].axes, strict=True) if axis)
            return value(x, self._mapped(node, counters, stage))
        if op is arrays.scatter:
            # Each axis is either picked or kept whole.
            axes = list(zip(index, node.attributes[0].coordinates, strict=True))
            picks = [(at, self._value(node.operands[own.pick], (), stage)) for at, own in axes if own.pick]
            matches = (loop_ir.Matches(at, Position.of(pick)) for at, pick in picks)
            chosen: Expression = functools.reduce(lambda a, b: Apply("logical_and", (a, b)), matches)  # type: ignore[arg-type, return-value]
            return Apply("where", (chosen, value(x, tuple(at for at, own in axes if not own.pick)), ZERO))
        raise NotImplementedError(f"the operation {op.name} has no lowering")

    def _mapped(self, node: Node, counters: Index, stage: Stage) -> Index:
        """Where the index map of a gather or a scatter points."""
        (view,) = node.attributes
        own = loop_ir.index_at(view.own_coordinates, counters)
        at = tuple(own[axis] for axis in view.picked)
        picks = (self._pick(node, number, at, stage) for number in range(1, len(node.operands)))
        return loop_ir.index_at(view.coordinates, counters, tuple(picks))

    def _term(self, node: Node, at: dict[str, Position], stage: Stage) -> Expression:
        """One term of a contraction."""
        factors = zip(node.operands, node.attributes, strict=False)
        return Apply("multiply", tuple(self._value(x, tuple(map(at.__getitem__, own)), stage) for x, own in factors))

    @staticmethod
    def _count(node: Node, index: Index) -> Count:
        if node.op is constant:
            return Count(Position((), *node.attributes))
        if node.op is INPUT:
            return Count(Position((), size_symbol(node.leaf.name)))
        if node.op is arrays.arange:
            return Count(index[0])
        counters = {timeline.step_number.name: "step", timeline.step_count.name: f"steps_on[{node.attributes[0]!r}]"}
        return Count(counters[node.op.name])
