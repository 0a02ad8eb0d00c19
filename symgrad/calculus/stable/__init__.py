"""Stable forms: identities that replace an expression by an equal one that does not overflow or cancel.

They are matched on the graph, so they are found across named lines.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable

import sympy
from sympy import cosh, erf, erfc, exp, log, tanh

from ...ir import INPUT, Equations, Level, Node, Role, constant_value, from_sympy
from ...ir.operations import arrays, elementwise, logarithms, mesh
from ...ir.operations.elementwise import x, y
from ...ir.operations.softmax import log_softmax, logsumexp, softmax
from . import definite
from .exponents import Exponents

sigmoid, softplus = elementwise.sigmoid.head, elementwise.softplus.head
expm1, log1p = elementwise.expm1.head, elementwise.log1p.head
_WILDCARDS = {symbol: INPUT(Role.VARIABLE, symbol.name, (), Level.CALL) for symbol in (x, y)}

#: How many operations with numbers are looked through, so that a long chain of them takes linear time.
_LONGEST_LINE = 32
#: The name of the rules in `exponents.py`, which fit no one pattern.
EXPONENTS = "exponents"


class Use(enum.Enum):
    #: Before any other has changed what is written.
    FIRST = enum.auto()
    #: Wherever it matches.
    PLAIN = enum.auto()
    #: Also for any constant multiple of what is written.
    MULTIPLES = enum.auto()
    #: It is the logarithm of a positive value, so also for a factor or a term inside a logarithm.
    FACTORS = enum.auto()
    #: Only where nothing else applies.
    LAST = enum.auto()


@dataclasses.dataclass(frozen=True)
class Identity:
    """`written` equals `stable` for all real x and y where it is defined."""

    name: str
    written: sympy.Expr
    stable: sympy.Expr
    use: Use = Use.PLAIN

    @functools.cached_property
    def pattern(self) -> Node:
        return from_sympy(self.written, _WILDCARDS)

    def apply(self, node: Node) -> Node | None:
        found: dict[Node, Node] = {}
        multiple = sympy.S.One
        if self.use is Use.MULTIPLES and (slope := line_of(node)[1]) != (own := _line_of_pattern(self.pattern)[1]):
            multiple = slope / own
        if not _matches(self.pattern, node, found, multiple):
            return None
        bound = {symbol: found[wildcard] for symbol, wildcard in _WILDCARDS.items() if wildcard in found}
        return elementwise.multiply(multiple, from_sympy(self.stable, bound))


@dataclasses.dataclass(frozen=True)
class ArrayIdentity:
    """`apply` replaces a node that has the form `example(x)`, for a vector or a matrix x."""

    name: str
    example: Callable[[Node], Node]
    apply: Callable[[Node], Node | None]
    use: Use = Use.PLAIN


def line_of(node: Node) -> tuple[sympy.Expr, sympy.Expr, Node]:
    """Numbers a and b, and a node u, such that `node` is a + b u."""
    offset, slope = sympy.S.Zero, sympy.S.One
    for _ in range(_LONGEST_LINE):
        if node.op not in elementwise.ARITHMETIC:
            break
        first, last = (constant_value(node.operands[k]) for k in (0, -1))
        number, inner = (last, node.operands[0]) if first is None else (first, node.operands[-1])
        if node.op is elementwise.negative:
            slope = -slope
        elif number is None or not number.is_Rational or number == 0:
            break
        elif node.op is elementwise.add:
            offset += slope * number
        elif node.op is elementwise.subtract:
            offset, slope = (offset - slope * number, slope) if first is None else (offset + slope * number, -slope)
        elif node.op is elementwise.multiply or first is None:
            slope *= number if node.op is elementwise.multiply else 1 / number
        else:
            break
        node = inner
    return offset, slope, node


_line_of_pattern = functools.cache(line_of)


def _matches(pattern: Node, node: Node, found: dict[Node, Node], multiple: sympy.Expr = sympy.S.One) -> bool:
    """Whether `node` is a multiple of `pattern`. A line in a function, such as (1 + erf x) / 2, may be spelt anyhow."""
    if pattern.op is INPUT:
        return found.setdefault(pattern, node) is node
    offset, slope, function = _line_of_pattern(pattern)
    if function is not pattern and function.op is not INPUT:
        *line, inner = line_of(node)
        return _matches(function, inner, found) and line == [multiple * offset, multiple * slope]
    if pattern.op is elementwise.power and node.op is elementwise.multiply and len(set(node.operands)) == 1:
        node = elementwise.power(node.operands[0], 2)
    op = elementwise.multiply if node.op is elementwise.scale else node.op
    if pattern.op is not op or pattern.attributes != node.attributes:
        return False
    commutes = op in (elementwise.add, elementwise.multiply)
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
    summed = below.operands[0] if arrays.is_reshape(below) else below
    exponents = _exponents_of_sum(summed)
    if exponents is None or above is not summed.operands[0]:
        return None
    is_aligned = arrays.unstretched(arrays.spread(summed, above.shape, *summed.attributes)) is below
    return softmax(exponents, *summed.attributes) if is_aligned else None


def _entropy(node: Node) -> Node | None:
    """A product of some p and a factor that holds log p is given its limit at p = 0."""
    if node.op is not elementwise.multiply:
        return None
    pairs = ((line_of(a), b) for a, b in (node.operands, node.operands[::-1]))
    is_entropy = any(offset == 0 and _holds_logarithm(factor, p) for (offset, _, p), factor in pairs)
    return elementwise.scale(*node.operands) if is_entropy else None


def _holds_logarithm(node: Node, p: Node, depth: int = 3) -> bool:
    node = line_of(node)[2]
    if p.op is elementwise.exp and node is line_of(p.operands[0])[2]:
        return True
    if node.op is elementwise.log:
        (inner,) = node.operands
        return inner is p or (inner.op in (elementwise.multiply, elementwise.divide) and p in inner.operands)
    if node.op in (elementwise.add, elementwise.subtract):
        return depth > 0 and any(_holds_logarithm(term, p, depth - 1) for term in node.operands)
    return p.op is softmax and node.op is log_softmax and (node.operands, node.attributes) == (p.operands, p.attributes)


_exp, _log, _sum = elementwise.exp, elementwise.log, arrays.sum_of

_reflected = erfc(-x, evaluate=False)

IDENTITIES: tuple[Identity | ArrayIdentity, ...] = (
    Identity("softplus", log(1 + exp(x)), softplus(x), Use.FACTORS),
    Identity("logistic-ratio", exp(x) / (1 + exp(x)), sigmoid(x)),
    Identity("logistic-growth", y * exp(x) / (1 + exp(x)), y * sigmoid(x)),
    Identity("logistic", y / (1 + exp(x)), y * sigmoid(-x), Use.LAST),
    Identity("logistic-power", elementwise.power.head(1 + exp(x), -1), sigmoid(-x)),
    Identity("log-sigmoid", log(sigmoid(x)), -softplus(-x), Use.FACTORS),
    Identity("log-sigmoid-complement", log(1 - sigmoid(x)), -softplus(x), Use.FACTORS),
    Identity("log-softplus", log(softplus(x)), logarithms.log_softplus.head(x), Use.FACTORS),
    Identity("expm1", exp(x) - 1, expm1(x), Use.MULTIPLES),
    Identity("expm1-complement", 1 + expm1(x), exp(x), Use.MULTIPLES),
    Identity("log1mexp", log(-expm1(x)), logarithms.log1mexp.head(x)),
    Identity("log-expm1", log(expm1(x)), x + logarithms.log1mexp.head(-x)),
    Identity("erf-lower-tail", 1 + erf(x), _reflected, Use.MULTIPLES),
    Identity("erf-upper-tail", 1 - erf(x), erfc(x), Use.MULTIPLES),
    Identity("erfc-complement", 2 - erfc(x), _reflected, Use.MULTIPLES),
    Identity("log-erfc", log(erfc(x)), logarithms.log_erfc.head(x), Use.FACTORS),
    Identity("log-half-erfc", log(erfc(x) / 2), logarithms.log_half_erfc.head(x), Use.FACTORS),
    Identity("log-cosh", log(cosh(x)), logarithms.log_cosh.head(x), Use.FACTORS),
    Identity("log-tanh-slope", log(1 - tanh(x) ** 2), -2 * logarithms.log_cosh.head(x), Use.FACTORS),
    Identity("log1p-exp", log1p(exp(x)), softplus(x)),
    Identity("log1p-less-exp", log1p(-exp(x)), logarithms.log1mexp.head(x)),
    Identity("log1p-less-sigmoid", log1p(-sigmoid(x)), -softplus(x)),
    Identity("log1p-erf", log1p(erf(x)), logarithms.log_erfc.head(-x)),
    Identity("log1p-less-erf", log1p(-erf(x)), logarithms.log_erfc.head(x)),
    Identity("log1p-less-half-erfc", log1p(-erfc(x) / 2), logarithms.log_half_erfc.head(-x)),
    Identity("log1p-tanh-slope", log1p(-(tanh(x) ** 2)), -2 * logarithms.log_cosh.head(x)),
    Identity("atanh-tanh", sympy.atanh(tanh(x), evaluate=False), x),
    Identity("log1p", log(1 + x), log1p(x), Use.LAST),
    Identity("log1p-of-negative", log(1 - x), log1p(-x), Use.LAST),
    ArrayIdentity("log-softmax", lambda v: _log(softmax(v, [0])), _log_of_softmax, Use.FACTORS),
    ArrayIdentity("logsumexp", lambda v: _log(_sum(_exp(v))), _log_of_sum, Use.FACTORS),
    ArrayIdentity("entropy", lambda v: elementwise.multiply(_exp(v), v), _entropy, Use.FIRST),
    ArrayIdentity("softmax", lambda v: elementwise.divide(_exp(v), _sum(_exp(v))), _share_of_sum),
    ArrayIdentity("cholesky-logdet", definite.written_logdet, definite.logdet_of_factor, Use.FIRST),
    ArrayIdentity("inverse-product", definite.written_product, definite.product_with_inverse, Use.FIRST),
    ArrayIdentity("cholesky-solve", definite.written_solve, definite.solve_with_both_factors, Use.FIRST),
    ArrayIdentity("cholesky-squares", definite.written_squares, definite.squares_of_whitened, Use.FIRST),
)


def stabilise(equations: Equations) -> tuple[Equations, list[str]]:
    """The equations in their stable forms, and the names of the identities used."""
    used: dict[str, None] = {}

    def noted(name: str, replacement: Node | None) -> Node | None:
        used.update({name: None} if replacement else {})
        return replacement

    def by_identity(node: Node, *uses: Use) -> Node | None:
        forms = (noted(identity.name, identity.apply(node)) for identity in IDENTITIES if identity.use in uses)
        return next(filter(None, forms), None)

    def logarithm(node: Node) -> Node | None:
        offset, slope, picked = line_of(node)
        if (offset, slope) == (1, -1) and picked.op is arrays.gather:
            complement = elementwise.subtract(1, picked.operands[0])
            inner = logarithm(by_identity(complement, Use.MULTIPLES) or complement)
            return inner and arrays.viewed(picked, inner)
        return by_identity(_log(node), Use.FACTORS)

    lengths = {mesh.SUBSTEP, *(node for node, name in equations.names.items() if name == mesh.SUBSTEP.leaf.key)}
    exponents = Exponents(logarithm, lengths=lengths)

    def stable_form(node: Node) -> Node | None:
        form = by_identity(node, Use.PLAIN, Use.MULTIPLES, Use.FACTORS)
        if not form and node.op in (_log, elementwise.divide):
            form = noted(EXPONENTS, exponents.logarithm(*node.operands) if node.op is _log else exponents.ratio(node))
        # A form that drops an index or a condition may cease to vary in time, and a loss would then be miscounted.
        return form if form and form.level is node.level else by_identity(node, Use.LAST)

    def with_quotients_noted(node: Node) -> Node | None:
        form = stable_form(node)
        if form and node.op in (elementwise.divide, elementwise.power):
            parts = (form, *form.operands)
            quotients.update(part for part in parts if part.op is elementwise.sigmoid and part not in node.operands)
        return form

    # The identities know the sigmoid, so its more careful twin comes in last.
    quotients: set[Node] = set()
    stable = equations.rewrite(lambda node: by_identity(node, Use.FIRST)).rewrite(with_quotients_noted)
    if quotients:
        stable = stable.rebuild(
            lambda old, new: (logarithms.logistic if old in quotients else old.op).build(new, old.attributes)
        )
    return stable, list(used)
