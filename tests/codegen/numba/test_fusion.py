"""Which statements share a loop, which must not, and how long each buffer lives."""

import itertools
import random

import numpy as np
import pytest
import sympy

from symgrad.codegen.loops import ONE, Apply, Assignment, Buffer, Context, Kind, Position, Read, Routine, loops_over
from symgrad.codegen.numba.fusion import fuse, lifetimes
from symgrad.codegen.schedule import SETUP, Stage
from symgrad.ir import Level

LENGTH = 4
SHAPE = (sympy.Integer(LENGTH),)
LOOPS, (J,) = loops_over(SHAPE)
FIRST, REVERSED = Position(), J * sympy.Integer(-1) + sympy.Integer(LENGTH - 1)
BEFORE, SCAN, AFTER, BACKWARD = Stage(0, 0), Stage(0, 1), Stage(0, 2), Stage(1, 0)


def buffers(count, level=Level.STEP, shape=SHAPE):
    return [Buffer(Kind.BUFFER, "", shape, level) for _ in range(count)]


def assign(target, source=None, at=J, **options):
    """target[j] = source[at] + 1."""
    value = Apply("add", (Read(source, (at,)), ONE)) if source else ONE
    return Assignment(Read(target, (J,)), value, LOOPS, **options)


def add_up(target, source):
    return Assignment(Read(target, ()), Read(source, (J,)), LOOPS, fold="sum", folded=1)


def units(statements, wide=False):
    return [unit for part in fuse(statements, wide) for unit in (part if isinstance(part, list) else [part])]


def grouped(*statements):
    """The numbers of the statements in each unit."""
    return [[statements.index(s) for s in getattr(unit, "assignments", [unit])] for unit in units(list(statements))]


def test_a_chain_on_the_same_entry_is_one_loop():
    a, b, c = buffers(3)
    assert grouped(assign(a), assign(b, a), assign(c, b)) == [[0, 1, 2]]


@pytest.mark.parametrize("at", [FIRST, REVERSED])
def test_another_entry_is_read_only_when_all_are_written(at):
    a, b = buffers(2)
    assert grouped(assign(a), assign(b, a, at)) == [[0], [1]]


@pytest.mark.parametrize(("at", "expected"), [(J, [[0, 1]]), (FIRST, [[0], [1]]), (REVERSED, [[0], [1]])])
def test_an_entry_is_overwritten_only_when_it_has_been_read(at, expected):
    a, b = buffers(2)
    assert grouped(assign(b, a, at), assign(a)) == expected


def test_a_sum_is_read_only_when_it_is_whole():
    (a, b), (total,) = buffers(2), buffers(1, shape=())
    scaled = Assignment(Read(b, (J,)), Read(total, ()), LOOPS)
    assert grouped(assign(a), add_up(total, a), scaled) == [[0, 1], [2]]


def test_what_is_added_to_is_not_taken_from_a_register():
    a, b = buffers(2)
    assert grouped(assign(a, adding=True), assign(b, a)) == [[0], [1]]


def test_other_loops_or_another_guard_keep_statements_apart():
    a, b = buffers(2)
    longer, index = loops_over((sympy.Integer(5),))
    assert grouped(assign(a), Assignment(Read(b, index), ONE, longer)) == [[0], [1]]
    assert grouped(assign(a), assign(b, guard=("grad:x",))) == [[0], [1]]


def test_a_statement_passes_a_routine_only_if_it_is_independent():
    a, b, c = buffers(3)
    routine = Routine("f", (Context.POINT, b, a), [b])
    assert grouped(assign(a), routine, assign(c, a)) == [[0, 2], [1]]
    for dependent in (assign(c, b), assign(a), assign(b)):
        assert grouped(assign(a), routine, dependent) == [[0], [1], [2]]


def test_a_batched_routine_ends_the_loop_over_points():
    a, b, c = buffers(3)
    for context, parts in ((Context.POINT, 1), (Context.SPAN, 3)):
        assert len(fuse([assign(a), Routine("f", (context, b, a), [b]), assign(c, b)], wide=True)) == parts


