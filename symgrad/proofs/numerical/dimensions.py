"""Small dimensions at which to evaluate a model, whatever sizes it is written or run with."""

from __future__ import annotations

import math

import sympy

from ...ir import Specification


def small_sizes(model: Specification, smallest: int = 2) -> dict[sympy.Symbol, int]:
    """Sizes that meet the model's constraints. Where they can, they differ and leave no axis of length 1."""
    constraints = model.size_constraints()
    sizes = {size: smallest + k for k, size in enumerate(model.sizes)}
    lengths = {length for node in model.equations.order() for length in node.shape if not length.is_Atom}

    def faults(trial: dict[sympy.Symbol, int]) -> tuple[int, ...]:
        """The first two rule these sizes out. The others could hide a swap of two axes."""
        whole = {size: sympy.Integer(n) for size, n in trial.items()}
        values = [bound.xreplace(whole) for bound in constraints]
        shortfall = sum(max(0, -math.floor(value)) for value in values)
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
    listed = ", ".join(map(str, constraints))
    raise ValueError(f"found no sizes for {model.name} that make these whole and not negative: {listed}")
