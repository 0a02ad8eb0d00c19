"""Finds the models that a command line names: a bundled name, `file.py` or `file.py:Class`."""

from __future__ import annotations

import ast
import importlib
import pkgutil
import runpy
import sys
import traceback
from importlib import resources
from pathlib import Path
from typing import Any


class ModelFileError(Exception):
    """A model file that cannot be found, or whose own Python fails."""


def bundled_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules([str(resources.files("symgrad.models"))])]


def bundled_source(name: str) -> str:
    if name not in bundled_names():
        raise ModelFileError(f"no bundled model is called {name!r}; there are: {', '.join(bundled_names())}")
    return resources.files("symgrad.models").joinpath(f"{name}.py").read_text(encoding="utf-8")


def source_to_copy(name: str) -> str:
    """A bundled model's text with that of the layers it uses, so that every equation is there to change."""
    text, layers = bundled_source(name), resources.files("symgrad").joinpath("layers.py").read_text(encoding="utf-8")
    classes = [node for node in ast.parse(layers).body if isinstance(node, ast.ClassDef)]
    used = {node.name: str(ast.get_source_segment(layers, node)) for node in classes if f".layers.{node.name}(" in text}
    for layer, own in used.items():
        own = own.replace(f"class {layer}(", f"class {layer}Layer(", 1)
        text = text.replace(f"sg.layers.{layer}(", f"{layer}Layer(").replace("\nclass ", f"\n{own}\n\n\nclass ", 1)
    return f"from typing import Any\n\n{text}" if used else text


def find_models(*references: str) -> list[Any]:
    """For each reference the class named, or else all that the file itself defines. A file runs once."""
    files: dict[Path, dict[str, Any]] = {}
    return list(dict.fromkeys(model for reference in references for model in _models_of(reference, files)))


def _models_of(reference: str, files: dict[Path, dict[str, Any]]) -> list[Any]:
    from .language.body import as_python_reads
    from .language.model import Model, ModelType

    file, colon, wanted = reference.rpartition(":")
    if not (colon and wanted.isidentifier()):
        file, wanted = reference, ""
    wanted = as_python_reads(wanted)
    if file in bundled_names():
        namespace = vars(importlib.import_module(f"symgrad.models.{file}"))
    elif Path(file).is_file():
        namespace = files[Path(file).resolve()] = files.get(Path(file).resolve()) or _run(Path(file))
    else:
        raise ModelFileError(f"{file} is neither a file nor a bundled model ({', '.join(bundled_names())})")
    models = {name: thing for name, thing in namespace.items() if isinstance(thing, ModelType) and thing is not Model}
    if wanted and wanted not in models:
        raise ModelFileError(f"{file} has no model called {wanted}; it has: {', '.join(models) or 'none'}")
    own = [model for model in models.values() if model.__module__ == namespace["__name__"]]
    if not (wanted or own):
        raise ModelFileError(f"{file} defines no class that derives from sg.Model")
    return [models[wanted]] if wanted else own


def _run(path: Path) -> dict[str, Any]:
    """Runs the file from its source, never from bytecode, with its own folder on the path as for a script."""
    from .errors import ModelError

    sys.path.insert(0, folder := str(path.resolve().parent))
    try:
        return runpy.run_path(str(path), run_name="symgrad_model_file")
    except ModelError:
        raise
    except Exception as error:
        lines = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1].lineno}" if lines else str(path)
        shown = f"\n    {lines[-1].line}" if lines else ""
        raise ModelFileError(f"{place}: {type(error).__name__}: {error}{shown}{_advice(error)}") from error
    finally:
        sys.path.remove(folder)


#: Python, SymPy and NumPy raise errors with these words on an expression in sizes, which is no model value.
_ADVICE = {
    **dict.fromkeys(
        ("Cannot convert expression to float", "loop of ufunc"),
        "`math` and NumPy cannot take a SymPy expression; use the function of the same name from `sg`",
    ),
    "for ^": "write `**` for a power",
}


def _advice(error: Exception) -> str:
    return next((f"\nFix: {fix}" for sign, fix in _ADVICE.items() if sign in str(error)), "")
