"""How the user states where a model's one output turns into a class."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

from suffice.errors import InputError
from suffice.readers.interface import is_a


@dataclass(frozen=True)
class Cutoff:
    """A PyTorch or ONNX model with one output, whose class is 1 where that is above `level`.

    Parameters
    ----------
    model
        A `torch.nn.Module`, an ONNX `ModelProto` or an `InferenceSession`.
    level
        Such as 0 for a logit, or 0.5 for a probability.
    """

    model: Any
    level: float

    def __post_init__(self) -> None:
        if not is_a(self.model, "Module", "ModelProto", "InferenceSession"):
            raise InputError(
                f"Cutoff takes a PyTorch or ONNX model, not a {type(self.model).__name__}. Use "
                "scikit-learn's FixedThresholdClassifier, or a function that returns labels."
            )
        if not isinstance(self.level, numbers.Real) or not math.isfinite(self.level):
            raise InputError(f"The level of a Cutoff is {self.level!r}. Give a finite number.")


def without_cutoff(model: Any) -> tuple[Any, float | None]:
    """The model itself, and the level that was stated for it, if any."""
    return (model.model, float(model.level)) if isinstance(model, Cutoff) else (model, None)


def uncertain_labels(what: str) -> InputError:
    return InputError(
        f"{what} gives one number a row, which may be a logit, a probability or a regression. "
        "State above which level the class is 1: pass suffice.readers.cutoff.Cutoff(model, "
        "level), with 0 for a logit or 0.5 for a probability."
    )


def nothing_to_cut(what: str) -> InputError:
    return InputError(f"{what} gives labels or several scores a row. Pass it without a Cutoff.")
