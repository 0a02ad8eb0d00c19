"""Draws and Wiener increments. They are nodes until an estimator replaces them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..errors import ModelError, checks_arguments
from ..ir import Leaf, Level, Node, Role
from ..ir.operations import FORMS, NORMAL, WIENER
from ..ir.operations.draws import BERNOULLI, CATEGORICAL, POISSON, UNIFORM
from ..ir.operations.elementwise import sigmoid
from ..ir.operations.softmax import softmax
from ..ir.shapes import as_shape
from .body import current_body
from .clocks import Clock, level_on
from .columns import like_a_column
from .conversion import as_matrix, as_node
from .values import Value, with_columns_placed

ESTIMATORS = ("auto", "reparam", "price", "score", "quadrature", "exact", "difference")


@checks_arguments
def normal(
    mean: Any,
    *unnamed: Any,
    std: Any = None,
    var: Any = None,
    cov: Any = None,
    factor: Any = None,
    precision: Any = None,
    estimator: str = "auto",
    per_step: bool = False,
    clock: Clock | None = None,
) -> Value:
    """A Gaussian draw, with exactly one of `std`, `var`, `cov`, `factor` and `precision`.

    It is drawn anew each step if `per_step` or its arguments vary in time.
    `factor=R` means the covariance R Rᵀ, and `precision=(d, u)` the inverse of diag(d) + u uᵀ. With `cov=` or
    `factor=`, a stack of means or of matrices draws a stack of independent vectors.
    """
    scales = dict(zip(FORMS, (std, var, cov, factor, precision), strict=True))
    given = [form for form in FORMS if scales[form] is not None]
    if unnamed or len(given) != 1:
        raise ModelError(
            "`sg.normal` takes a mean and exactly one scale, given by its keyword",
            f"write one of {', '.join(f'`{form}=`' for form in FORMS)}",
        )
    if not isinstance(estimator, str) or estimator not in ESTIMATORS:
        raise ModelError(f"there is no estimator {estimator!r}", f"use one of {', '.join(map(repr, ESTIMATORS))}")
    (form,) = given
    if form == "precision" and not (isinstance(precision, tuple | list) and len(precision) == 2):
        raise ModelError("`precision=` takes a pair (d, u), for diag(d) + u uᵀ", "write `precision=(d, u)`")
    operands, columns = (mean, *(precision if form == "precision" else [scales[form]])), list[Any]()
    if form in ("cov", "factor"):
        nodes = [as_node(mean), as_matrix(scales[form])]
    else:
        operands, columns = with_columns_placed(operands)
        nodes = list(map(as_node, operands))
    level = level_of_noise(nodes, per_step, clock)
    return _declared(NORMAL(current_body().placeholder(), nodes[0], nodes[1:], form, estimator, level), columns)


def level_of_noise(operands: Sequence[Node], per_step: Any, clock: Clock | None) -> Level:
    """The steps are those of `clock`, or else of the arguments' clock, or else of the default one."""
    if per_step not in (True, False):
        raise ModelError(f"`per_step` is True or False, not {per_step!r}", "write `per_step=True`")
    if clock is not None:
        return level_on(clock)
    return Level.STEP if per_step and not any(operand.level.clock for operand in operands) else Level.ROW


def _declared(draw: Node, columns: Sequence[Any] = ()) -> Value:
    return current_body().declare(Role.DRAW, like_a_column(Value(draw), *columns), stem=draw.op.name)


def _drawn(op: Any, operands: Sequence[Node], per_step: Any, clock: Clock | None, columns: Sequence[Any] = ()) -> Value:
    return _declared(op(current_body().placeholder(), operands, level_of_noise(operands, per_step, clock)), columns)


@checks_arguments
def uniform(low: Any = 0, high: Any = 1, *, per_step: bool = False, clock: Clock | None = None) -> Value:
    """A draw that is uniform between two ends, which broadcast. Its gradient follows the samples."""
    ends, columns = with_columns_placed((low, high))
    return _drawn(UNIFORM, list(map(as_node, ends)), per_step, clock, columns)


@checks_arguments
def bernoulli(p: Any = None, *, logits: Any = None, per_step: bool = False, clock: Clock | None = None) -> Value:
    """For each entry, the integer 1 with the probability `p` or `sigmoid(logits)`, and else 0."""
    if (p is None) == (logits is None):
        raise ModelError("`sg.bernoulli` takes exactly one of `p=` and `logits=`", "give one of the two")
    chances = as_node(p) if logits is None else sigmoid(as_node(logits))
    return _drawn(BERNOULLI, [chances], per_step, clock, [p, logits])


@checks_arguments
def categorical(
    *unnamed: Any, logits: Any = None, p: Any = None, per_step: bool = False, clock: Clock | None = None
) -> Value:
    """A place along the last axis, drawn with the probabilities `softmax(logits)`, or in proportion to `p`.

    A stack of vectors draws one integer for each.
    """
    if unnamed or (p is None) == (logits is None):
        raise ModelError("`sg.categorical` takes exactly one vector, given by its keyword", "write `logits=` or `p=`")
    given = as_node(p if logits is None else logits)
    if not given.rank:
        raise ModelError(
            "`sg.categorical` takes a vector with an entry for each outcome, or a stack of them, and this is a scalar",
            "for one of two outcomes, use `sg.bernoulli`",
        )
    return _drawn(CATEGORICAL, [given if logits is None else softmax(given, [given.rank - 1])], per_step, clock)


@checks_arguments
def poisson(rate: Any, *, per_step: bool = False, clock: Clock | None = None) -> Value:
    """For each entry, a Poisson count whose mean is `rate`."""
    return _drawn(POISSON, [as_node(rate)], per_step, clock, [rate])


@checks_arguments
def wiener(*shape: Any, stratonovich: bool = False, estimator: str = "auto") -> Value:
    """The increments of independent Wiener processes, for `x.d = drift * sg.dt + diffusion * dW`."""
    if not isinstance(estimator, str) or estimator not in ("auto", "reparam", "score", "difference"):
        raise ModelError(
            f"`sg.wiener` has no estimator {estimator!r}", "use 'auto', 'reparam', 'score' or 'difference'"
        )
    if not isinstance(stratonovich, bool):
        raise ModelError(f"`stratonovich=` takes True or False, not {stratonovich!r}", "write one of the two")
    body = current_body()
    noise = Leaf(Role.NOISE, body.placeholder(), as_shape(shape), Level.STEP)
    return body.declare(Role.WIENER, Value(WIENER.build([], (noise, stratonovich, estimator))))
