"""The command line. Each command imports what it needs, so that `--help` answers at once."""

from __future__ import annotations

import argparse
import ast
import contextlib
import os
import signal
import sys
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .loading import ModelFileError, bundled_names, bundled_source, find_models, source_to_copy

_MODEL_HELP = "a bundled name, file.py or file.py:Class"


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if not value.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"expected one size for each --size, as in H=128, and got {text!r}")
    return unicodedata.normalize("NFKC", name.strip()), int(value)


def _folder(text: str) -> Path:
    if (path := Path(text)).suffix == ".py" or path.is_file():
        raise argparse.ArgumentTypeError(f"expected a folder, and got {text}: each file is named after its class")
    return path


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="symgrad", description="Turn a model's equations into a checked gradient and a fast, standalone module."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Any, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(run.__name__.lstrip("_"), help=summary, description=summary)
        added.set_defaults(run=run)
        return added

    generate = command(_generate, "derive, verify and write a module for each model")
    generate.add_argument("models", nargs="+", metavar="MODEL", help=_MODEL_HELP)
    generate.add_argument("-o", "--output", type=_folder, default="generated", metavar="DIR", help="default: generated")
    derive = command(_derive, "print the backward equations, each marked proved, tested or assumed")
    derive.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    derive.add_argument("--format", choices=("text", "latex", "markdown"), default="text")
    check = command(_check, "run the generated module against an independent evaluation of the model")
    check.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    for builds in (generate, check):
        builds.add_argument("--backend", choices=("numba", "numpy"), help="default: the model's, else numba")
        builds.add_argument("--dtype", choices=("float64", "float32"), help="default: the model's, else float64")
        builds.add_argument(
            "--products",
            choices=("full", "bfloat16"),
            help="how float32 may round factors; default: the model's, else full",
        )
        builds.add_argument(
            "--size", type=_size, action="append", default=[], metavar="H=128", help="fix a size; repeat it for each"
        )
    prove = command(_prove, "check the library of identities")
    prove.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    prove.add_argument("--show", action="store_true", help="print each proof's steps")
    prove.add_argument("--json", action="store_true", help="print one row for each claim")
    prove.add_argument("--html", type=Path, metavar="FILE", help="write one self-contained page")
    models = command(_models, "list the bundled models, or print one as a file to start from")
    models.add_argument("name", nargs="?", metavar="NAME")
    return parser


def _sizes_by_model(models: list[Any], given: list[tuple[str, int]]) -> list[dict[str, int]]:
    """Each model takes the sizes that it has. One that none has goes to all, and the first refuses it by name."""
    owned = [{size.name for size in model.__specification__.sizes} for model in models]
    return [{name: n for name, n in given if name in own or name not in set().union(*owned)} for own in owned]


def _generate(arguments: argparse.Namespace) -> int:
    from .codegen.files import module_name
    from .generation import generate

    models = find_models(*arguments.models)
    for name, count in Counter(module_name(model.__name__) for model in models).items():
        if count > 1:
            raise ValueError(f"{count} of these models would be written to {name}.py: rename one")
    for model, sizes in zip(models, _sizes_by_model(models, arguments.size), strict=True):
        print(generate(model, arguments.output, arguments.backend, arguments.dtype, sizes, arguments.products))
    return 0


def _derive(arguments: argparse.Namespace) -> int:
    from .generation import derive
    from .templates.support.interface.progress import showing_progress

    models = find_models(arguments.model)
    with showing_progress(f"deriving {arguments.model}, and proving its rules"):
        pages = [derive(model).render(arguments.format) for model in models]
    print("\n\n".join(pages))
    return 0


def _check(arguments: argparse.Namespace) -> int:
    from .checking import check

    models, passed = find_models(arguments.model), True
    for model, sizes in zip(models, _sizes_by_model(models, arguments.size), strict=True):
        print(report := check(model, arguments.backend, arguments.dtype, sizes, arguments.products))
        passed &= report.passed
    return 0 if passed else 1


def _prove(arguments: argparse.Namespace) -> int:
    from .proofs.command import run

    return run(arguments.names, arguments.show, arguments.json, arguments.html)


def _models(arguments: argparse.Namespace) -> int:
    if arguments.name:
        print(source_to_copy(arguments.name), end="")
        return 0
    for name in bundled_names():
        first = next(node for node in ast.parse(bundled_source(name)).body if isinstance(node, ast.ClassDef))
        print(f"{name:<20}{(ast.get_docstring(first) or '').splitlines()[0]}")
    return 0


def _run(arguments: argparse.Namespace) -> int:
    from .errors import ModelError
    from .proofs.verify import VerificationError

    # Derivations and proofs hold mathematical signs, which a pipe on Windows would otherwise refuse.
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        return arguments.run(arguments)
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (MemoryError, ModelError, ModelFileError, OSError, ValueError, VerificationError) as error:
        print(f"symgrad: {error}", file=sys.stderr)
        return 1


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _run(_parser().parse_args(argv))
    except KeyboardInterrupt:
        # Dying of the signal stops a shell's loop too, and does not wait for a kernel that is compiling.
        with contextlib.suppress(BrokenPipeError):
            sys.stdout.flush()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
        raise
