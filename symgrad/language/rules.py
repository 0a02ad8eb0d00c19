"""The rules that only a whole model can break: on time, on noise, and on how the loss is counted."""

from __future__ import annotations

import difflib

import sympy

from ..errors import ModelError, Source
from ..ir import INPUT, STATE, Level, Node, Role, Specification, constant_value, reachable, show, topological_order
from ..ir.lengths import Quotient, own_steps
from ..ir.operations import LAW, Fold, is_draw
from ..ir.operations.increments import ADVANCE, WIENER, Order, is_continuous, orders_in
from ..ir.operations.integrals import addends
from ..ir.operations.timeline import step_count
from ..ir.types import DEFAULT_CLOCK
from .body import Body
from .integers import check_integers
from .networks import check_rates
from .passes import check_passes
from .penalties import with_shared_data
from .samples import check_pools


def check_equations(model: Specification, body: Body) -> None:
    check_integers(model)
    results = model.equations.results
    if not results.keys() - {"penalty"}:
        raise ModelError("the model computes nothing", "add a `loss`, or an `sg.output`", model.declared_at[""])
    for key in ("loss", "penalty"):
        if key in results and results[key].shape:
            raise ModelError(
                f"`{key}` must be a scalar, and its shape is {show(results[key].shape)}",
                "reduce it with `sg.sum` or `sg.mean`",
                model.declared_at[key],
            )
    if "penalty" in results and "loss" not in results:
        raise ModelError(
            "`penalty` is added to the loss, and the model has none", "call it `loss`", model.declared_at["penalty"]
        )
    if "penalty" in results and with_shared_data(model).equations.results["penalty"].level is not Level.CALL:
        raise ModelError(
            "`penalty` is counted once a call, so it can read only parameters, and data that all examples share",
            "move the terms that read series, states or draws into `loss`",
            model.declared_at["penalty"],
        )
    _check_spelling(model, body)
    _check_ownership(model, body)
    check_rates(model)
    check_passes(model, body)
    check_pools(model)
    _check_noise_is_in_increments(model)
    _check_names_of_options(model, body)
    if "loss" in results and results["loss"].level.clock:
        _check_counting(results["loss"], model.declared_at["loss"])
        if results["loss"].level is Level.STEP and is_continuous(model.equations):
            _check_integral(results["loss"], model.declared_at["loss"])


def _check_spelling(model: Specification, body: Body) -> None:
    """A line that nothing reads is dropped, and with it a loss or a penalty whose name is mistyped.

    A name such as `penalty_2` is no slip of the finger, and may be left unread on purpose.
    """
    used = {*model.equations.order(), *model.relations.order()}
    for node, (_, attribute) in body.attributes.items():
        if attribute in ("loss", "penalty") and node not in used:
            raise ModelError(
                f"nothing reads this line, as a layer's `.{attribute}` is not the model's",
                f"add it to the `{attribute}` in the class body, or give it another name",
                body.sources[node],
            )
    unread = [name for node, name in body.names.items() if node.operands and node not in used and name.isalpha()]
    for key in (key for key in ("loss", "penalty") if key not in model.equations.results):
        for name in unread:
            if difflib.SequenceMatcher(None, name.lower(), key).ratio() > 0.85:
                raise ModelError("nothing reads this line", f"call it `{key}`, or remove it", model.declared_at[name])


def _check_ownership(model: Specification, body: Body) -> None:
    own = {d.thing.node.leaf for d in body.declarations if d.role not in (Role.SIZE, Role.OUTPUT, Role.CONSTRAINT)}
    clocks = {DEFAULT_CLOCK, *body.clocks}
    lengths = {*model.sizes, *map(own_steps, clocks)}
    starts = {node: name for name, root in model.start_expressions.items() for node in topological_order([root])}
    # What no equation holds, with the declaration to blame.
    starts |= {
        x: key.partition(":")[0] for key, root in model.relations.results.items() for x in topological_order([root])
    }
    for node in [*model.equations.order(), *model.leaves.values(), *starts]:
        has_leaf = is_draw(node) or node.op in (INPUT, STATE, LAW, WIENER)
        is_declared = has_leaf and node.leaf.name.startswith("#")
        parts = [*node.shape, constant_value(node) or sympy.S.Zero]
        counted = node.attributes if node.op is step_count else node.level.clocks
        is_foreign = any(part.free_symbols - lengths for part in parts) or not clocks.issuperset(counted)
        if is_foreign or (is_declared and node.leaf not in own):
            raise ModelError(
                "this uses a size, clock, parameter, input, state or draw that the model does not declare",
                "declare it in this class; models share parameters by sharing one dict",
                model.declared_at[starts[node]] if node in starts else model.equations.source_of(node),
            )


