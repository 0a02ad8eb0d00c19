"""Arrays are matched by position. Where their labels tell another story, the call is refused."""

from __future__ import annotations

import datetime
import itertools
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .conversion import DURATION_TYPES, NUMBER_TYPES, is_date
from .description import PER_CALL, PER_STEP, Description, argument_name
from .tables import axis_labels, is_missing, listed_parts

#: The axes that a model's equations never show. No size has such a name.
OF_EXAMPLES, OF_SAMPLES, OF_STEPS = "the examples", "the samples", "the steps"
HIDDEN_AXES = (OF_EXAMPLES, OF_SAMPLES, OF_STEPS)
TIME_TITLE = r"(?i)(.*[_ ])?(t|(date)?time(stamp)?|date|step|period|year|quarter|month|week|day|hour|minute|second)s?"
#: Dates that were read as text: those that sort as text does, and the others.
SORTABLE_DATE, OTHER_DATE = r"\d{4}(-\d\d(-\d\d([ T].*)?)?|Q\d)", r"\d\d?[/.]\d\d?[/.]\d{4}( .*)?|\d{4}/\d\d?/\d\d?"
BY_POSITION = "or pass .to_numpy() to go by position"


class Labels(NamedTuple):
    """Those of one `axis` of an argument: a hidden one, or the formula of its size. `values` may be None.

    `place` is where the labelled object lies in the lists that hold it, and `example` the one that it is part of.
    """

    key: str
    axis: str
    number: int
    place: tuple[int, ...]
    example: int | None
    is_parameter: bool
    #: That of its steps, if this is their axis.
    clock: str
    word: str
    values: Any
    title: Any

    def __str__(self) -> str:
        return f"the {self.word} of {argument_name(self.key)}{''.join(f'[{k}]' for k in self.place)}"

    @property
    def role(self) -> str:
        return self.axis if self.axis in HIDDEN_AXES else f"the axis of size {self.axis}"

    @property
    def first(self) -> Any:
        return None if self.values is None else next(iter(self.values[:1]), None)

    @property
    def are_names(self) -> bool:
        return isinstance(self.first, str)

    @property
    def are_positions(self) -> bool:
        """Whether they are what pandas gives where nobody chose any."""
        return isinstance(self.first, numbers.Integral) and np.array_equal(self.values, np.arange(len(self.values)))

    def levels_of_time(self) -> list[bool]:
        """For each level of the labels, whether its title or its values say that it counts time."""
        titles = getattr(self.values, "names", ())
        levels = zip(titles, self.first or (), strict=False) if len(titles) > 1 else [(self.title, self.first)]
        return [
            is_date(label)
            or isinstance(label, (datetime.time, *DURATION_TYPES))
            or bool(isinstance(label, str) and re.fullmatch(f"{SORTABLE_DATE}|{OTHER_DATE}", label))
            or bool(re.fullmatch(TIME_TITLE, str(title)))
            for title, label in levels
        ]


def labels_in(model: Description, key: str, given: Any, ndim: int) -> list[Labels]:
    """`ndim` is that of the array that `given` has become."""
    field = model.field_of(key)
    axes = [OF_STEPS, *field.shape] if field.per == PER_STEP else [*field.shape]
    if field.sampled and (ndim > len(axes) + 1 or not key.startswith("start:")):
        axes.insert(0, OF_SAMPLES)
    if field.per != PER_CALL and ndim > len(axes):
        axes.insert(0, OF_EXAMPLES)

    def search(part: Any, place: tuple[int, ...]) -> Iterator[Labels]:
        example = place[0] if place and axes[0] == OF_EXAMPLES else None
        if not isinstance(part, list | tuple):
            for axis, labels in axis_labels(part).items():
                number = len(place) + axis
                clock = field.clock if axes[number] == OF_STEPS else ""
                yield Labels(key, axes[number], number, place, example, field.role == "param", clock, *labels)
        for k, inner in enumerate((listed_parts(part) or ()) if len(place) + 1 < ndim else ()):
            is_row = isinstance(inner, list) and len(place) + 2 == ndim
            if not is_row and type(inner) not in NUMBER_TYPES:
                yield from search(inner, (*place, k))

    # The wrong number of axes has a message of its own.
    return list(search(given, ())) if len(axes) == ndim else []


def is_same_label(a: Any, b: Any) -> bool:
    if is_missing(a) or is_missing(b):
        return a is b
    return bool(a == b or (a != a and b != b))


