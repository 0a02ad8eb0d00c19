"""Samples a model as it was written, with NumPy's generator, at points where every sample is finite."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..calculus.analysis.dependences import Landscape
from ..calculus.entry_points import differentiable
from ..codegen.preparation import sampled_leaves
from ..ir import INPUT, STATE, Equations, Evaluation, Interpreter, Node, Point, Role, Specification
from ..ir.operations import elementwise, is_discrete_draw, masks, surrogate
from ..proofs.numerical.dimensions import frame_for
from ..proofs.numerical.domain import keys_of
from ..proofs.numerical.floats import Floats
from ..proofs.numerical.reference import Reference
from ..proofs.numerical.sampling import generator, noise_for
from ..proofs.verify.literal import DIFFERENCE, literal

#: The numbers that the interpreter computes at one point and holds at once, and the bounds on its samples.
_WORK, _HELD, _FEWEST_SAMPLES, _MOST_SAMPLES = 1.5e8, 2e6, 2**11, 2**18
#: That of the differences which stand for `sg.grad` and for the slopes in a scheme.
INNER_STEP = 2.0**-14
#: The leaves are moved in at most so many groups.
_MOST_DIRECTIONS = 6
#: How much further half of the noise reaches, for a model that is integrated.
_WIDENING = 3.0


def _with_values_held(equations: Equations, keys: list[str]) -> Equations:
    """As the inputs of these keys leave their held values, each surrogate moves as its second operand does."""
    if not any(node.op is surrogate for node in equations.order()):
        return equations
    centre: dict[Node, Node] = {}

    def unmoved(node: Node, operands: list[Node]) -> Node:
        is_copied = node.op is STATE or (node.op is INPUT and node.leaf.key in keys)
        centre[node] = (
            node.op.like(node, Role.HELD, node.leaf.key) if is_copied else node.op.build(operands, node.attributes)  # type: ignore[attr-defined]
        )
        return centre[node]

    def moved(node: Node, operands: list[Node]) -> Node | None:
        if node.op is not surrogate:
            return None
        return elementwise.add(centre[node], elementwise.subtract(operands[1], centre[node.operands[1]]))

    copies, rebuilt = equations.rebuild(unmoved).recurrences, equations.rebuild(moved)
    return dataclasses.replace(rebuilt, recurrences=copies | rebuilt.recurrences)


def _choices_in_slopes(equations: Equations) -> list[Node]:
    """The discrete draws that some `like` reads. Their scores may see the surrogate's value, which is held here."""
    likes = (Landscape(equations, node.operands[1]).nodes for node in equations.order() if node.op is surrogate)
    return [node for nodes in likes for node in nodes if is_discrete_draw(node)]


