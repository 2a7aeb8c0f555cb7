"""A row as an image, and a reason as a set of its pixels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from suffice.errors import InputError, summary
from suffice.results.reason import Reason
from suffice.runtime.arrays import Bools, Floats


def pixels_of(reason: Reason, shape: Sequence[int] | None, image: Any) -> tuple[Floats, Bools]:
    """The image, and the pixels of which any channel is in the reason."""
    columns, row = list(reason.setting.dtypes), reason.question.row
    if image is None:
        image = [0.0] * len(columns) if row is None else [row[name] for name in columns]
    if shape is None:
        shape = np.shape(image) if np.ndim(image) > 1 else [math.isqrt(len(columns))] * 2
    groups = reason.setting.groups
    members = {column for name in reason.features for column in groups.get(name, (name,))}
    try:
        inside = np.reshape([name in members for name in columns], shape)
        values: Floats = np.array(image, dtype=np.float64).reshape(inside.shape)
    except (TypeError, ValueError) as error:
        raise _not_an_image(len(columns), summary(error)) from None
    if values.ndim < 2 or values.shape[2:] not in ((), (1,), (3,)):
        raise _not_an_image(len(columns), f"the shape is {values.shape}")
    return values, np.asarray(np.atleast_3d(inside).any(axis=2))


def _not_an_image(n_columns: int, cause: str) -> InputError:
    return InputError(
        f"The model's {n_columns:,} columns do not make an image ({cause}). They must be numbers, "
        "and shape must be (height, width) or (height, width, 3), with one cell for each."
    )
