"""The functions that a model calls as `sg.<name>`, or by their names in SymPy."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable
from typing import Any

import sympy
from sympy.core.function import AppliedUndef

from ..errors import ModelError, checks_arguments
from ..ir import Node, constant, constant_value
from ..ir.lengths import Quotient, as_length
from ..ir.operations import (
    arrays,
    elementwise,
    functions,
    gradient_node,
    linalg,
    matrices,
    matrix_exponential,
    products,
    stationary,
    timeline,
)
from ..ir.shapes import is_size, show
from ..ir.translation import BY_HEAD, from_sympy
from ..spellings import FIXES
from .algorithms import run_algorithms_on_symbols
from .axes import is_int
from .columns import like_a_column
from .conversion import as_condition, as_matrix, as_node
from .dispatch import hand_over
from .lengths import as_lengths, shape_given
from .matrices import let_matrices_hold_scalars
from .pending import waits
from .summaries import SUMMARIES
from .sums import write_out_sums
from .values import Value, as_value, entry_by_entry, wrap


def public_value(name: str, node: Node) -> Value:
    vars(value := Value(node))["__doc__"] = SUMMARIES[name]
    return value


time = public_value("time", timeline.TIME)
steps = public_value("steps", timeline.STEP_COUNT)
dt = public_value("dt", timeline.DT)
oo = sympy.oo


def named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = SUMMARIES.get(name)
    return checks_arguments(function)


def _lifted(name: str, build: Callable[..., Node], arity: int = 1) -> Callable[..., Any]:
    def unary(x: Any, /) -> Any:
        return wrap(build(as_node(x)))

    def binary(x: Any, y: Any, /) -> Any:
        return wrap(build(as_node(x), as_node(y)))

    return named(name, entry_by_entry(unary if arity == 1 else binary))


def _elementwise(op: elementwise.Elementwise) -> Callable[..., Any]:
    return _lifted(op.name, op, len(op.arguments))


exp, log, sqrt = map(_elementwise, (elementwise.exp, elementwise.log, elementwise.sqrt))
sin, cos, tan = map(_elementwise, (elementwise.sin, elementwise.cos, elementwise.tan))
sinh, cosh, tanh = map(_elementwise, (elementwise.sinh, elementwise.cosh, elementwise.tanh))
asin, acos, atan = map(_elementwise, (elementwise.asin, elementwise.acos, elementwise.atan))
atan2 = named("atan2", entry_by_entry(lambda y, x, /: wrap(elementwise.atan2(as_node(y), as_node(x)))))
erf, erfc, loggamma = map(_elementwise, (elementwise.erf, elementwise.erfc, elementwise.loggamma))
log1p, expm1, digamma = map(_elementwise, (elementwise.log1p, elementwise.expm1, elementwise.digamma))
asinh, acosh, atanh, erfinv = map(_elementwise, (functions.asinh, functions.acosh, functions.atanh, functions.erfinv))
logaddexp, logbeta = map(_elementwise, (functions.logaddexp, functions.logbeta))
floor, ceil, xlogy = _elementwise(functions.floor), _elementwise(functions.ceil), _lifted("xlogy", functions.xlogy, 2)
sigmoid, softplus, relu = map(_elementwise, (elementwise.sigmoid, elementwise.softplus, elementwise.relu))
sign, isnan, stop_gradient = map(_elementwise, (elementwise.sign, elementwise.isnan, elementwise.stop_gradient))
Abs = _lifted("Abs", elementwise.absolute)
Eq, Ne = _lifted("Eq", elementwise.equal, 2), _lifted("Ne", elementwise.not_equal, 2)

outer = _lifted("outer", products.outer, 2)
solve = named("solve", waits(lambda x, y, /: like_a_column(Value(linalg.solve(as_matrix(x), as_node(y))), y)))
cholesky = named("cholesky", waits(lambda x, /: Value(linalg.cholesky(as_matrix(x)))))
logdet = named("logdet", waits(lambda x, /: Value(linalg.logdet(as_matrix(x)))))
inv = named("inv", waits(lambda x, /: Value(linalg.inv(as_matrix(x)))))
expm = named("expm", waits(lambda x, /: Value(matrix_exponential.expm(as_matrix(x)))))
first, max_over_time = _lifted("first", timeline.first), _lifted("max_over_time", timeline.peak)
sum_over_time = _lifted("sum_over_time", timeline.sum_over_time)


@checks_arguments
def mean_over_time(x: Any) -> Value:
    """The mean over this example's steps, and 0 if it has none."""
    return sum_over_time(x) / Max(Value(timeline.step_count(timeline.level_of_steps(as_node(x)).clock)), 1)


