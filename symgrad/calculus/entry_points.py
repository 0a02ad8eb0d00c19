"""The equations behind each function of a generated module.

Besides the model's own inputs, an entry point reads these, which the module's wrapper provides:

    start:<state>, given:<state>   where a state starts, and 1 if the caller gave that
    start:time                     where `sg.time` resumes
    step:dt                        the length of an even step; on a mesh, what `ir/operations/mesh.py` lists
    weight:loss, weight:penalty    what the loss and the penalty are multiplied by
    cotangent:<output>             for `pullback`
    direction:<name>               for `curvature`, `pushforward` and `pullback_tangent`
    noise:<draw>                   standard normals, or uniform numbers
    mask:<dropout>                 uniform noise, and option:training, which is 1 or 0
    baseline:<name>                the mean of the "pilot" entry point's result of that name, over other samples
    rule:point, rule:weight        for quadrature, and rule:start, rule:stop, rule:spacing to find its "breakpoints"

Its results are "loss", "output:<name>", "final:<state>", "grad:<name>" and "curvature:<parameter>". Those of
`pushforward` are "tangent:<output, state or penalty>", and "score:loss" for each term of the loss. A regression
also has "hessian:<parameter>" and "jacobian:<output>", for all directions at once. Last comes "check:<key>", which
 counts the indices, the arguments of draws, or the paths, that are not valid.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import sympy

from ..ir import INPUT, TABLE, Equations, Level, Node, Role, Specification, constant, role_of
from ..ir.operations import arrays, elementwise, product
from ..ir.operations.timeline import final, total
from .common_states import IN_COMMON, with_common_states
from .derivatives.forward import forward
from .derivatives.one_sided import one_sided
from .derivatives.removable import with_continued_slopes
from .derivatives.reverse import Seed, adjoint_state, reverse
from .derivatives.ties import with_shared_ties
from .diffusions.path_checks import LOSS_CHECK, can_omit_loss, only_for_loss
from .diffusions.paths import has_paths, simulate
from .diffusions.substeps import in_continuous_time
from .draws.breakpoints import breakpoints_entry_point
from .draws.densities import without_laws
from .draws.differences import DIFFERENCES, refuse_declared_slopes
from .draws.estimators import Estimated, estimate, is_plain, loss_of_a_row
from .draws.hazards import Hazard
from .dropout import moving_a_rate, with_rate_checks
from .index_checks import with_index_checks
from .odes.mesher import mesher_of
from .odes.thresholds import KINK_CHECK
from .resuming import with_starts
from .sharing import with_shared_work
from .stable import stabilise
from .tangents import (
    curvature_entry_point,
    is_regression,
    matrix_entry_points,
    pullback_tangent_entry_point,
    pushforward_entry_point,
)

LOSS_WEIGHT = INPUT(Role.WEIGHT, "loss", (), Level.CALL)
PENALTY_WEIGHT = INPUT(Role.WEIGHT, "penalty", (), Level.CALL)
#: Forward mode is derived as a rival to reverse mode for at most this many scalar parameters.
FEW_PARAMETERS = 12
#: In nodes, and in entries.
_LONG_MODEL, _SMALL_MATRIX = 200, 64
_FOR_THE_MODULE = Role.CHECK, Role.BASELINE, Role.CONTEXT


@dataclasses.dataclass(frozen=True)
class Derived:
    """`written` is the model with no identity applied, which the other entry points are checked against.

    `objective` is `forward` with the loss that is differentiated, and `theorems` what its estimators rest on.
    """

    model: Specification
    written: Equations
    entry_points: dict[str, Equations]
    identities: list[str]
    objective: Equations
    theorems: list[str]
    #: What each call must watch for, and the results "leap:<k>" that count the samples which cross those places.
    hazards: Sequence[Hazard]
    leaps: Equations
    #: What the "pilot" entry point gives, as it is written.
    baselines: dict[str, Node]
    #: Whether it has all the entry points that the model can have.
    is_complete: bool = True
    #: Whether those include "hessian" or "jacobian", which give whole matrices.
    has_matrices: bool = False
    #: The second model that chooses the substeps of an adaptive ODE.
    mesher: Derived | None = None
    #: In a complete set with draws: the second model, and by name why a parameter has no second derivatives.
    second: Derived | None = dataclasses.field(default=None, kw_only=True)
    no_hessian: Mapping[str, str] = dataclasses.field(default_factory=dict, kw_only=True)


def with_slopes_at_ties(model: Specification) -> Specification:
    """The same values, written so that each operation's own slope at a tie gives the model's."""
    return model.with_equations(with_continued_slopes(with_shared_ties(model.equations)))


def derive_entry_points(
    model: Specification, is_complete: bool = False, second_order: Callable[[Specification], Estimated] | None = None
) -> Derived:
    """Only a set that `is_complete` has the entry points that few programs call, and that take long to verify.

    With the rewrite for the `second_order`, they are those of the model whose gradient is this one's Hessian product.
    """
    refuse_declared_slopes(model)
    model = dataclasses.replace(with_slopes_at_ties(model), checks={}, undifferentiable={})
    model, of_laws = without_laws(model)
    timed = in_continuous_time(with_starts(model))
    if mesher := mesher_of(timed):
        timed = timed.with_equations(timed.equations.with_results(timed.equations.results | mesher.context))
    checked = with_rate_checks(with_index_checks(timed))
    model, resumable = dataclasses.replace(model, checks=checked.checks), checked.equations
    in_rates = moving_a_rate(model)
    rewrite = second_order or (simulate if has_paths(resumable) else None if is_plain(resumable) else estimate)
    estimated = rewrite(checked) if rewrite else Estimated(model, resumable, [])
    model, written, theorems, hazards = estimated
    theorems = list(dict.fromkeys(of_laws + theorems))
    model = dataclasses.replace(model, undifferentiable=model.undifferentiable | in_rates)
    leaps = written.with_results({Role.LEAP.of(k): counts for k, counts in written.results_of(Role.LEAP).items()})
    written = written.with_results({key: node for key, node in written.results.items() if key not in leaps.results})
    stable, identities = stabilise(written)
    values = with_shared_work(stabilise(model.equations)[0]) if rewrite else stable
    stable = with_shared_work(stable)
    entry_points = {"forward": forward_entry_point(values)}
    leaves = {node for node in stable.order() if node.op is INPUT}
    if "loss" in stable.results:
        entry_points["gradient"] = gradient_entry_point(model, stable)
        if model.declared(Role.PARAM) and not second_order:
            entry_points["per_example"] = gradient_entry_point(model, stable, per_example=True)
        if not second_order and (tangent := tangent_entry_point(model, stable)):
            entry_points["tangent"] = tangent
        if model.declared(Role.PARAM) and not rewrite and (marked := with_common_states(stable)):
            entry_points[IN_COMMON] = common_gradient(model, marked)
    if stable.results_of(Role.OUTPUT):
        entry_points["pullback"] = pullback_entry_point(model, stable, _loss_seeds(stable, LOSS_WEIGHT))
        if has_costly_loss(stable):
            entry_points["pullback_without_loss"] = pullback_entry_point(model, stable, [])
    if not (has_draws := any(leaf.leaf.role in (Role.NOISE, Role.RULE) for leaf in leaves)) and not second_order:
        entry_points |= _following_directions(model, stable, is_complete)
    if (has_matrices := is_regression(model, entry_points)) and is_complete:
        entry_points |= matrix_entry_points(model, entry_points)
    if not is_complete and _is_network(model, stable):
        entry_points.pop("pushforward", None)
    for name, entry_point in entry_points.items():
        entry_points[name] = _with_checks(name, entry_point, values if name == "forward" else stable)
        if name == "forward" or not (second_order or name in ("curvature", "pullback_tangent")):
            entry_points[name].results.pop(KINK_CHECK, None)
    if baselines := {key: node for key, node in model.equations.results.items() if role_of(key) is Role.BASELINE}:
        entry_points["pilot"] = values.with_results({key: values.results[key] for key in baselines})
    if mesher and mesher.context:
        entry_points["context"] = values.with_results({key: values.results[key] for key in mesher.context})
    if "estimator-quadrature" in theorems and (breakpoints := breakpoints_entry_point(values)):
        entry_points["breakpoints"] = breakpoints
    if baselines:
        written = dataclasses.replace(written, recurrences=model.equations.recurrences | written.recurrences)
    results = {key: x for key, x in model.equations.results.items() if role_of(key) not in _FOR_THE_MODULE}
    model = model.with_equations(model.equations.with_results(results))
    objective = forward_entry_point(_with_estimator_term(stable, lambda term: term))
    written = _with_estimator_term(written, lambda term: elementwise.subtract(term, elementwise.stop_gradient(term)))
    return Derived(
        model,
        forward_entry_point(written),
        entry_points,
        identities,
        objective,
        theorems,
        hazards,
        leaps,
        baselines,
        is_complete or (has_draws and not has_sampled_curvature(model, entry_points, theorems)),
        has_matrices,
        mesher and _for_values_alone(mesher.serving(entry_points.values())),
    )


def _for_values_alone(model: Specification) -> Derived:
    values = forward_entry_point(stabilise(model.equations)[0])
    return Derived(model, values, {"forward": values}, [], values, [], (), Equations({}), {})


def has_sampled_curvature(model: Specification, entry_points: dict[str, Equations], theorems: list[str]) -> bool:
    """Whether its second derivatives come from a second model, as `curvature/` says."""
    inputs = (x for own in entry_points.values() for x in own.order() if x.op is INPUT)
    has_slopes = bool(model.declared(Role.PARAM)) and "gradient" in entry_points and DIFFERENCES not in theorems
    return has_slopes and any(x.leaf.role is Role.NOISE for x in inputs)


def _with_checks(name: str, entry_point: Equations, equations: Equations) -> Equations:
    checks = {Role.CHECK.of(key): count for key, count in equations.results_of(Role.CHECK).items()}
    if (
        LOSS_CHECK in checks
        and name.startswith(("forward", "pullback", "pushforward", "jacobian"))
        and can_omit_loss(equations)
    ):
        del checks[LOSS_CHECK]
    return entry_point.with_results(entry_point.results | checks)


def _with_estimator_term(equations: Equations, term_for: Callable[[Node], Node]) -> Equations:
    """The equations with a loss that has the estimators' derivative."""
    results = dict(equations.results)
    if term := results.pop("estimator_term", None):
        results["loss"] = elementwise.add(loss_of_a_row(equations), term_for(term))
    return equations.with_results(results)


