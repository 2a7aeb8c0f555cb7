"""Fields of an answer that are worked out only if someone looks at them."""

from typing import Any


def on_first_use(default: object) -> Any:
    """The default of a dataclass field that may be given as a function which gives its value."""
    return _OnFirstUse(default)


class _OnFirstUse:
    def __init__(self, default: object) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, answer: object, owner: type) -> Any:
        held = {} if answer is None else vars(answer)
        if callable(held.get(self._name)):
            held[self._name] = held[self._name]()
        return held.get(self._name, self._default)

    def __set__(self, answer: object, value: object) -> None:
        vars(answer)[self._name] = value
