"""What hundreds of tests would each work out again, and one process can work out once.

Only successes are kept, so a test that plants a fault and is not exempt here fails for want of its error.
"""

import __future__

import dataclasses
import functools
import hashlib
import linecache
import os
import re
import sys
import zlib
from collections.abc import Callable, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import NamedTuple

import numpy as np

from symgrad.codegen import cache
from symgrad.ir import INPUT, Node, topological_order
from symgrad.ir.operations.elementwise import Elementwise
from symgrad.ir.shapes import with_lengths
from symgrad.proofs import checker, verify
from symgrad.proofs.verify import single_operations

#: What only labels a model, and settles nothing about its numbers.
LABELS = {"name", "doc", "names", "sources", "declared_at"}
OUTCOMES, RESULTS = {}, {}
LIBRARY = Path(os.environ["XDG_CACHE_HOME"], "objects of the tests")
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


class OneRule(NamedTuple):
    """Stands for the model that tests a rule alone, which is then derived only if no other has tested that."""

    subject: Node | bool
    derive: Callable

    def key(self, sizes):
        if not isinstance(self.subject, Node):
            return self.subject
        nodes = topological_order([self.subject])
        # Such a rule depends only on which axes are broadcast.
        is_by_entry = all(isinstance(node.op, Elementwise) for node in nodes if node.operands)

        def attributes(node):
            is_free = is_by_entry and node.op is INPUT
            return with_lengths(node.attributes, lambda length: length == 1 if is_free else length.xreplace(sizes))

        return tuple((node.op, attributes(node), *map(nodes.index, node.operands)) for node in nodes)


def deferred(derive):
    return lambda whole, subject: OneRule(subject, lambda: derive(whole, subject))


def examine(derived, sizes, *arguments, afresh=verify.examine, **options):
    if isinstance(derived, OneRule):
        outcome = OUTCOMES.get(key := derived.key(sizes)) or afresh(derived.derive(), sizes, *arguments, **options)
        return outcome if outcome.fault or outcome.undecided else OUTCOMES.setdefault(key, outcome)
    if (outcome := OUTCOMES.get(key := content_of((derived, sizes, arguments, options)))) is None:
        outcome = afresh(derived, sizes, *arguments, **options)
    return outcome if outcome.fault else OUTCOMES.setdefault(key, outcome)


def check(claim, afresh=checker.Statement.check):
    result = RESULTS.get(claim) or afresh(claim)
    return result if result.status == "failed" else RESULTS.setdefault(claim, result)


@functools.lru_cache(maxsize=1024)
def compiled_section(text):
    name = f"<section {zlib.crc32(text.encode()):08x} of a generated module>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    return compile(text, name, "exec", LAZY_ANNOTATIONS)


def shared_objects(namespace, texts, folders):
    """A library of machine code that forgets nothing, and that the workers share."""
    folder, processor = LIBRARY, namespace["chosen_processor"]()
    paths = {text: folder / hashlib.sha256(f"{processor}{text}".encode()).hexdigest() for text in texts}
    for text, code in namespace["on_all_processors"]([text for text in paths if not paths[text].exists()]).items():
        cache.replace_file(paths[text], code)
    return [paths[text].read_bytes() for text in texts]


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
    if "shared_objects" in namespace:
        namespace["shared_objects"] = functools.partial(shared_objects, namespace)


def code_of(path, source):
    return compile(f"__import__('{__name__}').run_in_sections(globals())", path, "exec")


def exec_module(loader, module, afresh=SourceFileLoader.exec_module):
    """A private copy of a generated module is run in sections too."""
    if module.__name__ in sys.modules or not (source := loader.get_data(loader.path)).startswith(cache.FIRST_WORDS):
        return afresh(loader, module)
    module.__source__ = source.decode()
    run_in_sections(vars(module))
    del module.__source__


def share(patch):
    for name in ("_model_of", "_recursion"):
        patch.setattr(single_operations, name, deferred(getattr(single_operations, name)))
    patch.setattr(SourceFileLoader, "exec_module", exec_module, raising=False)
    # It would read the start of every module that the tests have made, for each new one.
    patch.setattr(cache, "_prune", lambda folder: None)
    patch.setattr(verify, "examine", examine)
    patch.setattr(checker.Statement, "check", check)
    patch.setattr(cache, "_checked_code", code_of)
