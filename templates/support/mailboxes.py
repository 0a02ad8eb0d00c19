"""How a kernel is called, here or on another thread, without Python in between.

A call is a record of 64-bit words: its state, the kernel's address, and its arguments. A mailbox holds one record.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from .memory import advanced, load, store
from .staging import INT64, Value, Variable, call_llvm, emitter, repeat, staged, staging, target, when

# The states of a record, and where its parts lie.
MAIL_DONE, MAIL_POSTED, MAIL_TAKEN = 0, 1, 2
MAIL_STATE, MAIL_KERNEL, MAIL_ARGUMENTS = 0, 8, 9
# The roles in which a thread watches a mailbox.
ONLY_WAIT, TAKE_OVER, SERVE = 0, 1, 2
KERNEL_TYPE = ir.FunctionType(INT64, [INT64.as_pointer()])


def run_or_post(
    run: Callable[..., None], pointers: list[Value], lengths: list[Value], first: Value, count: Value
) -> Value:
    """`run(pointers, workspace length, first, count)`. The last two arrays are a workspace and a mailbox.

    If the mailbox is not empty, the call is only left there. Otherwise this gives what the kernel returns.
    """
    outer, (*pointers, mailbox) = emitter(), pointers
    kernel = ir.Function(outer.module, KERNEL_TYPE, "staged.kernel")
    kernel.linkage = "internal"
    kernel.attributes.add("noinline")
    words = [*(Value(outer.ptrtoint(pointer.llvm, INT64)) for pointer in pointers), lengths[-2], first, count]
    with staging(inner := ir.IRBuilder(kernel.append_basic_block("entry")), target()):
        own = [load(Value(kernel.args[0]), k) for k in range(len(words))]
        run([Value(inner.inttoptr(word.llvm, p.llvm.type)) for word, p in zip(own, pointers, strict=False)], *own[-3:])
        inner.ret(INT64(0))

    returned = Variable(staged(0, INT64))
    with outer.goto_entry_block():
        record = Value(outer.alloca(INT64, len(words)))
    with when(lengths[-1] == 0):
        for k, word in enumerate(words):
            store(record, k, word)
        returned.value = Value(outer.call(kernel, [record.llvm]))
    with when(lengths[-1] != 0):
        store(mailbox, MAIL_KERNEL, Value(outer.ptrtoint(kernel, INT64)))
        for k, word in enumerate(words):
            store(mailbox, MAIL_ARGUMENTS + k, word)
        outer.store_atomic(INT64(MAIL_POSTED), mailbox.llvm, "seq_cst", 8)
    return returned.value


def watch_mailbox(pointers: list[Value], _: Any, polls: Value, role: Value) -> Value:
    """Polls a mailbox so many times, and gives its state.

    A worker runs each call that is posted, and then starts its count anew. The sender stops as soon as the
    call is done, and may take it over if no worker has come for it.
    """
    builder, (mailbox,), idle = emitter(), pointers, Variable(staged(0, INT64))

    def state() -> Value:
        return Value(builder.load_atomic(mailbox.llvm, "seq_cst", 8))

    for _ in repeat(lambda: (idle.value < polls) & ((role == SERVE) | (state() != MAIL_DONE))):
        idle.value += 1
        with when((role != ONLY_WAIT) & (state() == MAIL_POSTED)):
            exchange = builder.cmpxchg(mailbox.llvm, INT64(MAIL_POSTED), INT64(MAIL_TAKEN), "seq_cst")
            with when(Value(builder.extract_value(exchange, 1))):
                kernel = builder.inttoptr(load(mailbox, MAIL_KERNEL).llvm, KERNEL_TYPE.as_pointer())
                builder.call(kernel, [advanced(mailbox, MAIL_ARGUMENTS).llvm])
                builder.store_atomic(INT64(MAIL_DONE), mailbox.llvm, "seq_cst", 8)
                idle.value = 0
        if target().is_x86:
            call_llvm("llvm.x86.sse2.pause", ir.VoidType())
    return state()
