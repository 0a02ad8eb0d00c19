"""Claims, and the checker that proves or refutes them.

A claim keeps the formula under proof apart from its proof, which is a function of that formula. So the same proof
can be run on a mutant, which it must reject, or on the rule that the compiler applies.
In every text here, mathematics is LaTeX between dollar signs.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import sympy as sp

from .algebra.indices import Total, canonical
from .algebra.normal import RationalFunctions
from .algebra.rewriting import differ, reduces
from .report import Result


class Step(NamedTuple):
    """An equation between expressions, matrices or lists of them, checked `at` some size or region.

    A left side that is zero throughout fails the step, unless that is what it `says` and `zero` is set: a derivative
    that vanishes by mistake must not pass as 0 = 0.
    """

    says: str
    lhs: Any
    rhs: Any
    at: object = ""
    zero: bool = False


class Witness(NamedTuple):
    """A case in which the true value is computed from first principles, and what a formula gives there."""

    truth: Any
    value_of: Callable[[Any], Any]


class VacuousStep(Exception):
    """Both sides of a step are zero."""


def _entries(side: Any) -> list[sp.Expr]:
    if isinstance(side, list | tuple | sp.MatrixBase | sp.NDimArray):
        return [entry for part in side for entry in _entries(part)]
    return [sp.sympify(side, strict=True)]


def holds(step: Step) -> bool:
    """Whether the residual of every entry of `step` reduces to exactly zero."""
    left, right = _entries(step.lhs), _entries(step.rhs)
    if len(left) != len(right):
        return False
    try:
        field = RationalFunctions(left + right)
        if any(isinstance(leaf, Total) for leaf in field.leaves):
            left, right = list(map(canonical, left)), list(map(canonical, right))
            field = RationalFunctions(left + right)
        if not all(field.equal(a, b) or reduces(a, b) for a, b in zip(left, right, strict=True)):
            return False
    except ZeroDivisionError:
        return False
    if not left or (not step.zero and all(map(field.equal, left))):
        raise VacuousStep(f"both sides are zero in: {step.says}")
    return True


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Statement:
    """What a claim to prove and a claim to refute have in common. `statement` holds one formula a line."""

    expected: ClassVar[str]

    name: str
    title: str
    statement: Sequence[str]
    formula: Any
    scope: str = ""
    hypotheses: Sequence[str] = ()
    assumes: Sequence[str] = ()
    conventions: Sequence[str] = ()

    def check(self) -> Result:
        """Check this claim now. Nothing is remembered from an earlier check."""
        result = Result(self)
        try:
            result.reason = self._fault(result)
        except Exception as error:  # A broken rule must fail its own claim and leave the others to be checked.
            result.reason = f"{type(error).__name__}: {error}"
        if not result.reason:
            result.status = self.expected
        return result

    def _fault(self, result: Result) -> str:
        """Fill in `result`, and say why the claim does not come out as stated, if it does not."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{self.name}: {self.title}>"

    def _repr_latex_(self) -> str:
        lines = ([r"\text{False:}"] if self.expected == "refuted" else []) + list(self.statement)
        return r"$$\begin{gathered}" + r" \\ ".join(lines) + r"\end{gathered}$$"

    def _repr_html_(self) -> str:
        return self.check()._repr_html_()


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Claim(Statement):
    """Proved when every step of `proof(formula)` holds, and some step fails for each of the `mutants`."""

    expected = "proved"

    proof: Callable[[Any], Iterable[Step]]
    mutants: Mapping[str, Any]

    def holds_for(self, formula: Any) -> bool:
        """Whether the proof goes through with `formula` in place of the claim's own."""
        return all(map(holds, self.proof(formula)))

    def _fault(self, result: Result) -> str:
        for step in self.proof(self.formula):
            if not holds(step):
                return f"a residual is left{f' ({step.at})' if step.at else ''} in: {step.says}"
            cases = result.steps.setdefault(step.says, [])
            if step.at and str(step.at) not in cases:
                cases.append(str(step.at))
        if not result.steps or not self.mutants:
            return "a proof needs a step and a mutant"
        for description, mutant in self.mutants.items():
            if self.holds_for(mutant):
                return f"the proof also accepts a mutant: {description}"
            result.rejected.append(description)
        return ""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Refutation(Statement):
    """Refuted when `formula` misses the truth in the `case`, while the formula of the `correct` claim meets it."""

    expected = "refuted"

    case: str
    correct: Claim
    witness: Callable[[], Witness]

    def _fault(self, result: Result) -> str:
        truth, value_of = self.witness()
        if not holds(Step(self.case, value_of(self.correct.formula), truth)):
            return f"the counterexample also contradicts {self.correct.name}"
        false = value_of(self.formula)
        pairs = list(zip(_entries(truth), _entries(false), strict=True))
        point = dict.fromkeys(sp.Tuple(*pairs).free_symbols, sp.S.One)
        if not any(differ(a.xreplace(point), b.xreplace(point)) for a, b in pairs):
            return "the formula gives the true value in the counterexample"
        result.values = sp.expand(truth), sp.expand(false)
        return ""


def claim(name: str, title: str, **fields: Any) -> Callable[[Callable[[Any], Iterable[Step]]], Claim]:
    """Make a `Claim` of the decorated proof."""
    return lambda proof: Claim(name=name, title=title, proof=proof, **fields)


def refutation(name: str, title: str, **fields: Any) -> Callable[[Callable[[], Witness]], Refutation]:
    """Make a `Refutation` of the decorated counterexample."""
    return lambda witness: Refutation(name=name, title=title, witness=witness, scope="one exact case", **fields)
