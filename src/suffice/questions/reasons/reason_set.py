"""Many reasons for one question."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal, Protocol, TypeAlias, overload

import numpy as np
import pandas as pd

from suffice._moved import pickled_by_name
from suffice.errors import InputError, TimeLimitError, advised, option, warn
from suffice.questions.reasons.answer import KnownEvidence, Reason, evaluated
from suffice.questions.reasons.wording import aim_of_each, distribution_of
from suffice.results.condition import Condition
from suffice.results.formats.codec import FLAG, TEXT, Keys, computed, sequence
from suffice.results.formats.parts import FORMAT_KEY, Savable, codec_of, field_codecs, score_keys
from suffice.results.notes import note
from suffice.results.question import Banding, Kind, Question, Setting, Titles, reason_kind
from suffice.results.text import counted, labelled, unit_names
from suffice.results.wording.predictions import Prediction, moved
from suffice.results.wording.scope import Scope, provisos, restriction, scope
from suffice.results.wording.statement import card, chip, quiet, shortened, strong
from suffice.runtime.bitsets import BitsetMatrix
from suffice.runtime.deadline import Deadline

Stop: TypeAlias = Literal["limit", "time", "memory", "undecided", "selection"]

pickled_by_name(BitsetMatrix)

_PRINTED = 10
PICKLED_WITH_EVIDENCE = 100
_CAUSES = {
    "limit": ("the limit was reached", "(raise it, or pass limit=None)."),
    "time": ("time ran out", "(raise time_limit)."),
    "undecided": ("some sets are too close to call, by rounding or sampling", ""),
    "memory": ("more would take too much memory", "(narrow them with prefer or exclude)."),
}


class Whole(Protocol):
    """All the reasons of which a set lists only some."""

    def count(self, deadline: Deadline) -> int: ...
    def unit_counts(self, deadline: Deadline) -> list[int]: ...
    def extreme(self, weights: Sequence[int], deadline: Deadline) -> frozenset[int] | None: ...


@pickled_by_name
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ReasonSet(Savable, Sequence[Reason]):
    """Subset-minimal reasons, shortest first. Each is held as a few bits until it is asked for.

    Attributes
    ----------
    prediction
        The class of the explained row, or a regressor's number; None when the question is global.
    score, bands
        On `Bands`: the row's score, and how scores are cut.
    stopped
        Why these are not all the reasons: "limit", "time", "memory", "undecided", or "selection"
        for the result of `diverse`. None if they are all.
    total
        How many there are in all, if that is known.
    preference
        What sets these reasons apart from the other minimal ones, if anything.
    proved
        False if they are preferred only among the reasons that were found in time.
    """

    question: Question
    prediction: Any
    stopped: Stop | None
    total: int | None
    preference: str | None = None
    proved: bool = True
    score: float | None = None
    bands: Banding | None = None
    _setting: Setting | None = None
    _domain: tuple[Condition, ...] | None = None
    """Only if the set is empty: each reason has it."""
    _names: tuple[str, ...]
    _sets: BitsetMatrix
    _reason: Callable[[frozenset[int]], Reason]
    _whole: Whole | None = None
    _time_limit: float = 60.0

    @property
    def kind(self) -> Kind:
        return reason_kind(self.question.kind)

    @property
    def complete(self) -> bool:
        """Whether these are all the reasons that were asked for."""
        return self.stopped is None

    @property
    def headline(self) -> str:
        """One sentence on what the set holds."""
        noun = f"minimal {self.kind} reason"
        if self.complete or self.total is None:
            amount = counted(len(self), noun)
        else:
            amount = f"{len(self):,} of {counted(self.total, noun)}"
        question, titles, parts = self.question, self._titles, [amount]
        own = Prediction(self.prediction, question.within, self.score, self.bands, titles)
        if question.loss != "flip":
            parts.append(f"for the model's score (loss: {question.loss})")
        elif question.row is None:
            parts.append("for the model's decisions")
        elif question.within is not None and self.kind == "sufficient":
            parts.append(f"for the prediction of {own} to stay {own.band}")
        elif question.within is not None:
            far = moved(question.within, question.target)
            parts.append(f"for the prediction of {own} to move {far}")
        elif question.target is not None:
            parts.append(f"for {labelled(question.target, titles)} in place of {own}")
        else:
            parts.append(f"for the prediction {own}")
        if question.delta is not None:
            parts.append(f"at {'relative ' * question.relative}delta {question.delta:g}")
        if question.is_restricted:
            parts.append(restriction(question, titles).strip())
        preference = f", {self.preference}" if self.preference else ""
        return f"{' '.join(parts)}{preference}."

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader should know before relying on the set."""
        notes = []
        if self.stopped == "selection":
            notes.append("They were picked to differ from one another.")
        elif self.stopped is not None:
            cause, advice = _CAUSES[self.stopped]
            cut = f"The list is cut short: {cause}"
            notes.append(advised(cut, advice, f"{cut}.") if advice else f"{cut}.")
        if not self.proved:
            notes.append("They are the best of those found, and are not proved preferred.")
        if self._setting is not None and self.question.is_exact:
            domain = self[0].domain if len(self) else self._domain
            notes += scope(Scope(domain, self.question, self._setting))
        elif self._setting is not None:
            notes += [aim_of_each(self.question), distribution_of(self._setting)]
            notes += provisos(self._setting, held=False)
        return tuple(notes)

    @property
    def _titles(self) -> Titles | None:
        return None if self._setting is None else self._setting.titles

    def __len__(self) -> int:
        return len(self._sets)

    @overload
    def __getitem__(self, position: int) -> Reason: ...
    @overload
    def __getitem__(self, position: slice) -> list[Reason]: ...
    def __getitem__(self, position: int | slice) -> Reason | list[Reason]:
        if isinstance(position, slice):
            return list(map(self._reason, self._sets.take(position)))
        if not -len(self) <= operator.index(position) < len(self):
            raise IndexError(f"There is no reason {position} among {len(self):,}.")
        return self._reason(self._sets.members(position))

    def __iter__(self) -> Iterator[Reason]:
        return map(self._reason, self._sets)

    def feature_sets(self) -> Iterator[tuple[str, ...]]:
        """The `features` of each reason, without the cost of building it."""
        return (tuple(self._names[unit] for unit in sorted(members)) for members in self._sets)

    def attribution(self) -> pd.Series[float]:
        """Each feature's share of the reasons: of all of them, even if the list is cut short.

        Where the reasons beyond the list cannot be counted, it warns and uses those listed.
        """
        tally, deadline = None, Deadline(self._time_limit)
        if self._whole is not None:
            with suppress(TimeLimitError):
                tally = self._whole.count(deadline), self._whole.unit_counts(deadline)
        if tally is None and self.stopped not in (None, "selection"):
            warn(
                f"The shares are of the {counted(len(self), 'reason')} listed: the others "
                "could not be counted. Raise limit or " + option("time_limit") + " to include more."
            )
        total, counts = tally or (len(self), self._sets.unit_counts(len(self._names)))
        shares = [count / max(total, 1) for count in counts]
        return pd.Series(shares, index=list(self._names), name="share", dtype=float)

    def diverse(self, k: int) -> ReasonSet:
        """`k` reasons: a shortest one listed, then each time the furthest from those before it.

        If the list is cut short, far reasons from beyond it take part where the ZDD has them.
        """
        if isinstance(k, bool) or not isinstance(k, (int, np.integer)) or k < 1:
            raise InputError(f"k is {k!r}. Give a whole number of at least 1.")
        if not len(self) or (self.complete and k >= len(self)):
            return self
        deadline, candidates = Deadline(self._time_limit), self._sets
        picked, gaps = [0], candidates.distances(0)
        while len(picked) < k:
            if deadline.overtime.expired:
                warn(
                    f"Only {len(picked):,} could be picked in time. Raise "
                    + option("time_limit")
                    + " for more."
                )
                break
            beyond = self._far_from(candidates.take(picked), deadline)
            if beyond is not None:
                candidates = candidates.extended(beyond)
                gaps = np.append(gaps, candidates.take([*picked, -1]).distances(-1)[:-1].min())
            if not gaps.any():
                break
            picked.append(int(gaps.argmax()))
            gaps = np.minimum(gaps, candidates.distances(picked[-1]))
        return replace(self, stopped="selection", _sets=candidates.take(picked), _whole=None)

    def to_frame(self) -> pd.DataFrame:
        """A Boolean table with a row for each reason and a column for each feature.

        A tree can have thousands of tests, so only those that matter to the row get a column.
        """
        sets = self._sets
        if self.question.unit == "feature":
            sets = sets.relabelled(sets.support, np.arange(len(self._names)))
        # Inferring a string dtype for the names would take longer than listing most rows' reasons.
        columns = pd.Index([self._names[unit] for unit in sets.support.tolist()], dtype=object)
        return pd.DataFrame(sets.matrix(), columns=columns, copy=False)

    @classmethod
    def _keys(cls) -> Keys:
        """Each reason is saved as a list of names."""
        return {
            "format": FORMAT_KEY,
            "kind": codec_of(Kind),
            "unit": computed(lambda found: found.question.unit, TEXT),
            **field_codecs(cls, "prediction"),
            **score_keys(),
            **field_codecs(cls, "question"),
            "complete": FLAG,
            **field_codecs(cls, "stopped", "total", "preference", "proved"),
            "reasons": computed(cls.feature_sets, sequence(sequence(TEXT))),
        }

    def __str__(self) -> str:
        lines = [f"  {', '.join(names) or '(no feature)'}" for names in first_names(self)]
        if len(self) > _PRINTED:
            lines.append(f"  ... and {len(self) - _PRINTED:,} more")
        return "\n".join([self.headline, *lines, *self.notes])

    def __repr__(self) -> str:
        state = "complete" if self.complete else f"stopped by {self.stopped}"
        return f"<ReasonSet: {len(self):,} {self.kind}, {state}>"

    def _repr_html_(self) -> str:
        items = [" ".join(map(chip, names)) or "no feature" for names in first_names(self)]
        rest = len(self) - len(items)
        more = [f"And {counted(rest, 'more reason')}: see to_frame()."] if rest else []
        listed = "".join(f"<li>{item}</li>" for item in items)
        return card(
            strong(self.headline),
            f'<ol start="0" style="margin:.3em 0">{listed}</ol>',
            *map(quiet, (*more, *self.notes)),
        )

    def __getstate__(self) -> dict[str, Any]:
        """The model stays behind, so the first reasons take along what evidence time allows."""
        known: dict[frozenset[int], Reason] = {}
        deadline = Deadline(self._time_limit).renewed()
        # Each probabilistic reason has an estimate of its own, so none can stand in for another.
        exact = self.question.is_exact
        with deadline.enclosing():
            for members in islice(self._sets, PICKLED_WITH_EVIDENCE if exact else None):
                known[members] = evaluated(self._reason(members))
                if exact and deadline.expired:
                    break
        return {**self.__dict__, "_reason": _Remembered(self._names, known)}

    def _far_from(self, picked: BitsetMatrix, deadline: Deadline) -> frozenset[int] | None:
        """The reason with the greatest sum of distances from those picked."""
        if self._whole is None:
            return None
        counts = picked.unit_counts(len(self._names))
        return self._whole.extreme([len(picked) - 2 * count for count in counts], deadline)


