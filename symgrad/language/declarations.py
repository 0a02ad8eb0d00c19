"""What a model declares: sizes, parameters, inputs, states and outputs."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from .arrays import broadcast, zeros
from .equations import Recurrence
from .errors import BodyNamespace, ModelError, Source, class_body, current_source
from .graph import INPUT, STATE, Level, Node
from .increments import ADVANCE, check_increment
from .shapes import Shape, Size, as_shape, show
from .timeline import final
from .values import Value, as_node, as_value, holds_model_values


@dataclasses.dataclass(eq=False)
class Declaration:
    """`role` is the function that made it, and `thing` what that returned. It has a name once Python binds it."""

    role: str
    source: Source
    thing: Any = None
    name: str = ""
    options: dict[str, Any] = dataclasses.field(default_factory=dict)


class Body(BodyNamespace):
    """The namespace of a model's class body. It records each assignment as one equation, with its file and line."""

    def __init__(self) -> None:
        super().__init__()
        self.declarations: list[Declaration] = []
        self.names: dict[Node, str] = {}
        self.sources: dict[Node, Source] = {}
        self.assigned_at: dict[str, Source] = {}
        self._unbound: dict[int, Declaration] = {}
        self._declared: dict[str, Declaration] = {}

    def __setitem__(self, name: str, thing: Any) -> None:
        if name in self._declared and thing is not self[name]:
            earlier = self._declared[name]
            fix = f"write `{name}.next = …`" if earlier.role == "state" else "give this value a name of its own"
            raise ModelError(f"`{name}` is already the {earlier.role} of line {earlier.source.line}", fix)
        self.assigned_at[name] = source = current_source(name)
        if declaration := self._unbound.pop(id(thing), None):
            declaration.name, declaration.source = name, source
            self._declared[name] = declaration
            if isinstance(thing, Size):
                thing.label = name
        if holds_model_values(thing) and not getattr(thing, "is_Matrix", False):
            thing = as_value(thing)
            self.record(thing.node, source)
        super().__setitem__(name, thing)

    def record(self, node: Node, source: Source) -> None:
        self.names.setdefault(node, source.name)
        self.sources.setdefault(node, source)

    def declare(self, role: str, thing: Any, **options: Any) -> Any:
        self.declarations.append(declaration := Declaration(role, current_source(), thing, options=options))
        self._unbound[id(thing)] = declaration
        return thing

    def placeholder(self) -> str:
        """What the next declaration's leaf is called until the class statement ends."""
        return f"#{len(self.declarations)} of {id(self)}"


def current_body() -> Body:
    frame = class_body()
    if frame is None:
        raise ModelError("this belongs in a model", "move it into the body of a class that derives from `sg.Model`")
    return frame.f_locals  # type: ignore[return-value]


def size() -> Size:
    """A dimension that is read from the arrays at call time."""
    return current_body().declare("size", Size("size", integer=True, positive=True))


def _input(role: str, shape: Shape, level: Level, index: Any = None, **options: Any) -> Value:
    body = current_body()
    bound = None if index is None else as_shape([index])[0]
    return body.declare(role, Value(INPUT(role, body.placeholder(), shape, level, bound)), **options)


def param(*shape: Any, init: Any = None, lower: Any = None, upper: Any = None) -> Value:
    """A value shared by all examples. `init` defaults to Glorot for a matrix, else 0. Bounds go to optimisers."""
    dimensions = as_shape(shape)
    given = {"init": init, "lower": lower, "upper": upper}
    options = {name: _numbers(name, value, dimensions) for name, value in given.items() if value is not None}
    if np.any(np.greater(options.get("lower", -np.inf), options.get("upper", np.inf))):
        raise ModelError("`lower` is above `upper`", "swap them")
    if "init" in options and np.any(
        np.clip(options["init"], options.get("lower"), options.get("upper")) != options["init"]
    ):
        raise ModelError("`init` is outside the bounds", "put it between `lower` and `upper`")
    return _input("param", dimensions, Level.CALL, **options)


def _numbers(name: str, value: Any, shape: Shape) -> Any:
    """A float or nested lists of floats, which broadcast to `shape`."""
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError, ModelError):
        raise ModelError(f"`{name}=` takes a number or an array of numbers", "compute it with NumPy") from None
    if np.isnan(array).any():
        raise ModelError(f"`{name}=` holds None or NaN", "give numbers, with `np.inf` or `-np.inf` for no bound")
    fits = all(
        given == 1 or given == length or not length.is_Integer
        for given, length in zip(array.shape[::-1], shape[::-1], strict=False)
    )
    if array.ndim > len(shape) or not fits:
        raise ModelError(f"`{name}=` has the shape {array.shape}, and the parameter {show(shape)}", "make them equal")
    return array.tolist()


def data(*shape: Any, index: Any = None) -> Value:
    """One value for each example. With `index=K`, an integer in range(K)."""
    return _input("data", as_shape(shape), Level.ROW, index)


def series(*shape: Any, index: Any = None) -> Value:
    """One value for each example and step. With `index=K`, an integer in range(K)."""
    return _input("series", as_shape(shape), Level.STEP, index)


def output(value: Any) -> Value:
    """A value that `forward` and `vjp` return, under its name."""
    return current_body().declare("output", Value(as_node(value)))


def state(*shape: Any) -> State:
    """A value carried from step to step: it enters as `h`, starting from `h.init`, and leaves as `h.next`."""
    body = current_body()
    return body.declare("state", State(STATE("state", body.placeholder(), as_shape(shape), Level.STEP)))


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
            raise ModelError(f"`.{name}` is read before it is set", f"move the line that sets `.{name}` above this one")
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
