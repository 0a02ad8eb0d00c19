"""Staged arithmetic: Python that runs once, and leaves LLVM instructions behind.

A `Value` is a number, or a vector of numbers, of the kernel being built. Python numbers take the type of the value
that they meet, so a literal never promotes float32, and a scalar that meets a vector is repeated in every lane.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir

from .instructions import STAGING, Unit, computed, emit, emitter, inherit, stack_slot, staging, target, typed

FLOAT32, FLOAT64 = ir.FloatType(), ir.DoubleType()
BOOL, INT32, INT64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)

ROUTINE_PREFIX = "routine"


class PointerTo(ir.PointerType):
    """LLVM's opaque pointer. What it points to is known only here, and goes with it through calls and variables."""

    def __init__(self, pointee: ir.Type) -> None:
        super().__init__()
        self.pointee = pointee

    def as_pointer(self, addrspace: int = 0) -> PointerTo:
        return PointerTo(self)


def _binary(instruction: str, a: Value, b: Value, gives: ir.Type | None = None) -> Value:
    if a.element is not b.element and a.element != b.element:
        raise TypeError(f"{instruction} of {a.llvm.type} and {b.llvm.type}")
    result = Value(computed(gives or a.llvm.type, f"{instruction} {typed(a.llvm)}, {b.llvm.get_reference()}"))
    if instruction in ("fcmp oeq", "fcmp une") or (a.is_steady and b.is_steady):
        result.is_steady = True
    return result


def _float_arithmetic(instruction: str, a: Value, b: Value) -> Value:
    """A product and a sum fuse into one rounding. In a routine LLVM decides where; elsewhere the text does.

    Two copies of one text, such as a sweep and its replay from a checkpoint, then give the same bits.
    """
    if emitter().function.name.startswith(ROUTINE_PREFIX):
        return _binary(f"{instruction} contract", a, b)
    if instruction in ("fadd", "fsub") and (a.factors or b.factors):
        b = -b if instruction == "fsub" else b
        product, term = (b, a) if b.factors else (a, b)
        return lanewise("fmuladd", *product.factors, term)
    result = _binary(instruction, a, b)
    result.factors = (a, b) if instruction == "fmul" else ()
    return result


def rounded(x: Value) -> Value:
    """A product that will not fuse, so that all its uses see one number."""
    return Value(x.llvm)


def _arithmetic(on_floats: str, on_integers: str, unit: int | None = None) -> tuple[Callable[..., Value], ...]:
    """An operator and its reflection. Its `unit` leaves an integer as it is, on either side."""

    def apply(left: Any, right: Any) -> Value:
        value, other = (left, right) if isinstance(left, Value) else (right, left)
        if not isinstance(right, (Value, int, float)):
            return NotImplemented
        if type(other) is int and not value.is_float:
            if other == unit:
                return value
            if other == 0 and on_integers == "mul":
                return staged(0, value.element, value.lanes)
            if value.lanes == 1 and value.element is INT64:
                # Most of a kernel is such arithmetic on addresses.
                name = value.llvm.get_reference()
                operands = f"{name}, {other}" if value is left else f"{other}, {name}"
                return Value(computed(INT64, f"{on_integers} i64 {operands}"))
        a, b = (value, other) if isinstance(other, Value) and value.lanes == other.lanes else unify(left, right)
        return _float_arithmetic(on_floats, a, b) if a.is_float else _binary(on_integers, a, b)

    return apply, lambda right, left: apply(left, right)


def _comparison(on_floats: str, on_integers: str) -> Callable[..., Any]:
    def apply(left: Any, right: Any) -> Value:
        a, b = unify(left, right)
        return _binary(f"fcmp {on_floats}" if a.is_float else f"icmp {on_integers}", a, b, vector_of(BOOL, a.lanes))

    return apply


