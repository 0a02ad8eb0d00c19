"""A set of equations: results, the recurrences that close their loops, and the user's names for the nodes."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from ..errors import Source
from .graph import Node
from .types import Role

_Place = TypeVar("_Place", bound=Hashable)
#: Given an old node and its new operands: the new node, or None for the same operation on those.
Replacement = Callable[[Node, list[Node]], Node | None]


class Recurrence(NamedTuple):
    """A state starts at `init`, and leaves each step as `next`. A backward one runs from the last step to the first."""

    init: Node
    next: Node
    backward: bool = False


def reachable(roots: Iterable[_Place], neighbours: Callable[[_Place], Iterable[_Place]]) -> list[_Place]:
    """The roots and all that they lead to, nearest first."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for place in found:
        found += (fresh := [other for other in dict.fromkeys(neighbours(place)) if other not in seen])
        seen.update(fresh)
    return found


def topological_order(
    roots: Iterable[Node], recurrences: Mapping[Node, Recurrence] | None = None, known: Container[Node] = ()
) -> list[Node]:
    """All that `roots` depend on, operands first. With `recurrences`, that includes what their states depend on.

    The search stops at the `known` nodes, and leaves them out.
    """
    order: list[Node] = []
    seen: set[Node] = set()
    pending = list(roots)
    # Each node on the path from a root, with the operands that it has left.
    path: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(pending))]
    while True:
        for node in path[-1][1]:
            if node not in seen and node not in known:
                seen.add(node)
                path.append((node, iter(node.operands)))
                break
        else:
            if (done := path.pop()[0]) is None:
                return order
            order.append(done)
            if recurrences and done in recurrences:
                pending.extend(recurrences[done][:2])


def substituted(root: Node, replacements: Mapping[Node, Node], replacement: Replacement = lambda *_: None) -> Node:
    """`root` with some nodes replaced, at this step. `replacement` sees those whose operands have changed."""
    new = dict(replacements)
    for node in topological_order([root]):
        if node not in new:
            operands = [new[operand] for operand in node.operands]
            is_same = tuple(operands) == node.operands
            new[node] = node if is_same else replacement(node, operands) or node.op.build(operands, node.attributes)
    return new[root]


def between(x: Node, *roots: Node) -> set[Node]:
    """The nodes by which the roots read `x` at this step, without `x` itself."""
    return Equations({str(k): root for k, root in enumerate(roots)}).dependents([x]) - {x}


