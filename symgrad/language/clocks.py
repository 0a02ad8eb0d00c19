"""Time axes besides the default one, and what brings a time axis into view."""

from __future__ import annotations

from typing import Any

from ..errors import ModelError, checks_arguments
from ..ir import Level
from ..ir.operations import timeline
from .body import Body, as_python_reads, current_body
from .values import Value, as_node


class Clock:
    """What `sg.clock` returns."""

    def __init__(self, body: Body) -> None:
        self._body = body

    @property
    def name(self) -> str:
        """Graphs know a clock by its name, so it must have one before it is used."""
        name = next((name for name, thing in self._body.items() if thing is self), None)
        if name is None or self._body is not current_body():
            raise ModelError(
                "this `sg.clock` is not bound directly to a name in this model",
                "give it a line of its own in the class body, `name = sg.clock()`, and pass that to layers",
            )
        return as_python_reads(name)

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
