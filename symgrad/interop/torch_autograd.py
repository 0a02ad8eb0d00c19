"""Calls in PyTorch's autograd, in both modes and under `torch.func`.

Eager code runs an `autograd.Function`, which costs least. `torch.compile` sees a custom operator with the same rules.
"""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C._functorch import TransformType, get_interpreter_stack
from torch.autograd import forward_ad

from ..templates.support.interface.description import argument_name
from .calls import Call, evaluate, is_brief, of_role, result_types
from .derivatives import FORWARD_OVER_FORWARD, THIRD_DERIVATIVE, Term, cotangent_terms, kind_of, tangent_terms
from .mapping import Axis, evaluate_mapped
from .openmp import asleep

Axes = tuple[Axis, ...]


def _untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Where the compiler gives up on a frame, it still tries those below. It must not rewrite the module's NumPy."""
    disabled = torch._disable_dynamo(function)
    # Eager code need not wait for the compiler's import.
    return lambda *given: (disabled if "torch._dynamo" in sys.modules else function)(*given)


def _is_plain() -> bool:
    """Whether neither forward mode nor a transform of `torch.func` is under way."""
    return forward_ad._current_level < 0 and not torch._C._are_functorch_transforms_active()


def _is_last() -> bool:
    """Whether nothing can differentiate the backward pass that is running."""
    return not torch.is_grad_enabled() and _is_plain()


def applied(call: Call, operands: list[Tensor], can_keep_tape: bool) -> Sequence[Tensor]:
    """The call's results, and after them what it keeps for a backward pass."""
    # PyTorch would take an operator's tangents to be 0.
    if torch.compiler.is_compiling() and _is_plain():
        return _traceable(_keeping(call, operands, can_keep_tape, []), (), operands)
    return _applied_eagerly(call, operands, can_keep_tape)


@_untraced
def _applied_eagerly(call: Call, operands: list[Tensor], can_keep_tape: bool) -> Sequence[Tensor]:
    if not _is_plain():
        return _Function.apply(_keeping(call, operands, can_keep_tape, _transforms()), (), *operands)
    keeping = _keeping(call, operands, can_keep_tape, [])
    if keeping is not call and call.results == ("loss",):
        return (_PlainLoss.apply(keeping, *operands),)
    return _PlainFunction.apply(keeping, (), *operands)


def _keeping(call: Call, operands: list[Tensor], can_keep_tape: bool, transforms: list[TransformType]) -> Call:
    """With a tape for the outputs or the slopes of the loss among its results, if a backward pass can use them."""
    if not ((wrt := _moving(call, operands)) and torch.is_grad_enabled()):
        return call
    if call.results != ("loss",) and of_role("output", call.results):
        if can_keep_tape and TransformType.Vmap not in transforms:
            return Call(call.fingerprint, call.operands, call.options, (*call.results, "tape:"), wrt)
    elif "loss" in call.results and TransformType.Vmap not in transforms[-1:]:
        slopes = tuple(["slope:" + key for key in wrt])
        return Call(call.fingerprint, call.operands, call.options, call.results + slopes)
    return call


def _moving(call: Call, operands: Sequence[Tensor]) -> tuple[str, ...]:
    return tuple([name for name, x in zip(call.operands, operands, strict=False) if x.requires_grad])


def _transforms() -> list[TransformType]:
    """Those of `torch.func` that this code runs under, outermost first."""
    return [interpreter.key() for interpreter in get_interpreter_stack() or ()]


def _eagerly(call: Call, axes: Axes, operands: list[Tensor]) -> Sequence[Tensor]:
    if kind_of(call) == "bend":
        own = zip(call.operands, operands, strict=True)
        operands = [
            x if key.startswith("direction:") or not x.is_floating_point() else _Last.apply(x) for key, x in own
        ]
    return _Function.apply(call, axes, *operands)


def _run(call: Call, axes: Axes, operands: Sequence[Tensor]) -> list[Tensor]:
    arrays = [tensor.numpy(force=True) for tensor in operands]
    results = evaluate_mapped(call, axes, arrays) if axes else evaluate(call, arrays, run=_with_free_cores)
    return list(map(torch.from_numpy, results))


