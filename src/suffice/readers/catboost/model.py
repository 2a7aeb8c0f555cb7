"""How a CatBoost model is called, and what follows the sum of its trees."""

import json
import math
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from suffice.models.vote import ARGMAX, CUT, Vote
from suffice.readers import interface
from suffice.readers.catboost.columns import exponential
from suffice.readers.catboost.trees import trees_of
from suffice.readers.cuts import cut_where
from suffice.readers.ensemble import Ensemble, Inputs, Link, check_size, with_complement
from suffice.readers.interface import Interface, UnreadableError, is_a
from suffice.readers.known import require_known
from suffice.runtime.arrays import Floats

_CLASSIFYING = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")
_MULTI_LABEL = ("MultiLogloss", "MultiCrossEntropy")
_FIELDS = (
    "model_info features_info oblivious_trees trees scale_and_bias ctr_data float_features "
    "categorical_features ctrs cat_features_hash"
)


def interface_of(model: Any) -> Interface:
    if not model.is_fitted():
        raise interface.unfitted(model)
    regressor = _is_regressor(model)
    if _loss(model) in _MULTI_LABEL or (regressor and _width(model) > 1):
        raise interface.multi_output(model)
    names = tuple(model.feature_names_)
    invented = all(name in ("", str(position)) for position, name in enumerate(names))
    if regressor:
        call = score = model.predict
    elif is_a(model, "CatBoostClassifier"):
        call, score = model.predict, model.predict_proba
    else:
        call, score = (partial(model.predict, prediction_type=t) for t in ("Class", "Probability"))
    return Interface(
        call=call,
        names=None if invented else names,
        width=len(names),
        classes=() if regressor else tuple(model.classes_) or (0, 1),
        score=score,
        one_output=regressor,
        regressor=regressor,
    )


def _is_regressor(model: Any) -> bool:
    if is_a(model, "CatBoostClassifier", "CatBoostRegressor", "CatBoostRanker"):
        return not is_a(model, "CatBoostClassifier")
    return _loss(model) not in _CLASSIFYING and not len(model.classes_)


def _loss(model: Any) -> str | None:
    """A model that was summed from others has none."""
    stated = json.loads(dict(model.get_metadata()).get("params", "{}"))
    loss: str | None = stated.get("loss_function", {}).get("type")
    return loss


def _width(model: Any) -> int:
    """How many scores a leaf holds."""
    return len(model.get_leaf_values()) // max(1, int(model.get_tree_leaf_counts().sum()))


def read(model: Any, inputs: Inputs) -> Ensemble:
    """CatBoost takes no missing category, and a null in a polars Enum can crash it."""
    categories = [inputs.transforms[position] for position in model.get_cat_feature_indices()]
    gapless = frozenset(each.column for each in categories if math.isnan(each.at_missing))
    return replace(_read(model, inputs), gapless=gapless)


def _read(model: Any, inputs: Inputs) -> Ensemble:
    _refuse_at_once(model)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json")
        saved = json.loads(path.read_bytes())
    require_known("field", [*saved, *saved["features_info"]], _FIELDS)
    scale, bias = model.get_scale_and_bias()
    transforms, splits, values = trees_of(saved, inputs)
    n_trees, base = len(splits.roots), np.zeros(values.shape[1])
    vote = Vote(values, np.zeros(n_trees, dtype=np.int64), base, ARGMAX)
    if len(base) > 1:
        if scale != 1 or np.any(bias):  # They come last.
            vote = vote._replace(base=base + bias).staged(splits.roots, [n_trees], [1], [scale])
        return Ensemble(splits, vote, transforms)

    def margins(sums: Floats) -> Floats:
        return np.asarray(scale * sums + bias)

    vote = vote._replace(rule=CUT)
    if _is_regressor(model):
        link = _link(model, inputs.sample)
        return Ensemble(splits, vote, transforms, {"predict": lambda sums: link(margins(sums))})
    threshold = float(saved["model_info"].get("binclass_probability_threshold", 0.5))
    border = (
        -math.log(1 / threshold - 1)
        if 0 < threshold < 1
        else math.copysign(math.inf, threshold - 0.5)
    )
    vote = cut_where(vote, lambda sums: margins(sums) > border)
    links = {"predict_proba": lambda sums: with_complement(expit(margins(sums)))}
    return Ensemble(splits, vote, transforms, links)


def _link(model: Any, sample: Any) -> Link:
    """It follows from the class and its parameters, not from the loss that the trees record."""
    if not is_a(model, "CatBoostRegressor"):
        return np.asarray
    usual = model.predict(sample)
    links: dict[str, Link] = {"RawFormulaVal": np.asarray, "Exponent": exponential}
    for kind, link in links.items():
        if np.array_equal(usual, model.predict(sample, prediction_type=kind)):
            return link
    raise UnreadableError("it predicts neither the sum of its trees nor the exponential of that")


def _refuse_at_once(model: Any) -> None:
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise UnreadableError("it has text or embedding features")
    if not _is_regressor(model):
        known = f"{' '.join(_CLASSIFYING)} PythonUserDefinedPerObject None"
        require_known("loss", [_loss(model)], known)
    if not model.tree_count_:
        raise UnreadableError("it has no trees")
    check_size(2 * int(model.get_tree_leaf_counts().sum()), max(1, len(model.classes_) - 1))
