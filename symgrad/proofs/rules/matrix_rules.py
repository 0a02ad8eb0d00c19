"""Claims about matrix functions: their derivatives at every size, and the routines that compute them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import sympy as sp

from ...calculus.derivatives.forward import forward
from ...calculus.derivatives.reverse import Seed, reverse
from ...calculus.factoring import factored
from ...ir import Equations, Level, Node, substituted, topological_order
from ...ir.operations import matmul, total
from ...ir.operations.definite import definite_inv
from ...ir.operations.elementwise import add, multiply, negative
from ...ir.operations.linalg import cholesky, inv, logdet, solve
from ...ir.operations.matrices import eye, transposed, tril
from ...ir.operations.matrix_exponential import expm
from ...ir.operations.stationary import lyapunov
from ...ir.shapes import size_symbol
from ..algebra.exact import Evaluation, variable
from ..algebra.words import commuting, in_words, letter, pairing, transpose
from ..checker import Claim, Step

#: The terms of the exponential's series that are checked, and the most directions that it is differentiated in.
_POWERS, _DIRECTIONS = 5, 2
TRANSPOSES = "Reverse mode is the transpose of forward mode."

Distortion = Callable[[sp.Expr], sp.Expr]


def _square(name: str) -> Node:
    return variable(name, *[size_symbol("n")] * 2)


def _modes(node: Node, operand: Node, distort: Distortion, power: int = 0) -> tuple[sp.Expr, Step]:
    """The tangent along D for one operand, and the step which shows that the adjoint of G matches it."""
    equations = Equations({"result": node})
    tangent = distort(in_words(forward(equations, {operand: _square("D")}, "along")[1][node], power))
    adjoint = in_words(reverse(equations, [Seed(node, _square("G"), Level.CALL)], [operand])[1][operand], power)
    return tangent, Step(TRANSPOSES, pairing(letter("G"), tangent), pairing(adjoint, letter("D")), "any size")


def _of_solutions(distort: Distortion) -> Iterator[Step]:
    A, B, D = _square("A"), _square("B"), letter("D")
    for node, operand in [(inv(A), A), (solve(A, B), A), (solve(A, B), B)]:
        tangent, step = _modes(node, operand, distort)
        change = D if operand is B else -D * in_words(node)
        yield Step("Forward mode keeps A X = B to first order.", commuting(letter("A") * tangent), commuting(change))
        yield step


def _of_exponential(distort: Distortion) -> Iterator[Step]:
    t = sp.Symbol("t")
    for count in range(_DIRECTIONS + 1):
        node = expm.build([_square("A"), *(_square(f"E{k}") for k in range(count))])
        for operand, power in ((x, power) for x in node.operands for power in range(count + 1, _POWERS)):
            own = letter(operand.leaf.name)
            moved = sp.expand(in_words(node, power).xreplace({own: own + t * letter("D")}))
            tangent, step = _modes(node, operand, distort, power)
            says = "Forward mode gives the differential of each term of the series."
            yield Step(says, commuting(moved).coeff(t), commuting(tangent), f"order {count + 1}")
            yield step


def _with_its_equation(root: Node, known: Node, name: str) -> tuple[sp.Expr, sp.Expr]:
    """A derivative with a letter for the solution that it brings in, and what is 0 by that solution's definition."""
    root = substituted(root, {known: _square("P")})
    (solution,) = (node for node in topological_order([root]) if node.op is lyapunov)
    matrix, noise = map(in_words, solution.operands)
    equation = letter(name) - matrix * letter(name) * transpose(matrix) - noise
    return in_words(substituted(root, {solution: _square(name)})), equation


