"""Gaussian draws, their divergence, and Wiener increments. They are nodes until an estimator replaces them."""

from __future__ import annotations

from typing import Any

from ..errors import ModelError, checks_arguments
from ..ir import Leaf, Level, Role
from ..ir.operations import DIVERGENCE, FORMS, NORMAL, WIENER
from ..ir.shapes import as_shape
from .body import current_body
from .columns import like_a_column
from .values import Value, as_matrix, as_node, with_columns_placed

ESTIMATORS = ("auto", "reparam", "price", "score", "quadrature", "exact")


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
) -> Value:
    """A Gaussian draw, with exactly one scale. It is drawn anew each step if `per_step` or its arguments vary in time.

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
    body, level = current_body(), Level.STEP if per_step else Level.ROW
    draw = Value(NORMAL(body.placeholder(), nodes[0], nodes[1:], form, estimator, level))
    return body.declare(Role.NORMAL, like_a_column(draw, *columns))


@checks_arguments
def wiener(*shape: Any, stratonovich: bool = False, estimator: str = "auto") -> Value:
    """The increments of independent Wiener processes, for `x.d = drift * sg.dt + diffusion * dW`."""
    if not isinstance(estimator, str) or estimator not in ("auto", "reparam", "score"):
        raise ModelError(f"`sg.wiener` has no estimator {estimator!r}", "use 'auto', 'reparam' or 'score'")
    if not isinstance(stratonovich, bool):
        raise ModelError(f"`stratonovich=` takes True or False, not {stratonovich!r}", "write one of the two")
    body = current_body()
    noise = Leaf(Role.NOISE, body.placeholder(), as_shape(shape), Level.STEP)
    return body.declare(Role.WIENER, Value(WIENER.build([], (noise, stratonovich, estimator))))


@checks_arguments
def kl(draw: Any) -> Value:
    """The divergence of a draw's law, given earlier draws, from N(0, I). It is summed over the draw's entries."""
    node = as_node(draw)
    if node.op is not NORMAL:
        raise ModelError(
            "`sg.kl` takes a draw, and this is another kind of value", "give it the name of an `sg.normal`"
        )
    return Value(DIVERGENCE.build(node.operands, node.attributes))
