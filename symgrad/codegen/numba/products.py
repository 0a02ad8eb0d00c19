"""The statements that send contractions through the register tiles of the wide layout."""

from __future__ import annotations

from ...ir import DType, Level, Node
from ...ir.operations import arrays, product
from .. import loops as loop_ir
from ..accuracy import long_sum
from ..loops import VARIABLES, Buffer, Index, Kind, Position, Routine, index_at
from ..preparation import PreparedEntryPoint, is_outer
from ..schedule import SETUP, Program, Stage
from ..storage import is_shared_product
from .entries import Entries
from .own_lengths import lengths_in, varies
from .tiling import (
    Tiling,
    base_of,
    contiguous_axes,
    has_own_lengths,
    is_shared_by_steps,
    is_strided,
    is_summed_in_tiles,
    tiling,
)

KERNEL, SPAN, POINT = loop_ir.Context
_MATRIX_PRODUCTS = [(left, right, "ij") for left in ("ik", "ki") for right in ("kj", "jk")]


class Products(Entries):
    def __init__(self, entry_point: PreparedEntryPoint, program: Program, dtype: str, wide: bool) -> None:
        super().__init__(entry_point, program, wide)
        self.dtype = dtype
        #: The contractions that are never formed, since their one user adds their terms to its own result.
        #: Each has its tiles, unless plain loops do that.
        self.absorbed: dict[Node, Tiling | None] = {}
        for node in (node for node in program.order if node.op is product and len(self.uses[node]) == 1):
            ((user, stage),) = self.uses[node]
            if isinstance(user, str) or stage != program.stage_of[node] or (is_outer(node) and not varies(*node.shape)):
                continue
            if user.op is arrays.scatter and len(user.operands) == 1 and user in self.stored:
                self.absorbed[node] = _tiling_of_scatter(user) if wide else None
            elif wide and is_summed_in_tiles(node, user) and (how := _tiling_of(node, is_total=True)):
                self.absorbed[node] = how
        self.stored -= self.absorbed.keys()

    def _multiply(self, node: Node, target: Buffer, stage: Stage) -> bool:
        """Whether the tiles can take the product."""
        if is_shared_product(node):
            matrix, vectors = self._packed(node), self._rows(node.operands[1], stage)
            if stage.is_scan:
                matrix.options["recurrent"] = True
            routine = Routine("multiply", (SPAN, target, vectors), [target], self._guard(node), owner=matrix)
            self.stages[stage].append(routine)
        elif node.attributes in _MATRIX_PRODUCTS and not (node.level.clock and has_own_lengths(node)):
            self._multiply_matrices(node, target, stage)
        elif found := _tiling_of(node, in_scan=stage.is_scan):
            self._contract(node, found, target, stage, self._guard(node))
        else:
            return False
        return True

    def _contract(
        self, node: Node, how: Tiling, target: Buffer, stage: Stage, guard: tuple[str, ...], user: Node | None = None
    ) -> None:
        """Into `target`, or with a `user` that absorbs it, added to that."""
        variables = dict(zip(how.indices, VARIABLES, strict=False))
        of_a, of_b, place = (
            tuple(Position.of(variables[k]) if k in variables else Position() for k in own) for own in node.attributes
        )
        if user and user.op is arrays.scatter:
            place = self._under(user, place, stage)
        left, right = [(node.operands[0], of_a), (node.operands[1], of_b)][:: 1 if how.right else -1]
        a, in_a = self._strided(*left, stage, is_batched=bool(how.points))
        order = [k for k in how.indices if k in node.attributes[how.right]]
        axes = [*map(node.attributes[how.right].index, order)]
        if is_shared_by_steps(right[0], node) and how.points != "inner":
            b, in_b = self._packed_for_row(*right, axes)
        else:
            b, in_b = self._along_columns(*right, axes, stage, how.points)
        options: dict[str, loop_ir.Constant] = {"batch": len(how.batch), "rows": len(how.rows), "inner": len(how.inner)}
        options |= {
            "points": how.points or None,
            "terms": None if how.points == "inner" else long_sum(node, self.dtype),
        }
        lengths = tuple(map(self.horizons.lengths(node).__getitem__, how.indices))
        options["varying"] = varies(*lengths, *lengths_in(place, in_a, in_b)) or None
        owner = Buffer(Kind.CONTRACTION, target.hint and f"{target.hint}_tiles", lengths, Level.CALL, options=options)
        if (options["varying"] and target.level is Level.ROW < stage.level) or is_shared_by_steps(right[0], node):
            options["by_row"] = bool(how.points) or None
        entries = loop_ir.Places(tuple(variables.values()), (place, in_a, in_b))
        arguments = SPAN if how.points else POINT, target, a, b, entries
        self.stages[stage].append(Routine("add" if user else "set", arguments, [target], guard, owner=owner))

    def _under(self, node: Node, index: Index, stage: Stage) -> Index:
        """Where the map of a gather or a scatter sends an entry of its view."""
        counters = tuple(at for at, axis in zip(index, node.attributes[0].axes, strict=True) if axis)
        return index_at(node.attributes[0].coordinates, counters)

    def _strided(self, node: Node, index: Index, stage: Stage, is_batched: bool) -> tuple[Buffer, Index]:
        """The memory under a factor's views, and the entry there."""
        while is_strided(node) and node not in self.stored:
            node, index = node.operands[0], self._under(node, index, stage)
        made_in = SETUP if node.level is Level.CALL < stage.level and not is_batched else stage
        if node.dtype is not DType.REAL:
            return self._held(node, made_in, "copy"), index
        own = self._rows(node, stage) if is_batched else self._memory(node, stage)
        return own or self._held(node, made_in, "copy"), index

    def _along_columns(
        self, node: Node, index: Index, axes: list[int], stage: Stage, points: str
    ) -> tuple[Buffer, Index]:
        """The same for the right factor, which is read in whole vectors along the last of `axes`."""
        is_shared = node.level is Level.CALL < stage.level and points != "inner"
        base = base_of(node)
        if not is_shared and axes[-1] in contiguous_axes(node) and base.shape[-1] != 1 and not self._is_copied(node):
            buffer, entry = self._strided(node, index, stage, is_batched=points == "inner")
            return self._held(base, stage, "copy") if buffer.kind is Kind.ARGUMENT else buffer, entry
        order = (*(axis for axis in range(node.rank) if axis not in axes), *axes)
        return self._held(node, SETUP if is_shared else stage, "T", order=order), tuple(index[axis] for axis in order)

    def _packed_for_row(self, node: Node, index: Index, axes: list[int]) -> tuple[Buffer, Index]:
        """A row's right factor, which is laid out in the order of `axes` once, for all of its steps and sweeps."""
        made_in = self.program.stage_of.get(node, Stage(0, -1))
        if axes == sorted(axes) and node in self.stored and node.dtype is DType.REAL and axes[-1] == node.rank - 1:
            return self._buffer(node), index
        order = (*(axis for axis in range(node.rank) if axis not in axes), *axes)
        return self._held(node, made_in, "packed", order=order), tuple(index[axis] for axis in order)

    def _is_copied(self, node: Node) -> bool:
        """Whether one of its views has memory of its own."""
        return is_strided(node) and (node in self.stored or self._is_copied(node.operands[0]))

    def _multiply_matrices(self, node: Node, target: Buffer, stage: Stage) -> None:
        """The tiles read the right factor in whole vectors along its rows, so that one must be in a buffer."""
        (a, b), (of_a, of_b, _) = node.operands, node.attributes
        of_left, made_in = (SETUP if x.level is Level.CALL < stage.level else stage for x in (a, b))
        left = (self._memory(a, stage) if a.dtype is DType.REAL else None) or self._held(a, of_left, "copy")
        right = self._memory(b, stage) if of_b == "kj" else None
        if right is None or right.kind is Kind.ARGUMENT:
            right = self._held(b, made_in, "copy") if of_b == "kj" else self._held(b, made_in, "T", order=(1, 0))
        options = {"transposed": of_a == "ki", "terms": long_sum(node, self.dtype)}
        arguments = KERNEL, POINT, target, left, right
        self.stages[stage].append(Routine("multiply_matrices", arguments, [target], self._guard(node), options))

    def _packed(self, node: Node) -> Buffer:
        matrix, transposed = node.operands[0], node.attributes[0] == "ki"
        if (matrix, transposed) not in self.buffers:
            source = self._memory(matrix, SETUP) or self._held(matrix, SETUP, "copy")
            hint = f"{self._hint(matrix) or 'matrix'}{'_T' if transposed else ''}_packed"
            shape = matrix.shape[::-1] if transposed else matrix.shape
            packed = Buffer(Kind.PACKED, hint, shape, Level.CALL, options={"terms": long_sum(node, self.dtype)})
            self.buffers[matrix, transposed] = packed
            guards = [self._guard(user) for user, _ in self.uses[matrix] if _has_attributes(user, node.attributes)]  # type: ignore[arg-type]
            guard = tuple(dict.fromkeys(key for keys in guards for key in keys)) if all(guards) else ()
            options = {"transposed": transposed or None}
            self.stages[SETUP].append(Routine("pack", [source], [packed], guard, options, packed))
        return self.buffers[matrix, transposed]

    def _rows(self, node: Node, stage: Stage) -> Buffer:
        """A buffer in which the vectors `node` of all the points of `stage` lie one after another."""
        own = self._memory(node, stage) if node.level is stage.level else None
        return own if own and own.kind is not Kind.ARGUMENT else self._held(node, stage, "rows")


def _has_attributes(user: Node | str, attributes: tuple[str, ...]) -> bool:
    return isinstance(user, Node) and user.op is product and user.attributes == attributes


def _tiling_of(node: Node, is_total: bool = False, is_scattered: bool = False, in_scan: bool = False) -> Tiling | None:
    """The vectors run along the last axis of its result."""
    has_vectors = node.rank and node.shape[-1] != 1
    return tiling(node, node.attributes[2][-1], is_total, is_scattered, in_scan) if has_vectors else None


def _tiling_of_scatter(scatter: Node) -> Tiling | None:
    """The vectors of its contraction must stay whole, along its own last axis."""
    (node,), (view,), last = scatter.operands, scatter.attributes, scatter.rank - 1
    along = view.own_coordinates[-1].terms if node.rank else ()
    steps = [dict(at.terms).get(counter, 0) for at in view.coordinates for counter, _ in along]
    if steps != [*[0] * last, 1]:
        return None
    # Vectors that overlap each wait for the store of the one before, which only a sum between them hides.
    return _tiling_of(node, is_scattered=len(view.coordinates[last].terms) == 1)
