"""What hundreds of tests would each work out again, and one process can work out once.

Only successes are kept, so a test that plants a fault and is not exempt here fails for want of its error.
"""

import __future__

import dataclasses
import functools
import linecache
import re
import zlib
from collections.abc import Mapping

import numpy as np

from symgrad.codegen import cache
from symgrad.proofs import checker, verify

#: What only labels a model, and settles nothing about its numbers.
LABELS = {"name", "doc", "names", "sources", "declared_at"}
OUTCOMES, RESULTS = {}, {}
LAZY_ANNOTATIONS = __future__.annotations.compiler_flag


def content_of(part):
    """Nodes are interned, so equal graphs have equal keys, and a changed rule gives another graph."""
    if dataclasses.is_dataclass(part):
        part = {field.name: getattr(part, field.name) for field in dataclasses.fields(part) if field.name not in LABELS}
    if isinstance(part, Mapping):
        return tuple((key, content_of(value)) for key, value in part.items())
    if isinstance(part, np.ndarray):
        return content_of(part.tolist())
    if isinstance(part, list | tuple):
        return tuple(map(content_of, part))
    return frozenset(part) if isinstance(part, set) else part


def examine(*arguments, afresh=verify.examine, **options):
    if (outcome := OUTCOMES.get(key := content_of((arguments, options)))) is None:
        outcome = afresh(*arguments, **options)
    return outcome if outcome.fault else OUTCOMES.setdefault(key, outcome)


def check(claim, afresh=checker.Statement.check):
    result = RESULTS.get(claim) or afresh(claim)
    return result if result.status == "failed" else RESULTS.setdefault(claim, result)


@functools.lru_cache(maxsize=512)
def compiled_section(text):
    name = f"<section {zlib.crc32(text.encode()):08x} of a generated module>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    return compile(text, name, "exec", LAZY_ANNOTATIONS)


def run_in_sections(namespace):
    """Python takes about as long to compile a small module as symgrad to write it, and most of it is in all others."""
    line = 0
    for section in re.split(r"(?m)^(?=# [-=]{100,}$)", namespace["__source__"]):
        # Machine code is kept beside this function's file.
        if "def loaded_address" in section:
            exec(compile("\n" * line + section, namespace["__file__"], "exec", LAZY_ANNOTATIONS), namespace)
        else:
            exec(compiled_section(section), namespace)
        line += section.count("\n")


def code_of(path, source):
    return compile(f"__import__('{__name__}').run_in_sections(globals())", path, "exec")


def share(patch):
    patch.setattr(verify, "examine", examine)
    patch.setattr(checker.Statement, "check", check)
    patch.setattr(cache, "_checked_code", code_of)
