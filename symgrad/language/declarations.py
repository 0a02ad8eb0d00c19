"""What a model declares: sizes, parameters, inputs, states and outputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..errors import ModelError, Source, checks_arguments, current_source
from ..ir import INPUT, STATE, Level, Node, Recurrence, Role
from ..ir.operations import final
from ..ir.operations.arrays import broadcast, zeros
from ..ir.operations.increments import ADVANCE, check_increment
from ..ir.shapes import Shape, Size, as_shape, show
from .body import current_body
from .values import Value, as_node


@checks_arguments
def size() -> Size:
    """A dimension that is read from the arrays at call time. A fixed one is a plain int."""
    return current_body().declare(Role.SIZE, Size("size", integer=True, positive=True))


def _input(role: Role, shape: Shape, level: Level, index: Any = None, **options: Any) -> Value:
    body = current_body()
    bound = None if index is None else as_shape([index])[0]
    return body.declare(role, Value(INPUT(role, body.placeholder(), shape, level, bound)), **options)


@checks_arguments
def param(*shape: Any, init: Any = None, lower: Any = None, upper: Any = None) -> Value:
    """A value shared by all examples. `init` defaults to Glorot for a matrix, else 0, moved inside the bounds."""
    dimensions = as_shape(shape)
    given = {"init": init, "lower": lower, "upper": upper}
    options = {name: _numbers(name, value, dimensions) for name, value in given.items() if value is not None}
    low, high = options.get("lower", -np.inf), options.get("upper", np.inf)
    if np.any(np.greater(low, high)):
        raise ModelError("`lower` is above `upper`", "swap them")
    if "init" in options and np.any(np.less(options["init"], low) | np.greater(options["init"], high)):
        raise ModelError("`init` is outside the bounds", "put it between `lower` and `upper`")
    return _input(Role.PARAM, dimensions, Level.CALL, **options)


def _numbers(name: str, value: Any, shape: Shape) -> Any:
    """A float or nested lists of floats, which broadcast to `shape`."""
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError, ModelError):
        fix = "compute it with NumPy; if it depends on a size, set it in the dict that the module's `init` returns"
        raise ModelError(f"`{name}=` takes a number or an array of numbers", fix) from None
    if np.isnan(array).any():
        raise ModelError(f"`{name}=` holds None or NaN", "give numbers, with `np.inf` or `-np.inf` for no bound")
    fits = all(
        given == 1 or given == length or not length.is_Integer
        for given, length in zip(array.shape[::-1], shape[::-1], strict=False)
    )
    if array.ndim > len(shape) or not fits:
        raise ModelError(f"`{name}=` has the shape {array.shape}, and the parameter {show(shape)}", "make them equal")
    return array.tolist()


@checks_arguments
def data(*shape: Any, index: Any = None) -> Value:
    """One value for each example. With `index=K`, an integer in range(K)."""
    return _input(Role.DATA, as_shape(shape), Level.ROW, index)


@checks_arguments
def series(*shape: Any, index: Any = None) -> Value:
    """One value for each example and step. With `index=K`, an integer in range(K)."""
    return _input(Role.SERIES, as_shape(shape), Level.STEP, index)


@checks_arguments
def output(value: Any) -> Value:
    """A value that `forward` and `vjp` return, under its name."""
    return current_body().declare(Role.OUTPUT, Value(as_node(value)))


@checks_arguments
def state(*shape: Any) -> State:
    """A value carried from step to step: it enters as `h`, starting from `h.init`, and leaves as `h.next`."""
    body = current_body()
    return body.declare(Role.STATE, State(STATE(Role.STATE, body.placeholder(), as_shape(shape), Level.STEP)))


class State(Value):
    """What `sg.state` returns. Each of `.init`, `.next` and `.d` is set at most once, before it is read."""

    parts: dict[str, Value]
    set_at: dict[str, Source]

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.__dict__.update(parts={}, set_at={})

    @property
    def final(self) -> Value:
        return Value(final(self.node))

    def __getattr__(self, name: str) -> Any:
        if name not in ("init", "next", "d"):
            return super().__getattr__(name)
        if name not in self.parts:
            fix = f"move the line that sets `.{name}` above this one, and set all of its entries at once"
            raise ModelError(f"`.{name}` is read before it is set", fix)
        return self.parts[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("init", "next", "d"):
            raise ModelError(f"a state has no `.{name}` to set", "set `.next` or `.d`, and `.init` if it is not 0")
        for earlier in ("init",) if name == "init" else ("d", "next"):
            if earlier in self.parts:
                line = self.set_at[earlier].line
                raise ModelError(f"`.{earlier}` is already set, on line {line}", "keep one of the two lines")
        body, node, shape = current_body(), as_node(value), self.node.shape
        if name == "init" and node.level is Level.STEP:
            raise ModelError("`.init` must be constant in time", "use `sg.first(…)` or `sg.mean_over_time(…)`")
        if name != "init" and node.shape != shape:
            raise ModelError(
                f"the state has the shape {show(shape)}, and its `.{name}` has {show(node.shape)}", "make them equal"
            )
        parts = {name: broadcast(node, shape)}
        if name == "d":
            check_increment(node)
            parts["next"] = ADVANCE.build([self.node, node])
        for part, value in parts.items():
            self.parts[part] = Value(value)
            self.set_at[part] = current_source(f"{body.names.get(self.node, 'state')}.{part}")
            body.record(value, self.set_at[part])

    def recurrence(self, declared_at: Source) -> Recurrence:
        if "next" not in self.parts:
            name = declared_at.name
            raise ModelError("a state needs exactly one `.next` or `.d`", f"add a line `{name}.next = …`", declared_at)
        init = self.parts["init"].node if "init" in self.parts else zeros(self.node.shape)
        return Recurrence(init, self.parts["next"].node)
