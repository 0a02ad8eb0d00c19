"""Float64 as a kind of number, for work that needs many points: searches, means and long calls."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy

from ...ir import Numbers
from ...ir.bounds import LAST_INT64
from ...ir.operations import elementwise, surrogate
from ...ir.operations.integers import poisson_quantile
from ...ir.operations.logarithms import erfcx
from . import precise
from .quantiles import poisson_counts

BITS = 53


def _needs_int64(integers: np.ndarray) -> bool:
    return bool(np.any(abs(integers) >= 2**BITS))


@dataclasses.dataclass(frozen=True)
class Floats(Numbers):
    """With fewer `bits`, each value is rounded to those, and overflows beyond 2 ** `exponent`.

    An array of integers that float64 would round is int64.
    """

    bits: int = BITS
    exponent: int = 1024

    def array(self, values: Any) -> np.ndarray:
        given = np.asarray(values)
        return given if given.dtype == np.int64 and _needs_int64(given) else np.asarray(given, float)

    def constant(self, value: sympy.Expr, sizes: Mapping[sympy.Symbol, int]) -> float:
        if value.is_Integer and 2**BITS < abs(value) <= LAST_INT64:
            return int(value)
        with precise.precision(BITS):
            return float(precise.exact(value, sizes))

    def function(self, op: elementwise.Elementwise) -> Callable[..., np.ndarray]:
        return _elementwise(op)

    def arithmetic(self) -> contextlib.AbstractContextManager[Any]:
        return np.errstate(all="ignore")

    def rounding(self, function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        return function if self.bits >= BITS else lambda *operands: self._rounded(function(*operands))

    def exactly(self, function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        def exact(*operands: np.ndarray) -> np.ndarray:
            rough = function(*(x.astype(float) if x.dtype == np.int64 else x for x in operands))
            is_needed = any(x.dtype == np.int64 for x in operands) or _needs_int64(rough)
            if not (is_needed and all(np.all(abs(x) < 2.0**63) and np.all(x % 1 == 0) for x in (*operands, rough))):
                return rough
            whole = function(*(x if x.dtype == bool else x.astype(np.int64) for x in operands))
            return self.array(whole)

        return exact

    def _rounded(self, value: np.ndarray) -> np.ndarray:
        if value.dtype == bool:
            return value
        fraction, power = np.frexp(value)
        rounded = np.ldexp(np.rint(fraction * 2.0**self.bits), power - self.bits)
        return np.where(power > self.exponent, value * np.inf, np.where(power < -self.exponent, value * 0, rounded))

    def shift(self, x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        return np.nan_to_num(x.max(axes, keepdims=True), posinf=0, neginf=0)


#: The functions that NumPy lacks, or means otherwise.
_ELEMENTWISE: dict[elementwise.Elementwise, Callable[..., np.ndarray]] = {
    elementwise.scale: lambda x, y: np.where((x == 0) | (y == 0), 0.0, x * y),
    elementwise.stop_gradient: lambda x: x,
    surrogate: lambda x, y: np.broadcast_arrays(x, y)[0],
    elementwise.relu: lambda x: np.maximum(x, 0),
    elementwise.heaviside: lambda x: np.heaviside(x, 0.5),
    elementwise.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    elementwise.softplus: lambda x: np.logaddexp(0, x),
    poisson_quantile: poisson_counts,
}


@functools.cache
def _elementwise(op: elementwise.Elementwise) -> Callable[..., np.ndarray]:
    if known := _ELEMENTWISE.get(op) or getattr(np, op.numpy, None):
        return known
    # Imported here because it is slow to import, and most models never need it.
    import scipy.special

    if op is erfcx:
        return scipy.special.erfcx
    special = {"polygamma": scipy.special.polygamma, "loggamma": scipy.special.gammaln}
    return sympy.lambdify(op.arguments, op.definition, [special, "scipy"], docstring_limit=0)
