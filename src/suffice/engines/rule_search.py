"""Names candidate rules. Nothing that it names depends on a held-out row."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from suffice.context.context import Context
from suffice.context.holdout import CANDIDATES
from suffice.context.query import Query
from suffice.engines.bins import BinnedAxis, binned
from suffice.runtime.arrays import Bools, Ints, Words
from suffice.runtime.bitsets import packed
from suffice.search import boxes

_SEEDS = 6
"""From how many uncovered rows of each class the next rule of a set is sought."""
LEAST_GAIN = 0.01
"""A rule that would add less than this share of the rows to a set is not worth reading."""
_STREAM = 0x73656564


class Candidate(NamedTuple):
    label: int
    box: Bools
    """By axis and bin: whether it is kept."""
    hits: float
    """The searched rows that it gets right, less those that earlier rules of a set cover."""
    likely: bool
    """Whether the searched rows suggest that it has the precision."""


class RuleSearch:
    def __init__(self, query: Query[Context]) -> None:
        self.data, self.cut_short = binned(query.context), False
        self.classes = self.data.classes(query.context)
        self._query, self._classes = query, self.classes[self.data.seen]
        self._allowed = np.array([axis.feature in query.allowed for axis in self.data.axes])
        self._met: dict[tuple[int, bytes], Words] = {}

    def around_row(self) -> list[Candidate]:
        row, label = self._query.row, self._query.prediction
        assert row is not None
        assert label is not None
        own = np.array([axis.own_bin(row) for axis in self.data.axes], dtype=np.int64)
        return self._candidates(label, [own], np.zeros(len(self._classes), dtype=np.bool_))

    def covering(self, limit: int, wanted: float) -> list[list[Candidate]]:
        """The candidates for each rule of a set, by sequential covering."""
        rounds: list[list[Candidate]] = []
        rng, n_real = self._query.context.rng(_STREAM), self.data.n_real
        covered = np.zeros(len(self._classes), dtype=np.bool_)
        # A spare round or two make up for rules that the held-out rows will turn down.
        while len(rounds) < limit and covered[:n_real].mean() < (1 + wanted) / 2:
            waiting = rng.permutation(np.flatnonzero(~covered[:n_real]))
            options = []
            for label in np.unique(self._classes[waiting]).tolist():
                seeds = self.data.rows.by_row[waiting[self._classes[waiting] == label][:_SEEDS]]
                options.append(self._candidates(label, seeds.astype(np.int64), covered))
            candidates = max(
                options, key=lambda each: (_expected(each).likely, _expected(each).hits)
            )
            expected = _expected(candidates)
            if rounds and (expected.hits < LEAST_GAIN * n_real or self.cut_short):
                break
            rounds.append(candidates)
            bins = zip(expected.box, self.data.rows.by_row.T, strict=True)
            covered |= np.all([kept[places] for kept, places in bins], axis=0)
        return rounds

    def tests(self, candidate: Candidate) -> list[tuple[BinnedAxis, Bools, Words]]:
        """Each axis with a condition, the bins that it keeps, and the rows that meet it."""
        tests = []
        for place in np.flatnonzero(~candidate.box.all(axis=1)).tolist():
            axis, kept = self.data.axes[place], candidate.box[place]
            if (key := (place, kept.tobytes())) not in self._met:
                self._met[key] = axis.meets(kept, self._query.row)
            tests.append((axis, kept, self._met[key]))
        return tests

    def inside(self, candidate: Candidate) -> Words:
        """The rows that meet the candidate."""
        inside = packed(np.ones(len(self.classes), dtype=np.bool_))
        for _, _, met in self.tests(candidate):
            inside &= met
        return inside

    def _candidates(self, label: int, seeds: Iterable[Ints], covered: Bools) -> list[Candidate]:
        right = np.where(covered, boxes.COVERED, boxes.HIT)
        labels = np.where(self._classes == label, right, boxes.MISS).astype(np.uint8)
        size = min(self._query.question.size or len(self._allowed), len(self._allowed))
        precision, weight = self._query.question.precision, self.data.n_real / len(labels)
        problems = (
            boxes.Problem(labels, own, self._allowed, size, precision, weight) for own in seeds
        )
        kept, counts, costs = map(np.concatenate, zip(*self._traces(problems), strict=True))
        counts = counts * weight
        real = boxes.recount(self.data.rows.by_row[: self.data.n_real], labels, kept)
        picks, likely = boxes.shortlist(counts, real, costs, precision, CANDIDATES)
        return [
            Candidate(label, kept[pick].copy(), float(counts[pick, boxes.HIT]), bool(flag))
            for pick, flag in zip(picks, likely, strict=True)
        ]

    def _traces(self, problems: Iterable[boxes.Problem]) -> Iterator[boxes.Trace]:
        """One at least, whatever the time."""
        for problem in problems:
            for trace in boxes.traces(self.data.rows, problem):
                yield trace
                if self._query.deadline.expired:
                    self.cut_short = True
                    return


def _expected(candidates: list[Candidate]) -> Candidate:
    """A cautious guess at the one that the held-out rows will choose."""
    likely = [candidate for candidate in candidates if candidate.likely]
    return likely[len(likely) // 2] if likely else candidates[0]