def _with_free_cores(plan: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    is_large = not is_brief(plan)
    # NumPy's products may need the OpenMP threads themselves.
    if is_large and plan.threads > 1 and "arrays" not in plan.entry_point.kernels and torch.get_num_threads() > 1:
        with asleep(torch._C.__file__):
            return function(plan, *arguments)
    return function(plan, *arguments)


@functools.lru_cache(1024)
def _constants(call: Call) -> tuple[list[str], list[int]]:
    """The operands whose slopes end its results, and the places of all the results that have no derivative."""
    return of_role("slope", call.results), list(map(call.results.index, call.without_slopes))


def _save(ctx: Any, call: Call, axes: Axes, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    ctx.call, ctx.axes = call, axes
    ctx.wrt = _moving(call, operands)
    ctx.sloped, constants = _constants(call)
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*[results[k] for k in constants])
    # Slopes under a mapped axis would each be one example's.
    ctx.has_slopes = bool(ctx.sloped) and not axes
    if ctx.has_slopes:
        ctx.save_for_backward(*results[-len(ctx.sloped) :])
        # A first derivative does not need these, so it goes through though they have been changed in place.
        ctx.operands, ctx.versions = operands, _versions(operands)
    else:
        # Saved so, an operand that is changed in place makes the backward pass raise.
        ctx.save_for_backward(*operands, *results[len(results) - bool(call.taped) :])


def _versions(tensors: Sequence[Tensor]) -> list[int]:
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


def _backward(ctx: Any, cotangents: Sequence[Tensor | None], run: Callable[..., Any]) -> list[Tensor | None]:
    """Only what is `run` by `_eagerly` can be differentiated again."""
    call, saved, wrt, constants = ctx.call, ctx.saved_tensors, ctx.wrt, ctx.call.without_slopes
    seeded = {key: c for key, c in zip(call.results, cotangents, strict=True) if c is not None and key not in constants}
    known: dict[str, Tensor] = {}
    if ctx.has_slopes:
        if tuple(seeded) == ("loss",):
            known = {key: slope * seeded["loss"] for key, slope in zip(ctx.sloped, saved, strict=True)}
        if run is not _eagerly and known.keys() >= set(wrt):
            return list(map(known.get, call.operands))
        for key, then, now in zip(call.operands, ctx.versions, _versions(saved := ctx.operands), strict=True):
            if then != now:
                raise RuntimeError(f"{argument_name(key)} has been modified by an inplace operation since the call")
    if kind_of(call) == "bend":
        # `_Last` refuses the others, if they turn out to be needed.
        wrt = tuple(key for key in wrt if key.startswith("direction:"))
    terms = _cotangent_terms(call, tuple(seeded), wrt)
    if known.keys() >= set(wrt) and terms:
        run = functools.partial(_with_known_results, [known[key].detach() for key in wrt])
    own = dict(zip((*call.operands, "tape:"), saved, strict=False))
    return list(map(_summed(ctx, terms, own, seeded, run).get, call.operands))


_cotangent_terms = functools.lru_cache(1024)(cotangent_terms)


def _summed(
    ctx: Any, terms: list[Term], own: Mapping[str, Tensor], given: Mapping[str, Tensor], run: Callable[..., Any]
) -> dict[str, Tensor]:
    sums: dict[str, Tensor] = {}
    for term in terms:
        results = run(term.call, ctx.axes and term.axes(ctx.call, ctx.axes), term.operands(own, given))
        for key, result in zip(term.targets, results, strict=True):
            sums[key] = sums[key] + result if key in sums else result
    return sums


def _with_known_results(known: list[Tensor], call: Call, axes: Axes, operands: list[Tensor]) -> Sequence[Tensor]:
    """The call is not run, but it gives its results their derivatives."""
    call = call._replace(operands=call.operands + tuple(f"known:{key}" for key in call.results))
    return _Function.apply(call, axes, *operands, *known)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(*given: Any) -> tuple[Tensor, ...]:
        call, axes, *operands = given
        if call.operands and call.operands[-1].startswith("known:"):
            # They come from all the other operands, so they have every mapped axis.
            return tuple(tensor.clone() for tensor in operands[-len(call.results) :])
        return tuple(_run(call, axes, operands))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        _save(ctx, inputs[0], inputs[1], inputs[2:], output)
        ctx.save_for_forward(*inputs[2:])

    @staticmethod
    @_untraced
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *_backward(ctx, cotangents, _run if _is_last() else _eagerly)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        if _transforms().count(TransformType.Jvp) > 1:
            # PyTorch turns forward mode off inside this method, so the outer tangent would be 0.
            raise RuntimeError(FORWARD_OVER_FORWARD)
        call = ctx.call
        moving = {key: tangent for key, tangent in zip(call.operands, tangents[2:], strict=True) if tangent is not None}
        own = dict(zip(call.operands, ctx.saved_tensors, strict=True))
        return tuple(map(_summed(ctx, tangent_terms(call, moving), own, moving, _eagerly).get, call.results))

    @staticmethod
    def vmap(info: Any, places: Sequence[int | None], call: Call, axes: Axes, *operands: Tensor) -> tuple[Any, int]:
        own = list(zip(call.operands, operands, places[2:], strict=True))
        axis = Axis(info.batch_size, frozenset(key for key, _, place in own if place is not None))
        moved = [tensor if place is None else tensor.movedim(place, 0) for _, tensor, place in own]
        return _Function.apply(call, (axis, *axes), *moved), 0


class _PlainFunction(torch.autograd.Function):
    """For reverse mode alone. With no `setup_context`, PyTorch applies it in half the time."""

    @staticmethod
    def forward(ctx: Any, call: Call, axes: Axes, *operands: Tensor) -> tuple[Tensor, ...]:
        _save(ctx, call, axes, operands, results := _run(call, axes, operands))
        return tuple(results)

    backward = staticmethod(_Function.backward)


class _PlainLoss(torch.autograd.Function):
    """The same for the loss alone. Its slopes are no outputs, for each of which PyTorch takes a microsecond."""

    @staticmethod
    def forward(ctx: Any, call: Call, *operands: Tensor) -> Tensor:
        loss, *slopes = _run(call, (), operands)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*slopes)
        ctx.call, ctx.operands, ctx.versions = call, operands, _versions(operands)
        return loss

    @staticmethod
    @_untraced
    def backward(ctx: Any, weight: Tensor | None) -> tuple[Tensor | None, ...]:
        call, wrt = ctx.call, _constants(ctx.call)[0]
        if weight is not None and _is_last():
            slopes = ctx.saved_tensors if _is_final_unit(weight) else [slope * weight for slope in ctx.saved_tensors]
            return None, *map(dict(zip(wrt, slopes, strict=True)).get, call.operands)
        ctx.wrt, ctx.sloped, ctx.axes, ctx.has_slopes = tuple(wrt), wrt, (), True
        return None, *_backward(ctx, [weight, *[None] * len(wrt)], _run if _is_last() else _eagerly)


