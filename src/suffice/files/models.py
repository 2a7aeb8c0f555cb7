"""Loads a model from a file, whose format is told by its content."""

import sys
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib

from suffice.errors import InputError, SufficeError, option, summary
from suffice.files import boosters, indices, paths, releases, skops_archive
from suffice.files.paths import PathLike, opening_bytes, quoted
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
        If the file is damaged, holds no model, or comes from a version of its library that the
        installed one could misread.
    """
    file, head = opening_bytes(path, "a model")
    _check_size(file, file.stat().st_size)
    name, load = _format_of(file, head)
    if load in (_load_pickle, _load_torch) and not trust_pickle:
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
    releases.check_scikit_learn(file, caught)
    if not (hasattr(model, "predict") or callable(model) or is_a(model, "ModelProto")):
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


def _load_torch(file: Path) -> Any:
    import torch

    return torch.load(file, map_location="cpu", weights_only=False)


def _check_size(file: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{quoted(file)} holds {size:,} bytes, over the limit of {MAX_FILE_BYTES:,} for a "
            "model file. Explain a smaller model."
        )


def _foreign(file: Path) -> InputError:
    return InputError(f"{quoted(file)} is not a model file. Name a model saved as {_FORMATS}.")
