"""The proofs govern the code: each rule of the compiler is proved, and breaking a rule breaks its proof."""

import dataclasses
import subprocess
import sys

import pytest
import sympy as sp
from proofs.stating import proved

from symgrad.calculus import stable
from symgrad.calculus.derivatives import reverse
from symgrad.ir import graph
from symgrad.ir.operations import (
    arrays,
    definite,
    elementwise,
    linalg,
    matrices,
    matrix_exponential,
    products,
    softmax,
    timeline,
)
from symgrad.ir.operations.elementwise import multiply, r, x, y
from symgrad.proofs.catalogue import CLAIMS
from symgrad.proofs.rules import rule_claims, rule_status


@pytest.mark.parametrize("name", rule_claims())
def test_rule(name):
    proved(name)


def status(name):
    return rule_claims()[name]().check().status


def assert_leaves_a_residual(name):
    assert "residual" in rule_claims()[name]().check().reason


@pytest.mark.parametrize(
    ("op", "partials"),
    [
        ("sigmoid", [r * (1 + r)]),
        ("tanh", [1 - r]),
        ("sqrt", [1 / r]),
        ("exp", [0]),
        ("divide", [1 / y, r / y]),
        ("power", [y * x**y, r * sp.log(x)]),
        ("power", [y * x ** (y - 1), r * sp.log(x)]),
        ("absolute", [1]),
        ("relu", [sp.Piecewise((1, x >= 0), (0, True))]),
        ("maximum", [sp.Piecewise((1, x >= y), (0, True)), sp.Piecewise((1, x < y), (0, True))]),
        ("softplus", [sp.Piecewise((1, x > 30), (elementwise.sigmoid.head(x), True))]),
        ("sin", [sp.Piecewise((0, sp.Eq(x, 2)), (sp.cos(x), True))]),
        ("stop_gradient", [1]),
    ],
    ids=str,
)
def test_a_wrong_slope_is_caught(monkeypatch, op, partials):
    monkeypatch.setattr(elementwise.ELEMENTWISE[op], "own_partials", partials)
    assert_leaves_a_residual(f"derivative-{op}")


ARRAY_RULES = [
    (name, method)
    for name, op in graph.OPERATIONS.items()
    for method in ("adjoint", "tangent")
    if f"adjoint-{name}" in rule_claims() and getattr(type(op), method) is not getattr(graph.Operation, method)
]


@pytest.mark.parametrize(("op", "method"), ARRAY_RULES)
def test_a_doubled_array_rule_is_caught(monkeypatch, op, method):
    rule = getattr(graph.OPERATIONS[op], method)
    monkeypatch.setitem(vars(graph.OPERATIONS[op]), method, lambda *arguments: multiply(2, rule(*arguments)))
    assert_leaves_a_residual(f"adjoint-{op}")


def _every_winner_takes_all(node, cotangent, position):
    wins, _ = type(node.op)._winners(node)
    return elementwise.where(wins, arrays.spread(cotangent, node.operands[0].shape, *node.attributes), 0)


