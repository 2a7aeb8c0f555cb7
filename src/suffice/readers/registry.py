"""Finds the reader for a model, without importing any library that the model does not need."""

from __future__ import annotations

import importlib
import traceback
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from suffice.errors import InputError, SufficeError, summary, warn
from suffice.models.dnf import OrthogonalDNF, dnf_trees
from suffice.models.form import BlackBox, Form
from suffice.models.network import Network
from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.readers import catboost, lightgbm, xgboost
from suffice.readers.cutoff import without_cutoff
from suffice.readers.ensemble import Ensemble, Inputs
from suffice.readers.interface import (
    Interface,
    Predict,
    UnreadableError,
    is_a,
    library_of,
    require_library_predict,
)
from suffice.readers.lowering import lower
from suffice.readers.onnx import session
from suffice.readers.onnx import trees as onnx_trees
from suffice.readers.scikit import boosting, committees, estimators, forests
from suffice.readers.scikit.wrappers import MAX_NESTING, Unwrapped, too_deep, unwrap
from suffice.readers.selfcheck import SelfCheck
from suffice.readers.transforms import accepted_values, identity_transforms
from suffice.readers.versions import untested_notes
from suffice.runtime.arrays import Floats

_SAMPLE_ROWS = 16
_NO_GRAPH = "it does not show its graph; pass the model that onnx.load gives"

_INTERFACES = {
    "xgboost": xgboost.interface_of,
    "lightgbm": lightgbm.interface_of,
    "catboost": catboost.interface_of,
    "onnx": session.interface_of,
    "onnxruntime": session.interface_of,
}
"""By library."""
_TREE_LIBRARIES = {"xgboost": xgboost.read, "lightgbm": lightgbm.read, "catboost": catboost.read}
_TREES = {
    "DecisionTreeClassifier": forests.read_forest,
    "RandomForestClassifier": forests.read_forest,
    "ExtraTreesClassifier": forests.read_forest,
    "GradientBoostingClassifier": boosting.read_gradient_boosting,
    "HistGradientBoostingClassifier": boosting.read_histogram_boosting,
}
"""By scikit-learn's class."""
_COMMITTEES = {
    "AdaBoostClassifier": committees.read_adaboost,
    "BaggingClassifier": committees.read_bagging,
    "VotingClassifier": committees.read_voting,
}
_NETWORKS = {
    "LinearClassifierMixin": "scikit.networks",
    "BaseSVC": "scikit.networks",
    "MLPClassifier": "scikit.networks",
    "ModelProto": "onnx.networks",
    "Module": "pytorch.module",
}
"""By class, the module with its `read_network`, which may import its library."""


def interface_of(model: Any) -> Interface:
    """How to call the model, and what it knows. Raises `InputError` if it is no classifier."""
    if isinstance(model, type):
        raise InputError(f"{model.__name__} is a class, not a model. Make one and fit it.")
    wrappers, steps, core = unwrap(model)
    inner = _core_interface(core)
    if not wrappers:
        return inner
    if steps:
        names, width = estimators.columns_of(steps[0][1])
        levels = _reader("pipelines.walk").known_levels(steps, inner)
        inner = Interface(inner.call, names, width, inner.classes, levels)
    return replace(inner, call=Predict(model.predict, named=inner.names is not None))


def read_form(
    model: Any, black_box: BlackBox, data: Floats, n_threads: int, levels_settled: bool = False
) -> Form:
    """The model's exact form, checked against its own `predict`; failing that, the black box."""
    if isinstance(model, OrthogonalDNF):
        return dnf_trees(model, black_box.schema)
    model, level = without_cutoff(model)
    parts = unwrap(model)
    if not parts.wrappers and _is_foreign(model):
        return black_box
    sample = data[:_SAMPLE_ROWS]
    black_box.predict(sample)  # A model that does not take the data is at fault, not its reader.
    try:
        schema = black_box.schema
        inputs = Inputs(identity_transforms(schema), schema.decode(sample), data, levels_settled)
        if level is None:
            form = _read(parts, _reaching_core(parts, inputs), black_box)
        else:
            form = _read_cut(model, level, inputs, black_box)
        SelfCheck(form, black_box, n_threads).run(data, strict=bool(untested_notes(model)))
    except SufficeError:
        raise
    except RecursionError:
        raise too_deep() from None
    except UnreadableError as error:
        return _given_up(black_box, f"the {_name(parts.core)} cannot be read exactly: {error}")
    except Exception as error:
        return _given_up(
            black_box,
            f"suffice failed while reading the {_name(parts.core)} ({summary(error)}, at "
            f"{_place(error)}). That is a bug in suffice: please report it",
        )
    return form


def _name(core: Any) -> str:
    return "ONNX model" if is_a(core, "ModelProto") else type(core).__name__


def _place(error: Exception) -> str:
    """The last line of ours that ran."""
    return [
        f"{module}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if (module := frame.f_globals.get("__name__", "")).startswith("suffice.")
    ][-1]


