"""Reads the settings that commands share from one TOML file, and titles from a table."""

import tomllib
from typing import Any

from suffice.errors import InputError, unknown
from suffice.files.paths import PathLike, opening_bytes, quoted
from suffice.files.spelling import folded
from suffice.files.tables import read_table
from suffice.results.question import options_of
from suffice.results.text import counted

MAX_SETTINGS_BYTES = 1_000_000
_SECTIONS = ("bands", "derived", "domain", "groups", "feature_titles", "class_titles", "recourse")
_KEYS = {"bands": ("cuts", "labels", "of"), "recourse": tuple(options_of("recourse"))}
_LISTS = ("constraints", "exclude", "only", "increase", "decrease")
_HEADINGS = ("feature", "column", "name", "variable", "field")


def read_settings(path: PathLike) -> dict[str, Any]:
    """Every key, under its Python name and with its Python value; empty where it is absent."""
    file, _ = opening_bytes(path, "settings")
    if file.stat().st_size > MAX_SETTINGS_BYTES:
        raise InputError(
            f"{quoted(file)} is over the limit of {MAX_SETTINGS_BYTES:,} bytes for settings. "
            "Check that it is the right file."
        )
    try:
        return _checked(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except InputError as error:
        raise InputError(f"In {quoted(file)}: {error}") from None
    except UnicodeDecodeError:
        raise InputError(
            f"{quoted(file)} is not UTF-8 text, as TOML must be. Save it as UTF-8."
        ) from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{quoted(file)} is not TOML: {error}. Write key = value, with text in straight quotes."
        ) from None


def _checked(given: dict[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {"constraints": []} | {name: {} for name in _SECTIONS}
    for name, section in given.items():
        if name not in settings:
            raise unknown("setting", name, settings)
        if name in _SECTIONS:
            _check_section(name, section)
    settings |= given
    for holder in (settings, settings["recourse"]):
        for key in holder.keys() & _LISTS:
            holder[key] = _texts(key, holder[key])
    for holder, key in ((settings, "domain"), (settings["recourse"], "bounds")):
        if isinstance(holder.get(key), dict):
            holder[key] = {name: _stated(name, values) for name, values in holder[key].items()}
    return settings


def _check_section(name: str, section: Any) -> None:
    if not isinstance(section, dict):
        raise InputError(f"{name} is {section!r}. Write it as a section, under [{name}].")
    if isinstance(section.get("constraints"), list):
        raise InputError(f"constraints stands under [{name}]. Move it above the first section.")
    for key in section:
        if key not in _KEYS.get(name, section):
            raise unknown(f"key under [{name}]:", key, _KEYS[name])


def _texts(key: str, given: Any) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise InputError(f'{key} is {given!r}. Give a list of texts, such as ["a", "b"].')
    return texts


def _stated(name: str, values: Any) -> Any:
    """TOML has no tuple, so a range is a table."""
    if not isinstance(values, dict):
        return values
    ends = values.get("low"), values.get("high")
    if values.keys() - {"low", "high"} or not all(isinstance(e, int | float | None) for e in ends):
        raise InputError(f"{name!r} has {values!r}. Write a range as {{ low = 6, high = 48 }}.")
    return ends


def read_titles(path: PathLike, encoding: str | None = None) -> dict[str, str]:
    """From a table of two columns, a name and its title, with or without a header."""
    table = read_table(path, header=False, categorical=("x0", "x1"), encoding=encoding)
    table = table.dropna(axis=1, how="all")
    if table.shape[1] != 2:
        raise InputError(
            f"{quoted(path)} has {counted(table.shape[1], 'column')} with text. Give two: a "
            "feature, and its title."
        )
    rows = table.dropna().to_numpy().tolist()
    heads = [folded(cell) in _HEADINGS for row in rows[:1] for cell in row]
    order = -1 if heads == [False, True] else 1
    titles: dict[str, str] = {}
    for name, title in (row[::order] for row in rows[any(heads) :]):
        if titles.setdefault(name, title) != title:
            raise InputError(f"{quoted(path)} gives {name!r} two titles. Keep one.")
    return titles
