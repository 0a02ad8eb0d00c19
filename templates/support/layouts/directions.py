"""The layout for the Hessian of a small model with few rows: each lane makes the whole call in its own direction."""

from __future__ import annotations

from typing import Any

from ..staging.memory import Ramp, advanced
from ..staging.values import bit_width
from .buffers import Argument, Buffer
from .lanes import LaneKernel
from .points import POINT, ROW, SHARED, Point
from .variants import BYTES_OF_DIRECTIONS


class ByDirection(Argument):
    """An array for the whole call whose last axis is the lanes."""

    def offset(self, point: Point, entry: tuple[Any, ...]) -> Any:
        return Ramp(0, self.kernel.lanes) + super().offset(point, entry) * self.kernel.lanes


class DirectionKernel(LaneKernel):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.lanes = self.row_lanes = BYTES_OF_DIRECTIONS * 8 // bit_width(self.real_type)
        self.call = Point(dict.fromkeys((SHARED, POINT, ROW), Ramp(0, self.lanes)), lanes=self.lanes)

    def argument(self, key: str, per: str, *shape: Any) -> Argument:
        if key.startswith("direction:"):
            return ByDirection(self, self.arrays[key], shape, (0, 0, 0))
        return super().argument(key, per, *shape)

    def summand(self, key: str, *shape: Any) -> Argument:
        start = advanced(self.arrays["call:sums"], self.array_setting(key, 0) * self.lanes)
        return ByDirection(self, start, shape, (0, 0, 0))

    def pitch(self, buffer: Buffer) -> int:
        return self.lanes if buffer.lifetime == SHARED else super().pitch(buffer)

    def origin_at(self, start: Any) -> Point:
        example, sample, steps = self.locate(self.first + start)
        return self.call._replace(example=example, sample=sample, steps_on=steps)
