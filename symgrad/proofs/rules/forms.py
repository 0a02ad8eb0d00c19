"""Claims that the forms in which the compiler computes things equal their definitions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import sympy as sp

from ...calculus.log_products import LOG_PRODUCT, with_log_products
from ...calculus.stable import EXPONENTS, IDENTITIES, ArrayIdentity, Identity, Use, stabilise
from ...calculus.stable.exponents import FEW_ROWS, is_shift
from ...ir import INPUT, Equations, Level, Node, Operation, constant, topological_order
from ...ir.operations import arrays, elementwise, linalg, matrices, products, total
from ...ir.operations.elementwise import Elementwise, add, divide, exp, log, multiply, negative, sigmoid, subtract
from ...ir.operations.softmax import logsumexp, max_of, softmax
from ...ir.shapes import as_ints
from ...ir.translation import unfolded
from ..algebra.exact import Evaluation, Place, symbol, variable
from ..algebra.generic import inverse
from ..algebra.rewriting import regions
from ..checker import Claim, Step
from .examples import AXES, Example, examples, x, y
from .products import PRODUCTS
from .views import VIEWS

SMALL = "generic entries, at fixed small shapes"
KEEPS_THE_VALUE = "The graph that replaces it has the same value."
# Each comparison is a true value, the node that the compiler offers for it, and a word on the case.
Comparison = tuple[Any, Node | None, str]


_OF_A_MINIMUM = (INPUT, negative, max_of)


def _is_shift(node: Node) -> bool:
    return node.op is max_of or is_shift(node)


def _entry_of_definite(*index: int) -> sp.Expr:
    """L Lᵀ + K - Kᵀ, as every matrix is whose symmetric part is positive definite."""
    *stack, i, j = index

    def of(name: str, row: int, column: int) -> sp.Symbol:
        return sp.Symbol("_".join(map(str, (name, *stack, row, column))), real=True, positive=row == column or None)

    return sp.Add(*(of("L", i, k) * of("L", j, k) for k in range(min(i, j) + 1)), of("K", i, j) - of("K", j, i))


def _entry(node: Node, point: Place, index: tuple[int, ...]) -> sp.Expr:
    if _is_shift(node):
        return sp.Symbol(f"shift{id(node)}{index}", real=True)
    if node.leaf.name == "definite":
        return _entry_of_definite(*index)
    return sp.Symbol("x", positive=True) if node.leaf.name == "positive" else symbol(node, point, index)


def _value(node: Node) -> np.ndarray:
    """A maximum that only shifts some exponents is left free, so any number may stand for it."""
    parts = topological_order([node])
    shifts = [] if all(part.op in _OF_A_MINIMUM for part in parts) else list(filter(_is_shift, parts))
    return Evaluation(entries=_entry, free=shifts).at(node)


def _claim(name: str, title: str, statement: str, scope: str, cases: Callable[[], Iterable[Comparison]]) -> Claim:
    def proof(distort: Callable[[sp.Expr], sp.Expr]) -> Iterator[Step]:
        for truth, node, at in cases():
            if node is None or np.shape(truth) != (value := _value(node)).shape:
                raise ValueError(f"the rule gives {node} for a value of shape {np.shape(truth)}")
            sides = sp.Tuple(sp.Tuple(*np.ravel(truth)), sp.Tuple(*map(distort, value.flat)))
            for _, (lhs, rhs) in regions(sides):
                yield Step(KEEPS_THE_VALUE, list(lhs), list(rhs), at, zero=True)

    # A single region may be 0 = 0. The second mutant survives if all are.
    mutants = {"a form that is off by one": lambda v: v + 1, "a form that is twice too large": lambda v: 2 * v}
    return Claim(
        name=name, title=title, statement=[statement], scope=scope, formula=lambda v: v, proof=proof, mutants=mutants
    )


def _powers() -> Iterator[Comparison]:
    for exponent in (sp.Rational(halves, 2) for halves in range(-20, 21)):
        node = elementwise.power(x() if exponent.is_integer else variable("positive"), exponent)
        if form := node.op.expansion(node):
            yield _value(node), form, f"y = {exponent}"


def expansion_claim(op: Operation) -> Claim:
    def cases() -> Iterator[Comparison]:
        if op is elementwise.power:
            yield from _powers()
        elif isinstance(op, Elementwise):
            node = op(*(variable(argument.name) for argument in op.arguments))
            yield _value(node), op.expansion(node), ""
        else:
            yield from ((_value(case.node), op.expansion(case.node), case.label) for case in examples(op))

    scope = "all real operands at which it is defined" if isinstance(op, Elementwise) else f"{SMALL}; any shift"
    if op is elementwise.power:
        scope = "each constant exponent that has such a form; x > 0 unless the exponent is whole"
    statement = r"\text{computed form} = " + (
        sp.latex(op.definition) if isinstance(op, Elementwise) else r"\text{definition}"
    )
    return _claim(f"expansion-{op.name}", f"The form in which {op.name} is computed", statement, scope, cases)


# What the language builds from other operations, with its definition (NumPy's, as a rule) and the operands to try.
COMPOSITES: dict[str, tuple[Callable, Callable, list[tuple]]] = {
    **PRODUCTS,
    **VIEWS,
    "solve": (
        linalg.solve,
        lambda a, b: np.vectorize(lambda own: np.array(inverse(sp.Matrix(own))), signature="(n,n)->(n,n)")(a) @ b,
        [
            *((x(*left), y(*right)) for left in [(2, 2), (2, 1, 2, 2)] for right in [(2,), (2, 1), (2, 2, 2)]),
            (x(2, 2), matrices.eye(sp.S(2))),
        ],
    ),
    "diag": (
        matrices.diag,
        lambda a: np.diag(a) if a.ndim == 1 else np.linalg.diagonal(a),
        [(x(3),), (x(3, 3),), (x(2, 2, 2),)],
    ),
    "tril": (matrices.tril, np.tril, [(x(*shape), k) for shape in [(3, 3), (2, 2, 3)] for k in (-1, 0, 1)]),
    "eye": (matrices.eye, lambda n: np.eye(n, dtype=object), [(sp.S(1),), (sp.S(3),)]),
}


def composite_claim(name: str) -> Claim:
    build, reference, arguments = COMPOSITES[name]

    def cases() -> Iterator[Comparison]:
        for operands in arguments:
            node = build(*operands)
            truth = reference(*(_value(a) if isinstance(a, Node) else as_ints(a) for a in operands))
            yield truth, node, Example(node).label

    statement = rf"\text{{computed form}} = \text{{the definition of {name}}}"
    return _claim(f"expansion-{name}", f"The graph that stands for {name}", statement, SMALL, cases)


def simplification_claim() -> Claim:
    def cases() -> Iterator[Comparison]:
        numbers = list(map(constant, (0, 1, -1, -2)))
        for op in (*elementwise.ARITHMETIC, elementwise.scale, elementwise.power):
            choices = [[v, negative(v), *numbers] for v in (x(), y())]
            for operands in itertools.product(*choices[: len(op.arguments)]):
                node = op(*operands)
                if node.op is not op or node.operands != operands:
                    values = {a: _value(operand)[()] for a, operand in zip(op.arguments, operands, strict=True)}
                    yield op.definition.xreplace(values), node, op.name

    title = "Arithmetic that is simplified as a graph is built"
    statement = r"1 x = x, \quad x + (-y) = x - y, \quad \dots"
    return _claim("expansion-arithmetic", title, statement, "generic operands, their negatives, 0, ±1 and −2", cases)


def _near_misses() -> Iterator[Node]:
    """Sums over every axis, put back along the right one or the wrong one. A rule that fires must still be right."""
    for shape, axes in AXES:
        v = x(*shape)
        summed = arrays.sum_of(exp(v), axes)
        yield from (log(softmax(v, axes)), log(summed))
        for above in (exp(v), exp(y(*shape))):
            yield divide(above, arrays.spread(summed, v.shape, axes))
            if shape == (2, 2) and summed.rank:
                yield from (divide(above, summed), divide(above, arrays.spread(summed, v.shape, [1])))


def stable_claim(identity: Identity | ArrayIdentity) -> Claim:
    name, title = f"stable-{identity.name}", f"The stable form {identity.name}"
    if isinstance(identity, Identity):
        statement = f"{sp.latex(identity.written)} = {sp.latex(identity.stable)}"
        scope = "all real operands at which it is defined"
        truths = unfolded(identity.written), _value(identity.pattern)
        return _claim(
            name, title, statement, scope, lambda: [(v, identity.apply(identity.pattern), "") for v in truths]
        )

    def cases() -> Iterator[Comparison]:
        required = [identity.example(v) for v in (x(3), x(2, 3))]
        for node in [*required, *filter(identity.apply, _near_misses())]:
            yield _value(node), identity.apply(node), Example(node).label

    first = sp.latex(_value(identity.example(x(2))).flat[0], ln_notation=False)
    return _claim(
        name, title, rf"\text{{stable form}} = {first}, \quad \text{{and likewise at other shapes}}", SMALL, cases
    )


def _with_exponentials() -> Iterator[Node]:
    """Logarithms and ratios that between them use every rule of `Exponents`."""
    a, b, w, v = x(), y(), variable("positive"), x(2)
    p, q, weights = sigmoid(a), subtract(1, sigmoid(a)), exp(y(2))
    normal = [divide(elementwise.erfc(end), 2) for end in (a, b)]
    mixture, weighted = add(multiply(w, exp(a)), exp(b)), arrays.sum_of(multiply(w, exp(v)))
    positives = (i.pattern.operands[0] for i in IDENTITIES if isinstance(i, Identity) and i.use is Use.FACTORS)
    arguments = [
        *(multiply(variable("w"), value) for value in positives),
        *(arrays.entry(softmax(x(3), [0]), 0, place) for place in range(3)),
        arrays.transpose(softmax(x(2, 3), [1])),
        arrays.entry(multiply(weights, divide(exp(v), y(2))), 0, 1),
        subtract(1, arrays.entry(sigmoid(v), 0, 1)),
        elementwise.where(elementwise.greater(b, 0), p, multiply(w, q)),
        divide(negative(exp(a)), multiply(b, elementwise.sqrt(multiply(w, exp(b))))),
        multiply(elementwise.power(p, b), elementwise.power(multiply(w, exp(b)), 2)),
        elementwise.power(multiply(2, exp(a)), b),
        divide(multiply(w, exp(a)), mixture),
        *(subtract(*pair) for pair in (normal, (p, sigmoid(b)), (exp(a), multiply(w, exp(b))))),
        *(mixture, add(add(2, exp(a)), exp(b)), add(1, add(exp(a), exp(b))), weighted),
        arrays.sum_of(multiply(w, exp(x(2, 2))), [1]),
        *(products.matmul(y(2, 2), exp(v)), products.matmul(exp(v), y(2, 3))),
        arrays.entry(products.matmul(y(FEW_ROWS + 1, 2), exp(v)), 0, 1),
        products.matmul(y(2, 2, 2), exp(v)),
        arrays.entry(products.contract(y(2, FEW_ROWS + 1, 2), exp(x(2, 2)), "nij", "nj", "in"), 0, 1),
        products.matmul(exp(x(2, 2)), y(2, 2)),
        multiply(w, subtract(*normal)),
        divide(exp(a), add(w, exp(b))),
        divide(multiply(negative(w), exp(a)), negative(elementwise.atan(exp(b)))),
    ]
    yield from map(log, arguments)
    yield from (divide(exp(a), mixture), divide(multiply(w, exp(v)), add(1, weighted)))


def exponents_claim() -> Claim:
    def cases() -> Iterator[Comparison]:
        for node in _with_exponentials():
            stable, used = stabilise(Equations({"result": node}))
            yield _value(node), stable.results["result"] if EXPONENTS in used else None, Example(node).label

    statement = r"\log \sum_i m_i e^{a_i} = s + \log \sum_i m_i e^{a_i - s}, \quad \log(y_i) = (\log y)_i, \quad \dots"
    title = "Exponentials are kept apart under a logarithm, and in a ratio"
    return _claim(f"stable-{EXPONENTS}", title, statement, f"{SMALL}; any shift", cases)


def log_product_claim() -> Claim:
    def cases() -> Iterator[Comparison]:
        for axis, is_unsafe in itertools.product((0, 1), (0, 1)):
            shape = (2, 3)[:: 1 - 2 * axis]
            matrix, vector, other, cotangent = (
                x(*shape),
                *(variable(n, k, level=Level.ROW) for n, k in zip("abg", (2, 3, 3), strict=True)),
            )
            column, row = (
                arrays.unstretched(arrays.spread(v, matrix.shape, [k])) for v, k in ((vector, 1 - axis), (other, axis))
            )
            node = logsumexp(add(add(column, matrix), row), [axis])
            share = logsumexp.adjoint(node, cotangent, 0)
            written = {"value": node, "slope of the matrix": total(share, Level.ROW, Level.CALL)}
            written |= {f"slope summed along axis {k}": arrays.sum_of(share, [k]) for k in (0, 1)}
            choice = elementwise.greater(constant(is_unsafe), 0)
            found = with_log_products(Equations(written), "float64", lambda _, choice=choice: choice, 0).results  # type: ignore[misc]
            for name, truth in written.items():
                yield _value(truth), None if found[name] is truth else found[name], name

    statement = r"\log \sum_i e^{a_i + M_{ij}} = s + c_j + \log \sum_i e^{a_i - s} e^{M_{ij} - c_j}"
    title = "A log-sum-exp of a vector and a shared matrix, as a product, and its slopes"
    return _claim(LOG_PRODUCT, title, statement, f"{SMALL}; any shift; whichever form a point takes", cases)
