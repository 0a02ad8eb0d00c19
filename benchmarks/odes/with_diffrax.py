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
from .problem import Ode

jax.config.update("jax_enable_x64", True)
#: The tightest tolerance and the steps that it needs room for, by whether the case is stiff.
TIGHTEST = {False: (1e-10, 640), True: (1e-9, 8192)}
#: The timed program has room for its own steps, rounded up to a multiple of this.
GRAIN = 8


def forms(case: Ode) -> Forms:
    data, (tightest, most_steps) = case.data(), TIGHTEST[case.is_stiff]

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

        roomy, tried = jax.jit(gradient(most_steps)), []

        def at(tolerance: float) -> Form:
            tried.append(tolerance)
            return Form(lambda: roomy(case.params(), data, tolerance), lambda found: found[1])

        case.loosest(at, tightest)
        steps = jax.jit(functools.partial(solved, solver, "forward", is_joint, most_steps))
        room = (int(steps(case.params(), data, tried[-1])[1]) // GRAIN + 1) * GRAIN
        return jitted(gradient(room), case.params(), data, tried[-1])

    solvers = ["Kvaerno5"] if case.is_stiff else ["Tsit5", "Dopri8"]
    modes = ["reverse"] if case.kind == "neural" else MODES
    choices = list(itertools.product(solvers, modes, [case.examples > 1]))
    # Mapped examples took three times as long, and longer still with the other solver or mode.
    choices += [(solvers[0], "reverse", False)] if case.examples > 1 else []
    return {
        f"{solver}, {mode}{', as one system' if is_joint else ''}": functools.partial(build, solver, mode, is_joint)
        for solver, mode, is_joint in choices
    }
