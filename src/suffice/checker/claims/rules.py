"""The claims of a rule: its precision and coverage, counted again on the same held-out rows.

The counts use only the model's own predictions and each condition's `holds`.
"""

from __future__ import annotations

import math
from dataclasses import astuple, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtri

from suffice.checker.claims import premises
from suffice.checker.claims.notes import check_model_notes
from suffice.checker.claims.verdict import Obligation, given_premises, numbered, verdict_of
from suffice.checker.failures import RefutedError
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.context.scores import WITHIN
from suffice.errors import listed
from suffice.questions.rules import holdout
from suffice.questions.rules.answer import Rule, RuleSet, Tally, Trials
from suffice.questions.rules.spec import RuleQuestion
from suffice.results.condition import ONE_HOT, Condition
from suffice.results.estimate import Estimate
from suffice.results.notes import note
from suffice.results.text import brief, counted, few, joined, named, percent, shown
from suffice.results.verdict import Claim, Verdict
from suffice.results.wording.predictions import moved
from suffice.results.wording.rows import cell_texts
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.column import Column
from suffice.schema.dummies import is_one_hot

_ROUNDING = 1e-9


def rule_verdict(rule: Rule, query: Query[Context], has_distribution: bool) -> Verdict:
    recount = _Recount(query, rule)
    return recount.verdict(rule, _RuleClaims(rule, recount, 1).claims(), has_distribution)


def rule_set_verdict(found: RuleSet, query: Query[Context], has_distribution: bool) -> Verdict:
    recount = _Recount(query, found[0])
    each = [_RuleClaims(rule, recount, len(found)) for rule in found]
    claims = numbered("rule", (rule.claims() for rule in each))
    claims.append(Obligation("coverage", partial(_joint_coverage, found, each, recount)).check())
    verdict = recount.verdict(found[0], claims, has_distribution)
    wanted = f" The rules should cover {shown(found.wanted)} of the data."
    return replace(verdict, question=verdict.question + wanted)


class _Recount:
    """What the rules of one answer share: the data, any synthetic rows, and the holdout."""

    def __init__(self, query: Query[Context], rule: Rule) -> None:
        self.query, self.context, data = query, query.context, query.context.data
        if rule.trials is None:  # An earlier release held out half of the rows, copies included.
            searched = holdout.searched_rows(len(data), self.context.random_state, one_in=2)
            held_out, made_up = ~searched, data[:0]
        else:
            searched, held_out, made_up = holdout.Holdout.of(self.context)
            made_up = made_up if rule.trials.made_up else data[:0]
        self.rows, spare = np.vstack([data, made_up]), (0, len(made_up))
        self.real = np.arange(len(self.rows)) < len(data)
        self.held_out = np.pad(holdout.without_row(held_out, data, query.row), spare)
        self.copies = np.pad(~(searched | held_out), spare)

    @cached_property
    def predictions(self) -> Ints:
        context = self.context
        return context.pace.predict(context.black_box.predict, self.rows, self.query.deadline)

    def verdict(self, rule: Rule, claims: list[Claim], has_distribution: bool) -> Verdict:
        claims = [*claims, Obligation("notes", partial(self._notes, rule)).check()]
        made_up = "" if self.real.all() else ", and rows made of their values"
        domain = (
            f"The {counted(int(self.held_out.sum()), 'row')} of the data that seed "
            f"{self.context.random_state} holds out{made_up}. That the search did not see them is "
            "taken on trust, as is the order of its tests; fresh rows and holds() can test both."
        )
        query, question = self.query, self._question_text()
        return verdict_of(rule, query, has_distribution, claims, question=question, domain=domain)

    def _question_text(self) -> str:
        question = self.query.asked(RuleQuestion)
        text = (
            f"Where is the prediction the same with precision {shown(question.precision)}, "
            f"at confidence {shown(question.confidence)}"
        )
        if question.within is not None:
            text += f", if a change is a move from {brief(self.query.centre)[0]} "
            text += moved(question.within)
        if question.row is not None:
            cells = cell_texts(question.row, self.context.setting).items()
            text += f", around the row with {few([f'{named(c)} = {x}' for c, x in cells], 13)}"
        return f"{text}?"

    def _notes(self, rule: Rule) -> str:
        known = {note("wider_may_exist")}
        if rule.trials is None:
            share = percent(pd.DataFrame(self.rows).duplicated().mean())
            known.add(note("repeated_rows", share=share))
        check_model_notes(rule.notes, self.query, known)
        return "Each is one that suffice writes for this model and data."


