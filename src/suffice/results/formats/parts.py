"""How the fields of answers are saved: by their types, and the parts that all answers share.

Files of format 1 must load for ever. A key may be added if its field has a default; any other
change needs a new format number.
"""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from suffice._moved import pickled_by_name
from suffice.errors import InputError, summary
from suffice.results.condition import Condition
from suffice.results.formats.codec import (
    FLAG,
    TEXT,
    WHOLE,
    Codec,
    by_name,
    entry,
    keyed,
    malformed,
    one_of,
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

Added = Annotated[T, "added"]
"""The type of a field that was added to the format. It is left out while it has its default."""


@cache
def codec_of(hint: Any) -> Codec:
    """How a value of a type is saved. `Annotated[type, codec]` chooses another way."""
    if hint in _BY_TYPE:
        return _BY_TYPE[hint]
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        own = next((each for each in args if isinstance(each, Codec)), None) or codec_of(args[0])
        return own if own.schema or args[0] is Any else own._replace(schema=args[0])
    if origin is Literal:
        return one_of(*args)
    if origin in (Union, UnionType) and args[1:] == (NoneType,):
        return optional(codec_of(args[0]))
    if origin is tuple and args[1:] == (...,):
        return sequence(codec_of(args[0]))
    if origin is Mapping and args[0] is str:
        return by_name(codec_of(args[1]))
    if isinstance(hint, type) and is_dataclass(hint):
        return record(hint, **field_codecs(hint))
    raise TypeError(f"{hint} has no saved form. Annotate it with a Codec.")


@cache
def field_types(kind: Any) -> dict[str, Any]:
    """Of the public fields of a dataclass."""
    hints = get_type_hints(kind, include_extras=True)
    return {part.name: hints[part.name] for part in fields(kind) if not part.name.startswith("_")}


def field_codecs(kind: Any, /, **unusual: Any) -> dict[str, Codec]:
    declared, codecs = {part.name: part for part in fields(kind)}, {}
    for name, hint in field_types(kind).items():
        part, codec = declared[name], unusual[name] if name in unusual else codec_of(hint)
        added = part.metadata.get("added") or "added" in getattr(hint, "__metadata__", ())
        codecs[name] = unless(part.default, codec) if added else codec
    return unusual | codecs


def _without_defaults(kind: Any, **unusual: Codec) -> Codec:
    """Of a dataclass whose fields with a default are all `Added`."""
    codecs = {}
    for part in fields(kind):
        codec = unusual.get(part.name) or codec_of(field_types(kind)[part.name])
        codecs[part.name] = codec if part.default is MISSING else unless(part.default, codec)
    return record(kind, **codecs)


def save_score(score: float | None, bands: Banding | None) -> dict[str, Any]:
    """The keys that other answers have only on `Bands`."""
    if bands is None:
        return {}
    return {"score": CELL.save(score), "bands": codec_of(Banding).save(bands)}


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


def _load_by_label(saved: Any, place: str) -> dict[Any, str]:
    titles = sequence(Codec(dict, _load_title)).load(saved, place)
    return dict(titles)


def _load_title(saved: Any, place: str) -> tuple[Any, str]:
    label, title = (entry(saved, place, key) for key in ("class", "title"))
    return CELL.load(label, f"{place}.class"), TEXT.load(title, f"{place}.title")


_NAMES, _CELLS, _END = sequence(TEXT), sequence(CELL), optional(NUMBER)
_RUN, _LEVELS = keyed("Run", low=CELL, high=CELL), keyed("Levels", levels=_CELLS, ordered=FLAG)
_SIDES, _NAMED = keyed("Distances", below=_END, above=_END), keyed("Distribution", name=TEXT)
_CONDITION_KEYS = record(
    Condition,
    feature=TEXT,
    columns=_NAMES,
    value=CELL,
    ranges=sequence(Codec(_save_range, _load_range, keyed("Interval", low=_END, high=_END))),
    values=_CELLS,
    missing=FLAG,
    dtype=unless(None, optional(TEXT)),
    others=unless((), _CELLS),
    unread=unless(False, FLAG),
    runs=unless((), sequence(Codec(_save_ends, _load_ends, _RUN))),
    share=unless(None, optional(NUMBER)),
)
CONDITION = _CONDITION_KEYS._replace(load=_load_condition)
DISTANCES = optional(Codec(_save_distances, _load_distances, _SIDES))
_STATED = by_name(Codec(_save_stated, _load_stated, {"anyOf": [_RUN, _CELLS]}))
_BY_LABEL = Codec(
    lambda titles: [{"class": CELL.save(key), "title": title} for key, title in titles.items()],
    _load_by_label,
    {"type": "array", "items": keyed("ClassTitle", **{"class": CELL, "title": TEXT})},
)
_BY_TYPE: dict[Any, Codec] = {
    Any: CELL,
    bool: FLAG,
    int: WHOLE,
    float: NUMBER,
    str: TEXT,
    Bounds: optional(_STATED),
    Distances: DISTANCES,
    Condition: CONDITION,
}
_BY_TYPE[Titles] = _without_defaults(Titles, classes=_BY_LABEL)
_SETTING_KEYS = _without_defaults(
    Setting,
    distribution=Codec(VALUE.save, _load_distribution, _NAMED),
    domain=_STATED,
    dtypes=by_name(Codec(VALUE.save, _load_dtype, {"anyOf": [TEXT, _LEVELS]})),
    derived=Codec(dict, lambda *saved: tuple(by_name(TEXT).load(*saved).items()), by_name(TEXT)),
    by_zero=optional(by_name(sequence(one_of("inf", "-inf", "nan")))),
)
_BY_TYPE[Setting] = SETTING = _SETTING_KEYS._replace(load=_load_setting)
for _part in (Question, Setting, Banding, Titles, Images):
    pickled_by_name(_part)
