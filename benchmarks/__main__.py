"""Times symgrad and its peers, checks that they agree, and updates the stored figures, the chart and the docs.

Exits with status 1 if a contender fails or disagrees, or if other programs kept the machine busy.
"""

from __future__ import annotations

import argparse
import re
import sys
import time

from .harness import store, tables
from .harness.running import others_seconds, run_suite
from .suites import SUITES

DOCS = store.ROOT / "docs"
#: Seconds for each median of a quick run.
QUICK_BUDGET = 0.05
#: The share of a core that other programs may use during a suite. Beside one busy core, PyTorch's threads wait on one
#: another for hundreds of times as long as they work.
MOST_DISTURBANCE = 0.15


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}, or the part before a hyphen (default: all)")
    add("--only", metavar="PATTERN", default="", type=re.compile, help="the cases whose name this expression matches")
    add("--contender", metavar="NAME", help="time this one alone, against the others' stored figures; stores nothing")
    add("--rounds", metavar="N", type=int, default=2, help="how often each contender starts, in turn (default: 2)")
    add("--quick", action="store_true", help="one round of shorter timings, without hopeless forms; stores nothing")
    add("--compile", action="store_true", help="fill the compilers' caches and time nothing")
    add("--stored", action="store_true", help="time nothing: print the stored tables, and redo the chart and the docs")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, and is {options.rounds}")
    chosen = []
    for word in options.suites or SUITES:
        named = [name for name in SUITES if word in (name, name.partition("-")[0])]
        chosen += named or parser.error(f"there is no suite {word}; there are {', '.join(SUITES)}")
    options.suites = [
        name
        for name in dict.fromkeys(chosen)
        if options.contender in (None, *SUITES[name].contenders)
        and any(options.only.search(case.name) for case in SUITES[name].cases)
    ] or parser.error("no case of these suites matches --only and --contender")
    options.stores = not (options.contender or options.quick or options.compile)
    return options


def run(name: str, options: argparse.Namespace) -> bool:
    """Prints a suite's table, and tells whether every contender ran and agreed."""
    suite, record = SUITES[name], store.load().get(name, {})
    # Figures from other hardware or versions are not comparable.
    earlier = record["rows"] if record and (options.stored or record["machine"] == store.machine()) else {}
    cases = [case for case in suite.cases if options.only.search(case.name)]
    timed = [] if options.stored else [options.contender] if options.contender else list(suite.contenders)
    if options.compile and not suite.peers:
        return True
    budget = 0 if options.compile else QUICK_BUDGET if options.quick else suite.budget
    rounds = options.rounds if suite.peers and not (options.quick or options.compile) else 1
    start, others = time.perf_counter(), others_seconds()
    fresh = run_suite(suite, cases, timed, budget, rounds, earlier if options.quick else {})
    disturbance = (others_seconds() - others) / (time.perf_counter() - start) if timed else 0
    if options.compile:
        problems = tables.problems(suite, fresh)
        print(f"{name}: {'; '.join(problems) or 'compiled'}")
        return not problems
    rows = {case: earlier.get(case, {}) | figures for case, figures in fresh.items()}
    from_store = suite.contenders.keys() - timed if options.contender else ()
    print(f"## {name}: {suite.title}\n\n{tables.table(suite, rows, from_store)}\n", flush=True)
    if disturbance > MOST_DISTURBANCE:
        print(f"Other programs used {disturbance:.0%} of a core. These figures are unreliable, and not stored.\n")
        return False
    if options.stores and timed:
        merged = earlier | rows
        store.save(name, {case.name: merged[case.name] for case in suite.cases if case.name in merged})
    return not tables.problems(suite, rows)


def publish() -> None:
    from .harness.chart import draw  # Matplotlib takes a second to import, which a run that stores nothing saves.

    results = store.load()
    stored = {name: (suite, results[name]["rows"]) for name, suite in SUITES.items() if name in results}
    machines = [results[name]["machine"] for name in stored]
    texts = {name: tables.table(*pair) for name, pair in stored.items()}
    texts["machine"] = tables.describe(dict(zip(stored, machines, strict=True)))
    tables.rewrite(DOCS / "benchmarks.md", texts)
    ratios = {s.title: list(tables.speed_ups(s, rows).values()) for s, rows in stored.values() if s.charted}
    if ratios:
        tables.rewrite(DOCS / "speed.md", {"summary": tables.summary(ratios)})
        hardware = dict.fromkeys(f"{machine['cores']} cores of {machine['processor']}" for machine in machines)
        draw(ratios, " or ".join(hardware) + ".", DOCS / "speed.svg")


def main() -> int:
    options = parse()
    outcomes = [run(name, options) for name in options.suites]
    if options.stores:
        publish()
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
