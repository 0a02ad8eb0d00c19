"""The namespace that a model's body runs in, and the rules on the names that it binds."""

from __future__ import annotations

import dataclasses
import itertools
import keyword
import unicodedata
from typing import Any

from ..errors import BodyNamespace, ModelError, Source, class_body, current_source, frames, running_body
from ..ir import Node, Role
from ..ir.shapes import Size
from . import source as text
from .pending import is_a_term
from .values import Value, as_value, holds_stand_ins

#: What the functions of a generated module take besides the inputs.
_OPTIONS = (
    *("params", "lengths", "state", "wrt", "per_example", "steps", "duration"),
    *("samples", "seed", "noise", "stderr", "threads"),
)
_RESERVED = {
    Role.DATA: _OPTIONS,
    Role.SERIES: _OPTIONS,
    Role.PARAM: ("lengths",),
    Role.SIZE: ("seed",),
    Role.STATE: ("time",),
}


class Holder:
    """Marks a layer, through whose attributes a path may lead."""


@dataclasses.dataclass(eq=False)
class LayerCall:
    layer: Holder
    source: Source


@dataclasses.dataclass(eq=False)
class Declaration:
    """`role` is the function that made it, `thing` what that returned, and `maker` the layer whose method was running.

    It has a name once Python binds it, or else from its path when the class statement ends. With a `stem` it needs
    neither, and is then numbered: "lag_1", or "blocks.0.lag_1" if a layer made it.
    """

    role: Role
    source: Source
    thing: Any = None
    name: str = ""
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    maker: Holder | None = None
    stem: str = ""
    #: The calls of layers within which it was made, the outermost first.
    calls: tuple[LayerCall, ...] = ()


class Body(BodyNamespace):
    """The namespace of a model's class body. It records each assignment as one equation, with its file and line."""

    def __init__(self) -> None:
        super().__init__()
        self.declarations: list[Declaration] = []
        self.names: dict[Node, str] = {}
        self.sources: dict[Node, Source] = {}
        #: For each node that the body has made, the longest chain of operations that ends in it.
        self.depths: dict[Node, int] = {}
        self.assigned_at: dict[str, Source] = {}
        self.declared: dict[str, Declaration] = {}
        #: Each layer, by its identity, with the layer that made it.
        self.layers: dict[int, tuple[Holder, Holder | None]] = {}
        #: The calls of layers that are running, the outermost first.
        self.calls: tuple[LayerCall, ...] = ()
        #: The values that are named after a layer's attribute, which gets its path when the class statement ends.
        self.attributes: dict[Node, tuple[Holder, str]] = {}
        #: The clocks that have been used, by name.
        self.clocks: dict[str, Any] = {}
        #: For each value that `sg.lag` has delayed, what it is so many steps later.
        self.lags: dict[Node, dict[Any, Node]] = {}
        #: The names that a `for` loop bound last. What they hold is named by another path, if it has one.
        self.loop_variables: set[str] = set()
        self._bound_in_loops: set[tuple[str, int | None]] = set()
        self._unbound: dict[int, Declaration] = {}
        self._hidden: set[str] = set()
        self.targets = {}

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(as_python_reads(name))

    def __setitem__(self, name: str, thing: Any) -> None:
        key = as_python_reads(name)
        if key == "__module__":
            self._read_statement()
        elif key in self._hidden:
            raise _hidden_name(current_source(name))
        if earlier := self.declared.get(key):
            if thing is not self[key]:
                fix = f"write `{name}.next = …`" if earlier.role is Role.STATE else "give this value a name of its own"
                raise ModelError(f"`{name}` is already the {earlier.role} of line {earlier.source.line}", fix)
        elif isinstance(thing, Size):
            name = key  # Python will read it in the module's formulas.
        elif key in ("loss", "penalty") and id(thing) in self._unbound and self._unbound[id(thing)].stem:
            # What needs no name, such as a draw, may be the whole loss, and does not take that name.
            thing = Value(thing.node)
        self.assigned_at[name] = source = current_source(name)
        is_looped = (key, source.line) in self._bound_in_loops
        (self.loop_variables.add if is_looped else self.loop_variables.discard)(key)
        if not is_looped and (declaration := self._unbound.pop(id(thing), None)):
            declaration.name, declaration.source = name, source
            self.declared[key] = declaration
            if isinstance(thing, Size):
                thing.label = name
        if isinstance(thing := as_named(thing), Value):
            self.record(thing.node, source)
            if not is_looped and thing.node in self.attributes:
                del self.attributes[thing.node]
                self.rename(thing.node, name)
        super().__setitem__(key, thing)

    def _read_statement(self) -> None:
        """Refuses a comprehension or function that names a line of the model, which Python would look up elsewhere."""
        frame = self.enter()
        self._bound_in_loops = text.bound_in_loops(frame.f_code)
        if statement := text.class_statement(frame):
            self.targets = text.targets(statement)
            for read in text.hidden_reads(statement):
                raise _hidden_name(Source(frame.f_code.co_filename, read.lineno, read.id))
        else:
            # With no text to read, only a name that Python would find outside, and so use in silence, is refused.
            outside = {*frame.f_globals, *frame.f_builtins, *frame.f_code.co_freevars}
            self._hidden = text.names_in_inner_scopes(frame.f_code) & outside

    def record(self, node: Node, source: Source) -> None:
        self.names.setdefault(node, source.name)
        self.sources.setdefault(node, source)

    def record_attribute(self, node: Node, layer: Holder, attribute: str) -> None:
        if node not in self.names and node.operands:
            self.attributes[node] = layer, attribute
            self.names[node], self.sources[node] = f"{type(layer).__name__}.{attribute}", current_source()

    def rename(self, node: Node, name: str) -> None:
        self.names[node], self.sources[node] = name, self.sources[node]._replace(name=name)

    def declare(self, role: Role, thing: Any, stem: str = "", **options: Any) -> Any:
        declaration = Declaration(role, current_source(), thing, "", options, running_layer(), stem, self.calls)
        self.declarations.append(declaration)
        self._unbound[id(thing)] = declaration
        return thing

    def refuse_second_call(self, earlier: tuple[LayerCall, ...], reason: str) -> None:
        """For what is done a second time, and was first done within these calls: if a layer repeats it, says so."""
        for call, first in itertools.product(self.calls, earlier):
            if call.layer is first.layer and first not in self.calls:
                name = type(call.layer).__name__
                raise ModelError(
                    f"this `{name}` was already called, on line {first.source.line}, and {reason}",
                    f"make another `{name}` for this call; to tie weights, declare them once and pass them to both",
                    call.source,
                )

    @property
    def has_dropout(self) -> bool:
        return any(declaration.role is Role.MASK for declaration in self.declarations)

    def placeholder(self) -> str:
        """What the next declaration's leaf is called until the class statement ends."""
        return f"#{len(self.declarations)} of {id(self)}"


