"""The objects that a model's body computes with, and those that stand in for them in SymPy."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NoReturn

import numpy as np
import sympy
from sympy.core.function import Application, AppliedUndef
from sympy.logic.boolalg import BooleanAtom

from ..errors import ModelError, UnknownAttribute, WrongType
from ..ir import Node, topological_order
from ..ir.lengths import OpenLength
from ..ir.operations import arrays, elementwise, functions, matmul
from ..ir.operations.arrays import transpose
from ..ir.operations.elementwise import ELEMENTWISE, is_condition
from ..ir.operations.integers import floor_divide, remainder
from ..ir.shapes import show
from ..ir.translation import not_in_the_table
from ..spellings import FIXES, LAST, LISTED
from .axes import reshaped, squeezed, swapped, transposed
from .columns import is_column, is_row, like_a_column, turned
from .conversion import HasNode, as_condition, as_matrix, as_node, converted, upright
from .indexing import indexed
from .pending import Pending, variables_in, waits
from .refusals import no_caret, no_diff, no_number, no_truth, no_variable, refusal
from .unrolling import count_in_body


class StandIn(sympy.Dummy, HasNode):
    """A model value where SymPy needs an expression, as in a matrix: an opaque real symbol, equal for equal nodes."""

    indexes: ClassVar[weakref.WeakKeyDictionary[Node, int]] = weakref.WeakKeyDictionary()
    _counter = itertools.count()
    #: The SymPy class and the arguments whose result it stands for, if SymPy's own code asked for it.
    made_by: tuple[type | None, tuple[Any, ...]]

    @classmethod
    def of(cls, node: Node, made_by: tuple[type | None, tuple[Any, ...]] = (None, ()), like: Any = None) -> StandIn:
        kind = ArrayStandIn if node.rank else StandIn
        # The name keeps SymPy's cache from taking a column for the plain vector of the same node.
        name = "column" if is_column(like) else "row" if is_row(like) else "value"
        symbol = kind(name, cls.indexes.setdefault(node, next(cls._counter)), real=True)
        symbol.node, symbol.made_by = node, made_by
        return like_a_column(symbol, like)

    def as_operand(self) -> Any:
        return as_value(self)

    @staticmethod
    def rebuilt(expression: sympy.Basic) -> Any:
        """One that holds stand-ins, built again from values, so that its constructor hands them over or refuses."""
        if not isinstance(expression, Application | sympy.Add | sympy.Mul | sympy.Pow | sympy.Rel) or isinstance(
            expression, AppliedUndef
        ):
            raise not_in_the_table(expression.func.__name__)

        def operand(part: sympy.Basic) -> Any:
            if isinstance(part, sympy.Tuple):
                return tuple(map(operand, part))
            if part.is_Matrix:
                raise ModelError(f"`{expression.func.__name__}` cannot take a SymPy matrix", "use its `.applyfunc`")
            return part if isinstance(part, BooleanAtom | sympy.Number) else as_value(part)

        return expression.func(*map(operand, expression.args))

    def __neg__(self) -> Any:
        return sympy.Mul(-1, self)

    def __bool__(self) -> bool:
        """SymPy asks this of a matrix's entries, to leave out its zeros."""
        return no_truth() if is_condition(self.node) else True

    def _eval_subs(self, old: Any, new: Any) -> None:
        if isinstance(old, StandIn) and old.node in topological_order([self.node]):
            no_variable()

    _diff_wrt = property(no_diff)
    series = nseries = coeff = no_variable
    __xor__ = __rxor__ = no_caret
    __float__ = __int__ = __complex__ = no_number


