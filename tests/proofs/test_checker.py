"""The checker itself: what it must not accept, and its parts against SymPy's own."""

import dataclasses
import random

import pytest
import sympy as sp
from sampled_cases import only

from symgrad.proofs.algebra import generic
from symgrad.proofs.algebra.indices import Axis, delta, tensor
from symgrad.proofs.algebra.normal import RationalFunctions
from symgrad.proofs.algebra.rewriting import differ, elementary, reduces
from symgrad.proofs.catalogue import CLAIMS
from symgrad.proofs.checker import Claim, Step, Witness, holds

x, y = sp.symbols("x y", real=True)
SQUARE = Claim(
    name="square",
    title="",
    statement=[],
    formula=2,
    proof=lambda k: [Step("expand", (x + 1) ** 2, x**2 + k * x + 1)],
    mutants={"three": 3},
)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({}, ""),
        ({"formula": 3}, "residual"),
        ({"formula": 2.0}, "float"),
        ({"mutants": {}}, "needs a step and a mutant"),
        ({"proof": lambda k: []}, "needs a step and a mutant"),
        ({"mutants": {"the same": 2}}, "accepts a mutant"),
        ({"mutants": {"one that only crashes": None}}, "TypeError"),
        ({"proof": lambda k: [Step("", sp.S(k).diff(x), 0)]}, "both sides are zero"),
        ({"proof": lambda k: [Step("", [], [])]}, "both sides are zero"),
        ({"proof": lambda k: [Step("", [x], [x, x])]}, "residual"),
        ({"proof": lambda k: [Step("", sp.nan, sp.nan)]}, "residual"),
    ],
)
def test_a_claim_is_proved_only_by_a_proof_that_can_fail(change, reason):
    result = dataclasses.replace(SQUARE, **change).check()
    assert reason in result.reason
    assert result.status == ("failed" if reason else "proved")


def test_a_refutation_needs_a_case_that_separates_the_two_forms():
    false = CLAIMS["generator-drift-plus-sign"]
    assert "true value" in dataclasses.replace(false, formula=false.correct.formula).check().reason
    wrong_truth = Witness(sp.S(7), false.witness().value_of)
    assert "also contradicts" in dataclasses.replace(false, witness=lambda: wrong_truth).check().reason


@pytest.mark.parametrize(
    "name",
    ["lemma1", "lemma2", "generator-drift", "laplace-beltrami", "parallel-transport", "bptt", "softmax-pullback"],
)
def test_the_general_case_and_the_fixed_sizes_each_reject_a_mutant(name):
    claim = CLAIMS[name]
    steps = list(claim.proof(next(iter(claim.mutants.values()))))
    assert str(steps[0].at).startswith("any")
    assert not holds(steps[0])
    assert not all(holds(step) for step in steps if not str(step.at).startswith("any"))


n, m = Axis("n"), Axis("m")
A, S, u, v = tensor("A"), tensor("S", symmetric=True), tensor("u"), tensor("v")
INVERSE = tensor("Sinv", symmetric=True, inverse_of=S)
TOTAL = n.sum(lambda i: u(i))


@pytest.mark.parametrize(
    ("lhs", "rhs", "expected"),
    [
        (n.sum(lambda i, j: S(i, j) * u(i) * v(j)), n.sum(lambda i, j: S(i, j) * u(j) * v(i)), True),
        (n.sum(lambda i, j: A(i, j) * u(i) * v(j)), n.sum(lambda i, j: A(i, j) * u(j) * v(i)), False),
        (TOTAL**2, n.sum(lambda i, j: u(i) * u(j)), True),
        (TOTAL**2, n.sum(lambda i: u(i) ** 2), False),
        (TOTAL, m.sum(lambda i: u(i)), False),
        (TOTAL, n.sum(lambda i, j: u(i)), False),
        (TOTAL, n.sum(lambda i, j: u(i) * delta(i, j)), True),
        (TOTAL, n.sum(lambda i, j, k: INVERSE(i, j) * S(j, k) * u(k)), True),
        (n.sum(lambda i, j: INVERSE(i, j) * S(i, j)), 1, False),
        (n.sum(lambda i, j, k: INVERSE(i, j) * S(j, k) * u(j)), TOTAL, False),
    ],
)
def test_sums_of_any_size(lhs, rhs, expected):
    assert holds(Step("", lhs, rhs)) is expected


def test_a_tensor_without_a_rule_is_not_taken_for_a_constant():
    with pytest.raises(KeyError):
        generic.differential(TOTAL, {v: u})


def test_generic_calculus_agrees_with_sympy():
    expr = sp.exp(x * y) / sp.sqrt(1 + x**2) + (2 + y**2) ** sp.sin(x) * generic.function("f")(x * y, x)
    assert reduces(generic.partial(expr, x, y), expr.diff(y, x))
    a = generic.matrix("a", 3, 3)
    assert holds(Step("", [generic.determinant(a), generic.inverse(a) * a], [a.det(), sp.eye(3)]))
    noise = generic.matrix("e", 2)
    assert generic.expectation(
        noise[0] ** 2 * noise[1] ** 2 + noise[0] ** 6, noise, sp.Matrix([[1, x], [x, 1]])
    ).expand() == (1 + 2 * x**2 + 15)


def test_rounding_does_not_choose_a_branch():
    turn = sp.exp(3 * sp.I / 7)
    assert not differ(sp.log(sp.I * (turn - 1 / turn) / 2 - 5), sp.log(-sp.sin(sp.Rational(3, 7)) - 5))
    assert not differ(sp.log(-sp.I * (turn - 1 / turn) / 2 - 5), sp.log(sp.sin(sp.Rational(3, 7)) - 5))


UNARY = [sp.exp, sp.tanh, sp.sin, sp.sqrt, lambda a: sp.log(1 + a**2), lambda a: sp.log(a - 5), lambda a: 1 / (a + 7)]
BINARY = [sp.Add, sp.Mul, lambda a, b: a - b, lambda a, b: (a - 5) ** b]


def random_expression(generator, operations):
    if not operations:
        return generator.choice([x, y, -x, x / 2, sp.S(2), sp.S(-3)])
    if generator.random() < 0.5:
        return generator.choice(UNARY)(random_expression(generator, operations - 1))
    left = generator.randrange(operations)
    return generator.choice(BINARY)(*(random_expression(generator, count) for count in (left, operations - 1 - left)))


@pytest.mark.parametrize("seed", only(range(40), range(100)))
def test_rewriting_and_factoring_keep_the_value(seed):
    expr = random_expression(random.Random(seed), 1 + seed % 4)
    factored = sp.Mul(*(factor**power for factor, power in RationalFunctions([expr]).factors(expr).items()))
    for point in ({x: sp.Rational(-3, 7), y: sp.Rational(5, 4)}, {x: sp.Rational(9, 8), y: sp.Rational(-2, 3)}):
        assert not any(differ(expr.xreplace(point), form.xreplace(point)) for form in (elementary(expr), factored))
    assert not reduces(expr, expr + sp.Rational(1, 10**30))
