"""The second model of an adaptive ODE, which finds its mesh. Each of its steps is one attempt at a substep.

The first model then runs on that mesh as if it had been given, so every mode and order of derivative serves. An attempt
that is rejected stays in the mesh as a substep of no length. Nothing here is differentiated for a result: a fault could
cost accuracy, which tests measure, but could not part a gradient from its loss.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import sympy

from ...errors import ModelError
from ...ir import INPUT, STATE, Equations, Level, Node, Recurrence, Role, Specification, reachable, topological_order
from ...ir.lengths import clocks_in
from ...ir.operations import ADVANCE, Fold, arrays, is_draw, mesh
from ...ir.operations import elementwise as ew
from ...ir.operations.elementwise import add, maximum, multiply, subtract, where
from ...ir.operations.integers import input_for
from ...ir.operations.masks import is_mask
from ...ir.operations.pools import OnSamples
from ...ir.shapes import size_symbol
from ..diffusions.substeps import is_drawn_each_step, is_on_mesh
from ..diffusions.systems import System, ito_system, moved, within_the_step
from ..surfaces.steps import on_its_surface
from .accuracy import Gauge, Measured, Precision, is_held_back, scattered
from .blur import Blur
from .control import Control
from .features import strains_of
from .flow import Flow
from .probes import PROBES_INPUTS, with_probe
from .reuse import carried_values, rules_of
from .schemes import ODE_SCHEMES, flow_of
from .switches import between_switches, switches_in
from .thresholds import FIXED_STEPS

#: Its own inputs have a space in their names, so that no line of a model has bound them.
TOLERANCE = INPUT(Role.PARAM, "the tolerance", (), Level.CALL)
_ACCEPTED = INPUT(Role.VARIABLE, "accepted", (), Level.STEP)
_REPORT = Role.OUTPUT.of("mesh report")
_IS_ACCEPTED = ew.not_equal(_ACCEPTED, 0)


class Mesher(NamedTuple):
    """`context` has what the first model must compute for it, such as a draw or the result of an earlier pass."""

    model: Specification
    context: dict[str, Node]

    def serving(self, entry_points: Iterable[Equations]) -> Specification:
        """With only the outputs that the module needs for these."""
        read = {x for own in entry_points for x in own.order() if x.op is INPUT and x.leaf.role is Role.STEP}
        keys = {_REPORT, *map(_output_for, read | {mesh.IS_LAST, mesh.NUMBER})}
        equations = self.model.equations
        return self.model.with_equations(
            equations.with_results({k: x for k, x in equations.results.items() if k in keys})
        )


def _output_for(leaf: Node) -> str:
    return Role.OUTPUT.of(f"mesh {leaf.leaf.name}")


def mesher_of(model: Specification) -> Mesher | None:
    if not is_on_mesh(model) or model.options["scheme"] not in mesh.ADAPTIVE_SCHEMES:
        return None
    system = ito_system(model)
    if not (flow := flow_of(system)).rates:
        return None
    if "time" in model.stacked_clocks:
        raise _refusal(system, "a stack over time holds a value for each step, and none for substeps", None)
    switches, name = switches_in(flow), "steps_" + "_" * max((len(size.name) for size in model.sizes), default=0)
    read = within_the_step(flow.rates.values())
    is_periodic = any(x is mesh.NOW or ew.is_periodic(x) for x in read)
    # A curved gap is integrated like a rate, so that no substep is long enough to hold two of its roots.
    gaps = {ew.stop_gradient(own.gap): own.slope for own in switches if not own.is_affine}
    flow = between_switches(dataclasses.replace(flow, rates=flow.rates | gaps), switches)
    attempt = _Attempt(system, flow.stable())
    may_pulse = bool(attempt.strains) and mesh.NOW in read
    control = Control(size_symbol(name), switches, model.options["dtype"], is_periodic, may_pulse)
    equations, context = _without_context(system, attempt.controlled(control))
    return Mesher(_specification(model, _by_number(equations, control), control), context)


def _refusal(system: System, reason: str, node: Node | None) -> ModelError:
    model = system.model
    source = model.equations.source_of(node, model.declared_at[""]) if node else model.declared_at[""]
    return ModelError(f'"{model.options["scheme"]}" cannot choose the substeps, as {reason}', FIXED_STEPS, source)


def _is_context(node: Node, equations: Equations) -> bool:
    if node.level is Level.ROW and not clocks_in(*node.shape) and any(clocks_in(*x.shape) for x in node.operands):
        # It sums up a stack, which the mesher could not hold.
        return True
    rules = (equations.recurrences.get(x) for x in node.operands)
    return (
        isinstance(node.op, Fold | OnSamples) or is_draw(node) or is_mask(node) or any(x and x.backward for x in rules)
    )


class _Attempt:
    """One substep and its error, while the mesh and the verdict on it are still inputs."""

    def __init__(self, system: System, flow: Flow) -> None:
        self.system, self.flow, self.scheme = system, flow, ODE_SCHEMES[system.model.options["scheme"]]
        step, written = self.scheme.step(flow), system.model.equations
        if known := carried_values(system, flow, step):
            step = self.scheme.step(flow := dataclasses.replace(flow, known=known))
        self.recurrences = written.recurrences | rules_of(system, flow, step, _IS_ACCEPTED)
        self.values = dict[Node, Measured]()
        shaken = {x: multiply(multiply(TOLERANCE, scattered(x, k)), x) for k, x in enumerate(flow.states)}
        here, nearby = flow.at({}, 0), flow.at(shaken, 0)
        for key in flow.rates:
            change, error = (arrays.broadcast(own.get(key) or arrays.zeros(()), key.shape) for own in step[:2])
            if key in flow.states:
                own = Measured(key, on_its_surface(system, key, add(key, change)), error)
            else:
                total = STATE(Role.HELD, f"integral:{len(self.values)}", key.shape, Level.STEP)
                self.recurrences[total] = Recurrence(arrays.zeros(key.shape), total)
                own = Measured(
                    total, add(total, change), error, multiply(flow.length, subtract(nearby[key], here[key]))
                )
            parts = {k: x for k, x in enumerate(own) if x}
            self.values[key] = Measured(*moved(parts, system.jumped).values())
            leaving = where(_IS_ACCEPTED, self.values[key].after, self.values[key].before)
            self.recurrences[own.before] = self.recurrences[own.before]._replace(next=leaving)
        is_stiff = is_held_back(step, flow.states, flow.length, self.scheme.longest_accurate)
        self.is_stiff = is_stiff and moved({0: is_stiff}, system.jumped)[0]
        strains = strains_of(flow, step, TOLERANCE, Precision.of(system.model.options["dtype"]))
        self.strains = list(moved(dict(enumerate(strains)), system.jumped).values())
        self.ends = [moved(own, system.jumped) for own in (here, flow.at(step.change, 1))] if strains else []

    def controlled(self, control: Control) -> Equations:
        """Its results are the mesh, and a report on each row."""
        measured = [x for own in self.values.values() for x in own if x]
        roots = [*measured, *filter(None, [self.is_stiff]), *self.strains, *(own.gap for own in control.switches)]
        equations = Equations({str(k): x for k, x in enumerate(roots)}, self.recurrences)
        # What a state with a `.next` reads of the step's end.
        equations = equations.rebuild(lambda old, _: self.values[old.operands[0]].after if old.op is ADVANCE else None)
        equations = Equations(equations.results, self.recurrences | equations.recurrences)
        probed, slopes = self._probed(equations)
        gauge = Gauge(TOLERANCE, _IS_ACCEPTED, Precision.of(self.system.model.options["dtype"]))
        ratio, is_blurred, blurred_at, rules = gauge.ratio(self.values, slopes), None, None, probed.recurrences
        if self.strains:
            # A strain grows with the length itself, and an error with this power of it.
            ratio = maximum(ratio, ew.power(self.strains[0], self.scheme.order))
            blur, (start, end) = Blur(gauge, ratio, self.strains[1]), self.ends
            blur.watch(self.values.values(), slopes.values(), ((start[k], end[k]) for k in self.values))
            if control.may_pulse:
                blur.watch_times(self.values, slopes)
            is_blurred, blurred_at = ew.logical_and(control.is_ending, blur.is_too_much), blur.time
            rules = rules | blur.recurrences
            ratio = where(is_blurred, sympy.oo, ratio)
        accepted, is_last = (where(condition, 1, 0) for condition in control.verdict(ratio))
        outputs = {_output_for(x): x for x in (*control.values, mesh.IS_LAST)}
        # As a real number, it is written a block at a time.
        outputs[_output_for(mesh.NUMBER)] = control.state["finished"]
        outputs |= {_output_for(x): where(_IS_ACCEPTED, x, 0) for x in (mesh.SUBSTEP, mesh.FROM_SWITCH)}
        rules = rules | gauge.recurrences | control.recurrences(ratio, self.scheme.order, self.is_stiff, is_blurred)
        whole = Equations(outputs | {_REPORT: control.report(blurred_at)}, rules)
        return _with_values(_with_values(whole, {_ACCEPTED: accepted, mesh.IS_LAST: is_last}), control.values)

    def _probed(self, equations: Equations) -> tuple[Equations, dict[Node, Measured]]:
        sources = [x for x in _read_for_the_path(equations) if _is_probed(x, equations)]
        probed, tangents = with_probe(equations, sources)

        def slope(x: Node | None) -> Node | None:
            return x and arrays.broadcast(tangents.get(x) or arrays.zeros(()), x.shape)

        slopes = {key: Measured(*map(slope, own)) for key, own in self.values.items() if own.error in tangents}  # type: ignore[arg-type]
        return probed, slopes


def _is_probed(node: Node, equations: Equations) -> bool:
    is_input = node.op is INPUT and node.leaf.role in (Role.PARAM, Role.DATA, Role.SERIES, Role.START)
    is_own = node is TOLERANCE or is_mask(node) or ew.is_condition(node) or node.dtype.is_integer
    return (is_input or _is_context(node, equations)) and not is_own


def _read_for_the_path(equations: Equations) -> list[Node]:
    """All that the results depend on, as far back as the context."""
    return reachable(equations.results.values(), lambda x: () if _is_context(x, equations) else equations.origins(x))


def _with_values(equations: Equations, values: dict[Node, Node]) -> Equations:
    """Some inputs of each step replaced, though not within the context, which has a mesh of its own."""
    is_backward = {state for state, rule in equations.recurrences.items() if rule.backward}
    held = {x: x for x in equations.order() if not is_backward.isdisjoint(x.operands)}
    rules = {state: rule for state, rule in equations.recurrences.items() if not rule.backward}
    leaving = moved({state: rule.next for state, rule in rules.items()}, values | held)
    recurrences = equations.recurrences | {state: rule._replace(next=leaving[state]) for state, rule in rules.items()}
    return Equations(moved(equations.results, values | held), recurrences)


def _without_context(system: System, equations: Equations) -> tuple[Equations, dict[str, Node]]:
    written = system.model.equations
    own, reported = set(written.order()), topological_order([equations.results[_REPORT]])
    moving = written.dependents([x for x in own if x.op is ADVANCE] + system.states + list(system.integrands))

    def is_context(node: Node) -> bool:
        return node not in reported and _is_context(node, written)

    read = reachable(equations.results.values(), lambda x: () if is_context(x) else equations.origins(x))
    context, inputs = {}, {}
    for k, node in enumerate(filter(is_context, read)):
        if is_drawn_each_step(node):
            raise _refusal(system, f"the path reads `{node.leaf.name}`, which is drawn anew at each step", node)
        if node in moving or node not in own:
            raise _refusal(system, "a rate or a start reads a reduction of a path, over time or over samples", node)
        if clocks_in(*node.shape):
            raise _refusal(system, "the path reads a stack over time", node)
        role, level = (Role.SERIES, Level.STEP) if node.level.clock else (Role.DATA, Level.ROW)
        context[Role.CONTEXT.of(k)] = node
        inputs[node] = input_for(node, role, f"context {k}", level)
    return equations.rebuild(lambda old, _: inputs.get(old)), context


def _by_number(equations: Equations, control: Control) -> Equations:
    """A series becomes an array of its row, from which each attempt takes the entry of its step."""

    def whole(node: Node) -> Node | None:
        if node is mesh.COUNT:
            return control.count
        if node.op is not INPUT or node.leaf.role is not Role.SERIES:
            return None
        leaf = node.leaf._replace(role=Role.DATA, shape=(control.steps, *node.shape), level=Level.ROW)
        return arrays.take(INPUT.build((), (leaf,)), control.number)

    return equations.rewrite(whole)


def _specification(model: Specification, equations: Equations, control: Control) -> Specification:
    # The stable forms know the length of a substep by its name.
    _, length, _ = equations.results[_output_for(mesh.SUBSTEP)].operands
    equations = dataclasses.replace(equations, names={length: mesh.SUBSTEP.leaf.key})
    order = equations.order()
    declared = (Role.PARAM, Role.DATA, Role.STATE)
    leaves = {x.leaf.name: x for x in order if x.op in (INPUT, STATE) and x.leaf.role in declared}
    leaves |= {x.leaf.name: x for x in (*control.inputs, PROBES_INPUTS)}
    # These only bring in the sizes.
    leaves |= {f"size {n}": INPUT(Role.PARAM, f"size {n}", (n,), Level.CALL) for n in model.sizes}
    names = [*leaves, *equations.results_of(Role.OUTPUT)]
    return Specification(
        name=model.name,
        doc="",
        options=model.options | {"mesh": False},
        sizes=(*model.sizes, control.steps),
        leaves=leaves,
        settings={name: {} for name in names},
        declared_at=dict.fromkeys(["", *names], model.declared_at[""]),
        equations=equations,
        fixed_sizes=model.fixed_sizes,
    )
