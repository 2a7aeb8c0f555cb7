"""Builds the `Mean`, `Product` or `Output` that a settings file states under [model]."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from suffice.errors import InputError, listed, message_of, unknown
from suffice.files.paths import quoted
from suffice.files.settings import is_settings, read_toml
from suffice.readers.combined import Mean, Output, Product
from suffice.readers.nesting import MAX_NESTING, too_deep

_KINDS = {"mean": "weights", "product": "exposure", "output": "which"}
"""Each with the key that may go with it."""
_EXAMPLE = 'product = ["frequency.txt", "severity.txt"]'


def stated_model(file: Path, load: Callable[[Path], Any]) -> Any:
    """A member is the name of a section such as [model.frequency], or else of a file."""
    top, parts = _sections(file)
    open_parts: list[str] = []
    named = set(_members_named(top, *parts.values()))

    @cache
    def member(name: str) -> Any:
        if name not in parts:
            if is_settings(path := file.parent / name):
                raise InputError(f"{name!r} is another settings file. State it as a [model.NAME].")
            if not path.exists():
                raise InputError(
                    f"{name!r} is neither a section [model.NAME] nor a file. Write a number "
                    'without quotes, and a column on a line of its own, as in exposure = "years".'
                )
            return load(path)
        if name in open_parts:
            raise InputError(f"[model.{name}] is a member of itself. Name a saved model instead.")
        if len(open_parts) == MAX_NESTING:
            raise too_deep()
        open_parts.append(name)
        built = _built(f"model.{name}", parts[name], member)
        open_parts.pop()
        return built

    try:
        built = _built("model", top, member)
        for name in parts.keys() - named:
            raise InputError(
                f"[model.{name}] is not used. List {name!r} as a member, or remove it."
            )
        return built
    except InputError as error:
        raise InputError(f"In {quoted(file)}: " + message_of(error)) from None


def member_files(file: Path) -> Iterator[Path]:
    """Those that a command reads along with this model's file."""
    if is_settings(file):
        top, parts = _sections(file)
        names = _members_named(top, *parts.values())
        yield from (file.parent / name for name in names if name not in parts)


def _members_named(*sections: Mapping[str, Any]) -> Iterator[str]:
    given = (_as_list(section.get(kind, [])) for section in sections for kind in _KINDS)
    return (name for members in given for name in members if isinstance(name, str))


def _sections(file: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keys of [model], and the sections within it."""
    model = read_toml(file).get("model")
    if not isinstance(model, dict):
        raise InputError(
            f"{quoted(file)} states no model. Add a section [model], with a line such as "
            f"{_EXAMPLE}; or pass a saved model, and this file with --settings."
        )
    parts = {name: section for name, section in model.items() if isinstance(section, dict)}
    return {key: value for key, value in model.items() if key not in parts}, parts


def _built(heading: str, section: Mapping[str, Any], member: Callable[[str], Any]) -> Any:
    kinds = [kind for kind in _KINDS if kind in section]
    if len(kinds) != 1:
        raise InputError(f"[{heading}] needs just one of {listed(_KINDS)}, as in {_EXAMPLE}.")
    (kind,) = kinds
    for key in section.keys() - {kind, _KINDS[kind]}:
        raise unknown(f"key under [{heading}]:", key, [kind, _KINDS[kind]])
    given, extra = _as_list(section[kind]), section.get(_KINDS[kind])
    allowed = (str, int, float) if kind == "product" else (str,)
    if any(type(each) not in allowed for each in given) or (kind == "output" and len(given) != 1):
        raise InputError(f"{kind} is {section[kind]!r}. Name saved models, as in {_EXAMPLE}.")
    members = [member(each) if isinstance(each, str) else each for each in given]
    if kind == "mean":
        return Mean(members, extra)
    if kind == "output":
        if extra is None:
            raise InputError(
                f"[{heading}] does not say which output. Add a line such as which = 0."
            )
        return Output(members[0], extra)
    columns = [] if extra is None else _as_list(extra)
    if not all(isinstance(name, str) for name in columns):
        raise InputError(f'exposure is {extra!r}. Name a column, as in exposure = "years".')
    return Product([*members, *columns])


def _as_list(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]
