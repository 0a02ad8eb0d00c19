"""A model's Itô drift and diffusion as SymPy matrices, in the user's names."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy

from ..calculus.analysis.signs import is_positive
from ..calculus.diffusions.systems import System, ito_system
from ..errors import ModelError
from ..ir import INPUT, STATE, Node, Point, Specification, Symbols, constant_value, topological_order
from ..ir.interpreter import Evaluation, Function
from ..ir.lengths import clocks_in
from ..ir.operations import DT, LAW, TIME, Fold, is_draw, masks
from ..ir.operations.arrays import gather, scatter
from ..ir.operations.elementwise import isnan, softplus
from ..ir.operations.integers import argmax
from ..ir.operations.matrix_exponential import expm
from ..ir.operations.stationary import lyapunov
from ..ir.operations.timeline import step_count, step_number
from ..ir.shapes import as_ints
from ..templates.support.interface.spelling import known_as

MEASURES = ("coordinates", "volume")
_SWITCHES = (sympy.Piecewise, sympy.Max, sympy.Min, sympy.Abs, sympy.sign, sympy.Heaviside)
#: An expression with more operations gets a line of its own, or one that is read twice would double with each line.
_LONGEST = 60


class Chart(NamedTuple):
    """A metric is positive definite where its `pivots` are positive. Its chart ends where a wall changes sign."""

    pivots: sympy.Matrix
    walls: sympy.Matrix


class Lines(dict[sympy.Symbol, sympy.Expr]):
    """Symbols that stand for expressions, each in terms of those before it."""

    def behind(self, expressions: Iterable[sympy.Expr]) -> list[tuple[sympy.Symbol, sympy.Expr]]:
        """The lines that `expressions` need, in order."""
        needed = self._reached(expressions)
        return [line for line in self.items() if line[0] in needed]

    def read_by(self, expressions: Iterable[sympy.Expr]) -> set[sympy.Symbol]:
        return self._reached(expressions) - self.keys()

    def _reached(self, expressions: Iterable[sympy.Expr]) -> set[sympy.Symbol]:
        reached = sympy.Tuple(*expressions).free_symbols
        for symbol in reversed(self):
            if symbol in reached:
                reached |= self[symbol].free_symbols
        return reached


@dataclasses.dataclass(frozen=True)
class Coefficients:
    """dx = drift dt + diffusion dW. The density is against sqrt(`determinant`) dx."""

    states: sympy.Matrix
    time: sympy.Symbol
    drift: sympy.Matrix
    diffusion: sympy.Matrix
    determinant: sympy.Expr
    charts: list[Chart]
    lines: Lines

    def moments(self) -> dict[tuple[int, ...], sympy.Expr]:
        """The drift of state i under (i,), and the entry of σσᵀ under (i, j) for i ≤ j."""
        covariance, states = self.diffusion * self.diffusion.T, range(len(self.states))
        pairs = itertools.combinations_with_replacement(states, 2)
        return {(i,): self.drift[i] for i in states} | {pair: covariance[pair] for pair in pairs}


def symbols_of(leaf: Node) -> list[sympy.Symbol]:
    return [_symbol(leaf.leaf.name, index) for index in np.ndindex(as_ints(leaf.shape))]


def unused_name(name: str, model: Specification) -> str:
    return unused_name(f"{name}_", model) if name in model.leaves else name


def coefficients_of(model: Specification, against: str, names: Sequence[str] | None = None) -> Coefficients:
    """For the scalar states in `names`, which no other state may move. By default for all, and with no `lines`."""
    if against not in MEASURES:
        raise ValueError(f"against must be {' or '.join(map(repr, MEASURES))}, and got {against!r}")
    system = ito_system(model)
    if not system.states:
        fix = "write `x.d = drift * sg.dt + diffusion * dW`"
        raise ModelError(
            "only an SDE has a Fokker–Planck equation, and no state has a `.d`", fix, model.declared_at[""]
        )
    for state in system.jumped:
        raise ModelError(
            f"a Fokker–Planck equation has no steps, so it cannot hold the `.jump` of `{state.leaf.name}`",
            "solve between the jumps, and shift the density yourself; or simulate paths",
            system.line_of(state),
        )
    reader = _Reader(system, makes_lines=names is not None)
    reader.require_readable(system.states)
    places = {x.name: (x, state, k) for state in system.states for k, x in enumerate(symbols_of(state))}
    names = names and [known_as(name, places) for name in names]
    if unknown := [name for name in names or () if name not in places]:
        raise ValueError(f"grid names {unknown[0]!r}, and the states with a `.d` are: {', '.join(places)}")
    chosen = [places[name] for name in names or places]
    if held := [x for x in (own.normals.point for own in system.surfaces) if any(x is y for _, y, _ in chosen)]:
        raise ModelError(
            f"`{held[0].leaf.name}` is held on a surface, and has no density in the space around it",
            "write the motion in a chart, with `sg.Metric`; `walls=` of `sg.density` can make an angle periodic",
            system.line_of(held[0]),
        )
    states = sympy.Matrix([x for x, _, _ in chosen])
    rows = [
        [reader.matrix([field[state]])[k] if state in field else 0 for field in (system.drift, *system.columns())]
        for _, state, k in chosen
    ]
    both = sympy.Matrix(rows)
    determinant = _determinant(system, reader, states) if against == "volume" else sympy.S.One
    others = {x for state in reader.states_read for x in symbols_of(state)} - set(states)
    if missing := sorted(map(str, reader.lines.read_by([*both, determinant]) & others)):
        raise ValueError(
            f"the density of {', '.join(map(str, states))} has no equation of its own, as it depends on the state "
            f"{missing[0]}: that needs a `.d`, and a place in any grid"
        )
    charts = [
        Chart(reader.matrix(manifold.pivots), reader.matrix([x for x in manifold.walls if not is_positive(x)]))
        for manifold in system.manifolds
        if set(reader.matrix(manifold.coordinates)) & set(states)
    ]
    return Coefficients(states, reader.time, both[:, 0], both[:, 1:], determinant, charts, reader.lines)


def _determinant(system: System, reader: _Reader, states: sympy.Matrix) -> sympy.Expr:
    if len(system.manifolds) != 1:
        raise ValueError(f"against='volume' needs one `sg.Metric` in the model, and it uses {len(system.manifolds)}")
    (manifold,) = system.manifolds
    coordinates = reader.matrix(manifold.coordinates)
    if not set(coordinates) <= set(states):
        raise ValueError(f"against='volume' needs all of the metric's coordinates: {', '.join(map(str, coordinates))}")
    determinant = reader.matrix([manifold.matrix]).reshape(len(coordinates), len(coordinates)).det("berkowitz")
    if reader.time in reader.lines.read_by([determinant]):
        raise ValueError("against='volume' needs a metric whose volume is constant in time")
    return determinant


def _symbol(name: str, index: tuple[int, ...]) -> sympy.Symbol:
    return sympy.Symbol(name + (str(list(index)) if index else ""), real=True)


def _softplus(x: sympy.Expr) -> sympy.Expr:
    """Without overflow, however steep it is."""
    return sympy.Piecewise((x + sympy.log(1 + sympy.exp(-x)), x > 0), (sympy.log(1 + sympy.exp(x)), True))


def _fault(node: Node) -> tuple[str, str] | None:
    """The rule and the fix, if a drift or a diffusion may not read `node`."""
    lengths = sympy.Tuple(*node.shape, constant_value(node) or 0)
    if not clocks_in(*lengths) and (sizes := sorted(map(str, lengths.free_symbols))):
        return f"a density needs fixed sizes, and the size {sizes[0]} is not", f"give `sizes={{'{sizes[0]}': …}}`"
    if node.op is INPUT and node.leaf.index is not None:
        return "a density cannot read an index", "give the indexed value as data"
    picks = topological_order(node.operands[1:]) if node.op in (gather, scatter) else ()
    if node.op is argmax or any(x.op in (INPUT, STATE) or x is TIME for x in picks):
        return (
            "a density cannot read a computed index, which has no formula",
            "choose among the entries with `sg.where`",
        )
    if node is masks.TRAINING or masks.is_mask(node):
        return "a density cannot read `sg.dropout`, whose masks are no part of its equation", "leave that out"
    if node.op is expm:
        return "a density cannot read `sg.expm`, which has no formula", "write it as `sympy.Matrix([…]).exp()`"
    if node.op is lyapunov:
        return "a density cannot read `sg.lyapunov`, which has no formula", "give its value as a parameter"
    if node.op is isnan:
        return "a density cannot read `isnan`, as SymPy takes every value for a number", "test the argument instead"
    is_series, is_random = node.op is INPUT and node.level.clock, is_draw(node) or node.op is LAW
    is_of_steps = node is DT or node.op in (step_count, step_number) or clocks_in(*lengths)
    if is_series or is_random or is_of_steps or isinstance(node.op, Fold):
        return (
            "a density needs a drift and a diffusion that read only states, parameters, data and `sg.time`",
            "replace series, draws, `sg.steps` and reductions over time by those",
        )
    return None


class _Reader(Evaluation):
    """Reads nodes at one instant, with a symbol for each entry of a state, parameter or input, and one for time."""

    def __init__(self, system: System, makes_lines: bool) -> None:
        super().__init__(Symbols(), Point({}, (1,), {}))
        self.lines, self._makes_lines = Lines(), makes_lines
        self._symbols: dict[sympy.Expr, sympy.Symbol] = {}
        self.model, self.states_read = system.model, set(system.states)
        self.time = _symbol(unused_name("t", self.model), ())

    def matrix(self, nodes: Sequence[Node]) -> sympy.Matrix:
        """All of their entries, as one column."""
        self.require_readable(nodes)
        return sympy.Matrix([entry for node in nodes for entry in self.entries(node)])

    def require_readable(self, roots: Iterable[Node]) -> None:
        for node in topological_order(roots):
            if fault := _fault(node):
                raise ModelError(*fault, self.model.equations.source_of(node, self.model.declared_at[""]))

    def function(self, node: Node) -> Function:
        written, shortened = self._written_out(node), np.frompyfunc(self._shortened, 1, 1)
        return (lambda *operands: shortened(written(*operands))) if self._makes_lines else written

    def _shortened(self, value: Any) -> Any:
        """A symbol for what is long, or switches: SymPy would multiply out nested cases, and solve their conditions."""
        value = sympy.S(value)
        if not value.free_symbols or not (value.has(*_SWITCHES) or sympy.count_ops(value) > _LONGEST):
            return value
        symbol = self._symbols.setdefault(value, sympy.Dummy(real=True))
        self.lines[symbol] = value
        return symbol

    def _written_out(self, node: Node) -> Function:
        if node.op is STATE:
            self.states_read.add(node)
        if node.op in (STATE, INPUT) or node is TIME:
            symbols = self.time if node is TIME else symbols_of(node)
            return lambda: np.array(symbols, object).reshape(*as_ints(node.shape), 1, 1)
        return np.frompyfunc(_softplus, 1, 1) if node.op is softplus and self._makes_lines else super().function(node)
