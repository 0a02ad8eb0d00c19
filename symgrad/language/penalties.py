"""A penalty is counted once a call, so the data that it reads has no batch axis: all examples share it."""

from __future__ import annotations

import dataclasses

from ..ir import INPUT, Level, Node, Role, Specification, topological_order


def with_shared_data(model: Specification) -> Specification:
    """The same model, in which the data that its penalty reads is given once for the call."""
    read = topological_order(filter(None, [model.equations.results.get("penalty")]))
    shared: dict[Node, Node] = {
        node: INPUT.build((), (node.leaf._replace(level=Level.CALL),))
        for node in read
        if node.op is INPUT and node.leaf.role is Role.DATA
    }
    if not shared:
        return model
    leaves = {name: shared.get(node, node) for name, node in model.leaves.items()}
    return dataclasses.replace(model, leaves=leaves, equations=model.equations.rewrite(shared.get))
