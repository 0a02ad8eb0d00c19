"""Roughly what one row costs at one step, as formulas in the sizes. The unit is a multiply-add of a large product."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import sympy

from ..ir import INPUT, Equations, Level, Node, Role
from ..ir.bounds import MOST_STEPS
from ..ir.lengths import own_steps
from ..ir.operations import product
from ..ir.operations.arrays import Reduction, concat, gather, scatter, sum_of
from ..ir.operations.elementwise import Elementwise, equal, logical_or, multiply, where
from ..ir.operations.factored import factored_inverse, factored_solve, factors
from ..ir.operations.linalg import cholesky
from ..ir.operations.opaque import Opaque
from ..templates.support.layouts.variants import MOST_WRITTEN_OUT
from .gates import gates_of
from .numba.arrangement import arranged
from .numba.tiling import is_stack, is_strided, tiling
from .preparation import PreparedEntryPoint, is_sampled
from .schedule import schedule
from .storage import is_lookup_adjoint, is_shared_product, is_shared_solve, is_stacked_product
from .stretches import can_stretch

#: In the wide layout, to start a loop along an axis. With lanes, to gather one number of a row's input.
_LOOP, _GATHER = 80, 40
#: With no time: to transpose that number instead, and in the wide layout to take a scalar abreast or to fold a vector.
_FETCH, _ABREAST, _FOLD = 20, 2, 500
#: With lanes, to look one number up in a shared table, and to add one to a table.
_LOOKUP_IN_LANES, _SCATTER_IN_LANES = 20, 80
#: For each part of a product that reads a table in place.
_ROW_OF_TABLE = 30
#: In a row of a tile, as a rule.
_IDLE_LANES = 10
#: In the wide layout, what each row of a matrix adds to a routine: at one point, and where points become columns.
_ROW_OF_ROUTINE, _TRANSPOSE = 1500, 16
#: To multiply two matrices of one point in tiles, however small they are.
_CALL_OF_TILES = 2000
#: A scalar multiply-add.
_SCALAR = 50
#: What reading one number of a large matrix of data counts as, against the work of a factorisation.
_READ = 100
#: So few entries do not repay a word with another thread.
_FEWEST_TO_SHARE = 30_000
#: The entry points that run once for each column of a matrix, so that lanes can be directions.
BY_DIRECTIONS = ("curvature", "pushforward")


def work(entry_point: PreparedEntryPoint) -> sympy.Expr:
    """The arithmetic alone."""
    return _of_one_step(entry_point, _arithmetic, _nodes(entry_point))


def footprint(entry_point: PreparedEntryPoint) -> sympy.Expr:
    """The numbers that are computed."""
    formed = (node for node in _nodes(entry_point) if not (_is_only_summed(node) or _is_view_of_stack(node)))
    return _of_one_step(entry_point, lambda node: sympy.Mul(*node.shape), formed)


def costs(entry_point: PreparedEntryPoint, layouts: Sequence[str]) -> dict[str, sympy.Expr]:
    directions = ["directions"] if entry_point.name in BY_DIRECTIONS and "lanes" in layouts else []
    found = {layout: _cost(entry_point, layout) for layout in [*layouts, *directions] if layout != "arrays"}
    return found | ({"stretches": found["lanes"]} if "lanes" in found and can_stretch(entry_point.equations) else {})


def _cost(entry_point: PreparedEntryPoint, layout: str) -> sympy.Expr:
    """With all that the layout adds, and for lanes with all of them filled. Optional results are left out."""
    left_out = entry_point.optional if entry_point.name.startswith("gradient") else ()
    equations = _as_run(entry_point) if layout == "wide" else entry_point.equations
    needed = [node for key, node in equations.results.items() if key not in left_out]
    nodes = [node for node in equations.order(needed) if node.level is not Level.CALL and not _is_view_of_stack(node)]
    nodes = _usual(nodes, equations)
    gathered = [node for node in nodes if node.op is INPUT and node.leaf.role in (Role.DATA, Role.COTANGENT)]
    has_plain_rows = not (is_sampled(entry_point.streams) or any(node.level.clock for node in nodes))
    gather = _FETCH if has_plain_rows else _GATHER
    gathers = [gather * sympy.Mul(*node.shape) for node in gathered if node.level is Level.ROW and layout == "lanes"]
    cost = _in_lanes if layout != "wide" else _in_wide_rows if has_plain_rows else _in_wide
    return sympy.Add(*gathers, _of_one_step(entry_point, cost, nodes))


def setup_in_lanes(entry_point: PreparedEntryPoint) -> sympy.Expr:
    """What is done once a call is scalar code there, which matters for the work on shared matrices."""
    nodes = (node for node in entry_point.equations.order() if node.level is Level.CALL)
    return _SCALAR * sympy.Add(
        *(_arithmetic(x) for x in nodes if isinstance(x.op, Opaque) or _is_product_of_matrices(x))
    )


def axis_to_share(lengths: Sequence[sympy.Expr]) -> int | None:
    """The first that is not short, if it has others inside and they may be worth several threads."""
    axis = next((k for k, length in enumerate(lengths[:-1]) if (length <= MOST_WRITTEN_OUT) is not sympy.true), None)
    return None if (sympy.Mul(*lengths[axis:]) < _FEWEST_TO_SHARE) is sympy.true else axis


def team_work(entry_point: PreparedEntryPoint) -> tuple[sympy.Expr, sympy.Expr]:
    """What a team shares out, once a call and for each row: routines, large matrices, and the rows of data."""
    order = entry_point.equations.order()
    products = (node for node in order if node.op is product and node.rank == 1 and node.level is Level.ROW)
    data = {x for node in products for x in node.operands if x.op is INPUT and x.rank == 2 and x.level is Level.ROW}
    reads = [_READ * sympy.Mul(*x.shape) for x in data if not any(node.level.clock for node in order)]
    once, own = ([_team_work(x) for x in order if (x.level is Level.CALL) == is_once] for is_once in (True, False))
    return sympy.Add(*once), sympy.Add(*reads, *own)


def _team_work(node: Node) -> sympy.Expr:
    if node.op in (cholesky, factors, factored_inverse, factored_solve):
        return node.op.work(node)  # type: ignore[attr-defined]
    if node.level.clock or axis_to_share(node.shape) is None:
        return sympy.S.Zero
    return _arithmetic(node) if _is_product_of_matrices(node) or isinstance(node.op, Elementwise) else sympy.S.Zero


def _is_product_of_matrices(node: Node) -> bool:
    return node.op is product and all(x.rank > 1 for x in node.operands)


def weights(entry_point: PreparedEntryPoint) -> tuple[sympy.Expr, sympy.Expr]:
    """The entries of the matrices that all points multiply by: in all, and inside recurrences."""
    if not any(map(is_shared_product, (equations := _as_run(entry_point)).order())):
        return sympy.S.Zero, sympy.S.Zero
    stage_of = schedule(equations, entry_point.levels, one_scan=False).stage_of
    products = [node for node in stage_of if is_shared_product(node)]
    matrices = ({node.operands[0] for node in products if not only or stage_of[node].is_scan} for only in (False, True))
    in_all, recurrent = (sympy.Add(*(sympy.Mul(*matrix.shape) for matrix in each)) for each in matrices)
    return in_all, recurrent


def _of_one_step(
    entry_point: PreparedEntryPoint, cost: Callable[[Node], sympy.Expr], nodes: Iterable[Node]
) -> sympy.Expr:
    """A step is one of the longest clock's. The other clocks, and a row's own stacks, are spread over those."""
    alike = defaultdict(list)
    for node in nodes:
        alike[(node.op, node.shape, node.level) if isinstance(node.op, Elementwise) else node].append(node)
    terms = [(len(group) * cost(group[0]), group[0].level.clock) for group in alike.values()]
    if not entry_point.knows_own_steps:
        return sympy.Add(*(term for term, _ in terms))
    return sympy.Add(*(term * (own_steps(clock) if clock else 1) / MOST_STEPS for term, clock in terms))


def _nodes(entry_point: PreparedEntryPoint) -> list[Node]:
    return _usual(
        [node for node in entry_point.equations.order() if node.level is not Level.CALL], entry_point.equations
    )


def _usual(nodes: list[Node], equations: Equations) -> list[Node]:
    """Without those that points can skip."""
    gates = gates_of(equations)
    return [node for node in nodes if node not in gates and not (node.rank > 1 and gates.keys() & node.operands)]


def _as_run(entry_point: PreparedEntryPoint) -> Equations:
    """In the wide layout, with stacks in the order of their memory."""
    has_stacks = any(map(is_stack, entry_point.equations.order()))
    return arranged(entry_point.equations) if has_stacks else entry_point.equations


def _is_view_of_stack(node: Node) -> bool:
    return is_strided(node) and max(node.rank, node.operands[0].rank) > 2


def _is_only_summed(node: Node) -> bool:
    grows = node.op is product and all(x.rank < node.rank for x in node.operands)
    return grows or is_lookup_adjoint(node)


def _arithmetic(node: Node) -> sympy.Expr:
    entries = sympy.Mul(*(node.operands[0] if is_lookup_adjoint(node) else node).shape)
    if node.op is product:
        return entries * node.op.terms(node)
    if node.op is INPUT and node.leaf.role is Role.NOISE:
        return (30 if node.leaf.is_uniform else 80) * entries
    if node.op is INPUT and node.leaf.role is Role.MASK:
        return 30 * entries
    if isinstance(node.op, Opaque):
        return sympy.Mul(*node.op.stack(node), node.op.work(node))
    if isinstance(node.op, Elementwise):
        return entries * (3 if node.op.is_cheap else 24)
    return entries if node.rank < 2 else sympy.S.One


def _in_lanes(node: Node) -> sympy.Expr:
    if isinstance(node.op, Opaque):
        # With pivots, it tries every row for each exchange.
        has_pivots = any(x.op is factors and x.level is not Level.CALL for x in (node, node.operands[0]))
        entries = sympy.Mul(*node.op.stack(node), node.operands[0].shape[-1] ** 2)
        return 12 * _arithmetic(node) + 3 * entries if has_pivots else 3 * _arithmetic(node)
    if node.rank > 1 and node.op in (concat, scatter) and not is_lookup_adjoint(node):
        # It is copied entry by entry.
        return 4 * sympy.Mul(*node.shape)
    if is_lookup_adjoint(node):
        return _SCATTER_IN_LANES * sympy.Mul(*node.operands[0].shape)
    if node.op is gather and len(node.operands) > 1 and node.operands[0].level is Level.CALL:
        return _LOOKUP_IN_LANES * sympy.Mul(*node.shape)
    # No product has a register tile.
    return _arithmetic(node) * (4 if node.op is product else 1)


def _is_table(node: Node) -> bool:
    return node.op is INPUT and node.leaf.role is Role.DATA and node.rank == 1


def _is_product_with_table(node: Node) -> bool:
    """With a shared vector or a row's own number, as the routines that read a table in place take them."""
    others = [x for x in node.operands if not _is_table(x)]
    return node.op is multiply and len(others) == 1 and (others[0].level is Level.CALL or not others[0].shape)


