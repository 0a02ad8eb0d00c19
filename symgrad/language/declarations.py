"""What a model declares: sizes, parameters, inputs, states and outputs."""

from __future__ import annotations

from typing import Any

from ..errors import ModelError, Source, checks_arguments, current_source
from ..ir import INPUT, STATE, Level, Node, Recurrence, Role
from ..ir.lengths import clocks_in
from ..ir.operations import final
from ..ir.operations.arrays import broadcast, zeros
from ..ir.operations.increments import ADVANCE, check_increment, check_jump
from ..ir.operations.integers import within
from ..ir.shapes import Shape, Size, show
from .body import LayerCall, current_body
from .clocks import Clock, level_on
from .columns import like_a_column
from .conversion import as_node, as_node_for
from .indexing import AN_INTEGER
from .lengths import shape_given
from .starts import parameter_settings
from .values import Value

#: The parts of a state, each with those that it cannot follow.
_EXCLUDED_BY = {"init": ("init",), "next": ("d", "jump", "next"), "d": ("d", "next"), "jump": ("jump", "next")}


@checks_arguments
def size() -> Size:
    """A dimension that is read from the arrays at call time. A fixed one is a plain int."""
    return current_body().declare(Role.SIZE, Size("size", integer=True, positive=True))


def _input(role: Role, shape: Shape, level: Level, index: Any = None, **options: Any) -> Value:
    body = current_body()
    bound = None if index is None else shape_given([index])[0]
    return body.declare(role, Value(INPUT(role, body.placeholder(), shape, level, bound)), **options)


@checks_arguments
def param(*shape: Any, init: Any = None, lower: Any = None, upper: Any = None) -> Value:
    """A value shared by all examples. `init` is a number, an array, or an expression of sizes, constants and draws.

    It defaults to 0 for a scalar or a vector and to Glorot uniform otherwise, moved inside the bounds.
    """
    dimensions = shape_given(shape)
    if clocks_in(*dimensions):
        raise ModelError(
            f"all examples share a parameter, so it cannot have the shape {show(dimensions)}, which is each one's own",
            "declare it for the most steps, `P = sg.param(L, D)`, and read `P[sg.time]` or `P[:sg.steps]`",
        )
    settings = parameter_settings(dimensions, init=init, lower=lower, upper=upper)
    return _input(Role.PARAM, dimensions, Level.CALL, **settings)


@checks_arguments
def data(*shape: Any, index: Any = None) -> Value:
    """One value for each example. With `index=K`, an integer in range(K)."""
    return _input(Role.DATA, shape_given(shape), Level.ROW, index)


@checks_arguments
def series(*shape: Any, index: Any = None, clock: Clock | None = None) -> Value:
    """One value for each example and step. With `index=K`, an integer in range(K)."""
    return _input(Role.SERIES, shape_given(shape), level_on(clock), index)


@checks_arguments
def output(value: Any) -> Value:
    """A value that `forward` and `vjp` return, under its name."""
    return current_body().declare(Role.OUTPUT, like_a_column(Value(as_node(value)), value))


@checks_arguments
def state(*shape: Any, index: Any = None, clock: Clock | None = None, reverse: bool = False) -> State:
    """A value carried from step to step: it enters as `h`, starting from `h.init`, and leaves as `h.next`.

    With `index=K` it holds integers in range(K). With `reverse` it runs from the example's last step to its first.
    """
    body, bound = current_body(), None if index is None else shape_given([index])[0]
    if reverse not in (True, False):
        raise ModelError(f"`reverse` is True or False, not {reverse!r}", "write `reverse=True`")
    node = STATE(Role.STATE, body.placeholder(), shape_given(shape), level_on(clock), bound)
    return body.declare(Role.STATE, State(node, bool(reverse)))