@pytest.mark.parametrize(
    ("name", "owner", "attribute", "wrong"),
    [
        ("adjoint-solve", linalg, "transposed", lambda a: a),
        ("adjoint-solutions", linalg, "transposed", lambda a: a),
        ("adjoint-expm", matrix_exponential, "transposed", lambda a: a),
        ("adjoint-definite_solve", definite, "symmetric_part", lambda a: a),
        ("adjoint-logdet", linalg, "transposed", lambda a: a),
        ("adjoint-cholesky", linalg, "symmetric_part", lambda a: a),
        ("adjoint-max", softmax.max_of, "adjoint", _every_winner_takes_all),
        (
            "adjoint-softmax",
            softmax.softmax,
            "adjoint",
            lambda y, w, _: multiply(w, multiply(y, elementwise.subtract(1, y))),
        ),
        ("adjoint-first", timeline.first, "adjoint", lambda node, cotangent, _: cotangent),
        (
            "adjoint-broadcasting",
            reverse,
            "total",
            lambda share, over, to: timeline.first(share) if over > to else share,
        ),
        ("adjoint-state", reverse, "Recurrence", lambda init, leaving, _, real=reverse.Recurrence: real(init, leaving)),
        ("expansion-relu", elementwise.relu, "computed_as", elementwise.absolute),
        ("expansion-logsumexp", softmax, "add", elementwise.subtract),
        ("expansion-tril", matrices, "greater_equal", elementwise.greater),
        ("expansion-outer", products, "product", lambda a, b, *s, real=products.product: real(b, a, *s)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_subtle_slip_is_caught(monkeypatch, name, owner, attribute, wrong):
    monkeypatch.setitem(vars(owner), attribute, wrong)
    assert_leaves_a_residual(name)


def test_a_wrong_reverse_mode_does_not_give_bptt(monkeypatch):
    rule = products.product.adjoint

    def transposed(*arguments):
        share = rule(*arguments)
        return arrays.transpose(share) if len(set(share.shape)) == 1 else share

    monkeypatch.setitem(vars(products.product), "adjoint", transposed)
    assert "residual" in CLAIMS["reverse-mode-bptt"].check().reason


@pytest.mark.parametrize("rule", [r for r in stable.IDENTITIES if isinstance(r, stable.Identity)], ids=lambda r: r.name)
def test_a_wrong_stable_form_is_caught(monkeypatch, rule):
    monkeypatch.setattr(stable, "IDENTITIES", [dataclasses.replace(rule, stable=rule.stable.xreplace({x: 2 * x}))])
    assert_leaves_a_residual(f"stable-{rule.name}")


def test_a_stable_form_that_fires_too_often_is_caught(monkeypatch):
    (rule,) = (rule for rule in stable.IDENTITIES if rule.name == "softmax")

    def careless(node):
        if node.op is elementwise.divide and node.operands[1].op is arrays.sum_of:
            return softmax.softmax(node.operands[0].operands[0], *node.operands[1].attributes)

    monkeypatch.setattr(stable, "IDENTITIES", [dataclasses.replace(rule, apply=careless)])
    assert_leaves_a_residual("stable-softmax")


@pytest.fixture
def tables():
    """Lets a test add operations, and takes them out again."""
    kept = [(table, dict(table)) for table in (graph.OPERATIONS, elementwise.ELEMENTWISE, elementwise.BY_HEAD)]
    yield
    for table, entries in kept:
        table.clear()
        table.update(entries)


@pytest.mark.parametrize(("slope", "expected"), [(r + 1, "proved"), (r, "failed")])
def test_a_new_function_gets_its_claim(tables, slope, expected):
    definition = sp.Piecewise((x, x > 0), (sp.exp(x) - 1, True))
    elementwise.Elementwise("new", definition, [sp.Piecewise((1, x > 0), (slope, True))], smoothness=elementwise.KINK)
    assert status("derivative-new") == expected


@pytest.mark.parametrize(("factor", "expected"), [(1, "proved"), (-1, "failed")])
def test_a_new_array_operation_gets_its_claim(tables, factor, expected):
    class Flip(graph.Operation):
        linear = True

        def shape(self, a):
            return a.shape

        def meaning(self, numbers, a):
            return a[::-1]

        def adjoint(self, node, cotangent, position):
            return multiply(factor, self.build([cotangent]))

    Flip("new")
    assert status("adjoint-new") == expected


def test_rule_status_reports_a_broken_or_missing_rule(monkeypatch):
    monkeypatch.setattr(elementwise.cosh, "own_partials", [r])
    assert rule_status.__wrapped__("derivative-cosh") == "failed"
    assert rule_status("derivative-nothing") == "assumed"


def test_rule_status_does_not_load_the_library():
    script = (
        "import sys; from symgrad.proofs.rules import rule_status; "
        "assert rule_status('adjoint-contraction') == 'proved'; "
        "assert not {'symgrad.proofs.library', 'latex2mathml', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_wrong_inverse_in_place_of_a_solve_is_caught(monkeypatch):
    assert rule_claims()["expansion-solve"]().check().status == "proved"
    monkeypatch.setattr(linalg, "inv", lambda a, right=linalg.inv: right(arrays.transpose(a)))
    assert "residual" in rule_claims()["expansion-solve"]().check().reason
