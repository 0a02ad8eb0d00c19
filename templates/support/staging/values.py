"""Staged arithmetic: Python that runs once, and leaves LLVM instructions behind.

A `Value` is a number, or a vector of numbers, of the kernel being built. Python numbers take the type of the value
that they meet, so a literal never promotes float32, and a scalar that meets a vector is repeated in every lane.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from llvmlite import ir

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


class Unit(ir.Module):
    """What LLVM compiles in one piece. It only declares a routine that is not inlined, and notes how to define it."""

    def __init__(self, routines: dict[str, Callable[[Unit], None]]) -> None:
        super().__init__()
        self.routines = routines


class Target(NamedTuple):
    """The processor that kernels are compiled for."""

    vector_bits: int
    registers: int
    has_fma: bool
    has_avx512: bool
    is_x86: bool = True

    @classmethod
    def of(cls, triple: str, cpu: str, listed: str) -> Target:
        features = set(listed.split(","))
        if triple.startswith(("aarch64", "arm64")):
            return cls(128, 32, has_fma=True, has_avx512=False, is_x86=False)
        if "+avx512f" in features:
            return cls(512, 32, has_fma=True, has_avx512=True)
        # With no features listed, the name of the processor alone tells LLVM what it has.
        if "+avx2" in features or (not listed and cpu.startswith(("haswell", "broadwell", "skylake", "znver"))):
            return cls(256, 16, has_fma="+fma" in features or not listed, has_avx512=False)
        return cls(128, 16, has_fma=False, has_avx512=False, is_x86=triple.startswith("x86_64"))


_stage: contextvars.ContextVar[tuple[ir.IRBuilder, Target]] = contextvars.ContextVar("stage")


@contextlib.contextmanager
def staging(builder: ir.IRBuilder, processor: Target) -> Iterator[None]:
    """Send the instructions of all staged arithmetic to `builder`."""
    token = _stage.set((builder, processor))
    try:
        yield
    finally:
        _stage.reset(token)


def emitter() -> ir.IRBuilder:
    return _stage.get()[0]


def target() -> Target:
    return _stage.get()[1]


def _float_arithmetic(instruction: str, a: Value, b: Value) -> Value:
    """A product and a sum fuse into one rounding. In a routine LLVM decides where; elsewhere the text does.

    Two copies of one text, such as a sweep and its replay from a checkpoint, then give the same bits.
    """
    builder = emitter()
    if builder.function.name.startswith(ROUTINE_PREFIX):
        return Value(getattr(builder, instruction)(a.llvm, b.llvm, flags=("contract",)))
    if instruction in ("fadd", "fsub") and (a.factors or b.factors):
        b = -b if instruction == "fsub" else b
        product, term = (b, a) if b.factors else (a, b)
        return lanewise("fmuladd", *product.factors, term)
    result = Value(getattr(builder, instruction)(a.llvm, b.llvm))
    result.factors = (a, b) if instruction == "fmul" else ()
    return result


def rounded(x: Value) -> Value:
    """A product that will not fuse, so that all its uses see one number."""
    return Value(x.llvm)


def _arithmetic(on_floats: str, on_integers: str) -> tuple[Callable[..., Value], Callable[..., Value]]:
    """An operator and its reflection."""

    def apply(left: Any, right: Any) -> Value:
        if not isinstance(right, Value | int | float):
            return NotImplemented
        a, b = unify(left, right)
        if a.is_float:
            return _float_arithmetic(on_floats, a, b)
        return Value(getattr(emitter(), on_integers)(a.llvm, b.llvm))

    return apply, lambda right, left: apply(left, right)


def _comparison(symbol: str) -> Callable[..., Any]:
    def apply(left: Any, right: Any) -> Value:
        a, b = unify(left, right)
        on_floats = emitter().fcmp_unordered if symbol == "!=" else emitter().fcmp_ordered
        return Value((on_floats if a.is_float else emitter().icmp_signed)(symbol, a.llvm, b.llvm))

    return apply


class Value:
    """A float, a signed integer or a condition, or a vector of them. A product remembers its `factors`."""

    factors: tuple[Value, ...] = ()

    def __init__(self, llvm: ir.Value) -> None:
        self.llvm = llvm
        is_vector = isinstance(llvm.type, ir.VectorType)
        self.lanes: int = llvm.type.count if is_vector else 1
        self.element: ir.Type = llvm.type.element if is_vector else llvm.type
        self.is_float = self.element in (FLOAT32, FLOAT64)

    __add__, __radd__ = _arithmetic("fadd", "add")
    __sub__, __rsub__ = _arithmetic("fsub", "sub")
    __mul__, __rmul__ = _arithmetic("fmul", "mul")
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "")
    __floordiv__, __rfloordiv__ = _arithmetic("", "sdiv")
    __mod__, __rmod__ = _arithmetic("", "srem")
    __and__, __rand__ = _arithmetic("", "and_")
    __or__, __ror__ = _arithmetic("", "or_")
    __xor__, __rxor__ = _arithmetic("", "xor")
    __lshift__, __rlshift__ = _arithmetic("", "shl")
    __rshift__, __rrshift__ = _arithmetic("", "ashr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Value:
        if not self.is_float:
            return 0 - self
        negated = Value(emitter().fneg(self.llvm))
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
        return Value(getattr(emitter(), instruction)(self.llvm, vector_of(element, self.lanes)))

    def viewed_as(self, element: ir.Type) -> Value:
        """The same bits, read as another type."""
        lanes = self.lanes * self.bits // bit_width(element)
        return Value(emitter().bitcast(self.llvm, vector_of(element, lanes)))

    def lane(self, index: Value | int) -> Value:
        return self if self.lanes == 1 else Value(emitter().extract_element(self.llvm, staged(index, INT64).llvm))


def bit_width(element: ir.Type) -> int:
    return 32 if element == FLOAT32 else 64 if element == FLOAT64 else element.width


def vector_of(element: ir.Type, lanes: int) -> ir.Type:
    return element if lanes == 1 else ir.VectorType(element, lanes)


def staged(x: Any, element: ir.Type, lanes: int = 1) -> Value:
    """`x` in at least `lanes` lanes. A Python number, or a list with one for each lane, gets the type `element`."""
    if isinstance(x, Value):
        if x.lanes >= lanes:
            return x
        first = emitter().insert_element(ir.Constant(vector_of(x.element, lanes), None), x.llvm, INT32(0))
        return Value(emitter().shuffle_vector(first, first, ir.Constant(vector_of(INT32, lanes), None)))
    kind = float if element in (FLOAT32, FLOAT64) else int
    numbers = [kind(number) for number in x] if isinstance(x, list) else [kind(x)] * lanes
    return Value(ir.Constant(vector_of(element, len(numbers)), numbers if len(numbers) > 1 else numbers[0]))


def unify(*operands: Any) -> list[Value]:
    """The operands in one type and one number of lanes. At least one is a `Value`."""
    values = [x for x in operands if isinstance(x, Value)]
    lanes = max(x.lanes for x in values)
    return [staged(x, values[0].element, lanes) for x in operands]


def where(condition: Value, a: Any, b: Any) -> Value:
    """`a` in the lanes where the condition holds and `b` in the others. Two Python numbers are taken as int64."""
    element = next((x.element for x in (a, b) if isinstance(x, Value)), INT64)
    a, b = unify(staged(a, element, condition.lanes), b)
    return Value(emitter().select(condition.llvm, a.llvm, b.llvm))


def shuffle(a: Value, b: Value, picks: list[int]) -> Value:
    """The lanes of `a` followed by `b` that `picks` lists."""
    return Value(emitter().shuffle_vector(a.llvm, b.llvm, ir.Constant(ir.VectorType(INT32, len(picks)), picks)))


def type_suffix(kind: ir.Type) -> str:
    """How LLVM spells a type in the name of an intrinsic."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{type_suffix(kind.element)}"
    return "p0" if isinstance(kind, ir.PointerType) else kind.intrinsic_name


