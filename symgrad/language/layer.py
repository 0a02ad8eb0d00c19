"""`Layer`: a plain object that holds declarations, and adds equations to a model when it is called."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn, Self

from ..errors import ModelError, current_source, is_the_users, running_body
from ..ir import Role
from . import stock_layers
from .body import Body, Holder, LayerCall, as_named, running_layer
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
            cls.__call__ = _recorded(cls.__call__)  # type: ignore[method-assign]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        layer = super().__new__(cls)
        if stock_layers.is_stock(layer):
            stock_layers.check_options(layer, arguments, keywords)
        if (body := running_body()) is not None:
            body.layers[id(layer)] = layer, running_layer()
        return layer

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise ModelError(f"`{type(self).__name__}` has no equations to call", "write them in its method `__call__`")

    def __setattr__(self, name: str, thing: Any) -> None:
        if (body := running_body()) is not None:
            if stock_layers.is_stock(self) and name not in vars(self) and is_the_users(sys._getframe(1)):
                raise stock_layers.unread_attribute(self, name)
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


def _keep_declaration(layer: Layer, name: str, thing: Any, body: Body) -> None:
    """As in a class body, the attribute that a declaration was given stays its own."""
    held = vars(layer).get(name)
    if held is thing or not isinstance(held, Value):
        return
    for earlier in (own for own in body.declarations if own.thing is held and own.maker is layer and not own.stem):
        if earlier.role is Role.PARAM:
            fix = "declare it once, in `__init__`; to tie weights, pass the parameter to the layer"
        else:
            body.refuse_second_call(earlier.calls, f"`.{name}` can name only one {earlier.role}")
            fix = f"write `.{name}.next = …`" if earlier.role is Role.STATE else "give this value a name of its own"
        raise ModelError(f"`.{name}` is already the {earlier.role} of line {earlier.source.line}", fix)


def _recorded(method: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps a call in `Body.calls` while it runs, so that a second one can be blamed."""

    @functools.wraps(method)
    def call(layer: Layer, /, *arguments: Any, **keywords: Any) -> Any:
        body = running_body()
        # What it calls through `super()` is part of the same call.
        if body is None or (body.calls and body.calls[-1].layer is layer):
            return method(layer, *arguments, **keywords)
        if stock_layers.is_stock(layer):
            stock_layers.check_call(layer, arguments, keywords)
        body.calls = (*(outer := body.calls), LayerCall(layer, current_source()))
        try:
            return method(layer, *arguments, **keywords)
        finally:
            body.calls = outer

    return call
