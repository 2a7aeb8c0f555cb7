"""Pairs of functions to and from JSON, out of which the saved format is declared."""

import dataclasses
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from suffice.errors import InputError, listed
from suffice.results.text import printable


class Codec(NamedTuple):
    save: Callable[[Any], Any]
    load: Callable[[Any, str], Any]
    """Takes the saved value and its place in the file, for messages."""
    schema: Any = None
    """The JSON Schema of what it saves, in which a codec or a type stands for its own schema."""
    omitted: tuple[Any, ...] = ()
    """A record leaves out the key of these values."""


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


TEXT = Codec(str, lambda saved, place: expect(saved, place, str, "text"), {"type": "string"})
FLAG = Codec(bool, lambda saved, at: expect(saved, at, bool, "true or false"), {"type": "boolean"})
WHOLE = Codec(int, lambda saved, at: expect(saved, at, int, "a whole number"), {"type": "integer"})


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


def unless(default: Any, codec: Codec) -> Codec:
    """For a key that most records do without."""
    return codec._replace(omitted=(default,))


def sequence(codec: Codec) -> Codec:
    """A tuple, saved as a list."""

    def load(saved: Any, place: str) -> tuple[Any, ...]:
        items = enumerate(expect(saved, place, list, "a list"))
        return tuple(codec.load(item, f"{place}[{index}]") for index, item in items)

    return Codec(lambda xs: [codec.save(x) for x in xs], load, {"type": "array", "items": codec})


def by_name(codec: Codec) -> Codec:
    """A dict whose keys are text."""

    def load(saved: Any, place: str) -> dict[str, Any]:
        items = expect(saved, place, Mapping, "an object").items()
        return {TEXT.load(key, place): codec.load(item, f"{place}.{key}") for key, item in items}

    schema = {"type": "object", "additionalProperties": codec}
    return Codec(lambda values: {name: codec.save(x) for name, x in values.items()}, load, schema)


def keyed(title: str, /, **parts: Any) -> dict[str, Any]:
    """The schema of an object."""
    required = [name for name, part in parts.items() if not getattr(part, "omitted", ())]
    return {"title": title, "type": "object", "properties": parts, "required": required}


def record(kind: type, /, **parts: Codec) -> Codec:
    """A dataclass. Unknown keys are ignored, and a field with a default may be left out."""
    required = {f.name for f in dataclasses.fields(kind) if f.default is dataclasses.MISSING}

    def save(value: Any) -> dict[str, Any]:
        held = ((name, codec, getattr(value, name)) for name, codec in parts.items())
        return {name: codec.save(x) for name, codec, x in held if x not in codec.omitted}

    def load(saved: Any, place: str) -> Any:
        present = required | set(expect(saved, place, Mapping, "an object"))
        return kind(
            **{
                name: codec.load(entry(saved, place, name), f"{place}.{name}")
                for name, codec in parts.items()
                if name in present
            }
        )

    return Codec(save, load, keyed(kind.__name__, **parts))