def _chosen_among(name: str, op: elementwise.Elementwise, operands: tuple[Any, ...]) -> Value:
    nodes = list(map(as_node, operands))
    if not nodes:
        raise ModelError(f"`sg.{name}` needs something to choose from", "give it one value or more")
    if len(nodes) == 1 and nodes[0].rank:
        rule = f"`{name}` compares its arguments entry by entry, and would give this one back as it is"
        raise ModelError(rule, FIXES[name.lower()])
    return Value(functools.reduce(op, nodes))


@checks_arguments
@entry_by_entry
def Max(*operands: Any) -> Value:
    """The largest operand, entry by entry. A tie gives each side half of the slope."""
    return _chosen_among("Max", elementwise.maximum, operands)


@checks_arguments
@entry_by_entry
def Min(*operands: Any) -> Value:
    """The smallest operand, entry by entry. A tie gives each side half of the slope."""
    return _chosen_among("Min", elementwise.minimum, operands)


@checks_arguments
@entry_by_entry
def clip(x: Any, min: Any = None, max: Any = None) -> Value:
    """`Min(Max(x, min), max)`. A bound of None is left out."""
    return Value(functions.clip(as_node(x), *(None if bound is None else as_node(bound) for bound in (min, max))))


@checks_arguments
@entry_by_entry
def Heaviside(x: Any, at_zero: Any = sympy.S.Half) -> Value:
    """0 below zero and 1 above it."""
    node, tie = as_node(x), as_node(at_zero)
    step = elementwise.heaviside(node)
    return Value(step if tie is constant(sympy.S.Half) else elementwise.where(elementwise.equal(node, 0), tie, step))


@checks_arguments
@entry_by_entry
def where(condition: Any, chosen: Any, otherwise: Any) -> Value:
    """Entry by entry. What is discarded adds exactly 0 to the gradient, even if it is NaN."""
    return Value(elementwise.where(as_condition(_as_decided(condition)), as_node(chosen), as_node(otherwise)))


@checks_arguments
def Piecewise(*branches: tuple[Any, Any]) -> Value:
    """The value of the first (value, condition) whose condition holds, and NaN if none does."""
    if not branches or not all(isinstance(branch, tuple | list) and len(branch) == 2 for branch in branches):
        raise ModelError("`sg.Piecewise` takes pairs", "write `sg.Piecewise((value, condition), …, (value, True))`")
    *earlier, (value, condition) = branches
    result = (
        Value(as_node(value)) if condition is True or condition is sympy.true else where(condition, value, sympy.nan)
    )
    for value, condition in reversed(earlier):
        result = where(condition, value, result)
    return result


@checks_arguments
def diag(x: Any) -> Value:
    """A vector as a diagonal matrix, or the diagonal of a square matrix or of each in a stack."""
    node = as_node(x)
    if node.rank != 1:
        matrices.require_square("diag", node)
    return Value(matrices.diag(node))


@checks_arguments
def tril(x: Any, k: int = 0) -> Value:
    """A matrix, or each in a stack, with zeros above its k-th diagonal."""
    node = as_matrix(x)
    if node.rank < 2:
        raise ModelError(f"`sg.tril` needs a matrix, and the shape is {show(node.shape)}", "give it a matrix")
    if not (isinstance(k := as_lengths(k), numbers.Integral) or is_size(k)):
        raise ModelError(f"`sg.tril` takes the number of a diagonal, not {k!r}", "give an int")
    return Value(matrices.tril(node, k))


@checks_arguments
def zeros(*shape: Any) -> Value:
    """An array of zeros, whose lengths are ints or sizes."""
    return Value(arrays.zeros(shape_given(shape)))


@checks_arguments
def ones(*shape: Any) -> Value:
    """An array of ones, whose lengths are ints or sizes."""
    return Value(arrays.broadcast(constant(1), shape_given(shape)))


@checks_arguments
def eye(rows: Any, columns: Any = None, k: Any = 0) -> Value:
    """Ones on the k-th diagonal, and zeros elsewhere."""
    if not is_size(k := as_lengths(k)):
        raise ModelError(f"`sg.eye` takes the number of a diagonal, not {k!r}", "give an int")
    row, column = matrices.positions(shape_given([rows, rows if columns is None else columns]))
    return Value(elementwise.where(elementwise.equal(row if k == 0 else elementwise.add(row, k), column), 1, 0))


