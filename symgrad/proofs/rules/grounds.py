"""Which rules each cotangent rests on, under the names that they have among the proofs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from ...calculus import stable
from ...calculus.reverse import carries_derivative
from ...language import arrays, elementwise
from ...language.equations import Equations, topological_order
from ...language.graph import INPUT, Level, Node, Operation
from ...language.shapes import ONE

RECURSION = "adjoint-state"


def rules_of_cotangents(
    equations: Equations, identities: Iterable[str], reached: Container[Node], shown: Container[Node]
) -> dict[Node, set[str]]:
    """For each node that a derivative has `reached`, the rules that give its cotangent from those that are `shown`."""
    stable_forms = _stable_forms(identities)
    rules: dict[Node, set[str]] = defaultdict(set)
    for state, rule in equations.recurrences.items():
        for node in (state, rule.init, rule.next) if state in reached else ():
            rules[node].add(RECURSION)
    # Without the recurrences, every user of a node comes after it.
    for node in reversed(topological_order(equations.order())):
        for position, operand in enumerate(node.operands if node in reached else ()):
            if operand in reached and carries_derivative(node, position):
                rules[operand] |= _rules_of(node, operand, stable_forms) | (set() if node in shown else rules[node])
    return rules


def _rules_of(node: Node, operand: Node, stable_forms: Mapping[Operation, set[str]]) -> set[str]:
    is_elementwise = isinstance(node.op, elementwise.Elementwise)
    rules = {f"{'derivative' if is_elementwise else 'adjoint'}-{node.op.name}", *stable_forms.get(node.op, ())}
    if operand.level < node.level or (is_elementwise and operand.shape != node.shape):
        rules.add("adjoint-broadcasting")
    if isinstance(node.op, arrays.View) or node.op is elementwise.where:
        picked = operand.operands[0] if operand.op is elementwise.negative else operand
        rules |= {"stable-selection"} if picked.op in stable_forms else set()
    return rules


def written_form(identity: stable.Identity | stable.ArrayIdentity) -> Node:
    """Something that an identity replaces, on wildcards."""
    if isinstance(identity, stable.Identity):
        return identity.pattern
    return identity.example(INPUT("wildcard", "x", (3 * ONE,), Level.CALL))


def _stable_forms(identities: Iterable[str]) -> dict[Operation, set[str]]:
    """The operations that the identities used bring in. Any node of such an operation may have come from them."""
    found = defaultdict(set)
    for identity in stable.IDENTITIES:
        if identity.name in identities:
            written = written_form(identity)
            before, after = (topological_order([form or written]) for form in (written, identity.apply(written)))
            for op in {node.op for node in after} - {node.op for node in before} - set(elementwise.ARITHMETIC):
                found[op].add(f"stable-{identity.name}")
    return found
