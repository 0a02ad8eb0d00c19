"""The namespace that a model's body runs in, and the rules on the names that it binds."""

from __future__ import annotations

import dataclasses
from types import CodeType
from typing import Any

from .bytecode import instructions
from .errors import BodyNamespace, ModelError, Source, class_body, current_source
from .graph import Node
from .shapes import Size
from .values import as_value, check_entries, holds_model_values
from .watch import Watch

#: What the functions of a generated module take besides the inputs.
_OPTIONS = (
    *("params", "lengths", "state", "wrt", "per_example", "steps", "duration"),
    *("samples", "seed", "noise", "stderr", "threads"),
)
_RESERVED = {"data": _OPTIONS, "series": _OPTIONS, "size": ("seed",), "state": ("time",)}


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

    watch: Watch

    def __init__(self) -> None:
        super().__init__()
        self.declarations: list[Declaration] = []
        self.names: dict[Node, str] = {}
        self.sources: dict[Node, Source] = {}
        self.assigned_at: dict[str, Source] = {}
        self._unbound: dict[int, Declaration] = {}
        self._declared: dict[str, Declaration] = {}

    def __setitem__(self, name: str, thing: Any) -> None:
        if name == "__module__":
            _check_scopes()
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
        check_entries(thing)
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


def _check_scopes() -> None:
    """Refuse a comprehension or function that names a line of the model, which Python would look up elsewhere."""
    frame = class_body()
    assert frame is not None
    own = {step.argval for step in instructions(frame.f_code) if step.opname == "STORE_NAME"}

    def search(code: CodeType, outside: set[str]) -> None:
        for step in instructions(code):
            is_outer = step.opname == "LOAD_GLOBAL" or (step.opname == "LOAD_DEREF" and step.argval in outside)
            if is_outer and step.argval in own:
                line = (step.positions and step.positions.lineno) or code.co_firstlineno
                raise ModelError(
                    f"Python hides a class's names from the comprehensions and functions in it, so `{step.argval}` "
                    "is not the model's here",
                    "use a `for` loop, or pass the value to the function as an argument",
                    Source(code.co_filename, line, step.argval),
                )
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                search(inner, outside & set(inner.co_freevars))

    search(frame.f_code, set(frame.f_code.co_freevars))


def check_declarations(body: Body) -> None:
    for declaration in body.declarations:
        role, name = declaration.role, declaration.name
        if not name:
            raise ModelError(
                f"this `sg.{role}` is not bound directly to a name",
                f"give it a line of its own, `name = sg.{role}(…)`, and use that name",
                declaration.source,
            )
        if name in ("loss", "penalty", *_RESERVED.get(role, ())):
            raise ModelError(
                f"`{name}` has a meaning of its own in the generated module, so no `sg.{role}` can be called that",
                "choose another name",
                declaration.source,
            )
