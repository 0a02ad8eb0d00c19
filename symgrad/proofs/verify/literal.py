"""A second reading of a model, from the textbook definitions of its clock, draws, increments and inner gradients.

It shares no rewrite with `calculus`, but in one corner that has no definition of its own. Where a definition has a
derivative, it takes central differences along each entry, so its equations hold only for the sizes of one point.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping

import sympy

from ...calculus.derivatives.inner_gradients import gradient
from ...ir import INPUT, ONE, Level, Node, Point, Role, Shape, Specification, constant
from ...ir.equations import Equations, Replacement, between, substituted, topological_order
from ...ir.operations import (
    DIVERGENCE,
    GRADIENT,
    LOG_DENSITY,
    NORMAL,
    arrays,
    elementwise,
    is_draw,
    linalg,
    matmul,
    matrices,
    mesh,
    outer,
)
from ...ir.operations.arrays import broadcast, sum_of, zeros
from ...ir.operations.elementwise import Elementwise, add, divide, equal, multiply, scale, sqrt, subtract, where
from ...ir.operations.increments import ADVANCE, GEOMETRIC, WIENER, is_stratonovich
from ...ir.operations.integers import poisson_quantile, within
from ...ir.operations.running import cumsum
from ...ir.operations.timeline import DT, STEP_LENGTH, TIME, Fold, start_time, step_number, time_on, total
from .branches import on_held_side
from .continuous import with_steps_taken
from .literal_laws import divergence, log_density
from .surfaces import with_surfaces_written_out

#: The step of the differences.
DIFFERENCE = INPUT(Role.DIFFERENCE, "step", (), Level.CALL)
_HALF = sympy.S.Half
VectorField = Mapping[Node, Node]


def literal(model: Specification, frame: Point) -> Equations:
    """Plain equations for the results of `forward`, with the inputs that the entry points have."""
    equations = model.equations.rewrite(lambda node: node.operands[0] if node.op is GEOMETRIC else None)
    equations = _with_gradients(with_surfaces_written_out(equations), frame)
    equations = _with_gradients(equations.rewrite(_of_laws), frame)
    equations = _with_corrections(equations, model.options["scheme"], frame)
    equations = with_steps_taken(equations, model.options["scheme"])
    is_timed = any(node is DT or node.op is ADVANCE for node in model.equations.order())
    is_on_mesh = mesh.has_mesh(model.equations, model.options)
    length = mesh.SUBSTEP if is_on_mesh else STEP_LENGTH

    def plain(node: Node) -> Node | None:
        if node.op is WIENER:
            return multiply(sqrt(length), _noise(node))
        if node.op is ADVANCE:
            return add(*node.operands)
        if node.op is NORMAL:
            return broadcast(add(node.operands[0], _deviation(node)), node.shape)
        if is_draw(node):
            return _QUANTILES[node.op.name](_noise(node), *node.operands)
        if node is TIME and is_on_mesh:
            return mesh.NOW
        if node.op is time_on:
            steps = step_number(clock := node.level.clock)
            return add(start_time(clock), multiply(steps, STEP_LENGTH) if is_timed and node is TIME else steps)
        return _at_level_of(DT, length) if node is DT else None

    return _as_called(equations.rewrite(plain))


def differenced(model: Specification) -> list[Node]:
    """The values along each of whose entries `literal` takes a difference."""
    order = with_surfaces_written_out(model.equations).order()
    return [node.operands[1] for node in order if node.op is GRADIENT] + _corrected(order, model.options["scheme"])


def mixed_noises(model: Specification) -> list[Node]:
    """The Wiener processes for whose entries the compiler may write a term each, which no stand-in length would fit."""
    order = model.equations.order()
    increments = [node.operands[1] for node in order if node.op is ADVANCE]
    wieners = _corrected(order, model.options["scheme"])
    return [w for w in wieners if not all(isinstance(x.op, Elementwise) for x in between(w, *increments))]


def _as_called(equations: Equations) -> Equations:
    """With the starts that a caller gives, and the loss of the whole call."""
    recurrences, results = {}, dict(equations.results)
    for state, rule in equations.recurrences.items():
        start = INPUT(Role.START, state.leaf.key, state.shape, Level.ROW, state.leaf.index)
        is_given = elementwise.not_equal(INPUT(Role.GIVEN, state.leaf.key, (), Level.CALL), 0)
        # A start that is not given is 0.
        init = start if rule.init is zeros(state.shape) else where(is_given, start, rule.init)
        recurrences[state] = rule._replace(init=init)
    if loss := results.get("loss"):
        results["loss"] = total(loss, loss.level | Level.ROW, Level.CALL)
    if penalty := results.pop("penalty", None):
        results["loss"] = add(scale(INPUT(Role.WEIGHT, "penalty", (), Level.CALL), penalty), results["loss"])
    return Equations(results, recurrences, equations.names, equations.sources)


def _at_level_of(written: Node, value: Node) -> Node:
    """What is written for each step is counted at each."""
    return add(value, multiply(0, step_number(written.level.clock))) if written.level.clock else value


def _of_laws(node: Node) -> Node | None:
    if node.op not in (DIVERGENCE, LOG_DENSITY):
        return None
    return _at_level_of(node, divergence(*node.operands) if node.op is DIVERGENCE else log_density(*node.operands))


def _noise(draw: Node) -> Node:
    return INPUT.build((), (draw.leaf,))


def _place(uniform: Node, chances: Node) -> Node:
    """How many of the places leave the distribution function below the uniform."""
    axes = [chances.rank - 1]
    uniform, whole = (arrays.spread(x, chances.shape, axes) for x in (uniform, sum_of(chances, axes)))
    passed = sum_of(where(elementwise.less(cumsum(divide(chances, whole), axes[0]), uniform), 1, 0), axes)
    return within(passed, chances.shape[-1])


#: The other draws, from a uniform number for each entry and their operands.
_QUANTILES: dict[str, Callable[..., Node]] = {
    "uniform": lambda u, low, high: add(multiply(subtract(1, u), low), multiply(u, high)),
    "bernoulli": lambda u, chance: where(elementwise.greater(chance, u), 1, 0),
    "categorical": _place,
    "poisson": poisson_quantile,
}


def _deviation(draw: Node) -> Node:
    form, noise, scales = draw.attributes[1], _noise(draw), draw.operands[1:]
    if form in ("std", "var"):
        return multiply(scales[0] if form == "std" else sqrt(scales[0]), noise)
    if form in ("cov", "factor"):
        factor = scales[0] if form == "factor" else linalg.cholesky(scales[0])
        return arrays.reshape(matmul(factor, matrices.with_axes(noise, 1)), draw.shape)
    # R = (I - η / (1 + √η) D⁻¹uuᵀ) D^-½, with η = 1 / (1 + uᵀD⁻¹u).
    d, u = (broadcast(part, draw.shape) for part in scales)
    eta = divide(1, add(1, matmul(u, divide(u, d))))
    shrinking = multiply(divide(eta, add(1, sqrt(eta))), outer(divide(u, d), u))
    return matmul(subtract(matrices.eye(draw.shape[0]), shrinking), divide(noise, sqrt(d)))


def _units(shape: Shape, frame: Point) -> Iterator[Node]:
    """For each entry, the array that is 1 there and 0 elsewhere."""
    positions = [arrays.reshape(arrays.arange(n), (n, *[ONE] * (len(shape) - 1 - k))) for k, n in enumerate(shape)]
    for index in itertools.product(*map(range, frame.resolved(shape))):
        marks = (where(equal(position, k), 1, 0) for position, k in zip(positions, index, strict=True))
        yield functools.reduce(multiply, marks, constant(1))


def _replaced(root: Node, replacements: VectorField, rebuilt: Replacement) -> Node:
    """At this step alone: states and reductions over time stay as they are."""
    return substituted(root, replacements, lambda old, new: old if isinstance(old.op, Fold) else rebuilt(old, new))


def _slope(value: Node, direction: VectorField) -> Node:
    """The derivative of `value` as some nodes move along a direction, with each choice held as it is."""

    def moved(sense: Elementwise) -> Node:
        places = {x: sense(x, multiply(DIFFERENCE, along)) for x, along in direction.items()}
        return _replaced(value, places, lambda node, operands: on_held_side(node, operands, lambda held: held))

    return divide(subtract(moved(add), moved(subtract)), multiply(2, DIFFERENCE))


def _with_gradients(equations: Equations, frame: Point) -> Equations:
    """A gradient may be differentiated again for a line that lies on its own path.

    How it depends on that line is settled only by the form in which it is derived, so that form is taken.
    """
    formal = set()
    for again in (node for node in equations.order() if node.op is GRADIENT):
        scalar, line = again.operands
        for inner in (node for node in topological_order([scalar]) if node.op is GRADIENT):
            if line in topological_order(inner.operands[:1]) and inner.operands[1] in topological_order(line.operands):
                formal.add(inner)

    def replacement(node: Node, operands: list[Node]) -> Node | None:
        if node.op is not GRADIENT:
            return None
        return gradient(*operands) if node in formal else _gradient(operands[0], operands[1], frame)

    return equations.rebuild(replacement)


def _gradient(value: Node, x: Node, frame: Point) -> Node:
    slopes = ((unit, matrices.with_axes(_slope(value, {x: unit}), x.rank)) for unit in _units(x.shape, frame))
    return functools.reduce(add, (where(equal(unit, 1), slope, 0) for unit, slope in slopes))


def _corrected(order: list[Node], scheme: str) -> list[Node]:
    """Euler's step corrects the drift for Stratonovich's noise, and Milstein's for Itô's."""
    return [node for node in order if node.op is WIENER and is_stratonovich(node) == (scheme == "euler")]


def _with_corrections(equations: Equations, scheme: str, frame: Point) -> Equations:
    """Euler's step adds ½ (σ·∇) σ dt for each column σ of Stratonovich's noise.

    Milstein's adds ½ (N·∇) N for the whole noise N, less ½ (σ·∇) σ dt for each column of Itô's.
    """
    order = equations.order()
    wieners = [node for node in order if node.op is WIENER]
    increments = {node.operands[0]: node.operands[1] for node in order if node.op is ADVANCE}
    corrections = dict.fromkeys(increments, constant(0))

    def rebuilt(node: Node, operands: list[Node]) -> Node | None:
        # A term that is left out adds nothing, even if its coefficient is not finite.
        is_left_out = node.op is multiply and any(x is zeros(x.shape) for x in operands)
        return zeros(node.shape) if is_left_out else None

    def add_bend(values: VectorField, weight: Node) -> None:
        given = {DT: constant(0), **{w: values.get(w) or zeros(w.shape) for w in wieners}}
        noise = {state: _replaced(increment, given, rebuilt) for state, increment in increments.items()}
        for state, part in noise.items():
            corrections[state] = add(corrections[state], multiply(weight, _slope(part, noise)))

    for wiener in _corrected(order, scheme):
        for unit in _units(wiener.shape, frame):
            add_bend({wiener: unit}, multiply(_HALF if scheme == "euler" else -_HALF, DT))
    if scheme == "milstein":
        add_bend({wiener: wiener for wiener in wieners}, constant(_HALF))

    def corrected(node: Node) -> Node | None:
        if node.op is not ADVANCE:
            return None
        state, increment, *jumps = node.operands
        return ADVANCE.build([state, add(increment, corrections[state]), *jumps], node.attributes)

    return equations.rewrite(corrected)
