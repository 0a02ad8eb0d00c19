"""The entry points that follow a direction: forward mode over the model, and over its reverse mode."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import sympy

from ..ir import INPUT, STATE, Equations, Level, Node, Role, Specification
from ..ir.operations import arrays
from ..ir.shapes import size_of
from .derivatives.all_directions import along, has_columns, with_columns
from .derivatives.forward import forward

#: With no longer axis than this, the parameters have few enough entries to take one direction at a time.
_SHORT_AXIS = 8
#: With more entries, the columns of one row would leave the cache. `support/interface/jacobians.py` keeps to it too.
_MOST_COLUMNS = 2048
#: The entry points that give all the columns of a matrix at once.
MATRICES = ("hessian", "jacobian")
#: Beside their tangents, "pushforward" gives the terms of the loss themselves.
TERM_VALUES = Role.SCORE.of("terms themselves")


def direction_of(leaf: Node) -> Node:
    """How a parameter, an input or the start of a state moves."""
    return INPUT(Role.DIRECTION, leaf.leaf.name, leaf.shape, Level.ROW if leaf.op is STATE else leaf.level)


def _tangents_of(equations: Equations, leaves: Mapping[str, Node], is_of_slopes: bool) -> Equations:
    """Each result's tangent in its place."""
    directions = {node: direction_of(node) for node in leaves.values() if node.op is not STATE}
    starts = {node: direction_of(node) for node in leaves.values() if node.op is STATE}
    # An output or a state may be infinite, and the loss finite all the same.
    finite = None if is_of_slopes else [equations.results[key] for key in equations.results.keys() & {"loss"}]
    derived, tangents = forward(equations, directions, "along", is_of_slopes, starts, finite)
    return derived.with_results({key: tangents.get(x) or arrays.zeros(x.shape) for key, x in equations.results.items()})


def pushforward_entry_point(equations: Equations, leaves: Mapping[str, Node], with_terms: bool = False) -> Equations:
    """The tangents of the outputs, of the final states, of the penalty, and of each term of the loss."""
    keys = {"loss": Role.SCORE.of("loss"), "penalty": Role.TANGENT.of("penalty")}
    keys |= {
        role.of(name): Role.TANGENT.of(name)
        for role in (Role.OUTPUT, Role.FINAL)
        for name in equations.results_of(role)
    }
    values = equations.with_results({key: node for key, node in equations.results.items() if key in keys})
    derived = _tangents_of(values, leaves, is_of_slopes=False)
    terms = {TERM_VALUES: values.results["loss"]} if with_terms and "loss" in values.results else {}
    return derived.with_results({keys[key]: node for key, node in derived.results.items()} | terms)


def curvature_entry_point(gradient: Equations, parameters: Mapping[str, Node]) -> Equations:
    """The Hessian times one direction."""
    slopes = {Role.CURVATURE.of(name): gradient.results[Role.GRAD.of(name)] for name in parameters}
    return _tangents_of(gradient.with_results(slopes), parameters, is_of_slopes=True)


def pullback_tangent_entry_point(pullback: Equations, leaves: Mapping[str, Node]) -> Equations:
    """How the gradients move while their cotangents stand still. They keep their keys."""
    return _tangents_of(pullback, leaves, is_of_slopes=True)


def _directions_of_parameters(model: Specification) -> list[Node]:
    return [direction_of(node) for node in model.declared(Role.PARAM).values()]


def _single_columns(entry_points: Mapping[str, Equations], outputs: Iterable[str]) -> dict[str, Equations]:
    """Under the keys that they have as matrices."""
    found = {}
    if curvature := entry_points.get("curvature"):
        bends = curvature.results_of(Role.CURVATURE)
        found["hessian"] = curvature.with_results({Role.HESSIAN.of(name): node for name, node in bends.items()})
    if tangents := entry_points.get("pushforward"):
        slopes = {name: node for name, node in tangents.results_of(Role.SCORE).items() if name == "loss"}
        slopes |= {y: tangents.results[Role.TANGENT.of(y)] for y in outputs}
        found["jacobian"] = tangents.with_results({Role.JACOBIAN.of(name): node for name, node in slopes.items()})
    return found


def is_regression(model: Specification, entry_points: Mapping[str, Equations]) -> bool:
    """Whether its Hessian and Jacobians are best taken whole: it has rows of vectors, many parameters and no steps."""
    directions = _directions_of_parameters(model)
    lengths = [length for node in directions for length in node.shape]
    if model.has_time or not model.declared(Role.DATA) or all(n.is_Integer and n <= _SHORT_AXIS for n in lengths):
        return False
    count = sympy.Add(*(size_of(node.shape) for node in directions))
    columns = _single_columns(entry_points, model.equations.results_of(Role.OUTPUT)).values()
    is_modest = count.xreplace(dict.fromkeys(count.free_symbols, 1)) <= _MOST_COLUMNS
    return bool(is_modest and columns) and all(has_columns(own, directions) for own in columns)


def matrix_entry_points(model: Specification, entry_points: Mapping[str, Equations]) -> dict[str, Equations]:
    """Those of a regression. Each result's last axis is the entries of all the parameters, in the order declared."""
    directions = _directions_of_parameters(model)
    columns = _single_columns(entry_points, model.equations.results_of(Role.OUTPUT))
    return {name: with_columns(own, directions) for name, own in columns.items()}


def as_one_column(matrices: Equations, model: Specification) -> Equations:
    """Such an entry point times the directions, with the results of the one that it came from."""
    directions = _directions_of_parameters(model)
    roles = {Role.HESSIAN: Role.CURVATURE, Role.JACOBIAN: Role.TANGENT}
    found = {new.of(name): node for old, new in roles.items() for name, node in matrices.results_of(old).items()}
    if Role.TANGENT.of("loss") in found:
        found[Role.SCORE.of("loss")] = found.pop(Role.TANGENT.of("loss"))
    return matrices.with_results({key: along(node, directions) for key, node in found.items()})