def _loss_seeds(equations: Equations, weight: Node | None = None, penalty: bool = True) -> list[Seed]:
    results, seeds = equations.results, []
    if "loss" in results:
        seeds.append(Seed(results["loss"], weight or constant(1), results["loss"].level | Level.ROW))
    if "estimator_term" in results:
        seeds.append(Seed(results["estimator_term"], weight or constant(1), Level.ROW))
    if "penalty" in results and penalty:
        seeds.append(Seed(results["penalty"], PENALTY_WEIGHT, Level.CALL))
    return seeds


def _values(equations: Equations, *roles: Role) -> dict[str, Node]:
    """The loss of the whole call, and the model's results of the given roles."""
    results = {key: node for key, node in equations.results.items() if role_of(key) in roles}
    if "loss" not in equations.results:
        return results
    counted = {key: node for key, node in equations.results.items() if key != "estimator_term"}
    return {"loss": _summed(_loss_seeds(equations.with_results(counted))), **results}


def _summed(seeds: list[Seed]) -> Node:
    result = constant(0)
    for node, weight, level in seeds:
        result = elementwise.add(elementwise.scale(weight, total(node, level, Level.CALL)), result)
    return result


def forward_entry_point(equations: Equations) -> Equations:
    return equations.with_results(_values(equations, Role.OUTPUT, Role.FINAL))


