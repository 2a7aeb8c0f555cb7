"""Which rows' predictions depend on some features."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

import pandas as pd

from suffice._moved import pickled_by_name
from suffice.results.answer import Printed
from suffice.results.condition import Condition
from suffice.results.formats.parts import FORMAT
from suffice.results.formats.tables import save_table
from suffice.results.question import Question, Setting
from suffice.results.text import counted, few, joined, labelled, named, percent, printable
from suffice.results.wording.scope import Scope, scope
from suffice.results.wording.statement import Statement, Wording

_LINES_SHOWN = 12


@pickled_by_name
class Dependence(Printed, pd.DataFrame):
    """A table with a line for each row, which prints as a summary. Any part of it is a plain table.

    Its columns are the rows' own values of the features; `prediction`; `depends`, which is missing
    where that is not known; and for each of those but the last, `changed_` before its name: values
    that change the prediction, and what the model's own `predict` then gives.

    Attributes
    ----------
    features
        Those that were asked about.
    summary
        For each `group` of rows and each change `from` one prediction `to` another: how many
        `rows` it applies to, and their `share` of the group.
    proxies
        The other features that tell most about these: the share of their uncertainty in the data
        that each removes, where that is a twentieth or more.
    """

    _metadata: ClassVar[list[str]] = ["features", "summary", "proxies", "setting", "domain"]
    features: tuple[str, ...]
    summary: pd.DataFrame
    proxies: pd.Series[float]
    setting: Setting
    domain: tuple[Condition, ...] | None = None

    @property
    def headline(self) -> str:
        count = int(self["depends"].sum())
        least = "at least " * bool(self["depends"].isna().any())
        return (
            f"The prediction depends on {self._names} for {least}{count:,} of "
            f"{counted(len(self), 'row')} ({percent(count / max(len(self), 1))})"
        )

    def to_dict(self, *orient: Any, **options: Any) -> Any:
        """With no arguments, the summary and the rows that depend as JSON; else as in pandas."""
        if orient or options:
            return super().to_dict(*orient, **options)
        lines = pd.DataFrame(self).reset_index(drop=True).rename_axis("row")
        return {
            "format": FORMAT,
            "kind": "dependence",
            "features": list(self.features),
            "n_rows": len(self),
            "summary": save_table(self.summary),
            "proxies": self.proxies.to_dict(),
            "rows": save_table(lines[lines["depends"].fillna(True)].reset_index()),
        }

    def wording(self) -> Wording:
        claim = Statement(self.headline, list(self._lines()), disjunctive=True)
        return Wording("Dependence", [claim], self._terms())

    def __repr__(self) -> str:
        _, (claim,), terms = self.wording()
        return "\n".join([claim.as_list if claim.items else f"{claim.lead}.", *terms])

    __str__ = __repr__

    def _terms(self) -> list[str]:
        titles, unknown = self.setting.titles, int(self["depends"].isna().sum())
        lines = [f"That is, changing only {self._names} can change the prediction."]
        if unknown:
            lines.append(f"For {counted(unknown, 'row')}, no change was found, but one may exist.")
        shares = [f"{named(name, titles)} ({percent(x)})" for name, x in self.proxies.items()]
        lines.append(
            f"Likely proxies, with how much each tells of {self._names}: {few(shares)}. "
            "A prediction can depend on those instead."
            if shares
            else f"No other feature alone tells much of {self._names}."
        )
        covered = Scope(self.domain, Question("dependence"), self.setting)
        return lines + (scope(covered) if unknown < len(self) else [])

    @property
    def _names(self) -> str:
        return joined((named(name, self.setting.titles) for name in self.features), "or")

    def _lines(self) -> Iterator[str]:
        for line in self.summary.head(_LINES_SHOWN).to_dict("records"):
            before, after = (labelled(line[side], self.setting.titles) for side in ("from", "to"))
            yield (
                f"{printable(line['group'])}: {counted(line['rows'], 'row')} "
                f"({percent(line['share'])} of these) would go from {before} to {after}"
            )
        if len(self.summary) > _LINES_SHOWN:
            yield f"and {len(self.summary) - _LINES_SHOWN:,} more lines in summary"
