"""What becomes of results that no point could decide: the module withholds them, or is not written."""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Mapping

from ...calculus.entry_points import Derived
from ...calculus.surfaces.checks import INDEPENDENCE_ADVICE, RANK, start_residuals
from ...errors import ModelError, Source
from ...ir import Equations, Interpreter, Node, Role, parsed, role_of
from ...ir.operations import Fold
from ..numerical import margins
from ..numerical.dimensions import frame_for, small_sizes
from ..numerical.floats import Floats
from ..numerical.precise import Precise
from ..numerical.sampling import Sampler
from ..numerical.stand_ins import shortened
from .subjects import FIRST_ORDER, SECOND_ORDER

_NO_POINT = "no point was found where"


def withholding(derived: Derived, unchecked: Mapping[str, list[str]]) -> Derived:
    """The entry points less untested ones of forward mode, and untested gradients for inputs. Other gaps raise."""
    model, reasons = derived.model, {}
    withheld = unchecked.keys() & {*FIRST_ORDER, *SECOND_ORDER}
    gaps = [
        (entry_point, key) for entry_point, keys in unchecked.items() for key in keys if entry_point not in withheld
    ]
    for _, key in sorted(gaps, key=lambda gap: role_of(gap[1]) is Role.GRAD):
        role, name = parsed(key)
        if role is not Role.GRAD:
            raise _not_finite(derived, key if key in derived.written.results else "loss")
        if name in model.declared(Role.PARAM):
            _require_valid_draws(derived)
            raise ModelError(
                f"{_NO_POINT} the gradient for `{name}` is finite and regular, so it cannot be tested",
                "keep what it feeds off poles; for a distance that can be 0, write `sqrt(Max(s, 0))`",
                _place(derived, _culprit(derived, "loss", model.leaves[name]), model.declared_at[name]),
            )
        reasons[name] = f"wrt cannot name {name}: {_NO_POINT} its gradient is finite and regular, so it is not tested"
    entry_points = {name: own for name, own in derived.entry_points.items() if name not in withheld}
    model = dataclasses.replace(model, undifferentiable=model.undifferentiable | reasons)
    return dataclasses.replace(derived, model=model, entry_points=entry_points)


def require_regular_surfaces(derived: Derived) -> None:
    """Constraints that are dependent everywhere leave nothing but rounding to test."""
    forward = derived.entry_points["forward"]
    for key, count in forward.results_of(Role.CHECK).items():
        if not key.startswith(RANK):
            continue
        values = forward.with_results({str(k): node for k, node in enumerate(start_residuals(forward))})
        own, name = values.with_results(values.results | {key: count}), key.removeprefix(RANK)
        points, interpreter = _sampler(derived, own).solved_points(True, own, attempts=3), Interpreter(own, Floats)
        are_dependent = (interpreter.run(point).entries(count)[0] == len(point.lengths) for point in points)
        if next(are_dependent, False) and all(are_dependent):
            raise ModelError(
                f"the constraints on `{name}` are not independent at any point tried",
                INDEPENDENCE_ADVICE,
                derived.model.declared_at[name],
            )


def _require_valid_draws(derived: Derived) -> None:
    """A check of the module's own that fails at every point says more than a gradient that is never finite."""
    entry_point, lines = derived.entry_points["forward"], derived.model.declared_at
    for key, count in entry_point.results_of(Role.CHECK).items():
        alone = entry_point.with_results({Role.CHECK.of(key): count})
        if not any(_sampler(derived, alone).solved_points(True, alone, attempts=2)):
            problem = derived.model.checks[key].replace("at least {count} ", "")
            raise ModelError(
                f"at every point tried, {problem}, and the gradient cannot be tested",
                "mend those arguments, or choose another estimator",
                next((line for draw, line in lines.items() if f"the draw {draw} " in problem), lines[""]),
            )


def _sampler(derived: Derived, equations: Equations) -> Sampler:
    interpreter = Interpreter(equations, Precise)
    plain = frame_for(derived.model, small_sizes(derived.model), (3, 2), is_even=True)
    nodes = [*interpreter.order, *derived.model.leaves.values()]
    frame = dataclasses.replace(plain, shortened=shortened(nodes, interpreter.order, plain.sizes))
    return Sampler(derived.model, interpreter, nodes, frame)


def _not_finite(derived: Derived, key: str) -> ModelError:
    name, culprit = key.rpartition(":")[2], _culprit(derived, key)
    cause = f": the search failed at the `{culprit.op.name}` here" if culprit and culprit.operands else ""
    return ModelError(
        f"{_NO_POINT} `{name}` is finite, so its equations cannot be tested{cause}",
        "mend the line if it is never defined; else give parameters an `init=` or bounds inside their domain, and "
        "rescale inputs that must lie in a remote or narrow range",
        _place(derived, culprit, derived.model.declared_at.get(name) or derived.model.declared_at[""]),
    )


def _place(derived: Derived, node: Node | None, default: Source) -> Source:
    return derived.written.source_of(node, default) if node else default


def _culprit(derived: Derived, key: str, leaf: Node | None = None) -> Node | None:
    """The operation at which a result stops being finite, or with a `leaf`, at which its slope does."""
    written = derived.written
    written = written.with_results({key: written.results[key]} if key in written.results else written.results)
    sampler = _sampler(derived, written)
    evaluation = next(sampler.finite_points(True, 8))
    is_finite = evaluation.is_finite
    if leaf:
        moved = written.dependents([leaf])
        edges = (node for node in written.order() if node in moved and margins.has_domain(node))
        return next((node for node in edges if not is_finite(node) or 0 in evaluation.entries(node)), None)
    spoiled = [node for node in written.results.values() if not is_finite(node)]
    path = set(written.upstream(spoiled, lambda node, k: not is_finite(written.origins(node)[k])))
    # The first that cannot be finite together with those before it.
    suspects = [node for node in written.order() if node in path and node.operands and not isinstance(node.op, Fold)]

    def is_hopeless(count: int) -> bool:
        part = written.with_results({str(k): node for k, node in enumerate(suspects[: count + 1])})
        return not any(sampler.solved_points(True, part, attempts=2))

    place = bisect.bisect_left(range(len(suspects)), True, key=is_hopeless)
    return suspects[place] if place < len(suspects) else None
