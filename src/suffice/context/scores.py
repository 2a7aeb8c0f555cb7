"""A model's scores on coded rows, and the bands as which a regressor is explained."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import joblib
import numpy as np

from suffice.errors import InputError, SufficeError, option, summary
from suffice.models.form import BlackBox, Classes
from suffice.readers.bands import Bands
from suffice.readers.cutoffs import Banded
from suffice.readers.ensemble import with_complement
from suffice.readers.registry import interface_of
from suffice.results.question import Loss, ends_of
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.threads import blocks
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.table import Schema

WITHIN = "within"
"""The label of the band that holds a row's own prediction."""
_CELLS_PER_CALL = 4_000_000
_SAMPLE_ROWS = 1000
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_REPEATS, _SUSPECTS = 1024, 16
_BLOCK_ENDS = 12
"""Differences allowed among copies of a row: BLAS rounds each block's tail its own way."""


def scores_of(model: Banded, schema: Schema, rows: Floats) -> Floats:
    """The score of each coded row, from the model itself and not from its form."""
    return _called(lambda table: model.scores(table).reshape(table.shape[0]), schema, rows)


def scorer(model: Any, schema: Schema, loss: Loss) -> Callable[[Floats], Floats]:
    """What a loss measures, for coded rows: a column of numbers, or of each class's probability."""
    score: Callable[[Any], Any] | None
    if isinstance(model, Banded):
        score, is_probability = model.scores, model.of is not None
    else:
        interface = interface_of(model)
        score, is_probability = interface.score, not interface.one_output
    if score is None:
        raise InputError(
            option("loss", loss) + f" measures a score, and the {type(model).__name__} gives only "
            "labels. Leave it out, or calibrate the model with CalibratedClassifierCV."
        )
    if loss == "kl" and not is_probability:
        raise InputError(
            option("loss", loss)
            + " compares class probabilities, and the model gives one number for each row. Pass "
            + option("loss", "variance")
            + "."
        )
    return partial(_as_columns, partial(_called, score, schema), loss)


def _as_columns(score: Callable[[Floats], Floats], loss: Loss, rows: Floats) -> Floats:
    scores = score(rows).reshape(len(rows), -1)
    if not np.isfinite(scores).all() or (loss == "kl" and scores.min() < 0):
        raise InputError(
            "The model's score is not finite for some rows, or is a negative probability, so "
            + option("loss", loss)
            + " has no value. Make the model give a score for any mix of the values in the data."
        )
    if loss == "kl" and scores.shape[1] == 1:
        return with_complement(scores.ravel().clip(max=1))
    return scores


def _called(score: Callable[[Any], Any], schema: Schema, rows: Floats) -> Floats:
    scores = [np.empty(0)] * (not len(rows))
    for block in blocks(len(rows), max(1, _CELLS_PER_CALL // rows.shape[1])):
        table = schema.decode_for_model(rows[block])
        try:
            scores.append(np.asarray(score(table), dtype=np.float64))
        except SufficeError:
            raise
        except Exception as error:
            raise InputError(
                f"The model's score could not be had ({summary(error)}). Check that it accepts "
                "the data, with its columns and dtypes, and gives one number for each row."
            ) from error
    return np.concatenate(scores)


def refuse_random(answer: Callable[[Floats], Floats], data: Floats, numbers: bool) -> None:
    """Raises `InputError` if the classes, or `numbers`, given to the same rows vary by chance."""
    rows = data[:: len(data) // _REPEATS + 1]
    first, again = answer(rows), np.arange(_REPEATS)[::-1] % len(rows)
    differ = partial(_differ, noise=_rounding(first) if numbers else 0.0)
    suspects = again[differ(first[again], answer(rows[again]))]
    if not len(suspects):
        return
    # Threads add in any order, and so settle an exact tie either way.
    with joblib.parallel_config(backend="sequential"):
        copies = rows[np.resize(suspects[:_SUSPECTS], _REPEATS)]
        varies = differ(answer(copies), answer(copies)).any()
        # A generator that is seeded anew in each call shows only along the batch.
        along = answer(rows[np.full(_REPEATS, suspects[0])])
    if varies or differ(along[1:], along[:-1]).sum() > _BLOCK_ENDS:
        raise InputError(
            "The model's predict is random: it gives the same row different "
            f"{'numbers' if numbers else 'labels'}, so no reason can hold. Pass a model, or a "
            "function, that decides without chance, such as by the likeliest class or the mean."
        )


def _differ(first: Floats, second: Floats, noise: float) -> Bools:
    return ~np.isclose(first, second, rtol=0, atol=noise, equal_nan=True)


def _rounding(scores: Floats) -> float:
    """A tolerance well above what the order of a sum, or the size of a batch, changes."""
    finite = scores[np.abs(scores) <= FLOAT32_MAX]
    if not len(finite):
        return 0.0
    single = (finite.astype(np.float32) == finite).all() and (finite % 1).any()
    return float(1e-5 * np.ptp(finite) + (1e-5 if single else 1e-12) * np.abs(finite).max())


def at_quantiles(model: Any, schema: Schema, data: Floats) -> Bands:
    """A regressor as bands, cut at quantiles of its predictions, for the self-check."""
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