def _is_mask_of_table(node: Node) -> bool:
    """Of the choice that makes a product with it 0 wherever a factor is, which those routines make only after a NaN."""
    if node.op is equal:
        return any(map(_is_table, node.operands))
    inner = {where: logical_or, logical_or: equal}.get(node.op)  # type: ignore[call-overload]
    return any(x.op is inner and _is_mask_of_table(x) for x in node.operands)


def _in_wide_rows(node: Node) -> sympy.Expr:
    if _is_mask_of_table(node):
        return sympy.S.Zero
    if not node.shape and (isinstance(node.op, Elementwise) or not node.operands):
        return _arithmetic(node) + _ABREAST
    if _is_table(node) or _is_product_with_table(node):
        return _arithmetic(node) + _ROW_OF_TABLE
    if node.op is sum_of and _is_product_with_table(node.operands[0]):
        return _ROW_OF_TABLE
    return _in_wide(node) + (_FOLD if isinstance(node.op, Reduction) else 0)


def _in_wide(node: Node) -> sympy.Expr:
    if isinstance(node.op, Opaque):
        rows = sympy.Mul(*node.op.stack(node), node.operands[0].shape[-1])
        if is_shared_solve(node):
            return 2 * _arithmetic(node) + _TRANSPOSE * (rows + _IDLE_LANES * sympy.Mul(*node.op.stack(node)))
        return 2 * _arithmetic(node) + _ROW_OF_ROUTINE * rows
    if is_stacked_product(node):
        has_tiles = any(tiling(node, node.attributes[2][-1:], is_total) for is_total in (False, True))
        vectors = sympy.Mul(*node.shape[:-1]) * node.op.terms(node)
        return _arithmetic(node) + vectors * (_IDLE_LANES if has_tiles else _LOOP // 2)
    if node.rank == 2 and not _is_only_summed(node):
        return _arithmetic(node) + _LOOP * (node.shape[0] + 1) + (_CALL_OF_TILES if node.op is product else 0)
    return _arithmetic(node) + _LOOP * (
        1 if _is_only_summed(node) or node.rank < 2 else (sympy.Mul(*node.shape[:-1]) + 1) / 2
    )
