"""A Rosenbrock scheme for stiff equations: order 4, with an embedded one of order 3, and both L-stable.

    kᵢ = h f(t + αᵢ h, x + Σ αᵢⱼ kⱼ) + γᵢ h² ∂f/∂t + h J Σ γᵢⱼ kⱼ,   x' = x + Σ bᵢ kᵢ,   βᵢⱼ = αᵢⱼ + γᵢⱼ

J is the Jacobian, which is derived from the equations. The scheme is built as Hairer and Wanner build RODAS, from free
coefficients that are those of RODAS to two digits. The others are exact, so the order conditions reduce to 0.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import sympy

from ...ir import INPUT, Level, Node, Role, constant
from ...ir.operations import arrays, linalg, matrices, mesh
from ...ir.operations.elementwise import multiply, subtract
from ...ir.shapes import ZERO, size_of
from ..derivatives.inner_gradients import gradient
from ..diffusions.systems import UNIT, VectorField, moved, summed
from .flow import Flow, Step, combined
from .runge_kutta import Row, fractions

ORDER = 4
#: With up to so many states, all of them scalars, the Jacobian is written entry by entry.
_FEW_STATES = 8


class Coefficients(NamedTuple):
    """The rows of α and of β below the diagonal, where β has γ. The last two rows of β are the two sets of weights."""

    gamma: sympy.Rational
    alpha: tuple[Row, ...]
    beta: tuple[Row, ...]

    def step(self, flow: Flow) -> Step:
        """In the unknowns uᵢ = Σ γᵢⱼ kⱼ, which need no product with J."""
        unit, stable = sympy.eye(len(self.alpha) + 1), flow.stable()
        alpha, beta = _lower(self.alpha), _lower(self.beta) + self.gamma * unit
        inverse = (beta - alpha).inv()
        changes, carried, weights = alpha * inverse, unit - self.gamma * inverse, beta * inverse
        solver, unknowns = _Solver(stable, multiply(self.gamma, flow.length)), list[VectorField]()
        drift = combined([1], [flow.at({}, 0, stable.along({mesh.NOW: UNIT}))], multiply(flow.length, flow.length))
        stages = []
        for i in range(unit.rows):
            stages.append((combined(changes[i, :], unknowns), sum(alpha[i, :])))
            rates = flow.at(*stages[-1])
            known = combined([self.gamma * sum((beta - alpha)[i, :]), *carried[i, :]], [drift, *unknowns])
            unknowns.append(solver.solved(summed([known, combined([1], [rates], solver.factor)])))
        error = combined(weights[-1, :] - weights[-2, :], unknowns)
        return Step(combined(weights[-1, :], unknowns), error, stages=tuple(stages))


def _lower(rows: tuple[Row, ...]) -> sympy.Matrix:
    return sympy.Matrix([[*row, *[0] * (len(rows) + 1 - len(row))] for row in ((), *rows)])


class _Solver:
    """Solves (I - factor J) u = r. No rate reads an integral, so those follow from the states by one product."""

    def __init__(self, flow: Flow, factor: Node) -> None:
        self.flow, self.factor = flow, factor
        sizes = [size_of(x.shape) for x in flow.states]
        self.spans = list(zip(itertools.accumulate(sizes, initial=ZERO), sizes, strict=False))
        self.seeds = {x: INPUT(Role.VARIABLE, f"along:{x.leaf.key}", x.shape, Level.STEP) for x in flow.states}
        slopes = {key: x for key, x in flow.along(self.seeds).items() if key not in self.seeds}
        self.of_integrals = flow.at({}, 0, slopes)
        if flow.states:
            jacobian = flow.at({}, 0, {UNIT: self._jacobian()})[UNIT]
            self.matrix = subtract(matrices.eye(jacobian.shape[0]), multiply(factor, jacobian))

    def _joined(self, field: VectorField) -> Node:
        parts = (arrays.broadcast(field.get(x) or constant(0), x.shape) for x in self.flow.states)
        return arrays.concat([arrays.reshape(part, (size_of(part.shape),)) for part in parts], 0)

    def _parted(self, vector: Node) -> VectorField:
        spans = zip(self.flow.states, self.spans, strict=True)
        return {x: arrays.reshape(arrays.slice_of(vector, 0, *span), x.shape) for x, span in spans}

    def _jacobian(self) -> Node:
        flow = self.flow
        if len(flow.states) <= _FEW_STATES and not any(x.rank for x in flow.states):
            columns = [flow.along({x: UNIT}) for x in flow.states]
            rows = [[column.get(x) or constant(0) for column in columns] for x in flow.states]
            return arrays.stack(list(map(arrays.stack, rows)))
        whole = self._joined({x: x for x in flow.states})
        variable = INPUT(Role.VARIABLE, "states", whole.shape, Level.STEP)
        jacobian = gradient(self._joined(moved(flow.rates, self._parted(variable))), variable)
        return moved({UNIT: jacobian}, {variable: whole})[UNIT]

    def solved(self, right: VectorField) -> VectorField:
        states = self._parted(linalg.solve(self.matrix, self._joined(right))) if self.flow.states else {}
        carried = moved(self.of_integrals, {self.seeds[x]: u for x, u in states.items()})
        return summed([right, combined([1], [carried], self.factor)]) | states


_FIFTH = (
    "1263832974612559/499716209999412 -25195548967825/71388029999916 -2323612497360025/1166004489998628 "
    "571539409375/1008654403113"
)
_ALPHA = (
    "39/100",
    "3/20 3/50",
    "-33/100 71/100 1/4",
    "-367753057304330423959/80267332661330552010 9520561476578037722/5733380904380753715 "
    "761771326512566014583/187290442876437954690 -47396928767427283/324031908090723105",
    f"{_FIFTH} 1/4",
)
_BETA = (
    "3/100",
    "397/66825 289/5346",
    "9244111760371/7563382940025 920515852979/4840565081616 -176545089/164628272",
    _FIFTH,
    "24669866/70057575 77872/400329 -953432/6538707 3133064/6538707 -13/100",
)
COEFFICIENTS = Coefficients(sympy.Rational(1, 4), tuple(map(fractions, _ALPHA)), tuple(map(fractions, _BETA)))
