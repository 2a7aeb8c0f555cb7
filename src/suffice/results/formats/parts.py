"""How the fields of answers are saved: by their types, and the parts that all answers share.

Files of format 1 must load for ever. A key may be added if its field has a default; any other
change needs a new format number.
"""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from suffice._moved import pickled_by_name
from suffice.errors import InputError, summary
from suffice.results.condition import Condition
from suffice.results.formats.codec import (
    FLAG,
    TEXT,
    WHOLE,
    Codec,
    Keys,
    by_name,
    computed,
    entry,
    malformed,
    object_of,
    object_schema,
    one_of,
    only_if,
    optional,
    record,
    sequence,
    unless,
)
from suffice.results.formats.values import CELL, NUMBER, VALUE
from suffice.results.question import Banding, Bounds, Distances, Question, Setting, Titles
from suffice.schema.images import Images

T = TypeVar("T")

FORMAT = 1
FORMAT_KEY = computed(lambda _: FORMAT, replace(WHOLE, schema={"const": FORMAT}))

Added = Annotated[T, "added"]
"""The type of a field that was added to the format. It is left out while it has its default."""


class Savable:
    """It states the keys of its JSON once. `to_dict` and the service's schema both follow them."""

    @classmethod
    def _keys(cls) -> Keys:
        """By default, the public fields of a dataclass."""
        return field_codecs(cls)

    def to_dict(self) -> dict[str, Any]:
        """As strict JSON."""
        saved: dict[str, Any] = saved_form(cast(type, type(self))).save(self)
        return saved


@cache
def saved_form(kind: Any) -> Codec:
    """Of a `Savable` class."""
    # To a generator of clients, "Rule" would be the same name as that of the request, "rule".
    return object_of(f"{kind.__name__}Answer", **kind._keys())


@cache
def codec_of(hint: Any) -> Codec:
    """How a value of a type is saved. `Annotated[type, codec]` chooses another way."""
    if hint in _BY_TYPE:
        return _BY_TYPE[hint]
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return next((each for each in args if isinstance(each, Codec)), None) or codec_of(args[0])
    if origin is Literal:
        return one_of(*args)
    if origin in (Union, UnionType) and args[1:] == (NoneType,):
        return optional(codec_of(args[0]))
    if origin is tuple and args[1:] == (...,):
        return sequence(codec_of(args[0]))
    if origin in (Mapping, dict) and args[0] is str:
        return by_name(codec_of(args[1]))
    if hasattr(hint, "from_dict") and issubclass(hint, Savable):  # An answer within an answer.
        return Codec(hint.to_dict, lambda saved, _: hint.from_dict(saved), schema=hint)
    if isinstance(hint, type) and is_dataclass(hint):
        return record(hint, **field_codecs(hint))
    raise TypeError(f"{hint} has no saved form. Annotate it with a Codec.")


@cache
def field_types(kind: Any) -> dict[str, Any]:
    """Of the public fields of a dataclass."""
    hints = get_type_hints(kind, include_extras=True)
    return {part.name: hints[part.name] for part in fields(kind) if not part.name.startswith("_")}


def field_codecs(kind: Any, *names: str) -> Keys:
    """Of these fields of a dataclass, or else of all its public ones, as their types say."""
    declared, codecs = {part.name: part for part in fields(kind)}, {}
    for name in names or field_types(kind):
        part, hint = declared[name], field_types(kind)[name]
        is_added = part.metadata.get("added") or "added" in getattr(hint, "__metadata__", ())
        codecs[name] = unless(part.default, codec_of(hint)) if is_added else codec_of(hint)
    return codecs


def _without_defaults(kind: Any, **unusual: Codec) -> Codec:
    """Of a dataclass whose fields with a default are all `Added`."""
    codecs = {}
    for part in fields(kind):
        codec = unusual.get(part.name) or codec_of(field_types(kind)[part.name])
        codecs[part.name] = codec if part.default is MISSING else unless(part.default, codec)
    return record(kind, **codecs)