class _Array(HasNode):
    """Axes, and the protocols without which NumPy would take a vector for one number."""

    # Together these make SymPy leave its operators to the model, and not iterate over it.
    _op_priority = 100.0
    _iterable = False

    @waits
    def __getitem__(self, key: Any) -> Any:
        has_two_places = isinstance(key, tuple) and sum(part is not None and part is not ... for part in key) == 2
        node = indexed(upright(self) if has_two_places else self.node, key, as_node)
        return like_a_column(wrap(node), self) if isinstance(key, slice) else wrap(node)

    def __iter__(self) -> Iterator[Any]:
        if not self.node.rank or not self.node.shape[0].is_Integer:
            raise ModelError(
                f"Python cannot loop over a value of shape {show(self.node.shape)}",
                "use `sg.sum`, `sg.max` or `sg.split` in place of `sum`, `max` or unpacking",
            )
        return (self[position] for position in range(self.node.shape[0]))

    def __matmul__(self, other: Any) -> Value:
        return _matrix_product(self, other)

    def __rmatmul__(self, other: Any) -> Value:
        return _matrix_product(other, self)

    @property
    def T(self) -> Any:
        node = arrays.reshape(self.node, self.node.shape[1:]) if self.is_row else transpose(upright(self))
        return turned(wrap(node), self)

    @property
    def mT(self) -> Any:
        """Each matrix of a stack, transposed."""
        return self.swapaxes(-2, -1)

    def transpose(self, *axes: Any) -> Any:
        return self._with_axes_moved(transposed(upright(self), axes))

    def swapaxes(self, axis1: int, axis2: int) -> Any:
        return self._with_axes_moved(swapped(upright(self), axis1, axis2))

    def _with_axes_moved(self, node: Node) -> Any:
        """A SymPy column or row stays one, however its transpose is spelt."""
        if not (self.is_column or self.is_row):
            return wrap(node)
        return self if node is upright(self) else self.T

    def reshape(self, *lengths: Any, order: str = "C") -> Any:
        if order != "C":
            raise ModelError(
                "`reshape` reads entries in C's order", "for Fortran's, write `x.T.reshape(shape[::-1]).T`"
            )
        return wrap(reshaped(self.node, lengths))

    def ravel(self, *axes: Any, **options: Any) -> Any:
        if axes or options:
            raise ModelError(
                f"`ravel` and `flatten` merge all axes of the shape {show(self.node.shape)}, and take no arguments",
                "a value has no batch axis to keep; to keep one of its own, write `x.reshape(x.shape[0], -1)`",
            )
        return self.reshape(-1)

    flatten = ravel

    def squeeze(self, axis: Any = None) -> Any:
        return wrap(squeezed(self.node, axis))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(int(length) if length.is_Integer else length for length in upright(self).shape)

    @property
    def __array_interface__(self) -> NoReturn:
        error = ModelError if self.node.rank else UnknownAttribute
        raise error(
            "a NumPy array cannot hold a model's vector or matrix",
            "use a list, `[x, y]`, and functions from `sg`, such as `sg.sum`",
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        known: dict[str, Callable[..., Node]] = ELEMENTWISE | {op.numpy: op for op in ELEMENTWISE.values()}
        op = {**known, **_OTHER_UFUNCS}.get(ufunc.__name__)
        if ufunc in _JOINS and method == "__call__" and not keywords:
            return wrap(_JOINS[ufunc](*map(as_condition, operands)))
        if op is None or method != "__call__" or keywords or ufunc.__name__.startswith(("logical", "heaviside")):
            return self.__array_function__(ufunc)
        if op is matmul:
            return _matrix_product(*operands)
        return entry_by_entry(lambda *things: _result(op(*map(as_node, things)), *things))(*operands)

    def __array_function__(self, function: Any, types: Any = (), arguments: Any = (), keywords: Any = None) -> Any:
        if function is np.clip and len(arguments) <= 3 and keywords.keys() <= {"a", "a_min", "a_max", "min", "max"}:
            return _numpys_clip(*arguments, **keywords)
        raise ModelError(
            f"`{function.__name__}` from numpy or scipy cannot take a model value",
            FIXES.get(function.__name__, LISTED),
        )


#: What `&` and `|` call when a NumPy mask is on their left.
_JOINS: dict[np.ufunc, Callable[..., Node]] = {
    np.bitwise_and: elementwise.logical_and,
    np.bitwise_or: elementwise.logical_or,
}
_OTHER_UFUNCS: dict[str, Callable[..., Node]] = {
    "matmul": matmul,
    "psi": ELEMENTWISE["digamma"],
    "betaln": functions.logbeta,
    "xlogy": functions.xlogy,
}


def _numpys_clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    bounds = (a_min if min is None else min, a_max if max is None else max)
    return _result(functions.clip(as_node(a), *(None if x is None else as_node(x) for x in bounds)), a, *bounds)


class ArrayStandIn(StandIn, _Array):
    """What `sympify` and `subs` make of a vector or matrix."""


@waits
def _matrix_product(a: Any, b: Any) -> Value:
    right = as_node(b)
    # A column on the left is a matrix only if the other side has one row.
    left = as_matrix(a) if right.shape[-2:][:1] == (1,) else as_node(a)
    return like_a_column(Value(matmul(left, right)), a if is_row(a) and right.rank == 2 else b)


def _operator(op: Callable[[Node, Node], Node], python: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], ...]:
    applied = entry_by_entry(lambda a, b: _result(op(as_node(a), as_node(b)), a, b))
    is_a_relation = isinstance(op, elementwise.Logical)

    def apply(a: Any, b: Any) -> Any:
        if _is_left_to_sympy(a, b) or _is_left_to_sympy(b, a) or (is_a_relation and variables_in((a, b))):
            return python(*(x._sympy_() if isinstance(x, Value) else x for x in (a, b)))
        return checked(a, b)

    @waits
    def checked(a: Any, b: Any) -> Any:
        if any(isinstance(x, sympy.MatrixBase) for x in (a, b)):
            left, right = as_node(a), as_node(b)
            is_alike = left.shape == right.shape or as_matrix(a).shape == as_matrix(b).shape
            if left.rank and right.rank and (op is elementwise.multiply or not is_alike):
                raise ModelError(
                    "a SymPy matrix does not broadcast and its `*` is a matrix product, unlike a model value's",
                    "write `@` for a matrix product, and a list or a NumPy array in place of the SymPy matrix",
                )
        return applied(a, b)

    return apply, lambda b, a: apply(a, b)


