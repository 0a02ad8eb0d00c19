"""Lets per-step buffers that are as long as a stack share memory, so that a block's scores stay in the cache."""

from __future__ import annotations

from typing import NamedTuple

from ..loops import Assignment, Buffer, Read, Statement
from ..schedule import Stage
from .fusion import Nest, Part, Unit
from .own_lengths import varies


class _Access(NamedTuple):
    unit: Unit
    statement: Statement
    #: Its place among all the statements, in the order in which one point meets them.
    turn: int


def hosts_of(stages: dict[Stage, list[Part]], lifetimes: dict[Buffer, str]) -> dict[Buffer, Buffer]:
    """For each buffer that needs no memory of its own, the one whose memory it takes."""
    units = [
        unit for parts in stages.values() for part in parts for unit in (part if isinstance(part, list) else [part])
    ]
    statements = [(unit, own) for unit in units for own in (unit.assignments if isinstance(unit, Nest) else [unit])]
    first, last = dict[Buffer, _Access](), dict[Buffer, _Access]()
    for turn, (unit, statement) in enumerate(statements):
        for buffer in (*(read.buffer for read in statement.reads), *statement.writes):
            is_plain = not (buffer.is_int64 or any(buffer.options.values()))
            if (
                is_plain
                and buffer.level.clock
                and lifetimes.get(buffer) in ("POINT", "BLOCK")
                and varies(*buffer.shape)
            ):
                last[buffer] = _Access(unit, statement, turn)
                first.setdefault(buffer, last[buffer])
    hosts: dict[Buffer, Buffer] = {}
    #: The memories, each with the buffer that is in it.
    tenants: dict[Buffer, Buffer] = {}
    for buffer, start in first.items():
        free = [
            host
            for host, tenant in tenants.items()
            if (host.shape, host.level) == (buffer.shape, buffer.level)
            and lifetimes[host] in ("BLOCK", lifetimes[buffer])
            and _is_done(tenant, last[tenant], start)
        ]
        host = max(free, key=lambda host: last[tenants[host]].turn, default=buffer)
        tenants[host] = buffer
        if host is not buffer:
            hosts[buffer] = host
    return hosts


def _is_done(tenant: Buffer, end: _Access, start: _Access) -> bool:
    """Whether nothing needs it once `start` writes. In one nest, each entry must be overwritten where it was read."""
    if end.unit is not start.unit:
        return end.turn < start.turn
    nest, writer = start.unit, start.statement
    if not (isinstance(nest, Nest) and isinstance(writer, Assignment)) or writer.folded or writer.adding:
        return False
    is_in_place = all(read == Read(tenant, writer.target.index) for read in nest.read.get(tenant, ()))
    return end.turn <= start.turn and is_in_place and tenant not in nest.written