def are_equal(one: Any, other: Any) -> bool:
    if hasattr(one, "equals") and one.equals(other):
        return True
    return len(one) == len(other) and all(map(is_same_label, one, other))


def disagreement(one: Labels, other: Labels) -> ValueError:
    pairs = enumerate(itertools.zip_longest(one.values, other.values))
    k, (a, b) = next((k, pair) for k, pair in pairs if not is_same_label(*pair))
    return ValueError(
        f"{one} and {other} disagree, with {a} against {b} at position {k}: give them one index, with the same labels "
        f"in the same order (by .loc or .reindex), {BY_POSITION}"
    )


def clash_on_hidden_axis(one: Labels, other: Labels) -> bool:
    """A series in a list may be shorter than one that all examples share. Other lengths are left to the shapes."""
    length = min(len(one.values), len(other.values))
    if len(one.values) != len(other.values):
        if one.axis != OF_STEPS or one.example == other.example:
            return False
        one, other = one._replace(values=one.values[:length]), other._replace(values=other.values[:length])
    if are_equal(one.values, other.values):
        return False
    if any(a.are_positions and not isinstance(b.first, numbers.Real) for a, b in [(one, other), (other, one)]):
        return False
    # Steps that are columns often bear the name of their table: x1, x2, … beside y1, y2, …
    if "columns" in (one.word, other.word) and not (is_date(one.first) and is_date(other.first)):
        return not set(one.values).isdisjoint(other.values)
    return True


def clash_on_own_axis(one: Labels, other: Labels, inputs: Sequence[Labels]) -> bool:
    """Axes of one size need not meet in the equations, so only labels that they share can show a mistake."""
    if (one.axis != other.axis and not (one.are_names and other.are_names)) or are_equal(one.values, other.values):
        return False
    ours, theirs = set(one.values), set(other.values)
    if one.axis == other.axis and len(one.values) == len(other.values):
        if ours == theirs:
            return True
        is_suspect = not ours.isdisjoint(theirs)
    else:
        # As where a parameter has an intercept before the columns of its input.
        is_nested = (
            one.axis != other.axis and one.is_parameter != other.is_parameter and not (ours - theirs and theirs - ours)
        )
        is_suspect = is_nested and [a for a in one.values if a in theirs] != [b for b in other.values if b in ours]
    if not is_suspect or (one.key, one.number) == (other.key, other.number):
        return is_suspect
    if one.is_parameter != other.is_parameter:
        parameter = one if one.is_parameter else other
        return not any(are_equal(parameter.values, own.values) for own in inputs)
    # Two tables may well have some columns in common, and so may their parameters.
    return not (one.is_parameter or one.word == other.word == "columns")


def require_agreement(labelled: Sequence[Labels]) -> None:
    labelled = sorted((own for own in labelled if own.values is not None), key=lambda own: own.example is not None)
    inputs = [own for own in labelled if not own.is_parameter and own.axis not in HIDDEN_AXES]
    by_example: dict[int | None, list[Labels]] = {None: []}
    first_names: dict[tuple[str, int], Labels] = {}
    for own in labelled:
        is_hidden = own.axis in HIDDEN_AXES
        earlier = by_example[None] + (by_example.setdefault(own.example, []) if own.example is not None else [])
        if not is_hidden and own.are_names:
            earlier.append(first := first_names.setdefault((own.key, own.number), own))
            if own is not first and first.example == own.example and are_equal(first.values, own.values):
                continue
        for other in earlier:
            if is_hidden or other.axis in HIDDEN_AXES:
                is_clash = (own.axis, own.clock) == (other.axis, other.clock) and clash_on_hidden_axis(other, own)
            else:
                is_clash = clash_on_own_axis(other, own, inputs)
            if is_clash:
                raise disagreement(other, own)
        by_example[own.example].append(own)


