"""Time axes besides the default one, and what brings a time axis into view."""

from __future__ import annotations

from typing import Any, NoReturn

from ..errors import ModelError, UnknownAttribute, checks_arguments
from ..ir import Level
from ..ir.operations import timeline
from ..ir.types import DEFAULT_CLOCK
from .body import Body, as_python_reads, current_body
from .conversion import as_node
from .values import Value

#: The hidden axes, and the results that a model names.
_RESERVED = (*sorted(Level.STEP), "loss", "penalty")


class Clock:
    """What `sg.clock` returns."""

    def __init__(self, body: Body) -> None:
        self._body, self._name = body, ""

    def __repr__(self) -> str:
        return "<clock>"

    def __getattr__(self, name: str) -> NoReturn:
        fix = "a clock has `.time` and `.steps`; `sg.dt` and SDEs belong to the default one"
        raise UnknownAttribute(f"a clock has no attribute `{name}`", fix)

    @property
    def name(self) -> str:
        """Graphs know a clock by its name, so it must have one before it is used. It keeps the first that it had."""
        if self._body is not current_body():
            raise ModelError("this clock belongs to another model", "declare one in this class, `name = sg.clock()`")
        self._name = self._name or self._first_name()
        return self._name

    def _first_name(self) -> str:
        body = self._body
        name = next((name for name, thing in body.items() if thing is self and name not in body.loop_variables), None)
        if name is None:
            raise ModelError(
                "this `sg.clock` is not bound directly to a name",
                "give it a line of its own in the class body, `name = sg.clock()`, and pass that to layers",
            )
        source = next(line for own, line in body.assigned_at.items() if as_python_reads(own) == name)
        if name in _RESERVED or not name.isidentifier():
            fix = "the default clock needs no declaration; " if name == DEFAULT_CLOCK else ""
            raise ModelError(f"no `sg.clock` can be called `{name}`", f"{fix}choose another name", source)
        if body.clocks.setdefault(name, self) is not self:
            raise ModelError(f"`{name}` is already another clock", "give each clock a name of its own", source)
        return name

    @property
    def time(self) -> Value:
        return Value(timeline.time_on(self.name))

    @property
    def steps(self) -> Value:
        return Value(timeline.step_count(self.name))


@checks_arguments
def clock() -> Clock:
    """Another time axis, for `series(clock=)` and `state(clock=)`, with its own `.time` and `.steps`."""
    return Clock(current_body())


def level_on(clock: Any) -> Level:
    if clock is not None and not isinstance(clock, Clock):
        raise ModelError(f"`clock` takes what `sg.clock()` returns, not {clock!r}", "declare `name = sg.clock()`")
    return Level.STEP if clock is None else Level.on(clock.name)


@checks_arguments
def stack_over_time(x: Any) -> Value:
    """All of the example's own steps, along a new first axis of length `sg.steps`."""
    return Value(timeline.stack_over_time(as_node(x)))