class Value:
    """A float, a signed integer or a condition, or a vector of them. A product remembers its `factors`."""

    factors: tuple[Value, ...] = ()
    #: Whether it is a condition that rests only on floats being equal, and so seldom changes from step to step.
    is_steady = False

    def __init__(self, llvm: ir.Value) -> None:
        self.llvm = llvm
        is_vector = isinstance(llvm.type, ir.VectorType)
        self.lanes: int = llvm.type.count if is_vector else 1
        self.element: ir.Type = llvm.type.element if is_vector else llvm.type
        self.is_float = self.element is FLOAT32 or self.element is FLOAT64

    __add__, __radd__ = _arithmetic("fadd", "add", 0)
    __sub__, __rsub__ = _arithmetic("fsub", "sub")
    __mul__, __rmul__ = _arithmetic("fmul", "mul", 1)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "")
    __floordiv__, __rfloordiv__ = _arithmetic("", "sdiv")
    __mod__, __rmod__ = _arithmetic("", "srem")
    __and__, __rand__ = _arithmetic("", "and")
    __or__, __ror__ = _arithmetic("", "or")
    __xor__, __rxor__ = _arithmetic("", "xor")
    __lshift__, __rlshift__ = _arithmetic("", "shl")
    __rshift__, __rrshift__ = _arithmetic("", "ashr")
    __lt__, __le__ = _comparison("olt", "slt"), _comparison("ole", "sle")
    __gt__, __ge__ = _comparison("ogt", "sgt"), _comparison("oge", "sge")
    __eq__, __ne__ = _comparison("oeq", "eq"), _comparison("une", "ne")

    def __neg__(self) -> Value:
        if not self.is_float:
            return 0 - self
        negated = Value(computed(self.llvm.type, f"fneg {typed(self.llvm)}"))
        negated.factors = self.factors and (-self.factors[0], self.factors[1])
        return negated

    def __invert__(self) -> Value:
        return self ^ (1 if self.element == BOOL else -1)

    def __bool__(self) -> bool:
        raise TypeError("a staged value is not known until the kernel runs: use `when` or `where`")

    @property
    def bits(self) -> int:
        return bit_width(self.element)

    def to(self, element: ir.Type) -> Value:
        """The same number in another type. Floats are truncated to integers, and a condition is 0 or 1."""
        if element == self.element:
            return self
        wider = bit_width(element) > self.bits
        if element in (FLOAT32, FLOAT64):
            from_integer = "uitofp" if self.element == BOOL else "sitofp"
            instruction = ("fpext" if wider else "fptrunc") if self.is_float else from_integer
        else:
            extend = "zext" if self.element == BOOL else "sext"
            instruction = "fptosi" if self.is_float else extend if wider else "trunc"
        return self._cast(instruction, vector_of(element, self.lanes))

    def viewed_as(self, element: ir.Type) -> Value:
        """The same bits, read as another type."""
        lanes = self.lanes * self.bits // bit_width(element)
        return self._cast("bitcast", vector_of(element, lanes))

    def _cast(self, instruction: str, kind: ir.Type) -> Value:
        return Value(computed(kind, f"{instruction} {typed(self.llvm)} to {kind!s}"))

    def lane(self, index: Value | int) -> Value:
        if self.lanes == 1:
            return self
        return Value(computed(self.element, f"extractelement {typed(self.llvm)}, {typed(staged(index, INT64).llvm)}"))


def bit_width(element: ir.Type) -> int:
    return 32 if element is FLOAT32 else 64 if element is FLOAT64 else element.width


def vector_of(element: ir.Type, lanes: int) -> ir.Type:
    if lanes == 1:
        return element
    return ir.VectorType(element, lanes) if element.is_pointer else _vector_of_numbers(element, lanes)


_vector_of_numbers = functools.cache(ir.VectorType)


@functools.lru_cache(4096)
def _constant(element: ir.Type, numbers: tuple[Any, ...], spelling: str) -> Value:
    """Only its `spelling` tells -0.0 from 0.0."""
    return Value(ir.Constant(vector_of(element, len(numbers)), list(numbers) if len(numbers) > 1 else numbers[0]))


