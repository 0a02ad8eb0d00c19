"""What a value reads, and what depends on what among that, through named lines and states."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator

from ...ir import STATE, Equations, Node, reachable, topological_order
from ...ir.operations import final, is_continuous_draw, is_discrete_draw, is_hidden
from ...ir.operations.elementwise import is_condition
from ...ir.operations.timeline import has_other_clocks
from ..derivatives.reverse import carries_derivative
from .ranges import NONNEGATIVE, Ranges

#: A node, and whether this is after the first step. A state starts as one thing and goes on as another.
Place = tuple[Node, bool]


def _place(node: Node, later: bool) -> Place:
    return node, later and bool(node.level.clock)


def nodes_of(places: Iterable[Place]) -> set[Node]:
    return {node for node, _ in places}


class Landscape:
    """All that `root` reads, at this step or an earlier one, but for what `stop_gradient` or a surrogate hides."""

    def __init__(self, equations: Equations, root: Node) -> None:
        self.equations, self.root, self._has_other_clocks = equations, root, has_other_clocks(equations)
        self.nodes = reachable([root], lambda node: (origin for (origin, _), *_ in self._edges(equations, node)))
        #: What reads each place, and as which operand. A state or its final value reads as no operand.
        self.users: dict[Place, list[tuple[Place, int | None]]] = defaultdict(list)
        for node in self.nodes:
            for origin, user, position in dict.fromkeys(self._edges(equations, node)):
                self.users[origin].append((user, position))

    def _edges(self, equations: Equations, node: Node) -> Iterator[tuple[Place, Place, int | None]]:
        for later in (False, True):
            if node.op is STATE:
                rule = equations.recurrences[node]
                yield (rule.init, False), (node, False), None
                yield _place(rule.next, later), (node, True), None
                if rule.backward:
                    # Its start may be at any step, and so may all that follows that.
                    yield (rule.init, False), (node, True), None
                    yield _place(rule.next, later), (node, False), None
            elif node.op is final:
                rule = equations.recurrences[node.operands[0]]
                yield _place(rule.next, later), (node, False), None
                # An example with no steps adds nothing to the loss, unless it has some on another clock.
                if self._has_other_clocks:
                    yield (rule.init, False), (node, False), None
            else:
                for position, operand in enumerate(node.operands):
                    if not is_hidden(node, position):
                        yield _place(operand, later), _place(node, later), position

    def reached(
        self, origins: Iterable[Node], through: Callable[[Node, int], bool] | None = None, stops: Container[Node] = ()
    ) -> set[Place]:
        """The places that depend on `origins`, by the operands that `through` allows, short of the `stops`."""

        def users(place: Place) -> Iterator[Place]:
            found = (user for user, k in self.users.get(place, ()) if k is None or not through or through(user[0], k))
            return (user for user in found if user[0] not in stops) if stops else found

        return set(reachable((_place(origin, later) for origin in origins for later in (False, True)), users))

    def varied(self, draws: Iterable[Node], cuts: Container[Node] = (), stops: Container[Node] = ()) -> set[Place]:
        """The places that move as the continuous ones of these draws do. A discrete draw or a cut stays as it is."""
        origins = filter(is_continuous_draw, draws)
        return self.reached(origins, lambda x, _: x not in cuts and not is_discrete_draw(x), stops)

    def moved(self, origins: Iterable[Node], cuts: Container[Node]) -> set[Place]:
        """The values that have a slope in `origins`, and the conditions on them, other than through the `cuts`."""
        return self.reached(origins, lambda n, k: n not in cuts and (carries_derivative(n, k) or is_condition(n)))

    def parts_of(self, values: Iterable[Node]) -> set[Node]:
        """The nodes here that the values are, or are made from."""
        roots, own = list(values), set(self.nodes)
        return own & {*roots, *(operand for node in topological_order(roots, known=own) for operand in node.operands)}

    def users_of(self, node: Node) -> list[tuple[Node, int | None]]:
        found = ((user, k) for later in (False, True) for (user, _), k in self.users.get((node, later), ()))
        return list(dict.fromkeys(found))

    @functools.cached_property
    def ranges(self) -> Ranges:
        return Ranges(self.equations)

    @functools.cached_property
    def usual_ranges(self) -> Ranges:
        """The ranges if no parameter or input is negative. They show what a model is likely to mean, and no more."""
        return Ranges(self.equations, NONNEGATIVE)
