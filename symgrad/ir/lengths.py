"""The length of an axis: a polynomial in the sizes and in floor divisions of such, written in one way only."""

from __future__ import annotations

import functools
from typing import Any

import sympy

from ..errors import OWN_STEPS, ModelError, WrongType


class OpenLength:
    """A symbol that a model's body computes with, and that only a call gives a value."""

    def __index__(self) -> int:
        raise ModelError(
            f"the size {self} is not known until the module is called, so Python cannot count with it",
            "use a plain int for this dimension, or what takes a size: `sg.zeros`, `sg.ones`, `sg.eye`, `sg.sum`",
        )

    def __float__(self) -> float:
        raise WrongType(
            f"the size {self} is not known until the module is called, so `math` and `float` cannot take it",
            "use the function of the same name from `sg` or SymPy, such as `sg.sqrt`",
        )

    def sqrt(self) -> sympy.Expr:
        """What `np.sqrt` calls, as in the scale of an attention score."""
        return sympy.sqrt(self)


class _OwnSteps(OpenLength, sympy.Symbol):
    pass


@functools.cache
def own_steps(clock: str) -> sympy.Symbol:
    """The length of a stack over this clock. Unlike a size, it differs from one example to the next."""
    return _OwnSteps(OWN_STEPS + clock, integer=True, positive=True)


@functools.lru_cache(maxsize=4096)
def clocks_in(*lengths: sympy.Expr) -> tuple[str, ...]:
    """Those whose `own_steps` these lengths hold."""
    names = {symbol.name for length in lengths for symbol in sympy.S(length).free_symbols}
    return tuple(sorted(name.removeprefix(OWN_STEPS) for name in names if name.startswith(OWN_STEPS)))


class Quotient(sympy.Function):
    """`a // b`, which prints as Python. A kernel rounds toward 0, so no term of `a` is left negative."""

    is_integer = is_nonnegative = True

    @classmethod
    def eval(cls, a: sympy.Expr, b: sympy.Expr) -> sympy.Expr | None:
        if a.is_Number and b.is_Number:
            return sympy.floor(a / b)
        above, below = map(sympy.expand, sympy.cancel(a / b).as_numer_denom())
        if below == 1:
            return above
        if below.is_Integer:
            terms = above.as_coefficients_dict().items()
            if whole := sympy.Add(*(n // below * term for term, n in terms)):
                return whole + cls(sympy.expand(above - below * whole), below)
            offset, inner = above.as_coeff_Add()
            if isinstance(inner, cls):
                return cls(inner.args[0] + offset * inner.args[1], inner.args[1] * below)
        return None if (above, below) == (a, b) else cls(above, below)

    def _eval_is_positive(self) -> bool | None:
        return (self.args[0] - self.args[1]).is_nonnegative or None

    def _sympystr(self, printer: Any) -> str:
        a, b = map(printer._print, self.args)
        return f"({f'({a})' if self.args[0].is_Add else a}//{b if self.args[1].is_Atom else f'({b})'})"

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = rf"\left\lfloor {printer._print(sympy.together(self.args[0] / self.args[1]))} \right\rfloor"
        return text if exp is None else f"{text}^{{{exp}}}"


def as_length(value: Any) -> sympy.Expr:
    """Equal lengths come out as equal expressions. Python's `//` on a size gives SymPy's `floor`."""
    length = sympy.S(value)
    if length.is_Atom:
        return length
    length = length.replace(sympy.floor, _rounded_down).replace(sympy.ceiling, _rounded_up)
    return sympy.expand(length.replace(sympy.Mod, lambda a, b: a - b * Quotient(a, b)))


def _rounded_down(ratio: sympy.Expr) -> sympy.Expr:
    return Quotient(*sympy.fraction(sympy.together(ratio)))


def _rounded_up(ratio: sympy.Expr) -> sympy.Expr:
    above, below = sympy.fraction(sympy.together(ratio))
    return Quotient(above + below - 1, below)


def is_length(value: sympy.Expr) -> bool:
    """Whether it is made of sizes and fractions by `+ - * //`, and by dividing by sizes."""
    if value.is_Pow:
        return bool(value.exp.is_Integer and (value.exp > 0 or value.base.is_Symbol)) and is_length(value.base)
    if isinstance(value, sympy.floor | sympy.ceiling | sympy.Mod) and all(map(is_length, value.args)):
        return all(a.is_nonnegative and b.is_positive for a, b in (x.args for x in as_length(value).atoms(Quotient)))
    if isinstance(value, sympy.Add | sympy.Mul | Quotient):
        return all(map(is_length, value.args))
    return bool(value.is_Rational or (value.is_Symbol and value.is_integer))


def as_formula(length: sympy.Expr) -> str:
    """Python that is exact if the sizes are fractions. It has no `1/3`, which would be a float."""
    has_fractions = any(not number.is_Integer for number in length.atoms(sympy.Rational))
    above, below = sympy.fraction(sympy.together(length)) if has_fractions and length.is_Add else (length, sympy.S.One)
    return str(length) if below == 1 else f"({above})/{below if below.is_Atom else f'({below})'}"
