"""Refuses code that would take an unnamed array for one number.

`sympy.tanh(v)` is an ordinary SymPy expression until it is named or meets a model value. NumPy asks it nothing, so
`np.sum` gives it back as it is, and no object of ours hears of that. Python's profile hook does, in helper functions
too. The hook is set only while a model's body runs, and it changes no value.
"""

from __future__ import annotations

import inspect
import sys
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import numpy as np
import sympy

from . import bytecode
from .errors import BodyNamespace, ModelError, is_the_users, module_of, users_frame
from .spellings import FIXES
from .values import Value, check_entries, hidden_rank, met_an_array

_ARRAY_LIBRARIES = ("numpy", "scipy", "sympy.matrices", "sympy.tensor")
_TRANSPOSES = ("_eval_transpose", "_eval_adjoint")


class _Result(NamedTuple):
    """What a call gave back to the user's code, and to which instruction."""

    frame: FrameType
    offset: int
    thing: Any


class Watch:
    """Starts when it is made. Debuggers and coverage use another hook, and a profiler gets this one back."""

    def __init__(self, body: BodyNamespace) -> None:
        self._body = body
        self._last: _Result | None = None
        self._profiler: Any = sys.getprofile()
        self._pass_on: Any = self._profiler if callable(self._profiler) else None
        sys.setprofile(self._see)

    def stop(self) -> None:
        self._last = None
        if self._profiler is self._pass_on:
            sys.setprofile(self._profiler)
        else:
            self._profiler.enable()  # cProfile's hook is not a Python function

    def _see(self, frame: FrameType, event: str, thing: Any) -> None:
        if self._pass_on:
            self._pass_on(frame, event, thing)
        # This runs for every call in SymPy and symgrad too, so it calls no Python function for those.
        caller = frame.f_back if event in ("call", "return") else frame
        if event == "return" and not frame.f_code.co_flags & inspect.CO_OPTIMIZED and frame.f_locals is self._body:
            if bytecode.has_failed(frame):
                self.stop()
        elif caller and is_the_users(caller.f_globals.get("__name__", "")):
            if event == "call":
                self._check_call(frame, caller)
            elif event == "return":
                self._last = _Result(caller, caller.f_lasti, thing)
                check_entries(thing)
            elif event == "c_call" and _is_numpys(thing) and hidden_rank(self._operands(frame)):
                _refuse(thing.__name__)
            elif event == "c_exception" and thing in (sum, max, min):
                expressions = [operand for operand in self._operands(frame) if isinstance(operand, sympy.Basic)]
                if hidden_rank(expressions):
                    _refuse(thing.__name__)
        elif event == "call" and frame.f_code.co_name in _TRANSPOSES and hidden_rank(_arguments(frame)) == 2:
            raise ModelError("`sympy.transpose` takes a model's matrix for one number", "name it, and write `.T`")

    def _check_call(self, frame: FrameType, caller: FrameType) -> None:
        module, name = module_of(frame), frame.f_code.co_name
        if module.startswith(_ARRAY_LIBRARIES):
            # The function that follows a dispatcher has the name that the user wrote.
            if name != "isscalar" and not name.endswith("_dispatcher") and hidden_rank(_arguments(frame)):
                _refuse(getattr(_arguments(frame)[0], "__name__", name) if name == "__new__" else name.strip("_"))
        elif frame.f_code is sympy.Max.__new__.__code__:
            check_choice(frame.f_locals["cls"].__name__, frame.f_locals["args"])
        elif module.startswith("sympy.") and self._is_broadcast(caller):
            met_an_array()

    def _is_broadcast(self, frame: FrameType) -> bool:
        """Whether NumPy, in C, is applying one operator to an unnamed array again: once for each entry of its own."""
        last = self._last
        if not last or last.frame is not frame or last.offset != frame.f_lasti or not hidden_rank(last.thing):
            return False
        read = bytecode.variables_read(frame)
        is_ufunc = bool(read) and (read[0] is np or isinstance(read[0], np.ufunc))
        is_operator = is_ufunc or bytecode.running(frame)[-1].opname == "BINARY_OP"
        return is_operator and not (bytecode.is_in_a_loop(frame) and hidden_rank(read))

    def _operands(self, frame: FrameType) -> list[Any]:
        """The hook is not told what a C function is given. It is the last result in the call, or else a variable."""
        last = self._last
        if last and last.frame is frame and bytecode.running(frame)[0].offset <= last.offset < frame.f_lasti:
            return [last.thing]
        return bytecode.variables_read(frame)


def check_choice(name: str, operands: tuple[Any, ...]) -> None:
    """`Max(v)` is a slip for `sg.max(v)`, whereas `Max(*parts)` may well be given one part."""
    rank = len(operands) == 1 and (operands[0].node.rank if isinstance(operands[0], Value) else hidden_rank(operands))
    if rank and bytecode.running(users_frame())[-1].opname != "CALL_FUNCTION_EX":
        rule = f"`{name}` compares its arguments entry by entry, and would give this one back as it is"
        raise ModelError(rule, FIXES[name.lower()])


def _arguments(frame: FrameType) -> list[Any]:
    names, starred, keywords, values = inspect.getargvalues(frame)
    # The instance that `__init__` is given has nothing to read yet.
    given = [values.get(name) for name in [*names[frame.f_code.co_name == "__init__" :], starred or ""]]
    return [*given, *values.get(keywords or "", {}).values()]


def _is_numpys(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    return isinstance(owner, np.ndarray | np.ufunc) or str(function.__module__).startswith("numpy")


def _refuse(name: str) -> NoReturn:
    rule = f"`{name}` would take a SymPy function of a vector or matrix for one number"
    raise ModelError(rule, FIXES.get(name, "write it with `sg`, whose operations docs/language.md lists"))
