"""What the Python side and a compiled kernel agree on."""

from __future__ import annotations

from typing import NamedTuple

# What the lanes of a vector run across: the entries of one point, rows, or the steps of one row.
ACROSS_ENTRIES, ACROSS_ROWS, ACROSS_STEPS = "entries", "rows", "steps"
#: A kernel's settings start with the steps and the samples. Its sizes follow, and then three numbers for each array:
#: its stride between examples, its stride between samples, and whether it is wanted.
LEADING_SETTINGS, SETTINGS_PER_ARRAY = 2, 3


class Variant(NamedTuple):
    """What a kernel is specialised for, on first use. A `checkpointed` one recomputes what it would have stored."""

    across: str
    ragged: bool = False
    sampled: bool = False
    checkpointed: bool = False
