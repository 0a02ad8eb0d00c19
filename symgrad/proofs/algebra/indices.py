"""Index notation for arrays of any size.

A sum over an `Axis` of unknown size stays a sum. `canonical` expands an expression into monomials and names each one
in a way that does not depend on the letters of its summed indices, so what cancels does so at every size. Over an
axis of known size the same text spells out every term.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple

import sympy as sp

from .normal import is_arithmetic


class Index(sp.Dummy):
    """An index of unknown range, named after its axis."""


class Total(sp.Expr):
    """`Total(body, index)` is the sum of `body` over all values of `index`."""

    is_commutative = True


class Entry(sp.Expr):
    """An entry of a tensor. The tensor is its class, and the indices are its arguments."""

    is_commutative = True
    is_number = False
    symmetric: ClassVar[bool] = False
    inverse_of: ClassVar[type[Entry] | None] = None

    def __new__(cls, *indices: Any) -> Entry:
        slots = list(map(sp.S, indices))
        if cls.symmetric:
            slots[:2] = sorted(slots[:2], key=sp.default_sort_key)
        return super().__new__(cls, *slots)


@functools.cache
def tensor(name: str, symmetric: bool = False, inverse_of: Any = None) -> type[Entry]:
    """A tensor with independent entries, unless it is `symmetric` in its first two indices or inverts another."""
    return type(name, (Entry,), {"symmetric": symmetric, "inverse_of": inverse_of})


delta = tensor("delta", symmetric=True)


@dataclasses.dataclass(frozen=True)
class Axis:
    """The range of an index. A size of `None` stands for every size at once."""

    name: str
    size: int | None = None

    def __str__(self) -> str:
        return f"any {self.name}" if self.size is None else f"{self.name} = {self.size}"

    @functools.cached_property
    def indices(self) -> list[Any]:
        """Values of a free index that cover the axis."""
        return [Index(self.name)] if self.size is None else list(range(self.size))

    def sum(self, body: Callable[..., sp.Expr]) -> sp.Expr:
        """The sum of `body` over each of its arguments."""
        count = len(inspect.signature(body).parameters)
        if self.size is not None:
            return sp.Add(*itertools.starmap(body, itertools.product(self.indices, repeat=count)))
        bound = [Index(self.name) for _ in range(count)]
        return functools.reduce(Total, bound, sp.S(body(*bound)))


class _Term(NamedTuple):
    factors: tuple[sp.Expr, ...]
    bound: tuple[Index, ...] = ()

    def renamed(self, old: Index, new: Index) -> tuple[sp.Expr, ...]:
        return tuple(factor.xreplace({old: new}) for factor in self.factors)

    def without(self, *factors: sp.Expr) -> _Term:
        return _Term(tuple((Counter(self.factors) - Counter(factors)).elements()), self.bound)


def _expand(expr: sp.Expr) -> list[_Term]:
    if expr.is_Add:
        return [term for argument in expr.args for term in _expand(argument)]
    if is_arithmetic(expr):
        factors = expr.args if expr.is_Mul else [expr.base] * int(expr.exp)
        return [
            _Term(sum((term.factors for term in choice), ()), sum((term.bound for term in choice), ()))
            for choice in itertools.product(*map(_expand, factors))
        ]
    if isinstance(expr, Total):
        # A fresh index at each visit keeps two copies of one sum apart.
        body, index = expr.args
        fresh = Index(index.name)
        return [_Term(term.renamed(index, fresh), (*term.bound, fresh)) for term in _expand(body)]
    return [_Term((expr,))]


def _other(entry: Entry, index: Index) -> Index:
    return entry.args[entry.args[0] == index]


def _contract(term: _Term) -> _Term:
    """Carry out each sum over a Kronecker delta, and each product of a symmetric matrix with its inverse."""
    for index in term.bound:
        users = [factor for factor in term.factors if factor.has(index)]
        bound = tuple(other for other in term.bound if other != index)
        for factor in users:
            if isinstance(factor, delta) and _other(factor, index) != index:
                return _contract(_Term(term.without(factor).renamed(index, _other(factor, index)), bound))
        if len(users) == 2 and all(isinstance(u, Entry) and u.symmetric and u.args.count(index) == 1 for u in users):
            first, second = users
            if first.inverse_of is second.func or second.inverse_of is first.func:
                product = delta(_other(first, index), _other(second, index))
                return _contract(_Term((*term.without(*users).factors, product), bound))
    return term


_spelt_atom = functools.lru_cache(maxsize=1024)(sp.srepr)


def _spell(expr: sp.Expr, letters: dict[Index, str]) -> str:
    if not expr.args:
        return letters.get(expr) or _spelt_atom(expr)
    parts = [_spell(argument, letters) for argument in expr.args]
    if isinstance(expr, Entry) and expr.symmetric:
        parts[:2] = sorted(parts[:2])
    return f"{expr.func.__name__}({','.join(sorted(parts) if expr.is_Add or expr.is_Mul else parts)})"


def _name(factors: Iterable[sp.Expr], bound: tuple[Index, ...]) -> str:
    letters = {index: f"{index.name}{place}" for place, index in enumerate(bound)}
    return f"sum[{','.join(letters.values())}] " + " ".join(sorted(_spell(factor, letters) for factor in factors))


def canonical(expr: sp.Expr) -> sp.Expr:
    """`expr` with one symbol for each summed monomial, the same symbol for monomials that differ only in letters."""
    terms = []
    for factors, bound in map(_contract, _expand(expr)):
        inside, outside = sp.sift(factors, lambda factor, bound=bound: bool(factor.has(*bound)), binary=True)
        if bound:
            axes = sp.sift(bound, lambda index: index.name)
            orders = itertools.product(*(itertools.permutations(axes[name]) for name in sorted(axes)))
            outside.append(sp.Symbol(min(_name(inside, sum(order, ())) for order in orders)))
        terms.append(sp.Mul(*outside))
    return sp.Add(*terms)
