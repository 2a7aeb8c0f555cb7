"""Finds the reader for a model, without importing any library that the model does not need."""

from __future__ import annotations

from typing import Any

from suffice.models.form import BlackBox, Form
from suffice.readers.feeds import direct_feeds
from suffice.readers.interface import Interface
from suffice.readers.scikit.forests import read_forest
from suffice.runtime.arrays import Floats

_FORESTS = ("DecisionTreeClassifier", "RandomForestClassifier", "ExtraTreesClassifier")


def interface_of(model: Any) -> Interface:
    names = getattr(model, "feature_names_in_", None)
    return Interface(
        call=getattr(model, "predict", model),
        names=None if names is None else tuple(names),
        width=getattr(model, "n_features_in_", None),
        classes=tuple(getattr(model, "classes_", ())),
    )


def read_form(model: Any, black_box: BlackBox, data: Floats, n_threads: int) -> Form:
    """The model's exact form, checked against its own `predict`; failing that, the black box."""
    if type(model).__name__ in _FORESTS:
        return read_forest(model, direct_feeds(black_box.schema), data.shape[1])
    return black_box
