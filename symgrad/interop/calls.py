"""A call as a framework holds it in a graph: a hashable description, which takes a list of arrays to another.

Its operands are the module's arrays, a "seed" as two 32-bit words, "cotangent:<result>", "direction:<operand>", and
the "tape:" that an earlier call gave. Its results are:

    loss, output:<name>, final:<state>   the values
    slope:<operand>                      the gradient of the loss, from the same pass as the loss
    grad:<operand>                       the cotangents, pulled back
    tangent:<result>                     the directions, pushed forward
    bend:<operand>                       the tangent of "grad:<operand>", while the cotangents stand still
    tape:                                a ticket for what the values' pass has kept for a pullback
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..templates.support.interface.calls import MOST_PLANS, SHAPE_OF
from ..templates.support.interface.clocks import as_option
from ..templates.support.interface.description import OWN_STEPS, PER_STEP
from .arguments import Signature, integer_results, plan_from_shapes
from .portable import Arrays, as_keywords, final_states
from .tapes import tape_for, ticket_for

#: The modules that have an adapter, by fingerprint.
INTERFACES: dict[str, Any] = {}
WORD = 2**32
#: With fewer multiply-adds than this, waking a framework's threads again costs more than their spinning does.
MOST_BRIEF_WORK = 3e7
Shape = tuple[int, ...]


class Call(NamedTuple):
    fingerprint: str
    operands: tuple[str, ...]
    options: tuple[tuple[str, Any], ...]
    results: tuple[str, ...]
    #: If it gives a tape, the operands that the pullback will be for.
    taped: tuple[str, ...] = ()

    @property
    def without_slopes(self) -> tuple[str, ...]:
        """The results that have no derivative."""
        return _without_slopes(self.fingerprint, self.results)


@functools.lru_cache(1024)
def _without_slopes(fingerprint: str, results: tuple[str, ...]) -> tuple[str, ...]:
    model = INTERFACES[fingerprint].model
    whole = (*integer_results(model), *(f"final:{clock}" for clock in model.clocks))
    return tuple(key for key in results if key in whole or key.startswith(("slope:", "tape:")))


def is_argument(key: str) -> bool:
    """Whether an operand is one of the module's arrays."""
    return key != "seed" and not key.startswith(("cotangent:", "direction:", "tape:", "known:"))


def of_role(role: str, keys: Iterable[str]) -> list[str]:
    """What follows "<role>:" in the keys that start so."""
    return [key[len(role) + 1 :] for key in keys if key.startswith(role + ":")]


class _Work(NamedTuple):
    interface: Any
    #: For the slopes, the pullback and its tangent, each result with the name that `wrt=` has for it.
    slopes: dict[str, str]
    grads: dict[str, str]
    bends: dict[str, str]
    #: The same for the operands that are directions.
    directions: dict[str, str]
    has_tangents: bool
    #: The results that `forward` gives, and `wrt=` for its tape.
    values: frozenset[str]
    taped: tuple[str, ...] | None
    #: The operands that are passed as keywords.
    inputs: tuple[str, ...]
    #: If it wants only the loss and its slopes, the operands' shapes with which it was brief.
    brief: set[tuple[Shape, ...]] | None


@functools.lru_cache(1024)
def _work(call: Call) -> _Work:
    slopes, grads, bends, directions = (
        {f"{role}:{key}": key.removeprefix("start:") for key in of_role(role, call.results + call.operands)}
        for role in ("slope", "grad", "bend", "direction")
    )
    values = frozenset(key for key in call.results if key == "loss" or key.startswith(("output:", "final:", "tape:")))
    taped = tuple(key.removeprefix("start:") for key in call.taped) if "tape:" in values else None
    interface, has_tangents = INTERFACES[call.fingerprint], bool(of_role("tangent", call.results))
    if directions and not hasattr(interface, "pushforward"):
        raise TypeError(
            f"this module of {interface.model.name} is from an older symgrad: generate it again for forward mode or "
            "second derivatives"
        )
    inputs = tuple(key for key in filter(is_argument, call.operands) if key not in interface.parameters)
    is_gradient = slopes and call.results == ("loss", *slopes) and hasattr(interface, "call")
    brief: Any = set() if is_gradient else None
    return _Work(interface, slopes, grads, bends, directions, has_tangents, values, taped, inputs, brief)


def is_brief(plan: Any) -> bool:
    return plan.work * plan.examples * plan.samples * (plan.steps or 1) < MOST_BRIEF_WORK