class _RuleClaims:
    """`together` is the number of rules in the answer, which share the risk of error."""

    def __init__(self, rule: Rule, recount: _Recount, together: int) -> None:
        self._rule, self._recount, self._together = rule, recount, together
        self._query, self._context = recount.query, recount.context

    def claims(self) -> list[Claim]:
        return given_premises(
            [Obligation("features", self._features), Obligation("prediction", self._prediction)],
            [
                Obligation("conditions", self._conditions),
                Obligation("precision", self._precision),
                Obligation("coverage", self._coverage),
                Obligation("reached", self._reached),
            ],
            Claim("precision", "not checked", "The rule does not fit this model and row."),
        )

    @cached_property
    def inside(self) -> Bools:
        return np.asarray(np.all([np.ones_like(self._recount.real), *self._meeting], 0))

    @cached_property
    def agrees(self) -> Bools:
        label = WITHIN if self._context.regressor else self._rule.prediction
        return np.asarray(self._recount.predictions == self._context.classes.find(label))

    def _features(self) -> str:
        rule, schema, features = self._rule, self._context.schema, self._context.features
        if (rule.header.names, rule.header.aliases) != (schema.names, schema.aliases):
            raise RefutedError("Its header does not list the model's columns.")
        for condition in rule.conditions:
            owners = {features.of_column[schema.position(name)] for name in condition.columns}
            if features.named(owners) != (condition.feature,):
                raise RefutedError(f"{condition} is not about {condition.feature!r}.")
        members = features.indices(condition.feature for condition in rule.conditions)
        if features.named(members) != rule.features:
            raise RefutedError("They are not the features of its conditions.")
        if excluded := members - self._query.allowed:
            raise RefutedError(f"The question excludes {listed(features.named(excluded))}.")
        if len(members) > (rule.question.size or len(members)):
            raise RefutedError(f"The question allows only {rule.question.size}.")
        return "They are those of its conditions, and the question allows them."

    def _prediction(self) -> str:
        rule, row = self._rule, self._query.row
        if row is not None:
            quoted = premises.check_quoted(self._context, row, rule.prediction, rule.score)
            return f"The model predicts {quoted}."
        if self._context.classes.find(rule.prediction) is None or rule.score is not None:
            raise RefutedError("A rule without a row has one of the model's classes, and no score.")
        return f"{shown(rule.prediction)} is one of the model's classes."

    def _conditions(self) -> str:
        row = self._query.question.row
        for condition, met in zip(self._rule.conditions, self._meeting, strict=True):
            cells = None if row is None else tuple(row[name] for name in condition.columns)
            own = cells[0] if cells is not None and len(cells) == 1 else cells
            if own != condition.value or (row is not None and not condition.holds(own)):
                raise RefutedError(f"The row does not meet {condition}, or its value is misquoted.")
            share = met[self._recount.real].mean()
            if condition.share is not None and not _is_near(condition.share, share):
                raise RefutedError(f"{condition} is met by {percent(share)} of the data.")
        return "Each is met by the share of the data that it quotes" + (
            "." if row is None else ", and by the row."
        )

    def _precision(self) -> str:
        rule, least = self._rule, holdout.CANDIDATES * self._together
        if rule.tried < least:
            raise RefutedError(f"Its interval must allow for at least {least} rules tried.")
        found = "Inside it, the model agrees on " + joined(
            f"{tally.right:,} of {tally.rows:,} rows {kind.replace('_', ' ')}"
            for kind, tally in vars(self._trials).items()
            if tally
        )
        if rule.trials not in (None, self._trials):
            raise RefutedError(f"{found}. It quotes other counts.")
        return _compared(rule.precision, self._true_precision, found)

    def _coverage(self) -> str:
        rule, total = self._rule, int(np.count_nonzero(self._recount.held_out))
        support = self._trials.held_out.rows
        found = f"{support:,} of the {total:,} held-out rows are inside"
        if (rule.support, rule.held_out) != (support, total):
            raise RefutedError(f"{found}, not {rule.support:,} of {rule.held_out:,}.")
        return _compared(rule.coverage, self._proportion(support, total), found)

    def _reached(self) -> str:
        low, asked = self._true_precision.low, self._rule.question.precision
        found = f"The rows confirm a precision of {low:.6f}, and {shown(asked)} was asked."
        if self._rule.reached != (low >= asked):
            raise RefutedError(found)
        return found if self._rule.reached else f"It says rightly that it is not reached. {found}"

    @cached_property
    def _trials(self) -> Trials:
        def tally(rows: Bools) -> Tally:
            inside = rows & self.inside
            return Tally(int((inside & self.agrees).sum()), int(inside.sum()))

        recount, quoted = self._recount, self._rule.trials
        return Trials(
            held_out=tally(recount.held_out),
            made_up=tally(~recount.real) if quoted and quoted.made_up else None,
            with_copies=tally(recount.held_out | recount.copies) if recount.copies.any() else None,
        )

    @cached_property
    def _true_precision(self) -> Estimate:
        """The worst of the trials. Copies of rows do not add to the size of the sample."""
        rule, trials, asked = self._rule, self._trials, self._rule.question.precision
        tallies = [tally for tally in vars(trials).values() if tally]
        value = min((right / rows for right, rows in tallies if rows), default=0.0)
        if trials.with_copies:
            (right, rows), support = trials.with_copies, trials.held_out.rows
            tallies[-1] = Tally(support * right // (rows or 1), support)
        shares = [self._proportion(*tally) for tally in tallies]
        low = min(share.low for share in shares)
        if rule.trials and rule.reached:  # It may have passed a fixed-sequence test.
            error = self._error * holdout.CANDIDATES * holdout.SEQUENCE
            if all(bdtr(rows - right, rows, 1 - asked) <= error for right, rows in tallies):
                low = max(low, asked)
        return Estimate(value, low, max(share.high for share in shares), sampled=True)

    def _proportion(self, right: int, rows: int) -> Estimate:
        """A proportion with its Clopper-Pearson interval."""
        lower = holdout.LOWER if self._rule.trials else 1 - holdout.UPPER
        low = 1 - bdtri(rows - right, rows, self._error * lower) if right else 0.0
        high = bdtri(right, rows, self._error * holdout.UPPER) if right < rows else 1.0
        return Estimate(right / (rows or 1), float(low), float(high), sampled=True)

    @property
    def _error(self) -> float:
        """The risk for one rule, with Bonferroni's correction for all that were tried."""
        tried = max(self._rule.tried, holdout.CANDIDATES * self._together)
        return (1 - self._rule.question.confidence) / tried

    @cached_property
    def _meeting(self) -> list[Bools]:
        return [_meeting(each, self._context, self._recount.rows) for each in self._rule.conditions]


def _joint_coverage(found: RuleSet, each: list[_RuleClaims], recount: _Recount) -> str:
    terms = [(r.question, r.setting, r.notes, r.tried, r.trials is None) for r in found]
    if any(other != terms[0] for other in terms):
        raise RefutedError("Its rules do not come from one search.")
    inside = np.array([claims.inside[recount.real] for claims in each])
    held_out = recount.held_out[recount.real]
    covered, first = inside.any(axis=0), inside.argmax(axis=0)
    share = float(covered.mean())
    if found.coverage != Estimate.exact(share):
        raise RefutedError(f"{shown(share)} of the data meets a rule. It quotes another figure.")
    added = np.bincount(first[covered], minlength=len(each)) / len(held_out)
    if len(found.added) != len(each) or not all(map(_is_near, found.added, added)):
        raise RefutedError(f"The rules add {', '.join(map(percent, added))}. It quotes otherwise.")
    agrees = np.array([claims.agrees for claims in each])[first, np.arange(len(first))]
    agreement = float(agrees[covered & held_out].mean()) if (covered & held_out).any() else 0.0
    counts = (
        f"{percent(share)} of the data meets a rule, and the model agrees with the first that is "
        f"met on {percent(agreement)} of the held-out rows among them"
    )
    if not _is_near(found.agreement, agreement):
        raise RefutedError(f"{counts}. It quotes another figure.")
    return f"{counts}."


def _meeting(condition: Condition, context: Context, rows: Floats) -> Bools:
    """Which rows meet a condition. Raises if it would print as something other than it tests."""
    positions = [context.schema.position(name) for name in condition.columns]
    columns = [context.schema.columns[position] for position in positions]
    codes = rows[:, positions]
    numeric = len(columns) == 1 and columns[0].kind in ("number", "integer")
    dtype = ONE_HOT if is_one_hot(columns, codes) else columns[0].storage.name if numeric else None
    listing = bool(condition.values or condition.others)
    fits = not listing if numeric else not condition.ranges
    if condition.runs:
        fits = (
            fits and len(columns) == len(condition.runs) == 1 and columns[0].dated and not listing
        )
    if not fits or condition.unread or condition.dtype != dtype or len(condition.ranges) > 1:
        raise RefutedError(f"The condition on {condition.feature!r} is not of its column's type.")
    alike = pd.DataFrame(codes).groupby(list(range(len(columns))), dropna=False).ngroup()
    _, firsts, places = np.unique(alike.to_numpy(), return_index=True, return_inverse=True)
    cells = [tuple(map(Column.value, columns, row)) for row in codes[firsts].tolist()]
    values = cells if len(columns) > 1 else [cell for (cell,) in cells]
    holds = [condition.holds(value) for value in values]
    outside = {value for value, held in zip(values, holds, strict=True) if not held}
    if condition.others and set(condition.others) != outside:
        raise RefutedError(f"{condition} does not list the values that fail it.")
    return np.array(holds)[places]


def _compared(quoted: Estimate, true: Estimate, found: str) -> str:
    found += f": {percent(true.value)}, between {true.low:.6f} and {true.high:.6f}"
    if not all(map(_is_near, astuple(quoted), astuple(true))):
        raise RefutedError(f"{found}. It quotes other figures.")
    return f"{found}."


def _is_near(quoted: float, found: float) -> bool:
    return math.isclose(quoted, found, rel_tol=_ROUNDING, abs_tol=1e-12)
