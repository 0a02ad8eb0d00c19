"""How a generated module describes its model to the code that checks arguments and runs kernels."""

from __future__ import annotations

import bisect
import functools
import re
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any, NamedTuple

# What an array has one value for.
PER_CALL, PER_ROW, PER_STEP = "call", "row", "step"
#: With a clock's name after it, the size that is an example's own steps. In a plan it is the padded steps.
OWN_STEPS = "__steps_on_"
#: Ends the name of an entry point's leaner twin, which a model has if its loss is costly.
WITHOUT_LOSS = "_without_loss"
#: The entry point of a sampled model whose gradients are its Hessian times a direction, and that of its baselines.
SAMPLED_HVP, PILOT_OF_HVP = "sampled_hvp", "sampled_hvp_pilot"
#: The entry point that gives the loss of a calibration, with the values whose squares that adds up.
RESIDUALS = "forward_residuals"
#: What a sampled loss is on fixed draws: smooth; kinked, with the gradient for its slope; or neither.
SMOOTH, KINKED, ROUGH = "smooth", "kinked", "rough"
#: The phases of a pullback that has a tape. All else runs whole.
WHOLE, FORWARD, BACKWARD = "", "forward", "backward"
#: The arrays that say when the steps of a call on a mesh are. The first has an entry more than the steps.
TIME_KEYS = ("times", "duration")
#: With fewer paths than this, nothing shows that a few of them swamp the rest.
ENOUGH_PATHS = 16


def argument_name(key: str) -> str:
    """How the caller knows an array."""
    role, _, name = key.rpartition(":")
    if role in ("start", "noise", "lengths"):
        return f"{'state' if role == 'start' else role}[{name!r}]"
    return f"the cotangent of {name}" if role == "cotangent" else name


def size_name(formula: str) -> str:
    """As the model writes it."""
    return re.sub(OWN_STEPS + r"(\w+)", lambda own: f"{'sg' if own[1] == 'time' else own[1]}.steps", formula)


class Field(NamedTuple):
    """A parameter, input, state or output. Lengths are formulas in the sizes. Only the loss reads an `optional` one.

    One that is `sampled` depends on draws, so it has a sample axis. `no_gradient` says why `wrt` cannot name it.
    """

    role: str
    per: str
    shape: tuple[str, ...] = ()
    index: str | None = None  # type: ignore[assignment]
    optional: bool = False
    sampled: bool = False
    no_gradient: str = ""
    init: Any = None
    lower: Any = None
    upper: Any = None
    #: That of a state, or of what has a value for each step.
    clock: str = "time"
    #: Of noise that is uniform between 0 and 1, and not standard normal.
    uniform: bool = False
    #: Why a parameter of a sampled model has no second derivatives.
    no_hessian: str = ""


class EntryPoint(NamedTuple):
    """One set of equations. It reads `inputs`, adds up `sums` over the call, and writes `results` for rows or steps.

    Rows that share a place in one of the `added` results each add to it.
    `work` is roughly the multiply-adds of one point, `costs` what they come to in each layout, and `footprint` the
    numbers that it computes. `weights` counts those in shared matrix products: in all, and inside recurrences.
    """

    inputs: dict[str, str]
    sums: tuple[str, ...]
    results: dict[str, str]
    added: tuple[str, ...]
    work: str
    costs: dict[str, str]
    footprint: str
    weights: tuple[str, str]
    kernels: dict[str, Callable[[Any], None]]
    #: The formula for the number of terms in each sum that may be too long for float32.
    long_sums: tuple[str, ...] = ()
    #: The inputs and results that are int64.
    integers: tuple[str, ...] = ()
    #: What the routines and products on shared matrices cost a call, where its lanes are points.
    setup: str = "0"
    #: The multiply-adds on large matrices that a team can share: once a call, and for each row.
    team_work: tuple[str, str] = ("0", "0")
    #: The sums to which each point adds only the rows that it looked up, each with the inputs that name all the
    #: rows that are read, if some do.
    lookups: dict[str, tuple[str, ...]] | None = None
    #: Whether checkpoints would repeat some sweep more than once.
    has_many_passes: bool = False
    #: Whether a pullback's kernels can also run in two phases, of which the first gives the results of `forward`.
    has_phases: bool = False
    #: One that reduces over samples has no kernels. These entry points run in its place, for every sample or for one.
    rounds: tuple[tuple[str, bool], ...] = ()


class Watch(NamedTuple):
    """What would make a sampled gradient for one of `names` wrong, and the message that refuses it."""

    kind: str
    names: tuple[str, ...]
    message: str

    def bears_on(self, wrt: tuple[str, ...], samples: int) -> bool:
        return not set(wrt).isdisjoint(self.names) and (samples >= ENOUGH_PATHS or not self.kind.startswith("swamp"))


