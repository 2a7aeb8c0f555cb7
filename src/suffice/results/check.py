"""The answer to a question about every row: whether the model has a property."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from suffice.results import markup
from suffice.results.check_fields import CheckFields
from suffice.results.formats.codec import (
    FLAG,
    TEXT,
    entry,
    malformed,
    one_of,
    optional,
    record,
    sequence,
)
from suffice.results.formats.parts import CONDITION, NAMES, SETTING
from suffice.results.formats.tagged import load_tagged, save_tagged, well_formed
from suffice.results.formats.values import CELL, NUMBER
from suffice.results.wording import checks as wording


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Check(CheckFields):
    """Whether the model ignores some features, or is monotone in one. It is true if it `holds`.

    Attributes
    ----------
    kind
        "ignores" or "monotone".
    holds
        True if it is proved, False if two rows refute it, and None if neither was found.
    counterexample
        A table of those two rows, which the model's own methods confirm.
    predictions
        What the model gives them: their classes for "ignores", and their scores for "monotone".
    increasing, of
        For "monotone": which way the score should go, and the class whose probability it is.
    cause
        Why `holds` is None.
    domain
        The values of each feature that the check is about.
    """

    @property
    def fall(self) -> float | None:
        """For "monotone": how far the score of the counterexample moves the wrong way."""
        if self.kind != "monotone" or not self.predictions:
            return None
        return float(abs(self.predictions[0] - self.predictions[1]))

    def to_dict(self) -> dict[str, Any]:
        """The check as strict JSON."""
        return save_tagged(_CHECK, self, "counterexample")

    @staticmethod
    def from_dict(saved: Mapping[str, Any]) -> Check:
        """The check that `to_dict` saved."""
        kind = _KIND.load(entry(saved, "", "kind"), "kind")
        check: Check = load_tagged(kind, _CHECK, saved, "counterexample")
        rows = saved.get("counterexample") or ()
        if not len(rows) == len(check.predictions) == 2 * (check.holds is False):
            raise malformed("counterexample", "does not have two rows, just if the check fails")
        if not check.features or (kind == "monotone" and check.features[1:]):
            raise malformed("features", "has the wrong number of names")
        if kind == "monotone":
            sequence(NUMBER).load(saved.get("predictions", []), "predictions")
        return well_formed(check)

    def __bool__(self) -> bool:
        return self.holds is True

    def __str__(self) -> str:
        return "\n".join([str(wording.claim(self)), *wording.details(self)])

    def __repr__(self) -> str:
        return f"<Check: {self.kind} {self.features!r}, holds={self.holds}>"

    def _repr_html_(self) -> str:
        return markup.statements_html("Check", [wording.claim(self)], wording.details(self))


_KIND = one_of("ignores", "monotone")
_CHECK = record(
    Check,
    kind=_KIND,
    features=NAMES,
    holds=optional(FLAG),
    predictions=sequence(CELL),
    increasing=FLAG,
    of=CELL,
    cause=optional(TEXT),
    domain=optional(sequence(CONDITION)),
    notes=NAMES,
    setting=SETTING,
)
