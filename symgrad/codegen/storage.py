"""Decides which values get a statement of their own, and which are recomputed inside the expressions that use them."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..ir import STATE, DType, Level, Node, constant, reachable
from ..ir.equations import components, gathered_bits
from ..ir.guesses import typical
from ..ir.lengths import clocks_in
from ..ir.operations import arrays, peak, product, total
from ..ir.operations.elementwise import Elementwise, add
from ..ir.operations.factored import factored_solve
from ..ir.operations.softmax import max_of
from ..ir.shapes import size_of
from .preparation import is_outer
from .schedule import Program, Stage

#: The most operations that are repeated to save a store and a load, or to save the tape, and in one expression.
_MOST_REPEATED, _MOST_RECOMPUTED, _MOST_IN_EXPRESSION = 2, 8, 24
#: The same to save a stack that is made from smaller arrays.
_MOST_SPREAD = 12
#: The same to keep a matrix off the tape.
_MOST_REBUILT = 4
#: From so many entries on, a state is not kept whole for the sake of some slices.
_LARGE_STATE = 12


def needed_only_by(program: Program, optional: Sequence[str]) -> dict[Node, tuple[str, ...]]:
    """The nodes that only optional results depend on, each with those results."""
    equations = program.equations
    always = set(equations.order([node for key, node in equations.results.items() if key not in optional]))
    if always.issuperset(program.order):
        return {}
    bits, users = defaultdict[Node, int](int), defaultdict(list)
    for k, key in enumerate(optional):
        bits[equations.results[key]] |= 1 << k
    for node in itertools.filterfalse(always.__contains__, program.order):
        for origin in equations.origins(node):
            users[origin].append(node)
    groups = [group for group in reversed(components(equations)) if group[0] not in always]
    masks = gathered_bits(groups, bits, users)
    keys = {mask: tuple(itertools.compress(optional, map(int, f"{mask:b}"[::-1]))) for mask in set(masks.values())}
    return {node: keys[mask] for node, mask in masks.items()}


def is_view(node: Node) -> bool:
    """Whether an entry is found by changing the index alone."""
    if node.op is arrays.scatter:
        return node.attributes[0].has_picks and not node.attributes[0].picked
    return node.op is arrays.gather and not node.attributes[0].merges


def is_shared_product(node: Node) -> bool:
    """A matrix that all points share, times a vector of each point."""
    return (
        node.op is product
        and node.attributes[1:] == ("k", "i")
        and node.operands[0].level is Level.CALL < node.operands[1].level
    )


def is_stacked_product(node: Node) -> bool:
    """A contraction with more than vectors and matrices in it."""
    return node.op is product and max(map(len, node.attributes)) > 2


def is_shared_solve(node: Node) -> bool:
    """With a matrix that all points share, for a vector of each point, or for a stack of each."""
    return node.op is factored_solve and node.attributes[0] == 1 and node.operands[0].level is Level.CALL < node.level


def is_lookup_adjoint(node: Node) -> bool:
    """Whether it adds a few entries to an array that may be large."""
    return node.op is arrays.scatter and len(node.operands) > 1


def adds_rows(node: Node) -> bool:
    """Whether it is the adjoint of looking rows up in a matrix."""
    return is_lookup_adjoint(node) and [at.pick for at in node.attributes[0].coordinates] == [1, 0]


def lookups_in(node: Node) -> list[Node]:
    """The terms of the gradient of a shared table that is only looked up: a sum over points for each lookup."""
    terms, found = [node], []
    for term in terms:
        if term.level is not Level.CALL or term.shape != node.shape:
            return []
        if term.op is add:
            terms += term.operands
        elif term.op is total and adds_rows(term.operands[0]):
            found.append(term)
        else:
            return []
    return found


def is_absorbed(node: Node, uses: Sequence[tuple[Node | str, Stage]]) -> bool:
    """An array that is only ever summed over points is never formed."""
    is_summed = all(isinstance(user, Node) and user.op is total for user, _ in uses)
    return is_summed and (is_outer(node) or is_lookup_adjoint(node))


def stored_nodes(program: Program) -> set[Node]:
    uses, exact = program.uses(), _exact_nodes(program)
    stored: set[Node] = set()
    weight: dict[Node, int] = {}
    is_constant: dict[Node, bool] = {}
    #: The highest rank among the arrays in memory that a value is read from.
    rank_read: dict[Node, int] = {}

    def readers(node: Node, stretched: bool = False, sliced: bool = False) -> list[tuple[Stage, bool, bool]]:
        """The uses past any views: the stage of each, whether it reads entries repeatedly, whether only some."""
        found = []
        for user, stage in uses[node]:
            if isinstance(user, Node) and is_view(user):
                repeats = stretched or user.op is arrays.scatter or user.attributes[0].stretches
                found += readers(user, repeats, sliced or arrays.leaves_out(user))
            else:
                repeats = isinstance(user, Node) and (
                    user.op is product or (isinstance(user.op, Elementwise) and user.shape != node.shape)
                )
                found.append((stage, stretched or repeats, sliced))
        return found

    for node in program.order:
        is_constant[node] = node.op in (constant, arrays.arange) or (
            bool(node.operands) and node.level is Level.CALL and all(is_constant[operand] for operand in node.operands)
        )
        own = weight[node] = sum(weight[operand] for operand in node.operands) + node.op.is_cheap
        sources = (x.rank if x in stored or x.op is total else rank_read[x] for x in node.operands)
        rank_read[node] = max(sources, default=0 if is_constant[node] else node.rank)
        if not node.operands or is_view(node):
            continue
        users = readers(node)
        if node.op is total and node.level is Level.CALL:
            weight[node] = 0
            continue
        if is_absorbed(node, uses[node]):
            continue
        if node.op.is_cheap and own <= _MOST_IN_EXPRESSION and node not in exact:
            is_hoisted = any(stage.level > node.level or repeats for stage, repeats, _ in users)
            is_repeated = len(users) > 1 and own > _MOST_REPEATED and not all(sliced for *_, sliced in users)
            if (
                is_constant[node]
                or not (is_hoisted or is_repeated)
                or _is_bulky(node, own, rank_read[node], is_hoisted)
            ):
                continue
        stored.add(node)
        weight[node] = 0
    return stored | _taped(program, stored)


def _is_bulky(node: Node, operations: int, rank_read: int, is_hoisted: bool) -> bool:
    """Whether the memory for an array would cost more than so many operations on its sources, of that rank."""
    if node.rank < 2:
        return False
    if rank_read == 0:
        # Such as `a * eye(n)`.
        return operations <= _MOST_RECOMPUTED
    if node.dtype is DType.CONDITION and operations == 1:
        # It would take a comparison to read it back.
        return True
    # Such as the differences of all pairs.
    return node.rank > max(rank_read, 2) and operations <= _MOST_SPREAD and not is_hoisted


def recomputed_nodes(program: Program) -> set[Node]:
    """Per-step values that a few cheap operations give from the inputs: a later sweep computes them again."""
    exact, weight = _exact_nodes(program), {}
    for node in program.order:
        if not node.level.clock or not (node.operands or node.op is STATE):
            weight[node] = 0
        elif (node.op.is_cheap or is_view(node)) and all(operand in weight for operand in node.operands):
            own = sum(weight[operand] for operand in node.operands) + (not is_view(node))
            if own <= _MOST_RECOMPUTED and node not in exact:
                weight[node] = own
    return {node for node in weight if node.level.clock and node.operands} | rebuilt_matrices(program)


def rebuilt_matrices(program: Program) -> set[Node]:
    """Per-step matrices that a later sweep makes again, from vectors and from matrices that the tape has in any case.

    A state's next value is the usual one: it would double the tape.
    """
    uses, stage_of, exact = program.uses(), program.stage_of, _exact_nodes(program)
    per_step = {node for node in program.order if node.level.clock and node in stage_of and not is_view(node)}
    crossing = {
        x for x in per_step if any(at.sweep > stage_of[x].sweep for y in _views_of(x, uses) for _, at in uses[y])
    }

    def operations(node: Node, whole: Node) -> float:
        """Those that it takes, or infinitely many if that would put another matrix on the tape."""
        if is_view(node) and len(node.operands) == 1:
            return operations(node.operands[0], whole)
        is_small = sum(length != 1 for length in node.shape) < sum(length != 1 for length in whole.shape)
        if node is not whole and (is_small or node not in per_step or (node in crossing and not node.op.is_cheap)):
            return 0
        is_plain = node.op.is_cheap and node not in exact and (node is whole or len(uses[node]) == 1)
        return 1 + sum(operations(x, whole) for x in node.operands) if is_plain else math.inf

    large = (
        x for x in crossing if x.rank > 1 and not clocks_in(*x.shape) and typical(size_of(x.shape)) >= _LARGE_STATE
    )
    return {node for node in large if operations(node, node) <= _MOST_REBUILT}


def kept_slices(program: Program) -> set[Node]:
    """The slices that are kept in place of a large state, if they are all that is read of it outside its scan.

    A filter's backward sweep, say, reads one row of each covariance.
    """
    uses, found = program.uses(), set[Node]()
    for state in (node for node in program.order if node.op is STATE and not clocks_in(*node.shape)):
        scan, entries = program.stage_of[state], typical(size_of(state.shape))
        slices = {x for x, _ in uses[state] if isinstance(x, Node) and is_view(x) and len(x.operands) == 1}
        slices = {x for x in slices if any(at != scan for y in _views_of(x, uses) for _, at in uses[y])}
        is_all = all(user in slices or stage == scan for user, stage in uses[state])
        if is_all and entries >= _LARGE_STATE and 2 * sum(typical(size_of(x.shape)) for x in slices) < entries:
            found |= slices
    return found


def _views_of(node: Node, uses: Mapping[Node, Sequence[tuple[Node | str, Stage]]]) -> list[Node]:
    return reachable([node], lambda x: (user for user, _ in uses[x] if isinstance(user, Node) and is_view(user)))


def _exact_nodes(program: Program) -> set[Node]:
    """The slope of a maximum finds the winner by equality, and a recomputed value might round another way."""
    compared = [node.operands[0] for node in program.order if node.op in (max_of, peak)]
    return set(reachable(compared, lambda x: x.operands[:1] if x.op in (arrays.gather, arrays.scatter) else ()))


def _taped(program: Program, stored: set[Node]) -> set[Node]:
    """Cheap values that a later sweep reads, and could not recompute from what is on the tape anyway."""
    uses, stage_of = program.uses(), program.stage_of
    per_step = [node for node in program.order if node.level.clock and node in stage_of]
    crossing = [node for node in per_step if any(stage.sweep > stage_of[node].sweep for _, stage in uses[node])]
    added: set[Node] = set()
    recomputed = recomputed_nodes(program)

    def sources(node: Node) -> set[Node]:
        if not node.level.clock or node in recomputed:
            return set()
        if node in stored or node in added or node.op is STATE:
            return {node}
        return set().union(*map(sources, node.operands))

    def base(node: Node) -> Node:
        return base(node.operands[0]) if node.op is arrays.gather and is_view(node) else node

    on_tape = {base(node) for node in crossing if base(node) in stored or base(node).op is STATE}
    for node in crossing:
        if not sources(node) <= on_tape and not (is_outer(node) or (node.op is arrays.scatter and is_view(node))):
            added.add(node)
            on_tape.add(node)
    return added