class State(Value):
    """What `sg.state` returns. Each of `.init`, `.next`, `.d` and `.jump` is set at most once, before it is read.

    `.d` is the increment in continuous time, and `.jump` is added as each step begins, before that.
    """

    parts: dict[str, Value]
    set_at: dict[str, Source]
    set_in: dict[str, tuple[LayerCall, ...]]
    is_reversed: bool
    #: The parts that a later line has read.
    read: set[str]

    def __init__(self, node: Node, is_reversed: bool = False) -> None:
        super().__init__(node)
        self.__dict__.update(parts={}, set_at={}, set_in={}, is_reversed=is_reversed, read=set())

    @property
    def final(self) -> Value:
        return Value(final(self.node))

    def __getattr__(self, name: str) -> Any:
        if name not in _EXCLUDED_BY:
            return super().__getattr__(name)
        if name not in self.parts:
            fix = f"move the line that sets `.{name}` above this one, and set all of its entries at once"
            raise ModelError(f"`.{name}` is read before it is set", fix)
        self.read.add(name)
        return self.parts[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _EXCLUDED_BY:
            raise ModelError(f"a state has no `.{name}` to set", "set `.next` or `.d`, and `.init` if it is not 0")
        is_continuous = name in ("d", "jump")
        if is_continuous and "next" in self.read and self.parts["next"].node.op is ADVANCE and name not in self.parts:
            raise ModelError(f"`.next` was read before `.{name}` was set", "move this line above the one that reads it")
        for earlier in _EXCLUDED_BY[name]:
            if earlier in self.parts and not (earlier == "next" and self.parts.keys() & {"d", "jump"}):
                current_body().refuse_second_call(self.set_in[earlier], f"a state takes only one `.{earlier}`")
                line = self.set_at[earlier].line
                raise ModelError(f"`.{earlier}` is already set, on line {line}", "keep one of the two lines")
        body, node, shape = current_body(), as_node_for(self.node.shape, value), self.node.shape
        if name == "init" and node.level.clock:
            raise ModelError("`.init` must be constant in time", "use `sg.first(…)` or `sg.mean_over_time(…)`")
        if is_continuous and (self.is_reversed or self.node.level is not Level.STEP):
            raise ModelError(
                "an SDE runs forward on the default clock, whose steps divide `duration`, so this state cannot have a "
                f"`.{name}`",
                "set its `.next`, or declare it without `reverse=` and `clock=`",
            )
        if node.level.clock not in ("", own := self.node.level.clock):
            keyword = "without `clock=`" if node.level is Level.STEP else f"with `clock={node.level.clock}`"
            raise ModelError(
                f"the state runs on the clock {own!r}, and its `.{name}` varies on {node.level.clock!r}",
                f"declare it {keyword}, or read that value through `sg.stack_over_time`, `.final` or a reduction",
            )
        if name != "init" and node.shape != shape and (name != "jump" or node.shape):
            raise ModelError(
                f"the state has the shape {show(shape)}, and its `.{name}` has {show(node.shape)}", "make them equal"
            )
        if (bound := self.node.leaf.index) is not None:
            if is_continuous or not node.dtype.is_integer:
                fix = "set its `.next`" if is_continuous else AN_INTEGER
                raise ModelError(f"the state holds integers, and its `.{name}` is a real number", fix)
            node = within(node, bound)
        parts = {name: broadcast(node, shape)}
        if is_continuous:
            (check_increment if name == "d" else check_jump)(node)
            both = {part: value.node for part, value in self.parts.items()} | parts
            jumps = [both["jump"]] if "jump" in both else []
            parts["next"] = ADVANCE.build([self.node, both.get("d") or zeros(shape), *jumps])
        for part, value in parts.items():
            self.parts[part], self.set_in[part] = Value(value), body.calls
            self.set_at[part] = current_source(f"{body.names.get(self.node, 'state')}.{part}")
            body.record(value, self.set_at[part])

    def recurrence(self, declared_at: Source) -> Recurrence:
        if "next" not in self.parts:
            name = declared_at.name
            fix = f"add a line `{name}.next = …`" + (", or call the layer that holds it" if "." in name else "")
            raise ModelError("a state needs exactly one `.next` or `.d`", fix, declared_at)
        init = self.parts["init"].node if "init" in self.parts else zeros(self.node.shape)
        return Recurrence(init, self.parts["next"].node, self.is_reversed)
