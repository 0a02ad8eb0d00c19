"""Arithmetic in arbitrary precision that behaves like IEEE's: it gives NaN or an infinity, and never raises."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gmpy2
import numpy as np
import sympy
from gmpy2 import mpfr
from sympy.printing.str import StrPrinter

from ...ir import Equations, Interpreter, Numbers, Point
from ...ir.operations import elementwise, functions
from ...ir.operations.integers import poisson_quantile
from ...ir.operations.logarithms import erfcx
from .quantiles import poisson_counts

BITS = 320
ZERO, NAN = mpfr(0), mpfr("nan")
#: Far beyond any float, yet small enough that the sine of the largest number takes no time.
EXPONENT = 1 << 16

#: A number or an array of numbers, at the current precision.
numbers = np.frompyfunc(mpfr, 1, 1)


@contextlib.contextmanager
def precision(bits: int, exponent: int = EXPONENT) -> Iterator[None]:
    """Numbers overflow beyond 2 ** `exponent`, and underflow below its reciprocal."""
    with gmpy2.context(precision=bits, emax=exponent, emin=-exponent), np.errstate(all="ignore"):
        yield


def exact(value: sympy.Expr, sizes: Mapping[sympy.Symbol, int]) -> Any:
    """A constant, which may depend on sizes."""
    if not value.is_Number:
        value = value.xreplace({size: sympy.Integer(length) for size, length in sizes.items()})
    if value.is_Rational:
        return mpfr(gmpy2.mpq(value.p, value.q))
    value = value.evalf(gmpy2.get_context().precision // 3 + 5)
    return mpfr(str(value).replace("oo", "inf")) if value.is_extended_real else NAN


def _larger(a: Any, b: Any) -> Any:
    return mpfr(a if a >= b or a != a else b)


def _polygamma(order: int, x: Any) -> Any:
    """MPFR has only the digamma function. The others are its differences, taken with bits to spare."""
    if order == 0:
        return gmpy2.digamma(x)
    if x <= 0 and gmpy2.is_integer(x):
        return mpfr("inf") if order % 2 else NAN
    bits = gmpy2.get_context().precision
    with precision(bits * 3 // 2 + 32):
        step = (x if x > 0 else abs(x - gmpy2.rint(x))) / 2 ** (bits // 2 + 8)
        slope = (_polygamma(order - 1, x + step) - _polygamma(order - 1, x - step)) / (2 * step)
    return mpfr(slope)


def _erfinv(x: Any) -> Any:
    """Newton's method on log erfc, which is concave, from a start above the root."""
    if not 0 < abs(x) < 1:
        return gmpy2.atanh(x)
    bits = gmpy2.get_context().precision
    with precision(bits + 32):
        target = gmpy2.log1p(-abs(x))
        root = step = min(gmpy2.sqrt(-target), -target)
        while step > root / 2 ** (bits // 2 + 8):
            tail = gmpy2.erfc(root)
            logarithm = gmpy2.log(tail) if root > 1 else gmpy2.log1p(-gmpy2.erf(root))
            step = (target - logarithm) * tail * gmpy2.exp(root * root) * gmpy2.sqrt(gmpy2.const_pi()) / 2
            root -= step
    return gmpy2.sign(x) * mpfr(root)


def _piecewise(*branches: tuple[Any, Any]) -> Any:
    for value, condition in branches:
        if condition:
            return value
    return NAN


_SAME_NAME = "exp log sqrt sin cos tan sinh cosh tanh asinh acosh atanh asin acos atan atan2 erf erfc const_pi"
#: What SymPy's functions mean on real numbers.
_MEANINGS: dict[str, Any] = {
    **{name: getattr(gmpy2, name) for name in _SAME_NAME.split()},
    "Abs": abs,
    "Eq": operator.eq,
    "Heaviside": lambda x: x if x != x else mpfr(1 + gmpy2.sign(x)) / 2,
    "Max": _larger,
    "Min": lambda a, b: -_larger(-a, -b),
    "Ne": operator.ne,
    "Piecewise": _piecewise,
    "ceiling": gmpy2.rint_ceil,
    "erfinv": _erfinv,
    "floor": gmpy2.rint_floor,
    "loggamma": lambda x: gmpy2.lgamma(x)[0],
    "mpfr": mpfr,
    "polygamma": _polygamma,
    "sign": lambda x: x if x != x else mpfr(gmpy2.sign(x)),
}


class _Printer(StrPrinter):
    def _print_Pi(self, pi: sympy.Expr) -> str:
        return "const_pi()"

    def _print_Rational(self, number: sympy.Rational) -> str:
        return f"(mpfr({number.p}) / {number.q})"


@functools.cache
def function(op: elementwise.Elementwise) -> Callable[..., Any]:
    """An elementwise operation on arrays, from its definition."""
    if op in elementwise.ARITHMETIC:
        return getattr(np, op.numpy)
    if op is poisson_quantile:
        return lambda uniform, rate: numbers(poisson_counts(uniform, rate))
    defined = sympy.lambdify(op.arguments, op.definition, [_MEANINGS], _Printer, docstring_limit=0)
    # Their definitions are infinity times 0 there.
    limits: dict[Any, Any] = {
        erfcx: lambda x: ZERO if gmpy2.is_infinite(x) and x > 0 else defined(x),
        elementwise.scale: lambda x, y: ZERO if x == 0 or y == 0 else x * y,
        # A mask of -1e30 underflows even here.
        functions.logaddexp: lambda x, y: (
            top + defined(x - top, y - top) if gmpy2.is_finite(top := _larger(x, y)) else top
        ),
    }
    return np.frompyfunc(limits.get(op, defined), len(op.arguments), 1)


@dataclasses.dataclass(frozen=True)
class Precise(Numbers):
    """Arrays of `gmpy2.mpfr`."""

    bits: int = BITS
    exponent: int = EXPONENT
    array, constant, function = staticmethod(numbers), staticmethod(exact), staticmethod(function)

    def arithmetic(self) -> contextlib.AbstractContextManager[None]:
        return precision(self.bits, self.exponent)

    def exactly(self, function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        return function if self.bits >= BITS else precision(BITS)(function)


def evaluate(equations: Equations, point: Point, bits: int = BITS) -> dict[str, np.ndarray]:
    """Each result, laid out like an input of its level."""
    evaluation = Interpreter(equations, Precise).run(point, bits)
    return {key: evaluation.array(node) for key, node in equations.results.items()}
