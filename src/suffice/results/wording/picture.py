"""An image with some of its pixels marked, as text and as a PNG for notebooks."""

import base64
import io
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from suffice.results.text import counted
from suffice.runtime.arrays import Bools, Floats
from suffice.schema.images import Images

_SHADES = " .:-=+*#%@"
_LETTERS_ACROSS, _SCREEN_PIXELS = 36, 280
_TINT, _OPACITY = np.array([0.98, 0.50, 0.15]), 0.55


class Picture(NamedTuple):
    pixels: Floats
    """From 0 to 1: height by width, and by 3 if in colour."""
    marked: Bools

    @classmethod
    def of(cls, images: Images, row: Mapping[str, Any] | None, features: Iterable[str]) -> Self:
        """With no row, the image is blank."""
        values = [images.low if row is None else row[name] for name in images.columns]
        marked = np.zeros(images.size, dtype=np.bool_)
        marked[[column for name in features for column in images.patches[name]]] = True
        scaled = (np.array(values, np.float64) - images.low) / (images.high - images.low or 1.0)
        pixels, marked = (
            np.atleast_3d(x.reshape(images.shape)) for x in (scaled.clip(0, 1), marked)
        )
        if images.channel_axis == 0:
            pixels, marked = pixels.transpose(1, 2, 0), marked.transpose(1, 2, 0)
        pixels = pixels if pixels.shape[2] == 3 else pixels.mean(axis=2)
        return cls(pixels, np.asarray(marked.any(axis=2)))

    def __str__(self) -> str:
        """The image, and beside it the marks. A letter is twice as tall as it is wide."""
        height, width = self.marked.shape
        step = 0.5 if 2 * width <= _LETTERS_ACROSS else math.ceil(width / _LETTERS_ACROSS)
        down = np.arange(0, height, 2 * step).astype(int)
        across = np.arange(0, width, step).astype(int)

        def means(values: Any) -> Floats:
            grey, ones = np.atleast_3d(values).mean(axis=2), np.ones((height, width))
            sums = [np.add.reduceat(np.add.reduceat(x, down), across, 1) for x in (grey, ones)]
            return np.asarray(sums[0] / sums[1])

        shades = np.array(list(_SHADES))[np.round(means(self.pixels) * 9).astype(int)]
        share = means(self.marked)
        marks = np.where(share == 1, "#", np.where(share > 0, "+", " "))
        rule = f"  +{'-' * len(across)}+{'-' * len(across)}+"
        lines = [f"  |{''.join(a)}|{''.join(b)}|" for a, b in zip(shades, marks, strict=True)]
        partly = ", and + partly marked" if "+" in marks else ""
        return "\n".join([rule, *lines, rule, f"  Left, the image. Right, # is marked{partly}."])

    def html(self) -> str:
        from PIL import Image  # Only a notebook waits for it.

        shown = self.pixels if self.pixels.ndim == 3 else 1 - 0.8 * self.pixels[..., None]
        tinted = shown + (_TINT - shown) * _OPACITY * self.marked[..., None]
        Image.fromarray(np.round(tinted * 255).astype(np.uint8)).save(png := io.BytesIO(), "PNG")
        source = base64.b64encode(png.getvalue()).decode()
        style = f"width:{_SCREEN_PIXELS}px;image-rendering:pixelated;border:1px solid #c4cad3"
        alt = f"The image, with {counted(int(self.marked.sum()), 'pixel')} marked in orange"
        return f'<div><img src="data:image/png;base64,{source}" alt="{alt}" style="{style}"></div>'


def marked(features: Iterable[str], images: Images) -> str:
    """Such as "the 12 marked patches (of 49)"."""
    count = len(list(features))
    noun = "pixel" + "s" * (count != 1) if images.patch == 1 else "patch" + "es" * (count != 1)
    return f"the {count:,} marked {noun} (of {len(images.patches):,})"
