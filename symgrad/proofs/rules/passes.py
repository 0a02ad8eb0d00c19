"""Claims that the compiler's two modes differentiate passes over time, for any number of steps on each clock.

Each runs the compiler on a network of generic functions. A mutant spoils the equations that come out.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import sympy as sp

from ...calculus.derivatives.forward import forward
from ...calculus.derivatives.reverse import Seed, adjoint_state, reverse
from ...ir import INPUT, STATE, Equations, Level, Node, Recurrence, Role, constant
from ...ir.lengths import own_steps
from ...ir.operations import arrays, elementwise, timeline
from ...ir.operations.delays import delayed
from ...ir.shapes import size_symbol, with_lengths
from ..algebra.any_steps import Reading, over
from ..algebra.exact import Evaluation, variable
from ..algebra.generic import partial
from ..algebra.index_notation import indices
from ..checker import Claim, Step
from .networks import NETWORKS, SOURCE, Sizes

#: What a mutant does to the equations that a mode gives.
Spoiling = Callable[[Equations], Equations]
INDUCTION = "Induction on the steps of a pass, and on the passes."


def _unspoiled(equations: Equations) -> Equations:
    return equations


def _with_states(role: Role, change: Callable[[Recurrence], Recurrence]) -> Spoiling:
    def spoiled(equations: Equations) -> Equations:
        changed = {state: change(rule) for state, rule in equations.recurrences.items() if state.leaf.role is role}
        return dataclasses.replace(equations, recurrences=equations.recurrences | changed)

    return spoiled


def _turned(role: Role) -> Spoiling:
    return _with_states(role, lambda rule: rule._replace(backward=not rule.backward))


def _rewriting(change: Callable[[Node], Node | None]) -> Spoiling:
    return lambda equations: equations.rewrite(change)


def _without_starts(node: Node) -> Node | None:
    return arrays.zeros(node.shape) if node.op is timeline.final and node.operands[0].leaf.role is Role.CARRY else None


def _on_the_default_clock(node: Node) -> Node | None:
    """What varies on one clock cannot be summed over another, so only a sum of a constant can go wrong in silence."""
    is_open = node.op is timeline.total and node.attributes[0] is SOURCE and not node.operands[0].level.clock
    return timeline.total(node.operands[0], Level.STEP, node.level) if is_open else None


def _a_step_late(node: Node) -> Node | None:
    return elementwise.add(node, 1) if node.op is timeline.step_number else None


def _without_sums_over_steps(node: Node) -> Node | None:
    is_share = node.op is timeline.total and node.attributes[1] is Level.ROW and node.operands[0].op is not STATE
    return arrays.zeros(node.shape) if is_share else None


_WRONG_WAY = {
    "a carry that runs the wrong way": _turned(Role.CARRY),
    "a tangent that runs the wrong way": _turned(Role.TANGENT),
}
_UNSEEDED = {
    "a pass whose final value is not seeded": _with_states(
        Role.CARRY, lambda rule: rule._replace(init=arrays.zeros(rule.init.shape))
    ),
    "a start that gets no cotangent": _rewriting(_without_starts),
}
_UNSUMMED = {"a cotangent that is not summed over the steps that read it": _rewriting(_without_sums_over_steps)}


def _inputs(network: Equations) -> list[Node]:
    return [node for node in network.order() if node.op is INPUT]


def _directions(network: Equations) -> dict[Node, Node]:
    return {x: variable(f"d{x.leaf.name}", *x.shape, level=x.level) for x in _inputs(network)}


def _gradients(network: Equations, seed: Seed | None = None) -> Equations:
    """Reverse mode's equations, with a result for each input."""
    seed = seed or Seed(network.results["loss"], constant(1), Level.CALL)
    derived, found = reverse(network, [seed], _inputs(network))
    return derived.with_results(network.results | {x.leaf.key: found[x] for x in _inputs(network)})


def _tangents(network: Equations) -> tuple[Equations, dict[Node, Node]]:
    """Forward mode's equations, with the tangent of each result, and the tangent of each state."""
    derived, found = forward(network, _directions(network), "along")
    moved = {Role.TANGENT.of(key): found[node] for key, node in network.results.items()}
    return derived.with_results(network.results | moved), {state: found[state] for state in network.recurrences}


