"""The kinds of number that a graph can be evaluated in, and the layout of a value's array."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy

#: After its own axes a value has two hidden ones: the points of its level, and the variants of a call. An operand has
#: length 1 on one along which it does not vary.
HIDDEN = POINTS, VARIANTS = -2, -1


def alike(*values: np.ndarray) -> list[np.ndarray]:
    """With the same hidden axes."""
    hidden = np.broadcast_shapes(*{value.shape[POINTS:] for value in values})
    return [x if x.shape[POINTS:] == hidden else np.broadcast_to(x, x.shape[:POINTS] + hidden) for x in values]


class Numbers:
    """A kind of number. Its arrays have `+ - * /` from NumPy, and all else from here."""

    def array(self, values: Any) -> np.ndarray:
        """From ints and floats."""
        raise NotImplementedError

    def constant(self, value: sympy.Expr, sizes: Mapping[sympy.Symbol, int]) -> Any:
        raise NotImplementedError

    def function(self, op: Any) -> Any:
        """An elementwise operation, on arrays. That of `maximum` is a ufunc."""
        raise NotImplementedError

    def arithmetic(self) -> contextlib.AbstractContextManager[Any]:
        """The context in which to compute."""
        return contextlib.nullcontext()

    def rounding(self, function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        """`function`, followed by whatever rounding it does not do itself."""
        return function

    def exactly(self, function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        """`function`, which gives integers, made never to round them."""
        return function

    def shift(self, x: np.ndarray, axes: tuple[int, ...]) -> Any:
        """What to subtract all along some axes, so that exponentials stay in range."""
        return 0


def _exact(number: float) -> sympy.Expr:
    return sympy.Rational(number) if math.isfinite(number) else sympy.S(number)


def logarithm(x: sympy.Expr) -> sympy.Expr:
    """SymPy would ask at length about the sign of a sum or product of symbols, only to leave it as it is."""
    return sympy.log(x, evaluate=not ((x.is_Add or x.is_Mul) and x.free_symbols))


class Symbols(Numbers):
    """SymPy's expressions. A condition is 1 or 0."""

    def array(self, values: Any) -> np.ndarray:
        return np.asarray(np.frompyfunc(_exact, 1, 1)(values), object)

    def constant(self, value: sympy.Expr, sizes: Mapping[sympy.Symbol, int]) -> Any:
        return value

    def function(self, op: Any) -> Any:
        return np.frompyfunc(functools.partial(self.entry, op), len(op.arguments), 1)

    def entry(self, op: Any, *operands: sympy.Expr) -> Any:
        if op.head is sympy.log:
            return logarithm(*operands)
        value = op.definition.xreplace(dict(zip(op.arguments, operands, strict=True)))
        return value if isinstance(op.definition, sympy.Expr) else sympy.Piecewise((1, value), (0, True))
