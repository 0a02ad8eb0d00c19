"""Makes SymPy's constructors hand model values to symgrad. For all other arguments they are SymPy's own.

SymPy simplifies as it builds, and knows nothing of shapes, time or NaN: `0 * Abs(y)` would be the number 0.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import sympy
from sympy.core.function import Application, AppliedUndef, DefinedFunction
from sympy.core.numbers import Infinity, NaN, NegativeInfinity
from sympy.core.operations import AssocOp, LatticeOp
from sympy.core.relational import _Inequality
from sympy.functions.elementary.miscellaneous import MinMaxBase
from sympy.logic.boolalg import BooleanAtom, BooleanFunction

from ..errors import ModelError
from ..ir.graph import Node, constant, constant_value
from ..ir.operations import elementwise
from ..ir.translation import from_sympy, not_in_the_table
from ..spellings import FIXES
from .columns import like_a_column
from .conversion import MODEL_TYPES, as_condition, as_node
from .values import StandIn, Value, as_value, is_symbolic, sympy_result, with_columns_placed, wrap

_Functions = Mapping[type, Callable[..., Any]]

#: Every SymPy function, operator and relation is made by one of these.
_CONSTRUCTORS = (
    *(Application, sympy.Function, DefinedFunction, MinMaxBase, sympy.Piecewise, AssocOp, sympy.Pow),
    *(sympy.Eq, sympy.Ne, _Inequality, LatticeOp, sympy.ITE, sympy.Xor, sympy.Equivalent),
)
_CONTAINERS = frozenset((list, tuple, np.ndarray))
#: Each takes an expression and then its variables, each alone or at the head of a tuple.
_BINDERS = (sympy.Integral, sympy.Sum, sympy.Product, sympy.Limit)
_MATRIX_FUNCTIONS = {sympy.Trace: "trace", sympy.Determinant: "det", sympy.Inverse: "inv"}
#: The operators that would not leave a model value on their right to answer.
_OWN_OPERATORS = {
    sympy.Basic: ("_do_eq_sympify", "__ne__"),
    **dict.fromkeys((sympy.Rational, sympy.Integer, sympy.Float, sympy.NumberSymbol), ("__eq__", "__ne__")),
    **dict.fromkeys((Infinity, NegativeInfinity), ("__eq__", "__ne__")),
    NaN: ("__eq__", "__ne__", "__add__", "__sub__", "__mul__", "__truediv__", "__lt__", "__le__", "__gt__", "__ge__"),
}


def hand_over(functions: _Functions) -> None:
    """From now on, a SymPy class that is given a model value calls its counterpart among `functions`."""
    for base in _CONSTRUCTORS:
        # Inside SymPy's cache, where there is one, the test for model values costs nothing on a hit.
        new = _constructor(inspect.unwrap(base.__new__), functions)
        base.__new__ = staticmethod(sympy.cacheit(new) if hasattr(base.__new__, "cache_info") else new)
    for binder in _BINDERS:
        binder.__new__ = staticmethod(_refusing_variables(binder.__new__))
    for head, name in _MATRIX_FUNCTIONS.items():
        head.__new__ = staticmethod(_refusing_values(head.__new__, name))
    for owner, names in _OWN_OPERATORS.items():
        for name in names:
            setattr(owner, name, _deferring(getattr(owner, name)))


def _constructor(theirs: Callable[..., Any], functions: _Functions) -> Callable[..., Any]:
    takes_pairs = theirs is sympy.Piecewise.__new__

    @functools.wraps(theirs)
    def new(cls: type, /, *arguments: Any, **options: Any) -> Any:
        # All of SymPy's work comes this way, so the usual path calls no Python function but SymPy's.
        for argument in (*arguments, *options.values()) if options else arguments:
            kind = type(argument)
            if kind in MODEL_TYPES or ((kind in _CONTAINERS or takes_pairs) and holds_a_value(argument)):
                return _called(cls, theirs, functions, arguments, options)
        return theirs(cls, *arguments, **options)

    return new


def leaves(thing: Any) -> Iterator[Any]:
    if isinstance(thing, list | tuple | sympy.Tuple):
        for part in thing:
            yield from leaves(part)
    elif isinstance(thing, np.ndarray) and thing.dtype == object:
        yield from thing.flat
    else:
        yield thing


def holds_a_value(thing: Any) -> bool:
    return not MODEL_TYPES.isdisjoint(map(type, leaves(thing)))


def with_stand_ins(thing: Any) -> Any:
    if isinstance(thing, list | tuple):
        return type(thing)(map(with_stand_ins, thing))
    return thing._sympy_() if isinstance(thing, Value) else thing


def _called(
    cls: type, theirs: Callable[..., Any], functions: _Functions, arguments: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """Values give a value. Stand-ins give a stand-in, as it is SymPy's own code that goes on with it."""
    if options.keys() - {"evaluate", "_sympify"}:
        call = inspect.signature(theirs).bind(cls, *arguments, **options)
        arguments, options = call.args[1:], call.kwargs
    given = list(leaves(arguments))
    is_for_sympy = not any(isinstance(thing, Value) for thing in given)
    if issubclass(cls, AppliedUndef) or any(map(is_symbolic, given)):
        return theirs(cls, *with_stand_ins(arguments), **options)
    if unknown := options.keys() - {"evaluate", "_sympify"}:
        raise ModelError(f"`{cls.__name__}` takes no `{min(unknown)}=` with a model value", "leave it out")
    operands = [thing.node for thing in given if type(thing) in MODEL_TYPES]
    if is_for_sympy and cls is sympy.Mul and any(thing is sympy.S.Zero for thing in arguments):
        # The zeros of a SymPy matrix are its structure, and stay 0 whatever they multiply.
        node = tied(constant(0), operands)
    elif cls in functions:
        value = as_value(functions[cls](*arguments))
        if not is_for_sympy:
            return like_a_column(sympy_result(value.node), value)
        node = value.node
    elif issubclass(cls, BooleanFunction):
        node = _in_and_or_not(cls, arguments)
    else:
        # SymPy may know it in terms of other functions, as it does `legendre(2, x)`.
        result = theirs(cls, *with_stand_ins(arguments), **options if is_for_sympy else {})
        if is_for_sympy and not (isinstance(result, StandIn) or result.is_number):
            return result
        if isinstance(result, cls):
            raise not_in_the_table(cls.__name__)
        node = tied(as_value(result).node, operands)
    value = like_a_column(sympy_result(node), *with_columns_placed(tuple(given))[1])
    if not is_for_sympy:
        return value
    return StandIn.of(node, (cls, arguments), like=value) if (number := constant_value(node)) is None else number