def _reverse_steps(network: Equations, derived: Equations, label: str) -> Iterator[Step]:
    read, directions = Reading(derived), _directions(network)
    d = read.differential(directions | {h: STATE.like(h, Role.DIRECTION, h.leaf.key) for h in network.recurrences})

    def paired(cotangent: Node, value: Node, level: Level) -> sp.Expr:
        return over(level, value.shape, lambda now, at: read.entry(cotangent, now, at) * d(read.entry(value, now, at)))

    entering = leaving = sp.S.Zero
    for h, rule in network.recurrences.items():
        carry = adjoint_state(h)
        carried = derived.recurrences[carry]
        leaving += paired(carry, rule.next, h.level) + paired(timeline.final(carry), rule.init, Level.ROW)
        entering += paired(carried.next, h, h.level) + paired(carried.init, timeline.final(h), Level.ROW)
    yield Step(
        r"Let each state's value $h$ on entering a step, and at its end, move freely. Let $A$ pair each carry with the "
        r"differentials of its state's next value and start, and $B$ its own next value and start with $dh$. Then "
        r"$dL + A - B$ pairs each gradient with the differential of its input."
        if network.recurrences
        else "$dL$ pairs each gradient with the differential of its input.",
        d(read.entry(network.results["loss"], None, ())) + leaving - entering,
        sp.Add(*(paired(derived.results[x.leaf.key], x, x.level) for x in directions)),
        label,
    )
    yield from (_telescoping(read, d, h)._replace(at=label) for h in network.recurrences)


def _telescoping(read: Reading, d: Callable[[sp.Expr], sp.Expr], h: Node) -> Step:
    t, *at = indices([own_steps(h.level.clock), *h.shape])
    carry, sign = adjoint_state(h), -1 if read.runs_backward(h) else 1

    def paired(of_carry: sp.Expr, of_state: sp.Expr) -> sp.Expr:
        return read.at_boundary(carry, of_carry, at) * d(read.at_boundary(h, of_state, at))

    (start, end), (carry_start, carry_end), last = read.ends(h), read.ends(carry), own_steps(h.level.clock)
    in_a_step = read.entry(carry, t, at) * d(read.leaving(h, t, at))
    in_a_step -= read.leaving(carry, t, at) * d(read.entry(h, t, at))
    return Step(
        r"Let $P$ pair a carry with its state's differential, between two steps. By the recurrences, a step adds to "
        r"$A - B$ the change of $P$ across it, and the ends take away its whole change. So $A - B$ telescopes to 0.",
        [in_a_step, paired(carry_end, start) - paired(carry_start, end)],
        [sign * (paired(t + 1, t + 1) - paired(t, t)), sign * (paired(sp.S.Zero, sp.S.Zero) - paired(last, last))],
    )


def _forward_step(network: Equations, derived: Equations, states: Mapping[Node, Node], label: str) -> Step:
    read = Reading(derived)
    d = read.differential({**_directions(network), **states})
    pairs = [(network.results["loss"], derived.results[Role.TANGENT.of("loss")], None)]
    for h, tangent in states.items():
        (t,) = indices([own_steps(h.level.clock)])
        pairs += zip(network.recurrences[h][:2], derived.recurrences[tangent][:2], (None, t), strict=True)
    places = [(value, tangent, now, indices(value.shape)) for value, tangent, now in pairs]
    return Step(
        "If forward mode's states hold the differentials of the states, it gives those of their starts, of their "
        "next values and of the loss.",
        [d(read.entry(value, now, at)) for value, _, now, at in places],
        [read.entry(tangent, now, at) for _, tangent, now, at in places],
        label,
    )


def _for_any_steps(name: str, spoiled: Spoiling) -> Iterator[Step]:
    for label, make in NETWORKS[name].items():
        network = make(Sizes())
        yield from _reverse_steps(network, spoiled(_gradients(network)), label)
        derived, states = _tangents(network)
        yield _forward_step(network, spoiled(derived), states, label)