def call_llvm(name: str, returns: ir.Type, *arguments: ir.Value) -> ir.Value:
    module = emitter().module
    if name not in module.globals:
        ir.Function(module, ir.FunctionType(returns, [argument.type for argument in arguments]), name)
    return emitter().call(module.globals[name], arguments)


def settled(value: Value) -> Value:
    """The same integer or pointer, as one that LLVM cannot trace to its formula. It takes no instruction."""
    signature = ir.FunctionType(value.llvm.type, [value.llvm.type])
    same = emitter().asm(signature, "", "=r,0", [value.llvm], side_effect=False)
    same.attributes.add("readnone")
    return Value(same)


def lanewise(name: str, *operands: Any) -> Value:
    """An LLVM intrinsic whose operands and result have one type, such as `sqrt`, `fabs`, `fmuladd` or `smin`."""
    values = [x.llvm for x in unify(*operands)]
    return Value(call_llvm(f"llvm.{name}.{type_suffix(values[0].type)}", values[0].type, *values))


def any_lane(condition: Value) -> Value:
    return condition if condition.lanes == 1 else condition.viewed_as(ir.IntType(condition.lanes)) != 0


class Variable:
    """A value that changes as the kernel runs: read and assign `.value`. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self.element, self.lanes = initial.element, initial.lanes
        with emitter().goto_entry_block():
            self.slot = emitter().alloca(initial.llvm.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(emitter().load(self.slot))

    @value.setter
    def value(self, new: Any) -> None:
        emitter().store(staged(new, self.element, self.lanes).llvm, self.slot)


def when(condition: Value, likely: bool | None = None) -> contextlib.AbstractContextManager[Any]:
    """The body of `with when(condition)` runs only if the scalar condition holds."""
    return emitter().if_then(condition.llvm, likely)


def repeat(condition: Callable[[], Value]) -> Iterator[None]:
    """The body of `for _ in repeat(condition)` runs for as long as the condition holds."""
    builder = emitter()
    test, body, done = (builder.append_basic_block(name) for name in ("test", "body", "done"))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch(condition().llvm, body, done)
    builder.position_at_end(body)
    yield
    # Vectors and unrolling are explicit here, so LLVM's own would only add to the compile time.
    module = builder.module
    hints = [module.add_metadata([hint]) for hint in ("llvm.loop.unroll.disable", "llvm.loop.disable_nonforced")]
    identity = ir.MDValue(module, hints, name=str(len(module.metadata)))
    identity.operands = (identity, *hints)
    builder.branch(test).set_metadata("llvm.loop", identity)
    builder.position_at_end(done)


def loop(start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
    """`range`, in the kernel. The step is positive."""
    counter = Variable(staged(start, INT64))
    for _ in repeat(lambda: counter.value < stop):
        index = counter.value
        yield index
        counter.value = index + step


def routine(body: Callable[..., Any], inlining: str = "alwaysinline") -> Callable[..., Any]:
    """Stage `body` once for each combination of argument types, as an LLVM function of its own.

    Positional arguments are values; keywords are constants that it is specialised for. It returns a value of the type
    of its first argument, or nothing.
    """

    @functools.wraps(body)
    def call(*values: Value, **constants: Any) -> Value | None:
        module, types = emitter().module, [x.llvm.type for x in values]
        suffixes = [f"p{type_suffix(kind.pointee)}" if kind.is_pointer else type_suffix(kind) for kind in types]
        name = ".".join([ROUTINE_PREFIX, body.__name__, *suffixes, *map(str, constants.values())])
        returns = ir.VoidType() if body.__annotations__.get("return") in (None, "None") else types[0]
        signature, processor = ir.FunctionType(returns, types), target()

        def define(within: ir.Module) -> None:
            function = ir.Function(within, signature, name)
            function.attributes.add(inlining)
            function.attributes.add("nounwind")
            builder = ir.IRBuilder(function.append_basic_block("entry"))
            with staging(builder, processor):
                result = body(*map(Value, function.args), **constants)
            builder.ret_void() if result is None else builder.ret(result.llvm)

        if name not in module.globals:
            if inlining == "noinline" and isinstance(module, Unit):
                ir.Function(module, signature, name).attributes.add("nounwind")
                module.routines.setdefault(name, define)
            else:
                define(module)
                module.globals[name].linkage = "internal"
        result = emitter().call(module.globals[name], [x.llvm for x in values])
        return None if returns == ir.VoidType() else Value(result)

    return call