@pytest.mark.parametrize("wide", [False, True])
def test_fusion_changes_no_value(wide):
    def run(nests, memory):
        memory = {buffer: values.copy() for buffer, values in memory.items()}
        for nest in nests:
            for j, statement in itertools.product(range(LENGTH), nest):
                read = statement.value.operands[0]
                (at,) = read.index
                entry = memory[read.buffer][int(at.offset + sum(step * j for _, step in at.terms))]
                target = memory[statement.target.buffer]
                target[j] = 3 * entry + 1 + (target[j] if statement.adding else 0)
        return [values.tolist() for values in memory.values()]

    generator, saved = random.Random(0), 0
    for _ in range(300):
        memory = {buffer: np.arange(LENGTH) + 10 * k for k, buffer in enumerate(buffers(4))}
        statements = [
            assign(*generator.sample(list(memory), 2), generator.choice([J, J, FIRST, REVERSED]), adding=adding)
            for adding in generator.choices([False, True], [4, 1], k=6)
        ]
        nests = [unit.assignments for unit in units(statements, wide)]
        assert run(nests, memory) == run([[statement] for statement in statements], memory)
        saved += len(statements) - len(nests)
    assert saved > 300


@pytest.mark.parametrize(
    ("level", "written", "read", "at", "lifetime"),
    [
        (Level.STEP, BEFORE, BEFORE, J, "local"),
        (Level.STEP, BEFORE, BEFORE, REVERSED, "POINT"),
        (Level.STEP, BEFORE, SCAN, J, "BLOCK"),
        (Level.STEP, SCAN, AFTER, J, "BLOCK"),
        (Level.STEP, SCAN, BACKWARD, J, "TAPE"),
        (Level.ROW, Stage(0, -1), BACKWARD, J, "ROW"),
        (Level.CALL, SETUP, SCAN, J, "SHARED"),
    ],
)
def test_a_buffer_lives_until_its_last_use(level, written, read, at, lifetime):
    (a,), (b,) = buffers(1, level), buffers(1)
    stages = {written: [assign(a)]}
    stages.setdefault(read, []).append(assign(b, a, at))
    assert lifetimes({stage: fuse(statements, wide=False) for stage, statements in stages.items()})[a] == lifetime


@pytest.mark.parametrize(("stage", "lifetime"), [(BEFORE, "BLOCK"), (SCAN, "ROW")])
def test_a_batched_routine_finds_all_the_points_of_its_stage(stage, lifetime):
    a, b = buffers(2)
    found = lifetimes({stage: fuse([assign(a), Routine("f", (Context.SPAN, b, a), [b])], wide=True)})
    assert found[a] == found[b] == lifetime


SQUARE, (I2, J2) = loops_over(SHAPE * 2)
PICKED = Position.of(Read(Buffer(Kind.ARGUMENT, "", SHAPE, Level.ROW, is_int64=True), (I2,)))


@pytest.mark.parametrize(
    ("places", "folded", "is_separate"),
    [
        ([(I2, J2)], 0, True),
        ([(J2, I2)], 0, True),
        ([(I2, FIRST)], 1, True),
        ([(FIRST, FIRST)], 2, False),
        ([(FIRST, J2)], 0, False),
        ([(PICKED, J2)], 0, False),
        ([(I2, J2 + sympy.S.One)], 0, False),
        ([(I2, J2), (J2, I2)], 0, False),
    ],
)
def test_threads_may_share_a_nest_only_if_no_two_turns_touch_one_entry(places, folded, is_separate):
    total = Buffer(Kind.ACCUMULATOR, "", SHAPE * 2, Level.CALL)
    (nest,) = units([Assignment(Read(total, at), ONE, SQUARE, adding=True, fold="sum", folded=folded) for at in places])
    assert nest.has_separate_turns(SQUARE[0], {}) == is_separate
