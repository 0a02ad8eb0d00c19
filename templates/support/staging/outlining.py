"""Stages a part of a kernel as a function of its own, which is named by its text.

LLVM's time grows faster than the length of a function. And equal parts, as those of equal layers or of two variants of
a kernel, are then compiled once.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir

from .instructions import STAGING, Instruction, Staging, Unit, emitter, typed
from .values import INT64, Value, call_llvm, when

#: What a part gives if it did not return from the kernel.
WENT_ON = -1
LOCAL_NAME = re.compile(r'(%v\d+|%"[^"]*")')
LABEL = re.compile(r"(?m)^([^\s:]+):$")
DEFINED_NAME = re.compile(r'(?m)^ *(%v\d+|%"[^"]*")(?: =|:)')
WITHOUT_EFFECT = re.compile(r" *%v\d+ = (?!.*\b(?:call|atomic|atomicrmw|cmpxchg|volatile)\b)")


@contextlib.contextmanager
def apart() -> Iterator[None]:
    """The body may use any earlier value, and assign variables. No value that it makes can be used after it."""
    own = STAGING.get()
    with contextlib.nullcontext() if own.caller or own.stays_whole else as_part(call_part):
        yield


@contextlib.contextmanager
def as_part(call: Callable[[str, list[Any], bool], None]) -> Iterator[None]:
    """`call` gets the name of the body's function, the earlier values that it takes, and whether it may return."""
    own = STAGING.get()
    caller, outermost = own.builder, own.caller
    part = ir.Function(Unit(caller.module.others), ir.FunctionType(INT64, []), "part")
    # With one scope for both, a name that the part does not define is the caller's.
    part.scope = caller.function.scope
    own.builder, own.caller = ir.IRBuilder(part.append_basic_block("entry")), outermost or caller
    try:
        yield
        last = own.builder.block
    finally:
        own.builder, own.caller = caller, outermost
    if part.entry_basic_block.instructions:
        call(*defined_part(own, part, last))


def keep_whole() -> None:
    """From here on, `apart` does nothing to this function."""
    STAGING.get().stays_whole = True


@contextlib.contextmanager
def in_caller() -> Iterator[None]:
    """Within `apart`, the body is staged before the part, whose text then does not depend on it."""
    own = STAGING.get()
    inner, own.builder = own.builder, own.caller or own.builder
    try:
        yield
    finally:
        own.builder = inner


def defined_part(own: Staging, part: ir.Function, last: ir.Block) -> tuple[str, list[Any], bool]:
    unit, pieces = part.module, list[str]()
    # The last block is left open, and goes to the end.
    for block in sorted(part.blocks, key=lambda block: block is last):
        block.descr(pieces)
    body = without_unused(LABEL.sub(r'%"\1":', "".join(pieces)))
    defined = set(DEFINED_NAME.findall(body))
    given = [earlier_value(own, name) for name in dict.fromkeys(LOCAL_NAME.findall(body)) if name not in defined]
    del unit.globals[part.name]
    head, tail = f"{unit}\ndefine i64 ", renumbered(with_parameters(body, given))
    name = f"part.{hashlib.sha256((head + tail).encode()).hexdigest()[:32]}"
    unit.others.setdefault(name, lambda: f'{head}@"{name}"{tail}')
    return name, given, "\n  ret " in body


def call_part(name: str, given: list[Any], may_return: bool) -> None:
    result = Value(call_llvm(name, INT64, *given))
    if may_return:
        with when(result != WENT_ON, likely=False):
            emitter().ret(result.llvm)


def without_unused(body: str) -> str:
    """Most loops never ask for a point's step or row, and so need not differ by how a variant finds those."""
    mentions, kept = Counter(LOCAL_NAME.findall(body)), []
    for line in reversed(body.split("\n")):
        if mentions[line[2 : line.find(" =")]] == 1 and WITHOUT_EFFECT.match(line):
            mentions.subtract(LOCAL_NAME.findall(line))
        else:
            kept.append(line)
    return "\n".join(reversed(kept))


def earlier_value(own: Staging, name: str) -> Any:
    for function in {builder.function for builder in (own.builder, own.caller) if builder and name not in own.named}:
        made = [*function.args, *(each for block in function.blocks for each in block.instructions)]
        own.named |= {each.get_reference(): each for each in made if not isinstance(each, Instruction)}
    return own.named[name]


def with_parameters(body: str, given: list[Any]) -> str:
    """A variable is copied in and out, so that it can stay in a register."""
    parameters, before, after = [], "", ""
    for k, value in enumerate(given):
        if kind := getattr(value, "holds", None):
            slot, outer, first, final = value.name, f'%"outer {k}"', f'%"first {k}"', f'%"final {k}"'
            parameters.append(f"ptr {outer}")
            before += f"  {slot} = alloca {kind}\n  {first} = load {kind}, ptr {outer}\n"
            before += f"  store {kind} {first}, ptr {slot}\n"
            after += f"  {final} = load {kind}, ptr {slot}\n  store {kind} {final}, ptr {outer}\n"
        else:
            parameters.append(typed(value))
    label, _, rest = body.partition("\n")
    return f"({', '.join(parameters)}) nounwind {{\n{label}\n{before}{rest}{after}  ret i64 {WENT_ON}\n}}\n"


def renumbered(text: str) -> str:
    pieces = LOCAL_NAME.split(text)
    numbers = {name: f"%v{k}" for k, name in enumerate(dict.fromkeys(pieces[1::2]))}
    pieces[1::2] = map(numbers.__getitem__, pieces[1::2])
    return "".join(pieces).replace("\n%", "\n")
