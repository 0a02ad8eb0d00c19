"""For a Hessian or a Jacobian of a small model with few rows: each lane makes the whole call in its own direction."""

from __future__ import annotations

from typing import Any

from ..staging.memory import Ramp, advanced
from ..staging.values import BOOL, bit_width, staged
from .buffers import Argument, Buffer
from .lanes import LaneKernel
from .points import POINT, ROW, SHARED, Point
from .variants import BYTES_OF_DIRECTIONS


class ByDirection(Argument):
    """An array whose last axis is the lanes."""

    def offset(self, point: Point, entry: tuple[Any, ...]) -> Any:
        return Ramp(0, self.kernel.lanes) + super().offset(point, entry) * self.kernel.lanes


class DirectionKernel(LaneKernel):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.lanes = self.row_lanes = BYTES_OF_DIRECTIONS * 8 // bit_width(self.real_type)
        self.call = Point(dict.fromkeys((SHARED, POINT, ROW), Ramp(0, self.lanes)), lanes=self.lanes)

    def argument(self, key: str, per: str, *shape: Any) -> Argument:
        plain = super().argument(key, per, *shape)
        if not key.startswith(("direction:", "tangent:", "score:")):
            return plain
        argument = ByDirection(self, plain.pointer, shape, plain.axes)
        argument.is_pooled = staged(False, BOOL)
        return argument

    def summand(self, key: str, *shape: Any) -> Argument:
        start = advanced(self.arrays["call:sums"], self.array_setting(key, 0) * self.lanes)
        return ByDirection(self, start, shape, (0, 0, 0))

    def pitch(self, buffer: Buffer) -> int:
        return self.lanes if buffer.lifetime == SHARED else super().pitch(buffer)

    def origin_at(self, start: Any) -> Point:
        example, sample, steps = self.locate(self.first + start)
        return self.call._replace(example=example, sample=sample, steps_on=steps)
