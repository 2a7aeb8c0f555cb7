"""Proofs that can be replayed without a search, and their file."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from suffice._moved import pickled_by_name
from suffice.errors import InputError, summary
from suffice.results.formats.parts import FORMAT
from suffice.results.text import counted
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.files import replacing

BOUND, SETTLED = -1, -2
"""In place of a node: the step bounds its part of the box, or all of that has the same leaves."""
MAX_BYTES = 256_000_000
"""Unpacked."""


@pickled_by_name
class Certificate(NamedTuple):
    """The steps of a branch and bound, depth first, with each left half before its right one.

    A network's has one search for each rival. It splits a hidden unit or a column, which are
    numbered in that order, at its first price. The node is twice that number, plus 1 if the upper
    half comes first. Its `branches` are units, and then classes: the weight of the rival's lead
    over each is a multiplier too.
    """

    nodes: Ints
    """For each step, as are the next three: the node at whose test it splits, if it does."""
    classes: Ints
    """A rival, and the opponent that it cannot beat."""
    prices: Floats
    """Of a unit of distance, and of one more changed feature."""
    counts: Ints
    """How many of the following are its own."""
    branches: Ints
    multipliers: Ints


@pickled_by_name
@dataclass(frozen=True, eq=False, repr=False)
class Proof:
    """What `verify` needs, to check an answer about trees or a network again without any search.

    Each part answers one question about a box, and is filed under a digest of that question.
    """

    certificates: Mapping[str, Certificate] = field(default_factory=dict)
    """That the box has no row of some classes."""
    rows: Mapping[str, Floats] = field(default_factory=dict)
    """A coded row of the box that has one."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """As NumPy's compressed archive of arrays."""
        arrays = {f"{key}.row": row for key, row in self.rows.items()}
        for key, certificate in self.certificates.items():
            arrays |= {f"{key}.{name}": part for name, part in certificate._asdict().items()}
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, format=np.array(FORMAT), **arrays)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Proof:
        """The proof that `save` wrote. A file that is cut, foreign or too large is refused."""
        try:
            arrays = _arrays(path)
            if arrays.pop("format").tolist() != FORMAT:
                raise ValueError("it is of a later format")
            keys = {name.partition(".")[0] for name in arrays}
            rows = {
                k: _typed(arrays[f"{k}.row"], np.float64, 1) for k in keys if f"{k}.row" in arrays
            }
            return Proof({key: _certificate(arrays, key) for key in keys - rows.keys()}, rows)
        except Exception as error:  # Parsers of damaged archives raise almost anything.
            raise InputError(
                f"{os.fspath(path)!r} is not a whole proof ({summary(error)}). Save it again, or "
                "verify without it."
            ) from None

    def __repr__(self) -> str:
        steps = sum(len(certificate.nodes) for certificate in self.certificates.values())
        return (
            f"<Proof: {counted(len(self.certificates), 'certificate')}, {counted(steps, 'step')}>"
        )


def _arrays(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES:,} bytes, unpacked")
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def _certificate(arrays: Mapping[str, np.ndarray], key: str) -> Certificate:
    parts = {name: arrays[f"{key}.{name}"] for name in Certificate._fields}
    found = Certificate(
        **{
            name: _typed(
                part,
                np.float64 if name == "prices" else np.int64,
                1 + (name in ("classes", "prices")),
            )
            for name, part in parts.items()
        }
    )
    steps, counts = len(found.nodes), found.counts
    shapes = found.classes.shape, found.prices.shape, (len(counts), 2)
    used = len(found.branches)
    if (
        set(shapes) != {(steps, 2)}
        or not ((counts >= 0) & (counts <= used)).all()
        or not counts.sum() == used == len(found.multipliers)
    ):
        raise ValueError("its parts differ in length")
    return found


def _typed(array: np.ndarray, dtype: type, ndim: int) -> np.ndarray:
    if array.dtype != dtype or array.ndim != ndim:
        raise ValueError("an array has the wrong type")
    return np.ascontiguousarray(array)
