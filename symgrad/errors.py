"""The error that every mistake in a model raises, and the search for the line to blame."""

from __future__ import annotations

import functools
import inspect
import linecache
import os
import re
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar, cast

_LIBRARIES = ("symgrad.", "sympy.", "numpy.", "scipy.", "functools", "contextlib")
#: How the symbol for the length of a stack begins. Its clock's name follows.
OWN_STEPS = "__steps_on_"
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Source(NamedTuple):
    """Where the user wrote something, and the name that the line defines."""

    file: str
    line: int
    name: str


def as_written(text: object) -> str:
    """With the length of each stack as a model spells it."""
    return re.sub(rf"{OWN_STEPS}(\w+)", lambda found: f"{'sg' if found[1] == 'time' else found[1]}.steps", str(text))


class ModelError(Exception):
    """A mistake in a model: the rule that it breaks, the fix, and where it is (by default, the line now running)."""

    def __init__(self, rule: str, fix: str, source: Source | None = None) -> None:
        rule, fix = as_written(rule), as_written(fix)
        super().__init__(rule, fix, source := source or current_source())
        self.rule, self.fix, self.source = rule, fix, source

    def __str__(self) -> str:
        return self._text(self.source.file)

    def for_a_module(self) -> str:
        """The message with no folders, which would make a module's text depend on where it was generated."""
        return self._text(os.path.basename(self.source.file))

    def _text(self, shown: str) -> str:
        file, line, name = self.source
        text = linecache.getline(file, line).strip()
        parts = [f"{shown}, line {line}" + (f", in `{name}`" if name else "") + f": {self.rule}"]
        return "\n".join(parts + ([f"    {text}"] if text else []) + [f"Fix: {self.fix}"])


class UnknownAttribute(ModelError, AttributeError):
    """Also an AttributeError, because SymPy and NumPy probe their operands with `hasattr`."""

    def __init__(self, rule: str, fix: str, source: Source | None = None) -> None:
        super().__init__(rule, fix, source)
        self.name = ""  # Or Python adds a guess of its own, such as `shape` for `reshape`.


class WrongType(ModelError, TypeError):
    """Also a TypeError, because Python, SymPy and NumPy probe their operands with `len` and `float`."""


def checks_arguments(function: _Function) -> _Function:
    """Makes a call that does not fit the signature a `ModelError`, whose fix is that signature."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            parts = [part.replace(annotation=part.empty) for part in signature.parameters.values()]
            usage = inspect.Signature([part for part in parts if part.name != "unnamed"])
            fix = f"call it as `sg.{function.__name__}{usage}`. {(function.__doc__ or '').partition(chr(10))[0]}"
            raise WrongType(f"`sg.{function.__name__}`: {error}", fix.rstrip(". ")) from None
        return function(*arguments, **keywords)

    return cast(_Function, checked)


class BodyNamespace(dict[str, object]):
    """Marks the frame that runs a model's class body. `targets` has the name that each of its lines assigns."""

    targets: dict[int, str]
    code: CodeType

    def enter(self) -> FrameType:
        """Finds the frame, while its locals are this namespace. From Python 3.12 on, a comprehension has others."""
        bodies = (frame for frame in frames() if not frame.f_code.co_flags & inspect.CO_OPTIMIZED)
        frame = next(frame for frame in bodies if frame.f_locals is self)
        _NAMESPACES[id(frame)], self.code = self, frame.f_code
        return frame


#: By the identity of the frame, which another may take once it has ended.
_NAMESPACES: weakref.WeakValueDictionary[int, BodyNamespace] = weakref.WeakValueDictionary()


def frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back


def class_body() -> FrameType | None:
    """The innermost model body that is running."""
    bodies = (frame for frame in frames() if not frame.f_code.co_flags & inspect.CO_OPTIMIZED)
    return next((frame for frame in bodies if getattr(_NAMESPACES.get(id(frame)), "code", None) is frame.f_code), None)


def running_body() -> Any:
    """The namespace of that body, or None."""
    return _NAMESPACES[id(frame)] if (frame := class_body()) else None


def is_the_users(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__") or ""
    return module.startswith("symgrad.models.") or not (module.startswith(_LIBRARIES) or module == "copy")


def current_source(name: str | None = None) -> Source:
    """The user's line that is running: in a helper function if the model called one."""
    frame = next(filter(is_the_users, frames()))
    if name is None:
        name = _NAMESPACES[id(body)].targets.get(body.f_lineno, "") if (body := class_body()) else ""
    return Source(frame.f_code.co_filename, frame.f_lineno, name)
