"""Pairs of functions to and from JSON, out of which the saved format is declared."""

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any, TypeAlias

from suffice.errors import InputError, listed
from suffice.results.text import printable


@dataclass(frozen=True, eq=False)
class Codec:
    save: Callable[[Any], Any]
    load: Callable[[Any, str], Any] = lambda saved, place: saved
    """Takes the saved value and its place in the file, for messages."""
    schema: Any = None
    """The JSON Schema of what it saves, in which a codec or a type stands for its own schema."""
    source: Callable[[Any], Any] | None = None
    """As a key of an object: takes the owner, and gives the value. By default, its attribute."""
    is_saved: Callable[[Any, Any], bool] | None = None
    """As a key that may be left out: takes the owner and the value."""


Keys: TypeAlias = dict[str, Codec]
"""Those of a saved object, in their order."""


def malformed(place: str, fault: str) -> InputError:
    return InputError(
        f"The saved reason is malformed: {printable(place.lstrip('.')) or 'it'} {fault}. "
        "Save it again with to_dict() or --json."
    )


def expect(saved: Any, place: str, kinds: type | tuple[type, ...], what: str) -> Any:
    """`saved`, if it is of one of these kinds. True and False do not pass for numbers."""
    if not isinstance(saved, kinds) or (isinstance(saved, bool) and kinds is not bool):
        raise malformed(place, f"is {reprlib.repr(saved)}, not {what}")
    return saved


def entry(saved: Any, place: str, key: str) -> Any:
    if key not in expect(saved, place, Mapping, "an object"):
        raise malformed(place, f"lacks the key {key!r}")
    return saved[key]


def _scalar(kind: type, json_type: str, what: str) -> Codec:
    return Codec(kind, lambda saved, place: expect(saved, place, kind, what), {"type": json_type})


TEXT = _scalar(str, "string", "text")
FLAG = _scalar(bool, "boolean", "true or false")
WHOLE = _scalar(int, "integer", "a whole number")


def one_of(*choices: str) -> Codec:
    def load(saved: Any, place: str) -> Any:
        if saved not in choices:
            raise malformed(place, f"is {reprlib.repr(saved)}, not one of {listed(choices)}")
        return saved

    return Codec(str, load, {"type": "string", "enum": list(choices)})


def optional(codec: Codec) -> Codec:
    return Codec(
        lambda value: None if value is None else codec.save(value),
        lambda saved, place: None if saved is None else codec.load(saved, place),
        {"anyOf": [codec, {"type": "null"}]},
    )


def sequence(codec: Codec) -> Codec:
    """A tuple, saved as a list."""

    def load(saved: Any, place: str) -> tuple[Any, ...]:
        items = enumerate(expect(saved, place, list, "a list"))
        return tuple(codec.load(item, f"{place}[{index}]") for index, item in items)

    schema = {"type": "array", "items": codec}
    return Codec(lambda items: [codec.save(item) for item in items], load, schema)


def by_name(codec: Codec) -> Codec:
    """A dict whose keys are text."""

    def load(saved: Any, place: str) -> dict[str, Any]:
        items = expect(saved, place, Mapping, "an object").items()
        return {TEXT.load(key, place): codec.load(item, f"{place}.{key}") for key, item in items}

    schema = {"type": "object", "additionalProperties": codec}
    return Codec(lambda items: {key: codec.save(item) for key, item in items.items()}, load, schema)


def unless(default: Any, codec: Codec) -> Codec:
    """For a key that is left out while it has this value."""
    return replace(codec, is_saved=lambda _, value: value != default)


def only_if(test: Callable[[Any], bool], codec: Codec) -> Codec:
    """For a key that is left out unless its owner passes the test."""
    return replace(codec, is_saved=lambda owner, _: test(owner))


def computed(source: Callable[[Any], Any], codec: Codec) -> Codec:
    """For a key whose value is not its owner's attribute of the same name."""
    return replace(codec, source=source)


def object_schema(title: str, /, **keys: Codec) -> dict[str, Any]:
    required = [name for name, codec in keys.items() if codec.is_saved is None]
    return {"title": title, "type": "object", "properties": keys, "required": required}


def object_of(title: str, /, **keys: Codec) -> Codec:
    """Anything, saved as an object with these keys. It is not built again."""

    def save(owner: Any) -> dict[str, Any]:
        saved = {}
        for name, codec in keys.items():
            value = getattr(owner, name) if codec.source is None else codec.source(owner)
            if codec.is_saved is None or codec.is_saved(owner, value):
                saved[name] = codec.save(value)
        return saved

    return Codec(save, schema=object_schema(title, **keys))


def record(kind: type, /, **keys: Codec) -> Codec:
    """A dataclass. Unknown keys are ignored, and a field with a default may be left out."""
    required = {field.name for field in fields(kind) if field.default is MISSING}

    def load(saved: Any, place: str) -> Any:
        present = required | set(expect(saved, place, Mapping, "an object"))
        return kind(
            **{
                name: codec.load(entry(saved, place, name), f"{place}.{name}")
                for name, codec in keys.items()
                if name in present
            }
        )

    return replace(object_of(kind.__name__, **keys), load=load)