def require_time_along_steps(model: Description, labelled: Sequence[Labels], shapes: Mapping[str, Any]) -> None:
    """A batch of series has its steps second, where a table of several series usually has them in its rows."""
    timed = [own for own in labelled if model.field_of(own.key).per == PER_STEP and any(own.levels_of_time())]
    in_order = {own.key for own in timed if own.axis == OF_STEPS}
    for own in timed:
        name, shape = argument_name(own.key), shapes[own.key]
        if own.key in in_order or (own.axis == OF_EXAMPLES and is_batch_shown(model, shape, shapes)):
            continue
        raise ValueError(
            f"{own} counts time, but a series has the axes (batch, steps, *shape), so it would be read as {own.role}: "
            f"move it to the steps, as {name}.T does for a table with a series in each column, {BY_POSITION}"
        )
    for own in labelled:
        if own.axis == OF_STEPS and own.word == "columns" and own.are_names and own.key not in in_order:
            shape, name = shapes[own.key], argument_name(own.key)
            rows = [other for other in labelled if other.key == own.key and other.axis == OF_EXAMPLES]
            is_tall = own.number == 1 and shape[0] > shape[1] > 1 and all(other.are_positions for other in rows)
            if (
                is_tall
                and not re.search(r"\d", "".join(map(str, own.values)))
                and not is_batch_shown(model, shape, shapes)
            ):
                raise ValueError(
                    f"{own} would be read as steps in time, though they have names such as {own.first!r}: pass "
                    f"np.asarray({name}).T if each column is a series, or np.asarray({name}) if each row is"
                )


def require_one_meaning(labelled: Sequence[Labels]) -> None:
    """What is the examples or the steps of one argument must not be another axis of the next."""
    by_axis = {(own.key, own.axis): own for own in labelled if not own.is_parameter}
    for one, other in itertools.permutations(by_axis.values(), 2):
        if one.axis not in (OF_EXAMPLES, OF_STEPS) or one.key == other.key or one.axis == other.axis:
            continue
        # The axis of the second argument that should be the one to match.
        twin, is_same = by_axis.get((other.key, one.axis)), one.title is not None and one.title == other.title
        if other.axis not in (OF_EXAMPLES, OF_STEPS):
            is_same = is_same and twin is not None
        elif not is_same and twin is None and one.values is not None and other.values is not None:
            is_same = len(one.values) > 1 and are_equal(one.values, other.values) and not one.are_positions
        if is_same and not (twin and twin.title == one.title):
            raise ValueError(
                f"{one} would be read as {one.role}, and {other}, which is the same, as {other.role}: order the axes "
                f"as (batch, steps, *shape), and declare what varies in time as a series, {BY_POSITION}"
            )


def is_batch_shown(model: Description, shape: tuple[int, ...], shapes: Mapping[str, Any]) -> bool:
    """Whether an argument without steps has as many examples as the first axis of `shape`, and as no other axis."""
    fields = {key: model.field_of(key) for key in shapes}
    rows = [key for key, field in fields.items() if field.per not in (PER_CALL, PER_STEP)]
    counts = [shapes[key][0] for key in rows if len(shapes[key]) > len(fields[key].shape)]
    return shape[0] in counts and shape[0] not in shape[1:]


def require_one_series_in_order(steps: Labels) -> None:
    values, levels = steps.values, steps.levels_of_time()
    if values is None or len(values) < 2:
        return
    columns = [values.get_level_values(k) for k in range(len(levels))] if len(levels) > 1 else [values]
    is_panel = len(levels) > 1 and not any(column.is_unique for column in columns)
    if is_panel and any(column.nunique() > 1 for column, is_time in zip(columns, levels, strict=True) if not is_time):
        raise ValueError(
            f"{steps} has several levels, as several series in one column have, and it would be read as the steps of "
            f"one: pass a list of them, such as [part for _, part in table.groupby(level=...)], {BY_POSITION}"
        )
    for column in columns:
        if is_date(column[0]) or (isinstance(column[0], str) and re.fullmatch(SORTABLE_DATE, column[0])):
            is_sorted = getattr(column, "is_monotonic_increasing", None)
            if not (all(a <= b for a, b in itertools.pairwise(column)) if is_sorted is None else is_sorted):
                raise ValueError(
                    f"the dates in {steps} do not run forward in time, and steps are taken in the order given: sort "
                    f"one series by .sort_index(), pass several as a list, {BY_POSITION}"
                )
            return


def check_labels(
    model: Description, labelled: Sequence[Labels], shapes: Mapping[str, Any], earlier: Sequence[Labels] = ()
) -> None:
    """`earlier` are labels that these must agree with, and that have passed already."""
    if model.has_time:
        require_time_along_steps(model, labelled, shapes)
    require_one_meaning(labelled)
    require_agreement([*earlier, *labelled])
    if model.has_time:
        ordered = {model.fields[name].clock for name in model.named("state")} | set(model.stacked_clocks)
        for own in labelled:
            if own.clock in ordered or f"start:{own.clock}" in model.entry_points["forward"].inputs:
                require_one_series_in_order(own)
