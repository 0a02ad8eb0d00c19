"""The second reading of `sg.log_density` and `sg.kl`, from the textbook formulas, with whole covariance matrices."""

from __future__ import annotations

import sympy

from ...ir import Node, Shape, constant
from ...ir.operations import FORMS, arrays, elementwise, linalg, matmul, matrices, outer
from ...ir.operations.arrays import broadcast, sum_of
from ...ir.operations.elementwise import add, divide, equal, less, log, logical_or, multiply, scale, subtract, where
from ...ir.shapes import broadcast_shapes

_HALF = sympy.S.Half


def _moments(law: Node | None, shape: Shape, is_whole: bool) -> tuple[Node, Node]:
    """The means, and the variances or, if it `is_whole`, a covariance matrix for each vector."""
    (mean, *scales), form = (law.operands, law.attributes[1]) if law else ((constant(0), constant(1)), "var")
    if form in ("std", "var"):
        spread = broadcast(multiply(scales[0], scales[0]) if form == "std" else scales[0], shape)
        spread = multiply(matrices.with_axes(spread, 1), matrices.eye(shape[-1])) if is_whole else spread
    elif form == "precision":
        d, u = (broadcast(part, shape[-1:]) for part in scales)
        spread = linalg.solve(add(matrices.diag(d), outer(u, u)), matrices.eye(shape[-1]))
    elif form == "factor":
        spread = matmul(scales[0], matrices.transposed(scales[0]))
    else:
        spread = matrices.symmetric_part(scales[0])
    return broadcast(mean, shape), broadcast(spread, (*shape, shape[-1]) if is_whole else shape)


def _is_whole(*laws: Node | None) -> bool:
    return any(law and law.attributes[1] not in ("std", "var") for law in laws)


def _against(covariance: Node, gap: Node, spread: Node | None, is_whole: bool) -> Node:
    """tr(C⁻¹ (gap gapᵀ + spread)) + log det C."""
    if not is_whole:
        return sum_of(add(divide(add(multiply(gap, gap), spread or 0), covariance), log(covariance)))
    column = matrices.with_axes(gap, 1)
    moments = add(multiply(column, matrices.transposed(column)), spread or 0)
    return add(sum_of(multiply(linalg.inv(covariance), moments)), sum_of(linalg.logdet(covariance)))


def divergence(first: Node, second: Node | None = None) -> Node:
    """½ (tr(C₂⁻¹ C₁) + (μ₁ - μ₂)ᵀ C₂⁻¹ (μ₁ - μ₂) - d + log det C₂ - log det C₁)."""
    shape, is_whole = broadcast_shapes(first.shape, (second or first).shape), _is_whole(first, second)
    (mean, own), (centre, other) = (_moments(law, shape, is_whole) for law in (first, second))
    entropy = add(sum_of(linalg.logdet(own) if is_whole else log(own)), sum_of(broadcast(constant(1), shape)))
    return multiply(_HALF, subtract(_against(other, subtract(mean, centre), own, is_whole), entropy))


def log_density(law: Node, at: Node) -> Node:
    form, shape, (first, *others) = law.attributes[1], broadcast_shapes(law.shape, at.shape), law.operands
    if form in FORMS:
        mean, covariance = _moments(law, shape, is_whole := _is_whole(law))
        constants = sum_of(broadcast(log(2 * sympy.pi), shape))
        return multiply(-_HALF, add(_against(covariance, subtract(at, mean), None, is_whole), constants))
    if form == "categorical":
        is_chosen = equal(matrices.with_axes(broadcast(at, shape), 1), arrays.arange(first.shape[-1]))
        chosen = sum_of(where(is_chosen, first, 0), [len(shape)])
        return sum_of(log(divide(chosen, sum_of(first, [first.rank - 1]))))
    if form == "uniform":
        is_outside, terms = logical_or(less(at, first), less(others[0], at)), log(divide(1, subtract(others[0], first)))
    elif form == "bernoulli":
        is_outside = logical_or(less(at, 0), less(1, at))
        terms = add(scale(at, log(first)), scale(subtract(1, at), log(subtract(1, first))))
    else:
        is_outside, terms = less(at, 0), subtract(scale(at, log(first)), add(first, elementwise.loggamma(add(at, 1))))
    return sum_of(where(is_outside, -sympy.oo, terms))
