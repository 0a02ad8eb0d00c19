"""From a scheduled graph to the statements of each stage."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ...ir.graph import STATE, Level, Node
from ...ir.operations import arrays, linalg, timeline
from ...ir.operations.elementwise import is_condition
from ...ir.operations.products import product
from ..accuracy import long_sum
from ..loops import (
    ONE,
    ZERO,
    Apply,
    Assignment,
    Buffer,
    Count,
    Expression,
    Matches,
    Read,
    Routine,
    Statement,
    loops_over,
)
from ..preparation import PreparedEntryPoint, is_outer
from ..schedule import SETUP, Program, Stage
from ..storage import is_shared_product
from .entries import Entries


def lower(entry_point: PreparedEntryPoint, program: Program, dtype: str, wide: bool) -> dict[Stage, list[Statement]]:
    """In the `wide` layout, products with shared matrices are batched over points."""
    return _Lowering(entry_point, program, dtype, wide).statements()


class _Lowering(Entries):
    def __init__(self, entry_point: PreparedEntryPoint, program: Program, dtype: str, wide: bool) -> None:
        super().__init__(entry_point, program, wide)
        self.dtype = dtype

    def statements(self) -> dict[Stage, list[Statement]]:
        program = self.program
        states = [node for node in program.order if node.op is STATE]
        for node in program.order:
            if node in program.folded_in:
                self._fold(node)
            elif node in self.stored and not self._is_made_in_state(node):
                self._compute(node, self._buffer(node), program.stage_of[node])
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
        return dict(sorted(self.stages.items()))

    def _is_made_in_state(self, node: Node) -> bool:
        """A product that only becomes a state is written there, after all else in the step."""
        if not (self.wide and is_shared_product(node) and len(self.uses[node]) == 1):
            return False
        ((user, stage),), vector = self.uses[node], node.operands[1]
        is_next = isinstance(user, Node) and user.op is STATE and stage == self.program.stage_of[node] and stage.is_scan
        return is_next and vector in self.stored and vector.level is Level.STEP and vector not in self.recomputed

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
            value = Apply("where", (value, ONE, ZERO)) if is_condition(node) else value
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
            term = Apply("where", (chosen, value(x, picked + kept[1:]), ZERO))
        else:
            (folded,) = node.attributes
            loops, index = loops_over(x.shape, folded)
            term, kept = value(x, index), tuple(p for axis, p in enumerate(index) if axis not in folded)
        count = sum(index[axis].base is not None for axis in folded)
        fold = "max" if node.op.name == "max" else "sum"
        how = fold, count, long_sum(node, self.dtype)
        self.stages[stage].append(Assignment(Read(target, kept), term, loops, self._guard(node), False, *how))

    def _multiply_matrices(self, node: Node, target: Buffer, stage: Stage) -> None:
        """The tiles read the right factor in whole vectors along its rows, so that one must be in a buffer."""
        (a, b), (of_a, of_b, _) = node.operands, node.attributes
        left = (self._memory(a, stage) if arrays.index_bound(a) is None else None) or self._held(a, stage, "copy")
        right = self._memory(b, stage) if of_b == "kj" else None
        if right is None or right.kind == "argument":
            made_in = SETUP if b.level is Level.CALL < stage.level else stage
            right = self._held(b, made_in, "copy" if of_b == "kj" else "T")
        terms = long_sum(node, self.dtype)
        options = f"transposed={of_a == 'ki'}" + (terms and f", is_long=kernel.is_long({terms!r})")
        form = f"multiply_matrices({{point}}, {{0}}, {{1}}, {{2}}, {options})"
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
            terms = long_sum(node, self.dtype)
            packed = Buffer("packed", hint, shape, Level.CALL, options=terms and f"terms={terms!r}")
            self.buffers[matrix, transposed] = packed
            form = "{0}.pack({1}, transposed=True)" if transposed else "{0}.pack({1})"
            guards = [self._guard(user) for user, _ in self.uses[matrix] if _has_attributes(user, node.attributes)]  # type: ignore[arg-type]
            guard = tuple(dict.fromkeys(key for keys in guards for key in keys)) if all(guards) else ()
            self.stages[SETUP].append(Routine(form, [packed], [source], guard, batched=True))
        return self.buffers[matrix, transposed]

    def _rows(self, node: Node, stage: Stage) -> Buffer:
        """A buffer in which the vectors `node` of all the points of `stage` lie one after another."""
        own = self._memory(node, stage) if node.level is stage.level else None
        return own if own and own.kind != "argument" else self._held(node, stage, "rows")

    def _is_in_rows(self, node: Node, stage: Stage) -> bool:
        """Whether it is a vector that a matrix product keeps for all the points of `stage` anyway."""
        users = [user for user, at in self.uses[node] if at == stage and isinstance(user, Node)]
        return node.rank == 1 and node in self.stored and any(is_shared_product(u) or is_outer(u) for u in users)

    def _fold(self, node: Node) -> None:
        (x,), stage, guard = node.operands, self.program.folded_in[node], self._guard(node)
        if self.wide and node.rank == 2:
            guard = self.only_for_sums.get(node, ())
        is_batched = self.wide and node.op is timeline.total and is_outer(x) and x not in self.stored
        is_loss = node.op is timeline.total and node.level is Level.CALL and not node.shape
        hint = self._hint(node) or (self._hint(x) if is_loss else "")
        hint, options = hint and f"{hint}_sum", 'fold="max"' * (node.op is timeline.peak)
        is_scattered = node.op is timeline.total and x.op is arrays.scatter and x not in self.stored
        kind = (
            "outer_accumulator"
            if is_batched
            else "table_accumulator"
            if self.wide and is_scattered and x.rank == 2
            else "accumulator"
        )
        if is_scattered and kind == "accumulator" and _scatters_several(x):
            options = "many_at_once=True"
        accumulator = Buffer(kind, hint, node.shape, node.level, options=options)
        self.buffers[node, "accumulator"] = accumulator
        if is_batched:
            factors = [self._rows(factor, stage) for factor in x.operands]
            self.stages[stage].append(Routine("{0}.add({span}, {1}, {2})", [accumulator], factors, guard, batched=True))
        elif self.wide and node.op is timeline.total and node.level is Level.CALL and self._is_in_rows(x, stage):
            operands = [self._rows(x, stage)]
            self.stages[stage].append(
                Routine("add_rows({span}, {0}, {1})", [accumulator], operands, guard, batched=True)
            )
        elif is_scattered:
            terms, picks = x.operands
            # Two picks can name one entry, so they are never lanes of one vector.
            loops, index = loops_over(terms.shape, vector=-1 if picks.rank == terms.rank else terms.rank - 1)
            place = (self._position(picks, index[: picks.rank], stage), *index[picks.rank :])
            value = self._value(terms, index, stage)
            self.stages[stage].append(Assignment(Read(accumulator, place), value, loops, guard, adding=True))
        else:
            loops, index = loops_over(x.shape)
            value = self._value(x, index, stage)
            if node.op is timeline.first:
                value = Apply("where", (Apply("equal", (Count("step"), ZERO)), value, ZERO))
                accumulator.key = "first"
            self.stages[stage].append(Assignment(Read(accumulator, index), value, loops, guard, adding=True))
        if node.level is Level.ROW:
            loops, index = loops_over(node.shape)
            collect = Assignment(Read(self._buffer(node), index), Read(accumulator, index), loops, guard)
            self.stages[self.program.stage_of[node]].append(collect)

    def _write(self, key: str, node: Node) -> None:
        level, is_optional = self.program.result_levels[key], key in self.entry_point.optional
        target = Buffer("summand" if level is Level.CALL else "argument", key, node.shape, level, key)
        stage, guard = self.program.written_in[key], (key,) * (is_optional or key in self.entry_point.optional_sums)
        if (
            level is Level.CALL
            and (accumulator := self.buffers.get((node, "accumulator")))
            and accumulator.kind == "outer_accumulator"
        ):
            self.stages[stage].append(Routine("{1}.copy_to({0})", [target], [accumulator], guard))
        elif self.wide or level is not Level.STEP:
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
