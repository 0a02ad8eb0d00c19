"""How a kernel is called, here or on another thread, without Python in between.

A call is a record of 64-bit words: its state, the kernel's address, and its arguments. A mailbox holds one record.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ..staging.instructions import CACHE_LINE
from ..staging.memory import advanced, load, pointer_to, prefetch, store
from ..staging.values import (
    INT32,
    INT64,
    PointerTo,
    Value,
    Variable,
    call_llvm,
    emitter,
    repeat,
    staged,
    staging,
    target,
    when,
)

# The states of a record, and where its parts lie.
MAIL_DONE, MAIL_POSTED, MAIL_TAKEN = 0, 1, 2
MAIL_STATE, MAIL_ENGAGED, MAIL_KERNEL, MAIL_ARGUMENTS = 0, 1, 8, 9
# The roles in which a thread watches a mailbox.
ONLY_WAIT, TAKE_OVER, SERVE = 0, 1, 2
WORDS_IN_LINE = 8
#: With more threads than cores, one that only polls must let the others run.
POLLS_TO_A_YIELD = 64
KERNEL_TYPE = ir.FunctionType(INT64, [PointerTo(INT64)])


def as_task(body: Callable[..., None], types: list[ir.Type]) -> ir.Function:
    """A function of the words of a record that calls `body` on them, as pointers and integers of these types."""
    module = emitter().module
    task = ir.Function(module, KERNEL_TYPE, module.get_unique_name("staged.task"))
    task.linkage = "internal"
    task.attributes.add("noinline")
    # Otherwise the caller's stack decides whether each register that is spilt straddles two cache lines.
    task.attributes.alignstack = CACHE_LINE
    with staging(inner := ir.IRBuilder(task.append_basic_block("entry")), target()):
        words = [(load(Value(task.args[0]), k), kind) for k, kind in enumerate(types)]
        body(*(Value(inner.inttoptr(word.llvm, kind)) if kind.is_pointer else word.to(kind) for word, kind in words))
        inner.ret(INT64(0))
    return task


def store_words(record: Value, start: int, values: list[Value]) -> None:
    for k, value in enumerate(values, start):
        store(record, k, Value(emitter().ptrtoint(value.llvm, INT64)) if value.element.is_pointer else value)


def post_task(mailbox: Value, task: ir.Function, values: list[Value]) -> None:
    store_words(mailbox, MAIL_KERNEL, [pointer_to(task, KERNEL_TYPE), *values])
    emitter().store_atomic(INT64(MAIL_POSTED), mailbox.llvm, "seq_cst", 8)


def run_or_post(
    run: Callable[..., None], pointers: list[Value], lengths: list[Value], first: Value, count: Value
) -> Value:
    """`run(*pointers, workspace length, first, count)`. The last two arrays are a workspace and a mailbox.

    If the mailbox is not empty, the call is only left there. Otherwise this gives what the kernel returns.
    """
    builder, mailbox, values = emitter(), pointers[-1], [*pointers[:-1], lengths[-2], first, count]
    kernel, returned = as_task(run, [value.element for value in values]), Variable(staged(0, INT64))
    with builder.goto_entry_block():
        record = pointer_to(builder.alloca(INT64, len(values)), INT64)
    with when(lengths[-1] == 0):
        store_words(record, 0, values)
        returned.value = Value(builder.call(kernel, [record.llvm]))
    with when(lengths[-1] != 0):
        post_task(mailbox, kernel, values)
    return returned.value


def watch_mailbox(pointers: list[Value], _: Any, polls: Value, role: Value) -> Value:
    """Polls a mailbox so many times, and gives its state.

    A worker runs each call that is posted, and then starts its count anew. It does not count while a team
    engages it. The sender stops as soon as the call is done, and may take it over if no worker has come for it.
    """
    builder, (mailbox,), idle = emitter(), pointers, Variable(staged(0, INT64))

    def state() -> Value:
        return Value(builder.load_atomic(mailbox.llvm, "seq_cst", 8, typ=INT64))

    for _ in repeat(lambda: (idle.value < polls) & ((role == SERVE) | (state() != MAIL_DONE))):
        is_engaged = Value(builder.load_atomic(advanced(mailbox, MAIL_ENGAGED).llvm, "monotonic", 8, typ=INT64)) != 0
        idle.value += (~is_engaged).to(INT64)
        with when((role != ONLY_WAIT) & (state() == MAIL_POSTED)):
            # Each line comes from another core, so they had better all come at once.
            for line in (1, 2):
                prefetch(mailbox, line * WORDS_IN_LINE)
            exchange = builder.cmpxchg(mailbox.llvm, INT64(MAIL_POSTED), INT64(MAIL_TAKEN), "seq_cst")
            with when(Value(builder.extract_value(exchange, 1))):
                kernel = builder.inttoptr(load(mailbox, MAIL_KERNEL).llvm, PointerTo(KERNEL_TYPE))
                builder.call(kernel, [advanced(mailbox, MAIL_ARGUMENTS).llvm])
                builder.store_atomic(INT64(MAIL_DONE), mailbox.llvm, "seq_cst", 8)
                idle.value = 0
        if target().is_x86:
            call_llvm("llvm.x86.sse2.pause", ir.VoidType())
        with when(~is_engaged & (idle.value % POLLS_TO_A_YIELD == POLLS_TO_A_YIELD - 1), likely=False):
            call_llvm("SwitchToThread" if os.name == "nt" else "sched_yield", INT32)
    return state()
