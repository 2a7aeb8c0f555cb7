"""Loads the files that XGBoost, LightGBM and CatBoost write.

A fault is raised as a ValueError, to which `load_model` adds the file and the remedy.
"""

import json
from pathlib import Path
from typing import Any

from suffice.errors import InputError
from suffice.files import catboost_trial, indices, releases, ubjson
from suffice.files.paths import quoted
from suffice.runtime.extras import require

_XGBOOST_ESTIMATORS = {
    "classifier": "XGBClassifier",
    "regressor": "XGBRegressor",
    "ranker": "XGBRanker",
}


def load_json(file: Path) -> Any:
    content = file.read_bytes().removeprefix(b"\xef\xbb\xbf")
    saved = json.loads(content)
    if "learner" in saved:
        return _xgboost_model(file, content, saved)
    if "features_info" in saved:
        return load_catboost(file, "json")
    if "tree_info" in saved:
        raise InputError(
            f"{quoted(file)} is a dump of a LightGBM model, which LightGBM cannot load. "
            "Save the model with save_model()."
        )
    raise InputError(
        f"{quoted(file)} is JSON, but not a model of XGBoost or CatBoost. "
        "Name a file written by their save_model()."
    )


def load_xgboost(file: Path) -> Any:
    content = file.read_bytes()
    return _xgboost_model(file, content, ubjson.parse(content))


def _xgboost_model(file: Path, content: bytes, saved: Any) -> Any:
    """An estimator comes back as one: it stops at its best round, and a booster does not."""
    releases.check_xgboost(file, saved)
    indices.check_xgboost(saved)
    xgboost = require("xgboost", "xgboost", "Reading an XGBoost model")
    booster = xgboost.Booster(model_file=bytearray(content))
    # The attribute is dropped by the estimator's own load_model, so it is read from a booster.
    kind = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
    if kind not in _XGBOOST_ESTIMATORS:
        return booster
    estimator = getattr(xgboost, _XGBOOST_ESTIMATORS[kind])()
    estimator.load_model(bytearray(content))
    return estimator


def load_lightgbm(file: Path) -> Any:
    # Read as text, since the offsets in the file do not allow for Windows line ends.
    text = file.read_text(encoding="utf-8-sig").lstrip()
    indices.check_lightgbm(text)
    last_line = text.rstrip().rpartition("\n")[2]
    if last_line != "end of parameters" and not last_line.startswith("pandas_categorical:"):
        raise ValueError("it stops before the end of its parameters")
    lightgbm = require("lightgbm", "lightgbm", "Reading a LightGBM model")
    releases.check_embedded(file, text.encode())
    return lightgbm.Booster(model_str=text)


def load_catboost(file: Path, stored_as: str = "cbm") -> Any:
    catboost = require("catboost", "catboost", "Reading a CatBoost model")
    content = file.read_bytes()
    releases.check_embedded(file, content)
    catboost_trial.check(content, stored_as)
    model = catboost.CatBoost().load_model(str(file), format=stored_as)
    if not len(model.classes_) and model.get_all_params().get("loss_function") != "CrossEntropy":
        return catboost.CatBoostRegressor().load_model(str(file), format=stored_as)
    return catboost.CatBoostClassifier().load_model(str(file), format=stored_as)