def score_keys() -> Keys:
    """The `score` and `bands` of what has them only on `Bands`."""
    keys = {"score": optional(NUMBER), "bands": codec_of(Banding)}
    return {name: only_if(lambda owner: owner.bands is not None, keys[name]) for name in keys}


def read_saved(path: str | os.PathLike[str]) -> Any:
    """The JSON in a file that should hold a reason."""
    name = os.fspath(path)
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(
            f"Cannot read {name!r}: {error.strerror or error}. Name the file of a saved reason."
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{name!r} is not one JSON document ({summary(error)}). "
            "Save a single reason with to_dict() or --json."
        ) from error


def check_format(saved: Any) -> None:
    if not isinstance(saved, Mapping) or "format" not in saved:
        raise InputError(
            'This is not a saved reason: it is not an object with the key "format". '
            "Save a single reason with to_dict() or --json."
        )
    number = WHOLE.load(saved["format"], "format")
    if number > FORMAT:
        raise InputError(
            f"The reason was saved in format {number}, but this version of suffice reads format "
            f"{FORMAT}. Upgrade suffice."
        )
    if number < 1:
        raise malformed("format", f"is {number}, but formats count from 1")


def _save_range(ends: tuple[float, float]) -> dict[str, Any]:
    low, high = ends
    return {
        "low": None if low == -math.inf else NUMBER.save(low),
        "high": None if high == math.inf else NUMBER.save(high),
    }


def _load_range(saved: Any, place: str) -> tuple[float, float]:
    low, high = (
        optional(NUMBER).load(entry(saved, place, end), f"{place}.{end}") for end in ("low", "high")
    )
    return -math.inf if low is None else float(low), math.inf if high is None else float(high)


def _save_ends(ends: tuple[Any, Any]) -> dict[str, Any]:
    """Of a range of dates or of ordered levels."""
    sides = zip(("low", "high"), ends, (-math.inf, math.inf), strict=True)
    return {side: None if end == far else CELL.save(end) for side, end, far in sides}


def _load_ends(saved: Any, place: str) -> tuple[Any, Any]:
    low, high = (CELL.load(entry(saved, place, end), f"{place}.{end}") for end in ("low", "high"))
    return -math.inf if low is None else low, math.inf if high is None else high


def _save_distances(distances: tuple[float, float]) -> dict[str, Any]:
    sides = zip(("below", "above"), distances, strict=True)
    return {side: None if far == math.inf else NUMBER.save(far) for side, far in sides}


def _load_distances(saved: Any, place: str) -> tuple[float, ...]:
    sides = (
        optional(NUMBER).load(entry(saved, place, side), f"{place}.{side}")
        for side in ("below", "above")
    )
    distances = tuple(math.inf if far is None else float(far) for far in sides)
    if not 0 <= min(distances) < math.inf:
        raise malformed(place, "has a negative side, or no finite one")
    return distances


def _save_stated(stated: Any) -> Any:
    return _save_ends(stated) if isinstance(stated, tuple) else _CELLS.save(stated)


def _load_stated(saved: Any, place: str) -> Any:
    if isinstance(saved, Mapping):
        return _load_ends(saved, place)
    return list(_CELLS.load(saved, place))


def _load_dtype(saved: Any, place: str) -> Any:
    if not isinstance(saved, Mapping):
        return TEXT.load(saved, place)
    return {
        "levels": list(_CELLS.load(entry(saved, place, "levels"), f"{place}.levels")),
        "ordered": FLAG.load(entry(saved, place, "ordered"), f"{place}.ordered"),
    }


def _load_condition(saved: Any, place: str) -> Condition:
    condition: Condition = _CONDITION_KEYS.load(saved, place)
    width, listed = len(condition.columns), (*condition.values, *condition.others)
    if not width or (width > 1 and not all(isinstance(v, tuple) for v in listed)):
        raise malformed(place, "does not have a value for each of its columns")
    if condition.ranges and not isinstance(condition.value, int | float | None):
        raise malformed(place, "has ranges, but its value is no number")
    return condition


