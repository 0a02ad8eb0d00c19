"""What every law knows about its draw: how it is made from noise, its density, its score and its faults."""

from __future__ import annotations

from collections.abc import Iterator

from ...ir import INPUT, Node
from ...ir.operations.arrays import broadcast, unstretched
from ...ir.operations.elementwise import exp, log, stop_gradient

#: A condition on the arguments that must hold nowhere, and what it means.
Fault = tuple[Node, str]


def logarithm(x: Node) -> Node:
    # The exponential of a log-scale may underflow where its logarithm is an ordinary number.
    return broadcast(unstretched(x).operands[0], x.shape) if unstretched(x).op is exp else log(x)


class Law:
    def __init__(self, node: Node) -> None:
        self.arguments, self.noise = node.operands, INPUT.build((), (node.leaf,))

    def sample(self) -> Node:
        """A function of the arguments and the noise alone."""
        raise NotImplementedError

    def held_sample(self) -> Node:
        """The sample, without the slope that the score accounts for."""
        return stop_gradient(self.sample())

    def score(self) -> Node:
        """A scalar whose derivative in the arguments is that of the log density, at the point that the noise gives."""
        raise NotImplementedError

    def log_density(self, at: Node) -> Node:
        """Summed over the entries, to which `at` broadcasts, or over those of `at`, to which the law does."""
        raise NotImplementedError

    def density_faults(self) -> Iterator[Fault]:
        """Those of `faults` that would not show as a NaN in the density."""
        return self.faults()

    def faults(self) -> Iterator[Fault]:
        """What makes the arguments describe no law."""
        return iter(())

    def degeneracies(self) -> Iterator[Node]:
        """The conditions under which valid arguments give a law with no density."""
        return iter(())

    def edges(self) -> Iterator[Node]:
        """Values at whose zeros an outcome is impossible, so that no sample can show what it would add to the loss."""
        return iter(())

    def usual_span(self) -> tuple[Node, Node] | None:
        """For a continuous law of independent entries: two ends between which nearly all samples lie."""
        return None