@dataclasses.dataclass(frozen=True)
class Equations:
    """`results` are keyed "loss", "penalty", or "<role>:<name>" with a role such as output, final or grad.

    A derived node's name has a prefix: "d:z" is the cotangent of z.
    """

    results: dict[str, Node]
    recurrences: dict[Node, Recurrence] = dataclasses.field(default_factory=dict)
    names: dict[Node, str] = dataclasses.field(default_factory=dict)
    sources: dict[Node, Source] = dataclasses.field(default_factory=dict)

    def order(self, roots: Iterable[Node] | None = None) -> list[Node]:
        """Every node that the roots (by default the results) depend on, at this step or an earlier one."""
        if roots is not None:
            return topological_order(roots, self.recurrences)
        # Its dicts may still be growing.
        ends, kept = (*self.results.values(), *self.recurrences.items()), vars(self).get("_order")
        if not kept or kept[0] != ends:
            kept = vars(self)["_order"] = ends, self.order(self.results.values())
        return kept[1].copy()

    def origins(self, node: Node) -> tuple[Node, ...]:
        """Its operands or, for a state, where it starts and what it becomes."""
        return self.recurrences[node][:2] if node in self.recurrences else node.operands

    def results_of(self, role: Role) -> dict[str, Node]:
        prefix = role.of("")
        return {key.removeprefix(prefix): node for key, node in self.results.items() if key.startswith(prefix)}

    def with_results(self, results: dict[str, Node]) -> Equations:
        return dataclasses.replace(self, results=results)

    def with_result(self, key: str, node: Node) -> Equations:
        """One result replaced by a node that takes over its name and its line."""
        old = self.results[key]
        names, sources = dict(self.names), dict(self.sources)
        if old.operands and old in sources:
            names.setdefault(node, names[old])
            sources.setdefault(node, sources[old])
        return Equations({**self.results, key: node}, self.recurrences, names, sources)

    def dependents(self, origins: Iterable[Node], through: Callable[[Node, int], bool] | None = None) -> set[Node]:
        """`origins` and all that depends on them, at this step or a later one, by the operands `through` allows."""
        users = defaultdict(list)
        for node in self.order():
            for position, origin in enumerate(self.origins(node)):
                if through is None or node in self.recurrences or through(node, position):
                    users[origin].append(node)
        return set(reachable(origins, users.__getitem__))

    def readers(self, origins: Iterable[Node]) -> set[Node]:
        """`origins` and all that depends on them at this step."""
        found = set(origins)
        for node in self.order():
            if not found.isdisjoint(node.operands):
                found.add(node)
        return found

    def upstream(self, roots: Iterable[Node], through: Callable[[Node, int], bool]) -> list[Node]:
        """`roots` and all that they depend on, at this step or an earlier one, by the origins `through` allows."""
        return reachable(roots, lambda node: (x for k, x in enumerate(self.origins(node)) if through(node, k)))

    def rewrite(self, change: Callable[[Node], Node | None]) -> Equations:
        """Rebuild from the leaves up. `change` sees each node on its new operands, and may replace it."""
        return self.rebuild(lambda node, operands: change(new := _on(node, operands)) or new)

    def rebuild(self, replacement: Replacement) -> Equations:
        """Replace each node, given the old node and its new operands. Names and sources follow their nodes."""
        new: dict[Node, Node] = {}
        for node in self.order():
            operands = [new[operand] for operand in node.operands]
            new[node] = replacement(node, operands) or _on(node, operands)
        recurrences = {
            new[state]: Recurrence(new[rule.init], new[rule.next], rule.backward)
            for state, rule in self.recurrences.items()
            if state in new
        }
        return Equations(
            {key: new[node] for key, node in self.results.items()},
            recurrences,
            _carried_over(self.names, new),
            _carried_over(self.sources, new),
        )

    def source_of(self, node: Node, default: Source | None = None) -> Source:
        """The line that holds `node`: its own if it is named, else that of the first named value built from it."""
        source = self.sources.get(node) or self._holders.get(node, default)
        assert source is not None
        return source

    @functools.cached_property
    def _holders(self) -> dict[Node, Source]:
        holders: dict[Node, Source] = {}
        used = set(self.order())
        for named in filter(used.__contains__, self.sources):
            holders.update(dict.fromkeys(topological_order([named], known=holders), self.sources[named]))
        return holders


def components(equations: Equations) -> list[list[Node]]:
    """The largest groups of nodes that all depend on one another, each after those that it depends on.

    A node that is on no cycle is a group by itself. This is Kosaraju's algorithm.
    """
    order, users, finished = equations.order(), defaultdict(list), list[Node]()
    for node in order:
        for origin in equations.origins(node):
            users[origin].append(node)
    seen: set[Node] = set()
    path: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(order))]
    while path:
        if (user := next((x for x in path[-1][1] if x not in seen), None)) is not None:
            seen.add(user)
            path.append((user, iter(users[user])))
        elif (done := path.pop()[0]) is not None:
            finished.append(done)
    found = []
    for root in filter(seen.__contains__, reversed(finished)):
        found.append(reachable([root], lambda node: filter(seen.__contains__, equations.origins(node))))
        seen.difference_update(found[-1])
    return found


def gathered_bits(
    groups: Iterable[list[Node]], bits: Mapping[Node, int], sources: Mapping[Node, Iterable[Node]]
) -> dict[Node, int]:
    """Each node's `bits`, with those of all that its `sources` lead to. `groups` are components, sources first."""
    gathered: dict[Node, int] = {}
    for group in groups:
        mask = 0
        for node in group:
            mask |= bits.get(node, 0)
            for source in sources.get(node, ()):
                mask |= gathered.get(source, 0)
        gathered |= dict.fromkeys(group, mask)
    return gathered


def _on(node: Node, operands: list[Node]) -> Node:
    """The same operation on these operands."""
    return node if tuple(operands) == node.operands else node.op.build(operands, node.attributes)


def _carried_over(labels: dict[Node, Any], new: dict[Node, Node]) -> dict[Node, Any]:
    carried: dict[Node, Any] = {}
    for node, label in labels.items():
        if node in new:
            carried.setdefault(new[node], label)
    return carried
