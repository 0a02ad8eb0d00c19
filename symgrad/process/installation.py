"""Tells one state of the installed code from another."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from types import FunctionType

#: The libraries that derive, verify or print a module.
_LIBRARIES = ("sympy", "mpmath", "gmpy2", "numpy", "scipy", "jinja2", "markupsafe")
_COMPILER = tuple(f"symgrad.{part}" for part in ("ir", "language", "calculus", "proofs", "codegen", "pipeline"))
#: Where the compiler's functions come from, unless a program has put others in their place.
_MAKERS = {"symgrad", *_LIBRARIES, *sys.stdlib_module_names} - {"unittest"}
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

_Stamp = tuple[str, int, int, int]


def _stamp(path: str) -> _Stamp:
    """Any write changes the last of these, which no program can set."""
    status = os.stat(path)
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _files(folder: str) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith((".py", ".pyi", ".j2")) and not entry.name.startswith("."):
                yield entry.path
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _files(entry.path)


def _own_stamps() -> list[_Stamp]:
    """Empty if they cannot be read, as in a zip file."""
    # In a checkout the templates lie beside the package.
    inside, beside = (os.path.join(folder, "templates") for folder in (_PACKAGE, os.path.dirname(_PACKAGE)))
    try:
        return sorted(map(_stamp, [*_files(_PACKAGE), *(() if os.path.isdir(inside) else _files(beside))]))
    except OSError:
        return []


def _library_stamps() -> list[_Stamp | None]:
    """Each is found without being imported. To install another version writes its first file."""
    origins = (spec and spec.origin for spec in map(importlib.util.find_spec, _LIBRARIES))
    return [_stamp(origin) if origin and os.path.exists(origin) else None for origin in origins]


#: `import symgrad` takes these before any of the compiler is loaded.
_AT_IMPORT = _own_stamps(), _library_stamps()


def _is_patched() -> bool:
    """Whether one of the compiler's modules, classes or operations holds a function from elsewhere, or a mock."""
    owners: list[object] = [module for name, module in sys.modules.copy().items() if name.startswith(_COMPILER)]
    seen = set(map(id, owners))
    for owner in owners:
        for part in list(getattr(owner, "__dict__", {}).values()):
            if type(part) is FunctionType:
                # `lambdify` gives a function no module.
                if part.__globals__.get("__name__", "sympy").partition(".")[0] not in _MAKERS:
                    return True
            elif (home := str((part if isinstance(part, type) else type(part)).__module__)) == "unittest.mock":
                return True
            elif home.startswith(_COMPILER) and id(part) not in seen:
                seen.add(id(part))
                owners.append(part)
    return False


def code_digest() -> str | None:
    """A hash of symgrad's code, its libraries and Python.

    It is None once the files have changed under this process, which may then be running a mixture of old and new,
    and while the compiler is patched.
    """
    own, libraries = _AT_IMPORT
    if not own or (_own_stamps(), _library_stamps()) != _AT_IMPORT or _is_patched():
        return None
    versions = [getattr(sys.modules.get(name), "__version__", None) for name in ("sympy", "numpy")]
    return hashlib.sha256(repr((own, libraries, versions, sys.version, sys.flags.optimize)).encode()).hexdigest()
