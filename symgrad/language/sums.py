"""SymPy's `Sum` and `Product` of model values. With fixed bounds they are written out as soon as they are made."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import operator
from collections.abc import Callable
from typing import Any

import sympy

from ..errors import ModelError
from ..ir.shapes import Size
from .pending import variables_in
from .unrolling import MOST_TERMS
from .values import holds_stand_ins

#: How many times the sums around the present one write it out.
_copies = contextvars.ContextVar("copies", default=1)


class _TooLong(Exception):
    """The sums that lie inside one another have too many terms together."""


def write_out_sums() -> None:
    for head in (sympy.Sum, sympy.Product):
        head.__new__ = staticmethod(_writing_out(head.__new__))


def _writing_out(theirs: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def new(cls: type, /, *arguments: Any, **options: Any) -> Any:
        whole: Any = theirs(cls, *arguments, **options)
        if whole.func is not cls or not (holds_stand_ins(whole) or whole.function.has(Size)):
            return whole
        if variables_in(whole) or len(whole.limits[-1]) != 3:
            return whole
        try:
            return _written_out(whole)
        except _TooLong:
            if _copies.get() > 1:
                raise
            # SymPy may yet find a closed form. Otherwise the model refuses it.
            return whole

    return new


def _written_out(whole: Any) -> Any:
    *inner, (variable, first, last) = whole.limits
    if not (count := last - first + 1).is_Integer or holds_stand_ins(first):
        return whole
    if (copies := _copies.get() * abs(int(count))) > MOST_TERMS:
        raise _TooLong
    is_sum, term = isinstance(whole, sympy.Sum), whole.function

    def term_at(place: sympy.Expr) -> Any:
        value = term if any(limit[0] == variable for limit in inner) else term.subs(variable, place)
        limits = [(own, *(bound.subs(variable, place) for bound in bounds)) for own, *bounds in inner]
        return whole.func(value, *limits) if limits else value

    if not count:
        # It still has the shape of a term, and varies in time if a term does.
        for place in (first, last):
            with contextlib.suppress(ModelError):
                return 0 * term_at(place) + (0 if is_sum else 1)
        return sympy.S.Zero if is_sum else sympy.S.One
    token = _copies.set(copies)
    try:
        # As in SymPy, bounds in the wrong order give the opposite of what lies strictly between them.
        terms = [term_at((first if count > 0 else last + 1) + k) for k in range(abs(count))]
    finally:
        _copies.reset(token)
    result = functools.reduce(operator.add if is_sum else operator.mul, terms)
    return result if count > 0 else -result if is_sum else result**-1
