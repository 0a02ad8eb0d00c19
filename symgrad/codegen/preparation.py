"""Readies an entry point's equations for scheduling, and says what its kernel reads and writes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ..calculus.draws.leaps import TWIN
from ..calculus.entry_points import Derived
from ..calculus.expand import expand
from ..calculus.log_products import with_log_products
from ..errors import ModelError
from ..ir import (
    INPUT,
    TABLE,
    DType,
    Equations,
    Level,
    Node,
    Role,
    Specification,
    constant_value,
    from_sympy,
    parsed,
    role_of,
)
from ..ir.bounds import Bounds
from ..ir.lengths import Quotient, own_steps
from ..ir.operations import product
from ..ir.operations.arrays import arange, concat, entry, gather
from ..ir.operations.integers import input_for
from ..ir.operations.timeline import step_count
from .integers import Int64Plan, Limit, int64_results
from .numpy.padding import can_be_padded, masked

#: Draws are counted by stream in eight bits.
MOST_DRAWS = 256
_LONGEST_CHAIN_OF_VIEWS = 32
_SLOPES, _TANGENTS = (Role.GRAD, Role.CURVATURE), (Role.TANGENT, Role.SCORE, Role.JACOBIAN)


@dataclasses.dataclass(frozen=True)
class PreparedEntryPoint:
    """`inputs` are the leaves that arrive as arrays, by key. `levels` says what each result has one value for."""

    name: str
    equations: Equations
    inputs: dict[str, Node]
    levels: dict[str, Level]
    #: The results that are computed only if the caller asks for them, and that rows add to.
    optional: tuple[str, ...]
    #: What is not written unless the caller asks for it: the gradients of matrices, and a sampled gradient's states.
    on_request: tuple[str, ...]
    #: For each draw, the stream of random numbers that it has in every entry point.
    streams: dict[str, int]
    #: What a call must keep to, so that no integer wraps.
    limits: Sequence[Limit] = ()
    #: Whether its sums leave out what lies past an example's own steps along the axis of a stack.
    is_masked: bool = False
    #: Whether a call's plan has the steps of each clock among its sizes, as it does with stacks or several clocks.
    knows_own_steps: bool = False
    #: For a pullback that can run in two phases, the keys of the results of its forward phase.
    values: tuple[str, ...] = ()

    @property
    def added(self) -> tuple[str, ...]:
        """The results that rows add to. A later round always needs a mean over samples."""
        return tuple(key for key in self.levels if key in self.optional or role_of(key) is Role.POOL)

    @property
    def integers(self) -> tuple[str, ...]:
        """The keys of the inputs and the results that are int64."""
        return tuple(key for key, node in (self.inputs | self.equations.results).items() if node.dtype is DType.INT64)


def is_outer(node: Node) -> bool:
    return node.op is product and node.attributes[:2] == ("i", "j")


def prepare(
    model: Specification,
    name: str,
    equations: Equations,
    tables: dict[Node, str],
    streams: dict[str, int],
    dtype: str = "float64",
    pads: bool = False,
) -> PreparedEntryPoint:
    """Constant arrays become inputs, and are added to `tables`. Sizes used as numbers become leaves.

    A back end that `pads` holds the stacks of several examples in one array. It cannot skip work at some points.
    """
    sizes = {size: INPUT.integer(Role.SIZE, size.name, (), Level.CALL, Bounds(size, size)) for size in model.sizes}
    sizes |= {own_steps(clock): step_count(clock) for clock in model.stacked_clocks}

    def as_leaf(node: Node) -> Node | None:
        if node.op is TABLE:
            return input_for(node, Role.TABLE, tables.setdefault(node, str(len(tables))), Level.CALL)
        if (value := constant_value(node)) is None or not value.free_symbols:
            return None
        # A floor division is done in integers, as a position is.
        quotients = {part: entry(arange(part + 1), 0, part) for part in value.atoms(Quotient)}
        return from_sympy(value, sizes | quotients)

    expanded = expand(equations if pads else with_log_products(equations, dtype))
    is_masked = pads and bool(model.stacked_clocks) and can_be_padded(expanded)
    expanded = _with_short_chains_of_views(expand((masked(expanded) if is_masked else expanded).rewrite(as_leaf)))
    integers = Int64Plan(expanded, dtype, int64_results(equations))
    ready, limits = integers.applied(), integers.limits(model.declared_at[""])
    levels = {key: _level(model, name, key, node) for key, node in ready.results.items()}
    inputs = {node.leaf.key: node for node in ready.order() if node.op is INPUT and node.leaf.role is not Role.SIZE}
    # The points of a quadrature rule each add their share to every result.
    added = [
        Role.GRAD,
        Role.BASELINE,
        Role.WATCH,
        *_TANGENTS,
        *([Role.OUTPUT, Role.FINAL] if "rule:weight" in inputs else []),
    ]
    optional = tuple(key for key, level in levels.items() if role_of(key) in added and level is not Level.CALL)
    summed = [key for key, level in levels.items() if role_of(key) in _SLOPES and level is Level.CALL]
    matrices = tuple(key for key in summed if ready.results[key].rank > 1)
    # Final states have a sample axis, and the memory of a gradient must not grow with the samples unless asked to.
    is_sampled_gradient = is_sampled(streams) and not name.startswith("forward")
    finals = tuple(key for key in levels if is_sampled_gradient and role_of(key) is Role.FINAL)
    own_steps_known = len(model.clocks) > 1 or bool(model.stacked_clocks)
    # Each entry point of the first model reads only some of what the second can tell of a mesh.
    finals += tuple(key for key in levels if key.startswith("output:mesh ") and model.options.get("mesh") is False)
    return PreparedEntryPoint(
        name, ready, inputs, levels, optional, matrices + finals, streams, limits, is_masked, own_steps_known
    )


def _with_short_chains_of_views(equations: Equations) -> Equations:
    """The back ends follow a view of a view by recursion. A long chain is cut by a join of one part, which copies."""
    lengths: dict[Node, int] = {}
    for node in equations.order():
        if node.op is gather and node.rank and node.dtype is not DType.CONDITION:
            lengths[node] = lengths.get(node.operands[0], 0) % _LONGEST_CHAIN_OF_VIEWS + 1
    if not (cuts := {node for node, length in lengths.items() if length == _LONGEST_CHAIN_OF_VIEWS}):
        return equations
    return equations.rebuild(
        lambda node, operands: concat.build([gather.build(operands, node.attributes)], (0,)) if node in cuts else None
    )


def _level(model: Specification, entry_point: str, key: str, node: Node) -> Level:
    role, name = parsed(key)
    if role is Role.OUTPUT or (role in _TANGENTS and Role.OUTPUT.of(name) in model.equations.results):
        return output_level(model, name)
    if role is Role.SCORE or (role in _TANGENTS and name == "loss"):
        return model.equations.results["loss"].level | Level.ROW
    if role is Role.TANGENT and name != "penalty":
        return Level.ROW
    is_for_a_start = role is Role.GRAD and model.leaves[name].leaf.role is Role.STATE
    if is_for_a_start or role in (Role.FINAL, Role.WATCH):
        return Level.ROW
    if role in (Role.BASELINE, Role.RESIDUAL, Role.POOL, Role.TERMS, Role.CONTEXT):
        return node.level | Level.ROW
    if role is Role.GRAD:
        return model.leaves[name].level | (Level.ROW if entry_point.startswith("per_example") else Level.CALL)
    return Level.CALL


def sampled_leaves(derived: Derived) -> dict[str, Node]:
    """What differs between the samples of an example, by key. Masks do only where draws make samples."""
    noises = leaves_of(derived, Role.NOISE)
    return noises and noises | leaves_of(derived, Role.MASK)


def output_level(model: Specification, name: str) -> Level:
    return model.equations.results[Role.OUTPUT.of(name)].level | Level.ROW


def leaves_of(derived: Derived, *roles: Role) -> dict[str, Node]:
    """The inputs of these roles that any entry point reads, by key."""
    nodes = [node for equations in derived.entry_points.values() for node in equations.order() if node.op is INPUT]
    return {node.leaf.key: node for node in nodes if node.leaf.role in roles}


def is_sampled(streams: dict[str, int]) -> bool:
    """Masks alone make no samples."""
    return any(role_of(key) is Role.NOISE for key in streams)


def streams_of(derived: Derived) -> dict[str, int]:
    # Twins come last, so that watching a model does not change its draws.
    draws = sorted(leaves_of(derived, Role.NOISE), key=lambda key: (key.endswith(TWIN), key))
    draws += sorted(leaves_of(derived, Role.MASK))
    if len(draws) > MOST_DRAWS:
        source = derived.model.declared_at[""]
        raise ModelError(f"a model has at most {MOST_DRAWS} draws and dropouts", "join some into a vector", source)
    return {key: stream for stream, key in enumerate(draws)}
