"""Takes certificates from a search or a file, and accepts one only if it replays."""

import math
from functools import lru_cache
from hashlib import sha256
from typing import Protocol

import numpy as np

from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.proofs.networks import NetworkReplay
from suffice.checker.proofs.replay import Replay
from suffice.checker.regions import contains
from suffice.models.network import Network
from suffice.models.outcome import Outcome
from suffice.models.trees import Trees
from suffice.results.proof import Certificate, Proof
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain

_PROVING_SHARE = 0.5


class Prover(Protocol):
    def __call__(
        self,
        form: Trees | Network,
        region: Domain,
        outcome: Outcome,
        within: tuple[Distance, float] | None,
        near: Floats,
        deadline: Deadline,
        /,
    ) -> Certificate | Floats | None:
        """A certificate that the region's box has no such row, or a row, or neither."""


class Proofs:
    """The certificates for one answer. With a `saved` proof, the prover is not asked."""

    def __init__(self, prover: Prover | None = None, saved: Proof | None = None) -> None:
        self._prover, self._saved = prover, saved
        self._certificates: dict[str, Certificate] = {}
        self._rows: dict[str, Floats] = {}
        self._forms: dict[str, Trees | Network] = {}

    @property
    def used(self) -> Proof | None:
        return Proof(self._certificates, self._rows) if self._certificates or self._rows else None

    def settle(
        self,
        form: Trees | Network,
        region: Domain,
        outcome: Outcome,
        within: tuple[Distance, float] | None,
        near: Floats,
        deadline: Deadline,
        name: str = "",
    ) -> bool | Floats:
        """Whether the region has a row with the outcome, `within` a distance.

        Returns True if it is proved that it has none, and False if nothing is known. Otherwise it
        returns a row of the region, whose class and distance the caller must still confirm.
        Trees other than the model's own need a `name`, which tells their proofs apart. A network
        goes by the shape of its last layer.
        """
        if isinstance(form, Network):
            name = str(form.layers[-1].weights.shape)
        key = _digest(region, outcome, within) + (name and sha256(name.encode()).hexdigest()[:8])
        if self._forms.get(key) is form:
            return True
        found: Certificate | Floats | None = None
        if self._saved is not None:
            found = self._saved.certificates.get(key, self._saved.rows.get(key))
        elif self._prover is not None:
            found = self._prover(
                form, region, outcome, within, near, deadline.share(_PROVING_SHARE)
            )
        if found is None:
            return False
        if not isinstance(found, Certificate):
            self._rows[key] = found
            return found if _is_row_of(region, found) else False
        try:
            wanted = outcome.met(np.arange(form.n_classes))
            self._replay_of(form).check(found, region, wanted, within, deadline)
        except RefutedError as error:
            if self._saved is not None:
                raise UncheckedError(f"The saved proof is rejected. {error}") from None
            return False
        self._certificates[key], self._forms[key] = found, form
        return True

    @staticmethod
    @lru_cache(maxsize=2)
    def _replay_of(form: Trees | Network) -> Replay | NetworkReplay:
        return Replay(form) if isinstance(form, Trees) else NetworkReplay(form)


def _is_row_of(region: Domain, row: Floats) -> bool:
    if row.shape != (len(region.box),) or not contains(region, row):
        return False
    held = [column.floor(value) for column, value in zip(region.schema.columns, row, strict=True)]
    points = [
        len(values.spans) == 1 and values.spans[0][0] == values.spans[0][1] for values in region.box
    ]
    return bool(((held == row) | np.isnan(row) | points).all())


def _digest(region: Domain, outcome: Outcome, within: tuple[Distance, float] | None) -> str:
    """The key of a question in a saved proof."""
    pairs = [pair for values in region.box for pair in (*values.spans, (values.missing, math.nan))]
    parts = [np.array(pairs, dtype=np.float64).ravel()]
    parts.append(np.array([outcome.label, outcome.negated], dtype=np.float64))
    if within is not None:
        d, limit = within
        parts += [d.row, d.slope, d.fee, d.gap, np.array([d.size or 0, limit])]
    return sha256(np.nan_to_num(np.concatenate(parts), nan=0.5).tobytes()).hexdigest()[:32]
