"""Puts lines in an order in which they can be computed. Those on a cycle form a pass, which takes its steps in turn."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ...ir import reachable

#: For each line, by its number, the lines that it reads at any step.
Reads = Mapping[int, Sequence[int]]


def in_groups(reads: Reads, starts: Mapping[int, int]) -> list[list[int]]:
    """Each line or cycle of lines comes after all that it reads.

    The line of a state's start waits until it is read. It joins the line of the next value, which `starts` gives.
    """
    groups, waiting = [], dict[int, int]()
    for place, group in enumerate(_cycles(reads, sorted(reads, key=starts.__contains__))):
        if len(group) == 1 and group[0] in starts:
            waiting[group[0]] = place
        else:
            needed = reachable(group, lambda line: filter(waiting.__contains__, reads[line]))[len(group) :]
            needed.sort(key=waiting.pop)
            members = set(group)
            cut = max((k + 1 for k, line in enumerate(needed) if starts[line] not in members), default=0)
            groups += [*([line] for line in needed[:cut]), needed[cut:] + sorted(group)]
    return groups + [[line] for line in waiting]


def _cycles(reads: Reads, roots: Sequence[int]) -> list[list[int]]:
    """The strongly connected components, by Kosaraju's algorithm. Each comes after those that it reads."""
    readers = defaultdict(list)
    for line in reads:
        for other in reads[line]:
            readers[other].append(line)
    found, placed = [], set[int]()
    for root in reversed(list(_finished(reads, roots))):
        if root not in placed:
            found.append(reachable([root], lambda line: (other for other in readers[line] if other not in placed)))
            placed.update(found[-1])
    return found[::-1]


def _finished(reads: Reads, roots: Sequence[int]) -> Iterator[int]:
    """The lines, as a depth-first search leaves them."""
    seen, stack = set[int](), [(line, False) for line in reversed(roots)]
    while stack:
        line, is_done = stack.pop()
        if is_done:
            yield line
        elif line not in seen:
            seen.add(line)
            stack += [(line, True), *((other, False) for other in sorted(reads[line], reverse=True))]
