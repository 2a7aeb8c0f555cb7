"""Takes a model apart into its wrappers, its pipeline's transformers and its core.

The parts tell some things even of a model that cannot be read: the columns that it drops, whether
it takes text, and which libraries it uses.
"""

import re
import sys
from collections.abc import Iterator
from itertools import islice
from types import ModuleType
from typing import Any, NamedTuple

from suffice.errors import InputError
from suffice.readers.cutoffs import Banded, Cutoffs
from suffice.readers.interface import is_a, library_of, package_of
from suffice.readers.scikit.committees import members_of
from suffice.readers.scikit.wrappers import Threshold
from suffice.readers.table import lazy, reader_of
from suffice.results.notes import note

MAX_NESTING = 32
_MOST_SEARCHED = 500
_branches_of = lazy("pipelines.walk.branches_of")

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
    "statsmodels": ("statsmodels", (0, 15)),
    "flaml": ("FLAML", (2, 8)),
}
"""By module, the library's name and its major and minor version."""


class Unwrapped(NamedTuple):
    wrappers: list[Any]
    """From the outside in."""
    steps: list[tuple[str, Any]]
    """The transformers that run before `core`."""
    core: Any

    def cutoffs(self, outer: Cutoffs | None = None) -> Cutoffs | Threshold | None:
        """How the core's score becomes a class, unless its own `predict` decides.

        The outermost threshold counts, since it asks those within for scores, not labels.
        """
        cutoffs, threshold = outer, None
        for wrapper, inner in zip(self.wrappers, [*self.wrappers, self.core][1:], strict=True):
            if rescale := reader_of(wrapper).rescale:
                cutoffs, threshold = rescale(wrapper, cutoffs), None
            elif cutoffs is None and is_a(wrapper, "BaseThresholdClassifier"):
                threshold = Threshold.of(wrapper, inner)
                cutoffs = threshold.cutoffs
        return threshold or cutoffs


def unwrap(model: Any, *, to_formula: bool = False) -> Unwrapped:
    """With `to_formula`, it stops at a wrapper that changes the score by a known formula."""
    wrappers: list[Any] = []
    steps: list[tuple[str, Any]] = []
    while (inside := reader_of(model).inside) and (inner := inside(model)) is not None:
        if to_formula and reader_of(model).scores and reader_of(model).rescale:
            break
        if len(wrappers) == MAX_NESTING:
            raise too_deep()
        wrappers.append(model)
        if steps_of := reader_of(model).steps:
            steps += steps_of(model)
        model = inner
    return Unwrapped(wrappers, steps, model)


def unbanded(model: Any) -> Any:
    return model.model if isinstance(model, Banded) else model


def held_model(wrapper: Any) -> tuple[str, str] | None:
    """The path to a model inside an object of unknown class, and its class, if it has a reader."""
    waiting = [("model", wrapper)] if hasattr(wrapper, "predict") else []
    for path, holder in islice(waiting, _MOST_SEARCHED):  # It grows as it is read.
        reader = reader_of(holder)
        if holder is not wrapper and (
            reader.trees or reader.network or reader.inside or reader.committee
        ):
            is_raw = hasattr(wrapper, "get_raw_model") and path.count(".") == 2
            return "model.get_raw_model()" if is_raw else path, type(holder).__name__
        if isinstance(holder, (list, tuple)):
            waiting += [(f"{path}[{at}]", part) for at, part in enumerate(holder[:1])]
        elif not isinstance(holder, (type, ModuleType)):
            parts = getattr(holder, "__dict__", {}).items()
            waiting += [(f"{path}.{name}", part) for name, part in parts]
    return None


def too_deep() -> InputError:
    return InputError(
        f"The model is nested more than {MAX_NESTING} deep. Flatten it, or pass its predict "
        "method to treat it as a black box."
    )


def dropped_columns(model: Any) -> frozenset[int]:
    """The columns that a pipeline's first step drops, known even if the rest cannot be read."""
    wrappers, steps, _ = unwrap(unbanded(model))
    if not steps or not all(package_of(type(part)) in ("sklearn", "imblearn") for part in wrappers):
        return frozenset()
    first = steps[0][1]
    branches = _branches_of(first) if is_a(first, "ColumnTransformer") else None
    if branches is None:
        return frozenset()
    return frozenset(range(first.n_features_in_)).difference(*(b.inputs or () for b in branches))


def refuse_text(model: Any) -> None:
    """Raises `InputError` for a model of text, whose features are words and not columns."""
    for part in _first_parts(unbanded(model), MAX_NESTING):
        if is_a(part, "CountVectorizer", "HashingVectorizer"):
            raise InputError(
                f"The model reads text, through its {type(part).__name__}, and suffice explains "
                "models of tables. Vectorise the text first, and pass the rest of the model with "
                "the vectorised table: its words are then the features."
            )


def _first_parts(model: Any, depth: int) -> Iterator[Any]:
    """The parts that take the whole input, unlike a vectoriser of one column of a table."""
    _, steps, core = unwrap(model)
    if steps:
        inner = [steps[0][1]]
    elif is_a(core, "FeatureUnion"):
        inner = [step for _, step in core.transformer_list]
    else:
        yield core
        inner = [getattr(core, "estimator", None)] if is_a(core, "MetaEstimatorMixin") else []
    for part in inner if depth else ():
        yield from _first_parts(part, depth - 1)


def untested_notes(model: Any) -> tuple[str, ...]:
    """A note for each library in the model that is newer than the newest tested."""
    parts, notes = list(parts_of(model)), []
    used = {name for part in parts for name in (library_of(part), package_of(type(part)))}
    used |= {"onnxruntime" for part in parts if is_a(part, "ModelProto")}
    for module, (name, tested) in NEWEST_TESTED.items():
        version = str(getattr(sys.modules.get(module), "__version__", ""))
        if module in used and release_of(version) > tested:
            newest = f"{tested[0]}.{tested[1]}"
            notes.append(note("newer_library", library=name, version=version, tested=newest))
    return tuple(notes)


def release_of(version: str) -> tuple[int, ...]:
    """The major and the minor number."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def parts_of(model: Any) -> Iterator[Any]:
    """Its wrappers, steps and cores, and those of its members."""
    waiting = [unbanded(model)]
    while waiting:
        wrappers, steps, core = unwrap(waiting.pop())
        yield from (*wrappers, core)
        yield from lazy("pipelines.walk.every_step")(steps) if steps else ()
        waiting += members_of(core)
