"""Where staged code goes. The common instructions are written as text, many times faster than llvmlite builds them."""

from __future__ import annotations

import contextlib
import contextvars
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from llvmlite import ir

CACHE_LINE = 64
#: A unit with more calls of routines than the first inlines only those that it uses no more often than the second.
MOST_INLINED, FEW_USES = 128, 8


class Unit(ir.Module):
    """What LLVM compiles in one piece. It only declares the functions in `others`, each of which can give its text."""

    def __init__(self, others: dict[str, Callable[[], str]]) -> None:
        super().__init__()
        self.others = others
        #: How often it calls each routine that is meant to be inlined.
        self.uses: Counter[str] = Counter()

    def __str__(self) -> str:
        """Copies past a number would outgrow the processor's cache of instructions, and take LLVM quadratic time."""
        for name, count in self.uses.items() if self.uses.total() > MOST_INLINED else ():
            if count > FEW_USES:
                self.globals[name].attributes.discard("alwaysinline")
                self.globals[name].attributes.add("noinline")
        return repr(self)


class Target(NamedTuple):
    """The processor that kernels are compiled for."""

    vector_bits: int
    registers: int
    has_fma: bool
    has_avx512: bool
    is_x86: bool = True
    has_bfloat16: bool = False

    @classmethod
    def of(cls, triple: str, cpu: str, listed: str) -> Target:
        features = set(listed.split(","))
        if triple.startswith(("aarch64", "arm64")):
            return cls(128, 32, has_fma=True, has_avx512=False, is_x86=False)
        if "+avx512f" in features:
            return cls(512, 32, has_fma=True, has_avx512=True, has_bfloat16="+avx512bf16" in features)
        # With no features listed, the name of the processor alone tells LLVM what it has.
        if "+avx2" in features or (not listed and cpu.startswith(("haswell", "broadwell", "skylake", "znver"))):
            return cls(256, 16, has_fma="+fma" in features or not listed, has_avx512=False)
        return cls(128, 16, has_fma=False, has_avx512=False, is_x86=triple.startswith("x86_64"))


class Instruction(ir.Value):
    """It can stand among llvmlite's own, and be their operand."""

    #: For the slot of a variable, whose address is never kept: the variable's type.
    holds: ir.Type | None = None

    def __init__(self, kind: ir.Type, name: str, text: str) -> None:
        self.type, self.name, self.text = kind, name, text

    def get_reference(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.text


class Staging:
    """The function that is being built."""

    def __init__(self, builder: ir.IRBuilder, processor: Target) -> None:
        self.builder, self.processor = builder, processor
        #: The values that it has made, by their names in its text.
        self.named: dict[str, Any] = {}
        #: For each block, the results of arithmetic that are sure to have been computed, by their formulas.
        self.known: dict[ir.Block, dict[str, Instruction]] = {}
        #: While a part of it is staged apart, the builder that will call the part.
        self.caller: ir.IRBuilder | None = None
        #: Then no part is.
        self.stays_whole = not isinstance(builder.module, Unit)
        #: Whether this is a scalar scan, whose time is that of its longest chain.
        self.waits_on_steps = False


STAGING: contextvars.ContextVar[Staging] = contextvars.ContextVar("staging")


@contextlib.contextmanager
def staging(builder: ir.IRBuilder, processor: Target) -> Iterator[None]:
    """Send the instructions of all staged arithmetic to `builder`."""
    token = STAGING.set(Staging(builder, processor))
    try:
        yield
    finally:
        STAGING.reset(token)


def emitter() -> ir.IRBuilder:
    return STAGING.get().builder


def target() -> Target:
    return STAGING.get().processor


def typed(operand: Any) -> str:
    return f"{operand.type!s} {operand.get_reference()}"


def emit(kind: ir.Type | None, formula: str, block: ir.Block | None = None) -> Instruction:
    """An instruction with a result of this type, or with none. It goes last in its block, but for a terminator."""
    own = STAGING.get()
    name = f"%v{len(own.named)}"
    own.named[name] = made = Instruction(kind, name, formula if kind is None else f"{name} = {formula}")
    here = own.builder.block
    block = block or here
    block.instructions.insert(len(block.instructions) - (block.terminator is not None), made)
    # The builder counts only its own instructions.
    if block is here and block.terminator is None:
        own.builder.position_at_end(block)
    elif block is here:
        own.builder.position_before(block.terminator)
    return made


def computed(kind: ir.Type, formula: str) -> Instruction:
    """The same for one that depends on its operands alone, and so is not written twice."""
    own = STAGING.get()
    known = own.known.setdefault(own.builder.block, {})
    return known.get(formula) or known.setdefault(formula, emit(kind, formula))


def inherit(block: ir.Block, dominator: ir.Block) -> None:
    """Notes that every path to `block` leads through `dominator`, which is complete."""
    known = STAGING.get().known
    known[block] = known.get(dominator, {}).copy()


def stack_slot(kind: ir.Type, is_variable: bool = False) -> Instruction:
    alignment = f", align {CACHE_LINE}" if isinstance(kind, ir.ArrayType) else ""
    slot = emit(ir.PointerType(), f"alloca {kind}{alignment}", emitter().function.entry_basic_block)
    slot.holds = kind if is_variable else None
    return slot
