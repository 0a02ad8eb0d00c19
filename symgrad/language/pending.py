"""Operations on model values that wait for a SymPy symbol to get its value, as `w[k]` does inside a `Sum`."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any, ClassVar

import sympy

from ..errors import ModelError, Source, class_body, current_source, is_the_users
from ..ir.lengths import OpenLength


class OfAModel:
    """A model value, or a SymPy symbol that stands for one."""

    is_column = is_row = False

    def as_operand(self) -> Any:
        """As the value that it is, or stands for."""
        return self


def variables_in(thing: Any) -> set[sympy.Symbol]:
    """SymPy's own symbols, in an argument or an index."""
    if isinstance(thing, slice):
        thing = thing.start, thing.stop, thing.step
    if isinstance(thing, list | tuple):
        return set().union(*map(variables_in, thing))
    symbols = thing.free_symbols if isinstance(thing, sympy.Basic | sympy.MatrixBase) else ()
    return {symbol for symbol in symbols if not isinstance(symbol, OpenLength | OfAModel)}


def _with_values(thing: Any, values: dict[sympy.Symbol, sympy.Expr]) -> Any:
    if isinstance(thing, slice):
        return slice(*_with_values((thing.start, thing.stop, thing.step), values))
    if isinstance(thing, list | tuple):
        return type(thing)(_with_values(part, values) for part in thing)
    given = thing.subs(values) if variables_in(thing) else thing
    return given.as_operand() if isinstance(given, OfAModel) else given


def waits(function: Callable[..., Any]) -> Callable[..., Any]:
    """In a model, a call on SymPy's own symbols is put off until they are replaced."""

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if not (found := variables_in(arguments)) or not class_body():
            return function(*arguments, **options)
        variables = list(sympy.ordered(found))

        def replay(*values: sympy.Expr) -> Any:
            return function(*_with_values(arguments, dict(zip(variables, values, strict=True))), **options)

        # Each call is a class of its own, so SymPy cancels none against another.
        return type("Pending", (Pending,), {"replay": staticmethod(replay), "source": current_source()})(*variables)

    return call


def _both_ways(python: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], ...]:
    waiting = waits(python)
    return (lambda self, other: waiting(self, other)), (lambda self, other: waiting(other, self))


class Pending(sympy.Expr):
    """A call, as a function of the symbols that it waits for. Its arithmetic waits too, so `0 * y**k` keeps time."""

    replay: ClassVar[Callable[..., Any]]
    source: ClassVar[Source]
    is_commutative, _op_priority, _iterable = True, 50.0, False

    def __new__(cls, *values: Any) -> Any:
        if variables_in(values):
            return super().__new__(cls, *values)
        return sympy.sympify(cls.replay(*values), strict=True)

    def refusal(self) -> ModelError:
        return ModelError(
            f"the SymPy symbol {min(map(str, variables_in(self)))} is not a value of the model",
            "declare it with `sg.param`, `sg.data` or `sg.series`, or sum over it with `sympy.Sum`",
            self.source,
        )

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __matmul__, __rmatmul__ = _both_ways(operator.matmul)
    __getitem__ = _both_ways(operator.getitem)[0]
    __iter__ = None

    def __bool__(self) -> bool:
        """SymPy asks this of a matrix's entries, to leave out its zeros."""
        if is_the_users(sys._getframe(1)):
            raise ModelError("a term that holds a model value has no truth value", "use `sg.where`")
        return True

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        return waits(getattr(ufunc, method))(*operands, **options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if not variables_in(arguments):
            raise self.refusal()
        return waits(function)(*arguments, **options)

    @property
    def T(self) -> Any:
        return waits(operator.attrgetter("T"))(self)


def is_a_term(expression: sympy.Basic) -> bool:
    """Whether it still waits for a symbol, as a term does that is named before it is summed."""
    return expression.has(Pending) and bool(variables_in(expression))
