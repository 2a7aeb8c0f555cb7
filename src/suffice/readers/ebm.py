"""InterpretML's explainable boosting machines, read as a tree for each term."""

import copy
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from suffice.errors import listed
from suffice.models.vote import ARGMAX, CUT, Vote
from suffice.readers import interface
from suffice.readers.ensemble import Ensemble, Inputs, check_size, is_categorical
from suffice.readers.interface import Interface, Predict, UnreadableError, is_a
from suffice.readers.known import require_known
from suffice.readers.scikit import estimators
from suffice.readers.tensors import Axis, NominalAxis, OrderedAxis, TensorTrees
from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Floats, Ints

_CLASSES = (
    "ExplainableBoostingClassifier ExplainableBoostingRegressor "
    "DPExplainableBoostingClassifier DPExplainableBoostingRegressor"
)
_MISSING = 0
"""The bin of a missing value. The last bin is that of an unseen one."""


def interface_of(model: Any) -> Interface:
    if not hasattr(model, "has_fitted_"):
        raise interface.unfitted(model)
    usual = estimators.interface_of(model)
    invented = [f"feature_{position:04}" for position in range(len(model.feature_names_in_))]
    named = list(model.feature_names_in_) != invented
    # Levels are stored as text, so those that spell numbers may have been either.
    levels: dict[str | int, tuple[Any, ...]] = {
        position: tuple(map(str, bins[0]))
        for position, bins in enumerate(model.bins_)
        if len(bins) and isinstance(bins[0], dict) and len(_numbers(bins[0])) < len(bins[0])
    }
    return replace(
        usual,
        call=Predict(model.predict, named),
        score=estimators.score_of(model, usual.regressor, named),
        names=usual.names if named else None,
        levels=levels,
    )


def read(model: Any, inputs: Inputs) -> Ensemble:
    from interpret.utils import inv_link

    own = (kind for kind in type(model).__mro__ if interface.package_of(kind) == "interpret")
    require_known("class", [next(own).__name__], _CLASSES)
    require_known("link", [model.link_], "identity log logit mlogit vlogit")
    require_known("feature type", model.feature_types_in_, "continuous nominal ordinal")
    if not len(model.term_features_):
        raise UnreadableError("it has no terms")
    base = np.array(model.intercept_, dtype=np.float64, ndmin=1)
    transforms, trees = list(inputs.transforms), TensorTrees(len(base))

    @cache
    def axis_of(feature: int, resolution: int) -> tuple[Axis, Ints]:
        """With the bin of each of its cells."""
        bins, transform = model.bins_[feature][resolution], inputs.transforms[feature]
        if not isinstance(bins, dict) and transform.levels is None:
            return _intervals(feature, bins)
        transforms.append(_binned(model, feature, bins, transform))
        used = np.unique(transforms[-1].apply(_one_of_each(transforms[-1]))).astype(np.int64)
        return NominalAxis(len(transforms) - 1, used[:, None].tolist()), used

    for features, scores in zip(model.term_features_, model.term_scores_, strict=True):
        # Terms of more features may have coarser bins.
        parts = [axis_of(f, min(len(model.bins_[f]), len(features)) - 1) for f in features]
        trees.add(scores[np.ix_(*(bins for _, bins in parts))], [axis for axis, _ in parts])
        check_size(trees.n_nodes, len(base))
    splits, values = trees.unfolded()
    vote = Vote(values, np.zeros(len(splits.roots), dtype=np.int64), base, ARGMAX)
    if len(base) > 1:
        return Ensemble(splits, vote, transforms)
    link = partial(inv_link, link=model.link_, link_param=model.link_param_)
    links = {"predict": link} if is_a(model, "RegressorMixin") else {"predict_proba": link}
    return Ensemble(
        splits, vote._replace(rule=CUT), transforms, {**links, "decision_function": np.asarray}
    )


def _intervals(feature: int, cuts: Floats) -> tuple[Axis, Ints]:
    """A value that equals a cut falls into the bin above it."""
    tops = np.append(np.nextafter(cuts, -np.inf), np.inf)
    axis = OrderedAxis(feature, tops, np.append(cuts, np.inf), missing=len(tops))
    return axis, np.append(np.arange(1, len(tops) + 1), _MISSING)


def _binned(model: Any, feature: int, bins: Any, transform: ColumnTransform) -> ColumnTransform:
    """The input's bin. The library spells a level in its own way, so it is asked."""
    nominal = isinstance(bins, dict)
    unseen = max(bins.values(), default=0) + 1 if nominal else len(bins) + 2
    if transform.levels is None:
        with np.errstate(all="ignore"):
            values = pd.Series(np.array(_numbers(bins)).astype(_number_type(transform)))
    else:
        values = pd.Series(transform.levels, dtype=object)
        if is_categorical(transform):
            values = values.astype(transform.dtype)
    name = model.feature_names_in_[feature]
    finder = copy.copy(model)
    finder.feature_names_in_, finder.feature_types_in_ = [name], [model.feature_types_in_[feature]]
    finder.bins_, finder.term_features_ = [[bins]], [(0,)]
    finder.intercept_, finder.term_scores_ = 0.0, [np.arange(unseen + 1.0)]
    found = finder.eval_terms(values.to_frame(name))[:, 0] if len(values) else np.empty(0)
    if nominal and transform.levels is not None:
        reached = set(found.tolist())
        if lacking := [str(level) for level, number in bins.items() if number not in reached]:
            raise UnreadableError(
                f"it knows the categories {listed(lacking)} of column {transform.source.name!r}, "
                "which the data lacks (add rows that hold them)"
            )
    levels = values.tolist() if transform.levels is None else transform.levels
    return transform.recoded(dict(zip(levels, found, strict=True)), unseen, _MISSING)


def _one_of_each(transform: ColumnTransform) -> Floats:
    """Coded values of the column at which the input takes every value that it can."""
    return np.append(transform.pieces.highs, np.nan)


def _number_type(transform: ColumnTransform) -> Any:
    """Integers and floats are spelt alike, up to 1e16."""
    return np.int64 if pd.api.types.is_integer_dtype(transform.dtype) else np.float64


def _numbers(levels: Any) -> list[float]:
    """Of these texts, those that spell numbers."""
    found = []
    for level in levels:
        with suppress(ValueError):
            found.append(float(level))
    return found