def _of_lyapunov(distort: Distortion) -> Iterator[Step]:
    node, t = lyapunov(_square("A"), _square("Q")), sp.Symbol("t")
    equations, (A, P, Q, D, G, S, Y) = Equations({"result": node}), map(letter, "APQDGSY")
    for operand, dA, dQ in zip(node.operands, (D, 0), (0, D), strict=True):
        moved = forward(equations, {operand: _square("D")}, "along")[1][node]
        tangent, of_tangent = _with_its_equation(moved, node, "S")
        new_A, new_P = A + t * dA, P + t * distort(tangent)
        residual = commuting(new_P - new_A * new_P * transpose(new_A) - Q - t * dQ).coeff(t)
        says = "To first order, what forward mode leaves of P = A P Aᵀ + Q is the equation that it solves."
        yield Step(says, residual, commuting(of_tangent), "any size")
        share = reverse(equations, [Seed(node, _square("G"), Level.CALL)], [operand])[1][operand]
        adjoint, of_adjoint = _with_its_equation(share, node, "Y")
        gap, zero = pairing(G, distort(tangent)) - pairing(adjoint, D), pairing(Y, of_tangent) - pairing(of_adjoint, S)
        yield Step("Reverse mode is its transpose, but for multiples of the two equations.", gap, zero, "any size")


def _of_factoring(distort: Distortion) -> Iterator[Step]:
    A, b = variable("A", 2, 2), variable("b", 2, level=Level.ROW)
    lower, factor = tril(A), cholesky(A)
    matrices = [A, transposed(A), lower, transposed(lower), transposed(factor)]
    nodes = [node for x in matrices for node in (solve(x, b), inv(x), logdet(x))]
    gram, weighted = add(matmul(A, transposed(A)), eye(A.shape[0])), multiply(variable("w"), b)
    nodes += [solve(gram, b), inv(gram), *(solve(transposed(x), weighted) for x in (gram, A))]
    nodes += [definite_inv(A), total(negative(solve(factor, b)), Level.ROW, Level.CALL)]
    computed, evaluation = (
        factored(Equations(dict(zip(map(str, itertools.count()), nodes, strict=False)))),
        Evaluation(lengths=(1, 1)),
    )
    for node, routine in zip(nodes, computed.results.values(), strict=True):
        found = list(map(distort, evaluation.everywhere(routine)))
        yield Step(
            "The routines that replace it give the same value.", evaluation.everywhere(node), found, node.op.name
        )


def _claim(name: str, title: str, statement: str, scope: str, proof: Callable[[Distortion], Iterator[Step]]) -> Claim:
    mutants = {"a rule that is twice too large": lambda v: 2 * v}
    if name.startswith("adjoint"):
        mutants["a transposed tangent"] = transpose
    return Claim(
        name=name, title=title, statement=[statement], scope=scope, formula=lambda v: v, proof=proof, mutants=mutants
    )


CLAIMS: dict[str, Callable[[], Claim]] = {
    "adjoint-solutions": lambda: _claim(
        "adjoint-solutions",
        "The derivatives of a solution and of an inverse, at any size",
        r"\dot{X} = A^{-1} (\dot{B} - \dot{A} X), \quad \bar{B} = A^{-\top} \bar{X}, \quad \bar{A} = -\bar{B} X^\top",
        "square matrices of any size",
        _of_solutions,
    ),
    "expansion-factors": lambda: _claim(
        "expansion-factors",
        "One factorisation serves a matrix and its transpose, and a triangle needs none",
        r"\text{computed form} = \text{definition}",
        "generic entries, at fixed small shapes",
        _of_factoring,
    ),
    "adjoint-lyapunov": lambda: _claim(
        "adjoint-lyapunov",
        "The derivatives of the solution of a Lyapunov equation, which solve others",
        r"\dot{P} = A \dot{P} A^\top + \dot{A} P A^\top + A P \dot{A}^\top + \dot{Q}, \quad "
        r"\bar{Q} = A^\top \bar{Q} A + \bar{P}, \quad \bar{A} = \bar{Q} A P^\top + \bar{Q}^\top A P",
        "square matrices of any size, where A is stable; so derivatives of every order",
        _of_lyapunov,
    ),
    "adjoint-expm": lambda: _claim(
        "adjoint-expm",
        "The adjoint and the tangent of expm and of its derivatives",
        r"\dot{Y} = d\exp(A)(\dot{A}), \quad \bar{A} = d\exp(A^\top)(\bar{Y})",
        f"matrices of any size; the terms of the series below the power {_POWERS}",
        _of_exponential,
    ),
}