def staged(x: Any, element: ir.Type, lanes: int = 1) -> Value:
    """`x` in at least `lanes` lanes. A Python number, or a list with one for each lane, gets the type `element`."""
    if isinstance(x, Value):
        if x.lanes >= lanes:
            return x
        vector = vector_of(x.element, lanes)
        first = computed(vector, f"insertelement {vector!s} poison, {typed(x.llvm)}, i32 0")
        return Value(computed(vector, f"shufflevector {typed(first)}, {typed(first)}, <{lanes} x i32> zeroinitializer"))
    kind = float if element is FLOAT32 or element is FLOAT64 else int
    if isinstance(x, list):
        return _constant(element, numbers := tuple(map(kind, x)), repr(numbers))
    return _constant(element, (kind(x),) * lanes, repr(x))


def unify(*operands: Any) -> list[Value]:
    """The operands in one type and one number of lanes. At least one is a `Value`."""
    element, lanes = None, 1
    for x in operands:
        if isinstance(x, Value):
            element, lanes = x.element if element is None else element, x.lanes if x.lanes > lanes else lanes
    return [staged(x, element, lanes) for x in operands]


def where(condition: Value, a: Any, b: Any) -> Value:
    """`a` in the lanes where the condition holds and `b` in the others. Two Python numbers are taken as int64."""
    element = next((x.element for x in (a, b) if isinstance(x, Value)), INT64)
    a, b = unify(staged(a, element, condition.lanes), b)
    formula = f"select {typed(condition.llvm)}, {typed(a.llvm)}, {typed(b.llvm)}"
    if condition.is_steady and condition.lanes == 1 and STAGING.get().waits_on_steps:
        # LLVM makes this a branch. The processor guesses its way, so the next step need not wait for the condition.
        formula += ', !prof !{!"branch_weights", i32 1, i32 2000}'
    return Value(computed(a.llvm.type, formula))


def shuffle(a: Value, b: Value, picks: list[int]) -> Value:
    """The lanes of `a` followed by `b` that `picks` lists."""
    order = f"<{len(picks)} x i32> <i32 {', i32 '.join(map(str, picks))}>"
    return Value(
        computed(ir.VectorType(a.element, len(picks)), f"shufflevector {typed(a.llvm)}, {typed(b.llvm)}, {order}")
    )


def type_suffix(kind: ir.Type) -> str:
    """How LLVM spells a type in the name of an intrinsic."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{type_suffix(kind.element)}"
    return "p0" if isinstance(kind, ir.PointerType) else kind.intrinsic_name


def call_llvm(name: str, returns: ir.Type, *arguments: ir.Value, is_pure: bool = False) -> ir.Value:
    module = emitter().module
    if name not in module.globals:
        ir.Function(module, ir.FunctionType(returns, [argument.type for argument in arguments]), name)
    formula = f'call {returns!s} @"{name}"({", ".join(map(typed, arguments))})'
    return (computed if is_pure else emit)(None if isinstance(returns, ir.VoidType) else returns, formula)


def settled(value: Value, is_alone: bool = False) -> Value:
    """The same integer or pointer, as one that LLVM cannot trace to its formula. It takes no instruction.

    A pointer that `is_alone` is the only way to its memory, so a value stored there can stay in a register.
    """
    kind, call = value.llvm.type, f'asm "", "=r,0"({typed(value.llvm)})'
    # Without `readnone`, LLVM cannot make two such pointers of one.
    return Value(computed(kind, f"call noalias {kind} {call}" if is_alone else f"call {kind} {call} readnone"))


def lanewise(name: str, *operands: Any) -> Value:
    """An LLVM intrinsic whose operands and result have one type, such as `sqrt`, `fabs`, `fmuladd` or `smin`."""
    values = [x.llvm for x in unify(*operands)]
    return Value(call_llvm(f"llvm.{name}.{type_suffix(values[0].type)}", values[0].type, *values, is_pure=True))


def any_lane(condition: Value) -> Value:
    return condition if condition.lanes == 1 else condition.viewed_as(ir.IntType(condition.lanes)) != 0


class Variable:
    """A value that changes as the kernel runs: read and assign `.value`. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self.element, self.lanes = initial.element, initial.lanes
        self.slot = stack_slot(initial.llvm.type, is_variable=True)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(emit(self.slot.holds, f"load {self.slot.holds!s}, ptr {self.slot.name}"))

    @value.setter
    def value(self, new: Any) -> None:
        if (new := staged(new, self.element, self.lanes).llvm).type != self.slot.holds:
            raise TypeError(f"a variable of {self.slot.holds} cannot hold {new.type}")
        emit(None, f"store {typed(new)}, ptr {self.slot.name}")


