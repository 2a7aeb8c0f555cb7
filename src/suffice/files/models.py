"""Loads a model from a file, whose format is told by its content.

Each format's loader raises ValueError for a fault, and `load_model` adds the file and the remedy.
"""

import json
import os
import sys
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib

from suffice.errors import InputError, SufficeError, option, summary
from suffice.files import catboost_trial, indices, mlflow, paths, releases, skops_archive, ubjson
from suffice.files.paths import PathLike, opening_bytes, quoted
from suffice.files.settings import is_settings
from suffice.files.stated_models import stated_model
from suffice.readers.interface import is_a
from suffice.runtime import internals
from suffice.runtime.extras import require

MAX_FILE_BYTES = 4 * 2**30

_FORMATS = ".skops, XGBoost JSON or UBJ, LightGBM text, CatBoost or ONNX"
# Pickle protocols 2 to 5, then the compressors of joblib.
_PICKLE_HEADS = (
    *(bytes([0x80, protocol]) for protocol in range(2, 6)),
    *(b"\x78" + bytes([level]) for level in (0x01, 0x5E, 0x9C, 0xDA)),
    *(b"BZh", b"\xfd7zXZ", b"\x5d\x00\x00", b"\x04\x22\x4d\x18", b"ccopy_reg\n"),
)
_PICKLE_SUFFIXES = {".pkl", ".pickle", ".joblib"}

_XGBOOST_ESTIMATORS = {
    "classifier": "XGBClassifier",
    "regressor": "XGBRegressor",
    "ranker": "XGBRanker",
}


def load_model(path: PathLike, trust_pickle: bool = False) -> Any:
    """Load a model saved as .skops, XGBoost JSON or UBJ, LightGBM text, CatBoost or ONNX.

    Parameters
    ----------
    path
        The file, or a folder that MLflow saved. Its name does not matter, unless it ends in .toml:
        that is a settings file, which states a `Mean`, `Product` or `Output` of saved models.
    trust_pickle
        Also load pickle, joblib and whole PyTorch modules. Such a file can run any code.

    Returns
    -------
    The library's own estimator or booster, or an `onnx.ModelProto`. For an MLflow model with
    code of its own, which is trusted as a pickle is, its pyfunc.

    Raises
    ------
    InputError
        If the file is damaged, holds no model, or comes from a version of its library that the
        installed one could misread.
    """
    if is_settings(path):
        return stated_model(Path(path), lambda member: load_model(member, trust_pickle))
    file, name, load = _identified(path)
    if load in (_load_pickle, _load_torch, _load_pyfunc) and not trust_pickle:
        kind = name if load is _load_pyfunc else "a pickle"
        raise InputError(
            f"{quoted(file)} is {kind}, and loading one runs whatever code it holds. If you "
            "trust its source, pass "
            + option("trust_pickle", True)
            + f"; else save the model as {_FORMATS}."
        )
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = load(file)
    except SufficeError:
        raise
    except ModuleNotFoundError as error:
        raise InputError(
            f"{quoted(file)} needs the module {error.name!r}, which is not installed. Install "
            "the libraries that saved it, in the same versions."
        ) from error
    except Exception as error:
        raise InputError(
            f"{quoted(file)} cannot be read as {name}: it is truncated or damaged, or comes from "
            f"an incompatible version ({summary(error)}). Save the model again."
        ) from error
    releases.check_scikit_learn(file, caught)
    if not (hasattr(model, "predict") or callable(model) or is_a(model, "ModelProto")):
        raise InputError(
            f"{quoted(file)} holds a {type(model).__name__}, not a model. Save the fitted "
            "model itself."
        )
    return model


def _identified(path: PathLike) -> tuple[Path, str, Callable[[Path], Any]]:
    """What is to be loaded, the name of its format, and how."""
    if isinstance(path, (str, os.PathLike)) and os.path.isfile(Path(path, mlflow.MANIFEST)):
        if (held := mlflow.model_file(Path(path))) is None:
            return Path(path), "a custom MLflow model", _load_pyfunc
        path = held
    file, head = opening_bytes(path, "a model")
    _check_size(file, file.stat().st_size)
    return file, *_format_of(file, head)


