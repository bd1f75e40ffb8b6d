"""A network's inputs and targets have the names of the first labelled data that it learns from."""

from typing import Any

from statlin.support import labels

ColumnNames = tuple[str, ...]


def named(
    name: str, value: Any, known: ColumnNames, *, is_row: bool = False
) -> tuple[Any, ColumnNames]:
    """The data in the order of the `known` names, or else of their own; and those names."""
    if labels.is_plain(value):
        return value, known
    pairs = labels.as_pairs(value) if is_row else None
    if pairs is not None:
        found = [label for label, _ in pairs]
    elif (frame := labels.as_frame(name, value)) is not None:
        value = frame
        found = list(frame.columns)
    else:
        return value, known
    if not known and labels.are_names(found):
        known = tuple(map(str, found))
    if not known:
        return labels.in_order(name, value, found, is_row=is_row), known
    if pairs is not None:
        value = {str(label): item for label, item in pairs}
    elif labels.are_names(found):
        value = value.rename(columns=str)
    return labels.in_order(name, value, known, is_row=is_row), known


def named_targets(y: Any, known: ColumnNames, *, is_row: bool = False) -> tuple[Any, ColumnNames]:
    """A single target has no order to get wrong, so its name is not kept."""
    y, names = named("y", y, known, is_row=is_row)
    return y, names if len(names) > 1 else ()
