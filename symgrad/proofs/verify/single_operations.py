"""Models of one operation each. They test a model's rules apart from its scales, its dead branches and its domain."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...calculus import stable
from ...calculus.entry_points import Derived, derive_entry_points
from ...errors import Source
from ...ir import INPUT, STATE, Equations, Level, Node, Recurrence, Role, constant, substituted, topological_order
from ...ir.operations import arrays, elementwise, integers, pools, timeline
from ...ir.operations.elementwise import add, greater, multiply
from ...ir.shapes import Shape, with_lengths
from ..rules.grounds import written_form

_WITHOUT_SLOPES = (elementwise.Logical, integers.Stepped, integers.Guard, type(integers.argmax))


class OperationCheck(NamedTuple):
    """`rule` says what it tests, and `node` is one place where the model uses that."""

    rule: str
    derived: Derived
    node: Node | None = None

    def source(self, whole: Derived) -> Source | None:
        equations = whole.entry_points["forward"]
        users = equations.dependents([self.node]) if self.node else set()
        named = [node for node in equations.order() if node in users and node in equations.sources]
        return equations.sources.get(self.node) or (equations.sources[named[0]] if named else None)  # type: ignore[arg-type]


def operation_checks(whole: Derived) -> Iterator[OperationCheck]:
    """One for each way in which the model uses an operation, each identity applied, and the recursion over time."""
    equations = whole.entry_points["forward"]
    uses: dict[Any, Node] = {}
    for node in equations.order():
        if node.operands and node.op is not timeline.final and not isinstance(node.op, _WITHOUT_SLOPES):
            uses.setdefault(_kind(node), node)
    # Every check's loss is a sum of products, so a fault in those is looked for first.
    for node in sorted(uses.values(), key=lambda node: node.op not in (multiply, arrays.sum_of)):
        if node.op is not timeline.total or node.level is not Level.CALL:
            yield OperationCheck(f"the operation `{node.op.name}`", _model_of(whole, _isolated(node)), node)
    for identity in stable.IDENTITIES:
        if identity.name in whole.identities:
            form = _with_parameters(written_form(identity))
            yield OperationCheck(f"the stable form `{identity.name}`", _model_of(whole, form))
    for backward in sorted({rule.backward for rule in equations.recurrences.values()}):
        yield OperationCheck(f"the {'reversed ' if backward else ''}recursion over time", _recursion(whole, backward))


def _kind(node: Node) -> Any:
    """What a rule can depend on: all but lengths, positions and constants other than an exponent."""
    shapes = tuple(tuple(length == 1 for length in operand.shape) for operand in (node, *node.operands[:3]))
    return node.op, shapes, with_lengths(node.attributes, lambda length: None), _exponent(node)


def _exponent(node: Node) -> Node | None:
    return node.operands[1] if node.op is elementwise.power and node.operands[1].op is constant else None


def _parameter(name: str, shape: Shape) -> Node:
    return INPUT(Role.PARAM, name, shape, Level.CALL)


def _with_parameters(pattern: Node) -> Node:
    leaves = (node for node in topological_order([pattern]) if node.op is INPUT)
    return substituted(pattern, {node: _parameter(node.leaf.name, node.shape) for node in leaves})


def _isolated(node: Node) -> Node:
    """The same operation, on fresh leaves."""
    operands = [_parameter(f"operand{k}", operand.shape) for k, operand in enumerate(node.operands)]
    if node.op is elementwise.where:
        operands[0] = greater(operands[0], 0)
    elif node.op in (arrays.gather, arrays.scatter):
        (view,) = node.attributes
        for k, length in ((at.pick, n) for at, n in zip(view.coordinates, view.source, strict=True) if at.pick):
            operands[k] = INPUT(Role.DATA, f"index{k}", node.operands[k].shape, Level.ROW, length)
    elif isinstance(node.op, timeline.Fold):
        operands[0] = multiply(operands[0], INPUT(Role.SERIES, "series", operands[0].shape, node.attributes[0]))
    elif isinstance(node.op, pools.OnSamples):
        operands[0] = multiply(operands[0], INPUT(Role.DATA, "rows", operands[0].shape, Level.ROW))
    elif exponent := _exponent(node):
        operands[1] = exponent
    return node.op.build(operands, node.attributes)


def _model_of(whole: Derived, value: Node) -> Derived:
    # With the weights among the parameters, the curvature holds the value's tangent as well as its adjoint's.
    loss = arrays.sum_of(multiply(_parameter("weights", value.shape), value))
    derived = _derived(whole, Equations({"loss": loss}))
    del derived.entry_points["per_example"]
    derived.entry_points.pop("pushforward", None)
    return derived


def _recursion(whole: Derived, backward: bool) -> Derived:
    a, b = _parameter("a", ()), _parameter("b", ())
    h, x = STATE(Role.STATE, "h", (), Level.STEP), INPUT(Role.SERIES, "x", (), Level.STEP)
    leaving, last = add(multiply(a, multiply(h, h)), x), timeline.final(h)
    loss = add(timeline.sum_over_time(multiply(h, leaving)), multiply(last, last))
    results = {"loss": loss, "output:y": leaving, "final:h": last}
    return _derived(whole, Equations(results, {h: Recurrence(multiply(a, b), leaving, backward)}))


def _derived(whole: Derived, equations: Equations) -> Derived:
    leaves = {node.leaf.key: node for node in equations.order() if node.op in (INPUT, STATE)}
    return derive_entry_points(dataclasses.replace(whole.model, leaves=leaves, settings={}, equations=equations))