def _is_final_unit(weight: Tensor) -> bool:
    """Whether it is 1, in the last pass through this graph. The slopes can then be given away as they are."""
    is_plain = type(weight) is Tensor and not torch._C._functorch.is_legacy_batchedtensor(weight)
    return is_plain and not torch._C._autograd._get_current_graph_task_keep_graph() and weight.item() == 1


class _Last(torch.autograd.Function):
    """The identity, on an operand that has no further derivative. Autograd comes here only if it needs that."""

    generate_vmap_rule = True

    @staticmethod
    def forward(operand: Tensor) -> Tensor:
        return operand.view_as(operand)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *given: Any) -> NoReturn:
        raise RuntimeError(THIRD_DERIVATIVE)

    jvp = backward


def _traceable(call: Call, axes: Axes, operands: list[Tensor]) -> list[Tensor]:
    """An operator cannot take objects, so it takes the call as text. That also keys the compiler's caches."""
    # This imports SymPy, which eager code need not wait for.
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    options = tuple((name, guard_scalar(value)) for name, value in call.options)
    return _operator(repr((call.fingerprint, call.operands, options, call.results, call.taped)), operands)


@functools.lru_cache(1024)
def _parsed(text: str) -> Call:
    return Call(*ast.literal_eval(text))


@torch.library.custom_op("symgrad::call", mutates_args=(), device_types="cpu")
def _operator(call: str, operands: list[Tensor]) -> list[Tensor]:
    return _run(_parsed(call), (), operands)


def _present_value(length: Any) -> int:
    """Unlike `int`, this does not tie the compiled code to that value."""
    return (length.node.hint if isinstance(length, torch.SymInt) else None) or int(length)


@_operator.register_fake
def _empty_results(call: str, operands: list[Tensor]) -> list[Tensor]:
    types = result_types(_parsed(call), [tensor.shape for tensor in operands], _present_value)
    return [torch.empty(shape, dtype=getattr(torch, dtype.name), device="cpu") for shape, dtype in types]


def _save_traced(ctx: Any, inputs: tuple[str, list[Tensor]], output: list[Tensor]) -> None:
    _save(ctx, _parsed(inputs[0]), (), inputs[1], output)


@torch.library.custom_op("symgrad::after", mutates_args=(), device_types="cpu")
def _after(weight: Tensor, operands: list[Tensor]) -> Tensor:
    """A compiled backward pass refuses a second derivative only in what it reads. It would take slopes as constants."""
    return weight.clone()


_after.register_fake(lambda weight, operands: torch.empty_like(weight))


def _backward_traced(ctx: Any, cotangents: Sequence[Tensor | None]) -> tuple[None, list[Tensor | None]]:
    if ctx.has_slopes and cotangents[0] is not None and _is_last():
        cotangents = [_after(cotangents[0], [x for x in ctx.operands if x.requires_grad]), *cotangents[1:]]
    return None, _backward(ctx, cotangents, _traceable if _is_last() else _eagerly)


_operator.register_autograd(_backward_traced, setup_context=_save_traced)
