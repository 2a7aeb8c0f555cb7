"""The shortest text for a number or a bound that is true at its column's precision."""

import math
from typing import Any, NamedTuple

import numpy as np

from suffice.results.text import rounded_towards, shown

DECIMALS = 30
"""LightGBM cuts at 1e-35 to tell zero from the rest. Such a bound prints as zero, and the answer
then says that it speaks of numbers with up to this many decimal places."""
_NARROW_FLOATS: dict[str, Any] = {"float32": np.float32, "float16": np.float16}
_LIMITS = {
    "int8": (-128.0, 127.0),
    "int16": (-32_768.0, 32_767.0),
    "uint8": (0.0, 255.0),
    "uint16": (0.0, 65_535.0),
    "uint32": (0.0, math.inf),
    "uint64": (0.0, math.inf),
    "float16": (-65_504.0, 65_504.0),
}


class Bound(NamedTuple):
    number: float
    strict: bool = False


def shortest(value: Any, dtype: object) -> Any:
    """For a float32, the number of fewest digits that rounds to it. Other values stay."""
    narrow = _NARROW_FLOATS.get(str(dtype).lower())
    if narrow is None or not isinstance(value, float):
        return value
    with np.errstate(over="ignore"):
        return float(str(narrow(value))) if float(narrow(value)) == value else value


def printed_bound(end: float, inside: float, outwards: float, dtype: str | None) -> Bound:
    """One end of a closed range, moved no further than to `inside`, a value in the range.

    `outwards` is the infinity on that side. Of the bounds that admit nothing more than the range
    does, the shortest wins: `> 2.5` reads better than `>= 2.50001`.
    """
    if math.isinf(end) or end == dtype_limits(dtype)[outwards > 0]:
        return Bound(outwards)
    if is_negligible(end) and not is_negligible(inside) and (inside or end * outwards > 0):
        return Bound(0.0, strict=end * outwards < 0)
    if end.is_integer():
        return Bound(end)
    narrow = _NARROW_FLOATS.get(dtype or "", np.float64)
    with np.errstate(over="ignore"):
        beyond = float(np.nextafter(narrow(end), narrow(outwards)))
    options = [Bound(shortest(end, dtype)), Bound(rounded_towards(end, inside))]
    if float(narrow(end)) == end and math.isfinite(beyond):
        options.insert(1, Bound(shortest(beyond, dtype), strict=True))
    return min(options, key=lambda bound: len(shown(bound.number)))


def is_negligible(number: float) -> bool:
    return 0 < abs(number) < 10.0**-DECIMALS


def dtype_limits(dtype: str | None) -> tuple[float, float]:
    """The least and the greatest value of a dtype; infinite where it is too far out to matter."""
    return _LIMITS.get(dtype or "", (-math.inf, math.inf))