class Simulation:
    """The literal reading of a model, for one example."""

    def __init__(self, model: Specification, reference: Reference) -> None:
        self.reference = reference
        self.frame = frame = frame_for(model, reference.sizes, (reference.steps if model.has_time else 0,))
        self.equations = equations = literal(model, frame)
        self.interpreter = Interpreter(equations, Floats)
        order = self.interpreter.order
        self.noises = {node.leaf.key: node for node in order if node.op is INPUT and node.leaf.role is Role.NOISE}
        # Masks are averaged over only with samples. A module that has none is compared with training=False.
        self.is_training = bool(sampled_leaves(reference.derived))
        self.noises |= {node.leaf.key: node for node in order if masks.is_mask(node) and self.is_training}
        self.sampled = equations.dependents(self.noises.values())
        self.is_integrated = bool({"estimator-exact", "estimator-quadrature"} & set(reference.derived.theorems))
        # What `stop_gradient` hides is no part of the slope, so the mean has nothing to say of the leaves behind it.
        hidden = keys_of(equations.order(node for node in order if node.op is elementwise.stop_gradient))
        hidden += keys_of(model.equations.order(_choices_in_slopes(model.equations)))
        leaves = differentiable(reference.derived.model).items() if "loss" in equations.results else ()
        read = keys_of(equations.order([equations.results["loss"]])) if leaves else []
        names = [name for name, node in leaves if name in read and name not in hidden]
        self.groups = [names[k::_MOST_DIRECTIONS] for k in range(min(len(names), _MOST_DIRECTIONS))]
        self.moved = Interpreter(_with_values_held(equations, names), Floats)
        entries = sum(math.prod(frame.array_shape(node)) for node in order if node in self.sampled)
        total = np.clip(_WORK / max(entries, 1) / (1 + 4 * len(self.groups)), _FEWEST_SAMPLES, _MOST_SAMPLES)
        #: The samples are evaluated in so many runs, of an even number each.
        self.runs = math.ceil(total * max(entries, 1) / _HELD)
        self.samples = 2 * math.ceil(total / self.runs / 2)
        self.is_cheap = total >= _MOST_SAMPLES / 4

    def noise(self, run: int) -> tuple[dict[str, np.ndarray], Any]:
        """The noise, and its weights. A closed form counts rare events, so half of the normals then reach further."""
        rng = generator("mean", run)
        noise = {key: noise_for(x, rng, (*self.frame.array_shape(x), self.samples)) for key, x in self.noises.items()}
        if not self.is_integrated:
            return noise, 1.0
        normals = [key for key, x in self.noises.items() if not x.leaf.is_uniform]
        noise |= {key: noise[key] * np.resize([1, _WIDENING], self.samples) for key in normals}
        flat = np.concatenate([noise[key].reshape(-1, self.samples) for key in normals])
        ratio = np.exp((flat**2).sum(0) * (1 - _WIDENING**-2) / 2 - len(flat) * math.log(_WIDENING))
        return noise, 2 / (1 + ratio)

    def run(self, point: Point, noise: Mapping[str, np.ndarray]) -> Evaluation:
        return self.interpreter.run(point.with_inputs({DIFFERENCE.leaf.key: INNER_STEP}), variants=noise)

    def loss_beside(
        self, point: Point, moved: Mapping[str, np.ndarray], noise: Mapping[str, np.ndarray], inner_step: float
    ) -> np.ndarray:
        """That of each sample, once some inputs have `moved` from the point."""
        inputs = {Role.HELD.of(key): value for key, value in point.inputs.items()} | {DIFFERENCE.leaf.key: inner_step}
        evaluation = self.moved.run(point.with_inputs(inputs | dict(moved)), variants=noise)
        return np.broadcast_to(evaluation.value(self.moved.equations.results["loss"]), (1, self.samples))

    def points(self) -> Iterator[Point]:
        """Points that stay in the domain however far the noise reaches."""
        rows, reach = 24, 6 * (_WIDENING if self.is_integrated else 1)
        wide = self.frame.with_copies(rows)
        fixed: dict[str, Any] = {DIFFERENCE.leaf.key: np.array(INNER_STEP)}
        training = {masks.TRAINING.leaf.key: np.array(float(self.is_training))}
        for key, node in self.noises.items():
            fixed[key] = eps = noise_for(node, generator(key), wide.array_shape(node))
            if node.leaf.is_uniform:
                continue
            # Each row is as far out as any sample will be.
            length = np.sqrt((eps**2).reshape(rows, -1).sum(1)).reshape(-1, *[1] * (eps.ndim - 1))
            fixed[key] = eps / length * math.hypot(reach, math.sqrt(eps[0].size))
        sampler, forward = self.reference.sampler(self.frame), self.reference.compiled["forward"].equations
        # The module's own checks, such as that of a chart, must pass too.
        searched = self.equations if self.is_integrated else forward
        for given in (False, True)[: 1 + bool(self.equations.recurrences)]:
            for point in sampler.solved_points(given, searched, fixed=fixed | training, copies=rows):
                inputs = {key: value for key, value in point.inputs.items() if key not in fixed}
                held = {key: x for key, x in sampler.leaves.items() if key in fixed}
                noise = {key: np.full(self.frame.array_shape(x), x.leaf.is_uniform / 2) for key, x in held.items()}
                yield self.reference.representable(sampler.admitted(self.frame.with_inputs(inputs | noise), forward))
