"""Lets the threads of a team each take a part of a large matrix, while one of them runs the kernel.

A part that its thread has not begun is taken back, so a busy machine cannot stall the team, and who computes a part
does not change its result.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir

from ..staging.instructions import emit, stack_slot, typed
from ..staging.memory import fewer, load, more, pointer_to
from ..staging.outlining import as_part, call_part
from ..staging.values import INT64, PointerTo, Value, emitter, loop, staged
from .mailboxes import TAKE_OVER, as_task, post_task, watch_mailbox

#: Multiply-adds that outweigh a round trip to another core, and those that fetching one weight counts as.
WORK_FOR_A_PART, WORK_TO_FETCH = 300_000, 4


def share_matrix(kernel: Any, entries: Any, uses: Any, body: Callable[..., None], *values: Any, **options: Any) -> None:
    """`body(*values, part, parts)` for each part of a matrix whose `entries` each have so many `uses`."""
    values = tuple(staged(value, INT64) for value in values)
    if not kernel.variant.team:
        return body(*values, 0, 1, **options)
    # The number of threads, and then the addresses of the others' mailboxes.
    team = kernel.arrays["call:team"]
    parts = more(fewer(staged(entries * more(uses, WORK_TO_FETCH), INT64) // WORK_FOR_A_PART, load(team, 0)), 1)
    task = as_task(lambda *own: body(*own, **options), [value.llvm.type for value in (*values, parts, parts)])

    def mailbox(part: Value) -> Value:
        return Value(emitter().inttoptr(load(team, part).llvm, PointerTo(INT64)))

    for part in loop(1, parts):
        post_task(mailbox(part), task, [*values, part, parts])
    body(*values, staged(0, INT64), parts, **options)
    for part in loop(1, parts):
        watch_mailbox([mailbox(part)], None, staged(2**62, INT64), staged(TAKE_OVER, INT64))


@contextlib.contextmanager
def in_team(kernel: Any, entries: Any, uses: Any) -> Iterator[tuple[Any, Any]]:
    """The same for a body, which is given (part, parts). It may use any earlier value, and must assign no variable."""
    if not kernel.variant.team:
        yield 0, 1
        return
    # These only stand for the numbers that each thread is given.
    which = [emit(INT64, "add i64 0, 0") for _ in range(2)]

    def call(name: str, given: list[Any], may_return: bool) -> None:
        assert not may_return
        record = stack_slot(kind := ir.LiteralStructType([value.type for value in given]))

        def field(record: Any, k: int) -> str:
            return typed(emit(record.type, f"getelementptr {kind}, {typed(record)}, i32 0, i32 {k}"))

        def body(record: Value, *own: Any) -> None:
            known = {mark.name: staged(number, INT64).llvm for mark, number in zip(which, own, strict=True)}
            loaded = [emit(value.type, f"load {value.type}, {field(record.llvm, k)}") for k, value in enumerate(given)]
            call_part(name, [known.get(x.name, y) for x, y in zip(given, loaded, strict=True)], False)

        for k, value in enumerate(given):
            emit(None, f"store {typed(value)}, {field(record, k)}")
        share_matrix(kernel, entries, uses, body, pointer_to(record, INT64))

    with as_part(call):
        yield Value(which[0]), Value(which[1])
