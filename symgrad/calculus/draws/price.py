"""Price's theorem: a term whose derivative is ½ tr(H dC), for the Hessian H of the loss in a draw.

H is never formed. It is a sum over the operations that bend, and each adds its second derivatives times the
covariances of its operands. Where those have no structure, H meets one random direction instead.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping

import sympy

from ...ir import INPUT, STATE, Equations, Level, Node, Recurrence, Role, constant, substituted, topological_order
from ...ir.operations import elementwise, product, total
from ...ir.operations.arrays import broadcast, sum_of, unstretched
from ...ir.operations.elementwise import Elementwise, add, multiply, stop_gradient, where
from ..derivatives.forward import forward, propagate
from ..derivatives.reverse import Seed, carries_derivative, discardable, reverse
from ..stable import stabilise
from .aside import with_draws_aside
from .covariances import Covariances, Unstructured, with_plain_entries
from .gaussians import gaussian_of


def price_term(equations: Equations, draw: Node) -> tuple[Node, dict[Node, Recurrence]]:
    """The term for one row, and the recurrences of the states that it adds. `draw` must feed no draw."""
    scope = with_draws_aside(equations.with_results({"loss": equations.results["loss"]}), lambda e: stabilise(e)[0])
    try:
        return _structured(with_draws_aside(scope, lambda e: e.rewrite(with_plain_entries)), draw), {}
    except Unstructured:
        return _probed(scope, draw)


def _cotangents(scope: Equations, draw: Node) -> tuple[Equations, dict[Node, Node]]:
    loss = scope.results["loss"]
    assert draw in scope.order()
    return reverse(scope, [Seed(loss, constant(1), loss.level | Level.ROW)], [draw], coarsest=Level.ROW)


def _structured(scope: Equations, draw: Node) -> Node:
    cotangents = _cotangents(scope, draw)[1]
    if any(node.op is STATE for node in cotangents):
        raise Unstructured
    guarded = set(scope.order(discardable(scope.order())))
    terms = half_trace(Covariances(draw, stop_gradient), cotangents, guarded)
    return functools.reduce(add, (total(term, level, Level.ROW) for term, level in terms), constant(0))


def half_trace(
    covariances: Covariances, cotangents: Mapping[Node, Node], guarded: set[Node]
) -> Iterator[tuple[Node, Level]]:
    """The terms of ½ tr(H C), each with the level that it is summed over. `cotangents` has all that the draw moves."""
    for node, cotangent in cotangents.items():
        moving = [k for k, operand in enumerate(node.operands) if operand in cotangents and carries_derivative(node, k)]
        if not moving or node.op.linear or (node.op is product and len(moving) == 1):
            continue
        if not isinstance(node.op, Elementwise):
            raise Unstructured
        weights: dict[Node, Node] = {}
        for i, j in itertools.combinations_with_replacement(moving, 2):
            if bend := _second_derivative(node, i, j):
                bend = multiply(sympy.S.Half, bend) if i == j else bend
                for gain, covariance in covariances.terms(node.operands[i], node.operands[j]):
                    weights[covariance] = add(weights.get(covariance, 0), multiply(bend, gain))
        for covariance, weight in weights.items():
            weight = covariances.hold((elementwise.scale if node in guarded else multiply)(cotangent, weight))
            term = multiply(weight, covariance)
            # What a choice discards must add 0 even if its Jacobian is not finite.
            term = where(elementwise.equal(cotangent, 0), 0, term) if node in guarded else term
            yield sum_of(broadcast(term, node.shape)), node.level


def _second_derivative(node: Node, i: int, j: int) -> Node | None:
    operands = [
        x if x.op is constant or elementwise.is_condition(x) else INPUT(Role.VARIABLE, str(k), (), Level.CALL)
        for k, x in enumerate(node.operands)
    ]
    slope = node.op.chain(node.op.build(operands), constant(1), i)  # type: ignore[attr-defined]
    bend = propagate(topological_order([slope]), {operands[j]: constant(1)}).get(slope)
    return bend and unstretched(substituted(bend, dict(zip(operands, node.operands, strict=True))))


def _probed(scope: Equations, draw: Node) -> tuple[Node, dict[Node, Recurrence]]:
    """½ zᵀ H C z has the mean ½ tr(H C) for random signs z. With one entry and no steps, it is that exactly."""
    name = draw.leaf.name
    derived, cotangents = _cotangents(scope, draw)
    if draw not in cotangents:
        return constant(0), {}
    is_single = not draw.rank and draw.level is Level.ROW
    noise = INPUT(Role.NOISE, f"{name}:probe", draw.shape, draw.level)
    probe = constant(1) if is_single else where(elementwise.less(noise, 0), -1, 1)
    derived, tangents = forward(derived.with_results({"slope": cotangents[draw]}), {draw: probe}, f"probe_{name}")
    if cotangents[draw] not in tangents:
        return constant(0), {}

    def renamed(node: Node) -> Node | None:
        # The gradient of the whole model has adjoint states of its own.
        is_adjoint = node.op is STATE and node.leaf.role is Role.CARRY
        return STATE(Role.TANGENT, f"slope_{name}:{node.leaf.name}", node.shape, node.level) if is_adjoint else None

    derived = derived.with_results({"bend": tangents[cotangents[draw]]}).rewrite(renamed)
    term = sum_of(multiply(stop_gradient(derived.results["bend"]), gaussian_of(draw).times(probe)))
    added = {state: rule for state, rule in derived.recurrences.items() if state not in scope.recurrences}
    return total(multiply(sympy.S.Half, term), draw.level, Level.ROW), added
