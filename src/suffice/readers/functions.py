"""A FunctionTransformer of a function that is known to be monotone, or so on each side of zero."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.special

from suffice.readers.interface import UnreadableError
from suffice.readers.polynomials import as_logarithm, as_power
from suffice.readers.transforms import IF_COLUMNWISE, ColumnTransform, FittedStep, number_type

_NEGATIVE = math.nextafter(0.0, -1.0)
_IDENTITIES = (None, np.array, np.asarray, np.positive)
_STRAIGHT = (np.negative, np.abs, np.float32, np.float64)
_BREAKS: dict[Any, tuple[float, ...]] = {
    **dict.fromkeys((np.negative, np.float32, np.float64, np.floor, np.ceil, np.rint), ()),
    **dict.fromkeys((np.exp, np.exp2, np.expm1, np.cbrt, np.sinh, np.arcsinh), ()),
    **dict.fromkeys((np.tanh, np.arctan, np.sign, scipy.special.expit), ()),
    **dict.fromkeys((np.log, np.log2, np.log10, np.sqrt, np.abs, np.square), (_NEGATIVE,)),
    np.log1p: (math.nextafter(-1.0, -2.0),),
    scipy.special.logit: (_NEGATIVE, 1.0),
}
"""The upper ends of the pieces on which each function is monotone or undefined."""
_LOGARITHMS = {np.log: 1.0, np.log2: 1 / math.log(2), np.log10: 1 / math.log(10)}


def is_identity(step: Any) -> bool:
    return any(step.func is known for known in _IDENTITIES) and not step.kw_args


def is_monotone(function: Any) -> bool:
    """Whether it is known to be so, at least on each side of zero."""
    return any(function is known for known in _IDENTITIES) or is_curve(function)


def is_curve(function: Any) -> bool:
    """Whether `applied` takes it."""
    return any(function is known for known in _BREAKS)


def read_function(fitted: FittedStep) -> list[ColumnTransform]:
    function = fitted.step.func
    if is_identity(fitted.step):
        return list(fitted.transforms)
    if fitted.step.kw_args or not is_curve(function):
        name = getattr(function, "__name__", type(function).__name__)
        raise UnreadableError(f"its function, {name}, is not known to be monotone. {IF_COLUMNWISE}")
    return [
        applied(fitted, function, transform.numeric(), number_type(dtype))
        for transform, dtype in zip(fitted.transforms, fitted.dtypes, strict=True)
    ]


def applied(
    fitted: FittedStep, function: Any, transform: ColumnTransform, dtype: np.dtype[Any]
) -> ColumnTransform:
    """An input followed by one of the known functions, which gives `dtype`."""
    if dtype.kind != "f":
        # Whole numbers are held below 2**53, so in int64 only their squares can wrap around.
        if function is np.square or dtype != np.int64:
            raise UnreadableError(f"it computes in {dtype}, which can wrap around")
        dtype = np.dtype(np.float64)
    output = transform.then(lambda values: function(values.astype(dtype)), _BREAKS[function])
    fitted.require_finite(transform, output)
    output = replace(output, affine=transform.affine and function in _STRAIGHT)
    if function in _LOGARITHMS:
        return as_logarithm(transform, output, _LOGARITHMS[function])
    return as_power(transform, output, 2) if function is np.square else output
