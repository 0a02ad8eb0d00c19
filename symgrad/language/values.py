"""The objects that a model's body computes with, and their conversion to and from SymPy."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import sympy
from sympy.logic.boolalg import BooleanAtom

from . import elementwise
from .arrays import stack, transpose
from .elementwise import ELEMENTWISE, from_sympy, is_condition
from .errors import ModelError, UnknownAttribute, WrongType, frames, module_of
from .graph import TABLE, Level, Node, constant
from .indexing import indexed
from .products import matmul
from .shapes import as_shape, show
from .spellings import FIXES, LAG

_GO_BETWEENS = (__name__, ModelError.__module__)


def _caller() -> str:
    """The module whose code is handling a value."""
    return next(module for module in map(module_of, frames()) if module not in _GO_BETWEENS)


def _refusal(rule: str, fix: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise ModelError(rule, fix)

    return refuse


_no_truth = _refusal(
    "a model value has no truth value, so `if`, `and`, `or`, `not`, `max`, `min` and `a < x < b` cannot read it",
    "use `sg.where`, join conditions with `&`, `|` and `~`, and use `sg.Max`, `sg.Min` or `sg.max`",
)
_no_caret = _refusal("`^` is not a power in Python", "write `**`")
_no_diff = _refusal(
    "`sympy.diff` cannot see through a model's named lines", "use `sg.grad(scalar, x)`, or let `gradient` derive it"
)
_no_number = _refusal(
    "a model value is not a Python number, so `math` functions, `float` and `int` cannot take it",
    "use the function of the same name from `sg` or SymPy, such as `sg.exp`",
)
met_an_array = _refusal(
    "an array met a SymPy function of a vector or matrix, and took that for one number",
    "name the function's result first, or use the function from `sg`, such as `sg.exp`",
)


class StandIn(sympy.Dummy):
    """What SymPy sees of a model value: an opaque real symbol."""

    node: Node

    @classmethod
    def of(cls, node: Node) -> Any:
        symbol = cls("value", real=True)
        symbol.node = node
        return symbol

    _diff_wrt = property(_no_diff)


def _as_a_number(name: str) -> Callable[..., Any]:
    """An operator of a condition. SymPy's would drop its shape and time, so only SymPy's own code gets that."""

    def operator(condition: Condition, *others: Any) -> Any:
        if _caller().startswith("sympy."):
            return getattr(StandIn, name)(condition, *others)
        return getattr(Value(as_node(condition)), name)(*others)

    return operator


class _MeetsNumPy:
    """Without these, NumPy would take a vector for one number."""

    node: Node

    @property
    def __array_interface__(self) -> NoReturn:
        refusal = ModelError if self.node.rank else UnknownAttribute
        raise refusal(
            "a NumPy array cannot hold a model's vector or matrix",
            "use a list, `[x, y]`, and functions from `sg`, such as `sg.sum`",
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        known: dict[str, Callable[..., Node]] = {op.numpy: op for op in ELEMENTWISE.values()}
        op = {**known, "matmul": matmul}.get(ufunc.__name__)
        if op is None or method != "__call__" or keywords or ufunc.__name__.startswith(("logical", "heaviside")):
            self.__array_function__(ufunc)
        return wrap(op(*map(as_node, operands)))

    def __array_function__(self, function: Any, *arguments: Any) -> NoReturn:
        raise ModelError(
            f"`{function.__name__}` from numpy or scipy cannot take a model value",
            FIXES.get(function.__name__, "write it with the operations that docs/language.md lists"),
        )


class Condition(StandIn, _MeetsNumPy):
    """A comparison of model values. It is a SymPy symbol because `Piecewise` accepts nothing else."""

    _iterable = False
    __bool__ = _no_truth
    __add__, __radd__, __sub__, __rsub__ = map(_as_a_number, ("__add__", "__radd__", "__sub__", "__rsub__"))
    __mul__, __rmul__, __pow__, __rpow__ = map(_as_a_number, ("__mul__", "__rmul__", "__pow__", "__rpow__"))
    __truediv__, __rtruediv__, __neg__ = map(_as_a_number, ("__truediv__", "__rtruediv__", "__neg__"))

    def __getitem__(self, key: Any) -> Any:
        return wrap(indexed(self.node, key, as_node))

    @property
    def T(self) -> Any:
        return wrap(transpose(self.node))


def _operator(op: Callable[[Node, Node], Node]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def apply(a: Any, b: Any) -> Any:
        left, right = as_node(a), as_node(b)
        differs_in_sympy = op is elementwise.multiply or (op is not matmul and left.shape != right.shape)
        if differs_in_sympy and left.rank and right.rank and any(isinstance(x, sympy.MatrixBase) for x in (a, b)):
            raise ModelError(
                "a SymPy matrix does not broadcast and its `*` is a matrix product, unlike a model value's",
                "write `@` for a matrix product, and a list or a NumPy array in place of the SymPy matrix",
            )
        return wrap(op(left, right))

    return apply, lambda b, a: apply(a, b)


class Value(_MeetsNumPy):
    """A scalar, vector or matrix of a model, for one example at one step."""

    # Together these make SymPy leave its operators to this class, and not iterate over it.
    _op_priority = 100.0
    _iterable = False

    def __init__(self, node: Node) -> None:
        self.__dict__.update(node=node, _stand_in=None)

    node: Node
    _stand_in: StandIn | None

    __add__, __radd__ = _operator(elementwise.add)
    __sub__, __rsub__ = _operator(elementwise.subtract)
    __mul__, __rmul__ = _operator(elementwise.multiply)
    __truediv__, __rtruediv__ = _operator(elementwise.divide)
    __pow__, __rpow__ = _operator(elementwise.power)
    __matmul__, __rmatmul__ = _operator(matmul)
    __lt__, __gt__ = _operator(elementwise.less)[0], _operator(elementwise.greater)[0]
    __le__, __ge__ = _operator(elementwise.less_equal)[0], _operator(elementwise.greater_equal)[0]
    __eq__, __ne__ = _operator(elementwise.equal)[0], _operator(elementwise.not_equal)[0]
    __hash__ = object.__hash__
    __bool__ = _no_truth
    __xor__ = __rxor__ = _no_caret
    __float__ = __int__ = __index__ = __complex__ = __round__ = _no_number
    __and__ = __rand__ = __or__ = __ror__ = __invert__ = _refusal(
        "`&`, `|` and `~` join conditions, and this is a number",
        "put each comparison in parentheses: `(a > 0) & (b > 0)`",
    )
    __mod__ = __rmod__ = __floordiv__ = __rfloordiv__ = _refusal(
        "`%` and `//` are not in the table of operations",
        "pass the result in as a series, with `index=` if it is whole",
    )
    __setitem__ = _refusal("a model value cannot be changed in place", "build it with `sg.concat` or `sg.where`")
    diff = _no_diff

    def __neg__(self) -> Value:
        return Value(elementwise.negative(self.node))

    def __pos__(self) -> Value:
        return Value(self.node)

    def __abs__(self) -> Value:
        return Value(elementwise.absolute(self.node))

    def __getitem__(self, key: Any) -> Value:
        return Value(indexed(self.node, key, as_node))

    def __len__(self) -> NoReturn:
        raise WrongType("`len` cannot take a model value, whose length may not be known yet", "use `.shape[0]`")

    def __iter__(self) -> Iterator[Value]:
        if not self.node.rank or not self.node.shape[0].is_Integer:
            raise ModelError(
                f"Python cannot loop over a value of shape {show(self.node.shape)}",
                "use `sg.sum`, `sg.max` or `sg.split` in place of `sum`, `max` or unpacking",
            )
        return (self[position] for position in range(self.node.shape[0]))

    @property
    def T(self) -> Value:
        return Value(transpose(self.node))

    @property
    def shape(self) -> tuple[Any, ...]:
        if _caller().startswith("sympy.matrices"):
            # `sympy.diag` takes whatever has a shape for one of its own matrices.
            refusal = ModelError if self.node.rank else UnknownAttribute
            raise refusal("a SymPy matrix can hold only scalar values", "use `sg.diag`, `sg.concat` or a list")
        return tuple(int(length) if length.is_Integer else length for length in self.node.shape)

    def __getattr__(self, name: str) -> Any:
        attributes = "a value has `.T` and `.shape`, and a state also `.init`, `.next` and `.final`"
        is_lag = name in ("next", "final") and self.node.level is Level.STEP
        raise UnknownAttribute(
            f"this value has no attribute `{name}`",
            LAG if is_lag else FIXES.get(name, f"{attributes}; functions are in `sg`"),
        )

    def __setattr__(self, name: str, value: Any) -> None:
        raise ModelError(f"`.{name}` cannot be set on this value", "only a `sg.state` takes `.init` and `.next`")

    def __repr__(self) -> str:
        return f"<model value of shape {show(self.node.shape)}>"

    def _sympy_(self) -> StandIn:
        if self._stand_in is None:
            self.__dict__["_stand_in"] = StandIn.of(self.node)
        return self.__dict__["_stand_in"]


def wrap(node: Node) -> Any:
    return Condition.of(node) if is_condition(node) else Value(node)


def holds_model_values(thing: object) -> bool:
    return isinstance(thing, Value) or (isinstance(thing, sympy.Basic) and thing.has(StandIn))


def as_node(thing: Any) -> Node:
    """Anything that can stand in an equation, as a number. A condition counts as 1 or 0."""
    node = _converted(thing)
    return elementwise.where(node, 1, 0) if is_condition(node) else node


def as_condition(thing: Any) -> Node:
    node = _converted(thing)
    if not is_condition(node):
        raise ModelError("a condition is needed here, and this is a number", "compare it: `x > 0` or `Ne(x, 0)`")
    return node


def as_value(thing: Any) -> Any:
    return thing if isinstance(thing, Value | Condition) else wrap(_converted(thing))


def hidden_rank(thing: object) -> int:
    """The highest rank that a SymPy expression hides in this, or 0."""
    if isinstance(thing, sympy.MatrixBase | sympy.NDimArray):
        return hidden_rank(thing.tolist())
    if isinstance(thing, sympy.Basic):
        return max((symbol.node.rank for symbol in thing.atoms(StandIn)), default=0)
    if isinstance(thing, np.ndarray):
        return hidden_rank(thing.tolist()) if thing.dtype == object else 0
    if isinstance(thing, list | tuple):
        return max(map(hidden_rank, thing), default=0)
    return 0


def check_entries(thing: object) -> None:
    """NumPy and SymPy take a SymPy function's result for a scalar, and put all of it into each entry of an array."""
    if isinstance(thing, np.ndarray | sympy.MatrixBase | sympy.NDimArray) and hidden_rank(thing):
        met_an_array()


