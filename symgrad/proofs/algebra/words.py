"""Square matrices of any size, as symbols that do not commute. What cancels here does so at every size."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import sympy as sp

from ...ir import INPUT, Node, constant
from ...ir.operations import elementwise, product
from ...ir.operations.linalg import inv, solve
from ...ir.operations.matrices import transposed
from ...ir.operations.matrix_exponential import expm

_PRIME = "'"
Word = tuple[tuple[str, int], ...]


def letter(name: str) -> sp.Symbol:
    return sp.Symbol(name, commutative=False)


def _words(polynomial: sp.Expr) -> Iterator[tuple[sp.Expr, Word]]:
    """Each term's coefficient, and its letters with their exponents of ±1."""
    for term in sp.Add.make_args(sp.expand(polynomial)):
        numbers, factors = term.args_cnc()
        powers = (factor.as_base_exp() for factor in factors)
        yield sp.Mul(*numbers), tuple((x.name, int(sp.sign(n))) for x, n in powers for _ in range(abs(n)))


def _reversed(word: Word) -> Word:
    return tuple((name[:-1] if name.endswith(_PRIME) else name + _PRIME, n) for name, n in reversed(word))


def transpose(polynomial: sp.Expr) -> sp.Expr:
    terms = (c * sp.Mul(*(letter(name) ** n for name, n in _reversed(word))) for c, word in _words(polynomial))
    return sp.Add(*terms)


def commuting(polynomial: sp.Expr) -> sp.Expr:
    """With an ordinary symbol for each word."""
    return sp.Add(*(c * sp.Symbol(str(word)) for c, word in _words(polynomial)))


def pairing(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    """tr(aᵀ b), with one symbol for all the rotations of a word and of its transpose."""

    def least(word: Word) -> Word:
        return min(own[k:] + own[:k] for own in (word, _reversed(word)) for k in range(max(len(word), 1)))

    return sp.Add(*(c * sp.Symbol(f"tr{least(word)}") for c, word in _words(transpose(a) * b)))


def derivative_of_power(power: int, matrix: sp.Expr, directions: Sequence[sp.Expr]) -> sp.Expr:
    """By the product rule, each direction takes the place of one factor."""
    choices = (dict(zip(own, directions, strict=True)) for own in itertools.permutations(range(power), len(directions)))
    return sp.Add(*(sp.Mul(*(chosen.get(k, matrix) for k in range(power))) for chosen in choices))


def in_words(node: Node, power: int = 0) -> sp.Expr:
    """A graph of square matrices. Of the exponential's series, it takes the term of one `power`."""
    op, operands = node.op, [in_words(operand, power) for operand in node.operands]
    if op in (INPUT, constant):
        return letter(node.leaf.name) if op is INPUT else node.attributes[0]
    if op is product:
        of_a, of_b, _ = node.attributes
        a, b = operands
        return (a if of_a == "ik" else transpose(a)) * (b if of_b == "kj" else transpose(b))
    if op in (solve, inv):
        return sp.Mul(operands[0] ** -1, *operands[1:])
    if op is expm:
        return derivative_of_power(power, operands[0], operands[1:]) / sp.factorial(power)
    if node is transposed(node.operands[0]) if node.operands[0].rank == 2 else False:
        return transpose(*operands)
    is_scaling = op is elementwise.multiply and not all(x.rank for x in node.operands)
    if is_scaling or op in (elementwise.add, elementwise.subtract, elementwise.negative):
        return op.definition.xreplace(dict(zip(op.arguments, operands, strict=True)))  # type: ignore[attr-defined]
    raise NotImplementedError(f"{op.name} cannot be read in words")
