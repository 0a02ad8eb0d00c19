"""The typed graph that every stage reads and writes. These are the names that most passes need."""

# ruff: noqa: F401
from .equations import Equations, Recurrence, Replacement, between, reachable, substituted, topological_order
from .graph import INPUT, STATE, TABLE, Leaf, Node, Operation, Smoothness, constant, constant_value
from .interpreter import Evaluation, Interpreter
from .numbers import Numbers, Symbols
from .points import Point
from .shapes import ONE, Shape, show
from .specification import Specification
from .translation import from_sympy
from .types import DType, Level, Role, parsed, role_of
