"""CVODES with forward or adjoint sensitivities, on compiled rates, with the examples mapped over the threads."""

from __future__ import annotations

import functools
import os
import shutil
from typing import Any

import casadi
import numpy as np

from ..harness.store import CACHE, cores
from ..harness.suite import Form, Forms
from .problem import STATES, Ode

#: Each multistep method, with the iteration that suits it.
METHODS = {"adams": "functional", "bdf": "newton"}


def forms(case: Ode) -> Forms:
    params, data, size = case.params(), case.data(), STATES[case.kind]
    flat, edges = np.concatenate([x.ravel("F") for x in params.values()]), np.cumsum([x.size for x in params.values()])
    symbols = casadi.MX if case.kind == "neural" else casadi.SX
    p, x = symbols.sym("p", flat.size), symbols.sym("x", size)
    parts = zip(params.items(), casadi.vertsplit(p, [0, *edges.tolist()]), strict=True)
    rates = case.rates(casadi, {name: casadi.reshape(part, len(own), -1) for (name, own), part in parts}, x)
    equations = {"x": x, "p": p, "ode": casadi.vertcat(*rates) if isinstance(rates, list) else rates}
    if case.kind != "neural":
        # Written out, the forward sensitivities take a fraction of the time that CasADi's own do.
        tangents = casadi.SX.sym("tangents", size, flat.size)
        moving = casadi.jacobian(equations["ode"], x) @ tangents + casadi.jacobian(equations["ode"], p)
        extended = {"x": casadi.veccat(x, tangents), "p": p, "ode": casadi.veccat(equations["ode"], moving)}

    def answer(found: Any) -> dict[str, Any]:
        slopes = zip(params.items(), np.split(found[1], edges[:-1]), strict=True)
        return {"loss": found[0]} | {name: part.reshape(own.shape, order="F") for (name, own), part in slopes}

    def at(method: str, mode: str, is_compiled: bool, tolerance: float) -> Form:
        options: dict[str, Any] = {"reltol": tolerance, "abstol": tolerance * (1e-3 if case.is_stiff else 1)}
        options |= {"linear_multistep_method": method, "nonlinear_solver_iteration": METHODS[method]}
        options |= {"max_num_steps": 10**6, "steps_per_checkpoint": 2000, "disable_internal_warnings": True}
        if is_compiled:
            options |= {"jit": True, "compiler": "shell", "jit_options": {"flags": ["-O3", "-march=native"]}}
        times = data["times"].tolist()
        solver = casadi.integrator(
            "solver", "cvodes", extended if mode == "forward" else equations, times[0], times[1:], options
        )
        q, start, seen = casadi.MX.sym("q", flat.size), casadi.MX.sym("x", size), casadi.MX.sym("y", size, case.steps)
        if mode == "forward":
            path = solver(x0=casadi.vertcat(start, casadi.DM(size * flat.size, 1)), p=q)["xf"]
            loss = casadi.sumsqr(misses := path[:size, :] - seen)
            slopes = [2 * casadi.dot(misses, path[size * k : size * (k + 1), :]) for k in range(1, flat.size + 1)]
        else:
            loss = casadi.sumsqr(solver(x0=start, p=q)["xf"] - seen)
            slopes = [casadi.gradient(loss, q)]
        one = casadi.Function("one", [q, start, seen], [loss, casadi.densify(casadi.vertcat(*slopes))])
        if case.examples > 1:
            every = [q, *(casadi.MX.sym(own.name(), size, own.size2() * case.examples) for own in (start, seen))]
            each = one.map(case.examples, "thread", cores())(*every)
            one = casadi.Function("all", every, list(map(casadi.sum2, each)))
        buffer, evaluate = one.buffer()
        arrays = [flat, data["start"].ravel(), data["seen"].ravel(), np.zeros(1), np.zeros(flat.size)]
        for k, array in enumerate(arrays):
            (buffer.set_arg if k < 3 else buffer.set_res)(k % 3, memoryview(array))

        def run() -> Any:
            evaluate()
            return *arrays[3:], buffer

        return Form(run, answer)

    def build(method: str, mode: str) -> Form:
        tried = []
        form = case.loosest(lambda tolerance: tried.append(tolerance) or at(method, mode, False, tolerance))
        if not shutil.which("gcc"):
            return form
        # The compiler leaves its files where it runs.
        os.chdir(CACHE)
        return at(method, mode, True, tried[-1])

    # On the small equations, adjoint sensitivities take several times as long, or fail.
    method, mode = "bdf" if case.is_stiff else "adams", "adjoint" if case.kind == "neural" else "forward"
    return {f"{method}, {mode}": functools.partial(build, method, mode)}
