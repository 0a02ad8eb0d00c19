"""From a scheduled graph to the statements of each stage."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence

import sympy

from ..language import arrays, linalg, timeline
from ..language.elementwise import Elementwise, is_condition
from ..language.graph import INPUT, STATE, Level, Node, constant
from ..language.products import product
from ..language.shapes import Shape, size_symbol
from .loops import (
    Apply,
    Assignment,
    Buffer,
    Count,
    Expression,
    Index,
    Loop,
    Matches,
    Number,
    Position,
    Read,
    Routine,
    Statement,
)
from .preparation import PreparedJob, is_outer
from .schedule import SETUP, Program, Stage
from .storage import is_shared_product, needed_only_by, recomputed_nodes, stored_nodes

_ZERO, _ONE = Number(sympy.S.Zero), Number(sympy.S.One)


def lower(job: PreparedJob, program: Program, wide: bool) -> dict[Stage, list[Statement]]:
    """In the `wide` layout, products with shared matrices are batched over points."""
    return _Lowering(job, program, wide).statements()


def loops_over(shape: Shape, folded: Sequence[int] = (), vector: int | None = None) -> tuple[tuple[Loop, ...], Index]:
    """Loops with the `folded` axes innermost, and the index that they make. Axes of length 1 need none.

    The `vector` axis is by default the last.
    """
    axes = sorted((axis for axis, length in enumerate(shape) if length != 1), key=lambda axis: axis in folded)
    vector = max(axes, default=None) if vector is None else vector
    variables = dict(zip(axes, "ijk"[: len(axes)] if len(axes) > 1 else "j" * len(axes), strict=True))
    loops = tuple(Loop(variables[axis], shape[axis], axis == vector) for axis in axes)
    return loops, tuple(Position(variables.get(axis)) for axis in range(len(shape)))


def _broadcast_index(index: Index, shape: Shape) -> Index:
    own = index[len(index) - len(shape) :]
    return tuple(Position() if length == 1 else position for position, length in zip(own, shape, strict=True))


class _Lowering:
    def __init__(self, job: PreparedJob, program: Program, wide: bool) -> None:
        self.job, self.program, self.wide = job, program, wide
        self.names, self.recurrences = program.equations.names, program.equations.recurrences
        self.stored, self.only_for = stored_nodes(program), needed_only_by(program, job.optional)
        self.uses, self.recomputed = program.uses(), recomputed_nodes(program)
        self.stages: dict[Stage, list[Statement]] = defaultdict(list)
        self.buffers: dict[object, Buffer] = {}
        self.brought: dict[tuple[Node, Stage], Buffer] = {}

    def statements(self) -> dict[Stage, list[Statement]]:
        program = self.program
        states = [node for node in program.order if node.op is STATE]
        for node in program.order:
            if node in program.folded_in:
                self._fold(node)
            elif node in self.stored:
                self._compute(node, self._buffer(node), program.stage_of[node])
        for key, node in program.equations.results.items():
            self._write(key, node)
        for state in states:
            start = Stage(program.stage_of[state].sweep, -1)
            self._copy(self._buffer(state), self.recurrences[state].init, start, self._guard(state))
        # States change last, and each from a value that no other's change can touch.
        leaving = [self._leaving(state) for state in states]
        for state, value in zip(states, leaving, strict=True):
            loops, index = loops_over(state.shape)
            update = Assignment(Read(self._buffer(state), index), value, loops, self._guard(state))
            self.stages[program.stage_of[state]].append(update)
        return dict(sorted(self.stages.items()))

    def _guard(self, node: Node) -> tuple[str, ...]:
        return self.only_for.get(node, ())

    def _hint(self, node: Node) -> str:
        return self.names.get(node) or (node.leaf.key if node.op in (INPUT, STATE) else "")

    def _buffer(self, node: Node) -> Buffer:
        if node not in self.buffers:
            kind = {INPUT: "argument", STATE: "state"}.get(node.op, "buffer")  # type: ignore[call-overload]
            key, options = node.leaf.key if node.op is INPUT else "", "joined=True" * (node.op is arrays.concat)
            self.buffers[node] = Buffer(kind, self._hint(node), node.shape, node.level, key, options)
        return self.buffers[node]

    def _copy(self, target: Buffer, node: Node, stage: Stage, guard: tuple[str, ...], adding: bool = False) -> None:
        loops, index = loops_over(node.shape)
        value = self._value(node, index, stage)
        self.stages[stage].append(Assignment(Read(target, index), value, loops, guard, adding))

    def _held(self, node: Node, stage: Stage, suffix: str, source: Buffer | None = None) -> Buffer:
        """A copy of `node` that is made in `stage`: of the entries in `source` if given, and transposed for "T"."""
        if (node, stage, suffix) not in self.buffers:
            hint = self._hint(node) and f"{self._hint(node)}_{suffix}"
            sense = -1 if suffix == "T" else 1
            copy = self.buffers[node, stage, suffix] = Buffer("buffer", hint, node.shape[::sense], stage.level)
            loops, index = loops_over(copy.shape)
            value = self._value(node, index[::sense], stage) if source is None else Read(source, index)
            self.stages[stage].append(Assignment(Read(copy, index), value, loops, self._guard(node)))
        return self.buffers[node, stage, suffix]

    def _brought_in(self, node: Node, stage: Stage) -> Buffer:
        """Noise is drawn, and a series fetched, for many points at once: at the start of the rows or of a block."""
        per_step, key, is_noise = node.level is Level.STEP, node.leaf.key, node.leaf.role == "noise"
        start = Stage(stage.sweep, 0) if per_step else Stage(0, -1)
        # Noise costs more to draw again than to keep on the tape.
        for (brought, at), buffer in self.brought.items():
            if brought is node and (at == start or (is_noise and at < start)):
                return buffer
        form = "fetch_block(kernel, {span}, {0}, {1})"
        if is_noise:
            form = f"draw_normals(kernel, {{span}}, {{0}}, {{1}}, {key!r}, {self.job.streams[key]}, {per_step=})"
        hint = f"{node.leaf.name}_{'noise' if is_noise else 'block'}"
        buffer = self.brought[node, start] = Buffer("buffer" if per_step else "noise", hint, node.shape, node.level)
        self.stages[start].insert(0, Routine(form, [buffer], [self._buffer(node)], batched=True))
        return buffer

    def _memory(self, node: Node, stage: Stage) -> Buffer | None:
        """Where a statement in `stage` finds `node`, unless it must compute it."""
        if node.op is STATE and stage != self.program.stage_of[node]:
            return self._held(node, self.program.stage_of[node], "was", self._buffer(node))
        is_fetched = node.level is Level.STEP and not self.wide
        if node.op is INPUT and node.leaf.index is None and (node.leaf.role == "noise" or is_fetched):
            return self._brought_in(node, stage)
        if node in self.recomputed and stage.sweep > self.program.stage_of[node].sweep:
            return None
        is_array = node.op is INPUT and node.leaf.role != "size"
        return self._buffer(node) if is_array or node.op is STATE or node in self.stored else None

    def _value(self, node: Node, index: Index, stage: Stage) -> Expression:
        """One entry of `node`."""
        if node.op is timeline.total and node.level is Level.CALL:
            return Read(self.buffers[node, "tally"], index)
        if buffer := self._memory(node, stage):
            read = Read(buffer, index)
            if is_condition(node):
                return Apply("not_equal", (read, _ZERO))
            return Count(Position(read)) if node.op is INPUT and node.leaf.index is not None else read
        return self._formula(node, index, stage)

    def _position(self, node: Node, index: Index, stage: Stage) -> Position:
        """One entry of an integer input."""
        value = self._value(node, index, stage)
        assert isinstance(value, Count) and isinstance(value.of, Position)
        return value.of

    def _formula(self, node: Node, index: Index, stage: Stage) -> Expression:
        """One entry of `node`, from its operands."""
        op, value = node.op, functools.partial(self._value, stage=stage)
        if isinstance(op, Elementwise):
            operands = tuple(value(x, _broadcast_index(index, x.shape)) for x in node.operands)
            return Apply(op.name, operands, self.names.get(node, ""))
        if not node.operands:
            return self._source(node, index)
        x = node.operands[0]
        if op is product:
            return Apply("multiply", (value(x, index[:1]), value(node.operands[1], index[1:])))
        if op is timeline.final:
            return Read(self._buffer(x), index)
        if op is arrays.scatter:
            chosen = Matches(index[0], self._position(node.operands[1], (), stage))
            return Apply("where", (chosen, value(x, index[1:]), _ZERO))
        if op is arrays.take:
            rank = node.operands[1].rank
            return value(x, (self._position(node.operands[1], index[:rank], stage), *index[rank:]))
        if op is arrays.slice_of:
            axis, start, _ = node.attributes
            return value(x, (*index[:axis], index[axis].shifted(start), *index[axis + 1 :]))
        if op is arrays.reshape:
            proper = iter([position for position, length in zip(index, node.shape, strict=True) if length != 1])
            return value(x, tuple(Position() if length == 1 else next(proper) for length in x.shape))
        return value(x, index[::-1] if op is arrays.transpose else _broadcast_index(index, x.shape))

    @staticmethod
    def _source(node: Node, index: Index) -> Expression:
        if node.op is constant:
            return Number(node.attributes[0])
        if node.op is INPUT:
            return Count(Position(None, size_symbol(node.leaf.name)))
        return Count(index[0] if node.op is arrays.arange else "step" if node is timeline.STEP_NUMBER else "steps")

    def _compute(self, node: Node, target: Buffer, stage: Stage) -> None:
        guard, op = self._guard(node), node.op
        if op is arrays.concat:
            (axis,) = node.attributes
            for k, part in enumerate(node.operands):
                loops, index = loops_over(part.shape)
                place = (*index[:axis], index[axis].shifted(arrays.concat.start(node, k)), *index[axis + 1 :])
                value = self._value(part, index, stage)
                self.stages[stage].append(Assignment(Read(target, place), value, loops, guard))
        elif isinstance(op, linalg.Factorisation):
            self._factorise(node, target, stage)
        elif self.wide and is_shared_product(node):
            operands = [self._packed(node), self._rows(node.operands[1], stage)]
            self.stages[stage].append(
                Routine("{1}.multiply({span}, {0}, {2})", [target], operands, guard, batched=True)
            )
        elif self.wide and op is product and node.rank == 2 and not is_outer(node):
            self._multiply_matrices(node, target, stage)
        elif isinstance(op, arrays.Reduction) or (op is product and not is_outer(node)) or _scatters_several(node):
            self._reduce(node, target, stage)
        else:
            loops, index = loops_over(node.shape)
            value = self._formula(node, index, stage)
            value = Apply("where", (value, _ONE, _ZERO)) if is_condition(node) else value
            self.stages[stage].append(Assignment(Read(target, index), value, loops, guard))

    def _reduce(self, node: Node, target: Buffer, stage: Stage) -> None:
        x, value = node.operands[0], functools.partial(self._value, stage=stage)
        if node.op is product:
            (a, b), (of_a, of_b, of_result) = node.operands, node.attributes
            letters, lengths = of_result + "k", dict(zip(of_a + of_b, a.shape + b.shape, strict=True))
            # The vector runs along memory in the larger operand.
            vector = letters.index(of_b[-1] if b.rank == 2 else of_a[-1])
            folded: Sequence[int] = [node.rank]
            loops, index = loops_over(tuple(lengths[letter] for letter in letters), folded, vector)
            at = dict(zip(letters, index, strict=True))
            term: Expression = Apply(
                "multiply", (value(a, tuple(map(at.__getitem__, of_a))), value(b, tuple(map(at.__getitem__, of_b))))
            )
            kept = index[: node.rank]
        elif node.op is arrays.scatter:
            picks = node.operands[1]
            folded = range(node.rank, node.rank + picks.rank)
            loops, index = loops_over(node.shape + picks.shape, folded, node.rank - 1)
            kept, picked = index[: node.rank], index[node.rank :]
            chosen = Matches(kept[0], self._position(picks, picked, stage))
            term = Apply("where", (chosen, value(x, picked + kept[1:]), _ZERO))
        else:
            (folded,) = node.attributes
            loops, index = loops_over(x.shape, folded)
            term, kept = value(x, index), tuple(p for axis, p in enumerate(index) if axis not in folded)
        count = sum(index[axis].base is not None for axis in folded)
        fold = "max" if node.op.name == "max" else "sum"
        self.stages[stage].append(Assignment(Read(target, kept), term, loops, self._guard(node), False, fold, count))

    def _multiply_matrices(self, node: Node, target: Buffer, stage: Stage) -> None:
        """The tiles read the right factor in whole vectors along its rows, so that one must be in a buffer."""
        (a, b), (of_a, of_b, _) = node.operands, node.attributes
        left = self._memory(a, stage) or self._held(a, stage, "copy")
        right = self._memory(b, stage) if of_b == "kj" else None
        if right is None or right.kind == "argument":
            made_in = SETUP if b.level is Level.CALL < stage.level else stage
            right = self._held(b, made_in, "copy" if of_b == "kj" else "T")
        form = f"multiply_matrices({{point}}, {{0}}, {{1}}, {{2}}, transposed={of_a == 'ki'})"
        self.stages[stage].append(Routine(form, [target], [left, right], self._guard(node)))

    def _factorise(self, node: Node, target: Buffer, stage: Stage) -> None:
        matrix, guard = node.operands[0], self._guard(node)
        scratch = Buffer("buffer", "matrix", matrix.shape, node.level)
        self._copy(scratch, matrix, stage, guard)
        for right in node.operands[1:]:
            self._copy(target, right, stage, guard)
        form = f"{node.op.name}_in_place(kernel, {{point}}, {{0}}, {{1}})"
        self.stages[stage].append(Routine(form, [target, scratch], [], guard))

    def _packed(self, node: Node) -> Buffer:
        matrix, transposed = node.operands[0], node.attributes[0] == "ki"
        if (matrix, transposed) not in self.buffers:
            source = self._memory(matrix, SETUP) or self._held(matrix, SETUP, "copy")
            hint = (self._hint(matrix) or "matrix") + "_T" * transposed + "_packed"
            shape = matrix.shape[::-1] if transposed else matrix.shape
            packed = self.buffers[matrix, transposed] = Buffer("packed", hint, shape, Level.CALL)
            form = "{0}.pack({1}, transposed=True)" if transposed else "{0}.pack({1})"
            guards = [self._guard(user) for user, _ in self.uses[matrix] if _has_attributes(user, node.attributes)]  # type: ignore[arg-type]
            guard = tuple(dict.fromkeys(key for keys in guards for key in keys)) if all(guards) else ()
            self.stages[SETUP].append(Routine(form, [packed], [source], guard, batched=True))
        return self.buffers[matrix, transposed]

    def _rows(self, node: Node, stage: Stage) -> Buffer:
        """A buffer in which the vectors `node` of all the points of `stage` lie one after another."""
        own = self._memory(node, stage) if node.level is stage.level else None
        return own if own and own.kind != "argument" else self._held(node, stage, "rows")

    def _fold(self, node: Node) -> None:
        (x,), stage, guard = node.operands, self.program.folded_in[node], self._guard(node)
        is_batched = self.wide and node.op is timeline.total and is_outer(x) and x not in self.stored
        hint, options = self._hint(node) and f"{self._hint(node)}_sum", 'fold="max"' * (node.op is timeline.peak)
        tally = Buffer("outer_tally" if is_batched else "tally", hint, node.shape, node.level, options=options)
        self.buffers[node, "tally"] = tally
        if is_batched:
            factors = [self._rows(factor, stage) for factor in x.operands]
            self.stages[stage].append(Routine("{0}.add({span}, {1}, {2})", [tally], factors, guard, batched=True))
        elif node.op is timeline.total and x.op is arrays.scatter and x not in self.stored:
            terms, picks = x.operands
            # Two picks can name one entry, so they are never lanes of one vector.
            loops, index = loops_over(terms.shape, vector=-1 if picks.rank == terms.rank else terms.rank - 1)
            place = (self._position(picks, index[: picks.rank], stage), *index[picks.rank :])
            value = self._value(terms, index, stage)
            self.stages[stage].append(Assignment(Read(tally, place), value, loops, guard, adding=True))
        else:
            loops, index = loops_over(x.shape)
            value = self._value(x, index, stage)
            if node.op is timeline.first:
                value = Apply("where", (Apply("equal", (Count("step"), _ZERO)), value, _ZERO))
                tally.key = "first"
            self.stages[stage].append(Assignment(Read(tally, index), value, loops, guard, adding=True))
        if node.level is Level.ROW:
            loops, index = loops_over(node.shape)
            collect = Assignment(Read(self._buffer(node), index), Read(tally, index), loops, guard)
            self.stages[self.program.stage_of[node]].append(collect)

    def _write(self, key: str, node: Node) -> None:
        level, is_optional = self.program.result_levels[key], key in self.job.optional
        target = Buffer("summand" if level is Level.CALL else "argument", key, node.shape, level, key)
        stage, guard = self.program.written_in[key], (key,) * is_optional
        if self.wide or level is not Level.STEP:
            self._copy(target, node, stage, guard, adding=is_optional)
        else:
            self._copy(block := Buffer("buffer", f"{key}_block", node.shape, level), node, stage, guard)
            form = f"deliver_block(kernel, {{span}}, {{0}}, {{1}}, adding={is_optional})"
            self.stages[stage].append(Routine(form, [target], [block], guard, batched=True))

    def _leaving(self, state: Node) -> Expression:
        stage, value = self.program.stage_of[state], self.recurrences[state].next
        _, index = loops_over(state.shape)
        is_safe = value in self.stored or self.program.stage_of.get(value) != stage
        return self._value(value, index, stage) if is_safe else Read(self._held(value, stage, "new"), index)


def _scatters_several(node: Node) -> bool:
    return node.op is arrays.scatter and node.operands[1].rank > 0


def _has_attributes(user: Node | str, attributes: tuple[str, ...]) -> bool:
    return isinstance(user, Node) and user.op is product and user.attributes == attributes
