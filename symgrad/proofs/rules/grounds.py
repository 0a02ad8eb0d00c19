"""Which rules a module and each of its cotangents rest on, under the names that they have among the proofs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping

from ...calculus import stable
from ...calculus.common_states import COMMON_STATES, IN_COMMON
from ...calculus.derivatives.reverse import carries_derivative
from ...calculus.entry_points import Derived, differentiable
from ...calculus.log_products import LOG_PRODUCT, log_products_in
from ...ir import (
    INPUT,
    ONE,
    STATE,
    Equations,
    Level,
    Node,
    Operation,
    Role,
    Specification,
    reachable,
    topological_order,
)
from ...ir.operations import Fold, arrays, elementwise, linalg, matrices, norms, surrogate
from ...ir.operations.timeline import stack_over_time
from ...ir.types import DEFAULT_CLOCK
from . import unbiased
from .products import products_behind
from .shifts import shift
from .surrogates import ASSUMPTION

RECURSION = "adjoint-state"


def rules_of_passes(model: Specification, equations: Equations) -> dict[Node, set[str]]:
    """The theorems on each state and fold. There are none if time only runs forward, once, on the default clock."""
    order, rules = equations.order(), defaultdict[Node, set[str]](set)
    states = [node for node in order if node.op is STATE and node.leaf.role is Role.STATE]
    folds = [node for node in order if isinstance(node.op, Fold)]
    for node in order:
        if (node.attributes[0] if isinstance(node.op, Fold) else node.level).clock not in ("", DEFAULT_CLOCK):
            rules[node].add("bptt-clocks")
        if node.op is stack_over_time or node.op is shift:
            rules[node].add("bptt-lag" if node.op is shift else "bptt-stack")
    if feeding := set(equations.order(states)).intersection(folds):
        for fold in feeding & equations.dependents(states):
            rules[fold].add("bptt-passes")
    if rules or model.lags or any(equations.recurrences[state].backward for state in states):
        for state in states:
            rules[state].add("bptt-reversed" if equations.recurrences[state].backward else "bptt-state")
            rules[state].update(["bptt-lag"] if state.leaf.name in model.lags else [])
    return dict(rules)


def rules_of_cotangents(
    equations: Equations,
    identities: Iterable[str],
    of_passes: Mapping[Node, set[str]],
    reached: Container[Node],
    shown: Container[Node],
) -> dict[Node, set[str]]:
    """For each node that a derivative has `reached`, the rules that give its cotangent from those that are `shown`."""
    stable_forms = _stable_forms(identities)
    rules: dict[Node, set[str]] = defaultdict(set)
    for state, rule in equations.recurrences.items():
        for node in (state, rule.init, rule.next) if state in reached else ():
            rules[node] |= {RECURSION, *of_passes.get(state, ())}
    # Without the recurrences, every user of a node comes after it.
    for node in reversed(topological_order(equations.order())):
        for position, operand in enumerate(node.operands if node in reached else ()):
            if operand in reached and carries_derivative(node, position):
                rules[operand] |= _rules_of(node, operand, stable_forms) | (set() if node in shown else rules[node])
                rules[operand].update(of_passes.get(node, ()))
    return rules


def rules_of_entry_points(derived: Derived) -> set[str]:
    """What a module rests on: the forms in which it computes, and the derivatives of all that it differentiates."""
    slopes = derived.entry_points["gradient"] if "curvature" in derived.entry_points else derived.objective
    moved = slopes.dependents(differentiable(derived.model).values(), carries_derivative)
    rules = {_derivative_rule(node.op) for node in moved if node.operands}
    rules |= {ASSUMPTION, "derivative-surrogate-orders"} if "derivative-surrogate" in rules else set()
    rules |= {"expansion-arithmetic", *(f"stable-{name}" for name in derived.identities)}
    rules.update(derived.theorems, ["adjoint-solutions"] if rules & {"adjoint-solve", "adjoint-inv"} else [])
    if any(node.level is Level.STEP for node in derived.written.order()):
        rules |= {f"{name}-steps" for name in derived.theorems} & unbiased.CLAIMS.keys()
    rules.update([COMMON_STATES] if IN_COMMON in derived.entry_points else [])
    rules.update(LOG_PRODUCT for _ in log_products_in(derived.entry_points["forward"]))
    nodes = [node for entry_point in derived.entry_points.values() for node in entry_point.order()]
    for node in reachable(nodes, lambda node: (*node.operands, node.op.expansion(node) or node)):
        rules.update(f"expansion-{name}" for name in _composites(node))
        if node.op.expansion(node):
            rules.add(f"expansion-{node.op.name}")
    return rules


def _composites(node: Node) -> Iterator[str]:
    """The functions of the language that may have built `node` from other operations."""
    yield from products_behind(node)
    if norms.norm_of(node):
        yield "norm"
    if node.op is arrays.gather:
        yield "views"
    if node.op is linalg.solve:
        yield "solve"
    if isinstance(node.op, linalg.Solve | linalg.Inverse | linalg.LogDet):
        yield "factors"
    if node.op is elementwise.where and node.rank >= 2:
        condition, chosen, _ = node.operands
        if condition.operands[1:] == matrices.positions(node.shape)[1:]:
            yield "tril" if condition.op is not elementwise.equal else "diag" if chosen.rank else "eye"


def _derivative_rule(op: Operation) -> str:
    if op is shift:
        return "bptt-lag"
    return f"{'derivative' if isinstance(op, elementwise.Elementwise) else 'adjoint'}-{op.name}"


def _rules_of(node: Node, operand: Node, stable_forms: Mapping[Operation, set[str]]) -> set[str]:
    is_elementwise = isinstance(node.op, elementwise.Elementwise)
    rules = {_derivative_rule(node.op), *stable_forms.get(node.op, ())}
    if node.op is surrogate:
        rules.add(ASSUMPTION)
    if operand.level < node.level or (is_elementwise and operand.shape != node.shape):
        rules.add("adjoint-broadcasting")
    return rules


def written_form(identity: stable.Identity | stable.ArrayIdentity) -> Node:
    """Something that an identity replaces, on wildcards."""
    if isinstance(identity, stable.Identity):
        return identity.pattern
    return identity.example(INPUT(Role.VARIABLE, "x", (3 * ONE,), Level.CALL))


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
