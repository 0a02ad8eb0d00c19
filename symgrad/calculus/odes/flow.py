"""An ODE as a scheme sees it: the rates of its states and integrals, at any point within one substep."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ...ir import Equations, Node, Role, constant
from ...ir.operations import mesh
from ...ir.operations.arrays import broadcast, zeros
from ...ir.operations.elementwise import add, multiply
from ...ir.operations.integers import input_for
from ..derivatives.forward import propagate
from ..diffusions.systems import VectorField, is_steady, moved, within_the_step
from ..stable import stabilise


class Step(NamedTuple):
    """What one substep adds to each state and integral. An adaptive scheme also estimates the `error` of that.

    `stages` has each point at which it read the rates: the change so far, and the share of the substep that is gone.
    An explicit one gives two points at the substep's end, each with its rates, which show how stiff the equations are.
    """

    change: VectorField
    error: VectorField = {}
    ends: tuple[tuple[VectorField, VectorField], ...] = ()
    stages: tuple[tuple[VectorField, Any], ...] = ()


@dataclasses.dataclass(frozen=True)
class Flow:
    """`rates` has an entry for each of the `states`, and for each integral. They read those states and `mesh.NOW`.

    The substep has this `length`, and `time_at` gives the time after a share of it.
    """

    states: list[Node]
    rates: VectorField
    length: Node = mesh.SUBSTEP
    time_at: Callable[[Any], Node] = lambda share: add(mesh.NOW, multiply(share, mesh.SUBSTEP)) if share else mesh.NOW
    #: Some of the rates and of their parts as the substep begins, if they are known from the one before.
    known: VectorField = dataclasses.field(default_factory=dict)

    def at(self, change: VectorField, share: Any, values: VectorField | None = None) -> VectorField:
        """The rates, or other `values`, once the states have changed by so much and a share of the substep is gone."""
        places = {x: add(x, change[x]) for x in self.states if x in change}
        places = places if change or share else self.known
        return moved(self.rates if values is None else values, places | {mesh.NOW: self.time_at(share)})

    def stable(self) -> Flow:
        """With the rates in their stable forms, whose slopes do not overflow where the written ones would."""
        # Draws and folds must stay the nodes that they are.
        steady = filter(
            is_steady, dict.fromkeys([*self.rates.values(), *(x for own in self._order for x in own.operands)])
        )
        held = {x: input_for(x, Role.VARIABLE, f"steady:{k}", x.level) for k, x in enumerate(steady)}
        rates = moved({str(k): x for k, x in enumerate(self.rates.values())}, held)
        rates = moved(stabilise(Equations(rates))[0].results, {own: x for x, own in held.items()})
        return dataclasses.replace(self, rates=dict(zip(self.rates, rates.values(), strict=True)))

    def along(self, direction: Mapping[Node, Node]) -> VectorField:
        """The slopes of the rates as some states, or the time, move. Those that are 0 are left out."""
        tangents = propagate(self._order, direction)
        return {key: broadcast(tangents[x], x.shape) for key, x in self.rates.items() if x in tangents}

    @functools.cached_property
    def _order(self) -> list[Node]:
        return within_the_step(self.rates.values())


def combined(weights: Iterable[Any], fields: Iterable[VectorField], factor: Node | None = None) -> VectorField:
    """Σ weight · field, times a factor. The newest field comes last, so that the sum of the others need not wait."""
    result: VectorField = {}
    for weight, field in zip(weights, fields, strict=False):
        for key, value in field.items() if weight else ():
            if value is not zeros(value.shape):
                term = multiply(constant(weight), value)
                result[key] = add(result[key], term) if key in result else term
    return {key: multiply(factor, value) for key, value in result.items()} if factor else result
