"""Chooses an estimator for each draw, and refuses any that would be biased."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...errors import ModelError, Source
from ...ir import Node, Role, Smoothness, Specification, parsed, topological_order
from ...ir.operations import NORMAL, UNIFORM, estimator_of, is_draw
from ...ir.operations.elementwise import less_equal
from ...ir.operations.linalg import cholesky
from ...ir.operations.matrices import diag
from ..analysis.dependences import Landscape, nodes_of
from ..analysis.singularities import Singularities
from ..analysis.smoothness import Break, floors, kinks
from .gaussians import is_singular
from .hazards import Hazard, Movers, hazards_of
from .law import Fault
from .leaps import narrow_turns

#: The estimators that need no samples.
INTEGRATED = ("exact", "quadrature")


class Choices(NamedTuple):
    """`estimators` has the draws that the loss reads. Of these, the `moving` ones have a law with a slope.

    `faults` are conditions that must not hold at run time, each with its draw and what it means.
    """

    estimators: dict[Node, str]
    moving: set[Node]
    undifferentiable: dict[str, str]
    faults: list[tuple[Node, Node, str]]
    hazards: list[Hazard]


def draws_of(model: Specification, nodes: Sequence[Node]) -> list[Node]:
    """The draws among `nodes`, in the order declared."""
    rank = {name: k for k, name in enumerate(model.settings)}
    draws = list(filter(is_draw, nodes))
    noises = [draw.leaf for draw in draws if draw.leaf.role is Role.NOISE]
    assert len(noises) == len(set(noises)), "a rewrite has made two draws of one"
    return sorted(draws, key=lambda node: rank.get(node.leaf.name, len(rank)))


def declared_at(model: Specification, draw: Node) -> Source:
    return model.declared_at[draw.leaf.name]


def check_feeding(model: Specification) -> None:
    """What may depend on a draw that is not followed along its samples."""
    equations, order = model.equations, model.equations.order()
    draws = draws_of(model, order)
    for draw in draws:
        name, estimator = draw.leaf.name, estimator_of(draw)
        if estimator not in ("price", *INTEGRATED):
            continue
        fed = equations.dependents([draw])
        for other in order:
            if is_draw(other) and fed.intersection(other.operands):
                raise ModelError(
                    f'the "{estimator}" draw `{name}` feeds the draw `{other.leaf.name}`',
                    f'give `{name}` the estimator "auto"',
                    declared_at(model, draw),
                )
        for key, node in equations.results.items():
            role, reader = parsed(key)
            if estimator in INTEGRATED and role in (Role.OUTPUT, Role.FINAL) and node in fed:
                raise ModelError(
                    f'the "{estimator}" draw `{name}` takes no samples, so only the loss can read it, and not the '
                    f"{'output' if role is Role.OUTPUT else 'state'} `{reader}`",
                    f'give `{name}` the estimator "auto"'
                    + (", or move the output to a model that shares the parameters" if role is Role.OUTPUT else ""),
                    model.declared_at[reader],
                )
        for own in model.declared(Role.STATE).values() if estimator == "quadrature" else ():
            if own.dtype.is_integer:
                raise ModelError(
                    f'the "quadrature" draw `{name}` makes each result a weighted sum, and the state '
                    f"`{own.leaf.name}` holds integers",
                    f'give `{name}` the estimator "exact" or "auto"',
                    declared_at(model, draw),
                )
        sampled = [other for other in draws if estimator_of(other) not in INTEGRATED]
        if estimator == "quadrature" and sampled:
            raise ModelError(
                f'the "quadrature" draw `{name}` is refined to a tolerance, and `{sampled[0].leaf.name}` is sampled',
                f'give `{name}` the estimator "exact" or "auto"',
                declared_at(model, draw),
            )


def shift_advice(name: str) -> str:
    return (
        f"move `{name}` into the draw's mean, as in `xi = sg.normal(mu - {name}, …)` and `xi > 0`, or hold it "
        "with `sg.stop_gradient`"
    )


def _uniform_advice(name: str) -> str:
    return (
        "a uniform draw has no score: draw the outcome itself, as `sg.bernoulli(p=q)` does for `sg.uniform(0, 1) < q`; "
        f"or smooth the jump, or hold `{name}` with `sg.stop_gradient`"
    )


def choose_estimators(model: Specification, advice: Callable[[str], str], charted: set[Node]) -> Choices:
    """`advice` is the fix for a name that moves a jump. `charted` are the values that a metric gave."""
    if "loss" not in model.equations.results:
        return Choices({}, set(), {}, [], list(hazards_of(model, {}, charted)))
    landscape = Landscape(model.equations, model.equations.results["loss"])
    estimators = choose(model, landscape, charted)
    if is_scored_in_vain(model, landscape, estimators, charted):
        estimators = choose(model, landscape, charted, is_wary=False)
    movers = Movers(model, landscape, _scored(estimators))
    moving = nodes_of(landscape.moved(movers.leaves.values(), ())) & estimators.keys()
    moving_freely = moving - movers.cuts
    followed = [draw for draw in estimators if draw in moving_freely and draw.leaf.role is Role.NOISE]
    faults = [(draw, *fault) for draw in followed for fault in _steps_by_scale(model, landscape, draw)]
    priced = [draw for draw, estimator in estimators.items() if estimator == "price" and draw in moving]
    faults += [(draw, *fault) for draw in priced for fault in missing_floors(model, landscape, draw)]
    undifferentiable = _moving_jumps(model, estimators, movers, advice, charted)
    return Choices(estimators, moving, undifferentiable, faults, list(hazards_of(model, estimators, charted)))


def _scored(estimators: dict[Node, str]) -> set[Node]:
    return {draw for draw, estimator in estimators.items() if estimator == "score"}


def is_scored_in_vain(
    model: Specification, landscape: Landscape, estimators: dict[Node, str], charted: set[Node]
) -> bool:
    """Whether a parameter moves a likely jump other than through a law, so that the score would not see that.

    Nor does it help where a clamp can leave the draw with no density.
    """
    scored = _scored(estimators)
    random = nodes_of(landscape.reached(estimators))
    scales = topological_order(draw.operands[1] for draw in scored if draw.op is NORMAL)
    if any(
        node.op.smoothness is Smoothness.KINK and node in random and landscape.ranges.of(node).holds(0)
        for node in scales
    ):
        return True
    movers = Movers(model, landscape, scored)
    found = Singularities(landscape, nodes_of(landscape.varied(scored)), charted)
    names = (name for own in found if own.likely_jump for name in movers.of(own.zero.gaps))
    return any(movers.leaves[name].leaf.role is Role.PARAM for name in names)


def _steps_by_scale(model: Specification, landscape: Landscape, draw: Node) -> Iterator[Fault]:
    for node, test in narrow_turns(landscape, draw):
        yield (
            test,
            f"is spread so widely that the `{node.op.name}` in `{_line(model, node).name}` is a step for its samples, "
            "whose slopes would miss it: widen the turn"
            + (', or give the draw the estimator "score"' if draw.op is NORMAL else ""),
        )


def missing_floors(model: Specification, landscape: Landscape, draw: Node, what: str = '"price"') -> Iterator[Fault]:
    """The kinks that only the values of a call can show, as that of sqrt(a + x**2) for a = 0."""
    for root, floor in floors(landscape, nodes_of(landscape.reached([draw]))):
        test, lack = less_equal(floor, 0), "positive"
        if root.op is cholesky:
            test, lack = is_singular(floor, diag(floor)), "positive definite"
        name = _line(model, root).name
        yield (
            test,
            f"can cross a kink of the `{root.op.name}` in `{name}`, so {what} would be biased: the part of its "
            f"operand that the draw does not move is not {lack}",
        )


def choose(model: Specification, landscape: Landscape, charted: set[Node], is_wary: bool = True) -> dict[Node, str]:
    """The draws are judged last to first: the expectation over a "score" draw is smooth in all that its law reads.

    If it `is_wary`, "auto" takes the score for what is likely to jump. Otherwise that is left to be watched.
    """
    estimators = {draw: estimator_of(draw) for draw in draws_of(model, landscape.nodes)}
    scored = _scored(estimators)

    def met_by(draw: Node) -> Singularities:
        return Singularities(landscape, nodes_of(landscape.varied([draw], scored)), charted)

    for draw in reversed([draw for draw, estimator in estimators.items() if estimator == "auto"]):
        estimators[draw] = "score" if any(met_by(draw).jumps(likely=is_wary)) else "reparam"
        scored |= {draw} if estimators[draw] == "score" else set()
    # A uniform draw has no other estimator, so its jumps are refused only where something moves them.
    for draw in reversed([x for x in estimators if x.op is NORMAL and estimator_of(x) in ("reparam", "price")]):
        met = met_by(draw)
        for fault in met.jumps():
            raise _biased(model, draw, fault, "may jump", "continuous", '"score"')
        for fault in kinks(landscape, met.varying) if estimators[draw] == "price" else ():
            raise _biased(model, draw, fault, "may have a kink", "continuous, with a continuous gradient", '"reparam"')
    return estimators


def _line(model: Specification, node: Node) -> Source:
    return model.equations.source_of(node, model.declared_at["loss"])


def _biased(model: Specification, draw: Node, fault: Break, does: str, need: str, other: str) -> ModelError:
    return ModelError(
        f'"{estimator_of(draw)}" would be biased: it needs the loss, as a function of `{draw.leaf.name}`, to be '
        f"{need}, and the `{fault.node.op.name}` here {does}",
        f'give `{draw.leaf.name}` the estimator {other} or "auto"',
        _line(model, fault.node),
    )


def _moving_jumps(
    model: Specification, estimators: dict[Node, str], movers: Movers, advice: Callable[[str], str], charted: set[Node]
) -> dict[str, str]:
    """No estimator sees a jump move across the samples. A parameter that moves one is refused, and an input listed."""
    landscape, found = movers.landscape, {}
    random = landscape.varied(estimators)
    met = Singularities(landscape, nodes_of(random), charted)
    jumps = list(met.jumps())
    if any(draw.leaf.role is Role.RULE for draw in estimators):
        # A rule has no samples to watch. It resolves a turn, however narrow, and not a jump.
        jumps += [Break(own.node, own.zero.gaps[0]) for own in met if own.likely_jump and own.zero.is_exact]
    for name, leaf in movers.leaves.items() if jumps else ():
        both = nodes_of(random & landscape.moved([leaf], movers.cuts))
        if fault := next((jump for jump in jumps if not both.isdisjoint(landscape.parts_of([jump.switch]))), None):
            crossing = [x for x in model.equations.order([fault.switch]) if x in estimators]
            error = ModelError(
                f"a draw can cross the jump of this `{fault.node.op.name}`, and `{name}` moves that jump, so the "
                f"gradient for `{name}` would be biased",
                (_uniform_advice if any(draw.op is UNIFORM for draw in crossing) else advice)(name),
                _line(model, fault.node),
            )
            if leaf.leaf.role is Role.PARAM:
                raise error
            found[name] = error.for_a_module()
    return found