def entry_by_entry(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function that broadcasts its arguments take SymPy's columns, and wait for SymPy's symbols."""

    @functools.wraps(function)
    def call(*things: Any, **options: Any) -> Any:
        things, columns = with_columns_placed(things)
        return like_a_column(function(*things, **options), *columns)

    return waits(call)


class Value(_Array):
    """A scalar, vector or matrix of a model, for one example at one step."""

    def __init__(self, node: Node) -> None:
        count_in_body(node)
        self.__dict__.update(node=node)

    __add__, __radd__ = _operator(elementwise.add, operator.add)
    __sub__, __rsub__ = _operator(elementwise.subtract, operator.sub)
    __mul__, __rmul__ = _operator(elementwise.multiply, operator.mul)
    __truediv__, __rtruediv__ = _operator(elementwise.divide, operator.truediv)
    __pow__, __rpow__ = _operator(elementwise.power, operator.pow)
    __floordiv__, __rfloordiv__ = _operator(floor_divide, operator.floordiv)
    __mod__, __rmod__ = _operator(remainder, operator.mod)
    __lt__ = _operator(elementwise.less, sympy.Lt)[0]
    __le__ = _operator(elementwise.less_equal, sympy.Le)[0]
    __gt__ = _operator(elementwise.greater, sympy.Gt)[0]
    __ge__ = _operator(elementwise.greater_equal, sympy.Ge)[0]
    __eq__ = _operator(elementwise.equal, sympy.Eq)[0]
    __ne__ = _operator(elementwise.not_equal, sympy.Ne)[0]
    __hash__ = object.__hash__
    __bool__ = no_truth
    __xor__ = __rxor__ = no_caret
    __float__ = __int__ = __complex__ = __round__ = no_number
    __index__ = refusal(
        "a model value is not a Python int, so it can index only another model value, and cannot count a loop",
        "make a list or an array a model value first, as in `sg.concat(table)[i]`",
        WrongType,
    )
    __and__ = __rand__ = __or__ = __ror__ = __invert__ = refusal(
        "`&`, `|` and `~` join conditions, and this is a number",
        "put each comparison in parentheses: `(a > 0) & (b > 0)`",
    )
    __setitem__ = refusal("a model value cannot be changed in place", "build it with `sg.concat` or `sg.where`")
    diff = no_diff

    def __neg__(self) -> Value:
        return like_a_column(_result(elementwise.negative(as_node(self)), self), self)

    def __divmod__(self, other: Any) -> tuple[Value, Value]:
        return self // other, self % other

    def __pos__(self) -> Value:
        return like_a_column(_result(as_node(self), self), self)

    def __abs__(self) -> Value:
        return like_a_column(_result(elementwise.absolute(as_node(self)), self), self)

    def __len__(self) -> NoReturn:
        raise WrongType("`len` cannot take a model value, whose length may not be known yet", "use `.shape[0]`")

    def __getattr__(self, name: str) -> Any:
        attributes = (
            "a value has `.shape`, `.T`, `.transpose` and `.reshape`, and a state also `.init`, `.next` and `.final`"
        )
        is_lag = name in ("next", "final") and self.node.level.clock
        raise UnknownAttribute(
            f"this value has no attribute `{name}`",
            LAST if is_lag else FIXES.get(name, f"{attributes}; functions are in `sg`"),
        )

    def __setattr__(self, name: str, value: Any) -> None:
        raise ModelError(f"`.{name}` cannot be set on this value", "only a `sg.state` takes `.init` and `.next`")

    def __repr__(self) -> str:
        return f"<model value of shape {show(self.node.shape)}>"

    def _sympy_(self) -> StandIn:
        return StandIn.of(self.node, like=self)


class Condition(Value):
    """Entries that are true or false. As numbers they are 1 or 0."""

    def __and__(self, other: Any) -> Any:
        return other & self if isinstance(other, np.ndarray) else sympy.And(self, other)

    def __or__(self, other: Any) -> Any:
        return other | self if isinstance(other, np.ndarray) else sympy.Or(self, other)

    def __invert__(self) -> Any:
        return sympy.Not(self)

    __rand__, __ror__ = __and__, __or__
    __xor__ = __rxor__ = refusal("`^` does not join conditions here", "write `p != q` for exactly one of the two")


class SympyResult(Value):
    """What a SymPy function gives, until it is named. With SymPy's own symbols it makes a SymPy expression."""

    def __getattr__(self, name: str) -> Any:
        is_a_rewrite = name in ("doit", "evalf", "expand", "factor", "simplify", "subs")
        return getattr(self._sympy_(), name) if is_a_rewrite else super().__getattr__(name)


class SympyScalar(SympyResult):
    """A SymPy matrix that it scales is still one, so that `exp(a) * A * B` is a matrix product, as in SymPy."""

    __iter__ = None  # type: ignore[assignment]  # SymPy's arrays refuse to be scaled by what has one.


def wrap(node: Node) -> Any:
    return Condition(node) if is_condition(node) else Value(node)


def sympy_result(node: Node) -> Any:
    return Condition(node) if is_condition(node) else SympyResult(node) if node.rank else SympyScalar(node)


def _result(node: Node, *operands: Any) -> Any:
    are_sympys = {isinstance(operand, SympyResult) for operand in operands if isinstance(operand, Value)}
    return sympy_result(node) if are_sympys == {True} else wrap(node)


def is_symbolic(thing: object) -> bool:
    """Whether it holds what only SymPy can compute with, such as a symbol that `subs` or `Sum` will yet replace."""
    if not isinstance(thing, sympy.Basic) or isinstance(thing, StandIn):
        return False
    has_variables = not all(isinstance(symbol, OpenLength | StandIn) for symbol in thing.free_symbols)
    return has_variables or thing.has(sympy.I, sympy.zoo, AppliedUndef, sympy.MatrixExpr)


def _is_left_to_sympy(value: object, other: object) -> bool:
    scales_a_matrix = isinstance(value, SympyScalar) and isinstance(other, sympy.MatrixBase | sympy.NDimArray)
    return scales_a_matrix or (isinstance(value, SympyResult) and is_symbolic(other))


def holds_stand_ins(thing: object) -> bool:
    """Or calls that are pending. A program that has made neither is spared the search."""
    has_any = bool(StandIn.indexes or Pending.__subclasses__())
    return has_any and isinstance(thing, sympy.Basic | sympy.MatrixBase) and thing.has(StandIn, Pending)


def as_value(thing: Any) -> Any:
    is_plain = isinstance(thing, Value) and not isinstance(thing, SympyResult)
    return thing if is_plain else like_a_column(wrap(converted(thing)), thing)


def with_columns_placed(things: tuple[Any, ...]) -> tuple[tuple[Any, ...], list[Any]]:
    """Operands that meet entry by entry, with their columns upright if one is a matrix.

    Also the columns, if they meet only scalars and one another, so that the result is one too. Or else the rows.
    """
    if not (columns := list(filter(is_column, things))):
        return things, list(filter(is_row, things))
    rank = max((converted(x).rank for x in things if x is not None and not is_column(x)), default=0)
    placed = tuple(wrap(upright(x)) if is_column(x) else x for x in things) if rank > 1 else things
    return placed, [] if rank else columns
