"""What became of an explanation that came from elsewhere."""

from dataclasses import dataclass
from typing import Any

from suffice._moved import pickled_by_name
from suffice.questions.reasons.answer import Reason
from suffice.questions.reasons.wording import chance, distribution_of, interval
from suffice.results.answer import Printed, Table
from suffice.results.estimate import Estimate
from suffice.results.formats.codec import WHOLE, Keys, only_if
from suffice.results.formats.parts import Added, Savable, field_codecs, score_keys
from suffice.results.question import Banding, Distances, Setting, Titles
from suffice.results.text import few, named
from suffice.results.wording.predictions import Prediction
from suffice.results.wording.scope import Scope, provisos, scope
from suffice.results.wording.statement import FEW, Statement, Wording


@pickled_by_name
@dataclass(frozen=True, eq=False, repr=False)
class Audit(Printed, Savable):
    """Whether some features settle a row's prediction.

    Attributes
    ----------
    sufficient
        True or False once proved. None if neither could be, and `notes` then says why.
    estimate
        The probability that the prediction stays when all other features are set at random.
    counterexample
        If they do not suffice, a table of one row that agrees on them and is classified otherwise.
    nearest
        A true reason: these features and as few others as were found to make them suffice, less
        any that are then spare. None where no exact reason could be had.
    least_missing
        With `nearest`: every true reason adds at least this many features. It is less than the
        length of `missing` only if the search was cut short.
    within
        For a regressor, the distances below and above `prediction` that count as the same.
    score, bands
        On `Bands`: the row's score, and how scores are cut.
    """

    features: tuple[str, ...]
    prediction: Any
    sufficient: bool | None
    estimate: Estimate
    counterexample: Table = None
    nearest: Reason | None = None
    notes: tuple[str, ...] = ()
    within: Added[Distances] = None
    score: float | None = None
    bands: Banding | None = None
    _setting: Setting | None = None
    _scope: Scope | None = None
    least_missing: int | None = None

    @property
    def missing(self) -> tuple[str, ...]:
        """The features that `nearest` adds."""
        names = () if self.nearest is None else self.nearest.features
        return tuple(name for name in names if name not in self.features)

    @property
    def spare(self) -> tuple[str, ...]:
        """The features that `nearest` does without."""
        names = self.features if self.nearest is None else self.nearest.features
        return tuple(name for name in self.features if name not in names)

    @classmethod
    def _keys(cls) -> Keys:
        return {
            **field_codecs(cls, "features", "prediction", "within"),
            **score_keys(),
            **field_codecs(cls, "sufficient", "estimate", "counterexample", "nearest"),
            "least_missing": only_if(lambda audit: audit._may_be_nearer, WHOLE),
            **field_codecs(cls, "notes"),
        }

    def wording(self) -> Wording:
        opening = {True: "Sufficient", False: "Not sufficient", None: "Undecided"}[self.sufficient]
        given = f"with {self._names(self.features)}" if self.features else "with nothing"
        estimate = self.estimate
        sampled = f" (from a sample: {interval(estimate)})" * estimate.sampled
        own = Prediction(self.prediction, self.within, self.score, self.bands, self._titles)
        claim = (
            f"{opening}: {given} fixed and the rest set at random, {own.still} "
            f"in {chance(estimate)} of cases{sampled}."
        )
        lines = [*self.notes, *self._nearest_text(), *self._terms()]
        return Wording("Audit", [Statement(claim)], lines)

    def __repr__(self) -> str:
        return f"<Audit: {self.features!r}, sufficient={self.sufficient}>"

    @property
    def _titles(self) -> Titles | None:
        return None if self._setting is None else self._setting.titles

    @property
    def _may_be_nearer(self) -> bool:
        return self.least_missing is not None and self.least_missing < len(self.missing)

    def _names(self, names: tuple[str, ...]) -> str:
        return few([named(name, self._titles) for name in names], 2 * FEW)

    def _terms(self) -> list[str]:
        if self._setting is None:
            return []
        terms = provisos(self._setting, held=True)
        if self._scope is not None and self.sufficient is not None:
            terms = scope(self._scope)
        lines = [distribution_of(self._setting), *terms]
        if self._setting.constraints:
            lines.append("The constraints bear on the verdict only: random values may break them.")
        return lines

    def _nearest_text(self) -> list[str]:
        if self.nearest is None:
            return []
        changes = [
            f"{verb} {self._names(names)}"
            for verb, names in (("adds", self.missing), ("drops", self.spare))
            if names
        ]
        if self._may_be_nearer:
            return [
                f"The nearest true reason that was found {', and '.join(changes)}. The search was "
                f"cut short, but every true reason adds at least {self.least_missing:,}."
            ]
        if changes:
            return [f"The nearest true reason {', and '.join(changes)}."]
        return [] if self.nearest.undecided or not self.features else ["None of them is spare."]
