"""`Model`: the class statement that turns a body of equations into a specification."""

from __future__ import annotations

import inspect
from typing import Any, ClassVar, NoReturn

from ..errors import ModelError, current_source
from ..ir import Equations, Role, Specification
from ..ir.operations import WIENER, final, is_continuous
from ..ir.operations.delays import LAG
from ..ir.operations.integrals import has_flow
from ..ir.operations.mesh import ODE_SCHEMES
from ..ir.shapes import size_symbol
from . import functions, rules  # noqa: F401  Importing `functions` makes SymPy hand model values over.
from .body import Body, check_declarations
from .conversion import as_node_for
from .paths import name_by_paths
from .penalties import with_shared_data

#: The class keywords, each with its choices. The first is the default, but an ODE's scheme is "dopri5".
CLASS_KEYWORDS: dict[str, tuple[str, ...]] = {
    "dtype": ("float64", "float32"),
    "products": ("full", "bfloat16"),
    "backend": ("numba", "numpy"),
    "scheme": ("euler", "milstein", *ODE_SCHEMES),
    "times": ("even", "any"),
}


class ModelType(type):
    """Runs a model's body in a recording namespace, and checks it when the class statement ends."""

    @classmethod
    def __prepare__(cls, name: str, bases: tuple[type, ...], /, **keywords: Any) -> dict[str, Any]:
        if any(hasattr(base, "__specification__") for base in bases):
            raise ModelError(
                "a model cannot inherit equations from another",
                "derive from `sg.Model`, and share equations through a helper function",
            )
        return Body() if bases else {}

    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any], /, **keywords: Any) -> ModelType:
        namespace = dict(body)
        if isinstance(body, Body):
            namespace["__specification__"] = _specification(name, body, _options(name, keywords))
        return super().__new__(cls, name, bases, namespace)

    def __call__(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(f"{cls.__name__} is only equations, and has no instances: `sg.compile({cls.__name__})` runs it")


class Model(metaclass=ModelType):
    """The base of every model. The body of a subclass is its equations, for one example, step and sample."""

    __specification__: ClassVar[Specification]


def specification_of(model: Any) -> Specification:
    if not isinstance(model, ModelType) or model is Model:
        raise TypeError(f"expected a class that derives from sg.Model, and got {model!r}")
    return model.__specification__  # type: ignore[attr-defined]


def _options(name: str, keywords: dict[str, Any]) -> dict[str, Any]:
    for keyword, value in keywords.items():
        if value not in CLASS_KEYWORDS.get(keyword, ()):
            choices = "; ".join(f"{key}={' or '.join(map(repr, values))}" for key, values in CLASS_KEYWORDS.items())
            raise ModelError(f"{keyword}={value!r} is not a class keyword", f"use {choices}", current_source(name))
    # The equations settle the scheme, and the way of building the module which times it takes.
    defaults = {keyword: choices[0] for keyword, choices in CLASS_KEYWORDS.items()}
    return defaults | {"scheme": None, "times": None} | keywords


def _scheme(model: Specification) -> str:
    scheme, wieners = model.options["scheme"], [node for node in model.equations.order() if node.op is WIENER]
    if wieners and scheme in ODE_SCHEMES:
        raise ModelError(
            f'"{scheme}" is a scheme for ODEs, and this model has the noise of an `sg.wiener`',
            'use `scheme="euler"` or `scheme="milstein"`, and `substeps=` for accuracy',
            model.declared_at[""],
        )
    return scheme or ("dopri5" if not wieners and has_flow(model.equations) else "euler")


def _specification(name: str, body: Body, options: dict[str, Any]) -> Specification:
    name_by_paths(body)
    check_declarations(body)
    results, recurrences, leaves, names, relations = {}, {}, {}, {}, {}
    for key in ("loss", "penalty"):
        if key in body:
            try:
                results[key] = as_node_for((), body[key])
            except ModelError as error:
                raise ModelError(error.rule, error.fix, body.assigned_at[key]) from None
            body.record(results[key], body.assigned_at[key])
    for declaration in body.declarations:
        if declaration.role is Role.OUTPUT:
            results[Role.OUTPUT.of(declaration.name)] = declaration.thing.node
        elif declaration.role is Role.CONSTRAINT:
            for k, comparison in enumerate(declaration.thing.comparisons):
                relations[f"{declaration.name}:{k}"] = comparison
                body.sources.setdefault(comparison, declaration.source)
                body.names.setdefault(comparison, declaration.name)
        elif declaration.role is not Role.SIZE:
            names[declaration.thing.node.leaf.name] = declaration.name
            if declaration.role not in (Role.DRAW, Role.WIENER, Role.MASK):
                leaves[declaration.name] = declaration.thing.node
        if declaration.role is Role.STATE:
            recurrences[declaration.thing.node] = declaration.thing.recurrence(declaration.source)
            results[Role.FINAL.of(declaration.name)] = final(declaration.thing.node)
    sizes = {d.thing: size_symbol(d.name) for d in body.declarations if d.role is Role.SIZE}
    draft = Specification(
        name=name,
        doc=inspect.cleandoc(str(body.get("__doc__") or "")),
        options=options,
        sizes=tuple(sizes),
        leaves=leaves,
        settings={d.name: d.options for d in body.declarations if d.name},
        declared_at={**body.assigned_at, "": current_source(name)},
        equations=Equations(results, recurrences, body.names, body.sources),
        lags=tuple(d.name for d in body.declarations if d.stem == LAG),
        has_dropout=body.has_dropout,
        relations=Equations(relations, {}, body.names, body.sources),
    )
    rules.check_equations(draft, body)
    options["scheme"] = _scheme(draft)
    if is_continuous(draft.equations):
        states = (own for own in body.declarations if own.role is Role.STATE)
        options["next_is_read"] = tuple(own.name for own in states if "next" in own.thing.read)
    return with_shared_data(draft).renamed(sizes, names)