def current_body() -> Body:
    if (body := running_body()) is None:
        raise ModelError(
            "this belongs in a model",
            "move it into the body of a class that derives from `sg.Model`, or a method of a layer that is made there",
        )
    return body


def running_layer() -> Holder | None:
    """The innermost layer, since the class body, that has a method running."""
    body = class_body()
    calls = (frame for frame in itertools.takewhile(lambda frame: frame is not body, frames()))
    firsts = (frame.f_locals.get(frame.f_code.co_varnames[0]) for frame in calls if frame.f_code.co_argcount)
    return next((first for first in firsts if isinstance(first, Holder)), None)


def as_named(thing: Any) -> Any:
    """What a name holds once it is bound to this: a SymPy expression of model values becomes a model value."""
    is_a_value = isinstance(thing, Value) or (holds_stand_ins(thing) and not thing.is_Matrix and not is_a_term(thing))
    return as_value(thing) if is_a_value else thing


def as_python_reads(name: str) -> str:
    """Python normalises the names in a program, such as a micro sign to a Greek mu, but not those in strings."""
    return unicodedata.normalize("NFKC", name)


def _hidden_name(source: Source) -> ModelError:
    return ModelError(
        f"Python hides a class's names from the comprehensions and functions in it, so `{source.name}` is not the "
        "model's there",
        "use a `for` loop, or pass the value to the function as an argument",
        source,
    )


def unbound(declaration: Declaration) -> ModelError:
    if declaration.maker is not None:
        layer = type(declaration.maker).__name__
        return ModelError(
            f"no path reaches this `sg.{declaration.role}` of a `{layer}` from the class body, so it has no name",
            f"bind the layer, `name = {layer}(…)`, and keep what it declares in its attributes or their lists",
            declaration.source,
        )
    return ModelError(
        f"this `sg.{declaration.role}` is not bound directly to a name, and no path reaches it from the class body",
        f"give it a line of its own, `name = sg.{declaration.role}(…)`, or keep it in a list, a dict or an attribute "
        "of an `sg.Layer`, and give that a name",
        declaration.source,
    )


def check_declarations(body: Body) -> None:
    for declaration in body.declarations:
        role, name, kind = declaration.role, declaration.name, declaration.stem or declaration.role
        if not name:
            raise unbound(declaration)
        if role is Role.SIZE and "." in name:
            raise ModelError(
                "a size is a keyword of the module's `init` and a variable in its formulas, so a path cannot name it",
                "declare it on a line of the class body, `D = sg.size()`, and pass it to the layer",
                declaration.source,
            )
        # Only `vars()` and a dict's keys can make these. A colon parts a key's role from its name.
        if ":" in name or (role is Role.SIZE and (keyword.iskeyword(name) or not name.isidentifier())):
            raise ModelError(f"no `sg.{kind}` can be called {name!r}", "choose a Python name", declaration.source)
        is_taken = name == "training" and role in (Role.DATA, Role.SERIES) and body.has_dropout
        if is_taken or as_python_reads(name) in ("loss", "penalty", *_RESERVED.get(role, ())):
            raise ModelError(
                f"`{name}` has a meaning of its own in the generated module, so no `sg.{kind}` can be called that",
                "choose another name",
                declaration.source,
            )