def tied(node: Node, sources: Iterable[Node]) -> Node:
    """The same numbers, with the shape and the dependence on time of a value that is computed from `sources`."""
    for source in sources:
        whole = elementwise.add(node, elementwise.scale(0, as_node(wrap(source))))
        if (whole.shape, whole.level) != (node.shape, node.level):
            node = whole
    return node


def _in_and_or_not(cls: type, arguments: tuple[Any, ...]) -> Node:
    parts = [
        part if isinstance(part, bool | BooleanAtom) else sympy.Symbol(f"p{k}") for k, part in enumerate(arguments)
    ]
    bound = {part: as_condition(given) for part, given in zip(parts, arguments, strict=True) if part is not given}
    formula = cls(*parts).to_nnf(simplify=False)
    return from_sympy(formula, bound) if formula.free_symbols else as_condition(formula)


def _refusing_variables(theirs: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def new(cls: type, /, *arguments: Any, **options: Any) -> Any:
        variables = arguments[1:2] if issubclass(cls, sympy.Limit) else arguments[1:]
        if any(type(next(leaves(variable), None)) in MODEL_TYPES for variable in variables):
            raise ModelError(
                f"a model value cannot be the variable of `{cls.__name__}`, as SymPy cannot see what depends on it",
                "work it out in SymPy symbols, and put the value in with `.subs`",
            )
        return theirs(cls, *arguments, **options)

    return new


def _refusing_values(theirs: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def new(cls: type, /, *arguments: Any, **options: Any) -> Any:
        if holds_a_value(arguments[:1]):
            raise ModelError(f"SymPy's `{name}` takes a SymPy matrix, and no model value", FIXES[name])
        return theirs(cls, *arguments, **options)

    return new


def _deferring(theirs: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    # Nodes that are freed as Python exits compare their constants, when this module's names may be gone.
    kinds = MODEL_TYPES

    @functools.wraps(theirs)
    def operator(self: Any, other: Any) -> Any:
        return NotImplemented if type(other) in kinds and isinstance(other, Value) else theirs(self, other)

    return operator