_PAIRING = r"dL = \bar{\theta}^\top d\theta + \sum_%s \bar{x}_%s^\top dx_%s"
_GRADIENTS = "A bar marks what reverse mode gives. All functions are differentiable, and take and give whole arrays."
_CLAIMS: dict[str, dict[str, Any]] = {
    "state": {
        "title": "The adjoint of a state runs from the last step to the first",
        "hypotheses": [
            r"$h_0 = a(\theta)$ and $h_t = F(h_{t-1}, x_t, \theta)$ for $t = 1, \dots, T$, and "
            r"$L = \sum_t e(h_{t-1}, h_t) + E(h_T)$."
        ],
        "mutants": _WRONG_WAY | _UNSEEDED,
    },
    "reversed": {
        "title": "The adjoint of a reversed state runs from the first step to the last",
        "hypotheses": [
            r"$h_{T+1} = a(\theta)$ and $h_t = F(h_{t+1}, x_t, \theta)$ for $t = T, \dots, 1$, and "
            r"$L = \sum_t e(h_{t+1}, h_t) + E(h_1)$."
        ],
        "mutants": _WRONG_WAY,
    },
    "passes": {
        "title": "The adjoints of passes that feed one another",
        "hypotheses": [
            r"The first pass is $f_0 = a(\theta)$ and $f_t = F(f_{t-1}, x_t)$, and $m = \sum_t f_{t-1}$.",
            r"The second is $b_{T+1} = c(f_T)$ and $b_t = G(b_{t+1}, f_t, m)$, and $L = \sum_t e(b_{t+1}, \theta)$.",
        ],
        "mutants": _UNSEEDED | _UNSUMMED,
    },
    "clocks": {
        "title": "Each adjoint runs, and each gradient is summed, on its own clock",
        "statement": [_PAIRING % (("s",) * 3)],
        "hypotheses": [
            r"$g_0 = a(\theta)$ and $g_s = F(g_{s-1}, x_s, \theta)$ for $s = 1, \dots, S$, and $m = \sum_s g_{s-1}$.",
            r"$h_0 = c(g_S)$ and $h_t = G(h_{t-1}, m, \theta)$ for $t = 1, \dots, T$.",
            r"$L = \sum_t e(h_{t-1}) + \sum_s E(g_S)$.",
        ],
        "scope": "any S and T, any sizes, generic functions",
        "mutants": {"a sum over the wrong clock": _rewriting(_on_the_default_clock)},
    },
    "stack": {
        "title": "A step's cotangent is its own row of its stack's",
        "statement": [_PAIRING % (("s",) * 3) + r" + \sum_t \bar{q}_t^\top dq_t"],
        "hypotheses": [
            r"Row $s$ of $M$ is $F(x_s, \theta)$ for $s = 1, \dots, S$, and $L = \sum_t e(M, q_t)$. So $e$ may be any "
            r"attention, and $s$ may count on the clock of $t$."
        ],
        "scope": "any S and T, any sizes, generic functions",
        "assumes": [],
        "mutants": {"a stack's cotangent read at the wrong step": _rewriting(_a_step_late), **_UNSUMMED},
    },
}


def _claim_for_any_steps(name: str) -> Claim:
    usual = {"statement": [_PAIRING % (("t",) * 3)], "scope": "any T, any sizes, generic functions"}
    fields: dict[str, Any] = usual | {"assumes": [INDUCTION]} | _CLAIMS[name]
    fields["hypotheses"] = [*fields["hypotheses"], _GRADIENTS]
    return Claim(name=f"bptt-{name}", formula=_unspoiled, proof=functools.partial(_for_any_steps, name), **fields)


class _Lag(NamedTuple):
    """A mutant builds a lag that is longer than it is said to be, or spoils what a mode gives."""

    excess: int = 0
    spoiled: Spoiling = _unspoiled


def _lagged(gaps: tuple[sp.Expr, ...], size: int = 0) -> Equations:
    """A series, delayed by one gap after another. `size` is the value of a gap that is a size."""
    y, recurrences, numbers = variable("x", level=Level.STEP), dict[Node, Recurrence](), itertools.count()
    for gap in gaps:
        y, own = delayed(y, gap, lambda shape: STATE(Role.STATE, f"held{next(numbers)}", shape, Level.STEP))
        recurrences |= own

    def resized(node: Node, operands: list[Node]) -> Node:
        return node.op.build(operands, with_lengths(node.attributes, lambda length: length.subs(_GAP, size)))

    return Equations({"y": y}, recurrences).rebuild(resized)


_GAP = size_symbol("k")
#: One state, a chain, a queue, and the longer queue of a size, which may be 1.
_LAGS: dict[str, tuple[tuple[sp.Expr | int, ...], int]] = {
    "k = 1": ((1,), 0),
    "a chain of 2": ((1, 1), 0),
    "a queue of 5": ((5,), 0),
    **{f"a size of {size}": ((_GAP,), size) for size in (1, 2)},
}


def _lag_steps(lag: _Lag) -> Iterator[Step]:
    (t,), last = indices([own_steps(Level.STEP.clock)]), own_steps(Level.STEP.clock)
    for label, (gaps, size) in _LAGS.items():
        network = _lagged(tuple(map(sp.S, gaps + (1,) * lag.excess)), size)
        k, (x,), y = size or sum(gaps), _inputs(network), network.results["y"]
        w, early, late = variable("w", level=Level.STEP), [*map(sp.S, range(k))], [last - 1 - j for j in range(k)]
        backward, moved = lag.spoiled(_gradients(network, Seed(y, w, Level.STEP))), lag.spoiled(_tangents(network)[0])
        for says, equations, key, source, shift, ends in [
            ("The states give the value of $k$ steps before, and 0 until then.", network, "y", x, -k, early),
            ("Reverse mode gives the cotangent of $k$ steps later, or 0.", backward, x.leaf.key, w, k, late),
            ("Forward mode lags the tangent.", moved, Role.TANGENT.of("y"), _directions(network)[x], -k, early),
        ]:
            read = Reading(equations)
            found = [read.unfolded(read.entry(equations.results[key], now, ())) for now in (t, *ends)]
            yield Step(says, [read.entry(source, t + shift, ()), *[0] * k], found, label)


