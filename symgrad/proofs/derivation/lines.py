"""Lays a model's forward and backward equations out as lines, in the user's names."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ...calculus.derivatives.reverse import adjoint_state
from ...ir import INPUT, STATE, Equations, Node, Role, Specification, constant, parsed
from ...ir.equations import reachable, topological_order
from ...ir.operations import arrays, final
from ..rules.grounds import rules_of_passes
from ..rules.shifts import shift
from .forms import STEPS, Label, Moment, Times
from .formulas import form_of
from .passes import in_groups

#: An expression with more operations than this is broken into lines.
_LONGEST = 24
#: One with this few is repeated wherever it is used.
_SHORTEST = 1


class Line(NamedTuple):
    """`left` equals `node`. If `defines`, this is where the node is written out, and elsewhere it is `left`."""

    left: Label
    node: Node
    defines: bool
    #: If it opens a pass, the first and the last step of that. If it is the first line after one, no steps.
    opens: tuple[Moment, ...] | None = None


class Page:
    """The lines of the forward equations, and of the backward ones given the `cotangents` of their nodes.

    No line is ever substituted into another, and what several lines share gets a line of its own. Where time does
    more than run forward once, the lines are put in the order of their passes.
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
        # A state that only served a guard is no longer read.
        own = [state for state in equations.recurrences if state.leaf.role in (Role.STATE, Role.CARRY)]
        self._equations, self._order = equations, equations.order([*equations.results.values(), *own, *equations.names])
        outputs = equations.results_of(Role.OUTPUT)
        declared = {*model.leaves, *model.settings, *outputs, *map(str, model.sizes)}
        self._users_names = declared.union(equations.names.values())
        # A temporary's name starts with a letter that starts none of the user's.
        taken = {name.rstrip("0123456789_") for name in self._users_names}
        prefix = next(name for n in itertools.count(1) for name in (c * n for c in "uvwab") if name not in taken)
        self._temporaries = (f"{prefix}_{k}" for k in itertools.count(1))

        forward = self._forward_statements(model)
        carries = [carry for carry in map(adjoint_state, equations.recurrences) if carry in equations.recurrences]
        backward = [
            *((self.start_of(carry), equations.recurrences[carry].init) for carry in carries),
            *((self.leaving(carry), equations.recurrences[carry].next) for carry in carries),
        ]
        results = [(self.gradient_for(leaf), gradient) for leaf, gradient in gradients.items()]
        self._label_derived(cotangents, [node for _, node in forward], [node for _, node in backward + results])

        self._written: set[Node] = set()
        self.forward = self._lines(forward)
        self.backward = self._lines(backward)
        shown = self._lines(results)
        self.backward += [line for line in shown if line.left.kind != "gradient"]
        self.gradients = [line for line in shown if line.left.kind == "gradient"]
        if rules_of_passes(model, equations):
            self.forward, self.backward = self._in_passes(self.forward), self._in_passes(self.backward)
        self.names = {line.left.name for line in self.forward} | {size.name for size in model.sizes}
        self.operations = {node.op for node in self._written}

    def _times(self, state: Node) -> Times:
        is_carry, rule = state.leaf.role is Role.CARRY, self._equations.recurrences.get(state)
        return Times.of(state.level.clock, rule.backward if rule else is_carry, is_carry)

    def start_of(self, state: Node) -> Label:
        return self.labels[state]._replace(time=self._times(state).start)

    def leaving(self, state: Node) -> Label:
        return self.labels[state]._replace(time=self._times(state).leaving)

    def gradient_for(self, leaf: Node) -> Label:
        return (self.start_of(leaf) if leaf.op is STATE else self.labels[leaf])._replace(kind="gradient")

    def _forward_statements(self, model: Specification) -> list[tuple[Label, Node]]:
        """Label the leaves and the user's names, and list what the forward equations must say."""
        equations, starts, statements = self._equations, [], []
        for node in dict.fromkeys([*model.leaves.values(), *self._order]):
            if node.op in (INPUT, STATE):
                self.labels[node] = self._leaf_label(node)
            elif node.op is final:
                (state,) = node.operands
                self.labels[node] = self._leaf_label(state)._replace(time=self._times(state).end)
        self._written_without_a_line = set(self.labels)
        self._copies.update(model.leaves.keys())
        for state, rule in equations.recurrences.items():
            if state in self.labels and state.leaf.role is not Role.CARRY:
                starts.append((self.start_of(state), rule.init))
                statements.append((self.leaving(state), rule.next))
        of_state = {(f"{label.name}.init", node): label for label, node in starts}
        # A new state that is the same at each step has one cotangent for all of them.
        of_state |= {(f"{label.name}.next", node): label for label, node in statements if node.level.clock}
        for node, name in equations.names.items():
            if node not in self.labels and arrays.unstretched(node).op is not constant:
                self.labels[node] = of_state.get((name, node)) or self._new(name, node)
        for key, node in equations.results.items():
            role, name = parsed(key)
            if role in (None, Role.OUTPUT) and self.labels.get(node, Label("")).name != name:
                statements.append((Label(name, _time(node)), node))
        named = [(label, node) for node, label in self.labels.items() if node not in self._written_without_a_line]
        return list(dict.fromkeys(starts + named + statements))

    def _leaf_label(self, node: Node) -> Label:
        role, name = node.leaf.role, node.leaf.name
        if role is Role.CARRY:
            # It bears the key of its state, which holds the role of one that is not the user's.
            return Label(self._unused(name.replace(":", "_")) if ":" in name else name, _time(node), "carry")
        if role is Role.COTANGENT:
            return Label(name, _time(node), "seed")
        if role is Role.STEP and self._equations.names.get(node) == name:
            return Label(name)
        if role not in (Role.PARAM, Role.DATA, Role.SERIES, Role.STATE):
            name = self._unused(name if role is Role.STEP else f"{role}_{name}".replace(":", "_"))
        if node.op is STATE:
            return Label(name, self._times(node).entering)
        return Label(name, _time(node))

    def _unused(self, name: str) -> str:
        return self._unused(f"{name}_") if name in self._users_names else name

    def _new(self, name: str, node: Node) -> Label:
        self._copies[name] += 1
        return Label(name, _time(node), copy=self._copies[name])

    def _of(self, node: Node, kind: str) -> Label:
        return self.labels[node]._replace(kind=kind)

    def _label_derived(self, cotangents: Mapping[Node, Node], forward: list[Node], backward: list[Node]) -> None:
        """Label the cotangent of each named value, then whatever is shared or long."""
        values = topological_order(forward)
        known = {*values, *self.labels}
        owners: dict[Node, Node] = {}
        for node in reversed(values):
            cotangent = cotangents.get(node)
            is_detour = (arrays.span_of(node) or node.op is shift) and node not in self.labels
            # That of a final state is the carry, while δh[T] would say what δh[t] does at the last step.
            if not cotangent or not node.operands or cotangent in known or is_detour or node.op is final:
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
        # Only a name can be written at another step.
        shifted = {x for node in shown if node.op is shift for x in node.operands if x.level.clock}
        for node in filter(shown.__contains__, order):
            own = parts.get(node, ())
            inner = sum(lengths[part] for part in own if part not in lined)
            # An entry of a name is as short as a name.
            is_view = node.op is shift or arrays.is_reshape(node) or (arrays.span_of(node) and 1 in node.shape)
            is_entry = is_view and all(part in lined or not part.operands for part in own)
            lengths[node] = inner + (0 if is_entry else max(len(own) - 1, bool(own)))
            if node not in lined and (node in shifted or lengths[node] > (_SHORTEST if users[node] > 1 else _LONGEST)):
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
                    stack += [(node, True)] if node in self.labels else []
                    stack += [(part, False) for part in reversed(form_of(node, self.labels).nodes())]
            if self.labels.get(root) != left:
                lines.append(Line(left, root, False))
        return lines

    def _in_passes(self, lines: list[Line]) -> list[Line]:
        numbers = {line.left: k for k, line in enumerate(lines)}
        states = [h for h in self._equations.recurrences if h in self.labels and self.leaving(h) in numbers]
        leavings = {numbers[self.leaving(state)]: state for state in states}
        starts = {numbers[self.start_of(state)]: line for line, state in leavings.items()}

        def givers(node: Node) -> list[Label]:
            state = node.operands[0] if node.op is final else node
            return [self.start_of(state), self.leaving(state)] if state.op is STATE else [self.labels[node]]

        reads = {
            k: [numbers[label] for node in self.read_by(line) for label in givers(node) if label in numbers]
            for k, line in enumerate(lines)
        }
        ordered, steps = [], tuple[Moment, ...]()
        for group in in_groups(reads, starts):
            read = {other for k in group for other in reads[k]}
            state = next((leavings[k] for k in group if k in leavings and k in read), None)
            follows_a_pass = bool(steps)
            steps = _steps_of(state.level.clock, self._equations.recurrences[state].backward) if state else ()
            first, *others = map(lines.__getitem__, group)
            ordered += [first._replace(opens=steps) if steps or follows_a_pass else first, *others]
        return ordered

    def read_by(self, line: Line) -> list[Node]:
        """The labelled nodes on the right of a line."""
        return [node for node in self._right_of(line) if node in self.labels]

    def written_in(self, line: Line) -> list[Node]:
        """The nodes whose operation a line shows."""
        return [line.node] * line.defines + [node for node in self._right_of(line) if node not in self.labels]

    def _right_of(self, line: Line) -> list[Node]:
        parts = form_of(line.node, self.labels).nodes() if line.defines else [line.node]
        return reachable(parts, lambda node: () if node in self.labels else form_of(node, self.labels).nodes())


def _steps_of(clock: str, backward: bool) -> tuple[Moment, ...]:
    return (Moment(clock, "", 1), Moment(clock, STEPS))[:: -1 if backward else 1]


def _time(node: Node) -> Moment | None:
    return Moment(node.level.clock) if node.level.clock else None
