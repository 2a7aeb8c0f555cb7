"""A model's scores on coded rows, and the bands as which a regressor is explained."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from suffice.errors import InputError, SufficeError, summary
from suffice.models.form import BlackBox, Classes
from suffice.readers.bands import Bands
from suffice.readers.grading import Banded
from suffice.results.question import ends_of
from suffice.runtime.arrays import Floats
from suffice.runtime.threads import blocks
from suffice.schema.table import Schema

WITHIN = "within"
"""The label of the band that holds a row's own prediction."""
_CELLS_PER_CALL = 4_000_000
_SAMPLE_ROWS = 1000
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)


def scores_of(model: Banded, schema: Schema, rows: Floats) -> Floats:
    """The model's own."""
    scores = np.empty(len(rows))
    for block in blocks(len(rows), max(1, _CELLS_PER_CALL // rows.shape[1])):
        table = schema.decode(rows[block])
        try:
            scores[block] = model.scores(table).reshape(len(rows[block]))
        except SufficeError:
            raise
        except Exception as error:
            raise InputError(
                f"The model's score could not be had ({summary(error)}). Check that it accepts "
                "the data, with its columns and dtypes, and gives one number for each row."
            ) from error
    return scores


def at_quantiles(model: Any, schema: Schema, data: Floats) -> Bands:
    """Cut on some of the model's own predictions, where a misreading would show."""
    scores = scores_of(Bands(model, 0), schema, data[:: len(data) // _SAMPLE_ROWS + 1])
    finite = scores[np.isfinite(scores)]
    cuts = np.quantile(finite, _QUANTILES, method="lower") if len(finite) else np.zeros(1)
    return Bands(model, np.unique(cuts))


def bands_around(model: Banded, centre: float, within: tuple[float, float]) -> Banded:
    """A band that holds both of its ends, and one beyond each end that is finite."""
    if not math.isfinite(centre):
        raise InputError(
            f"The model predicts {centre} for this row, and nothing is within a distance of that. "
            "Ask about another row."
        )
    low, high = ends_of(centre, within)
    below, above = math.isfinite(low), math.isfinite(high)
    cuts = (math.nextafter(low, -math.inf),) * below + (high,) * above
    labels = ("below",) * below + (WITHIN,) + ("above",) * above
    return Banded(model.model, cuts, labels, None, model._inner)


def calling(black_box: BlackBox, model: Banded) -> BlackBox:
    """The black box of other bands on the same columns."""
    return replace(black_box, call=model.predict, classes=Classes(model.labels))
