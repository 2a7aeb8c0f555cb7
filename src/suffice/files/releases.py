"""Refuses a model that a newer release of its library saved, unless it is known to mean the same.

Each library would load it, skip what it does not know, and predict otherwise. The self-check
cannot tell, since it compares with that same installed library.
"""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from suffice.errors import InputError, listed, warn
from suffice.files.paths import quoted
from suffice.readers.nesting import NEWEST_TESTED, release_of
from suffice.runtime.extras import require

BOOSTERS = ("catboost", "lightgbm", "xgboost")

_OLDEST_SCIKIT_LEARN = (1, 6)
_XGBOOST_VERSION = re.compile(rb"\x07version\[#L\0{7}\x03[iU](.)[iU](.)", re.DOTALL)
_CATBOOST_VERSION = re.compile(rb"Branch: tags\\?/v(\d+\.\d+)")
_LIGHTGBM_TREES = re.compile(rb"tree\nversion=v(\d+)\n.*?\nend of trees\n", re.DOTALL)


def check_embedded(file: Path, content: bytes) -> None:
    """Check each booster whose own saved form is among these bytes."""
    for major, minor in set(_XGBOOST_VERSION.findall(content)):
        _refuse_newer(file, "xgboost", f"{ord(major)}.{ord(minor)}")
    for version in set(_CATBOOST_VERSION.findall(content)):
        _refuse_newer(file, "catboost", version.decode())
    for trees in _LIGHTGBM_TREES.finditer(content):
        _check_lightgbm(file, trees[0].decode(), int(trees[1]))


def check_xgboost(file: Path, saved: Mapping[str, Any]) -> None:
    """Tested releases differ only in how they weigh trees, and in names outside ASCII."""
    version = ".".join(map(str, saved.get("version", ())))
    booster = saved["learner"]["gradient_booster"]
    model = booster.get("gbtree", booster)["model"]
    names = [e["values"] for e in model.get("cats", {}).get("enc", ()) if "offsets" in e]
    if (
        release_of(version) > NEWEST_TESTED["xgboost"][1]
        or any(len(part.get("weight_drop", ())) for part in (booster, model))
        or any((np.asarray(letters, np.int64) % 256 > 127).any() for letters in names)
    ):
        _refuse_newer(file, "xgboost", version)


def check_scikit_learn(file: Path, caught: list[warnings.WarningMessage]) -> None:
    """It loads a model of any version, and only warns that it may misbehave."""
    found = {getattr(warning.message, "original_sklearn_version", "") for warning in caught}
    versions = sorted(map(str, found - {""}), key=release_of)
    if not versions:
        return
    _refuse_newer(file, "sklearn", versions[-1])
    saved, installed = versions[0], _installed("sklearn")
    both = f"{quoted(file)} was saved by scikit-learn {saved}, but {installed} is installed"
    supported = release_of(saved) >= _OLDEST_SCIKIT_LEARN
    remedy = f"{f'Install scikit-learn=={saved}, or fit' if supported else 'Fit'} the model again."
    if release_of(saved)[:1] != release_of(installed)[:1]:
        raise InputError(f"{both}: an incompatible version. {remedy}")
    warn(f"{both}: that version may predict differently. {remedy}")


def _check_lightgbm(file: Path, text: str, version: int) -> None:
    """It records only its major version. So see whether the installed one keeps every field."""
    _refuse_newer(file, "lightgbm", str(version))
    if (version,) < release_of(_installed("lightgbm"))[:1]:
        return
    import lightgbm

    kept = lightgbm.Booster(model_str=text).model_to_string(num_iteration=-1)
    if lost := _lightgbm_fields(text) - _lightgbm_fields(kept):
        raise InputError(
            f"{quoted(file)} has {listed(sorted(lost))}, which LightGBM {lightgbm.__version__} "
            "would skip. Install the newer LightGBM that saved it."
        )


def _lightgbm_fields(text: str) -> set[str]:
    """The names of its fields, and of its objective's options."""
    trees = text.partition("\nend of trees")[0]
    objective = " ".join(re.findall(r"(?m)^objective=\S+(.*)", trees))
    return {*re.findall(r"(?m)^\w+", trees), *re.findall(r" (\w+)", objective)}


def _refuse_newer(file: Path, module: str, saved: str) -> None:
    name, installed = NEWEST_TESTED[module][0], _installed(module)
    if release_of(saved) > release_of(installed):
        raise InputError(
            f"{quoted(file)} was saved by {name} {saved}, and the older {installed} that is "
            f"installed could misread it. Install {name} {saved} or later, which may need a "
            "newer Python."
        )


def _installed(module: str) -> str:
    return str(require(module, module, "Reading this model").__version__)
