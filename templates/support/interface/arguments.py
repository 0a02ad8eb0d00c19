"""The arguments of a call as people give them, made into the arrays that the kernels know, under their keys."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .clocks import as_option, by_clock, lengths_keys
from .conversion import as_count, as_numbers
from .description import PER_CALL, PER_STEP, TIME_KEYS, Description, argument_name
from .labels import OF_EXAMPLES, Labels, check_labels, labels_in
from .ragged import Examples, common_lengths, examples_in
from .rounding import InputColumns, cast_checked, require_columns_apart, require_differences
from .spelling import spellings_in
from .tables import in_memory


class Arguments(dict[str, Any]):
    """Arrays by key, with the `labels` that they came with, and the `spellings` of names that were typed otherwise."""

    labels: Sequence[Labels] = ()
    spellings: Mapping[str, str] = {}


class Framework(NamedTuple):
    """Another library's arrays, which stay as they are.

    `adopt` makes one of a NumPy array, and `values` gives one to NumPy, or None while it is traced.
    """

    array_type: Any
    xp: Any
    adopt: Callable[[Any], Any]
    values: Callable[[Any], np.ndarray | None]


def state_names(model: Description) -> list[str]:
    return [*model.named("state"), *model.clocks]


def draw_names(model: Description) -> list[str]:
    """An estimator's own noise has a second colon in its key."""
    return [key.partition(":")[2] for key in model.named("noise") if key.count(":") == 1]


def by_key(model: Description, params: Any, inputs: Mapping[str, Any], lengths: Any, state: Any, noise: Any) -> Any:
    """The arguments as they were given, in a flat dict."""
    given, spellings = Arguments(), {}

    def names_in(what: str, typed: Any, known: Collection[str]) -> dict[Any, Any]:
        found = spellings_in(what, typed, known)
        spellings.update({name: own for name, own in found.items() if name != own})
        return found

    parameters, expected = model.named("param"), model.named("data", "series")
    expected += tuple(key for key in TIME_KEYS if key in inputs and getattr(model, "has_mesh", False))
    keys = list(params.keys()) if hasattr(params, "keys") else None
    typed = names_in("params", keys or (), parameters)
    for name in parameters:
        try:
            given[name] = params[typed.get(name, name)]
        except (KeyError, IndexError, TypeError):
            came = f"is a {type(params).__name__}" if keys is None else f"has {keys}"
            raise TypeError(f"params must be a dict that holds {name}, and it {came}") from None
    for name, own in names_in("the call", inputs, expected).items():
        if name not in expected:
            listed = ", ".join(expected) or "none"
            raise TypeError(f"{name} is not an input or an option here; {model.name}'s inputs are: {listed}")
        given[name] = inputs[own]
    given.update({lengths_keys(model)[clock]: own for clock, own in by_clock(model, "lengths", lengths).items()})
    for option, role, group in [("state", "start", state), ("noise", "noise", noise)]:
        if group is None:
            continue
        known = state_names(model) if option == "state" else draw_names(model)
        if not isinstance(group, Mapping):
            raise TypeError(f"{option} must be a dict with keys among {known}, and is a {type(group).__name__}")
        for name, own in names_in(option, group, known).items():
            if name not in known:
                raise ValueError(f"{option} has the key {name!r}, and {model.name} has only {known}")
            given[f"{role}:{name}"] = group[own]
    given.spellings = spellings
    return given


def converted(
    model: Description,
    given: Mapping[str, Any],
    steps: Any = None,
    earlier: Sequence[Labels] = (),
    framework: Framework | None = None,
) -> Arguments:
    """Real arrays take the model's dtype. Ragged series are padded, and give the lengths if there are none."""
    dtype, arrays, listed, labelled = np.dtype(model.dtype), Arguments(), {}, []

    def is_time(key: str) -> bool:
        return key in TIME_KEYS and key not in model.fields

    def as_array(key: str, part: Any) -> Any:
        is_theirs = framework is not None and isinstance(part, framework.array_type)
        return part if is_theirs else as_numbers(argument_name(key), part, np.dtype(float) if is_time(key) else dtype)

    for key, own in given.items():
        if type(own) is np.ndarray and own.dtype.kind in "fiub":
            arrays[key] = own
            continue
        field, own = model.field_of(key), in_memory(own)
        as_part = functools.partial(as_array, key)
        if model.has_time and field.per == PER_STEP and (examples := examples_in(key, own, field, as_part)):
            listed[key], arrays[key], ndim = examples, None, examples.longest.ndim + 1
        else:
            arrays[key] = as_array(key, own)
            ndim = arrays[key].ndim
        found = labels_in(model, key, own, ndim)
        # `times` has an entry more than a series, so only its examples can be compared.
        labelled += [x for x in found if x.axis == OF_EXAMPLES] if key == "times" and is_time(key) else found
    lengths = {}
    for clock, lengths_key in lengths_keys(model).items():
        known = arrays.get(lengths_key)
        if framework and isinstance(known, framework.array_type):
            known = framework.values(known)
        if known is not None and known.dtype == bool:
            name = argument_name(lengths_key)
            raise TypeError(f"{name} must hold the number of steps of each example, and got a mask of booleans")
        on_clock, width = {key: own for key, own in listed.items() if model.field_of(key).clock == clock}, 0
        if any(examples.is_ragged for examples in on_clock.values()):
            if known is None and lengths_key in arrays:
                raise TypeError(
                    "lengths that are traced cannot be compared with a list of unequal series: leave them out"
                )
            own_lengths, width = common_lengths(on_clock, known), padded_steps(model, clock, arrays, on_clock, steps)
            if known is None:
                arrays[lengths_key] = known = np.array(own_lengths, np.int64)
        lengths[clock] = known
        for key, examples in on_clock.items():
            if framework and any(isinstance(part, framework.array_type) for part in examples.parts):
                examples.parts = [framework.adopt(part) for part in examples.parts]
                examples.longest = framework.adopt(examples.longest)
                arrays[key] = framework.xp.stack(examples.padded(width, framework.xp))
            else:
                arrays[key] = as_array(key, examples.padded(width, np))
    if labelled:
        check_labels(model, labelled, {key: tuple(array.shape) for key, array in arrays.items()}, earlier)
    large: list[InputColumns] = []
    for key, array in arrays.items():
        if type(array) is not np.ndarray:
            continue
        if is_time(key):
            arrays[key] = cast_checked(key, array, np.dtype(np.float64))
        elif key.startswith("start:") and key.removeprefix("start:") in lengths:
            arrays[key] = as_clock(array)
        elif array.dtype != dtype and key.partition(":")[0] != "lengths" and not (field := model.field_of(key)).index:
            arrays[key] = in_model_dtype(model, key, array, lengths.get(field.clock), labelled, large)
    require_columns_apart(large, dtype)
    arrays.labels, arrays.spellings = labelled, getattr(given, "spellings", {})
    return arrays