def differentiable(model: Specification) -> dict[str, Node]:
    """What `wrt=` may name, each with the leaf that stands for it."""
    real = {name: node for name, node in model.leaves.items() if node.leaf.index is None}
    return {name: node for name, node in real.items() if name not in model.undifferentiable}


def gradients_of(
    model: Specification, equations: Equations, seeds: list[Seed], **options: object
) -> tuple[Equations, dict[Node, Node], dict[str, Node]]:
    """What `reverse` gives, and the gradient for each name that `wrt=` may hold."""
    targets, gradients = differentiable(model), {}
    derived, cotangents = reverse(equations, seeds, targets.values(), **options)  # type: ignore[arg-type]
    for name, node in targets.items():
        if node.leaf.role is Role.STATE:
            gradient = final(adjoint_state(node)) if adjoint_state(node) in derived.recurrences else None
        else:
            gradient = cotangents.get(node)
        gradients[name] = gradient or arrays.zeros(node.shape)
    return derived, cotangents, gradients


def _with_gradients(
    model: Specification, equations: Equations, seeds: list[Seed], results: dict[str, Node], **options: object
) -> Equations:
    derived, _, gradients = gradients_of(model, equations, seeds, **options)
    return derived.with_results(results | {Role.GRAD.of(name): gradient for name, gradient in gradients.items()})


def gradient_entry_point(model: Specification, equations: Equations, per_example: bool = False) -> Equations:
    seeds = _loss_seeds(equations, penalty=not per_example)
    coarsest = Level.ROW if per_example else Level.CALL
    return _with_gradients(model, equations, seeds, _values(equations, Role.FINAL), coarsest=coarsest)


def common_gradient(model: Specification, marked: Equations) -> Equations:
    """For the parameters alone, since the examples' cotangents do not reach a common state one by one."""
    whole, wanted = gradient_entry_point(model, marked), set(map(Role.GRAD.of, model.declared(Role.PARAM)))
    return whole.with_results({k: x for k, x in whole.results.items() if k in wanted or role_of(k) is not Role.GRAD})


def has_costly_loss(equations: Equations) -> bool:
    """Whether the loss alone needs a matrix product, which calls that do not want the loss had better leave out."""
    return any(node.op is product and node.level is not Level.CALL and node.rank for node in only_for_loss(equations))