def _converted(thing: Any) -> Node:
    if isinstance(thing, Value | StandIn):
        return thing.node
    if isinstance(thing, bool | np.bool_ | BooleanAtom):
        raise ModelError(
            f"this condition is already the constant {thing}: Python or SymPy decided it before symgrad saw it",
            "write `Eq(a, b)` or `Ne(a, b)` in place of `==` or `!=`, and use Python's `if` for a true constant",
        )
    check_entries(thing)
    if isinstance(thing, sympy.MatrixBase | sympy.NDimArray):
        return _array(thing.tolist())
    if isinstance(thing, sympy.Basic):
        return _from_expression(thing)
    if isinstance(thing, numbers.Real):
        return constant(thing if isinstance(thing, numbers.Rational) else float(thing))
    if isinstance(thing, list | tuple | range | np.ndarray):
        return _array(thing.tolist() if isinstance(thing, np.ndarray) else thing)
    fix = "use model values, real numbers, lists or arrays"
    if callable(thing):
        fix = "call it, as in `w = sg.param()`; and write the loss as a line, `loss = …`, not as a method"
    raise ModelError(f"a {type(thing).__name__} cannot stand in an equation", fix)


def _from_expression(expression: sympy.Basic) -> Node:
    """Conditions inside it stay conditions where SymPy tests them, and become 1 or 0 where it computes with them."""
    numeric: dict[Any, Any] = {}

    def with_numbers(e: sympy.Basic) -> sympy.Basic:
        tests = isinstance(e, sympy.logic.boolalg.BooleanFunction)
        parts = [
            numeric.setdefault(part, StandIn.of(as_node(part)))
            if isinstance(part, Condition) and not tests and not (position and isinstance(e, sympy.Tuple))
            else with_numbers(part)
            for position, part in enumerate(e.args)
        ]
        return e.func(*parts) if any(new is not old for new, old in zip(parts, e.args, strict=True)) else e

    if expression.has(Condition):
        expression = with_numbers(expression)
    for test in expression.atoms(sympy.logic.boolalg.BooleanFunction, sympy.Piecewise):
        for operand in [pair.cond for pair in test.args] if isinstance(test, sympy.Piecewise) else test.args:
            if isinstance(operand, StandIn):
                as_condition(operand)
    for call in sorted(expression.atoms(sympy.Function), key=sympy.default_sort_key):
        if (name := call.func.__name__) in FIXES and call.has(StandIn):
            raise ModelError(f"{name} is not in symgrad's table of operations", FIXES[name])
    if expression.has(sympy.Xor):
        _no_caret()
    return from_sympy(expression, {symbol: symbol.node for symbol in expression.atoms(StandIn)})


def _array(entries: Any) -> Node:
    if not isinstance(entries, list | tuple | range):
        return as_node(entries)
    rows: list[Any] = [row.tolist() if isinstance(row, np.ndarray) else row for row in entries]
    nested = all(isinstance(row, list | tuple) and len(row) == len(rows[0]) for row in rows)
    flat = [number for row in rows for number in row] if nested else rows
    if all(isinstance(number, numbers.Real) for number in flat):
        shape = as_shape([len(rows), len(rows[0])] if nested and rows else [len(rows)])
        return TABLE.build([], (shape, tuple(map(float, flat))))
    parts = [as_node(row) for row in rows]
    if len({part.shape for part in parts}) > 1:
        raise ModelError(
            f"the entries of a list need one shape, and these have {', '.join(show(part.shape) for part in parts)}",
            "use `sg.concat` to join scalars and vectors",
        )
    return stack(parts)
