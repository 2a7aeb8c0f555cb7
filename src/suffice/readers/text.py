"""Recognises a model of text, whose features are words and not columns."""

from collections.abc import Iterator
from typing import Any

from suffice.errors import InputError
from suffice.readers.interface import is_a
from suffice.readers.nesting import MAX_NESTING, unbanded, unwrap


def refuse_text(model: Any) -> None:
    for part in _first_parts(unbanded(model), MAX_NESTING):
        if is_a(part, "CountVectorizer", "HashingVectorizer"):
            raise InputError(
                f"The model reads text, through its {type(part).__name__}, and suffice explains "
                "models of tables. Vectorise the text first, and pass the rest of the model with "
                "the vectorised table: its words are then the features."
            )


def _first_parts(model: Any, depth: int) -> Iterator[Any]:
    """What is handed the input itself. A vectoriser of one column of a table is not."""
    _, steps, core = unwrap(model)
    if steps:
        inner = [steps[0][1]]
    elif is_a(core, "FeatureUnion"):
        inner = [step for _, step in core.transformer_list]
    else:
        yield core
        inner = [getattr(core, "estimator", None)] if is_a(core, "MetaEstimatorMixin") else []
    for part in inner if depth else ():
        yield from _first_parts(part, depth - 1)
