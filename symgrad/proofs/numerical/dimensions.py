"""Small dimensions at which to evaluate a model, whatever sizes it is written or run with."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping

import sympy

from ...errors import ModelError
from ...ir import Node, Point, Specification
from ...ir.bounds import FURTHEST_START, MOST_STEPS
from ...ir.lengths import clocks_in, own_steps
from ...ir.operations.integers import bounds_of, within
from ...ir.specification import as_requirement

#: Where the time is an index, the latest start of a small point. Its rows have no more steps than the second.
LATEST_START, _FEW_STEPS = 2, 4
_LARGEST_FOR_ROOM = 10_000


def spare_room(nodes: Iterable[Node]) -> list[sympy.Expr]:
    """For each computed index: how far it is sure to stay below the end of its axis."""
    guards = (node for node in nodes if node.op is within and node.dtype.is_integer)
    return [sympy.expand(guard.attributes[0] - 1 - bounds_of(*guard.operands).high) for guard in guards]


def small_sizes(model: Specification, smallest: int = 2) -> dict[sympy.Symbol, int]:
    """Sizes that meet the model's constraints, with room for as many of its computed indices as can have it."""
    constraints = list(model.size_constraints())
    small = {MOST_STEPS: _FEW_STEPS + len(model.clocks[1:]), FURTHEST_START: LATEST_START}
    sizes = _sizes_with(model, smallest, constraints)
    if broken := _broken(constraints, sizes):
        raise _no_sizes(model, broken[0])
    for room in dict.fromkeys(sympy.S(room.xreplace(small)) for room in spare_room(model.equations.order())):
        if any(coefficient > 0 for term, coefficient in room.as_coefficients_dict().items() if term != 1):
            roomier = _sizes_with(model, smallest, stricter := [*constraints, room])
            if not _broken(stricter, roomier) and max(roomier.values()) <= max(_LARGEST_FOR_ROOM, *sizes.values()):
                sizes, constraints = roomier, stricter
    return sizes


def frame_for(
    model: Specification,
    sizes: Mapping[sympy.Symbol, int],
    lengths: tuple[int, ...],
    is_even: bool = False,
    apart: int | None = None,
) -> Point:
    """A point with no inputs, whose first clock has these lengths, or for a stack the nearest that the model can take.

    Each further clock has them in another order and one longer, so that none can pass for another; or else just so many
    steps `apart`. If it `is_even`, a stack is equally long in all rows, and then nothing is padded.
    """
    base, sizes, on_clocks = sizes, dict(sizes), {}
    for k, clock in enumerate(model.clocks):
        turn, more = (
            (k % len(lengths), k) if apart is None else (0, apart * (k if apart > 0 else k + 1 - len(model.clocks)))
        )
        on_clocks[clock] = tuple(n and n + more for n in lengths[turn:] + lengths[:turn])
    if stacked := model.stacked_clocks:
        symbols, constraints = list(map(own_steps, stacked)), list(filter(clocks_in, model.size_constraints()))
        wanted = [(max(own),) * len(own) if is_even else own for own in map(on_clocks.__getitem__, stacked)]
        nearest = functools.cache(lambda row: _nearest(dict(zip(symbols, row, strict=True)), sizes, constraints))
        rows = [nearest(row) for row in zip(*wanted, strict=True)]
        on_clocks |= {clock: tuple(row[own_steps(clock)] for row in rows) for clock in stacked}
        sizes |= {own_steps(clock): max(on_clocks[clock]) for clock in stacked}
    frame = Point(sizes, lengths, {}, on_clocks=on_clocks)
    # A module has no room for an axis that is longer in a shorter example.
    shapes = {node.shape for node in model.equations.order()} if frame.groups else ()
    has_room = all(frame.padded(shape) == frame.resolved(shape) for shape in shapes)
    return frame if has_room else frame_for(model, base, lengths, True, apart)


def _nearest(
    wanted: dict[sympy.Symbol, int], sizes: dict[sympy.Symbol, int], constraints: list[sympy.Expr]
) -> dict[sympy.Symbol, int]:
    """The `sizes`, which meet the constraints, with some moved as near to what is wanted as those allow."""
    for size, n in [*wanted.items()] * 2:
        counts = sorted(range(1, max(n, sizes[size]) + 1), key=lambda count: abs(count - n))
        sizes = next((trial for count in counts if not _broken(constraints, trial := sizes | {size: count})), sizes)
    return sizes


def _sizes_with(model: Specification, smallest: int, constraints: list[sympy.Expr]) -> dict[sympy.Symbol, int]:
    """Those that come nearest to meeting the constraints. Where they can, they differ and leave no axis of length 1."""
    sizes = {size: smallest + k for k, size in enumerate(model.sizes)}
    sizes |= {own_steps(clock): 3 + k for k, clock in enumerate(model.stacked_clocks)}
    lengths = {length for node in model.equations.order() for length in node.shape if not length.is_Atom}

    def faults(trial: dict[sympy.Symbol, int]) -> tuple[int, ...]:
        """The first two rule these sizes out. The others could hide a swap of two axes."""
        whole = {size: sympy.Integer(n) for size, n in trial.items()}
        values = [bound.xreplace(whole) for bound in constraints]
        # A quotient by an empty length has no value, and counts as not whole.
        shortfall = sum(max(0, -math.floor(value)) for value in values if value.is_Rational)
        ones = sum(length.xreplace(whole) == 1 for length in lengths)
        return sum(not value.is_Integer for value in values), shortfall, ones, len(trial) - len(set(trial.values()))

    numbers = {number for bound in constraints for number in bound.atoms(sympy.Rational)}
    multiple = math.lcm(*(number.q for number in numbers))
    breakpoints = {abs(number.p) * k + extra for number in numbers for k in (1, multiple) for extra in range(4)}
    for _ in range(6 * len(sizes) + 1):
        if not any(now := faults(sizes)[:3]):
            return sizes
        nearby = {*range(1, 13), *breakpoints, *(k * n for n in sizes.values() for k in (1, 2, 3, 4))}
        candidates = sorted({rounded for n in nearby for rounded in (n, n + -n % multiple) if n})
        trials = [{**sizes, size: n} for n in candidates for size in sizes]
        best = min(trials, key=lambda trial: (faults(trial), 1 in trial.values()), default=sizes)
        if not any(now[:2]) and faults(best)[:3] >= now:
            return sizes
        sizes = best
    return sizes


def _broken(constraints: list[sympy.Expr], sizes: dict[sympy.Symbol, int]) -> list[sympy.Expr]:
    whole = {size: sympy.Integer(n) for size, n in sizes.items()}
    return [bound for bound in constraints if not ((value := bound.xreplace(whole)).is_Integer and value >= 0)]


def _no_sizes(model: Specification, broken: sympy.Expr) -> ModelError:
    """At the line of a constraint that the nearest sizes break, with those that may stand against it."""
    constraints = model.size_constraints()
    refusal = model.size_refusal(broken, constraints[broken])
    others = [as_requirement(bound) for bound in constraints if bound != broken and bound.has(*broken.free_symbols)]
    return ModelError(
        f"found no sizes that the model can take: {refusal.rule}"
        + (f", and the model also needs {', '.join(others)}" if others else ""),
        "keep each slice inside its axis, as the ends of an open one are not clipped; or fix the sizes with ints",
        refusal.source,
    )
