"""A starting value that the model gives as an expression of sizes, constants and draws."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .description import Description
from .starts import broadcast_setting


class StartingFormula(NamedTuple):
    """`function` reads these `sizes`, and gives the last `rank` axes: once, or for each of some rows if it draws."""

    function: Callable[..., Any]
    sizes: tuple[str, ...]
    rank: int
    constraints: tuple[tuple[str, str], ...]

    def __call__(self, model: Description, name: str, sizes: dict[str, int], generator: Any) -> np.ndarray:
        if missing := [size for size in self.sizes if size not in sizes]:
            raise TypeError(f"init needs the sizes {', '.join(missing)}, for the init= of {name}")
        if broken := model._replace(constraints=self.constraints).broken_constraint(sizes):
            raise ValueError(f"for the init= of {name}, {broken}")
        field, shape = model.fields[name], model.shape_of(name, sizes)
        rows, own = math.prod(shape[: len(shape) - self.rank]), shape[len(shape) - self.rank :]
        # A branch that `where` discards may have no value.
        with np.errstate(all="ignore"):
            value = self.function(generator, rows, *(sizes[size] for size in self.sizes))
        start = np.broadcast_to(value, (rows, *own)).reshape(shape).astype(float, order="C")
        if np.isnan(start).any():
            raise ValueError(f"the init= of {name} gives NaN: keep its functions and draws inside their domains")
        for keyword, bound, is_beyond in (("lower", field.lower, np.less), ("upper", field.upper, np.greater)):
            if bound is not None and (beyond := is_beyond(start, broadcast_setting(name, keyword, bound, shape))).any():
                raise ValueError(
                    f"the init= of {name} gives {start[beyond][0]:g}, which is beyond its {keyword}=: keep it inside "
                    "the bounds, with sg.exp, sg.sigmoid, sg.Max or sg.Min"
                )
        return start
