"""The ordinal encoder that scikit-learn's tree models put before their categorical inputs."""

from dataclasses import replace
from typing import Any

import numpy as np

from suffice.readers.ensemble import Inputs, is_arrow
from suffice.readers.transforms import ColumnTransform, levels_in
from suffice.runtime import internals
from suffice.runtime.scalars import is_missing


def categories_of(model: Any) -> dict[int, list[Any]]:
    """The categories of each categorical input, in the order of their codes."""
    preprocessor = internals.category_preprocessor(model)
    if preprocessor is None:
        return {}
    positions = np.flatnonzero(model.is_categorical_).tolist()
    known = preprocessor.transformers_[0][1].categories_
    return {position: levels_in(each) for position, each in zip(positions, known, strict=True)}


def known_levels(model: Any) -> dict[str | int, tuple[Any, ...]]:
    return {
        position: tuple(level for level in categories if not is_missing(level))
        for position, categories in categories_of(model).items()
    }


def encoded(model: Any, inputs: Inputs) -> dict[int, ColumnTransform]:
    """The categorical inputs. None has a code of its own; an unseen category counts as missing."""
    transforms = {}
    for position, categories in categories_of(model).items():
        transform = inputs.transforms[position]
        if is_arrow(inputs.sample) and transform.levels is not None:
            transform = replace(transform, blank=None)
        codes = [
            np.nan if level is not None and is_missing(level) else float(code)
            for code, level in enumerate(categories)
        ]
        transforms[position] = transform.looked_up(categories, codes, np.nan)
    return transforms
