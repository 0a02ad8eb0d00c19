"""The scheme of Dormand and Prince: order 5, with an embedded one of order 4 that estimates the error.

Only that estimate reads the seventh stage, so a gradient pays for six.
"""

from __future__ import annotations

from .runge_kutta import Tableau, fractions

ORDER = 5
_WEIGHTS = "35/384 0 500/1113 125/192 -2187/6784 11/84"
_STAGES = (
    "1/5",
    "3/40 9/40",
    "44/45 -56/15 32/9",
    "19372/6561 -25360/2187 64448/6561 -212/729",
    "9017/3168 -355/33 46732/5247 49/176 -5103/18656",
    _WEIGHTS,
)
TABLEAU = Tableau(
    tuple(map(fractions, _STAGES)),
    fractions(f"{_WEIGHTS} 0"),
    fractions("5179/57600 0 7571/16695 393/640 -92097/339200 187/2100 1/40"),
)