@contextlib.contextmanager
def when(condition: Value, likely: bool | None = None) -> Iterator[None]:
    """The body of `with when(condition)` runs only if the scalar condition holds."""
    builder = emitter()
    before = builder.block
    with builder.if_then(condition.llvm, likely) as after:
        inherit(builder.block, before)
        yield
    inherit(after, before)


def repeat(condition: Callable[[], Value], hints: tuple[str, ...] = ()) -> Iterator[None]:
    """The body of `for _ in repeat(condition)` runs for as long as the condition holds."""
    builder = emitter()
    test, body, done = (builder.append_basic_block(name) for name in ("test", "body", "done"))
    builder.branch(test)
    inherit(test, builder.block)
    builder.position_at_end(test)
    builder.cbranch(condition().llvm, body, done)
    for block in (body, done):
        inherit(block, builder.block)
    builder.position_at_end(body)
    yield
    # Vectors and unrolling are explicit here, so LLVM's own would only add to the compile time.
    module = builder.module
    notes = [
        module.add_metadata([hint]) for hint in ("llvm.loop.unroll.disable", "llvm.loop.disable_nonforced", *hints)
    ]
    identity = ir.MDValue(module, notes, name=str(len(module.metadata)))
    identity.operands = (identity, *notes)
    builder.branch(test).set_metadata("llvm.loop", identity)
    builder.position_at_end(done)


def loop(start: Value | int, stop: Value | int, step: Value | int = 1, hints: tuple[str, ...] = ()) -> Iterator[Value]:
    """`range`, in the kernel. The step is positive."""
    counter = Variable(staged(start, INT64))
    for _ in repeat(lambda: counter.value < stop, hints):
        index = counter.value
        yield index
        counter.value = index + step


def routine(body: Callable[..., Any], inlining: str = "alwaysinline") -> Callable[..., Any]:
    """Stage `body` once for each combination of argument types, as an LLVM function of its own.

    It is specialised for its keywords, and for arguments that are Python integers. It returns a value of the type
    of its first argument, or nothing.
    """

    @functools.wraps(body)
    def call(*arguments: Value | int, **constants: Any) -> Value | None:
        values = [x for x in arguments if isinstance(x, Value)]
        fixed = [f"{k}is{x}" for k, x in enumerate(arguments) if isinstance(x, int)]
        module, types = emitter().module, [x.llvm.type for x in values]
        suffixes = [f"p{type_suffix(kind.pointee)}" if kind.is_pointer else type_suffix(kind) for kind in types]
        name = ".".join([ROUTINE_PREFIX, body.__name__, *suffixes, *map(str, [*fixed, *constants.values()])])
        returns = ir.VoidType() if body.__annotations__.get("return") in (None, "None") else types[0]
        signature, processor = ir.FunctionType(returns, types), target()

        def define(within: ir.Module) -> ir.Module:
            function = ir.Function(within, signature, name)
            function.attributes.add(inlining)
            function.attributes.add("nounwind")
            builder = ir.IRBuilder(function.append_basic_block("entry"))
            with staging(builder, processor):
                given = map(Value, function.args)
                result = body(
                    *(staged(x, INT64) if isinstance(x, int) else next(given) for x in arguments), **constants
                )
            builder.ret_void() if result is None else builder.ret(result.llvm)
            return within

        if name not in module.globals:
            if inlining == "noinline" and isinstance(module, Unit):
                ir.Function(module, signature, name).attributes.add("nounwind")
                module.others.setdefault(name, lambda: str(define(Unit(module.others))))
            else:
                define(module)
                module.globals[name].linkage = "internal"
        if inlining == "alwaysinline" and isinstance(module, Unit):
            module.uses[name] += 1
        result = call_llvm(name, returns, *(x.llvm for x in values))
        return None if returns == ir.VoidType() else Value(result)

    return call
