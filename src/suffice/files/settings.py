"""Reads the settings that commands share from one TOML file, and titles from a table."""

import datetime
import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from suffice.errors import InputError, unknown
from suffice.files import parquet
from suffice.files.header import ReadingOptions, find_table
from suffice.files.paths import PathLike, opening_bytes, quoted
from suffice.files.spelling import is_number, name_key, tidied
from suffice.results.question import Bounds, Names, Option
from suffice.results.text import counted

MAX_SETTINGS_BYTES = 1_000_000
_SECTIONS: dict[str, Collection[str] | None] = {
    "bands": ("cuts", "labels", "of"),
    **dict.fromkeys(("derived", "domain", "groups", "feature_titles", "class_titles")),
    "model": None,  # It is checked when it is built.
}
"""Each with its keys, or None if the user chooses them."""
_NAME_HEADINGS = ("feature", "column", "variable", "field", "featurename", "columnname", "name")
_TITLE_HEADINGS = (
    "title",
    "label",
    "displayname",
    "text",
    "description",
    "meaning",
    "reason",
    "code",
)
_END = int | float | str | datetime.date | None
_DEEPEST = 4
"""As in recourse.bounds.age.low."""
_TEXT_OR_COMMENT = re.compile(
    r"""\#[^\n]*+
      | "{3} (?:[^"\\]|\\.|"(?!""))*+ "{0,5} | '{3} (?:[^']|'(?!''))*+ '{0,5}
      | " (?:[^"\\\n]|\\.)*+ "? | ' [^'\n]*+ '?""",
    re.VERBOSE | re.DOTALL,
)
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+[\w-]++[ \t]*+){{{_DEEPEST}}}")


def read_settings(path: PathLike, questions: Mapping[str, Mapping[str, Option]]) -> dict[str, Any]:
    """Every key, under its Python name and with its Python value; empty where it is absent.

    `questions` names those that have a section, each with its options.
    """
    given = read_toml(path)
    try:
        return _checked(given, questions)
    except InputError as error:
        raise InputError(f"In {quoted(path)}: {error}") from None


def is_settings(path: PathLike) -> bool:
    """Whether a file that is named as a model is one of settings, which states the model."""
    return str(path).lower().endswith(".toml")


def read_toml(path: PathLike) -> dict[str, Any]:
    file, _ = opening_bytes(path, "settings", may_be_empty=True)
    if file.stat().st_size > MAX_SETTINGS_BYTES:
        raise InputError(
            f"{quoted(file)} is over the limit of {MAX_SETTINGS_BYTES:,} bytes for settings. "
            "Check that it is the right file."
        )
    try:
        return _parsed(file.read_text(encoding="utf-8-sig"))
    except InputError as error:
        raise InputError(f"In {quoted(file)}: {error}") from None
    except UnicodeDecodeError:
        raise InputError(
            f"{quoted(file)} is not UTF-8 text, as TOML must be. Save it as UTF-8."
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{quoted(file)} is not TOML: {error}. Write key = value, with text in straight quotes."
        ) from None


def _parsed(text: str) -> dict[str, Any]:
    # For a dotted key, tomllib takes memory that grows with the square of its length.
    if _DEEP_KEY.search(_TEXT_OR_COMMENT.sub("text", text)):
        raise _too_deep()
    try:
        given = tomllib.loads(text)
    except RecursionError:
        raise _too_deep() from None
    except tomllib.TOMLDecodeError:
        raise
    except ValueError:  # Python's limit on the digits of a number.
        raise _too_large() from None
    values: list[Any] = [given]
    for _ in range(_DEEPEST + 1):
        if any(isinstance(value, int) and abs(value) >= 2**63 for value in values):
            raise _too_large()
        lists = (
            x.values() if isinstance(x, dict) else x for x in values if isinstance(x, dict | list)
        )
        values = [value for each in lists for value in each]
    if values:
        raise _too_deep()
    return given


def _too_deep() -> InputError:
    return InputError(
        f"no setting lies more than {_DEEPEST} keys or lists deep. Put quotes around a name that "
        "holds points."
    )