def _at_once(plan: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(plan, *arguments)


def evaluate(
    call: Call,
    operands: Sequence[np.ndarray],
    per_example: bool = False,
    run: Callable[..., Any] = _at_once,
) -> list[np.ndarray]:
    """Runs only the entry points that the results need, on the operands' own memory, each through `run`.

    A brief gradient that has come before goes to the module's public function instead, which may have a shortcut.
    """
    interface, slopes, grads, bends, moving, has_tangents, values, taped, keys, brief = _work(call)
    given, found = dict(zip(call.operands, operands, strict=True)), {}
    inputs = as_keywords({key: given[key] for key in keys}, call.options)
    if "seed" in given:
        high, low = given["seed"].tolist()
        inputs["seed"] = high * WORD + low
    if slopes:
        if brief is not None and (shapes := tuple(map(SHAPE_OF, operands))) in brief:
            result = interface.call("gradient", given, inputs, tuple(slopes.values()), per_example, False)
            return [np.array(result.loss, interface.dtype), *map(result.grad.__getitem__, slopes.values())]
        entry_point = "per_example" if per_example and interface.parameters else "gradient"
        plan, arrays = interface.prepare(entry_point, given, inputs.copy(), tuple(slopes.values()))
        sums, results = run(plan, interface.run, arrays)
        if brief is not None and len(brief) < MOST_PLANS and is_brief(plan):
            brief.add(shapes)
        grad, found["loss"] = interface.gradients(plan, sums, results), sums[0, ...].copy()
        for key, name in slopes.items():
            found[key] = grad[name]
        if len(values) > 1 and getattr(plan, "has_state", False):
            found |= final_states(interface, plan, arrays, results)
    if not found.keys() >= values:
        forward, arrays = interface.prepare("forward", given, inputs.copy(), taped)
        plan, extended, tape = interface.with_tape(forward, arrays) if taped else (forward, arrays, None)
        sums, results = run(plan, interface.run, extended)
        results["loss"] = sums[:1].reshape(()) if len(sums) else None
        if taped is not None:
            results["tape:"] = ticket_for(forward, tape)
        found = results | final_states(interface, plan, arrays, results) | found
    directions = {name: given[key] for key, name in moving.items()}
    if has_tangents:
        plan, arrays = interface.prepare("forward", given, inputs.copy())
        tangents = run(plan, interface.pushforward, arrays, directions)
        found |= {f"tangent:{key}": tangent for key, tangent in tangents.items()}
    for wanted in filter(None, (grads, bends)):
        cotangents = _cotangents(given)
        plan, arrays = interface.prepare("forward", given, inputs.copy(), tuple(wanted.values()))
        arguments = arrays, {name: cotangent.shape for name, cotangent in cotangents.items()}, cotangents
        if wanted is bends:
            grad = run(plan, interface.pullback_tangent, *arguments, directions)
        else:
            tapes = [tape_for(plan, given["tape:"])] if "tape:" in given else []
            grad = run(plan, interface.pullback, *arguments, *tapes)
        found |= {key: grad[name] for key, name in wanted.items()}
    return [found[key] for key in call.results]


def _cotangents(given: Arrays) -> Arrays:
    cotangents = {}
    for key in of_role("cotangent", given):
        role, _, name = key.rpartition(":")
        if role != "final":
            cotangents[name] = given[f"cotangent:{key}"]
        elif given[f"cotangent:{key}"].any():
            raise RuntimeError(
                f"a gradient reached the final state {name}, which has none: detach it or stop its gradient, or add "
                f"`last = sg.output({name}.final)` to the model and use that"
            )
    return cotangents


def forward_plan(call: Call, shapes: Sequence[Shape]) -> Any:
    interface, options = INTERFACES[call.fingerprint], dict(call.options)
    own = zip(call.operands, shapes, strict=True)
    arrays = {key: shape for key, shape in own if is_argument(key)}
    for clock in Signature(model := interface.model).clocks_from_lengths(arrays, options):
        steps = as_option(model, "steps", clock)
        raise TypeError(f"here the shapes of {model.name}'s results cannot depend on lengths: pass {steps}")
    return plan_from_shapes(interface, "forward", arrays, options)


def result_types(call: Call, shapes: Sequence[Shape], peek: Callable[[Any], int] = int) -> list[tuple[Shape, np.dtype]]:
    """What `evaluate` will give, for tracing. A mistake in the shapes raises here.

    Lengths may be symbols, whose present value `peek` gives. The batch and steps stay so; `int` fixes the rest.
    """
    given = dict(zip(call.operands, shapes, strict=True))
    plan = forward_plan(call, [tuple(map(peek, shape)) for shape in shapes])
    model, batch, steps = plan.model, plan.batch, dict(plan.steps_on)
    for key in plan.shapes:
        lengths, field = list(given[key]), model.field_of(key)
        batch = lengths.pop(0) if key in plan.batched else batch
        if field.per == PER_STEP:
            steps[field.clock] = lengths.pop(-1 - len(field.shape)) - (field.role == "times")
        for length in lengths:
            int(length)
    own_steps = {OWN_STEPS + clock: count for clock, count in steps.items()}

    def axis(formula: str, length: int) -> Any:
        for name in own_steps:
            if name in formula and name != formula:
                int(own_steps[name])
        return own_steps.get(formula, length)

    examples = () if batch is None else (batch,)
    found: dict[str, Shape] = {"loss": ()} | {f"final:{clock}": examples for clock in steps}
    for key, per in plan.entry_point.results.items():
        field, samples = model.field_of(key), (plan.samples,) if key in plan.by_sample else ()
        axes = examples + samples + ((steps[field.clock],) if per == PER_STEP else ())
        found[key] = (*axes, *map(axis, field.shape, model.shape_of(key, plan.sizes)))
    found |= {f"tangent:{key}": shape for key, shape in found.items()} | {"tape:": ()}
    found |= {f"{role}:{key}": tuple(shape) for role in ("slope", "grad", "bend") for key, shape in given.items()}
    whole = ["tape:", *integer_results(model), *(f"final:{clock}" for clock in steps)]
    dtypes: dict[str, np.dtype] = dict.fromkeys(whole, np.dtype(np.int64))
    dtypes |= {"final:time": np.dtype(np.float64)} if model.has_duration else {}
    return [(found[key], dtypes.get(key, plan.dtype)) for key in call.results]
