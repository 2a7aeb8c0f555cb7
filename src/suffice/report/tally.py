"""How often each feature is in a reason, and how often its condition there says little."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from suffice.questions.reasons.answer import Reason
from suffice.results.text import percent, titled
from suffice.results.wording.statement import NEARLY_ALL, is_common
from suffice.runtime.deadline import Deadline

TELLING = f"With a condition that under {percent(NEARLY_ALL)} of rows meet"
COMMON = f"With one that {percent(NEARLY_ALL)} or more meet"


class Use(NamedTuple):
    """Two shares of the reasons, which add up to the share that the feature is in."""

    name: str
    telling: float
    common: float
    """Where nearly all rows meet its condition or, among reason codes, where it is not first."""

    @property
    def share(self) -> float:
        return min(self.telling + self.common, 1.0)


class Tally(NamedTuple):
    uses: list[Use]
    """The most telling first."""
    examined: int
    """How many reasons' conditions divide the shares."""


def shares_of(reasons: Sequence[Reason]) -> dict[str, float]:
    counts = Counter(name for reason in reasons for name in reason.features)
    return {name: count / len(reasons) for name, count in counts.items()}


def codes(reasons: Sequence[Reason]) -> list[Use]:
    """How often each feature is the first of the ranked reasons, and how often a later one."""
    first = Counter(name for reason in reasons for name in reason.ranked[:1])
    later = Counter(name for reason in reasons for name in reason.ranked[1:])
    names = sorted(first + later, key=lambda name: (-first[name], -later[name]))
    count = len(reasons)
    return [Use(_label(name, reasons), first[name] / count, later[name] / count) for name in names]


def tally(
    shares: Mapping[str, float],
    reasons: Sequence[Reason],
    most: float = math.inf,
    seconds: float | None = None,
) -> Tally:
    """Conditions are costly, so those of a sample can stand for all: `most`, within `seconds`."""
    examined: list[Reason] = []
    deadline = Deadline(seconds)
    for position in random.Random(0).sample(range(len(reasons)), int(min(most, len(reasons)))):
        examined.append(reason := reasons[position])
        _ = reason.conditions
        if deadline.expired:
            break
    seen = Counter(name for reason in examined for name in reason.features)
    common = Counter(c.feature for r in examined for c in r.conditions or () if is_common(c))
    uses = []
    for name, share in shares.items():
        part = share * (common[name] / max(seen[name], 1))
        if share:
            uses.append(Use(_label(name, examined), share - part, part))
    uses.sort(key=lambda use: (-round(use.telling, 12), -use.common))
    return Tally(uses, len(examined))


def _label(name: str, reasons: Sequence[Reason]) -> str:
    return titled(name, reasons[0].question.unit, reasons[0].setting.titles) if reasons else name
