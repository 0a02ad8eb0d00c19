"""Lets a softplus and its slope, the sigmoid of the same value, share one exponential."""

from __future__ import annotations

from ..loops import Apply, Assignment, Statement
from ..schedule import Stage


def share_exponentials(stages: dict[Stage, list[Statement]]) -> None:
    """Both then have exp(-|x|) as a second operand, which a nest computes once."""
    for statements in stages.values():
        ramps, steps = (_calls_of(name, statements) for name in ("softplus", "sigmoid"))
        for key in ramps.keys() & steps.keys():
            for statement, value in (ramps[key], steps[key]):
                small = Apply("exp", (Apply("negative", (Apply("absolute", value.operands),)),))
                statement.value = Apply(f"{value.op}_given", (*value.operands, small), value.label)


def _calls_of(name: str, statements: list[Statement]) -> dict[object, tuple[Assignment, Apply]]:
    """By their operand, and all that two statements must agree in to share a nest."""
    return {
        (own.value.operands, own.loops, own.guard, own.phases, own.way): (own, own.value)
        for own in statements
        if isinstance(own, Assignment) and isinstance(own.value, Apply) and own.value.op == name
    }
