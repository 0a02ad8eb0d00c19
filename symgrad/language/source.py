"""What the text of a class statement tells that running it does not."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType, FrameType

_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_FUNCTIONS = ast.Lambda | ast.FunctionDef


def class_statement(frame: FrameType) -> ast.ClassDef | None:
    """The statement whose body is running. Python keeps no text of what `exec` is given."""
    code = frame.f_code
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, frame.f_globals))
    return _class_statements(text).get((code.co_name, code.co_firstlineno))


@functools.lru_cache(maxsize=4)
def _class_statements(text: str) -> dict[tuple[str, int], ast.ClassDef]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python has given them once already.
            tree = ast.parse(text)
    except SyntaxError:  # The file was edited after it was loaded, or is a notebook's.
        return {}
    classes = (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    return {(node.name, min([node.lineno, *(line.lineno for line in node.decorator_list)])): node for node in classes}


def targets(statement: ast.ClassDef) -> dict[int, str]:
    """For each line of an assignment, its first target, which Python does not tell until the value is ready."""
    found: dict[int, str] = {}
    for node in _in_scope(statement.body):
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
            target: ast.expr = node.targets[0] if isinstance(node, ast.Assign) else node.target
            while isinstance(target, ast.Tuple | ast.List) and target.elts:
                target = target.elts[0]
            for line in range(node.lineno, (node.end_lineno or node.lineno) + 1):
                found[line] = "" if line in found else ast.unparse(target)
    return found


def bound_in_loops(body: CodeType) -> set[tuple[str, int | None]]:
    """The names that its `for` loops assign, each with the line."""
    instructions = list(dis.get_instructions(body))
    loops = [range(each.offset, each.argval) for each in instructions if each.opname == "FOR_ITER"]
    stores = (each for each in instructions if each.opname == "STORE_NAME" and any(each.offset in x for x in loops))
    return {(store.argval, store.positions.lineno) for store in stores if store.positions}


def hidden_reads(statement: ast.ClassDef) -> Iterator[ast.Name]:
    """Where a comprehension or function in the class reads a name that the class binds, and so gets another."""
    nodes = list(_in_scope(statement.body))
    own = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return (read for node in nodes for read in _free_reads(node) if read.id in own)


def names_in_inner_scopes(body: CodeType) -> set[str]:
    """All that its comprehensions and functions may read from outside, and more: the names of attributes, for one."""
    # From Python 3.12 on, a comprehension is part of the body's own code, and its variables are the only locals there.
    return _names_below(body) | ({*body.co_names, *body.co_freevars} if body.co_varnames else set())


def _names_below(code: CodeType) -> set[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    outside = {name for scope in inner for name in (*scope.co_names, *scope.co_freevars)}
    return outside.union(*(_names_below(scope) - set(scope.co_cellvars) for scope in inner))


def _parts(node: ast.AST) -> tuple[list[ast.AST], list[ast.AST]]:
    """Those that are evaluated where `node` stands, and those that are in a scope of its own."""
    if isinstance(node, _COMPREHENSIONS):
        first = node.generators[0]
        return [first.iter], [first.target, *first.ifs, *(p for p in ast.iter_child_nodes(node) if p is not first)]
    if isinstance(node, _FUNCTIONS):
        defaults = [default for default in (*node.args.defaults, *node.args.kw_defaults) if default]
        parameters = [part for part in ast.iter_child_nodes(node.args) if isinstance(part, ast.arg)]
        return [*defaults], [*parameters, *(node.body if isinstance(node.body, list) else [node.body])]
    return ([], []) if isinstance(node, ast.ClassDef) else (list(ast.iter_child_nodes(node)), [])


def _in_scope(roots: list[ast.AST] | list[ast.stmt]) -> Iterator[ast.AST]:
    nodes: list[ast.AST] = [*roots]
    for node in nodes:
        yield node
        nodes += _parts(node)[0]


def _free_reads(node: ast.AST) -> list[ast.Name]:
    nodes = list(_in_scope(_parts(node)[1]))
    names = [part for part in nodes if isinstance(part, ast.Name)]
    bound = {name.id for name in names if not isinstance(name.ctx, ast.Load)}
    bound |= {part.arg for part in nodes if isinstance(part, ast.arg)}
    bound |= {part.name for part in nodes if isinstance(part, ast.FunctionDef)}
    bound |= {part.asname or part.name for part in nodes if isinstance(part, ast.alias)}
    reads = [*names, *(read for part in nodes for read in _free_reads(part))]
    return [read for read in reads if read.id not in bound]