class Description(NamedTuple):
    """`constraints` are formulas that must be whole and not negative, each with its refusal.

    `checks` say what each "check:" sum counts.
    `other_spellings` are the names that Python has normalised from what their author typed.
    """

    name: str
    dtype: str
    sizes: tuple[str, ...]
    fixed_sizes: dict[str, int]
    constraints: tuple[tuple[str, str], ...]
    has_time: bool
    #: The names of its time axes.
    clocks: tuple[str, ...]
    has_duration: bool
    is_random: bool
    other_spellings: tuple[str, ...]
    checks: dict[str, str]
    watches: dict[str, Watch]
    fields: dict[str, Field]
    tables: dict[str, Any]
    entry_points: dict[str, EntryPoint]
    fingerprint: str
    #: In float32, the formula for the range of each whole number that the model computes with, and what that is.
    counters: dict[str, str] | None = None
    #: Whether calls must give `training=`. Its masks follow `seed=`, and alone do not make it `is_random`.
    has_dropout: bool = False
    #: "bfloat16" if the factors of products with shared matrices may be rounded to that.
    products: str = "full"
    #: Whether it has matrices that the threads of a team could share out.
    has_teams: bool = False
    #: So that no integer wraps: a formula in the sizes, `__steps` and `__start`, its largest value, and the refusal.
    limits: tuple[tuple[str, int, str], ...] = ()
    has_several_clocks: bool = False
    #: The clocks whose `OWN_STEPS` are the length of an axis. Kernels get those after the other sizes.
    stacked_clocks: tuple[str, ...] = ()
    #: The clock on which the loss has a term for each step, if there is one.
    loss_clock: str = ""
    #: Why a series cannot be cut into batches that carry the state, if it cannot.
    cannot_carry: str = ""
    #: If not, it lacks the entry points that `sg.compile` derives on their first use.
    is_complete: bool = True
    #: Whether those give a Hessian or a Jacobian in one run, as they do for a regression.
    has_matrices: bool = False
    #: A hash of the loss's equations, which is the same for each back end, dtype and choice of fixed sizes.
    loss_digest: str = ""
    #: Whether it reduces over samples or reads their number, and whether such a reduction weighs a draw's score.
    has_pools: bool = False
    has_pooled_scores: bool = False
    #: Whether its second derivatives do.
    has_pooled_hvp: bool = False
    #: SMOOTH, KINKED or ROUGH.
    sample_loss: str = ""
    #: Whether its kernels hold the loss still, whose gradient is then taken by differences.
    has_differences: bool = False
    #: For each comparison in an `sg.constraint`: its name, its sign, the formula for its entries, and if it is linear.
    relations: tuple[tuple[str, str, str, bool], ...] = ()
    #: Whether its kernels run on the substeps of any times, and whether a second model chooses those.
    has_mesh: bool = False
    is_adaptive: bool = False
    #: If some states read no data: entry points that give the gradient in turn, each for all examples or for one.
    common_rounds: tuple[tuple[str, bool], ...] = ()

    def named(self, *roles: str) -> tuple[str, ...]:
        return tuple(name for name, field in self.fields.items() if field.role in roles)

    def shape_of(self, key: str, sizes: dict[str, int]) -> tuple[int, ...]:
        """The shape for one point of a field, or of a key such as "grad:W" that belongs to it."""
        return tuple(max(int(formula_value(length, sizes)), 0) for length in self.field_of(key).shape)

    def field_of(self, key: str) -> Field:
        role, _, name = key.rpartition(":")
        if "lengths" in (key, role) or (role == "start" and name in self.clocks):
            return Field(role, PER_ROW)
        if self.has_mesh and key in TIME_KEYS:
            return Field(key, PER_STEP if key == "times" else PER_ROW)
        if role == "score":
            return Field(role, PER_STEP, clock=self.loss_clock) if self.loss_clock else Field(role, PER_ROW)
        is_derived = role in ("start", "final", "output", "cotangent", "grad", "direction", "curvature", "tangent")
        return self.fields.get(name if is_derived else key) or Field(role, PER_CALL)

    def broken_constraint(self, sizes: dict[str, int]) -> str | None:
        for formula, refusal in self.constraints:
            if unknown_sizes(formula, sizes):
                continue
            value = formula_value(formula, sizes)
            if value < 0 or value != int(value):
                given = ", ".join(f"{size_name(name)} = {sizes[name]}" for name in parsed_formula(formula).co_names)
                return f"{self.name} cannot take {given}: {refusal}"
        return None


@functools.cache
def parsed_formula(formula: str) -> Any:
    """Formulas are arithmetic on sizes, written by the generator. Nothing from a caller ever comes here."""
    return compile(formula, "<size>", "eval")


def unknown_sizes(formula: str, sizes: dict[str, int]) -> list[str]:
    return [name for name in parsed_formula(formula).co_names if name not in sizes]


@functools.cache
def exact_type_for(formula: str) -> type:
    """Fractions are exact under division too, and ten times as slow."""
    return Fraction if "/" in formula.replace("//", "") or "**(" in formula else int


def formula_value(formula: str, sizes: dict[str, int]) -> Any:
    code, number = parsed_formula(formula), exact_type_for(formula)
    return eval(code, {}, {name: number(sizes[name]) for name in code.co_names if name in sizes})


def infer_sizes(lengths: Iterable[tuple[str, int, str]]) -> tuple[dict[str, int], dict[str, str]]:
    """From (formula, length, array name) triples: each size that they settle, and the array that settled it."""
    sizes: dict[str, int] = {}
    origins: dict[str, str] = {}
    # A floor division gives one length for several sizes.
    pending = sorted((own for own in lengths if "//" not in own[0]), key=lambda triple: not triple[0].isidentifier())
    while solvable := next((triple for triple in pending if len(unknown_sizes(triple[0], sizes)) == 1), None):
        formula, length, origin = solvable
        (name,) = unknown_sizes(formula, sizes)
        if formula == name:
            sizes[name], origins[name] = max(length, 1), origin
            continue

        def value_at(size: int, formula: str = formula, name: str = name) -> Any:
            return formula_value(formula, {**sizes, name: size})

        sense = 1 if value_at(2) > value_at(1) else -1
        place = bisect.bisect_left(range(1, 2**40), sense * length, key=lambda size: sense * value_at(size))
        sizes[name], origins[name] = place + 1, origin
    return sizes, origins