def as_clock(time: np.ndarray) -> np.ndarray:
    return time.astype(np.float64 if time.dtype.kind == "f" else np.int64)


def padded_steps(
    model: Description, clock: str, arrays: Mapping[str, Any], listed: Mapping[str, Examples], steps: Any
) -> int:
    """As many as the longest example has. `steps=` may ask for more, and so may a padded array if there are lengths."""
    name = argument_name(next(key for key, examples in listed.items() if examples.is_ragged))
    asked = by_clock(model, "steps", steps).get(clock, 0)
    most = max(*(max(own.lengths) for own in listed.values()), as_count("steps", asked, 0))
    for key, array in arrays.items():
        field = model.field_of(key)
        if key not in listed and (field.per, field.clock) == (PER_STEP, clock) and array.ndim > len(field.shape):
            if (count := array.shape[-1 - len(field.shape)] - (field.role == "times")) > most and lengths_keys(model)[
                clock
            ] not in arrays:
                raise ValueError(
                    f"{argument_name(key)} has {count} steps, and the longest example of {name} has {most}: if the "
                    f"rest is padding, add {as_option(model, 'lengths', clock)}"
                )
            most = max(most, count)
    return most


def steps_read(shape: tuple[int, ...], lengths: np.ndarray, has_batch_axis: bool) -> np.ndarray | None:
    """A mask of this shape, which ends in the steps. None if the lengths do not fit it, which the plan will say."""
    if not has_batch_axis or not lengths.ndim:
        return np.broadcast_to(np.arange(shape[-1]) < lengths.max(initial=0), shape)
    if lengths.shape != shape[:1]:
        return None
    return np.broadcast_to(np.arange(shape[-1]) < lengths.reshape(-1, *[1] * (len(shape) - 1)), shape)


def in_model_dtype(
    model: Description,
    key: str,
    array: np.ndarray,
    lengths: np.ndarray | None,
    labelled: Sequence[Labels],
    large: list[InputColumns],
) -> np.ndarray:
    """`large` collects the inputs that `require_columns_apart` must see."""
    field, name, dtype = model.field_of(key), argument_name(key), np.dtype(model.dtype)
    if field.per == PER_CALL:
        return cast_checked(name, array, dtype)
    outer = array.shape[: max(array.ndim - len(field.shape), 0)]
    is_series, read = field.per == PER_STEP and bool(outer), None
    if model.has_time and is_series and lengths is not None:
        read = steps_read(outer, lengths, len(outer) > 1 + field.sampled)
    narrow = cast_checked(name, array, dtype, read)
    if field.role not in ("data", "series") or array.dtype.kind != "f" or array.itemsize <= dtype.itemsize:
        return narrow
    used = array if read is None else array[read]
    columns = array.shape[-1] if field.shape and array.ndim > 1 and used.size > array.shape[-1] else 1
    has_steps = is_series and len(field.shape) < 2 and (columns > 1 or math.prod(array.shape[len(outer) :]) == 1)

    def name_of(column: int | None) -> str:
        if column is None or columns == 1:
            return name
        own = [own.values for own in labelled if (own.key, own.number, own.word) == (key, array.ndim - 1, "columns")]
        return f"the column {own[0][column] if own else column!r} of {name}"

    def series() -> np.ndarray:
        return (np.arange(math.prod(outer)) if read is None else np.flatnonzero(read)) // outer[-1]

    if used.size:
        require_differences(
            InputColumns(used.reshape(-1, columns), name_of, series if has_steps else None), dtype, large
        )
    return narrow
