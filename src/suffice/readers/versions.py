"""The libraries in a model that are newer than those tested."""

import re
import sys
from collections.abc import Iterator
from typing import Any

from suffice.readers.interface import is_a, library_of, package_of
from suffice.readers.nesting import unbanded, unwrap
from suffice.readers.table import lazy

NEWEST_TESTED = {
    "sklearn": ("scikit-learn", (1, 10)),
    "xgboost": ("XGBoost", (3, 4)),
    "lightgbm": ("LightGBM", (4, 7)),
    "catboost": ("CatBoost", (1, 2)),
    "interpret": ("InterpretML", (0, 7)),
    "onnx": ("onnx", (1, 24)),
    "onnxruntime": ("onnxruntime", (1, 32)),
    "torch": ("PyTorch", (2, 13)),
    "imblearn": ("imbalanced-learn", (0, 14)),
    "category_encoders": ("category_encoders", (2, 13)),
    "feature_engine": ("feature-engine", (1, 9)),
    "optbinning": ("optbinning", (1, 0)),
}
"""By module, the library's name and its major and minor version."""


def untested_notes(model: Any) -> tuple[str, ...]:
    """A sentence for each library in the model that is newer than the newest tested."""
    parts, notes = list(_parts_of(model)), []
    used = {name for part in parts for name in (library_of(part), package_of(type(part)))}
    used |= {"onnxruntime" for part in parts if is_a(part, "ModelProto")}
    for module, (name, tested) in NEWEST_TESTED.items():
        version = str(getattr(sys.modules.get(module), "__version__", ""))
        if module in used and tuple(map(int, re.findall(r"\d+", version)[:2])) > tested:
            notes.append(
                f"{name} {version} is newer than {tested[0]}.{tested[1]}, the newest release "
                "that suffice was tested with."
            )
    return tuple(notes)


def _parts_of(model: Any) -> Iterator[Any]:
    waiting = [unbanded(model)]
    while waiting:
        wrappers, steps, core = unwrap(waiting.pop())
        yield from (*wrappers, core)
        yield from lazy("pipelines.parts.every_step")(steps) if steps else ()
        if is_a(core, "AdaBoostClassifier", "BaseBagging", "VotingClassifier", "VotingRegressor"):
            waiting += core.estimators_
