"""The probe of an ODE's slopes: the tangent of its whole path, along one direction that moves every source.

Each entry moves by about its own size, or by 1 if it is smaller. A large matrix W that only multiplies vectors moves
along W diag(v) + u wᵀ, which does as much and needs no product of its own: W (dx + v x) + u (w · x).
"""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import INPUT, Equations, Level, Node, Role
from ...ir.operations import arrays, product
from ...ir.operations import elementwise as ew
from ...ir.operations.elementwise import absolute, add, maximum, multiply, where
from ...ir.shapes import size_of
from ..derivatives.forward import forward
from .accuracy import scattered

#: 1 if the call differentiates for inputs or starts, which the probe must then move too.
PROBES_INPUTS = INPUT(Role.PARAM, "probes inputs", (), Level.CALL)
#: With fewer entries, a product costs no more than what would replace it.
_LARGE_MATRIX = 1024


def with_probe(equations: Equations, sources: Sequence[Node]) -> tuple[Equations, dict[Node, Node]]:
    """The equations with the probe's states, and the tangent of each result that moves."""
    directions, matrices = {}, {}
    for k, node in enumerate(sources):
        direction = multiply(scattered(node, k), maximum(absolute(node), 1))
        if _only_multiplies_vectors(node, equations):
            matrices[direction] = node, len(sources) + 3 * k
        is_input = node.op is INPUT and node.leaf.role is not Role.PARAM
        directions[node] = ew.scale(PROBES_INPUTS, direction) if is_input else direction
    probed, tangents = forward(equations, directions, "probe")
    moving = {key: tangents[x] for key, x in equations.results.items() if x in tangents}
    probed = probed.with_results(moving)
    if matrices:
        probed = probed.rewrite(lambda node: _along_few_vectors(node, matrices) or _as_one_product(node))
    recurrences = equations.recurrences | probed.recurrences
    for state in recurrences.keys() - equations.recurrences.keys():
        rule = recurrences[state]
        recurrences[state] = rule._replace(next=where(ew.is_not_finite(rule.next), 0, rule.next))
    slopes = {equations.results[key]: probed.results[key] for key in moving}
    return Equations(equations.results, recurrences), slopes


def _only_multiplies_vectors(node: Node, equations: Equations) -> bool:
    """Whether it is a large matrix among the parameters, and each use of it is a product on the same side."""
    if node.op is not INPUT or node.leaf.role is not Role.PARAM or node.rank != 2:
        return False
    if (size := size_of(node.shape)).is_Integer and size < _LARGE_MATRIX:
        return False
    uses = [x for x in equations.order() if node in x.operands]
    is_product = all(x.op is product and x.operands[0] is node and x.rank == x.operands[1].rank == 1 for x in uses)
    is_a_start = any(node in rule[:2] for rule in equations.recurrences.values())
    return is_product and len({x.attributes for x in uses}) == 1 and not is_a_start


def _along_few_vectors(node: Node, matrices: dict[Node, tuple[Node, int]]) -> Node | None:
    if node.op is not product or node.operands[0] not in matrices:
        return None
    (matrix, k), x = matrices[node.operands[0]], node.operands[1]
    u, v, w = scattered(node, k), scattered(x, k + 1), scattered(x, k + 2)
    return add(product(matrix, multiply(v, x), *node.attributes), multiply(u, arrays.sum_of(multiply(w, x))))


def _as_one_product(node: Node) -> Node | None:
    """(W a + r) + W b, as W (a + b) + r."""
    if node.op is not add or node.operands[0].op is not add:
        return None
    (first, rest), second = node.operands[0].operands, node.operands[1]
    is_alike = first.op is second.op is product and first.attributes == second.attributes
    if not is_alike or first.operands[0] is not second.operands[0]:
        return None
    return add(product(first.operands[0], add(first.operands[1], second.operands[1]), *first.attributes), rest)
