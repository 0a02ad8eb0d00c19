"""The proofs at generic sizes read a graph as the interpreter does, and fail when a rule is broken."""

import pytest
import sympy

from symgrad.ir import INPUT, Level
from symgrad.ir.index_maps import IndexMap
from symgrad.ir.operations import arrays, product
from symgrad.proofs.algebra.exact import Evaluation, symbol, variable
from symgrad.proofs.algebra.index_notation import generic, paired
from symgrad.proofs.algebra.indices import tensor
from symgrad.proofs.algebra.rewriting import reduces
from symgrad.proofs.rules import primitives, rule_claims
from symgrad.proofs.rules.examples import examples


@pytest.mark.parametrize("op", primitives.CASES, ids=str)
def test_index_notation_agrees_with_the_meaning(op):
    for example in examples(op):
        weights = variable("w", *example.node.shape)
        picks = {
            tensor(node.leaf.name)(*index): example.given[symbol(node, (), index)]
            for node in example.node.operands
            if node.op is INPUT and node.leaf.index
            for index in [(), (0,), (1,)]
            if len(index) == node.rank
        }
        evaluation = Evaluation(entries=lambda node, _, at, picks=picks: tensor(node.leaf.name)(*at).xreplace(picks))
        meant = evaluation.entries(weights, Level.CALL) @ evaluation.entries(example.node)
        assert sympy.expand(paired(example.node, generic("w")).xreplace(picks) - meant) == 0, example.label


def _without_inverting(right):
    return lambda self, x, view, *picks: arrays.gather(x, view) if view.permutation else right(self, x, view, *picks)


def _backwards(right):
    return lambda self, other: right(other, self) if self.permutation else right(self, other)


BUGS = {
    "the inverse is the map itself": ("adjoint-gather", type(arrays.scatter), "__call__", _without_inverting),
    "a span lands at the start": (
        "adjoint-gather",
        arrays,
        "assemble",
        lambda right: lambda shape, axis, run: right(shape, axis, [(sympy.S.Zero, run[-1][1])]),
    ),
    "a broadcast is summed along other axes": (
        "adjoint-gather",
        arrays,
        "sum_to_shape",
        lambda right: lambda x, shape: right(arrays.transpose(x, [1, 0, 2]), shape),
    ),
    "picks are swapped": (
        "adjoint-scatter",
        type(arrays.scatter),
        "adjoint",
        lambda right: (
            lambda self, node, cotangent, _: arrays.gather(cotangent, *node.attributes, *node.operands[:0:-1])
        ),
    ),
    "a part starts one early": (
        "adjoint-concat",
        arrays,
        "slice_of",
        lambda right: lambda x, axis, start, length: right(x, axis, start and start - 1, length),
    ),
    "a sum is spread along the first axes": (
        "adjoint-sum",
        arrays,
        "spread",
        lambda right: lambda x, shape, axes: arrays.broadcast(x, shape),
    ),
    "two axes of a product's adjoint are swapped": (
        "adjoint-contraction",
        type(product),
        "adjoint",
        lambda right: lambda *given: arrays.transpose(x) if (x := right(*given)).rank == 3 else x,
    ),
    "transposes are joined in the other order": ("expansion-views", IndexMap, "after", _backwards),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_broken_rule_leaves_a_residual_at_generic_sizes(monkeypatch, bug):
    name, owner, attribute, broken = BUGS[bug]
    monkeypatch.setattr(owner, attribute, broken(getattr(owner, attribute)))
    result = rule_claims()[name]().check()
    assert result.status == "failed"
    assert "a residual is left" in result.reason


def test_a_proof_carries_over_only_to_symbols_of_the_same_kind():
    a, b = sympy.symbols("a b", positive=True)
    u, v = sympy.symbols("u v", real=True)
    assert reduces(sympy.log(a * b), sympy.log(a) + sympy.log(b))
    assert not reduces(sympy.log(u * v), sympy.log(u) + sympy.log(v))
    assert not reduces(sympy.log(a * b), sympy.log(a) + sympy.log(sympy.Symbol("c", positive=True)))
