"""scikit-learn's models made of models, as formulas in the scores of their members."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from suffice.models.composite import (
    DOUBLE,
    EXPIT,
    LOG,
    TABLE,
    Curve,
    Raw,
    Score,
    scaled,
    weighted,
)
from suffice.models.layers import FirstLayer
from suffice.readers.ensemble import Inputs
from suffice.readers.interface import UnreadableError
from suffice.readers.members import (
    TINY,
    Members,
    Method,
    both_classes,
    error_in,
    mean_of,
    normalised,
    of_linear,
    precision,
    shaped,
    softmaxes,
)
from suffice.readers.scikit import committees, wrappers
from suffice.readers.transforms import ColumnTransform
from suffice.runtime import internals
from suffice.schema.column import Column

_UNDER_LOGARITHM = 1e-12
"""What temperature scaling adds to a probability, before scikit-learn 1.10."""


def read_voting(model: Any, inputs: Inputs, method: Method, members: Members) -> list[Score]:
    scores = [members.scores(member, inputs, _averaged(method)) for member in model.estimators_]
    return mean_of(scores, committees.voting_weights(model))


def read_bagging(model: Any, inputs: Inputs, method: Method, members: Members) -> list[Score]:
    if any(len(getattr(m, "classes_", ())) != getattr(model, "n_classes_", 0) for m in model):
        raise UnreadableError("some of its members never saw one of its classes")
    read = partial(members.scores, method=_averaged(method))
    return mean_of(list(committees.bagged(model, inputs, read)))


def _averaged(method: Method) -> Method:
    return "predict_proba" if method == "choice" else method


def read_against_rest(model: Any, inputs: Inputs, method: Method, members: Members) -> list[Score]:
    """It chooses by its members' decisions, if they have any, and else by their probabilities."""
    parts = model.estimators_

    def last(member: Any, method: Method) -> Score:
        return members.scores(member, inputs, method)[-1]

    if method == "predict":
        raise UnreadableError("its labels are used as numbers")
    decides = hasattr(parts[0], "decision_function") and method != "predict_proba"
    if len(parts) > 1:
        called: Method = "decision_function" if decides else "predict_proba"
        scores = [last(member, called) for member in parts]
        return normalised(scores) if method == "predict_proba" else scores
    if not decides:
        return both_classes(last(parts[0], "predict_proba"))
    # A logistic function of the decision passes a half where that passes 0.
    if method == "choice" and _is_logistic((own := members.scores(parts[0], inputs, method))[-1]):
        return own
    return [last(parts[0], "decision_function")]


def _is_logistic(score: Score) -> bool:
    return isinstance(score, Curve) and score.shape == EXPIT


def read_stack(model: Any, inputs: Inputs, method: Method, members: Members) -> list[Score]:
    """The final model is read as if the members' scores were more columns of the user's."""
    scores: list[Score] = []
    for member, called in zip(model.estimators_, model.stack_method_, strict=True):
        own = members.scores(member, inputs, called)
        scores += own[1:] if called == "predict_proba" and len(own) == 2 else own
    sample, width = model.transform(inputs.sample), inputs.data.shape[1]
    seen = sample[:, : len(scores)]
    seen = seen.toarray() if hasattr(seen, "toarray") else np.asarray(seen)
    dtype = np.dtype(np.float32 if seen.dtype == np.float32 else np.float64)
    added = [Column.of(f"score {k}", pd.Series(x, dtype=dtype)) for k, x in enumerate(seen.T)]
    transforms = [ColumnTransform(width + k, c, c.name, dtype) for k, c in enumerate(added)]
    if model.passthrough:
        given = committees.as_array(inputs).transforms
        transforms += [replace(transform, dtype=sample.dtype) for transform in given]
    rows = inputs.data[: len(seen)]
    data = np.hstack([rows, seen.astype(np.float64)])
    final = model.final_estimator_
    network = members.linear(
        final, inputs._replace(transforms=transforms, sample=sample, data=data), added
    )
    sums = _with_scores(network.first, width, scores, model.passthrough)
    return of_linear(network, sums, method, lambda name: getattr(final, name)(sample), rows)


def _with_scores(
    layer: FirstLayer, width: int, scores: Sequence[Score], passthrough: bool
) -> list[Score]:
    """The outputs of a layer whose columns after the first `width` are these scores."""
    n_own, starts = layer.first_piece[width], layer.first_piece[width:-1]
    counts = np.add.reduceat(~np.isnan(layer.low[n_own:]), starts - n_own, dtype=np.int64)
    if (counts != 1).any() or layer.curved[starts].any():
        raise UnreadableError("its final model is not linear in the scores of its members")
    per_piece = ("low", "high", "curved", "offset", "slope", "offset_error", "slope_error")
    own = replace(
        layer,
        first_piece=layer.first_piece[: width + 1],
        bias=0 * layer.bias,
        **{name: getattr(layer, name)[:n_own] for name in per_piece},
    )
    biases = layer.bias + layer.offset[starts].sum(axis=0)
    errors = layer.bias_error + layer.offset_error[starts].sum(axis=0)
    sums = []
    for unit, slopes in enumerate(layer.slope[starts].T):
        parts = [*scores, *[Raw(own, unit)] * passthrough]
        shares = layer.slope_error[starts, unit][slopes != 0] / np.abs(slopes[slopes != 0])
        error = max(DOUBLE, errors[unit], *shares)
        # An error is relative to the terms, so one is made at least 1, and then taken off again.
        shift = np.copysign(1.0, biases[unit])
        total = weighted(parts, [*slopes, *[1.0] * passthrough], biases[unit] + shift, error)
        sums.append(scaled(total, 1, -shift))
    return sums