def _check_counting(loss: Node, source: Source) -> None:
    once = [term for term in reachable([loss], addends) if not term.level.clock]
    if any(isinstance(node.op, Fold) or node.op is LAW for node in topological_order(once)):
        raise ModelError(
            "the loss varies in time, so it is summed over steps, and that would count its term of `.final`, of "
            "a stack, a reduction over time or the `log_density` or `kl` of a draw made once, at every step",
            "write `loss = sg.sum_over_time(step) + term`",
            source,
        )


def _read_at_this_step(root: Node) -> list[Node]:
    """What `root` reads, other than through a state's increment or a reduction over time."""
    return reachable([root], lambda node: () if node.op is ADVANCE or isinstance(node.op, Fold) else node.operands)


def _check_noise_is_in_increments(model: Specification) -> None:
    equations = model.equations
    order = equations.order()
    roots = [*equations.results.values(), *(node for rule in equations.recurrences.values() for node in rule[:2])]
    roots += [node for node in order if isinstance(node.op, Fold)]
    for root in roots if any(node.op is WIENER for node in order) else ():
        read = _read_at_this_step(root.operands[0] if isinstance(root.op, Fold) else root)
        if any(node.op is WIENER for node in read):
            raise ModelError(
                "a Wiener increment can be read only by a state's `.d`",
                "write `x.d = …` in place of `x.next = x + …`; for an integral, add a state with `gain.d = f * dW`",
                equations.source_of(root, model.declared_at[""]),
            )


def _check_names_of_options(model: Specification, body: Body) -> None:
    inputs = (own for own in body.declarations if own.role in (Role.DATA, Role.SERIES, Role.PARAM))
    for own in inputs if is_continuous(model.equations) else ():
        if own.name in ("times", "duration") or (own.name in ("substeps", "tolerance") and own.role is not Role.PARAM):
            raise ModelError(
                f"`{own.name}` is an option of a model in continuous time, so no `sg.{own.role}` can be called that",
                "choose another name",
                own.source,
            )


def _check_integral(loss: Node, source: Source) -> None:
    """A sum over steps that nothing ties to observations would grow with their number."""
    read = _read_at_this_step(loss)
    reads_a_series = any(node.op is INPUT and node.leaf.role is Role.SERIES for node in read)
    if not reads_a_series and orders_in(loss)[loss] is not Order.LINEAR:
        raise ModelError(
            "the loss varies in time and reads no series, so in continuous time each term must carry one factor `dt`",
            "write `loss = rate * sg.dt` for an integral along the path, or read `.final`; the time span is "
            "`sg.sum_over_time(sg.dt)`",
            source,
        )


def check_sizes_are_known(model: Specification) -> None:
    """Each size must follow, one at a time, from the shapes of the arrays that every call has."""
    lengths = [length for node in model.declared(Role.PARAM, Role.DATA, Role.SERIES).values() for length in node.shape]
    lengths, unknown = [length for length in lengths if not length.has(Quotient)], set(model.sizes)
    while settled := [free for length in lengths if len(free := length.free_symbols & unknown) == 1]:
        unknown -= set().union(*settled)
    for size in (size for size in model.sizes if size in unknown):
        raise ModelError(
            f"the size {size} cannot be read from the shape of any parameter or input",
            f"make it an int, or fix it with `--size {size}=…` or `sizes=`",
            model.declared_at[size.name],
        )