def _format_of(file: Path, head: bytes) -> tuple[str, Callable[[Path], Any]]:
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if head.startswith(b"PK\x03\x04"):
        return _archive_format(file)
    if head.startswith(b"CBM1"):
        return "a CatBoost model", _load_catboost
    if head.startswith((b"{L", b"{U", b"{i")):
        return "an XGBoost model", _load_xgboost
    if text.startswith(b"{"):
        return "a JSON model", _load_json
    if text.startswith((b"tree\n", b"tree\r\n")):
        return "a LightGBM model", _load_lightgbm
    if head.startswith(b"\x08"):  # The first field of a ModelProto, its version.
        return "an ONNX model", _load_onnx
    if head.startswith(b"binf"):
        raise InputError(
            f"{quoted(file)} is in XGBoost's old binary format, which comes from an incompatible "
            "version. Load it with that version and save it as JSON."
        )
    gzipped = head.startswith(b"\x1f\x8b") and not {".csv", ".tsv"} & set(file.suffixes)
    if head.startswith(_PICKLE_HEADS) or gzipped or file.suffix in _PICKLE_SUFFIXES:
        return "a pickle", _load_pickle
    raise _foreign(file)


def _archive_format(file: Path) -> tuple[str, Callable[[Path], Any]]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise InputError(
            f"{quoted(file)} is an archive that is truncated or damaged. Save the model again."
        ) from error
    unpacked = sum(member.file_size for member in members)
    _check_size(file, unpacked)
    paths.check_unpacked(file, unpacked)
    if any(member.filename == "schema.json" for member in members):
        return "a .skops model", skops_archive.load_skops
    if any(member.filename.endswith("/data.pkl") for member in members):
        return "a PyTorch module", _load_torch
    raise _foreign(file)


def _load_onnx(file: Path) -> Any:
    onnx = require("onnx", "onnx", "Reading an ONNX model")
    model = onnx.load(str(file), format="protobuf")
    indices.check_onnx(model)
    return model


def _load_pickle(file: Path) -> Any:
    model = joblib.load(file)
    if not sys.modules.keys().isdisjoint(releases.BOOSTERS):  # Else it held none.
        with file.open("rb") as stream:
            releases.check_embedded(file, internals.pickle_bytes(stream))
    return model


def _load_pyfunc(folder: Path) -> Any:
    pyfunc = require("mlflow.pyfunc", "mlflow", "Running a custom MLflow model")
    return pyfunc.load_model(str(folder.resolve()))


def _load_torch(file: Path) -> Any:
    import torch

    return torch.load(file, map_location="cpu", weights_only=False)


def _load_json(file: Path) -> Any:
    content = file.read_bytes().removeprefix(b"\xef\xbb\xbf")
    saved = json.loads(content)
    if "learner" in saved:
        return _xgboost_model(file, content, saved)
    if "features_info" in saved:
        return _load_catboost(file, "json")
    if "boosters" in saved:
        folds = require("lightgbm", "lightgbm", "Reading a LightGBM model").CVBooster()
        folds.boosters = [_lightgbm_model(file, text) for text in saved["boosters"]]
        return folds
    if "tree_info" in saved:
        raise InputError(
            f"{quoted(file)} is a dump of a LightGBM model, which LightGBM cannot load. "
            "Save the model with save_model()."
        )
    raise InputError(
        f"{quoted(file)} is JSON, but not a model of XGBoost or CatBoost. "
        "Name a file written by their save_model()."
    )


def _load_xgboost(file: Path) -> Any:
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


def _load_lightgbm(file: Path) -> Any:
    # Read as text, since the offsets in the file do not allow for Windows line ends.
    return _lightgbm_model(file, file.read_text(encoding="utf-8-sig").lstrip())


def _lightgbm_model(file: Path, text: str) -> Any:
    indices.check_lightgbm(text)
    last_line = text.rstrip().rpartition("\n")[2]
    if last_line != "end of parameters" and not last_line.startswith("pandas_categorical:"):
        raise ValueError("it stops before the end of its parameters")
    lightgbm = require("lightgbm", "lightgbm", "Reading a LightGBM model")
    releases.check_embedded(file, text.encode())
    return lightgbm.Booster(model_str=text)


def _load_catboost(file: Path, stored_as: str = "cbm") -> Any:
    catboost = require("catboost", "catboost", "Reading a CatBoost model")
    content = file.read_bytes()
    releases.check_embedded(file, content)
    catboost_trial.check(content, stored_as)
    model = catboost.CatBoost().load_model(str(file), format=stored_as)
    if not len(model.classes_) and model.get_all_params().get("loss_function") != "CrossEntropy":
        return catboost.CatBoostRegressor().load_model(str(file), format=stored_as)
    return catboost.CatBoostClassifier().load_model(str(file), format=stored_as)


def _check_size(file: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{quoted(file)} holds {size:,} bytes, over the limit of {MAX_FILE_BYTES:,} for a "
            "model file. Explain a smaller model."
        )


def _foreign(file: Path) -> InputError:
    return InputError(f"{quoted(file)} is not a model file. Name a model saved as {_FORMATS}.")
