"""A box around a row, and how it does on real rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from suffice.results import markup
from suffice.results.condition import Condition
from suffice.results.formats.rules import load_rule, save_rule
from suffice.results.formats.tagged import well_formed
from suffice.results.rule_fields import RuleFields
from suffice.results.text import percent
from suffice.results.wording import rules as wording
from suffice.runtime.arrays import Bools
from suffice.schema.column import Column
from suffice.schema.containers import ArrayContainer, PandasContainer
from suffice.schema.table import Schema
from suffice.schema.valueset import ValueSet

_OBJECT = np.dtype(object)


@dataclass(frozen=True, kw_only=True, repr=False)
class Rule(RuleFields):
    """Conditions under which real rows nearly all get one prediction.

    Attributes
    ----------
    features
        Those that it tests, in column order.
    prediction
        A class, or a regressor's number for the explained row.
    conditions
        Strongest first, each with the `share` of the data that meets it.
    precision
        Of the rows that meet the conditions, the share that gets the prediction: the least of
        the `trials`, with an interval for new rows.
    coverage
        The share of real rows that meets the conditions.
    reached
        Whether `precision.low` is at least the precision that was asked for.
    held_out, support
        The search did not see `held_out` rows, and `support` of them meet the conditions.
    tried
        How many rules may have been tried on those rows. The intervals hold for all together.
    trials
        `(right, rows)` inside the rule: for the `held_out` rows, for `made_up` ones that the model
        cannot have seen, and `with_copies` counted. None in a rule that an earlier release saved.
    score
        On `Bands`: the row's score.
    notes
        What else a reader should know before relying on the answer.
    """

    def holds(self, rows: Any) -> Bools:
        """For each row of a table, whether it meets all the conditions."""
        header = self.header
        columns = tuple(Column(name, "category", _OBJECT) for name in header.names)
        container = ArrayContainer(_OBJECT) if self.setting.array else PandasContainer({})
        frame = Schema(columns, container, header.data_names, header.aliases).select(rows)
        inside = np.ones(len(frame), dtype=np.bool_)
        for condition in self.conditions:
            inside &= _meets(condition, frame)
        return inside

    def to_dict(self) -> dict[str, Any]:
        """The rule as strict JSON."""
        return save_rule(self)

    @staticmethod
    def from_dict(saved: Mapping[str, Any]) -> Rule:
        """The rule that `to_dict` saved."""
        return well_formed(Rule(**vars(load_rule(saved))))

    def __str__(self) -> str:
        return "\n".join([str(wording.claim(self)), *wording.details(self)])

    def __repr__(self) -> str:
        return (
            f"<Rule: {self.features!r}, precision {percent(self.precision.value)}, "
            f"coverage {percent(self.coverage.value)}, {'' if self.reached else 'not '}reached>"
        )

    def _repr_html_(self) -> str:
        return markup.statements_html("Rule", [wording.claim(self)], wording.details(self))

    def __hash__(self) -> int:
        return hash((self.features, self.kind))


def _meets(condition: Condition, frame: pd.DataFrame) -> Bools:
    name, *others = condition.columns
    if others:
        cells = frame[list(condition.columns)].itertuples(index=False, name=None)
        return np.fromiter(map(condition.holds, cells), np.bool_, len(frame))
    if condition.ranges:
        dtype = np.dtype(np.float32 if condition.dtype == "float32" else np.float64)
        numbers = Column(name, "number", dtype).encode(frame[name])
        return ValueSet(condition.ranges, condition.missing).has_each(numbers)
    positions, distinct = pd.factorize(frame[name])
    return np.array([*map(condition.holds, distinct.tolist()), condition.missing])[positions]
