"""A finished model: its declarations and equations, under their final names."""

from __future__ import annotations

import dataclasses
import functools
import linecache
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import sympy

from ..errors import ModelError, Source
from .equations import Equations
from .graph import Leaf, Node
from .lengths import as_formula, clocks_in, own_steps
from .operations.timeline import Fold, step_count
from .shapes import show, with_lengths
from .types import DEFAULT_CLOCK, Role


@dataclasses.dataclass(frozen=True)
class Specification:
    """`leaves` are the parameters, inputs and states, in the order declared, and `settings` their keywords.

    The equations' results are "loss" and "penalty" if there are any, "output:<name>" and "final:<state>".
    Once the draws are replaced, `checks` has the message for each result "check:<key>" of an entry point, and
    `undifferentiable` says for some leaves why no unbiased gradient can be taken for them.
    """

    name: str
    doc: str
    options: dict[str, Any]
    sizes: tuple[sympy.Symbol, ...]
    leaves: dict[str, Node]
    settings: dict[str, dict[str, Any]]
    declared_at: dict[str, Source]
    equations: Equations
    fixed_sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    checks: dict[str, str] = dataclasses.field(default_factory=dict)
    undifferentiable: dict[str, str] = dataclasses.field(default_factory=dict)
    #: The names of the states that `sg.lag` declared, in order.
    lags: tuple[str, ...] = ()
    #: Whether calls take `training=`. They do even if no result reads the dropout.
    has_dropout: bool = False
    #: The comparisons of each `sg.constraint`, as the results "<name>:0", "<name>:1" and so on.
    relations: Equations = dataclasses.field(default_factory=lambda: Equations({}))
    #: In one that is to become a module: the `loss_digest_of` it before any size was fixed.
    loss_digest: str = ""

    def declared(self, *roles: Role) -> dict[str, Node]:
        return {name: node for name, node in self.leaves.items() if node.leaf.role in roles}

    def with_equations(self, equations: Equations) -> Specification:
        return dataclasses.replace(self, equations=equations)

    @property
    def start_expressions(self) -> dict[str, Node]:
        """Each `init=` that is not just numbers."""
        return {name: own["init"] for name, own in self.settings.items() if isinstance(own.get("init"), Node)}

    @functools.cached_property
    def clocks(self) -> tuple[str, ...]:
        """The names of its time axes, the default one first."""
        nodes = [*self.equations.order(), *self.leaves.values()]
        found = {*self.stacked_clocks, *(node.attributes[0] for node in nodes if node.op is step_count)}
        found |= {(node.op.level_folded(node) if isinstance(node.op, Fold) else node.level).clock for node in nodes}
        return tuple(sorted(found - {""}, key=lambda clock: (clock != DEFAULT_CLOCK, clock)))

    @functools.cached_property
    def stacked_clocks(self) -> tuple[str, ...]:
        """Those whose `own_steps` are a length in it."""
        nodes = [node for node in [*self.equations.order(), *self.leaves.values()] if node.level]
        lengths = {length for node in nodes for length in (*node.shape, *node.op.lengths_read(node.attributes))}
        return tuple(sorted({clock for length in lengths for clock in clocks_in(length)}))

    @property
    def kernel_sizes(self) -> tuple[sympy.Symbol, ...]:
        """Its sizes, and then the `own_steps` that a kernel must have room for."""
        return (*self.sizes, *map(own_steps, self.stacked_clocks))

    @property
    def has_time(self) -> bool:
        return bool(self.clocks)

    @property
    def other_spellings(self) -> tuple[str, ...]:
        """The names that Python has normalised, as it does `ℓ` to `l`. Without their source, those beyond ASCII."""

        def is_normalised(name: str, source: Source) -> bool:
            words = re.findall(r"[\w\x80-\U0010ffff]+", linecache.getline(source.file, source.line))
            typed = [word for word in words if unicodedata.normalize("NFKC", word) == name]
            return any(word != name for word in typed) if typed else not name.isascii()

        def has_normalised_step(path: str, source: Source) -> bool:
            """A path's first step was typed where that name was bound, and its last where it was declared."""
            first, *others = path.split(".")
            steps = [(first, self.declared_at.get(first, source)), *((step, source) for step in others)]
            return any(is_normalised(*step) for step in steps)

        return tuple(name for name, source in self.declared_at.items() if has_normalised_step(name, source))

    def size_constraints(self, nodes: Iterable[Node] | None = None) -> dict[sympy.Expr, Node]:
        """Expressions in the sizes that must be whole and not negative, where that is not already certain.

        Each has the first node that needs it.
        """
        needed: dict[sympy.Expr, Node] = {}
        for node in (
            [*self.leaves.values(), *self.equations.order(), *self.relations.order()] if nodes is None else nodes
        ):
            for bound in [*node.op.requirements(node), *(length - 1 for length in node.shape)]:
                needed.setdefault(bound, node)
        return {bound: node for bound, node in needed.items() if not (bound.is_integer and bound.is_nonnegative)}

    def size_refusal(self, bound: sympy.Expr, node: Node, source: Source | None = None) -> ModelError:
        """For sizes that break one of `size_constraints`. By default it is at the line that holds the node."""
        made_from = f" from {show(node.operands[0].shape)}" if node.operands else ""
        declared = (self.declared_at[name] for name, leaf in self.leaves.items() if leaf is node)
        return ModelError(
            f"this needs {as_requirement(bound)}, to make the shape {show(node.shape)}{made_from}",
            "give other sizes: no axis can be empty, a slice must lie inside its axis, and a reshape come out whole",
            source or next(declared, None) or self.equations.source_of(node, self.declared_at[""]),
        )

    def renamed(self, sizes: Mapping[sympy.Symbol, sympy.Expr], names: Mapping[str, str]) -> Specification:
        """The same model with sizes replaced and leaves renamed."""

        def replacement(node: Node, operands: list[Node]) -> Node:
            attributes = with_lengths(node.attributes, lambda length: length.xreplace(sizes))
            if attributes and isinstance(leaf := attributes[0], Leaf):
                attributes = (leaf._replace(name=names.get(leaf.name, leaf.name)), *attributes[1:])
            return node.op.build(operands, attributes)

        starts = Equations(self.start_expressions).rebuild(replacement).results
        return dataclasses.replace(
            self,
            settings=self.settings | {name: self.settings[name] | {"init": node} for name, node in starts.items()},
            sizes=tuple(new for size in self.sizes if (new := size.xreplace(sizes)).is_Symbol),
            leaves={name: replacement(node, []) for name, node in self.leaves.items()},
            equations=self.equations.rebuild(replacement),
            relations=self.relations.rebuild(replacement),
        )

    def with_fixed_sizes(self, fixed: Mapping[str, int]) -> Specification:
        """The same model with some sizes fixed in the code."""
        known = {size.name: size for size in self.sizes}
        fixed = {name if name in known else unicodedata.normalize("NFKC", name): n for name, n in fixed.items()}
        for name, value in fixed.items():
            if name not in known:
                raise ValueError(f"{self.name} has no size {name!r}; its sizes are: {', '.join(known) or 'none'}")
            if not hasattr(value, "__index__") or value < 1:
                raise ValueError(f"the size {name} must be a positive whole number, not {value!r}")
        values = {known[name]: sympy.Integer(value) for name, value in fixed.items()}
        for bound, node in self.size_constraints().items():
            if (value := bound.xreplace(values)).is_negative or value.is_integer is False:
                given = ", ".join(f"{size} = {n}" for size, n in values.items() if bound.has(size))
                raise ValueError(f"{self.name} cannot take {given}: {self.size_refusal(bound, node)}")
        resized = self.renamed(values, {}) if fixed else self
        return dataclasses.replace(resized, fixed_sizes={name: int(fixed[name]) for name in known if name in fixed})


def as_requirement(bound: sympy.Expr) -> str:
    """In words, that `bound` is whole and not negative."""
    if not bound.is_integer:
        return f"{as_formula(bound + 1)} to be a whole number above 0"
    larger = sympy.Add(*(term for term in sympy.Add.make_args(bound) if not term.could_extract_minus_sign()))
    return f"{as_formula(larger)} >= {as_formula(larger - bound)}"
