"""Lays a model's forward and backward equations out as lines, in the user's names."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ...calculus.reverse import adjoint_state
from ...language import arrays
from ...language.equations import Equations, topological_order
from ...language.graph import INPUT, STATE, Level, Node, constant
from ...language.specification import Specification
from ...language.timeline import final
from .formulas import STEP, STEPS, Label, form_of

#: An expression with more operations than this is broken into lines.
_LONGEST = 24
#: One with this few is repeated wherever it is used.
_SHORTEST = 1
BEFORE = f"{STEP}-1"


class Line(NamedTuple):
    """`left` equals `node`. If `defines`, this is where the node is written out, and elsewhere it is `left`."""

    left: Label
    node: Node
    defines: bool


class Page:
    """The lines of the forward equations, and of the backward ones given the `cotangents` of their nodes.

    No line is ever substituted into another, and what several lines share gets a line of its own.
    """

    def __init__(
        self,
        model: Specification,
        equations: Equations,
        cotangents: Mapping[Node, Node],
        gradients: Mapping[Node, Node],
    ) -> None:
        self.labels: dict[Node, Label] = {}
        self._copies: collections.Counter[str] = collections.Counter()
        self._equations, self._order = equations, equations.order()
        # A temporary's name starts with a letter that starts none of the user's.
        taken = {name.rstrip("0123456789_") for name in [*equations.names.values(), *model.leaves, *model.settings]}
        prefix = next(name for n in itertools.count(1) for name in (c * n for c in "uvwab") if name not in taken)
        self._temporaries = (f"{prefix}_{k}" for k in itertools.count(1))

        forward = self._forward_statements(model)
        carried = {
            state.leaf.name: rule
            for state in equations.recurrences
            if (rule := equations.recurrences.get(adjoint_state(state)))
        }
        backward = [
            *((Label(name, STEPS, "carry"), rule.init) for name, rule in carried.items()),
            *((Label(name, BEFORE, "carry"), rule.next) for name, rule in carried.items()),
        ]
        results = [(self._of(leaf, "gradient", start=True), gradient) for leaf, gradient in gradients.items()]
        self._label_derived(cotangents, [node for _, node in forward], [node for _, node in backward + results])

        self._written: set[Node] = set()
        self.forward = self._lines(forward)
        self.backward = self._lines(backward)
        shown = self._lines(results)
        self.backward += [line for line in shown if line.left.kind != "gradient"]
        self.gradients = [line for line in shown if line.left.kind == "gradient"]

    def _forward_statements(self, model: Specification) -> list[tuple[Label, Node]]:
        """Label the leaves and the user's names, and list what the forward equations must say."""
        equations, starts, statements = self._equations, [], []
        for node in dict.fromkeys([*model.leaves.values(), *self._order]):
            if node.op in (INPUT, STATE):
                self.labels[node] = self._leaf_label(node)
            elif node.op is final:
                label = self._leaf_label(node.operands[0])
                self.labels[node] = label._replace(time="0" if label.kind == "carry" else STEPS)
        self._written_without_a_line = set(self.labels)
        self._copies.update(model.leaves.keys())
        states = {state: rule for state, rule in equations.recurrences.items() if state.leaf.role != "carry"}
        for state, rule in states.items():
            starts.append((Label(state.leaf.name, "0"), rule.init))
            statements.append((Label(state.leaf.name, STEP), rule.next))
        of_state = {
            f"{label.name}.{'init' if label.time == '0' else 'next'}": label for label, _ in starts + statements
        }
        for node, name in equations.names.items():
            if node not in self.labels and arrays.unstretched(node).op is not constant:
                self.labels[node] = of_state.get(name) or self._new(name, node)
        for key, node in equations.results.items():
            name = key.removeprefix("output:")
            if ":" not in name and self.labels.get(node, Label("")).name != name:
                statements.append((Label(name, _time(node)), node))
        named = [(label, node) for node, label in self.labels.items() if node not in self._written_without_a_line]
        return list(dict.fromkeys(starts + named + statements))

    @staticmethod
    def _leaf_label(node: Node) -> Label:
        role, name = node.leaf.role, node.leaf.name
        if node.op is STATE:
            return Label(name, STEP, "carry") if role == "carry" else Label(name, BEFORE)
        if role == "cotangent":
            return Label(name, _time(node), "seed")
        return Label(name if role in ("param", "data", "series", "step") else f"{role}_{name}", _time(node))

    def _new(self, name: str, node: Node) -> Label:
        self._copies[name] += 1
        return Label(name, _time(node), copy=self._copies[name])

    def _of(self, node: Node, kind: str, start: bool = False) -> Label:
        label = self.labels[node]._replace(kind=kind)
        return label._replace(time="0") if start and node.op is STATE else label

    def _label_derived(self, cotangents: Mapping[Node, Node], forward: list[Node], backward: list[Node]) -> None:
        """Label the cotangent of each named value, then whatever is shared or long."""
        values = topological_order(forward)
        known = {*values, *self.labels}
        owners: dict[Node, Node] = {}
        for node in reversed(values):
            cotangent = cotangents.get(node)
            is_detour = node.op is arrays.slice_of and node not in self.labels
            if not cotangent or not node.operands or cotangent in known or is_detour:
                continue
            # Where several values have one cotangent, it takes the last name among them.
            if cotangent not in owners or (node in self.labels and owners[cotangent] not in self.labels):
                owners[cotangent] = node
        for cotangent, node in owners.items():
            if node in self.labels and arrays.unstretched(cotangent).op is not constant:
                self.labels[cotangent] = self._of(node, "cotangent")

        order = topological_order(forward + backward)
        users: collections.Counter[Node] = collections.Counter()
        parts = {node: form_of(node, self.labels).nodes() for node in order if node not in self._written_without_a_line}
        shown = {*forward, *backward}
        for node in reversed(order):
            if node in shown:
                shown.update(parts.get(node, ()))
                users.update(parts.get(node, ()))
        lengths: dict[Node, int] = {}
        lined = set(self.labels)
        for node in filter(shown.__contains__, order):
            own = parts.get(node, ())
            inner = sum(lengths[part] for part in own if part not in lined)
            # An entry of a name is as short as a name.
            is_entry = not inner and (node.op is arrays.reshape or (node.op is arrays.slice_of and 1 in node.shape))
            lengths[node] = inner + (0 if is_entry else max(len(own) - 1, bool(own)))
            if node not in lined and lengths[node] > (_SHORTEST if users[node] > 1 else _LONGEST):
                lined |= {node, owners.get(node, node)}
        for node in order:
            if node in lined and node not in self.labels:
                owner = owners.get(node)
                self.labels[node] = (
                    self._of(owner, "cotangent") if owner else Label(next(self._temporaries), _time(node))
                )

    def _lines(self, statements: Iterable[tuple[Label, Node]]) -> list[Line]:
        """Each statement, after the lines that it reads."""
        lines = []
        for left, root in statements:
            stack = [(root, False)]
            while stack:
                node, is_ready = stack.pop()
                if is_ready:
                    lines.append(Line(self.labels[node], node, True))
                elif node not in self._written and node not in self._written_without_a_line:
                    self._written.add(node)
                    stack += [(node, True)] * (node in self.labels)
                    stack += [(part, False) for part in reversed(form_of(node, self.labels).nodes())]
            if self.labels.get(root) != left:
                lines.append(Line(left, root, False))
        return lines

    def read_by(self, line: Line) -> list[Node]:
        """The labelled nodes on the right of a line."""
        pending, found = form_of(line.node, self.labels).nodes() if line.defines else [line.node], []
        for node in pending:
            if node in self.labels:
                found.append(node)
            else:
                pending += form_of(node, self.labels).nodes()
        return found


def _time(node: Node) -> str:
    return STEP * (node.level is Level.STEP)
