"""Claims that the compiler's reverse and forward mode differentiate each operation correctly.

Each runs the compiler on a small graph, and evaluates the graph that comes out on generic entries.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import sympy as sp

from ...calculus.derivatives.forward import forward
from ...calculus.derivatives.reverse import Seed, reverse
from ...ir import Equations, Node, Operation, Smoothness
from ...ir.operations import Fold, arrays, elementwise
from ...ir.operations.elementwise import Elementwise
from ...ir.translation import unfolded
from ..algebra.exact import Evaluation, symbol, variable
from ..algebra.generic import along, differential, inner, partial
from ..algebra.rewriting import Region, reduces, regions, switches
from ..checker import Claim, Step
from .examples import Example, broadcasts, examples

# Equations, and in them the derivative for each input.
Derived = tuple[Equations, dict[Node, Node]]


def _like(node: Node, name: str) -> Node:
    return variable(name, *node.shape, level=node.level)


def _adjoints(example: Example, cotangent: Node) -> Iterator[Derived]:
    """Reverse mode as it usually runs, as it runs where a choice may discard the result, and the bare rule."""
    node, equations = example.node, example.equations
    for optional in ([], equations.order()):
        derived, found = reverse(equations, [Seed(node, cotangent, node.level)], example.inputs, optional=optional)
        yield derived, {x: found.get(x) or arrays.zeros(x.shape) for x in example.inputs}
    if not isinstance(node.op, Fold):
        places = [k for k, x in enumerate(node.operands) if x in example.inputs and x.level == node.level]
        if shares := {node.operands[k]: node.op.adjoint(node, cotangent, k) for k in places}:
            yield equations, shares


def _tangent(example: Example, directions: dict[Node, Node]) -> tuple[Equations, Node]:
    derived, found = forward(example.equations, directions, "along")
    return derived, found.get(example.node) or arrays.zeros(example.node.shape)


class Modes(NamedTuple):
    """The compiler's two modes. A mutant adds an error to each entry that one of them gives."""

    adjoint_error: int = 0
    tangent_error: int = 0

    def adjoints(self, example: Example, cotangent: Node) -> Iterator[tuple[Node, list[sp.Expr]]]:
        seen = set()
        for equations, found in _adjoints(example, cotangent):
            evaluation = example.evaluation(equations)
            for x, share in found.items():
                if share.shape != x.shape:
                    raise ValueError(f"an operand of shape {x.shape} has an adjoint of shape {share.shape}")
                if (key := (x, share, *equations.recurrences.values())) not in seen:
                    seen.add(key)
                    yield x, [entry + self.adjoint_error for entry in evaluation.everywhere(share, x.level)]

    def tangent(self, example: Example, directions: dict[Node, Node]) -> list[sp.Expr]:
        equations, tangent = _tangent(example, directions)
        entries = example.evaluation(equations).everywhere(tangent, example.node.level)
        return [entry + self.tangent_error for entry in entries]


MUTANTS = {
    "an adjoint that is off by one": Modes(adjoint_error=1),
    "a tangent that is off by one": Modes(tangent_error=1),
}
SHARED_TIES = "Entries that tie for the maximum share the slope equally."


def _array_steps(modes: Modes, cases: Iterable[Example]) -> Iterator[Step]:
    for example in cases:
        node, at = example.node, example.label
        values = example.evaluation(example.equations).everywhere(node)
        if example.branch:
            means = [entry.xreplace(example.given) for entry in example.branch]
            yield Step("In each order of the entries, the result is the mean of the largest.", values, means, at)
        values = example.branch or values
        generic = example.generic.everywhere
        cotangent, directions = _like(node, "cotangent"), {x: _like(x, f"d{x.leaf.name}") for x in example.inputs}
        pairing = inner(generic(cotangent), values)
        for x, adjoint in modes.adjoints(example, cotangent):
            slopes = [partial(pairing, entry) for entry in generic(x)]
            yield Step("Reverse mode gives the gradient of the result paired with a cotangent.", slopes, adjoint, at)
        changes = along(*(itertools.chain(*map(generic, nodes)) for nodes in (directions, directions.values())))
        yield Step(
            "Forward mode gives the differential of the result.",
            [differential(value, changes) for value in values],
            modes.tangent(example, directions),
            at,
        )


def _array_claim(name: str, cases: Callable[[], Iterable[Example]], ties: bool = False) -> Claim:
    return Claim(
        name=f"adjoint-{name}",
        title=f"The adjoint and the tangent of {name}",
        statement=[r"\bar{X} = \frac{\partial}{\partial X} \sum \bar{Y} \odot Y, \quad \dot{Y} = dY(\dot{X})"],
        hypotheses=[f"$Y$ is the result of {name}, and $X$ is a real operand at which it is defined."],
        scope="generic entries, at fixed small shapes",
        conventions=[SHARED_TIES] if ties else [],
        formula=Modes(),
        proof=lambda modes: _array_steps(modes, cases()),
        mutants=MUTANTS,
    )


