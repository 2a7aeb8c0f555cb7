"""Rules: boxes whose real rows nearly all get one class.

The search names its candidates on one part of the data. Only then are they tested on the rest.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betainc

from suffice.context.context import Context
from suffice.context.query import Query
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, option
from suffice.questions.rules import boxes, holdout
from suffice.questions.rules.answer import Header, Rule, RuleSet, Tally, Trials
from suffice.questions.rules.bins import BinnedAxis, binned
from suffice.questions.rules.spec import RuleQuestion
from suffice.results.condition import Condition
from suffice.results.estimate import Estimate
from suffice.results.notes import note
from suffice.results.option_checks import above_zero_to_one, at_least_one
from suffice.results.text import counted
from suffice.runtime.arrays import Bools, Ints, Words
from suffice.runtime.bitsets import packed, size_of

_SEEDS = 6
"""From how many uncovered rows of each class the next rule of a set is sought."""
_LEAST_GAIN = 0.01
"""A rule that would add less than this share of the rows to a set is not worth reading."""
_STREAM = 0x73656564
_NEARLY_NEVER = 1e-3
"""The share of wrong rows that stands in for none, when rules are compared at precision 1."""
_LEAST_ODDS = 3.0
"""Of right rows to wrong ones, among those that a rule adds to a set. Its precision does not
ensure them, since it may rest on rows that earlier rules cover."""


def find_rule(query: Query[Workspace]) -> Rule:
    _check_enough_rows(query)
    search = _RuleSearch(query)
    test = _HoldoutTest(query, search, holdout.CANDIDATES)
    return test.rule(max(test.measured(search.around_row()), key=test.merit))


def covering_rules(query: Query[Workspace], limit: int, coverage: float, target: Any) -> RuleSet:
    """The confirmed rules or, if there is none, the best that were found."""
    limit, wanted = at_least_one(limit, "limit"), above_zero_to_one(coverage, option("coverage"))
    _check_enough_rows(query)
    search, n_rows = _RuleSearch(query), len(query.context.data)
    sought = _rows_of(query.context, target, search.classes)
    rounds, n_sought = search.covering(limit, wanted, sought), int(sought[:n_rows].sum())
    test = _HoldoutTest(query, search, holdout.CANDIDATES * len(rounds))
    found = [test.measured(candidates) for candidates in rounds]
    confirmed = [each for measured in found for each in measured if each.reached]
    pool = confirmed or [max(measured, key=test.merit) for measured in found]
    precision = query.asked(RuleQuestion).precision
    odds = min(_LEAST_ODDS, precision / max(1 - precision, _NEARLY_NEVER))
    chosen = _cover(pool, odds, min(limit, len(rounds)), wanted, n_sought)
    covered, right, added = np.zeros_like(test.rows), 0, []
    for each in chosen:
        new = each.inside & ~covered
        covered |= new
        added.append(size_of(new) / n_rows)
        right += size_of(new & each.agreeing & test.rows)
    return RuleSet(
        rules=tuple(map(test.rule, chosen)),
        coverage=Estimate.exact(size_of(covered) / n_rows),
        added=tuple(added),
        agreement=right / max(size_of(covered & test.rows), 1),
        wanted=wanted if target is None else float(f"{wanted * n_sought / n_rows:.3g}"),
    )


def _rows_of(context: Context, target: Any, classes: Ints) -> Bools:
    """Which of the rows with these classes, of which the data's come first, are to be covered."""
    sought = (
        np.ones(len(classes), np.bool_)
        if target is None
        else classes == context.classes.find(target)
    )
    if not sought[: len(context.data)].any():
        raise InputError(
            f"No row of the data gets {target!r}. Name another class in " + option("target") + "."
        )
    return sought


class _Candidate(NamedTuple):
    label: int
    box: Bools
    """By axis and bin: whether it is kept."""
    hits: float
    """The searched rows that it gets right, less those that earlier rules of a set cover."""
    likely: bool
    """Whether the searched rows suggest that it has the precision."""


