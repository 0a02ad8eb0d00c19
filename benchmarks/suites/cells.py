"""Recurrent cells, on each back end and processor."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ..cells.problem import Network
from ..harness.suite import Contender, Probe, Suite
from .contenders import contenders, entry

SIZES = [
    (1, 1000, 4, 16, 1),
    (1, 200, 32, 128, 8),
    (16, 200, 8, 32, 4),
    (32, 100, 32, 64, 16),
    (64, 100, 64, 128, 32),
    (64, 100, 128, 256, 64),
    (64, 50, 256, 512, 64),
]
ODD_SIZES = [(32, 100, 10, 50, 3), (20, 100, 30, 77, 7), (5, 200, 13, 100, 5)]
FEW_SIZES = [SIZES[0], SIZES[3], SIZES[4], ODD_SIZES[1]]
NETWORK = "Cell batch,steps,inputs,hidden,outputs"
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}


def networks(
    sizes: Sequence[tuple[int, int, int, int, int]], cells: str = "rnn gru lstm mgu", dtype: str = "float32"
) -> list[Network]:
    return [Network(cell, *size, dtype) for cell in cells.split() for size in sizes]


SUITES = {
    "cells": Suite(
        "Recurrent cells, float32", NETWORK, networks(SIZES + ODD_SIZES), contenders("cells", "torch", "jax")
    ),
    "cells-peak": Suite(
        "The processor's limits",
        "Limit",
        [
            *(
                Probe(f"Multiply-adds on all cores, {dtype} (GFLOP/s)", "peak", (dtype,))
                for dtype in ("float32", "float64")
            ),
            Probe("One core reading 256 KiB from its cache (GB/s)", "cache_bandwidth"),
        ],
        {"processor": Contender(entry("cells.peak"), is_peer=False)},
        charted=False,
    ),
    "cells-large": Suite(
        "Large cells with few series, float32",
        NETWORK,
        networks([(1, 100, 64, 256, 8), (1, 100, 128, 512, 8), (8, 20, 256, 1024, 8)], "gru lstm"),
        contenders("cells", "torch", "jax"),
    ),
    "cells-bfloat16": Suite(
        "Recurrent cells, products in bfloat16",
        NETWORK,
        [dataclasses.replace(case, products="bfloat16") for case in networks([SIZES[1], *SIZES[4:]])],
        contenders("cells", "torch", "jax")
        | {"full products": Contender(entry("cells.with_symgrad:full_forms"), is_peer=False)},
    ),
    "cells64": Suite(
        "Recurrent cells, float64", NETWORK, networks(FEW_SIZES, dtype="float64"), contenders("cells", "torch", "jax")
    ),
    "numpy": Suite(
        "NumPy back end, against BPTT by hand",
        NETWORK,
        networks(FEW_SIZES, "rnn gru lstm"),
        contenders("cells", "numpy") | {"symgrad": Contender(entry("cells.with_symgrad:numpy_forms"))},
    ),
    "avx2": Suite(
        "Recurrent cells, against symgrad held to AVX2",
        NETWORK,
        networks([*FEW_SIZES, SIZES[5]], "rnn lstm"),
        contenders("cells") | {"avx2": Contender(entry("cells.with_symgrad:forms"), AVX2)},
        charted=False,
    ),
}
