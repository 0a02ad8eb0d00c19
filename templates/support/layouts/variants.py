"""What the Python side and a compiled kernel agree on."""

from __future__ import annotations

from typing import NamedTuple

# What the lanes of a vector run across: the entries of one point, rows, the steps of one row, or the directions in
# which a Hessian is taken.
ACROSS_ENTRIES, ACROSS_ROWS, ACROSS_STEPS, ACROSS_DIRECTIONS = "entries", "rows", "steps", "directions"
#: Or stretches of the steps of one row.
ACROSS_STRETCHES = "stretches"
BYTES_OF_DIRECTIONS = 64
#: Weights up to this size stay in a core's own cache, so few rows in flight are enough to reuse them.
CACHED_WEIGHT_BYTES = 768 * 1024
#: In multiply-adds, roughly what it takes to compute one entry of a large matrix and to store it.
WORK_OF_AN_ENTRY = 20
#: A fixed loop of so few turns is written out.
MOST_WRITTEN_OUT = 8
#: A kernel's settings are the steps of each clock, its sizes, and then three numbers for each array and each sum:
#: its stride between examples (for a sum, its place), its stride between samples (for a table's sum, the place of
#: its marks, or 0), and 0 if it is not wanted.
SETTINGS_PER_ARRAY = 3
WANTED, POOLED = 1, 2
#: In place of the first row, this asks a phase of a pullback for the bytes of its tape.
SIZE_OF_KEPT = -2
#: A float32 sum of more terms than the first is long. No more than the second of them are then added in float32.
LONG_SUM, TERMS_IN_PART = 1024, 512
#: The bits in an entry of dropout's noise. Both dtypes hold them exactly, and so drop the same entries.
BITS_OF_MASK = 24
#: A pivot of Cholesky's that is within so many roundings of 0 may be that of a singular matrix.
ROUNDINGS_IN_PIVOT = 8
#: Up to this norm, so many terms give a matrix exponential and two derivatives in a float of so many bits.
NORM_OF_SERIES, TERMS_OF_SERIES = 0.5, {32: 9, 64: 15}
#: A Lyapunov equation's matrix must vanish in so many squarings. With more, rounding could make a unit root do that.
MOST_DOUBLINGS = {32: 18, 64: 42}
#: Its solution is corrected at most so many times, until a correction is no more than this share of it.
CORRECTIONS, SETTLED_CORRECTION = 3, {32: 2.0**-9, 64: 2.0**-17}
#: What `sampler=` takes.
ORDINARY, SOBOL, ANTITHETIC = "random", "sobol", "antithetic"
SAMPLERS = (ORDINARY, SOBOL, ANTITHETIC)
#: The binary digits of a Sobol point and of its number, and how many of the latter are looked up at once.
DIGITS, DIGITS_IN_GROUP = 32, 4
#: Each block draws again the longer runs of a Brownian bridge, so it takes more steps to repay that.
STEPS_OF_A_BRIDGE = 64
#: After the last dimension, the table of Sobol's points has room for a vector.
SPARE_DIMENSIONS = 16


class Variant(NamedTuple):
    """What a kernel is specialised for, on first use. A `checkpointed` one recomputes what it would have stored."""

    across: str
    ragged: bool = False
    sampled: bool = False
    one_example: bool = False
    #: The draws whose noise the caller gives.
    given: tuple[str, ...] = ()
    #: The results of a float32 model that are float64.
    widened: tuple[str, ...] = ()
    one_row: bool = False
    #: Whether threads share out the parts of large matrices, and not the rows.
    team: bool = False
    checkpointed: bool = False
    #: Of the formulas for the number of terms in a sum, those that come to a long one.
    long_sums: tuple[str, ...] = ()
    clocks: tuple[str, ...] = ("time",)
    #: Whether ragged rows come in no order of length, as they do with several clocks.
    unsorted: bool = False
    #: Which phase of a pullback it runs, unless it runs the whole.
    phase: str = ""
    #: The arrays of a sampled call that have no sample axis.
    unsampled: tuple[str, ...] = ()
    sampler: str = ORDINARY
    #: The draws that follow a sampler other than the ordinary one, and those whose steps come from a bridge.
    arranged: tuple[str, ...] = ()
    bridged: tuple[str, ...] = ()


class Window(NamedTuple):
    """The samples that one run covers. Draws go by the row `first_row + example * rows_per_example + sample`."""

    samples: int
    first_sample: int
    seed: int
    rows_per_example: int
    first_row: int
