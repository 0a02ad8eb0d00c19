"""Decides which integers a kernel holds as int64, and finds the bounds that they must keep to.

An index, a state and the operands of `//` and `%` must be held so, with all that they are computed from. So are the
sums and comparisons that floats could get wrong. Any other integer is only a real number that happens to be whole.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy

from ..errors import ModelError, Source
from ..ir import INPUT, STATE, DType, Equations, Node, Operation, Role, Shape, reachable, role_of
from ..ir.bounds import LAST_INT64, is_at_most
from ..ir.lengths import as_formula
from ..ir.operations import arrays, final, stack_over_time
from ..ir.operations.draws import is_coin
from ..ir.operations.elementwise import COMPARISONS, Elementwise, add, multiply, power, subtract
from ..ir.operations.integers import Division, Guard, argmax, bounds_of, poisson_quantile
from ..ir.operations.softmax import max_of
from ..templates.support.interface.counting import LAST_WHOLE_FLOAT32

#: Plain sums of counts, such as `time + 1`, are left to floats, which hold them for as long as the counts themselves.
_ROOM_FOR_PLAIN_SUMS = 16
_ARRAY_OPERATIONS = (arrays.gather, arrays.concat, arrays.sum_of, max_of, argmax, final, stack_over_time)
#: What can be larger than its operands.
_GROWING = (add, subtract, multiply, power, arrays.sum_of)


class _Conversion(Operation):
    is_cheap = True

    def __init__(self, name: str, result: DType) -> None:
        super().__init__(name)
        self.result = result

    def shape(self, x: Node) -> Shape:  # type: ignore[override]
        return x.shape

    def dtype(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> DType:
        return self.result


as_int64, as_real = _Conversion("as_int64", DType.INT64), _Conversion("as_real", DType.REAL)


class Limit(NamedTuple):
    """A formula in the sizes, the steps and the start time, the most that it may be, and the refusal if it is more."""

    formula: str
    most: int
    message: str


class _Reach(NamedTuple):
    """`node` is exact so long as `magnitude` is at most `most`."""

    magnitude: sympy.Expr
    most: int
    node: Node

    def refusal(self, source: Source) -> ModelError:
        reach = f"an integer here can reach {self.magnitude if self.magnitude.is_number else '{count}'}"
        if self.most == LAST_INT64:
            return ModelError(f"{reach}, which is more than int64 holds", "take `%` of its factors first", source)
        return ModelError(
            f"{reach}, and `{self.node.op.name}` takes it through floats, which skip whole numbers past {self.most}",
            'take `%` first, or use dtype="float64"',
            source,
        )


def _is_int64_in_memory(node: Node) -> bool:
    return node.op in (INPUT, STATE) and node.leaf.index is not None


def _takes_int64(node: Node) -> bool:
    """Whether the kernels have it for int64."""
    return not node.operands or isinstance(node.op, Elementwise | Guard) or node.op in _ARRAY_OPERATIONS


def _integer_operands(node: Node) -> list[Node]:
    """A rate is a real number, even if it is whole."""
    return [x for x in node.operands if x.dtype.is_integer and node.op is not poisson_quantile]


def int64_results(equations: Equations) -> list[str]:
    """The keys of the final states and the outputs that the caller gets as int64."""
    values = (key for key in equations.results if role_of(key) in (Role.OUTPUT, Role.FINAL))
    return [key for key in values if _is_discrete(equations.results[key])]


def _is_discrete(root: Node) -> bool:
    """Whether it is an integer that comes from `//`, `%`, argmax, a discrete draw or an integer state.

    A Poisson count has so wide a bound that what might outgrow int64, as its square might, is left a real number.
    """
    parts = reachable([root], _integer_operands) if root.dtype.is_integer else []
    if any(node.op is poisson_quantile for node in parts):
        return all(_takes_int64(node) and _at_length(bounds_of(node).magnitude, 1) <= LAST_INT64 for node in parts)
    return any(isinstance(node.op, Division) or node.op in (argmax, STATE) or is_coin(node) for node in parts)


@dataclasses.dataclass
class Int64Plan:
    """`results` are the keys of those that the caller gets as int64. `equations` must have been expanded."""

    equations: Equations
    dtype: str
    results: Collection[str] = ()

    def __post_init__(self) -> None:
        self.last_whole = 2 ** (np.finfo(self.dtype).nmant + 1)
        self.order = self.equations.order()
        #: The integers that are held as int64, and the comparisons of such.
        self.exact: set[Node] = set()
        self._demand(self.equations.results[key] for key in self.results)
        for node in self.order:
            if node.op in (arrays.gather, arrays.scatter):
                self._demand(node.operands[1:])
            elif isinstance(node.op, Division) or node.op is poisson_quantile:
                self._demand([node])
            elif node.op is STATE and _is_int64_in_memory(node):
                self._demand([node, *self.equations.origins(node)])
        self._demand(self._sensitive())

    def _demand(self, roots: Iterable[Node]) -> None:
        def needed(node: Node) -> list[Node]:
            return [x for x in _integer_operands(node) if x not in self.exact] if _takes_int64(node) else []

        self.exact.update(reachable(roots, needed))

    def _sensitive(self) -> list[Node]:
        """The sums and comparisons of integers that had better not be left to floats."""
        discrete, tied, counted, found = set[Node](), set[Node](), set[Node](), []
        for node in self.order:
            operands = _integer_operands(node)
            is_comparison = node.op in COMPARISONS and len(operands) == len(node.operands)
            if not (node.dtype.is_integer or is_comparison):
                continue
            if node.op is poisson_quantile or counted.intersection(operands):
                counted.add(node)
            elif isinstance(node.op, Division) or node.op is STATE or discrete.intersection(operands):
                discrete.add(node)
            if (node in self.exact and node.operands and node.op is not arrays.gather) or tied.intersection(operands):
                tied.add(node)
            if not (is_comparison or node.op in (add, subtract)):
                continue
            if node in discrete or ((node in tied or self._could_round(node)) and self._is_sure_to_fit(node)):
                found.append(node)
        return found

    def _could_round(self, node: Node) -> bool:
        magnitudes = [bounds_of(x).magnitude for x in (node, *node.operands) if x.dtype.is_integer]
        return any(_at_length(n) > self.last_whole * (1 if n.is_number else _ROOM_FOR_PLAIN_SUMS) for n in magnitudes)

    def _is_sure_to_fit(self, node: Node) -> bool:
        """At any length that float32 can count. What is not must be meant as a real number."""
        parts = reachable([node], _integer_operands)
        return all(_at_length(own.magnitude) <= own.most for part in parts for own in self._reaches(part))

    def _reaches(self, node: Node) -> list[_Reach]:
        if not node.dtype.is_integer:
            return []
        if _takes_int64(node):
            return [_Reach(bounds_of(node).magnitude, LAST_INT64, node)] if node.op in _GROWING else []
        parts = reachable(
            [node], lambda part: [x for x in _integer_operands(part) if part is node or x not in self.exact]
        )
        return [_Reach(bounds_of(part).magnitude, self.last_whole, node) for part in parts]

    def limits(self, default: Source) -> list[Limit]:
        """Those that a call could pass, less those that others imply. One that is passed at any size raises."""
        kept: list[_Reach] = []
        for reach in (reach for node in self.order if node in self.exact for reach in self._reaches(node)):
            is_implied = any(is_at_most(reach.magnitude, own.magnitude) and reach.most >= own.most for own in kept)
            if not is_implied and not is_at_most(reach.magnitude, sympy.S(reach.most)):
                kept.append(reach)
        limits = []
        for reach in kept:
            refusal = reach.refusal(self.equations.source_of(reach.node, default))
            if reach.magnitude.is_number:
                raise refusal
            limits.append(Limit(as_formula(reach.magnitude), reach.most, refusal.for_a_module()))
        return limits

    def applied(self) -> Equations:
        """Each value is held in one way, and converted where it is read in the other."""

        def converted(node: Node, is_exact: bool) -> Node:
            if node.dtype is DType.CONDITION or (node.dtype is DType.INT64) == is_exact:
                return node
            assert node.dtype.is_integer or not is_exact, f"{node} is used as an integer"
            return (as_int64 if is_exact else as_real).build([node])

        def like(state: Node, node: Node) -> Node:
            return converted(node, state.dtype is DType.INT64)

        def replacement(node: Node, operands: list[Node]) -> Node:
            is_array = node.op is INPUT and node.leaf.role is not Role.SIZE
            if _is_int64_in_memory(node) or (is_array and node in self.exact):
                return node.op.build((), (node.leaf._replace(dtype=DType.INT64),))
            if node.op is poisson_quantile:
                return node.op.build([converted(x, False) for x in operands], (DType.INT64,))
            is_exact, has_picks = node in self.exact and _takes_int64(node), node.op in (arrays.gather, arrays.scatter)
            new = [converted(x, is_exact or (has_picks and k > 0)) for k, x in enumerate(operands)]
            if node in self.exact and not _takes_int64(node):
                return as_int64.build([node.op.build(new, node.attributes)])
            return node.op.build(new, node.attributes)

        if not self.exact and not any(map(_is_int64_in_memory, self.order)):
            return self.equations
        new = self.equations.rebuild(replacement)
        recurrences = {
            state: rule._replace(init=like(state, rule.init), next=like(state, rule.next))
            for state, rule in new.recurrences.items()
        }
        results = {key: converted(node, key in self.results) for key, node in new.results.items()}
        return dataclasses.replace(new, results=results, recurrences=recurrences)


def _at_length(magnitude: sympy.Expr, length: int = LAST_WHOLE_FLOAT32) -> sympy.Expr:
    return magnitude.xreplace(dict.fromkeys(magnitude.free_symbols, sympy.S(length)))
