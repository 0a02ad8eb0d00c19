"""Gives a sampled model the entry points of its second one, under names and keys of their own."""

from __future__ import annotations

import dataclasses

from ..calculus.draws.watches import Watch, with_watches
from ..calculus.entry_points import Derived
from ..errors import ModelError
from ..ir import Equations, Role, Smoothness, parsed
from ..ir.operations import is_hidden
from ..ir.operations.elementwise import where
from ..proofs.verify.subjects import is_pathwise
from ..templates.support.interface.description import KINKED, PILOT_OF_HVP, ROUGH, SAMPLED_HVP, SMOOTH
from .preparation import MOST_DRAWS, leaves_of, streams_of


def _own_key(key: str) -> str:
    """A check's key begins with its kind, and may end in the name that it bears on."""
    role, name = parsed(key)
    if role not in (Role.CHECK, Role.WATCH):
        return key
    kind, colon, rest = name.partition(":")
    return role.of(f"{kind}_of_hvp{colon}{rest}")


def with_second_model(derived: Derived, watches: dict[str, Watch]) -> tuple[Derived, dict[str, Watch], dict[str, int]]:
    """With the watches and the streams of both. The first model's draws are the same with or without the second."""
    streams = streams_of(derived)
    if derived.second is None:
        return derived, watches, streams
    second, more = with_watches(derived.second)
    parameters = second.model.declared(Role.PARAM).keys() - derived.no_hessian.keys()

    def is_wanted(key: str) -> bool:
        role, name = parsed(key)
        return name in parameters if role is Role.GRAD else role is not None

    def renamed(own: Equations) -> Equations:
        return own.with_results({_own_key(key): node for key, node in own.results.items() if is_wanted(key)})

    names = {"gradient": SAMPLED_HVP, "pilot": PILOT_OF_HVP}
    entry_points = {names[name]: renamed(own) for name, own in second.entry_points.items() if name in names}
    checks = {parsed(_own_key(Role.CHECK.of(key)))[1]: message for key, message in second.model.checks.items()}
    streams |= {key: stream for stream, key in enumerate(sorted(streams_of(second).keys() - streams), len(streams))}
    if len(streams) > MOST_DRAWS:
        source = derived.model.declared_at[""]
        raise ModelError(f"its second derivatives need over {MOST_DRAWS} draws", "join some into a vector", source)
    joined = dataclasses.replace(
        derived,
        model=dataclasses.replace(derived.model, checks=derived.model.checks | checks),
        entry_points=derived.entry_points | entry_points,
    )
    return joined, watches | {_own_key(key): watch for key, watch in more.items()}, streams


def sample_loss(derived: Derived) -> str:
    """What the loss is on fixed draws, as a function of the parameters."""
    if (loss := derived.written.results.get("loss")) is None:
        return ROUGH
    written = derived.written.with_results({"loss": loss})
    moved = written.dependents(derived.model.declared(Role.PARAM).values())
    if not is_pathwise(derived) or any(is_hidden(node, 0) for node in moved):
        return ROUGH
    random = written.dependents(leaves_of(derived, Role.NOISE).values())
    # A choice bends only where its condition does.
    breaks = (node for node in moved & random if node.op.smoothness is not Smoothness.SMOOTH and node.op is not where)
    return KINKED if any(breaks) or any(own.result == "loss" for own in derived.hazards) else SMOOTH
