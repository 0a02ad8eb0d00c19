"""Stable forms: identities that replace an expression by an equal one that does not overflow or cancel.

They are matched on the graph, so they are found across named lines.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import sympy
from sympy import exp, log

from ..language import arrays, elementwise
from ..language.elementwise import from_sympy, x, y
from ..language.equations import Equations
from ..language.graph import INPUT, Level, Node
from ..language.softmax import log_softmax, logsumexp, softmax

sigmoid, softplus = elementwise.sigmoid.head, elementwise.softplus.head
_WILDCARDS = {symbol: INPUT("wildcard", symbol.name, (), Level.CALL) for symbol in (x, y)}


@dataclasses.dataclass(frozen=True)
class Identity:
    """`written` equals `stable` for all real x and y where it is defined."""

    name: str
    written: sympy.Expr
    stable: sympy.Expr

    @functools.cached_property
    def pattern(self) -> Node:
        return from_sympy(self.written, _WILDCARDS)

    def apply(self, node: Node) -> Node | None:
        found: dict[Node, Node] = {}
        if not _matches(self.pattern, node, found):
            return None
        bound = {symbol: found[wildcard] for symbol, wildcard in _WILDCARDS.items() if wildcard in found}
        return from_sympy(self.stable, bound)


@dataclasses.dataclass(frozen=True)
class ArrayIdentity:
    """`apply` replaces a node that has the form `example(x)`, for a vector or a matrix x."""

    name: str
    example: Callable[[Node], Node]
    apply: Callable[[Node], Node | None]


def _matches(pattern: Node, node: Node, found: dict[Node, Node]) -> bool:
    if pattern.op is INPUT:
        return found.setdefault(pattern, node) is node
    if pattern.op is not node.op or pattern.attributes != node.attributes:
        return False
    commutes = node.op in (elementwise.add, elementwise.multiply)
    for operands in (node.operands, node.operands[::-1])[: 1 + commutes]:
        trial = dict(found)
        if all(_matches(part, operand, trial) for part, operand in zip(pattern.operands, operands, strict=True)):
            found.update(trial)
            return True
    return False


def _log_of_softmax(node: Node) -> Node | None:
    if node.op is elementwise.log and node.operands[0].op is softmax:
        return log_softmax.build(node.operands[0].operands, node.operands[0].attributes)
    return None


def _exponents_of_sum(node: Node) -> Node | None:
    if node.op is arrays.sum_of and node.operands[0].op is elementwise.exp:
        return node.operands[0].operands[0]
    return None


def _log_of_sum(node: Node) -> Node | None:
    if node.op is elementwise.log and (exponents := _exponents_of_sum(node.operands[0])):
        return logsumexp(exponents, *node.operands[0].attributes)
    return None


def _share_of_sum(node: Node) -> Node | None:
    if node.op is not elementwise.divide:
        return None
    above, below = node.operands
    summed = below.operands[0] if below.op is arrays.reshape else below
    exponents = _exponents_of_sum(summed)
    if exponents is None or above is not summed.operands[0]:
        return None
    is_aligned = arrays.unstretched(arrays.spread(summed, above.shape, *summed.attributes)) is below
    return softmax(exponents, *summed.attributes) if is_aligned else None


_exp, _log, _sum = elementwise.exp, elementwise.log, arrays.sum_of

IDENTITIES: tuple[Identity | ArrayIdentity, ...] = (
    Identity("softplus", log(1 + exp(x)), softplus(x)),
    Identity("logistic-ratio", exp(x) / (1 + exp(x)), sigmoid(x)),
    Identity("logistic-growth", y * exp(x) / (1 + exp(x)), y * sigmoid(x)),
    Identity("logistic", y / (1 + exp(x)), y * sigmoid(-x)),
    Identity("logistic-power", elementwise.power.head(1 + exp(x), -1), sigmoid(-x)),
    Identity("log-sigmoid", log(sigmoid(x)), -softplus(-x)),
    Identity("log-sigmoid-complement", log(1 - sigmoid(x)), -softplus(x)),
    Identity("log1p", log(1 + x), elementwise.log1p.head(x)),
    Identity("expm1", exp(x) - 1, elementwise.expm1.head(x)),
    ArrayIdentity("log-softmax", lambda v: _log(softmax(v, [0])), _log_of_softmax),
    ArrayIdentity("logsumexp", lambda v: _log(_sum(_exp(v))), _log_of_sum),
    ArrayIdentity("softmax", lambda v: elementwise.divide(_exp(v), _sum(_exp(v))), _share_of_sum),
)


def stabilise(equations: Equations) -> tuple[Equations, list[str]]:
    """The equations in their stable forms, and the names of the identities used."""
    used: dict[str, None] = {}

    def stable_form(node: Node) -> Node | None:
        for identity in IDENTITIES:
            if replacement := identity.apply(node):
                used[identity.name] = None
                return replacement
        return _through_selection(node, stable_form)

    return equations.rewrite(stable_form), list(used)


def _through_selection(node: Node, stable_form: Callable[[Node], Node | None]) -> Node | None:
    """A log commutes with picking entries, so `log(softmax(z)[i])` is `log(softmax(z))[i]`."""
    if node.op is not elementwise.log:
        return None
    (argument,) = node.operands
    complement = argument.op is elementwise.subtract and argument is elementwise.subtract(1, argument.operands[1])
    picked = argument.operands[1] if complement else argument
    if isinstance(picked.op, arrays.View):
        whole, *rest = picked.operands
        inner = stable_form(_log(elementwise.subtract(1, whole) if complement else whole))
        return inner and picked.op.build([inner, *rest], picked.attributes)
    if picked.op is elementwise.where and not complement:
        condition, *branches = picked.operands
        forms = [stable_form(arrays.unstretched(_log(branch))) for branch in branches]
        return elementwise.where(condition, *forms) if all(forms) else None
    return None
