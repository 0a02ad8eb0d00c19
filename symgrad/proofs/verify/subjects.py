"""What verification claims of a model's entry points, and the written equations that it holds them to."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...calculus.common_states import IN_COMMON
from ...calculus.entry_points import Derived, differentiable
from ...calculus.expand import expand
from ...calculus.tangents import MATRICES, TERM_VALUES, as_one_column
from ...ir import (
    INPUT,
    STATE,
    Equations,
    Interpreter,
    Level,
    Node,
    Point,
    Role,
    Specification,
    constant,
    parsed,
    role_of,
    substituted,
)
from ...ir.operations import NORMAL, estimator_of, total
from ...ir.operations.elementwise import add
from ...ir.operations.pools import has_pools
from ..numerical.precise import Precise
from . import branches
from .literal import literal

#: The loss of each row, without the penalty.
ROWS = "loss of each row"
#: Its terms, one for each row or step.
_TERMS = Role.SCORE.of("loss")
#: These only place the points of a quadrature rule or of a mesh, and no result reads them.
FOR_PLACING = ("breakpoints", "context")
#: The entry points that follow a direction: through the model, and through its gradient.
FIRST_ORDER = ("pushforward", "pushforward_with_inputs", "jacobian")
SECOND_ORDER = ("curvature", "pullback_tangent", "hessian")


class Claim(NamedTuple):
    """That some results are right: one `value`, or else the derivatives for `names` along a random direction.

    With both, it is about that value's tangent.
    One that `is_literal` is judged against the literal reading of the model, and so tests the rewrites.
    """

    entry_point: str
    value: str = ""
    names: tuple[str, ...] = ()
    is_literal: bool = False

    @property
    def is_second_order(self) -> bool:
        return self.entry_point in SECOND_ORDER

    @property
    def results(self) -> list[str]:
        if self.value and self.names:
            return [self.value if self.value == _TERMS else Role.TANGENT.of(parsed(self.value)[1])]
        role = Role.CURVATURE if self.entry_point in ("curvature", "hessian") else Role.GRAD
        return [self.value] if self.value else list(map(role.of, self.names))


class Subject:
    """A model's entry points in the form that is compiled, and the written equations that they must agree with."""

    def __init__(self, derived: Derived, source: Specification | None = None) -> None:
        self.model, self.targets, self.source = derived.model, differentiable(derived.model), source
        self.is_pathwise = is_pathwise(derived)
        #: Whether the rows are the samples of one example, and so read one another.
        self.is_one_example = has_pools(derived.written)
        self.entry_points = {
            name: Interpreter(
                expand(as_one_column(entry_point, self.model) if name in MATRICES else entry_point), Precise
            )
            for name, entry_point in derived.entry_points.items()
            if name not in FOR_PLACING
        }
        self._literals: dict[Any, Subject] = {}
        self._refer_to(derived.written, derived.baselines)

    def _refer_to(self, written: Equations, baselines: Mapping[str, Node] = {}) -> None:
        results = dict(written.results)
        #: Where each result is measured, if not in each row or step that it varies in.
        self.levels = {"loss": Level.CALL, "penalty": Level.CALL}
        if "loss" in results:
            (summed,) = (n for n in written.order([results["loss"]]) if n.op is total and n.level is Level.CALL)
            results[ROWS] = total(summed.operands[0], summed.attributes[0], Level.ROW)
            results[_TERMS], self.levels[_TERMS] = summed.operands[0], summed.attributes[0]
            if "penalty" in self.model.equations.results:
                results["penalty"] = substituted(results["loss"], {summed: constant(0)})
        #: The values that "forward" does not give.
        self.besides = {**baselines, **({TERM_VALUES: results[_TERMS]} if _TERMS in results else {})}
        self.written = Interpreter(written.with_results({**written.results, **self.besides}), Precise)
        #: What is differenced.
        self.measured = results
        # The gradient for a state is that for its start, whether the caller gave the start or `.init` did.
        recurrences = {
            state: rule._replace(init=add(rule.init, shift_of(state))) for state, rule in written.recurrences.items()
        }
        smooth, self.held = branches.held(dataclasses.replace(written, results=results, recurrences=recurrences))
        self.smooth = Interpreter(smooth, Precise)

    def literal(self, frame: Point) -> Subject:
        """The same entry points, held to the literal reading of the model at these sizes."""
        key = (*frame.sizes.items(), *frame.shortened.items())
        if key not in self._literals:
            assert self.source is not None
            self._literals[key] = other = copy.copy(self)
            other._refer_to(literal(self.source, frame))
        return self._literals[key]

    def _literal_claims(self, frame: Point) -> list[Claim]:
        """Of the values at given noise, and of the gradient if it follows the noise. Means are left to `check`."""
        if self.source is None:
            return []
        written, ours = literal(self.source, frame), self.written.equations
        # Equal nodes are one object, so a model that no rewrite touches needs no second test.
        results = {key: node for key, node in ours.results.items() if key != TERM_VALUES}
        if written.results == results and written.recurrences.items() <= ours.recurrences.items():
            return []
        estimators = {estimator_of(node) for node in self.source.equations.order() if node.op is NORMAL}
        integrated = written.results if "quadrature" in estimators else ["loss"] if "exact" in estimators else []
        claims = [Claim("forward", key, is_literal=True) for key in written.results if key not in integrated]
        # An output follows its noise whatever the estimator is.
        followed = ("gradient", "pullback") if self.is_pathwise else () if "quadrature" in estimators else ("pullback",)
        names = tuple(self.targets)
        present = [name for name in followed if name in self.entry_points and names]
        return claims + [Claim(name, names=names, is_literal=True) for name in present]

    def claims(self, frame: Point) -> list[Claim]:
        parameters = tuple(self.model.declared(Role.PARAM))
        others = tuple(name for name in self.targets if name not in parameters)
        claims = []
        for name, entry_point in self.entry_points.items():
            values = self.written.equations.results
            if name in FIRST_ORDER:
                names = parameters + others if name.endswith("inputs") else parameters
                left_out = ("loss", ROWS, "penalty") if name in MATRICES else ("loss", ROWS)
                claims += [Claim(name, key, names) for key in self.measured if key not in left_out]
                claims += [Claim(name, TERM_VALUES)] * (TERM_VALUES in entry_point.equations.results)
                continue
            baselines = {key for key in values if role_of(key) is Role.BASELINE}
            needed = {"forward": values.keys() - self.besides, "pilot": baselines}.get(name, ())
            claims += [Claim(name, key) for key in values if key in needed or key in entry_point.equations.results]
            is_of_parameters = name in ("tangent", "curvature", "hessian", IN_COMMON)
            groups = [] if needed else [parameters] if is_of_parameters else [parameters, others]
            claims += [Claim(name, names=group) for group in groups if group]
        return claims + self._literal_claims(frame)

    def needs(self, claim: Claim) -> list[str]:
        """The results of the model that must be finite for a claim to be decided."""
        results = self.written.equations.results
        return [claim.value] if claim.value in results else ["loss"] if "loss" in results else list(results)

    def expected(self, claim: Claim, position: int) -> tuple[Node, Level]:
        """A node with the shape of one of a claim's results, and the finest level at which that may vary."""
        if claim.value and claim.names:
            return self.measured[claim.value], self.level_of(claim.value)
        if claim.value:
            node = self.written.equations.results[claim.value]
            return node, node.level
        node = self.moved_leaf(claim.names[position])
        return node, node.level | (Level.ROW if claim.entry_point == "per_example" else Level.CALL)

    def level_of(self, key: str) -> Level:
        return self.levels[key] if key in self.levels else self.measured[key].level | Level.ROW

    def moved_leaf(self, name: str) -> Node:
        node = self.targets[name]
        return shift_of(node) if node.op is STATE else node


def is_pathwise(derived: Derived) -> bool:
    """Whether the gradient is the derivative of the loss with the noise held fixed."""
    followed = ("estimator-reparam", "estimator-uniform")
    return all(name in followed for name in derived.theorems if name.startswith("estimator-"))


def shift_of(state: Node) -> Node:
    return INPUT(Role.SHIFT, state.leaf.key, state.shape, Level.ROW)
