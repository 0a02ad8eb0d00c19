"""The namespace that a model's body runs in, and the rules on the names that it binds."""

from __future__ import annotations

import dataclasses
import keyword
import unicodedata
from typing import Any

from ..errors import BodyNamespace, ModelError, Source, class_body, current_source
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


@dataclasses.dataclass(eq=False)
class Declaration:
    """`role` is the function that made it, and `thing` what that returned. It has a name once Python binds it."""

    role: Role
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
        #: For each node that the body has made, the longest chain of operations that ends in it.
        self.depths: dict[Node, int] = {}
        self.assigned_at: dict[str, Source] = {}
        #: The placeholders of the draws that an `init=` reads. These need no name.
        self.drawn_for_starts: set[str] = set()
        self._unbound: dict[int, Declaration] = {}
        self._declared: dict[str, Declaration] = {}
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
        if earlier := self._declared.get(key):
            if thing is not self[key]:
                fix = f"write `{name}.next = …`" if earlier.role is Role.STATE else "give this value a name of its own"
                raise ModelError(f"`{name}` is already the {earlier.role} of line {earlier.source.line}", fix)
        elif isinstance(thing, Size):
            name = key  # Python will read it in the module's formulas.
        self.assigned_at[name] = source = current_source(name)
        if declaration := self._unbound.pop(id(thing), None):
            declaration.name, declaration.source = name, source
            self._declared[key] = declaration
            if isinstance(thing, Size):
                thing.label = name
        if isinstance(thing, Value) or (holds_stand_ins(thing) and not thing.is_Matrix and not is_a_term(thing)):
            thing = as_value(thing)
            self.record(thing.node, source)
        super().__setitem__(key, thing)

    def _read_statement(self) -> None:
        """Refuses a comprehension or function that names a line of the model, which Python would look up elsewhere."""
        frame = class_body()
        assert frame is not None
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

    def declare(self, role: Role, thing: Any, **options: Any) -> Any:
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
    return ModelError(
        f"this `sg.{declaration.role}` is not bound directly to a name",
        f"give it a line of its own, `name = sg.{declaration.role}(…)`, and use that name",
        declaration.source,
    )


def check_declarations(body: Body) -> None:
    for declaration in body.declarations:
        role, name = declaration.role, declaration.name
        if not name and not (role is Role.NORMAL and declaration.thing.node.leaf.name in body.drawn_for_starts):
            raise unbound(declaration)
        # Only `vars()` can bind these. A colon parts a key's role from its name.
        if ":" in name or (role is Role.SIZE and (keyword.iskeyword(name) or not name.isidentifier())):
            raise ModelError(f"no `sg.{role}` can be called {name!r}", "choose a Python name", declaration.source)
        if as_python_reads(name) in ("loss", "penalty", *_RESERVED.get(role, ())):
            raise ModelError(
                f"`{name}` has a meaning of its own in the generated module, so no `sg.{role}` can be called that",
                "choose another name",
                declaration.source,
            )