def adjoint_claim(op: Operation, suffix: str = "") -> Claim:
    claim = _array_claim(op.name, lambda: examples(op), ties=op.smoothness is Smoothness.KINK)
    return dataclasses.replace(claim, name=claim.name + suffix)


def broadcasting_claim() -> Claim:
    return _array_claim("broadcasting", broadcasts)


class Convention(NamedTuple):
    """The slope in each operand where pieces meet, or everywhere. None is a slope of which nothing is claimed there."""

    says: str
    slopes: tuple[sp.Expr | int | None, ...]
    everywhere: bool = False


CONVENTIONS = {
    **dict.fromkeys(["maximum", "minimum"], Convention("At a tie, each operand has slope ½.", (sp.S.Half, sp.S.Half))),
    **dict.fromkeys(["absolute", "relu", "sign", "heaviside"], Convention("At 0 the slope is 0.", (0,))),
    "power": Convention(
        "At $x = 0$ the slope in $y$ is 0. The slope in $x$ there is proved for $y$ = 2, 3 and 7.", (None, 0)
    ),
    **dict.fromkeys(["floor", "ceil"], Convention("The slope is 0, at the integers as between them.", (0,), True)),
    "stop_gradient": Convention("The slope is 0 by definition, whatever the derivative.", (0,), everywhere=True),
    "surrogate": Convention("The slope is that of the second operand by definition.", (0, 1), everywhere=True),
}
ANY_SIDE = "Where pieces meet, the slope is that of one side or the mean of the two."


def _one_sided(slope: sp.Expr, x: sp.Symbol, region: Region) -> list[sp.Expr]:
    step = sp.Dummy("step", positive=True)
    sides = [slope.xreplace(region | {x: x.xreplace(region) + side}).xreplace({step: 0}) for side in (step, -step)]
    return [sp.Add(*sides) / 2, *sides]


def _scalar_steps(modes: Modes, op: Elementwise) -> Iterator[Step]:
    for n in (2, 3, 7, -1, -2, sp.Rational(3, 2)) if op is elementwise.power else ():
        yield from (step._replace(at=f"y = {n}") for step in _array_steps(modes, [Example(op(variable("x"), n))]))
    operands = [variable(argument.name, is_condition=k in op.conditions) for k, argument in enumerate(op.arguments)]
    example, seed = Example(op(*operands)), variable("seed")
    (value,) = Evaluation().everywhere(example.node)
    adjoints, convention = list(modes.adjoints(example, seed)), CONVENTIONS.get(op.name)
    for place, operand in enumerate(operands):
        x, slope = symbol(operand), value.diff(symbol(operand))
        found = [entry for node, (entry,) in adjoints if node is operand] + modes.tangent(example, {operand: seed})
        for region, _ in regions(sp.Tuple(value, *found)):
            claimed = [entry.xreplace(region) for entry in found]
            is_open = len(sp.Tuple(*op.arguments).xreplace(region).free_symbols) == len(operands)
            if is_open and not (convention and convention.everywhere):
                says, truth = "Both modes give the derivative of the definition", slope.xreplace(region)
            elif convention:
                says, truth = "Both modes follow the convention", convention.slopes[place]
            else:
                says, allowed = "Both modes follow the convention", _one_sided(slope, x, region)
                truth = next((side for side in allowed if reduces(side * symbol(seed), claimed[0])), allowed[0])
            if truth is not None:
                incoming = symbol(seed).xreplace(region)
                may_be_flat = op.smoothness is not Smoothness.SMOOTH or convention is not None or incoming == 0
                yield Step(f"{says}.", [truth * incoming] * len(claimed), claimed, _describe(region), may_be_flat)


def _describe(region: Region) -> str:
    """A region in words, such as x > y."""
    parts = []
    for x, value in region.items():
        if not x.is_Dummy:
            bound = value.xreplace(dict.fromkeys(value.atoms(sp.Dummy), 0))
            side = value - bound
            parts.append(
                f"{x} {'=' if side == 0 else '>' if side.is_positive else '<' if side.is_negative else '≠'} {bound}"
            )
    return ", ".join(parts)


def derivative_claim(op: Elementwise) -> Claim:
    slopes = (
        rf"\frac{{\partial r}}{{\partial {x}}} = {sp.latex(unfolded(op.partial(place)))}"
        for place, x in enumerate(op.arguments)
    )
    conventions = [ANY_SIDE] if list(switches(op.definition)) else []
    return Claim(
        name=f"derivative-{op.name}",
        title=f"The derivative of {op.name}",
        statement=[f"r = {sp.latex(op.definition)}", r", \quad ".join(slopes)],
        hypotheses=["A condition is 1 where it holds and 0 elsewhere."] if op is elementwise.where else [],
        scope="all real operands at which it is differentiable",
        conventions=[CONVENTIONS[op.name].says] if op.name in CONVENTIONS else conventions,
        formula=Modes(),
        proof=lambda modes: _scalar_steps(modes, op),
        mutants=MUTANTS,
    )
