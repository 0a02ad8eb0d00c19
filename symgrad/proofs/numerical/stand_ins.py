"""Short stand-ins for long axes, so that a large model is tested in the time of a small one.

Equal lengths share a stand-in. Slices and joins still fit, and so do axes that are split or merged, because the rules
turn those views into one another. Any other view wraps around its shorter axis: its adjoint is a scatter through the
same map, and that holds for every map.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import sympy

from ...ir import INPUT, Node, Point
from ...ir.index_maps import IndexMap
from ...ir.lengths import clocks_in
from ...ir.operations import arrays, product
from ...ir.operations.opaque import Opaque
from ...ir.points import Position, digits_of, run_of

#: Axes are shortened if one pass over the equations would otherwise read more numbers than this.
_AFFORDABLE_READS = 2000
#: An axis keeps three entries, unless one operation of high rank would then read more numbers than this.
_MOST_READS_OF_ONE = 2000
#: The length of an axis, and the start and the end of a part of it.
Part = tuple[int, int, int]


def reads(node: Node, point: Point) -> int:
    """About how many numbers it takes to compute `node` once, beyond one from each operand."""
    shapes = [point.resolved(operand.shape) for operand in node.operands]
    if isinstance(node.op, Opaque):
        return sum(math.prod(shape) * shapes[0][-1] for shape in shapes)
    if node.op is product:
        return math.prod(dict(zip("".join(node.attributes[:2]), shapes[0] + shapes[1], strict=True)).values())
    return sum(math.prod(shape) - 1 for shape in shapes)


def all_reads(nodes: Sequence[Node], point: Point) -> int:
    """The same for all of `nodes`, in each row and step."""
    return sum((1 + reads(node, point)) * math.prod(point.array_shape(node)[: node.level.depth]) for node in nodes)


def shortened(
    nodes: Sequence[Node],
    forward: Sequence[Node],
    sizes: Mapping[sympy.Symbol, int],
    passes: int = 1,
    kept: int = 0,
    may_wrap: bool = True,
) -> dict[Position, int]:
    """Stand-ins for the lengths of the axes in `nodes`, and for the positions at which they are cut.

    There are none if so many `passes` over the `forward` nodes are cheap as they are, and none for up to `kept`.
    """
    plain = Point(sizes, (), {})
    if sum(reads(node, plain) for node in forward) * max(1, passes // 4) <= _AFFORDABLE_READS:
        return {}
    axes = _Axes(nodes, plain)
    # A stack is as long as its clock runs.
    whole = {n for size, n in sizes.items() if clocks_in(size)}.union(() if may_wrap else axes.wrapped)
    short = Point(sizes, (), {}, axes.stand_ins(3, kept, whole))
    is_cheap = all(reads(node, short) <= _MOST_READS_OF_ONE for node in forward)
    return dict(short.shortened) if is_cheap else axes.stand_ins(2, kept, whole)


class _Axes:
    """How some nodes cut and factor their axes."""

    def __init__(self, nodes: Sequence[Node], plain: Point) -> None:
        self.lengths = {n for shape in {node.shape for node in nodes} for n in plain.resolved(shape)}
        #: Each part is as long as the product of some axes.
        self.products: set[tuple[Part, tuple[int, ...]]] = set()
        #: The lengths in the views that wrap around.
        self.wrapped: set[int] = set()
        for node in nodes:
            if node.op is INPUT and node.leaf.index is not None:
                self.lengths.add(plain.resolved(node.leaf.index))
            elif node.op is arrays.concat:
                pieces = [plain.resolved(part.shape[node.attributes[0]]) for part in node.operands]
                for start, end in itertools.pairwise([0, *itertools.accumulate(pieces)]):
                    self.products.add(((sum(pieces), start, end), (end - start,)))
        for view in {view for node in nodes for view in node.attributes[:1] if isinstance(view, IndexMap)}:
            self._add_view(plain.resolved(view))

    def _add_view(self, view: IndexMap) -> None:
        self.lengths.update(view.lengths)
        self.products.update(((n, 0, n), axis) for n, axis in zip(view.shape, view.axes, strict=True) if axis)
        for at, n in zip(view.coordinates, view.source, strict=True):
            lengths = tuple(view.lengths[k] for k, _ in at.terms)
            if run := run_of(at, view):
                self.products.add(((n, *run), lengths))
            elif digits_of(at, view, n):
                self.products.add(((n, 0, n), lengths))
            elif not at.pick:
                self.wrapped.update((n, *lengths))

    def stand_ins(self, shortest: int, kept: int, whole: Iterable[int]) -> dict[Position, int]:
        """The gaps between cuts start short, and grow until all fits. At the latest, it does at their true lengths."""
        cuts = defaultdict(set, {n: {0, n} for n in self.lengths})
        for (n, start, end), _ in self.products:
            cuts[n] |= {start, end}
        gaps = {n: [(n, *pair) for pair in itertools.pairwise(sorted(own))] for n, own in sorted(cuts.items())}
        short = {gap: min(_length(gap), n if n in whole else max(kept, 1)) for n in gaps for gap in gaps[n]}

        def within(n: int, start: int, end: int) -> list[Part]:
            return [gap for gap in gaps[n] if start <= gap[1] < end]

        def size(side: list[list[Part]]) -> int:
            return math.prod(sum(map(short.__getitem__, factor)) for factor in side)

        def grow(side: list[list[Part]], target: int) -> None:
            while size(side) < target:
                free = [gap for factor in side for gap in factor if short[gap] < _length(gap)]
                short[min(free, key=lambda gap: (short[gap], -_length(gap)))] += 1

        equations = [([within(*part)], [gaps[n] for n in factors]) for part, factors in sorted(self.products)]
        # A slice of a slice may have become one slice.
        equations += [
            ([within(n, start, start + cut)], [within(end - start, 0, cut)])
            for (n, start, end), factors in sorted(self.products)
            for cut in sorted(cuts[end - start] if len(factors) == 1 and end - start < n else ())
            if start + cut in cuts[n]
        ]
        for n, own in gaps.items():
            grow([own], min(n, shortest))
        while unequal := [sides for sides in equations if size(sides[0]) != size(sides[1])]:
            for left, right in unequal:
                grow(left, size(right))
                grow(right, size(left))
        ends = {(n, end): size([within(n, 0, end)]) for n in gaps for _, _, end in gaps[n]}
        return {position: end for position, end in ends.items() if end != position[1]}


def _length(part: Part) -> int:
    return part[2] - part[1]
