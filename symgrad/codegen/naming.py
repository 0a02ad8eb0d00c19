"""The one place that hands out the identifiers of generated code, and spells numbers and sizes in it."""

from __future__ import annotations

import builtins
import keyword
import math
import re
from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import sympy

from ..ir import INPUT, STATE, Level, Node
from ..ir.lengths import Quotient
from ..language.body import as_python_reads


class ByLevel:
    """A word for the call, one for a row, and one for a step on any clock."""

    def __init__(self, *words: str) -> None:
        self.words = words

    def __getitem__(self, level: Level) -> str:
        return self.words[level.depth]


#: How generated code spells what a value has one of.
PER = ByLevel("PER_CALL", "PER_ROW", "PER_STEP")
#: The variables that the printers write by name. They are set aside before a user's name is given out.
OWN_VARIABLES = ("kernel", "group", "rows", "block", "step", "real")


def own_name(node: Node, names: Mapping[Node, str]) -> str:
    """What the equations call a node, or nothing."""
    return names.get(node) or (node.leaf.key if node.op in (INPUT, STATE) else "")


class Names:
    """Gives each thing an identifier as near to its hint as no other thing, keyword or reserved name forbids."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.taken = {*reserved, *OWN_VARIABLES, *keyword.kwlist, *vars(builtins), "l", "I", "O"}
        self.given: dict[Hashable, str] = {}
        self.counts: dict[str, int] = {}
        self._spelled: dict[sympy.Expr, str] = {}

    def __call__(self, thing: Hashable, hint: str = "") -> str:
        if thing not in self.given:
            stem = re.sub(r"[:.]", "_", as_python_reads(hint)).lstrip("_") or "t"
            name = stem if hint else ""
            while not name.isidentifier() or name in self.taken:
                self.counts[stem] = count = self.counts.get(stem, bool(hint)) + 1
                name = f"{stem}_{count}" if hint and stem.isidentifier() else f"t{count}"
            self.taken.add(name)
            self.given[thing] = name
        return self.given[thing]

    def size(self, length: sympy.Expr) -> str:
        """A whole-numbered expression in the sizes, whose identifiers are already given."""
        if length not in self._spelled:
            self._spelled[length] = str(length) if length.is_Integer else self._quotient(length)
        return self._spelled[length]

    def _quotient(self, length: sympy.Expr) -> str:
        above, below = sympy.fraction(sympy.together(length))
        if below == 1:
            return self._polynomial(above)
        return f"({self._polynomial(above)}) // {self._factor(below)}"

    def _factor(self, part: sympy.Expr) -> str:
        return self.size(part) if part.is_Atom else f"({self.size(part)})"

    def _polynomial(self, polynomial: sympy.Expr) -> str:
        """Staged integers have no `**`."""
        local = {symbol: sympy.Symbol(self.given[symbol]) for symbol in polynomial.free_symbols}
        for part in polynomial.atoms(Quotient):
            local[part] = sympy.Symbol("({} // {})".format(*map(self._factor, part.args)))
        polynomial = sympy.expand(polynomial).xreplace(local)
        powers = {x: sympy.Symbol("*".join([x.base.name] * x.exp)) for x in polynomial.atoms(sympy.Pow)}
        return re.sub(r"(?<! )\*", " * ", str(polynomial.xreplace(powers)))

    def shape(self, shape: Iterable[sympy.Expr]) -> list[str]:
        return [self.size(length) for length in shape]


def number_literal(value: sympy.Expr | float, dtype: str = "float64") -> str:
    """The shortest text that reads back as the nearest float64."""
    number = float(value) if not isinstance(value, sympy.Expr) or value.is_Number else float(value.evalf(30))
    with np.errstate(over="ignore"):
        is_infinite = math.isinf(np.dtype(dtype).type(number))
    infinity = "-np.inf" if number < 0 else "np.inf"
    return "np.nan" if math.isnan(number) else infinity if is_infinite else repr(number)
