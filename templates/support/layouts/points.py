"""Where a kernel is: a point is one row at one step, or a vector of such."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..staging.values import Value

# How long a buffer keeps a value: for the call; for one point; for each row in flight; for each point of a block of
# steps; for each point of the rows in flight.
SHARED, POINT, ROW, BLOCK, TAPE = "shared", "point", "row", "block", "tape"


class Point(NamedTuple):
    """`slots` is its place in the buffers of each lifetime, and `tape` the place of its block on the tape.

    With several lanes, only those in `mask` exist, and `running` marks the rows that have not ended. The same
    place in the next block is `ahead` steps away. Its row has `steps_on` each clock, and `steps` on that of its sweep.
    """

    slots: dict[str, Any]
    example: Any = 0
    sample: Any = 0
    step: Any = 0
    steps: Any = 0
    tape: Any = 0
    lanes: int = 1
    mask: Value | None = None
    running: Value | None = None
    ahead: Any = None
    #: The last step of its block.
    last_step: Any = 0
    steps_on: Mapping[str, Any] = {}
    #: If its lanes are successive examples, the first of them.
    first_example: Any = None
    #: The same place in the next group is so many examples away.
    group_rows: Any = None
    #: In a scan, the parts of its next step's tape that no product has yet fetched, each as a start and a length.
    tape_ahead: Iterator[tuple[Value, Any]] = iter(())


def present_lanes(*indices: Any) -> Value | None:
    """The lanes in which all of these points and indices exist."""
    mask = None
    for index in indices:
        if (own := getattr(index, "mask", None)) is not None:
            mask = own if mask is None else mask & own
    return mask
