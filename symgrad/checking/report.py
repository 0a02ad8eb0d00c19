"""What a check found."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

OK, FAILED, SKIPPED = "ok", "FAILED", "skipped"


class Comparison(NamedTuple):
    """The worst result of one call. Its `error` and `tolerance` are relative to that result's largest entry.

    One that `is_needed` is of a function that must be compared somewhere for the check to pass.
    """

    call: str
    status: str
    result: str = ""
    error: float = 0.0
    tolerance: float = 0.0
    is_needed: bool = False

    def __str__(self) -> str:
        numbers = f"error {self.error:.1e}, allowed {self.tolerance:.1e}, in " if self.error or self.tolerance else ""
        return f"{self.status:7}  {self.call}: {numbers}{self.result}"


def worst(comparisons: Iterable[Comparison], default: Comparison) -> Comparison:
    order = (SKIPPED, OK, FAILED)
    return max(comparisons, key=lambda c: (order.index(c.status), c.error / (c.tolerance or 1)), default=default)


def raised(call: str, error: Exception) -> Comparison:
    return Comparison(call, FAILED, f"raised {type(error).__name__}: {error}")


@dataclasses.dataclass(frozen=True)
class Report:
    """Each comparison is "ok", "FAILED", or "skipped" where there is no reliable answer to compare with."""

    title: str
    comparisons: list[Comparison]

    @property
    def unchecked(self) -> list[str]:
        """The functions that no call could compare."""
        needed = [(c.call.partition(",")[0], c.status) for c in self.comparisons if c.is_needed]
        return list(dict.fromkeys(function for function, _ in needed if (function, OK) not in needed))

    @property
    def passed(self) -> bool:
        statuses = {comparison.status for comparison in self.comparisons}
        return OK in statuses and FAILED not in statuses and not self.unchecked

    def __str__(self) -> str:
        counts = {status: sum(c.status == status for c in self.comparisons) for status in (OK, FAILED, SKIPPED)}
        verdict = "passed" if self.passed else FAILED if counts[FAILED] else f"NOT CHECKED: {', '.join(self.unchecked)}"
        accumulator = ", ".join(f"{count} {status.lower()}" for status, count in counts.items() if count)
        return "\n".join([self.title, *(f"  {line}" for line in self.comparisons), f"{verdict} ({accumulator})"])

    __repr__ = __str__
