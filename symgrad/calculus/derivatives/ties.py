"""Makes the kinks of one value agree on their slopes at its tie.

`relu` has the slope of its left side there, and the others the mean of both sides. Where two of them cancel, as in the
usual stable cross-entropy `relu(z) + log(1 + exp(-Abs(z)))`, that would give a smooth function a false slope at z = 0.
"""

from __future__ import annotations

from collections import defaultdict

from ...ir import Equations, Node
from ...ir.operations.elementwise import KINK, gap_of, maximum, relu, subtract
from ..stable import line_of


def with_shared_ties(equations: Equations) -> Equations:
    """A `relu` that shares its tie with a kink of another kind, or with its mirror image, becomes a `Max`."""
    ties: dict[object, dict[Node, object]] = defaultdict(dict)
    for node in equations.order():
        if node.op.smoothness is not KINK or not (gap := gap_of(node)):
            continue
        offset, slope, inner = line_of(gap)
        terms = inner.operands if inner.op is subtract else (inner,)
        rising = terms[0] if slope.is_positive else terms[-1] if inner.op is subtract else None
        # The tie of a - b is that of b - a, with the sign of the place turned round.
        place = -offset / slope
        ties[frozenset(zip(terms, (place, -place), strict=False))][node] = rising if node.op is relu else "both sides"
    shared = {node for kinks in ties.values() if len(set(kinks.values())) > 1 for node in kinks if node.op is relu}
    if not shared:
        return equations
    return equations.rebuild(lambda node, operands: maximum(*operands, 0) if node in shared else None)