def _load_distribution(saved: Any, place: str) -> Any:
    TEXT.load(entry(saved, place, "name"), f"{place}.name")
    return by_name(VALUE).load(saved, place)


def _load_setting(saved: Any, place: str) -> Setting:
    setting: Setting = _SETTING_KEYS.load(saved, place)
    if (images := setting.images) is not None:
        whole = len(images.shape) in (2, 3) and min(*images.shape, images.patch) > 0
        if not (whole and images.size == len(setting.dtypes)):
            raise malformed(f"{place}.images", "does not have a value for each column")
    return setting


def _save_class_titles(titles: Mapping[Any, str]) -> list[dict[str, Any]]:
    return [{"class": CELL.save(label), "title": title} for label, title in titles.items()]


def _load_class_titles(saved: Any, place: str) -> dict[Any, str]:
    return dict(sequence(Codec(dict, _load_title)).load(saved, place))


def _load_title(saved: Any, place: str) -> tuple[Any, str]:
    label, title = (entry(saved, place, key) for key in ("class", "title"))
    return CELL.load(label, f"{place}.class"), TEXT.load(title, f"{place}.title")


def _load_derived(saved: Any, place: str) -> tuple[tuple[str, str], ...]:
    return tuple(by_name(TEXT).load(saved, place).items())


_CELLS = sequence(CELL)
_END = optional(NUMBER)
_RANGE = Codec(_save_range, _load_range, object_schema("Interval", low=_END, high=_END))
_RUN = Codec(_save_ends, _load_ends, object_schema("Run", low=CELL, high=CELL))
_SIDES = Codec(_save_distances, _load_distances, object_schema("Distances", below=_END, above=_END))
_STATED = by_name(Codec(_save_stated, _load_stated, {"anyOf": [_RUN, _CELLS]}))
_LEVELS = object_schema("Levels", levels=_CELLS, ordered=FLAG)
_CLASS_TITLES = Codec(
    _save_class_titles,
    _load_class_titles,
    {"type": "array", "items": object_schema("ClassTitle", **{"class": CELL, "title": TEXT})},
)
_CONDITION_KEYS = record(
    Condition,
    feature=TEXT,
    columns=sequence(TEXT),
    value=CELL,
    ranges=sequence(_RANGE),
    values=_CELLS,
    missing=FLAG,
    dtype=unless(None, optional(TEXT)),
    others=unless((), _CELLS),
    unread=unless(False, FLAG),
    runs=unless((), sequence(_RUN)),
    share=unless(None, optional(NUMBER)),
)
CONDITION = replace(_CONDITION_KEYS, load=_load_condition)
_BY_TYPE: dict[Any, Codec] = {
    Any: CELL,
    bool: FLAG,
    int: WHOLE,
    float: NUMBER,
    str: TEXT,
    Bounds: optional(_STATED),
    Distances: optional(_SIDES),
    Condition: CONDITION,
}
_BY_TYPE[Titles] = _without_defaults(Titles, classes=_CLASS_TITLES)
_SETTING_KEYS = _without_defaults(
    Setting,
    distribution=Codec(VALUE.save, _load_distribution, object_schema("Distribution", name=TEXT)),
    domain=_STATED,
    dtypes=by_name(Codec(VALUE.save, _load_dtype, {"anyOf": [TEXT, _LEVELS]})),
    derived=Codec(dict, _load_derived, by_name(TEXT)),
    by_zero=optional(by_name(sequence(one_of("inf", "-inf", "nan")))),
)
_BY_TYPE[Setting] = SETTING = replace(_SETTING_KEYS, load=_load_setting)
for _part in (Question, Setting, Banding, Titles, Images):
    pickled_by_name(_part)
