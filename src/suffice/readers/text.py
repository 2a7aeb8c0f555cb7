"""Recognises a model of text, whose features are words and not columns."""

from collections.abc import Iterator
from typing import Any

from suffice.errors import InputError
from suffice.readers.interface import is_a
from suffice.readers.nesting import MAX_NESTING, unbanded, unwrap


def refuse_text(model: Any) -> None:
    for part in _parts(unbanded(model), MAX_NESTING):
        if is_a(part, "CountVectorizer", "HashingVectorizer"):
            raise InputError(
                f"The model reads text, through its {type(part).__name__}, and suffice explains "
                "models of tables. Vectorise the text first, and pass the rest of the model with "
                "the vectorised table: its words are then the features."
            )


def _parts(model: Any, depth: int) -> Iterator[Any]:
    _, steps, core = unwrap(model)
    yield core
    inner = [step for _, step in steps]
    if is_a(core, "ColumnTransformer"):
        inner += [step for _, step, _ in getattr(core, "transformers_", ())]
    elif is_a(core, "FeatureUnion"):
        inner += [step for _, step in core.transformer_list]
    elif is_a(core, "MetaEstimatorMixin"):
        inner.append(getattr(core, "estimator", None))
    for part in inner if depth else ():
        yield from _parts(part, depth - 1)
