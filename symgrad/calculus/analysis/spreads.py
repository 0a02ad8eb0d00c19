"""How far a value moves with the draws, as far as the constants in a model tell. Parameters and inputs count as 1."""

from __future__ import annotations

import math
from collections.abc import Container
from typing import NamedTuple

from ...ir import TABLE, Node, Smoothness, constant_value, topological_order
from ...ir.operations import NORMAL, UNIFORM, elementwise, product
from ...ir.operations.norms import square
from .ranges import Range

_LARGEST = 1e150


class Spread(NamedTuple):
    """For a value that does not vary, `size` is its magnitude.

    One that `has_width` is divided by a parameter or an input, such as a temperature, which may make it any size.
    """

    size: float = 1
    has_width: bool = False


class Spreads:
    """A value varies if it is among `varying`, or is not among the `judged` nodes and reads one that varies.

    If it `has_gains`, a parameter or an input that multiplies a value counts as a width too.
    """

    def __init__(self, judged: Container[Node], varying: Container[Node], has_gains: bool = False) -> None:
        self.judged, self.varying, self.has_gains = judged, varying, has_gains
        self.known: dict[Node, Spread] = {}
        self._varies: dict[Node, bool] = {}

    def varies(self, root: Node) -> bool:
        self.of(root)
        return self._varies[root]

    def of(self, root: Node) -> Spread:
        for node in topological_order([root], known=self.known):
            is_new = node not in self.judged
            self._varies[node] = node in self.varying or (is_new and any(map(self._varies.get, node.operands)))
            size, has_width = self._spread(node, [self.known[operand] for operand in node.operands])
            self.known[node] = Spread(min(size, _LARGEST), has_width and self._varies[node])
        return self.known[root]

    def _spread(self, node: Node, operands: list[Spread]) -> Spread:
        op, value = node.op, constant_value(node)
        if op is TABLE or (value is not None and value.is_number):
            numbers = node.attributes[1] if op is TABLE else [float(value)]  # type: ignore[arg-type]
            return Spread(max((abs(number) for number in numbers if math.isfinite(number)), default=0))
        if not operands:
            return Spread()
        (a, _), (b, _) = operands[0], operands[-1]
        moving = [own for own, x in zip(operands, node.operands, strict=True) if self._varies[x] is self._varies[node]]
        has_width = any(own.has_width for own in moving)
        if op is NORMAL:
            power = {"var": 0.5, "cov": 0.5, "precision": -0.5}.get(node.attributes[1], 1)
            return Spread(max(_raised(operands[1].size, power), a if self._varies[node.operands[0]] else 0))
        if op is UNIFORM and (width := constant_value(elementwise.subtract(*node.operands))) and width.is_number:
            return Spread(abs(float(width)))
        if op in (elementwise.multiply, elementwise.scale, product):
            is_gain = self.has_gains and any(not self._varies[x] and not constant_value(x) for x in node.operands)
            return Spread(a * b, (has_width or is_gain) and op is not product)
        if op is square:
            return Spread(a * a, has_width)
        if op is elementwise.divide:
            below = node.operands[1]
            return Spread(a * _raised(b, -1), has_width or not (self._varies[below] or constant_value(below)))
        if op in (elementwise.power, elementwise.sqrt):
            exponent = 0.5 if op is elementwise.sqrt else constant_value(node.operands[1])
            is_known = isinstance(exponent, float) or (exponent is not None and exponent.is_number)
            return Spread(_raised(a, float(exponent)) if is_known else 1, has_width)  # type: ignore[arg-type]
        if op is elementwise.where:
            return Spread(max(own.size for own in operands[1:]), has_width)
        if (facts := op.facts) and (Range.of_set(facts.values).is_bounded or op in (elementwise.exp, elementwise.log)):
            # A bounded turn hands on its steepness, which the next one multiplies.
            is_a_turn = facts.sharpened is Smoothness.JUMP and self._varies[node] and op is not elementwise.exp
            return Spread(max(a, 1) if is_a_turn else 1)
        return Spread(max((own.size for own in moving), default=1), has_width)


def _raised(size: float, power: float) -> float:
    return math.exp(min(power * math.log(size or 1), math.log(_LARGEST)))
