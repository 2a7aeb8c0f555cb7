"""Loads a model from a file, whose format is told by its content."""

import math
import re
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib

from suffice.errors import InputError, SufficeError, option, summary, warn
from suffice.files import boosters, limits, skops_archive
from suffice.files.paths import PathLike, opening_bytes, quoted
from suffice.runtime.extras import require

MAX_FILE_BYTES = 4 * 2**30

_OLDEST_SCIKIT_LEARN = (1, 6)
_FORMATS = ".skops, XGBoost JSON or UBJ, LightGBM text, CatBoost or ONNX"
# Pickle protocols 2 to 5, then the compressors of joblib.
_PICKLE_HEADS = (
    *(bytes([0x80, protocol]) for protocol in range(2, 6)),
    *(b"\x78" + bytes([level]) for level in (0x01, 0x5E, 0x9C, 0xDA)),
    *(b"BZh", b"\xfd7zXZ", b"\x5d\x00\x00", b"\x04\x22\x4d\x18", b"ccopy_reg\n"),
)
_GROWING_OPERATORS = {"ConstantOfShape", "Expand", "OneHot", "Pad", "Range", "Tile"}
_PICKLE_SUFFIXES = {".pkl", ".pickle", ".joblib"}


def load_model(path: PathLike, trust_pickle: bool = False) -> Any:
    """Load a model saved as .skops, XGBoost JSON or UBJ, LightGBM text, CatBoost or ONNX.

    Parameters
    ----------
    path
        The file. Its name does not matter.
    trust_pickle
        Also load pickle, joblib and whole PyTorch modules. Such a file can run any code.

    Returns
    -------
    The library's own estimator or booster, or an `onnx.ModelProto`.

    Raises
    ------
    InputError
        If the file is damaged, holds no model, or comes from an incompatible version.
    """
    file, head = opening_bytes(path, "a model")
    _check_size(file, file.stat().st_size)
    name, load = _format_of(file, head)
    if load in (joblib.load, _load_torch) and not trust_pickle:
        raise InputError(
            f"{quoted(file)} is a pickle, and loading one runs whatever code it holds. If you "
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
    _check_version(file, caught)
    if not (hasattr(model, "predict") or callable(model) or load is _load_onnx):
        raise InputError(
            f"{quoted(file)} holds a {type(model).__name__}, not a model. Save the fitted "
            "model itself."
        )
    return model


def _format_of(file: Path, head: bytes) -> tuple[str, Callable[[Path], Any]]:
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if head.startswith(b"PK\x03\x04"):
        return _archive_format(file)
    if head.startswith(b"CBM1"):
        return "a CatBoost model", boosters.load_catboost
    if head.startswith((b"{L", b"{U", b"{i")):
        return "an XGBoost model", boosters.load_xgboost
    if text.startswith(b"{"):
        return "a JSON model", boosters.load_json
    if text.startswith((b"tree\n", b"tree\r\n")):
        return "a LightGBM model", boosters.load_lightgbm
    if head.startswith(b"\x08"):  # The first field of a ModelProto, its version.
        return "an ONNX model", _load_onnx
    if head.startswith(b"binf"):
        raise InputError(
            f"{quoted(file)} is in XGBoost's old binary format, which comes from an incompatible "
            "version. Load it with that version and save it as JSON."
        )
    gzipped = head.startswith(b"\x1f\x8b") and not {".csv", ".tsv"} & set(file.suffixes)
    if head.startswith(_PICKLE_HEADS) or gzipped or file.suffix in _PICKLE_SUFFIXES:
        return "a pickle", joblib.load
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
    limits.check_unpacked(file, unpacked)
    if any(member.filename == "schema.json" for member in members):
        return "a .skops model", skops_archive.load_skops
    if any(member.filename.endswith("/data.pkl") for member in members):
        return "a PyTorch module", _load_torch
    raise _foreign(file)


def _load_onnx(file: Path) -> Any:
    onnx = require("onnx", "onnx", "Reading an ONNX model")
    model = onnx.load(str(file), format="protobuf")
    if not (model.graph.node and model.opset_import):
        raise ValueError("it has no graph or no operator set")
    if model.ir_version > onnx.IR_VERSION:
        raise ValueError(f"it has IR version {model.ir_version}; onnx knows {onnx.IR_VERSION}")
    _check_onnx_shapes(onnx, model)
    return model


def _check_onnx_shapes(onnx: Any, model: Any) -> None:
    """A few bytes can declare a tensor of any size, which the runtime would then fill."""
    graph = model.graph
    if any(node.op_type in _GROWING_OPERATORS for node in graph.node):
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = [tensor.dims for tensor in (*graph.initializer, *graph.sparse_initializer)]
    for value in (*graph.input, *graph.value_info, *graph.output):
        shapes.append([axis.dim_value or 1 for axis in value.type.tensor_type.shape.dim])
    for shape in shapes:
        if math.prod(shape) > limits.MAX_CELLS and math.prod(shape) > model.ByteSize():
            raise ValueError(f"it declares a tensor of shape {list(shape)}")


def _load_torch(file: Path) -> Any:
    import torch

    return torch.load(file, map_location="cpu", weights_only=False)


def _check_size(file: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{quoted(file)} holds {size:,} bytes, over the limit of {MAX_FILE_BYTES:,} for a "
            "model file. Explain a smaller model."
        )


def _check_version(file: Path, caught: list[warnings.WarningMessage]) -> None:
    """scikit-learn loads a model of any version, and only warns that it may misbehave."""
    mismatches = [w.message for w in caught if hasattr(w.message, "original_sklearn_version")]
    if not mismatches:
        return
    saved, installed = (
        str(getattr(mismatches[0], f"{which}_sklearn_version")) for which in ("original", "current")
    )
    versions = f"{quoted(file)} was saved by scikit-learn {saved}, but {installed} is installed"
    supported = tuple(map(int, re.findall(r"\d+", saved)[:2])) >= _OLDEST_SCIKIT_LEARN
    remedy = f"{f'Install scikit-learn=={saved}, or fit' if supported else 'Fit'} the model again."
    if saved.partition(".")[0] != installed.partition(".")[0]:
        raise InputError(f"{versions}: an incompatible version. {remedy}")
    warn(f"{versions}: that version may predict differently. {remedy}")


def _foreign(file: Path) -> InputError:
    return InputError(f"{quoted(file)} is not a model file. Name a model saved as {_FORMATS}.")
