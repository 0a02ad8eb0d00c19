"""`argmax`, `one_hot`, and the rules on what must be an integer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..errors import ModelError, checks_arguments
from ..ir import Node, Specification, reachable, topological_order
from ..ir.lengths import clocks_in
from ..ir.operations import TIME, integers, is_continuous, is_draw
from ..ir.operations.arrays import arange, gather, index_bound, reshape
from ..ir.operations.elementwise import COMPARISONS, equal, negative, where
from ..ir.operations.integers import FOR_REALS, Division, within
from ..ir.shapes import ONE, size_of
from ..ir.types import DEFAULT_CLOCK
from .axes import axis_of
from .conversion import as_node
from .indexing import AN_INTEGER
from .lengths import shape_given
from .values import Value, entry_by_entry


def _place_of_extreme(name: str, extreme: str, turned: Callable[[Node], Node]) -> Callable[..., Value]:
    def function(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Value:
        node = turned(as_node(x))
        axes = range(node.rank) if axis is None else [axis_of(node, axis)]
        found = integers.argmax(*((reshape(node, (size_of(node.shape),)), [0]) if axis is None else (node, axes)))
        kept = tuple(ONE if own in axes else length for own, length in enumerate(node.shape))
        return Value(reshape(found, kept) if keepdims else found)

    function.__doc__ = f"The first place of the {extreme}, or of a NaN. With no `axis`, a place in the flattened value."
    function.__name__ = function.__qualname__ = name
    return checks_arguments(entry_by_entry(function))


argmax, argmin = (
    _place_of_extreme("argmax", "largest entry", lambda x: x),
    _place_of_extreme("argmin", "least entry", negative),
)


@checks_arguments
def one_hot(index: Any, length: Any) -> Value:
    """1 at `index` and 0 elsewhere, along a new last axis. Like any index, it must lie in range(length)."""
    node, (count,) = as_node(index), shape_given([length])
    if not node.dtype.is_integer:
        raise ModelError("`sg.one_hot` takes an integer, and this is a real number", AN_INTEGER)
    places = within(node, count)
    return Value(where(equal(reshape(places, (*node.shape, ONE)) if node.rank else places, arange(count)), 1, 0))


def check_integers(model: Specification) -> None:
    """Only the whole model shows whether `sg.time` counts steps, and whether a `where` may discard an index."""
    equations = model.equations
    nodes = topological_order([*equations.results.values(), *equations.sources], equations.recurrences)
    everything = equations.with_results(dict(zip(map(str, range(len(nodes))), nodes, strict=True)))
    clock = [TIME] if is_continuous(equations) else []
    timed = everything.dependents(
        clock, lambda node, _: node.dtype.is_integer and node.op is not integers.argmax and not is_draw(node)
    )

    def refusal(node: Node, rule: str, fix: str) -> ModelError:
        return ModelError(rule, fix, everything.source_of(node, model.declared_at[""]))

    for node in nodes:
        if isinstance(node.op, Division) and node in timed:
            raise refusal(
                node, "`//` and `%` take integers, and `sg.time` is a real number in continuous time", FOR_REALS
            )
        is_by_steps = node.op in COMPARISONS and all(x.dtype.is_integer for x in node.operands)
        if is_by_steps and DEFAULT_CLOCK in clocks_in(*node.shape) and len(timed.intersection(node.operands)) == 1:
            rule = "`sg.time` is a real number in continuous time, and this compares it with the number of a step"
            raise refusal(node, rule, "compare it with `sg.stack_over_time(sg.time)`")
        is_an_index = node.op is within or (node.op is gather and not timed.isdisjoint(node.operands[1:]))
        is_a_state = node in equations.recurrences and node.leaf.index is not None
        if (is_an_index and not timed.isdisjoint(node.operands)) or (
            is_a_state and equations.origins(node)[1] in timed
        ):
            raise refusal(
                equations.origins(node)[1] if is_a_state else node,
                "an index must be an integer, and `sg.time` is a real number in continuous time",
                "count the steps in a state: `k = sg.state(index=K)` and `k.next = (k + 1) % K`; for a table in "
                "time, count the knots that are past: `sg.sum(sg.time >= knots)`; for a lag, write `sg.time - sg.dt`",
            )
        if node.op is within and (bound := index_bound(*node.operands)) is not None:
            users = everything.dependents([node])
            is_looked_up = any(user.op is gather and node in reachable(user.operands[1:], _viewed) for user in users)
            if is_looked_up and not any(user.op is where for user in users):
                length = node.attributes[0]
                rule = f"an index in range({bound}) can fall outside an axis of length {length}"
                raise refusal(node, rule, f"declare the index with `index={length}`")


def _viewed(node: Node) -> tuple[Node, ...]:
    return node.operands[:1] if node.op is gather else ()
