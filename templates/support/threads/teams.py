"""Lets the threads of a team each take a part of a large matrix, while one of them runs the kernel.

A part that its thread has not begun is taken back, so a busy machine cannot stall the team, and who computes a part
does not change its result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..staging.memory import fewer, load, more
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
