"""What a suite is made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

#: The contender whose speed is in question.
SUBJECT = "symgrad"
#: The relative difference between results that rounding may explain.
ROUNDING = {"bfloat16": 5e-2, "float32": 1e-3, "float64": 1e-8}


@dataclass(frozen=True)
class Case:
    """A row of a table. Each family of problems adds its own sizes."""

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def tolerance(self) -> float:
        """How far two contenders' results may differ, relative to the norm of each array."""
        return 0.0

    @property
    def flops(self) -> int | None:
        return None

    def objections(self, sketches: Mapping[str, Any]) -> list[str]:
        """What is wrong with the contenders' results, besides that they differ."""
        return []


class Form(NamedTuple):
    """One way for a contender to do a case, already compiled and with its data in place."""

    run: Callable[[], Any]
    #: Turns what the first `run` returned into arrays under the names "loss" and those of the parameters.
    answer: Callable[[Any], Mapping[str, Any]]
    #: If so, the first `run` is not timed, because it compiles.
    is_cold: bool = False


#: Each form is built only if it is going to be timed.
Forms = dict[str, Callable[[], Form]]


@dataclass(frozen=True)
class Contender:
    #: "module:function", where the function gives a case's `Forms`. For a `Probe`, the module alone.
    entry: str
    environment: Mapping[str, str] = field(default_factory=dict)
    #: If not, symgrad's time is shown as a multiple of this one's, which does not count towards the speed-up.
    is_peer: bool = True


@dataclass(frozen=True)
class Suite:
    title: str
    #: The heading of the first column, which says how to read a case's name.
    heading: str
    cases: Sequence[Case]
    contenders: Mapping[str, Contender]
    #: Whether its peers are other tools, and not symgrad under other conditions.
    charted: bool = True
    #: Seconds for each median.
    budget: float = 0.2

    @property
    def peers(self) -> list[str]:
        return [name for name, contender in self.contenders.items() if contender.is_peer and name != SUBJECT]


@dataclass(frozen=True)
class Probe(Case):
    """A row of a suite without peers: one number, in the unit that the label names."""

    label: str
    #: A function in the module that the suite's contender names.
    function: str
    arguments: tuple[Any, ...] = ()

    @property
    def name(self) -> str:
        return self.label