def _too_large() -> InputError:
    return InputError("a whole number is beyond 2**63, the limit of TOML. Give a smaller one.")


def _checked(
    given: dict[str, Any], questions: Mapping[str, Mapping[str, Option]]
) -> dict[str, Any]:
    sections = {**_SECTIONS, **questions}
    settings: dict[str, Any] = {"constraints": [], "patch": None} | {name: {} for name in sections}
    for name, section in given.items():
        if name not in settings:
            raise unknown("setting", name, settings)
        if name in sections:
            _check_section(name, section, sections[name])
    settings |= given
    settings["constraints"] = _texts("constraints", settings["constraints"])
    settings["domain"] = _by_column(settings["domain"])
    for name, options in questions.items():
        for key, value in settings[name].items():
            if options[key].type in (Names, Names | None):
                settings[name][key] = _texts(key, value)
            elif options[key].type == Bounds and isinstance(value, dict):
                settings[name][key] = _by_column(value)
    return settings


def _check_section(name: str, section: Any, keys: Collection[str] | None) -> None:
    if not isinstance(section, dict):
        raise InputError(f"{name} is {section!r}. Write it as a section, under [{name}].")
    if isinstance(section.get("constraints"), list):
        raise InputError(f"constraints stands under [{name}]. Move it above the first section.")
    for key in section:
        if keys is not None and key not in keys:
            raise unknown(f"key under [{name}]:", key, keys)


def _texts(key: str, given: Any) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise InputError(f'{key} is {given!r}. Give a list of texts, such as ["a", "b"].')
    return texts


def _by_column(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _stated(name, values) for name, values in given.items()}


def _stated(name: str, values: Any) -> Any:
    """TOML has no tuple, so a range is a table."""
    if not isinstance(values, dict):
        return values
    ends = values.get("low"), values.get("high")
    if values.keys() - {"low", "high"} or not all(isinstance(e, _END) for e in ends):
        raise InputError(f"{name!r} has {values!r}. Write a range as {{ low = 6, high = 48 }}.")
    return ends


def read_titles(path: PathLike, encoding: str | None = None) -> dict[str, str]:
    """From a table of names and their titles: the columns so headed, or else the first two."""
    file, head = opening_bytes(path, "titles")
    if head.startswith(parquet.MAGIC):
        table = parquet.read_parquet(file).astype(object).fillna("")
        rows = [list(table.columns), *table.to_numpy().tolist()]
    else:
        region = find_table(file, head, (), {}, ReadingOptions(header=False, encoding=encoding))
        records = [r for r in replace(region, first_line=0).body() if len(r.filled) > 1]
        for error in filter(None, map(region.fault, records)):
            raise error
        rows = [record.cells for record in records]
    columns = [[str(cell).strip() for cell in cells] for cells in zip(*rows, strict=True)]
    columns = [cells for cells in columns if any(cells)]
    names = _headed(columns, _NAME_HEADINGS)
    others = [cells for cells in columns if cells is not names][names is None :]
    skipped = names is not None or head.startswith(parquet.MAGIC)
    titled = _headed(others, _TITLE_HEADINGS)
    unclear = titled is None if names else any(map(is_number, columns[0] if columns else ()))
    if not others or (len(others) > 1 and unclear):
        raise InputError(
            f"{quoted(path)} has {counted(len(columns), 'column')} with text. Give two: a "
            "feature, and its title. Among more, name these two feature and title."
        )
    pairs = zip(names or columns[0], titled or others[0], strict=True)
    titles: dict[str, str] = {}
    for name, title in list(pairs)[skipped:]:
        if name and title and titles.setdefault(tidied(name), title) != title:
            raise InputError(f"{quoted(path)} gives {name!r} two titles. Keep one.")
    return titles


def _headed(columns: list[list[str]], headings: tuple[str, ...]) -> list[str] | None:
    """The column under the first of these headings that is there."""
    return next((c for word in headings for c in columns if name_key(c[0]) == word), None)