class _RuleSearch:
    """Names candidate rules. Nothing that it names depends on a held-out row."""

    def __init__(self, query: Query[Context]) -> None:
        self.data, self.cut_short = binned(query.context), False
        self.classes = self.data.classes(query.context)
        self._query, self._classes = query, self.classes[self.data.seen]
        self._allowed = np.array([axis.feature in query.allowed for axis in self.data.axes])
        self._met: dict[tuple[int, bytes], Words] = {}

    def around_row(self) -> list[_Candidate]:
        row, label = self._query.row, self._query.prediction
        assert row is not None
        assert label is not None
        own = np.array([axis.own_bin(row) for axis in self.data.axes], dtype=np.int64)
        return self._candidates(label, [own], np.zeros(len(self._classes), dtype=np.bool_))

    def covering(self, limit: int, wanted: float, sought: Bools) -> list[list[_Candidate]]:
        """The candidates for each rule of a set, by sequential covering."""
        rounds: list[list[_Candidate]] = []
        rng, n_real = self._query.context.rng(_STREAM), self.data.n_real
        covered = np.zeros(len(self._classes), dtype=np.bool_)
        if not (sought := sought[self.data.seen][:n_real]).any():
            raise InputError("Too few rows have that class to seek a rule. Pass more rows.")
        # A spare round or two make up for rules that the held-out rows will turn down.
        while len(rounds) < limit and covered[:n_real][sought].mean() < (1 + wanted) / 2:
            waiting = rng.permutation(np.flatnonzero(~covered[:n_real] & sought))
            options = []
            for label in np.unique(self._classes[waiting]).tolist():
                seeds = self.data.rows.by_row[waiting[self._classes[waiting] == label][:_SEEDS]]
                options.append(self._candidates(label, seeds.astype(np.int64), covered))
            candidates = max(
                options, key=lambda each: (_expected(each).likely, _expected(each).hits)
            )
            expected = _expected(candidates)
            if rounds and (expected.hits < _LEAST_GAIN * sought.sum() or self.cut_short):
                break
            rounds.append(candidates)
            bins = zip(expected.box, self.data.rows.by_row.T, strict=True)
            covered |= np.all([kept[places] for kept, places in bins], axis=0)
        return rounds

    def tests(self, candidate: _Candidate) -> list[tuple[BinnedAxis, Bools, Words]]:
        """Each axis with a condition, the bins that it keeps, and the rows that meet it."""
        tests = []
        for place in np.flatnonzero(~candidate.box.all(axis=1)).tolist():
            axis, kept = self.data.axes[place], candidate.box[place]
            if (key := (place, kept.tobytes())) not in self._met:
                self._met[key] = axis.meets(kept, self._query.row)
            tests.append((axis, kept, self._met[key]))
        return tests

    def inside(self, candidate: _Candidate) -> Words:
        """The rows that meet the candidate."""
        inside = packed(np.ones(len(self.classes), dtype=np.bool_))
        for _, _, met in self.tests(candidate):
            inside &= met
        return inside

    def _candidates(self, label: int, seeds: Iterable[Ints], covered: Bools) -> list[_Candidate]:
        right = np.where(covered, boxes.COVERED, boxes.HIT)
        labels = np.where(self._classes == label, right, boxes.MISS).astype(np.uint8)
        size = min(self._query.question.size or len(self._allowed), len(self._allowed))
        precision, weight = (
            self._query.asked(RuleQuestion).precision,
            self.data.n_real / len(labels),
        )
        problems = (
            boxes.Problem(labels, own, self._allowed, size, precision, weight) for own in seeds
        )
        kept, counts, costs = map(np.concatenate, zip(*self._traces(problems), strict=True))
        counts = counts * weight
        real = boxes.recount(self.data.rows.by_row[: self.data.n_real], labels, kept)
        picks, likely = boxes.shortlist(counts, real, costs, precision, holdout.CANDIDATES)
        return [
            _Candidate(label, kept[pick].copy(), float(counts[pick, boxes.HIT]), bool(flag))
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


def _expected(candidates: list[_Candidate]) -> _Candidate:
    """A cautious guess at the one that the held-out rows will choose."""
    likely = [candidate for candidate in candidates if candidate.likely]
    return likely[len(likely) // 2] if likely else candidates[0]


class _Measured(NamedTuple):
    candidate: _Candidate
    inside: Words
    """The data's rows that meet it."""
    agreeing: Words
    """The rows that get its class."""
    trials: Trials
    precision: Estimate
    reached: bool


def _cover(
    pool: list[_Measured], odds: float, limit: int, wanted: float, n_rows: int
) -> list[_Measured]:
    """Greedy set cover, by right rows less `odds` times wrong ones. It gives one rule at least."""
    chosen: list[_Measured] = []
    covered = np.zeros_like(pool[0].inside)

    def gain(each: _Measured) -> float:
        new = each.inside & ~covered
        return size_of(new & each.agreeing) - odds * size_of(new & ~each.agreeing)

    while len(chosen) < limit and size_of(covered) / n_rows < wanted:
        wide = [each for each in pool if size_of(each.inside & ~covered) >= _LEAST_GAIN * n_rows]
        best = max(wide or pool, key=gain)
        if chosen and not (wide and gain(best) > 0):
            break
        chosen.append(best)
        covered |= best.inside
    return chosen


class _HoldoutTest:
    """Tests at most `tried` candidates on the rows that the search did not see."""

    def __init__(self, query: Query[Workspace], search: _RuleSearch, tried: int) -> None:
        self._query, self._search, self._tried = query, search, tried
        data, (searched, held_out, _) = query.context.data, search.data.holdout
        copies, spare = ~searched & ~held_out, (0, len(search.classes) - len(data))
        self.rows = packed(np.pad(holdout.without_row(held_out, data, query.row), spare))
        self._made_up = None if search.data.refused else search.data.made_up
        self._with_copies = self.rows | packed(np.pad(copies, spare)) if copies.any() else None

    def measured(self, candidates: list[_Candidate]) -> list[_Measured]:
        """The candidates are for one class, and in the order of their fixed sequence."""
        agreeing, found = packed(self._search.classes == candidates[0].label), []
        asked, confidence = (
            self._query.asked(RuleQuestion).precision,
            self._query.question.confidence,
        )
        unbroken = True
        for candidate in candidates:
            inside = self._search.inside(candidate)
            trials = self._trials(inside, agreeing)
            tallies = _evidence(trials)
            unbroken &= all(holdout.passes(t, asked, confidence, self._tried) for t in tallies)
            shares = [holdout.share_of(tally, confidence, self._tried) for tally in tallies]
            precision = Estimate(
                value=min((right / rows for right, rows in _tallies(trials) if rows), default=0.0),
                low=max(min(share.low for share in shares), asked * unbroken),
                high=max(share.high for share in shares),
                sampled=True,
            )
            real = inside & self._search.data.real
            found.append(
                _Measured(candidate, real, agreeing, trials, precision, precision.low >= asked)
            )
        return found

    def merit(self, found: _Measured) -> tuple[bool, float]:
        """The widest that is confirmed; else width times the chance that it has the precision."""
        if found.reached:
            return True, found.trials.held_out.rows
        wrong = max(1 - self._query.asked(RuleQuestion).precision, _NEARLY_NEVER)
        chance = min(
            betainc(n - right + 1, right + 1, wrong) for right, n in _evidence(found.trials)
        )
        return False, found.candidate.hits * float(chance)

    def rule(self, found: _Measured) -> Rule:
        query, context = self._query, self._query.context
        conditions, n_rows = self._conditions(found), size_of(self.rows)
        features, schema, label = context.features, context.schema, found.candidate.label
        support, confidence = found.trials.held_out.rows, query.question.confidence
        cut_short = [note("wider_may_exist")] if self._search.cut_short else []
        return Rule(
            features=features.named(features.indices(c.feature for c in conditions)),
            prediction=context.classes.labels[label] if query.row is None else query.label,
            conditions=conditions,
            precision=found.precision,
            coverage=holdout.share_of(Tally(support, n_rows), confidence, self._tried),
            reached=found.reached,
            held_out=n_rows,
            support=support,
            tried=self._tried,
            trials=found.trials,
            score=query.score,
            notes=(*cut_short, *context.notes),
            question=query.asked(RuleQuestion),
            setting=context.setting,
            header=Header(schema.names, schema.data_names, schema.aliases),
        )

    def _trials(self, inside: Words, agreeing: Words) -> Trials:
        def tally(rows: Words) -> Tally:
            return Tally(size_of(inside & rows & agreeing), size_of(inside & rows))

        others = (
            None if rows is None else tally(rows) for rows in (self._made_up, self._with_copies)
        )
        return Trials(tally(self.rows), *others)

    def _conditions(self, found: _Measured) -> tuple[Condition, ...]:
        """The strongest is the one that alone keeps out the most rows of other classes."""
        context, row = self._query.context, self._query.row
        tests = self._search.tests(found.candidate)
        failing, failing_twice = np.zeros_like(self.rows), np.zeros_like(self.rows)
        for _, _, met in tests:
            failing_twice |= failing & ~met
            failing |= ~met
        nearly_in = failing & ~failing_twice & ~found.agreeing
        tests.sort(key=lambda test: size_of(nearly_in & test[2]))
        return tuple(
            replace(
                axis.condition(context.features.names[axis.feature], kept, row),
                share=size_of(met & self._search.data.real) / len(context.data),
            )
            for axis, kept, met in tests
        )


def _tallies(trials: Trials) -> list[Tally]:
    return [each for each in (trials.held_out, trials.made_up, trials.with_copies) if each]


def _evidence(trials: Trials) -> list[Tally]:
    """A rule must pass on each. Copies add no evidence, but a row may truly be that common."""
    tallies, n_rows = _tallies(trials), trials.held_out.rows
    if trials.with_copies:
        right, rows = tallies.pop()
        tallies.append(Tally(right * n_rows // max(rows, 1), n_rows))
    return tallies


def _check_enough_rows(query: Query[Workspace]) -> None:
    question, n_rows = query.asked(RuleQuestion), len(query.context.data)
    if n_rows < (least := holdout.rows_needed(question.precision, question.confidence)):
        raise InputError(
            f"The data has {counted(n_rows, 'row')}, too few to confirm any rule at "
            + option("precision", question.precision)
            + " and "
            + option("confidence", question.confidence)
            + f": that takes {least:,}, even if the rule covers them all and is never wrong. "
            "Pass more rows (they need no labels), or lower one of the two."
        )