def forward_without_loss(forward: Equations) -> dict[str, Equations]:
    """That entry point, if it is worth having. It is a part of `forward`, so it needs no check of its own."""
    kept = forward.with_results({key: node for key, node in forward.results.items() if key != "loss"})
    return {"forward_without_loss": kept} if has_costly_loss(forward) and can_omit_loss(forward) else {}


def output_seeds(equations: Equations) -> list[Seed]:
    levels = {name: (node, node.level | Level.ROW) for name, node in equations.results_of(Role.OUTPUT).items()}
    return [Seed(node, INPUT(Role.COTANGENT, name, node.shape, level), level) for name, (node, level) in levels.items()]


def pullback_entry_point(model: Specification, equations: Equations, loss_seeds: list[Seed]) -> Equations:
    seeds = loss_seeds + output_seeds(equations)
    # A missing cotangent is 0, so what only some of the seeds depend on need not be finite.
    reaches = [set(equations.order([seed.node])) for seed in seeds if seed.level is not Level.CALL]
    return _with_gradients(model, equations, seeds, {}, optional=set.union(*reaches) - set.intersection(*reaches))


def _following_directions(model: Specification, equations: Equations, is_complete: bool) -> dict[str, Equations]:
    """Draws have none of these entry points: across a kink or a jump, their means would be biased."""
    parameters, everything, found = model.declared(Role.PARAM), differentiable(model), {}
    has_values = "loss" in equations.results or bool(equations.results_of(Role.OUTPUT))
    if parameters and "loss" in equations.results:
        sided = gradient_entry_point(model, one_sided(equations, parameters.values()))
        found["curvature"] = curvature_entry_point(sided, parameters)
    values = {key: node for key, node in equations.results.items() if key != "penalty"}
    if "penalty" in equations.results and "loss" in values:
        values["penalty"] = elementwise.scale(PENALTY_WEIGHT, equations.results["penalty"])
    # Without steps it shows whether the model is a regression.
    if parameters and has_values and (is_complete or not (model.has_time and _is_network(model, equations))):
        found["pushforward"] = pushforward_entry_point(equations.with_results(values), parameters, with_terms=True)
    if not (is_complete and everything and has_values):
        return found
    if everything.keys() != parameters.keys():
        found["pushforward_with_inputs"] = pushforward_entry_point(equations.with_results(values), everything)
    if "curvature" not in found or everything.keys() != parameters.keys() or equations.results_of(Role.OUTPUT):
        moved = (x for x in equations.order() if x.op is INPUT and x.leaf.role in (Role.DATA, Role.SERIES, Role.START))
        sided = one_sided(equations, parameters.values(), [x for x in moved if x.leaf.name in everything])
        pullback = pullback_entry_point(model, sided, _loss_seeds(sided, LOSS_WEIGHT))
        found["pullback_tangent"] = pullback_tangent_entry_point(pullback, everything)
    return found


def _is_network(model: Specification, equations: Equations) -> bool:
    """Few programs take the Jacobian of a long model, or of one with large matrices, and all would wait for it."""
    sizes = (sympy.Mul(*node.shape) for node in model.declared(Role.PARAM).values() if node.rank > 1)
    return len(equations.order()) > _LONG_MODEL or any(not size.is_Integer or size > _SMALL_MATRIX for size in sizes)


def tangent_entry_point(model: Specification, equations: Equations) -> Equations | None:
    """The parameters' gradient by forward mode, which stores no path. It needs states and few parameters."""
    parameters = model.declared(Role.PARAM)
    count = sympy.Add(*(sympy.Mul(*node.shape) for node in parameters.values()))
    if not equations.recurrences or not count.is_Integer or not 0 < count <= FEW_PARAMETERS:
        return None
    if model.stacked_clocks or any(rule.backward for rule in equations.recurrences.values()):
        return None  # These store a path in any case.
    results, objective = _values(equations, Role.FINAL), _summed(_loss_seeds(equations))
    derived = equations.with_results({"loss": objective})
    for name, node in parameters.items():
        entries, slopes = int(sympy.Mul(*node.shape)), []
        for k in range(entries):
            unit = tuple(float(position == k) for position in range(entries))
            direction = TABLE.build([], (node.shape, unit)) if node.rank else constant(1)
            derived, tangents = forward(derived, {node: direction}, f"by_{name}" + (f".{k}" if node.rank else ""))
            slopes.append(tangents.get(objective, constant(0)))
        for length in reversed(node.shape):
            slopes = [arrays.stack(slopes[k : k + int(length)]) for k in range(0, len(slopes), int(length))]
        (results[Role.GRAD.of(name)],) = slopes
    return derived.with_results(results)
