"""A few rules that sum up a model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from suffice.results import markup
from suffice.results.formats.rules import load_rule_set, save_rule_set
from suffice.results.formats.tagged import well_formed
from suffice.results.rule import Rule
from suffice.results.rule_fields import RuleSetFields
from suffice.results.text import counted, percent
from suffice.results.wording import rules as wording
from suffice.runtime.arrays import Bools


@dataclass(frozen=True, kw_only=True, repr=False)
class RuleSet(RuleSetFields):
    """One or more rules, of any class. Their intervals of precision hold all together.

    Attributes
    ----------
    rules
        Each adds the most to those before it. They may overlap, and each is true by itself.
    coverage
        The share of the data's rows that meets at least one, counted exactly.
    added
        For each rule, the share of the data's rows that meets it and no earlier one.
    agreement
        Of the held-out rows that meet a rule, the share that gets the class of the first they meet.
        It can be below each rule's precision, since they share rows that are easy to get right.
    wanted
        The coverage that was asked for.
    """

    rules: tuple[Rule, ...]

    def holds(self, rows: Any) -> Bools:
        """For each row of a table, whether it meets at least one rule."""
        return np.asarray(np.any([rule.holds(rows) for rule in self], axis=0))

    def to_frame(self) -> pd.DataFrame:
        """A table with a line for each rule."""
        return pd.DataFrame(
            {
                "prediction": rule.prediction,
                "conditions": "; ".join(map(str, rule.conditions)),
                "precision": rule.precision.value,
                "precision_low": rule.precision.low,
                "coverage": rule.coverage.value,
                "added": added,
                "reached": rule.reached,
            }
            for rule, added in zip(self, self.added, strict=True)
        )

    def to_dict(self) -> dict[str, Any]:
        """The rules as strict JSON."""
        return save_rule_set(self)

    @staticmethod
    def from_dict(saved: Mapping[str, Any]) -> RuleSet:
        """The rules that `to_dict` saved."""
        found = load_rule_set(saved)
        fields: dict[str, Any] = {"rules": tuple(Rule(**vars(rule)) for rule in found.rules)}
        return well_formed(RuleSet(**vars(found) | fields))

    def __len__(self) -> int:
        return len(self.rules)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    def __getitem__(self, position: int) -> Rule:
        return self.rules[position]

    def __str__(self) -> str:
        claims = map(str, wording.numbered(self))
        return "\n".join([wording.headline(self), *claims, *wording.set_details(self)])

    def __repr__(self) -> str:
        return f"<RuleSet: {counted(len(self), 'rule')}, coverage {percent(self.coverage.value)}>"

    def _repr_html_(self) -> str:
        claims, details = wording.numbered(self), wording.set_details(self)
        return markup.statements_html(wording.headline(self), claims, details)