def _lag_claim() -> Claim:
    return Claim(
        name="bptt-lag",
        title="The adjoint of a lag looks ahead",
        statement=[r"y_t = x_{t-k}, \quad \bar{x}_t = \bar{y}_{t+k}, \quad \dot{y}_t = \dot{x}_{t-k}"],
        hypotheses=[r"$y$ is the lag of $x$ by $k$ steps, and a value outside the steps $1, \dots, T$ is 0."],
        scope="any T; k = 1, 2 and 5, in each form that a lag takes",
        formula=_Lag(),
        proof=_lag_steps,
        mutants={
            "a lag that is off by one": _Lag(excess=1),
            "a carry that runs the wrong way": _Lag(spoiled=_turned(Role.CARRY)),
        },
    )


class _Batch(NamedTuple):
    """A mutant runs every row to the length of the longest, or spoils what a mode gives."""

    is_padded: bool = False
    spoiled: Spoiling = _unspoiled


def _unequal_batches() -> Iterator[tuple[str, Equations, tuple[int, ...], tuple[int, ...]]]:
    """Each network, with the steps of its rows on the default clock and on the other. A stack needs equal ones."""
    small = Sizes(*[sp.S.One] * 4)
    for label, make in (pair for networks in NETWORKS.values() for pair in networks.items()):
        stacked = [node.attributes[0] for node in make(small).order() if node.op is timeline.stack_over_time]
        lengths = (2, 2, 2) if Level.STEP in stacked else (3, 1, 0)
        yield label, make(small), lengths, (2, 2, 2) if stacked else (1, 3, 2)
    for label, (gaps, size) in _LAGS.items():
        lagged = _lagged(tuple(map(sp.S, gaps)), size)
        loss = timeline.total(elementwise.exp(lagged.results["y"]), Level.STEP, Level.CALL)
        yield f"a lag, with {label}", lagged.with_results({"loss": loss}), (7, 3, 1), (1, 1, 1)


def _unrolled_steps(batch: _Batch) -> Iterator[Step]:
    for label, network, lengths, others in _unequal_batches():
        true = Evaluation(network.recurrences, lengths, on_clocks={SOURCE.clock: others})
        (loss,), directions = true.everywhere(network.results["loss"]), _directions(network)
        slopes = {x: [partial(loss, own) for own in true.everywhere(x)] for x in directions}
        change = sp.Add(
            *(a * b for x in slopes for a, b in zip(slopes[x], true.everywhere(directions[x]), strict=True))
        )
        if batch.is_padded:
            lengths, others = ((max(own),) * len(own) for own in (lengths, others))
        backward, moved = batch.spoiled(_gradients(network)), batch.spoiled(_tangents(network)[0])
        run = functools.partial(Evaluation, lengths=lengths, on_clocks={SOURCE.clock: others})
        gradients = run(backward.recurrences)
        found = {
            own: slope
            for x in slopes
            for own, slope in zip(
                gradients.everywhere(x), gradients.everywhere(backward.results[x.leaf.key], x.level), strict=True
            )
        }
        yield Step(
            "With nothing assumed, reverse mode gives the partial derivatives of the unrolled loss.",
            list(slopes.values()),
            [found[own] for x in slopes for own in true.everywhere(x)],
            label,
        )
        tangent = run(moved.recurrences).everywhere(moved.results[Role.TANGENT.of("loss")])
        yield Step("Forward mode gives its differential.", change, tangent, label)


def _unrolled_claim() -> Claim:
    return Claim(
        name="bptt-unequal-lengths",
        title="Each example takes only its own steps",
        statement=[r"L = \sum_n L_n, \quad \bar{\theta} = \frac{\partial L}{\partial \theta}, \quad \dot{L} = dL"],
        hypotheses=[
            "The network is any of those in the claims on states, passes, clocks, stacks and lags.",
            "$L_n$ is the loss over the steps that example $n$ has on each clock. All stacks are equally long.",
        ],
        scope="generic functions of scalars; three examples of 0 to 3 steps, and up to 7 for a lag",
        formula=_Batch(),
        proof=_unrolled_steps,
        mutants={
            "padding that reaches a sum": _Batch(is_padded=True),
            **{says: _Batch(spoiled=spoiled) for says, spoiled in (_WRONG_WAY | _UNSEEDED).items()},
        },
    )


CLAIMS: dict[str, Callable[[], Claim]] = {
    **{f"bptt-{name}": functools.partial(_claim_for_any_steps, name) for name in NETWORKS},
    "bptt-lag": _lag_claim,
    "bptt-unequal-lengths": _unrolled_claim,
}
