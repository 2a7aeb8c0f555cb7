"""Opens an array of images as the table that the rest of the package works on."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from suffice.errors import InputError, option
from suffice.readers.interface import Interface, package_of
from suffice.results.option_checks import whole_number
from suffice.schema.column import Column
from suffice.schema.containers import ArrayContainer, as_pixels
from suffice.schema.images import MAX_IMAGES, Images
from suffice.schema.table import MAX_COLUMNS, Schema
from suffice.schema.valueset import ValueSet

_SCATTER = 2_654_435_761
"""Knuth's multiplicative hash. Unlike a stride, it cannot fall in step with the classes."""


def are_images(data: Any) -> bool:
    first = data[0] if isinstance(data, (list, tuple)) and data else None
    return getattr(data, "ndim", getattr(first, "ndim", 0) + 1) in (3, 4)


def open_images(
    data: Any, interface: Interface, patch: int, domain: Any, for_tables: Mapping[str, Any]
) -> tuple[pd.DataFrame, Schema]:
    for name in filter(for_tables.get, for_tables):
        raise InputError(option(name) + " is for tables. Leave it out for images.")
    pixels = as_pixels(data)
    shape, count = pixels.shape[1:], len(pixels)
    if not count or not 0 < math.prod(shape) <= MAX_COLUMNS:
        raise InputError(
            f"The images have the shape {pixels.shape}. Pass at least one, with from 1 to "
            f"{MAX_COLUMNS:,} values each: scale larger ones down."
        )
    pixel = Column.of("", pd.Series(pixels.flat[:1]))
    ((low, high),) = pixel.tightened(ValueSet.between(*_range(pixels, domain))).spans
    images = Images(shape, whole_number(option("patch"), patch, 1), low, high, count)
    if images.patch > min(images.sides):
        fault = " is {}, but the images are only {} by {} pixels.".format(patch, *images.sides)
        raise InputError(option("patch") + fault + " Give a smaller one.")
    _check_shape(images, interface)
    kept = np.sort(np.argsort(np.arange(count) * _SCATTER % 2**32)[:MAX_IMAGES])
    frame = pd.DataFrame(pixels[kept].reshape(len(kept), -1), columns=images.columns, copy=False)
    columns = tuple(replace(pixel, name=name) for name in images.columns)
    schema = Schema(columns, ArrayContainer(pixels.dtype), images.columns, images=images)
    if interface.width is not None:
        return frame, schema
    is_tensor = package_of(type(data)) == "torch" and interface.score is interface.call
    return frame, replace(schema, model_takes="tensors" if is_tensor else "arrays")


def _range(pixels: np.ndarray[Any, Any], domain: Any) -> tuple[float, float]:
    seen = float(pixels.min()), float(pixels.max())
    if not all(map(math.isfinite, seen)):
        raise InputError("The images have missing or infinite values. Fill them in.")
    if domain is None:
        return seen
    try:
        low, high = map(float, domain if isinstance(domain, (tuple, list)) else ())
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low <= seen[0] <= seen[1] <= high < math.inf:
        raise InputError(
            option("domain") + f" is {domain!r:.60}. For images, give one finite (low, high) that "
            f"holds all their values, which run from {seen[0]:g} to {seen[1]:g}."
        )
    return low, high


def _check_shape(images: Images, interface: Interface) -> None:
    """A model that states its input is handed flat rows, which would hide a wrong order of axes."""
    own, wanted = ([n for n in shape if n != 1] for shape in (images.shape, interface.shape))
    if interface.width not in (None, images.size) or (wanted[1:] and wanted != own):
        takes = f"images of shape {interface.shape}" if wanted[1:] else f"{interface.width} values"
        remedy = "Move their channels with np.moveaxis" if sorted(own) == sorted(wanted) else None
        raise InputError(
            f"The model takes {takes}, but each image has the shape {images.shape}. "
            f"{remedy or 'Pass images like those that it was trained on'}."
        )
