"""CVODES with forward or adjoint sensitivities, on compiled rates, with the examples mapped over the threads."""

from __future__ import annotations

import functools
import os
import shutil
from typing import Any

import casadi
import numpy as np

from ..harness.store import CACHE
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

    def answer(found: Any) -> dict[str, Any]:
        slopes = zip(params.items(), np.split(found[1], edges[:-1]), strict=True)
        return {"loss": found[0]} | {name: part.reshape(own.shape, order="F") for (name, own), part in slopes}

    def at(method: str, mode: str, is_compiled: bool, tolerance: float) -> Form:
        options: dict[str, Any] = {"reltol": tolerance, "abstol": tolerance * (1e-3 if case.is_stiff else 1)}
        options |= {"linear_multistep_method": method, "nonlinear_solver_iteration": METHODS[method]}
        options |= {"max_num_steps": 10**6, "steps_per_checkpoint": 2000, "disable_internal_warnings": True}
        options |= {"enable_reverse": mode == "adjoint", "enable_forward": mode == "forward"}
        if is_compiled:
            options |= {"jit": True, "compiler": "shell", "jit_options": {"flags": ["-O3", "-march=native"]}}
        times = data["times"].tolist()
        solver = casadi.integrator("solver", "cvodes", equations, times[0], times[1:], options)
        q, start, seen = (
            casadi.MX.sym("q", flat.size),
            casadi.MX.sym("start", size),
            casadi.MX.sym("y", size, case.steps),
        )
        loss = casadi.sumsqr(solver(x0=start, p=q)["xf"] - seen)
        slopes = casadi.jacobian(loss, q, {"allow_reverse": mode == "adjoint", "allow_forward": mode == "forward"})
        one = casadi.Function("one", [q, start, seen], [loss, casadi.densify(slopes.T)])
        if case.examples > 1:
            one = one.map("all", "thread", case.examples, [0], [0, 1], {"max_num_threads": os.cpu_count()})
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

    # Adjoint sensitivities fail on the stiff case, and forward ones are hopeless for the network's many weights.
    method = "bdf" if case.is_stiff else "adams"
    modes = ["forward"] if case.is_stiff else ["adjoint"] if case.kind == "neural" else ["forward", "adjoint"]
    return {f"{method}, {mode}": functools.partial(build, method, mode) for mode in modes}
