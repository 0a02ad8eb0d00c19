"""`Layer`: a plain object that holds declarations, and adds equations to a model when it is called."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn, Self

from ..errors import ModelError, Source, class_body, current_source
from ..ir import Role
from .body import Body, Declaration, Holder, as_named, running_layer
from .paths import values_in
from .values import Value


class Layer(Holder):
    """A part of a model. Declare in `__init__`, as attributes, and write the equations in `__call__`.

    What it holds is named by its path from the model's class body, such as "ahead.W" or "blocks.0.h". A layer without
    states may be called many times, which ties its weights.
    """

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "__call__" in vars(cls) and not isinstance(vars(cls)["__call__"], staticmethod | classmethod):
            cls.__call__ = _stepping_once(cls.__call__)  # type: ignore[method-assign]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        layer = super().__new__(cls)
        if (body := _running_body()) is not None:
            body.layers[id(layer)] = layer, running_layer()
        return layer

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise ModelError(f"`{type(self).__name__}` has no equations to call", "write them in its method `__call__`")

    def __setattr__(self, name: str, thing: Any) -> None:
        if (body := _running_body()) is not None:
            _keep_declaration(self, name, thing, body)
            thing = as_named(thing)
            for path, value in values_in(thing, name):
                body.record_attribute(value.node, self, path)
        super().__setattr__(name, thing)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise ModelError(
            "a layer cannot be copied, as its copy would declare nothing of its own",
            f"call `{type(self).__name__}(…)` again for new parameters, or call this layer again to share them",
        )


def _running_body() -> Body | None:
    frame = class_body()
    return frame.f_locals if frame else None  # type: ignore[return-value]


def _own(layer: Layer, body: Body) -> list[Declaration]:
    return [declaration for declaration in body.declarations if declaration.maker is layer]


def _keep_declaration(layer: Layer, name: str, thing: Any, body: Body) -> None:
    """As in a class body, the attribute that a declaration was given stays its own."""
    held = vars(layer).get(name)
    if held is thing or not isinstance(held, Value):
        return
    for earlier in (declaration for declaration in _own(layer, body) if declaration.thing is held):
        fix = {
            Role.STATE: f"write `.{name}.next = …`",
            Role.PARAM: "declare it once, in `__init__`; to tie weights, pass the parameter to the layer",
        }.get(earlier.role, "give this value a name of its own, or make another layer for a second call")
        raise ModelError(f"`.{name}` is already the {earlier.role} of line {earlier.source.line}", fix)


def _stepping_once(call: Callable[..., Any]) -> Callable[..., Any]:
    """Refuses another call of a layer whose call gave one of its states its next value."""

    @functools.wraps(call)
    def checked(layer: Layer, /, *arguments: Any, **keywords: Any) -> Any:
        if (body := _running_body()) is None:
            return call(layer, *arguments, **keywords)
        source = current_source()
        if earlier := body.stepped_at.get(id(layer)):
            raise _called_twice(layer, earlier, source)
        before = _stepped_states(layer, body)
        result = call(layer, *arguments, **keywords)
        if _stepped_states(layer, body) > before:
            body.stepped_at[id(layer)] = source
        return result

    return checked


def _stepped_states(layer: Layer, body: Body) -> int:
    """Those that it holds. A hidden one, such as a lag's, is made anew by each call."""
    held = {id(value) for _, value in values_in(vars(layer), "")}
    states = (own.thing for own in _own(layer, body) if own.role is Role.STATE and id(own.thing) in held)
    return sum("next" in state.parts for state in states)


def _called_twice(layer: Layer, earlier: Source, source: Source) -> ModelError:
    name = type(layer).__name__
    return ModelError(
        f"this `{name}` was already called, on line {earlier.line}, and its state can take only one `.next`",
        f"make another `{name}` for this call; to tie their weights, declare those once and pass them to both",
        source,
    )