def _given_up(black_box: BlackBox, cause: str) -> BlackBox:
    warn(
        f"The model is treated as a black box, because {cause}. Questions with delta still "
        "work; exact ones need a small finite domain."
    )
    return replace(black_box, cause=cause)


def _core_interface(model: Any) -> Interface:
    model, level = without_cutoff(model)
    library = library_of(model)
    if level is not None:
        reader = _reader("pytorch.module" if library == "torch" else "onnx.session")
        stated: Interface = reader.interface_of(model, level)
        return stated
    if library in _INTERFACES and _is_whole_model(model):
        return _INTERFACES[library](model)
    if is_a(model, "Module") and not hasattr(model, "predict"):
        interface: Interface = _reader("pytorch.module").interface_of(model)
        return interface
    if callable(model) and not hasattr(model, "predict"):
        return Interface(model)
    interface = estimators.interface_of(model)
    return replace(
        interface, levels=interface.levels or committees.member_levels(model, interface_of)
    )


def _is_whole_model(thing: Any) -> bool:
    return hasattr(thing, "predict") or is_a(thing, "ModelProto", "InferenceSession")


def _is_foreign(model: Any) -> bool:
    """Whether it is of no library that we know, even if it borrows scikit-learn's base classes."""
    if library_of(model) != "sklearn":
        return library_of(model) is None
    deciding = (kind for kind in type(model).__mro__ if "predict" in vars(kind))
    return not any(kind.__module__.startswith("sklearn.") for kind in deciding)


def _reaching_core(parts: Unwrapped, inputs: Inputs) -> Inputs:
    for part in (*parts.wrappers, parts.core):
        require_library_predict(part)
    if not parts.steps:
        return inputs
    flow = _reader("pipelines.walk").flow_through(parts.steps, inputs.transforms, inputs.sample)
    return inputs._replace(transforms=flow.transforms, sample=flow.sample)


def _read(parts: Unwrapped, inputs: Inputs, black_box: BlackBox) -> Trees | Network:
    module = _network_reader(parts.core)
    if module is None or (is_a(parts.core, "ModelProto") and onnx_trees.has_trees(parts.core)):
        return _lowered(_read_trees(parts, inputs, depth=0), len(black_box.schema.columns))
    network: Network = _reader(module).read_network(parts.core, inputs.transforms, black_box)
    threshold = parts.threshold()
    return threshold.on_network(network) if threshold else network


def _read_cut(model: Any, level: float, inputs: Inputs, black_box: BlackBox) -> Network:
    module = _network_reader(model)
    if module is None:
        raise UnreadableError(_NO_GRAPH)
    network: Network = _reader(module).read_network(model, inputs.transforms, black_box, level)
    return network


def _network_reader(model: Any) -> str | None:
    return next((name for kind, name in _NETWORKS.items() if is_a(model, kind)), None)


def _read_trees(parts: Unwrapped, inputs: Inputs, depth: int) -> Ensemble:
    ensemble, threshold = _read_core(parts.core, inputs, depth), parts.threshold()
    return threshold.on_trees(ensemble) if threshold else ensemble


def _read_core(model: Any, inputs: Inputs, depth: int) -> Ensemble:
    library = library_of(model)
    if library in _TREE_LIBRARIES:
        return _TREE_LIBRARIES[library](model, inputs)
    if is_a(model, "ModelProto"):
        return onnx_trees.read(model, inputs)
    if is_a(model, "InferenceSession"):
        raise UnreadableError(_NO_GRAPH)
    for kind in (each.__name__ for each in type(model).__mro__):
        if kind in _TREES and is_a(model, kind):
            return _TREES[kind](model, inputs)
        if kind in _COMMITTEES and is_a(model, kind):
            return _COMMITTEES[kind](model, inputs, partial(_read_member, depth=depth + 1))
    if depth:
        raise UnreadableError(f"its member {type(model).__name__} is not made of trees")
    raise UnreadableError("there is no reader for this kind of model")


def _read_member(model: Any, inputs: Inputs, depth: int) -> Ensemble:
    if depth > MAX_NESTING:
        raise too_deep()
    parts = unwrap(model)
    return _read_trees(parts, _reaching_core(parts, inputs), depth)


def _lowered(ensemble: Ensemble, n_columns: int) -> Trees:
    splits = ensemble.splits
    if not np.isfinite(ensemble.vote.values[splits.column == LEAF]).all():
        raise UnreadableError("some of its leaves are not finite")
    tested = set(np.unique(splits.column).tolist())
    transforms = [
        transform.numeric() if j in tested else transform
        for j, transform in enumerate(ensemble.transforms)
    ]
    return Trees(lower(splits, transforms), ensemble.vote, n_columns, accepted_values(transforms))


def _reader(name: str) -> Any:
    """A reader that imports its library, which takes long, or may not be installed."""
    return importlib.import_module(f"suffice.readers.{name}")
