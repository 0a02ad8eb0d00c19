"""Each solver and mode, with the examples mapped or as one system, and with a checkpoint for every step."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import diffrax
import jax
import jax.numpy as jnp

from ..harness.jax_forms import MODES, jitted
from ..harness.suite import Form, Forms
from .problem import LADDER, Ode

jax.config.update("jax_enable_x64", True)
#: Room for the tightest tolerance, and then the multiple that the timed program's room is rounded up to.
MOST_STEPS, GRAIN = 4096, 32
#: Robertson's reactions would not fit that room at a tighter one.
TIGHTEST_WHEN_STIFF = 1e-9


def forms(case: Ode) -> Forms:
    data = case.data()

    def rate(t: Any, x: Any, q: Any) -> Any:
        return jnp.asarray(case.rates(jnp, q, x))

    def solved(solver: str, mode: str, is_joint: bool, room: int, q: Any, data: Any, tolerance: Any) -> Any:
        """The loss, and the most steps that an example took."""
        adjoint = diffrax.ForwardMode() if mode == "forward" else diffrax.RecursiveCheckpointAdjoint(room)
        control = diffrax.PIDController(rtol=tolerance, atol=tolerance * (1e-3 if case.is_stiff else 1))
        term = diffrax.ODETerm(jax.vmap(rate, (None, 0, None)) if is_joint else rate)
        options = {"stepsize_controller": control, "adjoint": adjoint, "max_steps": room, "throw": False}
        times, method = data["times"], getattr(diffrax, solver)()

        def solve(start: Any) -> Any:
            saved = diffrax.SaveAt(ts=times[1:])
            found = diffrax.diffeqsolve(term, method, times[0], times[-1], None, start, q, saveat=saved, **options)
            return found.ys, found.stats["num_steps"]

        if is_joint:
            paths, steps = solve(data["start"])
            paths = paths.swapaxes(0, 1)
        else:
            paths, steps = jax.vmap(solve)(data["start"]) if case.examples > 1 else solve(data["start"][0])
        return jnp.sum((paths - data["seen"]) ** 2), jnp.max(steps)

    def build(solver: str, mode: str, is_joint: bool) -> Form:
        def gradient(room: int) -> Any:
            return MODES[mode](lambda *given: solved(solver, mode, is_joint, room, *given)[0])

        roomy, tried = jax.jit(gradient(MOST_STEPS)), []

        def at(tolerance: float) -> Form:
            tried.append(tolerance)
            return Form(lambda: roomy(case.params(), data, tolerance), lambda found: found[1])

        case.loosest(at, TIGHTEST_WHEN_STIFF if case.is_stiff else LADDER[-1])
        steps = jax.jit(functools.partial(solved, solver, "forward", is_joint, MOST_STEPS))
        room = (int(steps(case.params(), data, tried[-1])[1]) // GRAIN + 1) * GRAIN
        return jitted(gradient(room), case.params(), data, tried[-1])

    solvers = ["Kvaerno5"] if case.is_stiff else ["Tsit5", "Dopri8"]
    modes, joins = ["reverse"] if case.kind == "neural" else MODES, [False, True][: 1 + (case.examples > 1)]
    return {
        f"{solver}, {mode}{', as one system' if is_joint else ''}": functools.partial(build, solver, mode, is_joint)
        for solver, mode, is_joint in itertools.product(solvers, modes, joins)
    }
