"""Prints a parameter's `init=` as a function of NumPy alone, which serves both back ends."""

from __future__ import annotations

import re
from typing import Any

from ...calculus.starts import start_equations
from ...ir import INPUT, DType, Level, Node, Role, Specification
from ...ir.lengths import as_formula
from ...ir.shapes import as_ints
from ..bundling import support_names
from ..naming import Names, number_literal
from ..phrases import Phrase, as_tuple
from ..preparation import prepare
from ..schedule import schedule
from .expressions import Expressions


def print_starts(model: Specification) -> dict[str, dict[str, Any]]:
    """For each parameter whose `init=` is an expression: its function, and what the module must know to call that."""
    functions = Names(support_names())
    return {name: _Printer(model, name).function(functions(name, f"init_{name}")) for name in model.start_expressions}


class _Printer(Expressions):
    """One statement for each operation, in float64."""

    def __init__(self, model: Specification, name: str) -> None:
        equations, tables = start_equations(model, name), dict[Node, str]()
        self.constraints = tuple(
            (as_formula(bound), model.size_refusal(bound, node, model.declared_at[name]).for_a_module())
            for bound, node in model.size_constraints(equations.order()).items()
        )
        prepared = prepare(model, "init", equations, tables, {})
        self.constraints += tuple(
            (f"{most} - ({formula})", refusal.replace("{count}", formula)) for formula, most, refusal in prepared.limits
        )
        self.start, self.tables = prepared.equations.results["start"], {key: node for node, key in tables.items()}
        program = schedule(prepared.equations, {"start": Level.ROW}, one_scan=False)
        super().__init__(prepared, program, Names([*support_names(), "generator"]), "float64")
        self.sizes = {size.name: self.names(size, size.name) for size in model.sizes}
        self.names.given.update(self.sizes)
        self.phrases: dict[Node, Phrase] = {}

    def function(self, name: str) -> dict[str, Any]:
        lines = []
        for node in self.program.order:
            self.phrases[node] = phrase = self._phrase(node)
            if not phrase.literal:
                lines.append(f"{self._name(node)} = {phrase.text}".replace("'", '"'))
                self.phrases[node] = Phrase(self._name(node))
        lines.append(f"return {self._read(self.start).text}")
        words = set(re.findall(r"\w+", " ".join(lines)))
        sizes = {size: identifier for size, identifier in self.sizes.items() if identifier in words}
        return {
            "name": name,
            "argument": ", ".join(["generator", "rows", *sizes.values()]),
            "lines": ["real = np.float64", *lines] if "real" in words else lines,
            "description": (tuple(sizes), self.start.rank, self.constraints),
        }

    def _name(self, node: Node) -> str:
        return self.names(node, "noise" if node.op is INPUT and node.leaf.role is Role.NOISE else "")

    def _read(self, node: Node) -> Phrase:
        return self.phrases[node]

    def _is_absorbed(self, node: Node) -> bool:
        return False

    def _spread(self, phrase: Phrase, node: Node) -> Phrase:
        return phrase

    def _source(self, node: Node, dtype: str = "real") -> str:
        if node.op is INPUT and node.leaf.role is Role.NOISE:
            law = "random" if node.leaf.is_uniform else "standard_normal"
            return f"generator.{law}({as_tuple(['rows', *self.names.shape(node.shape)])})"
        if node.op is INPUT and node.leaf.role is Role.TABLE:
            spelt = (lambda entry: str(int(entry))) if node.dtype is DType.INT64 else number_literal
            entries = ", ".join(map(spelt, self.tables[node.leaf.name].attributes[1]))
            return f"np.reshape([{entries}], {as_ints(node.shape)})"
        return super()._source(node, dtype)
