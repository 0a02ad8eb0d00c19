"""Rewrites a model with SDEs or metrics into plain equations with noise at each step, before it is differentiated."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from ...errors import ModelError
from ...ir import Equations, Level, Node, Role, Specification, parsed
from ...ir.operations import DT, NORMAL, arrays, estimator_of
from ...ir.operations.elementwise import multiply, sqrt
from ...ir.operations.increments import ADVANCE, GEOMETRIC, INTEGRAL, is_continuous, is_stratonovich
from ...ir.operations.mesh import SUBSTEP
from ..draws.choice import shift_advice
from ..draws.estimators import Estimated, at_their_levels, chosen_estimators, estimate
from ..odes.schemes import ODE_SCHEMES, solved
from ..odes.thresholds import kink_checks
from ..surfaces.holding import GENERATOR, has_surfaces
from ..surfaces.steps import held_on_surfaces
from . import euler, milstein
from .path_checks import LOSS_CHECK, LOSS_MESSAGE, empty_steps, path_checks, with_loss_check
from .systems import UNIT, System, VectorField, ito_system, moved
from .transitions import NoDensity, Transition, coupled_with, transition

SCHEMES: dict[str, Callable[[System, Node, VectorField], VectorField]] = {
    "euler": euler.step,
    "milstein": milstein.step,
}


def has_paths(equations: Equations) -> bool:
    return is_continuous(equations) or has_surfaces(equations) or any(x.op is GEOMETRIC for x in equations.order())


def simulate(
    model: Specification,
    choose: Callable[[Specification, set[Node], bool], tuple[dict[str, str], bool]] = chosen_estimators,
    rewrite: Callable[[Specification, Callable[[str], str], set[Node]], Estimated] | None = None,
    advise: Callable[[list[str]], Callable[[str], str]] | None = None,
) -> Estimated:
    """Each dW follows its noise where that is unbiased. Otherwise the states that it moves are drawn in its place.

    Second derivatives `choose` their own estimators, `rewrite` the draws for those, and `advise` on their refusals.
    """
    system, scheme = ito_system(model), model.options["scheme"]
    checks = {f"path{k}": check for k, check in enumerate(path_checks(system))}
    standard = {
        w: NORMAL(w.leaf.name, arrays.zeros(w.shape), [UNIT], "std", estimator_of(w), Level.STEP)
        for w in system.wieners
    }
    if scheme in ODE_SCHEMES:
        leaving = solved(system)
    else:
        dW = {w: multiply(sqrt(system.length), eps) for w, eps in standard.items()}
        leaving = SCHEMES[scheme](system, system.length, dW) | {key: key.operands[0] for key in system.integrands}
    system, leaving, of_surfaces = held_on_surfaces(system, leaving)
    checks = of_surfaces | checks | kink_checks(system, leaving)
    counts = {Role.CHECK.of(key): check.count for key, check in checks.items()}

    def scored(is_wary: bool) -> tuple[Specification, list[Transition], list[str]]:
        estimators, _ = choose(_stepped(system, leaving, counts), system.charted, is_wary)
        transitions, obstacles = _transitions(system, estimators)
        stepped = _stepped(
            system, leaving | {x: n for t in transitions for x, n in t.leaving.items()}, counts, transitions
        )
        # A joint draw is named after all of its Wiener processes.
        lines = {t.draw.leaf.name: system.line_of(next(iter(t.leaving))) for t in transitions}
        return dataclasses.replace(stepped, declared_at=lines | stepped.declared_at), transitions, obstacles

    stepped, transitions, obstacles = scored(is_wary=True)
    if transitions and choose(stepped, system.charted, True)[1]:
        stepped, transitions, obstacles = scored(is_wary=False)
    if transitions and system.length is SUBSTEP:
        checks = {"empty": (empty := empty_steps())} | checks
        counts = {Role.CHECK.of("empty"): empty.count}
        stepped = stepped.with_equations(stepped.equations.with_results(stepped.equations.results | counts))
    advice = (advise or _advice)(obstacles) if system.wieners else shift_advice
    values, equations, theorems, hazards = (rewrite or estimate)(stepped, advice, system.charted)

    def finished(plain: Equations) -> Equations:
        plain = plain.rewrite({joint: parts for t in transitions for joint, parts in t.noise.items()}.get)
        return with_loss_check(plain) if system.states else plain

    messages = {key: check.message for key, check in checks.items()} | values.checks
    if LOSS_CHECK in (equations := finished(equations)).results:
        messages[parsed(LOSS_CHECK)[1]] = LOSS_MESSAGE
    theorems += [GENERATOR] if has_surfaces(model.equations) else []
    theorems += system.claims + ([f"scheme-{scheme}"] if leaving else [])
    if any(map(is_stratonovich, system.wieners)):
        theorems.append("scheme-stratonovich")
    if transitions:
        theorems.append("scheme-transition")
    values = dataclasses.replace(values, equations=finished(values.equations), checks=messages)
    return Estimated(values, equations, theorems, hazards)


def _stepped(
    system: System, leaving: VectorField, counts: dict[str, Node], transitions: Sequence[Transition] = ()
) -> Specification:
    """`leaving` has each state after a turn of the scheme, and what that adds to each integral."""
    written = system.model.equations
    leaving = moved(leaving, system.jumped, [t.draw for t in transitions])
    equations = written.with_results(written.results | counts)

    def replacement(node: Node, operands: list[Node]) -> Node | None:
        return leaving[operands[0]] if node.op is ADVANCE else leaving[node] if node.op is INTEGRAL else None

    # A path may read a fold over an earlier one.
    while any(node.op in (ADVANCE, INTEGRAL) for node in equations.order()):
        equations = equations.rebuild(replacement)
        equations = dataclasses.replace(equations, recurrences=written.recurrences | equations.recurrences)
    return system.model.with_equations(at_their_levels(equations.rewrite({DT: system.length}.get), written))


def _transitions(system: System, estimators: dict[str, str]) -> tuple[list[Transition], list[str]]:
    """The draws for "score", and why some cannot be made. Without one, a jump is harmless only if nothing moves it."""
    model, found, obstacles = system.model, [], []
    scored = [w for w in system.wieners if estimators.get(w.leaf.name) == "score" and system.moved_by({w: w})]
    for group in dict.fromkeys(tuple(coupled_with(system, wiener)) for wiener in scored):
        try:
            if model.options["scheme"] != "euler" and system.bend(*[{w: w for w in system.wieners}] * 2):
                raise NoDensity('the step is not Gaussian, as it would be with `scheme="euler"`')
            if followed := [w.leaf.name for w in group if estimator_of(w) == "reparam"]:
                raise NoDensity(f'`{followed[0]}` moves the same states, and has the estimator "reparam"')
            found.append(transition(system, group, system.length))
        except NoDensity as reason:
            for wiener in (w for w in group if estimator_of(w) == "score"):
                raise ModelError(
                    f'"score" needs Euler\'s transition density, with a diffusion of full rank, and {reason}',
                    f'mend that, or give `{wiener.leaf.name}` the estimator "auto"',
                    model.declared_at[wiener.leaf.name],
                ) from None
            obstacles.append(str(reason))
    return found, obstacles


def _advice(obstacles: list[str]) -> Callable[[str], str]:
    def advice(name: str) -> str:
        if obstacles:
            return f'smooth the jump, or give the steps the density that "score" needs: now {obstacles[0]}'
        return (
            f"let `{name}` act only on the start, drift or diffusion of states that have noise, as in "
            f"`x.init = x0 - {name}` and `x.final > 0`; or smooth the jump, or hold `{name}` with `sg.stop_gradient`"
        )

    return advice