def read_calibrated(model: Any, inputs: Inputs, method: Method, members: Members) -> list[Score]:
    if method not in ("choice", "predict_proba"):
        raise UnreadableError("its labels are used as numbers")
    return mean_of([_fold(fold, inputs, members) for fold in model.calibrated_classifiers_])


def _fold(fold: Any, inputs: Inputs, members: Members) -> list[Score]:
    if len(fold.estimator.classes_) != len(fold.classes):
        raise UnreadableError("one of its folds never saw one of its classes")
    called: Any = internals.calibrator_input(fold)[0]
    scores = members.scores(fold.estimator, inputs, called)
    dtype = np.asarray(getattr(fold.estimator, called)(inputs.sample)).dtype
    error, binary = max(precision(scores), error_in(dtype)), len(fold.classes) == 2
    is_share, takes_logits = called == "predict_proba", internals.calibrates_logits()
    if fold.method == "temperature":
        if is_share:
            logarithm = partial(_clipped_log, dtype=dtype) if takes_logits else _padded_log
            scores = [logarithm(score, error) for score in scores]
        elif binary:
            scores = [scaled(scores[0], -1), scores[0]]
        sums = [scaled(score, float(fold.calibrators[0].beta_), error=error) for score in scores]
        if binary:
            return both_classes(Curve(weighted(sums, [-1, 1], error=error), EXPIT, error, 1.0))
        return softmaxes(sums, error)
    scores = scores[-1:] if binary else scores
    if is_share and takes_logits and fold.method == "sigmoid":
        scores = [_logit(score, error, dtype) for score in scores]
    shares = [_calibrated(*pair, error) for pair in zip(scores, fold.calibrators, strict=True)]
    if binary:
        return both_classes(shares[0])
    # Where all are 0 the classes get equal shares, and so they do of this much.
    return normalised([scaled(share, 1, TINY) for share in shares])


def _calibrated(score: Score, calibrator: Any, error: float) -> Score:
    if not hasattr(calibrator, "X_thresholds_"):
        return Curve(scaled(score, -calibrator.a_, -calibrator.b_, error), EXPIT, error, TINY)
    knots, values = calibrator.X_thresholds_, calibrator.y_thresholds_
    error = max(error, error_in(knots.dtype))
    table = {"knots": knots.astype(np.float64), "values": values.astype(np.float64)}
    return Curve(scaled(score, 1, error=error), TABLE, error, **table)


def _padded_log(share: Score, error: float) -> Score:
    return Curve(scaled(share, 1, _UNDER_LOGARITHM, error), LOG, error, least=1.0)


def _clipped_log(share: Score, error: float, dtype: Any) -> Score:
    least = float(np.finfo(dtype).eps)
    ends = np.array([least, 1 - least])
    return Curve(Curve(share, TABLE, knots=ends, values=ends), LOG, error, least=1.0)


def _logit(share: Score, error: float, dtype: Any) -> Score:
    logs = [_clipped_log(each, error, dtype) for each in (scaled(share, -1, 1), share)]
    return weighted(logs, [-1, 1], error=error)


def read_transformed(model: Any, inputs: Inputs, method: Method, members: Members) -> list[Score]:
    (score,) = members.scores(model.regressor_, inputs, "predict")
    return [_inverse(model.transformer_, score)]


def _inverse(transformer: Any, score: Score) -> Score:
    name, error = type(transformer).__name__, precision([score])
    found = None
    if not wrappers.has_known_inverse(transformer):
        raise UnreadableError("its target is transformed by code that suffice does not know")
    if name == "Pipeline":
        for _, step in reversed(transformer.steps):
            score = score if wrappers.is_idle(step) else _inverse(step, score)
        return score
    if name.endswith("Scaler"):
        far = 2.0**60  # So that the shift does not round the slope.
        shift, scale = transformer.inverse_transform(np.array([[0.0], [far]])).ravel()
        found = scaled(score, (scale - shift) / far, shift, error)
    elif name == "FunctionTransformer":
        found = shaped(score, transformer.inverse_func or np.asarray, error)
    if found is None:
        raise UnreadableError(f"suffice knows no formula for the inverse of its target's {name}")
    return found
