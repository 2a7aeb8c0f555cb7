"""The values of a row, and the changes to it, in words."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from suffice.results.condition import ONE_HOT, group_name, tuple_text, value_text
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
    """Each feature's value. A group's are listed under its name."""
    lines, titles = [], setting.titles
    for feature in features:
        columns = setting.groups.get(feature, (feature,))
        texts = cell_texts({column: row.get(column) for column in columns}, setting)
        if len(texts) == 1:
            lines.append(f"{named(feature, titles)} = {next(iter(texts.values()))}")
        else:
            lines.append(
                f"{group_name(feature, columns, titles)} = {tuple_text([*texts.values()])}"
            )
    return lines


def changes(
    before: Mapping[str, Any], after: Mapping[str, Any], setting: Setting
) -> Iterator[Change]:
    """Column by column, each under the name of its group if it has one."""
    old, new = cell_texts(before, setting), cell_texts(after, setting)
    if old.keys() != new.keys():  # One of the rows has several dummies of a group on.
        old, new = (cell_texts(row, replace(setting, one_hot=())) for row in (before, after))
    group_of = {column: name for name, columns in setting.groups.items() for column in columns}
    for name, text in new.items():
        if any(before[c] != after[c] for c in ([name] if name in after else setting.groups[name])):
            group = group_of.get(name, name)
            title = group_name(group, [name] * (group != name), setting.titles)
            yield Change(title, old[name], text)