def first_names(reasons: ReasonSet, count: int = _PRINTED) -> list[list[str]]:
    """The first reasons as printed: strongest first, but long ones by what tells them apart."""
    unit, titles = reasons.question.unit, reasons._titles
    ranks = [reason.ranked for reason in reasons[:count]]
    shared = {name for first in ranks[:1] for name in set(first).intersection(*ranks)}
    parts = (shortened(sorted(x, key=shared.__contains__) if shortened(x)[1] else x) for x in ranks)
    return [[*unit_names(strongest, unit, titles), *rest] for strongest, rest in parts]


def contents(reasons: ReasonSet) -> tuple[tuple[str, ...], BitsetMatrix, Whole | None]:
    """The names of all units, the sets listed, and all the sets if the list holds only some."""
    return reasons._names, reasons._sets, reasons._whole


@pickled_by_name
@dataclass(frozen=True)
class _Remembered:
    """Gives the reasons of a set that was pickled."""

    names: tuple[str, ...]
    known: Mapping[frozenset[int], Reason]

    def __call__(self, members: frozenset[int]) -> Reason:
        if members in self.known:
            return self.known[members]
        pattern = next(iter(self.known.values()))
        return replace(
            pattern,
            features=tuple(self.names[unit] for unit in sorted(members)),
            minimality="subset",
            notes=(note("evidence_left"),),
            _evidence=KnownEvidence(domain=pattern.domain, score=pattern.score),
        )