@checks_arguments
def arange(start: Any, stop: Any = None, step: Any = 1) -> Value:
    """The integers from `start` to before `stop`. One argument is the stop, and the start is then 0."""
    start, stop = as_lengths((0, start) if stop is None else (start, stop))
    if not (is_size(start) and is_size(stop) and is_int(step) and step):
        raise ModelError(
            f"`sg.arange` takes ints or sizes as its ends and a nonzero int as its step, not {(start, stop, step)}",
            "for other numbers, write `start + step * sg.arange(length)`",
        )
    if (distance := as_length(stop - start if step > 0 else start - stop)).is_nonpositive:
        raise ModelError(f"`sg.arange{start, stop, step}` has no entries", "no axis can be empty")
    counted = Value(arrays.arange(as_length(Quotient(distance + abs(step) - 1, abs(step)))))
    spaced = counted if step == 1 else step * counted
    return spaced if start == 0 else spaced + start


@checks_arguments
def grad(scalar: Any, x: Any) -> Value:
    """The gradient of `scalar` for `x`, at one step: the states, and all that `x` is made from, are held fixed."""
    node = as_node(scalar)
    if node.shape:
        raise ModelError(
            f"`sg.grad` differentiates a scalar, and the shape is {show(node.shape)}",
            "reduce it with `sg.sum`, or use `sg.jacobian`",
        )
    return Value(gradient_node(node, as_node(x)))


@checks_arguments
def jacobian(value: Any, x: Any) -> Value:
    """The slope of each entry of `value` for each entry of `x`, with the axes of `value` and then those of `x`.

    It is taken at one step, as `sg.grad` is: the states, and all that `x` is made from, are held fixed.
    """
    return Value(gradient_node(as_node(value), as_node(x), "`sg.jacobian`"))


@checks_arguments
@waits
def lyapunov(A: Any, Q: Any) -> Value:
    """The P with P = A P Aᵀ + Q: the stationary covariance of a state x that moves to A x plus noise of covariance Q.

    Stacks of matrices broadcast. P is NaN unless all eigenvalues of A are inside the unit circle, and far enough from
    it for the dtype to give P.
    """
    return Value(stationary.lyapunov(as_matrix(A), as_matrix(Q)))


def _transposed(x: Any) -> Any:
    return as_value(x).T


def _power(base: Any, exponent: Any) -> Any:
    if base is sympy.E:
        return exp(exponent)
    return sqrt(base) if exponent is sympy.S.Half else as_value(base) ** exponent


def _logarithm(x: Any, base: Any = None) -> Any:
    return log(x) if base is None else log(x) / log(base)


def _polygamma(order: Any, x: Any) -> Any:
    if (known := constant_value(as_node(order))) is None:
        raise ModelError("the order of `polygamma` must be a constant", "give 0, 1 or 2")
    return Value(from_sympy(sympy.polygamma(known, elementwise.x), {elementwise.x: as_node(x)}))


def _folded(python: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda first, *others: functools.reduce(python, others, +as_value(first))


def _joined(op: elementwise.Logical, neutral: bool) -> Callable[..., Any]:
    """A chain may start from the constant that changes nothing, as a sum does from 0."""

    join = entry_by_entry(lambda *conditions: wrap(functools.reduce(op, map(as_condition, conditions))))
    return lambda *parts: join(*(_as_decided(part) for part in parts if part is not neutral))


def _as_decided(condition: Any) -> Any:
    """SymPy decides `N > 0` for a size, and rightly. It is Python's constants that may be a slip for `Eq`."""
    if condition is sympy.true or condition is sympy.false:
        return wrap(elementwise.equal(int(bool(condition)), 1))
    return condition


def _sympys_piecewise(*branches: Any) -> Value:
    pairs = [tuple(branch) if isinstance(branch, sympy.Tuple | list) else branch for branch in branches]
    for position, pair in enumerate(pairs):
        if isinstance(pair, tuple) and len(pair) == 2:
            holds = pair[1] is True or pair[1] is sympy.true
            if not (holds and position == len(pairs) - 1):
                pairs[position] = pair[0], _as_decided(sympy.true if holds else pair[1])
    return Piecewise(*pairs)


hand_over(
    {
        **{head: _elementwise(op) for head, op in BY_HEAD.items() if not issubclass(head, AppliedUndef)},
        sympy.Add: _folded(operator.add),
        sympy.Mul: _folded(operator.mul),
        sympy.Pow: _power,
        sympy.log: _logarithm,
        sympy.polygamma: _polygamma,
        sympy.Max: Max,
        sympy.Min: Min,
        sympy.Heaviside: Heaviside,
        sympy.Piecewise: _sympys_piecewise,
        sympy.And: _joined(elementwise.logical_and, True),
        sympy.Or: _joined(elementwise.logical_or, False),
        sympy.Not: entry_by_entry(lambda condition: wrap(elementwise.logical_not(as_condition(condition)))),
        sympy.transpose: _transposed,
        sympy.adjoint: _transposed,
    }
)
let_matrices_hold_scalars()
run_algorithms_on_symbols()
write_out_sums()
