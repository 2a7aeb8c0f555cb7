"""The values of a row, and the changes to it, in words."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from suffice.results.condition import ONE_HOT, value_text
from suffice.results.question import Setting
from suffice.results.text import named


class Change(NamedTuple):
    name: str
    before: str
    after: str


def cell_texts(row: Mapping[str, Any], setting: Setting) -> dict[str, str]:
    """Each value by its column. A group of dummies has one entry, under its own name."""
    group_of = {column: name for name in setting.one_hot for column in setting.groups.get(name, ())}
    texts = {}
    for column, value in row.items():
        members = setting.groups[group_of[column]] if column in group_of else ()
        cells = [row.get(member) for member in members]
        if members and all(cell in (0, 1) for cell in cells) and cells.count(1) <= 1:
            texts[group_of[column]] = value_text(cells, members, ONE_HOT, setting.titles)
        else:
            texts[column] = value_text(value, [column], setting.dtypes.get(column))
    return texts


def kept_values(features: Iterable[str], row: Mapping[str, Any], setting: Setting) -> list[str]:
    columns = [name for feature in features for name in setting.groups.get(feature, (feature,))]
    texts = cell_texts({column: row.get(column) for column in columns}, setting)
    return [f"{named(name, setting.titles)} = {text}" for name, text in texts.items()]


def changes(
    before: Mapping[str, Any], after: Mapping[str, Any], setting: Setting
) -> Iterator[Change]:
    old, new = cell_texts(before, setting), cell_texts(after, setting)
    if old.keys() != new.keys():  # One of the rows has several dummies of a group on.
        old, new = (cell_texts(row, replace(setting, one_hot=())) for row in (before, after))
    for name, text in new.items():
        if any(before[c] != after[c] for c in ([name] if name in after else setting.groups[name])):
            yield Change(named(name, setting.titles), old[name], text)
