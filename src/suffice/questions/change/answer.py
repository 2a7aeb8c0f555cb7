"""A change: how the difference between two scores divides up, and which changes bring it about."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal

import pandas as pd

from suffice._moved import pickled_by_name
from suffice.questions.change.spec import ChangeQuestion
from suffice.results.answer import Answer
from suffice.results.formats.codec import by_name
from suffice.results.formats.values import NUMBER
from suffice.results.question import Setting
from suffice.results.text import counted, few, labelled, named, printable
from suffice.results.wording import rows
from suffice.results.wording.amounts import score_name
from suffice.results.wording.contributions import Decimals, with_amounts
from suffice.results.wording.predictions import Prediction, cut_offs
from suffice.results.wording.scope import provisos
from suffice.results.wording.statement import FEW, Statement, Wording

SAME = 1e-6
"""Without `within`, two predictions are the same if they differ by this share of the greater of
the two rows' scores: the last bits of a float32."""
_MOST_COLUMNS = 3

pickled_by_name(ChangeQuestion)


def as_contributions(amounts: Mapping[str, float]) -> "pd.Series[float]":
    return pd.Series(amounts, dtype=float, name="contribution")


def _shortened(before: Any, after: Any) -> list[Any]:
    """Fractions to six digits, unless that would hide their change."""
    pair = [before, after]
    short = [float(f"{x:.6g}") if isinstance(x, float) and abs(x) < 1e5 else x for x in pair]
    return pair if short[0] == short[1] else short


_AMOUNTS = by_name(NUMBER)
_SERIES = replace(_AMOUNTS, load=lambda saved, place: as_contributions(_AMOUNTS.load(saved, place)))


@pickled_by_name
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Change(Answer):
    """Why a row is scored, or decided, otherwise than an earlier one.

    Attributes
    ----------
    contributions
        A Series with the Shapley value of each feature that changed, greatest first. They are in
        the score's units, and add up to `difference`.
    error
        If they were sampled, how far each can be from the truth.
    features
        The fewest of those changes that bring the new decision by themselves. For a regressor,
        they bring its new prediction, or one `within` a distance of that.
    lower_bound
        No fewer changes do.
    prediction, prediction_before
        The class of each row, or a regressor's number.
    score, score_before, of
        The score of each row, and the class whose probability that is, if it is one.
    measure
        "prediction" for a regressor, and "label" for a model that gives only labels: its score is
        1 for the class `of`, and else 0.
    """

    kind: ClassVar[str] = "change"
    contributions: Annotated[Any, _SERIES]
    error: float
    features: tuple[str, ...]
    lower_bound: int
    prediction: Any
    prediction_before: Any
    score: float
    score_before: float
    of: Any
    measure: Literal["score", "prediction", "label"]
    notes: tuple[str, ...] = ()
    question: ChangeQuestion
    setting: Setting

    @property
    def difference(self) -> float:
        return self.score - self.score_before

    @property
    def ranked(self) -> tuple[str, ...]:
        """The features whose change moves the score, the greatest first."""
        return tuple(self.contributions.index[self.contributions.to_numpy() != 0].tolist())

    @property
    def optimal(self) -> bool:
        """Whether `features` are proved the fewest."""
        return self.lower_bound == len(self.features)

    @property
    def headline(self) -> str:
        """How the score moved."""
        what = (
            "the prediction" if self.measure == "prediction" else score_name(self.of, self.setting)
        )
        if self.measure == "label":
            what = f"the score (1 for {labelled(self.of, self.setting.titles)}, and else 0)"
        what, decimals = what[0].upper() + what[1:], self._decimals
        if not self.difference:
            return f"{what} stays at {decimals.plain(self.score)}"
        before, after = map(decimals.plain, (self.score_before, self.score))
        return f"{what} {'rose' if self.difference > 0 else 'fell'} from {before} to {after}"

    def listed(self, most: int) -> tuple[list[str], list[float]]:
        """Each change in words, and its contribution. The least are summed, to make `most`."""
        amounts = self.contributions.sort_values(key=abs, ascending=False, kind="stable")
        shown = amounts if len(amounts) <= most else amounts.iloc[: most - 1]
        texts, rest = list(map(self._described, shown.index)), amounts.iloc[len(shown) :]
        if rest.empty:
            return texts, shown.tolist()
        return [*texts, counted(len(rest), "other change")], [*shown, float(rest.sum())]

    def wording(self) -> Wording:
        if self.contributions.empty:
            claim = f"{self.headline}: the rows agree on every feature."
            return Wording("Change", [Statement(claim)], list(map(printable, self.notes)))
        changes, amounts = self.listed(FEW)
        signed = list(map(Decimals.of(amounts).signed, amounts))
        statements = [with_amounts(self.headline, changes, signed), Statement(self._outcome())]
        sampled = self._decimals.to_within(self.error)
        terms = [f"The amounts are Shapley values{sampled} and add up to the difference."]
        if self.features:
            terms.append(self._guarantee())
        if self.setting.bands is not None:
            terms.append(cut_offs(self.setting.bands, self.setting.titles))
        terms += [*provisos(self.setting, held=True), *map(printable, self.notes)]
        return Wording("Change", statements, terms)

    @property
    def _decimals(self) -> Decimals:
        return Decimals.of([*self.contributions] or [self.score])

    def _described(self, feature: str) -> str:
        setting, columns = self.setting, self.setting.groups.get(feature, (feature,))
        pair = (self.question.before or {}, self.question.row or {})
        before, after = ({column: row[column] for column in columns} for row in pair)
        for column in columns:
            before[column], after[column] = _shortened(before[column], after[column])
        changes = list(rows.changes(before, after, setting))
        if not 0 < len(changes) <= _MOST_COLUMNS:
            return f"{named(feature, setting.titles)} ({counted(len(changes), 'column')} changed)"
        return "; ".join(f"{name} from {old} to {new}" for name, old, new in changes)

    def _outcome(self) -> str:
        titles, within = self.setting.titles, self.question.within
        if self.measure != "prediction":
            old, new = (labelled(x, titles) for x in (self.prediction_before, self.prediction))
            if not self.features:
                return f"The decision stays {new}."
            return f"The decision went from {old} to {new}. {self._enough()} for that."
        goal = "the new prediction"
        if within is not None:
            goal += f", or one {Prediction(self.prediction, within).band}"
        return f"{self._enough()} to give {goal}."

    def _enough(self) -> str:
        if not self.features:
            return "No change is needed"
        names = few([named(name, self.setting.titles) for name in self.features], FEW)
        if len(self.features) == 1:
            return f"The change in {names} is enough"
        return f"The changes in {names} are enough"

    def _guarantee(self) -> str:
        if self.optimal:
            return "Proved the fewest: no smaller set of the changes is enough."
        return f"Not proved the fewest: it takes at least {counted(self.lower_bound, 'change')}."

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Change) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.features, self.score, self.score_before))

    def __repr__(self) -> str:
        return f"<Change: {self.difference:+.6g}, by {self.features!r}>"
