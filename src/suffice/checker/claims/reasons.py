"""The claims of a reason: that it fits the model and row, that it holds, and that it is small.

Whether a set is a reason is for `exact` or `probabilistic` to check. The rest is common to both.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Protocol

import numpy as np

from suffice.checker.claims.contributions import ContributionClaims
from suffice.checker.claims.exact import ExactClaims, check_counterfactual
from suffice.checker.claims.notes import check_notes
from suffice.checker.claims.premises import check_prediction
from suffice.checker.claims.probabilistic import ProbabilisticClaims
from suffice.checker.claims.scope import groups_text, question_text, untitled
from suffice.checker.claims.verdict import Obligation, all_confirmed, check_each, verdict_of
from suffice.checker.failures import RefutedError
from suffice.checker.instance import Members, WholeCosts
from suffice.checker.regions import narrowed
from suffice.context.conditions import as_conditions
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.errors import listed
from suffice.questions.reasons import wording
from suffice.questions.reasons.answer import KnownEvidence, Reason, evidence_of, with_evidence
from suffice.results.condition import Condition
from suffice.results.verdict import Claim, Verdict
from suffice.results.wording.amounts import at_least
from suffice.results.wording.predictions import cut_offs
from suffice.results.wording.scope import provisos, spelled_out_features
from suffice.runtime.arrays import Bools, Floats

_OF_EXACT = ("conditions", "witnesses", "domain")
_OF_PROBABILISTIC = ("estimate", "threshold", "baseline", "ceiling", "marginal", "slack")
_OF_DELTA, _OF_SIZE = ("threshold", "slack", "ratio_bound"), ("optimal", "upper_bound")


def reason_verdict(reason: Reason, query: Query[Context], has_distribution: bool) -> Verdict:
    question = question_text(query, wording.asked(query.question))
    verdict = partial(verdict_of, reason, query, has_distribution, question=question)
    claims = check_each(
        [
            Obligation("features", partial(_features, reason, query)),
            Obligation("prediction", partial(check_prediction, reason, query)),
        ]
    )
    fits = all_confirmed(claims)
    if evidence_of(reason).ranked is not None:
        claims.append(Obligation("ranked", partial(_ranked, reason)).check())
    if not fits:
        cause = "The reason does not fit this model and row."
    elif not has_distribution and not reason.question.is_exact:
        cause = "The distribution could not be saved. Pass it to verify() as distribution."
    else:
        domain = domain_text(reason, query)
        return verdict([*claims, *examine(reason, query)], domain=domain)
    return verdict([*claims, Claim(reason.kind, "not checked", cause)])


def examine(reason: Reason, query: Query[Context]) -> list[Claim]:
    """The claims of a reason that is known to fit the model and row."""
    obligations = [*(_of_exact if query.question.is_exact else _of_probabilistic)(reason, query)]
    if reason.notes:
        obligations.append(Obligation("notes", partial(check_notes, reason, query)))
    return check_each(obligations)


def domain_text(reason: Reason, query: Query[Context]) -> str:
    """The rows that a reason speaks of, its domain or distribution, as the checker rebuilt them."""
    context, setting, spelled_out = query.context, untitled(query), set()
    if query.question.is_exact:
        evidence = KnownEvidence(conditions=reason.conditions, domain=query.domain_conditions)
        rebuilt = with_evidence(replace(reason, question=query.question, setting=setting), evidence)
        lines, spelled_out = wording.exact_details(rebuilt), spelled_out_features(rebuilt)
    else:
        lines = [wording.distribution_of(setting), *provisos(setting, held=False)]
    if context.bands is not None:
        lines.append(cut_offs(context.bands))
    # A narrow enough domain makes any claim true, so a stated one is printed in full.
    if context.stated_domain:
        domain, owners = query.domain, context.features.of_column
        features = {int(owners[context.schema.position(name)]) for name in context.stated_domain}
        conditions = as_conditions(domain, domain, query.row, sorted(features))
        if any(condition.feature not in spelled_out for condition in conditions):
            lines.append(f"The stated domain holds {'; '.join(map(str, conditions))}.")
    return " ".join([*lines, *groups_text(context)])


def _of_exact(reason: Reason, query: Query[Context]) -> Iterator[Obligation]:
    claims = ExactClaims(reason, query)
    yield from claims.obligations()
    yield from _SizeClaims(reason, query, lambda: claims.on_units).obligations()
    if quoted := [each for each in reason.conditions or () if each.share is not None]:
        yield Obligation("shares", partial(_coverage, quoted, query.context))


def _of_probabilistic(reason: Reason, query: Query[Context]) -> Iterator[Obligation]:
    claims = ProbabilisticClaims(reason, query)
    if reason.counterfactual is not None:
        domain = replace(query.domain, schema=query.schema)
        example = partial(check_counterfactual, reason, query, domain)
        yield Obligation("counterfactual", example, domain.schema.decode)
    yield from claims.obligations()
    if reason.contributions is not None:
        yield from ContributionClaims(reason, query, claims.experiment).obligations()
    yield from _SizeClaims(reason, query, lambda: claims.question).obligations()


def _features(reason: Reason, query: Query[Context]) -> str:
    if reason.question.loss != query.question.loss:
        raise RefutedError("A regressor has no class to flip.")
    units, named = query.units, set(reason.features)
    strange = named - set(units.names)
    if strange:
        raise RefutedError(f"The model has no {listed(sorted(strange))}.")
    if len(named) < len(reason.features) or not named.issuperset(reason.undecided):
        raise RefutedError("A feature is repeated, or is undecided without being in the reason.")
    excluded = units.indices(named) - query.allowed
    if excluded:
        raise RefutedError(f"The question excludes {listed(units.named(excluded))}.")
    if len(named) > (query.question.size or math.inf):
        raise RefutedError(f"It has more than the {query.question.size:,} that were asked for.")
    _check_fields(reason)
    for part in ("prediction", "score") if reason.counterfactual is None else ():
        if getattr(reason, f"counterfactual_{part}") is not None:
            raise RefutedError(f"It has the {part} of a counterfactual, but no counterfactual.")
    return "They are the model's, and the question allows them."


def _check_fields(reason: Reason) -> None:
    """A field that belongs to another kind of question would be printed, but never checked."""
    question = reason.question
    foreign = _OF_PROBABILISTIC if question.is_exact else _OF_EXACT
    for field in foreign + (_OF_SIZE if question.size is None else _OF_DELTA):
        if (value := getattr(reason, field)) is not None and value is not False:
            raise RefutedError(f"An answer to this question has no {field}.")
    if question.size is not None and reason.estimate is None:
        raise RefutedError("It does not say what its features reach.")
    is_notice = question.kind == "sufficient" and question.row is not None and question.size
    parts = [part for part in (reason.contributions, reason.reference) if part is not None]
    if parts and not (is_notice and len(parts) == 2):
        raise RefutedError("Only a notice has contributions, and then it has their reference.")
    if reason.contributions is not None and reason.contributions.keys() != set(reason.features):
        raise RefutedError("It does not have one contribution for each of its features.")


def _ranked(reason: Reason) -> str:
    """The order rests on a small sample, and is not claimed."""
    if sorted(evidence_of(reason).ranked or ()) != sorted(reason.features):
        raise RefutedError("It does not list each of the features once.")
    return "It lists each of the features once."


def _coverage(conditions: Sequence[Condition], context: Context) -> str:
    """Count again how much of the data meets each condition."""
    for condition in conditions:
        met = np.count_nonzero(_meeting(condition, context))
        if not math.isclose(condition.share or 0.0, met / len(context.data), rel_tol=1e-12):
            raise RefutedError(
                f"{condition} is met by {met:,} of the {len(context.data):,} rows, which is not "
                f"a share of {condition.share}."
            )
    return "Each condition is met by the share of the data that it quotes."


def _meeting(condition: Condition, context: Context) -> Bools:
    # This also refutes a condition on columns or values that do not exist.
    part = narrowed(context.domain, [condition])
    position = context.schema.position(condition.columns[0])
    if len(condition.columns) > 1:
        return part.has_each(int(context.features.of_column[position]), context.data)
    # A tree's test is free of the stated domain, so `part` would count too few.
    column, cells = context.schema.columns[position], context.data[:, position]
    met = np.isin(cells, [column.code(value) for value in condition.values]) | condition.unread
    runs = [span for ends in condition.runs for span in column.between(*ends).spans]
    for low, high in (*condition.ranges, *runs):
        met |= (low <= cells) & (cells <= high)
    return met | (np.isnan(cells) & condition.missing)


class _Decider(Protocol):
    """Tells which sets are reasons: an `ExactQuestion` or a `ProbabilisticQuestion`."""

    @property
    def monotone(self) -> bool: ...
    def refutation(self, members: Members) -> RefutedError | None: ...
    def is_ruled_out(self, members: Members) -> bool: ...
    def cheaper(self, costs: WholeCosts, allowed: Members, limit: int) -> Members | None: ...


class _SizeClaims:
    """What a reason says of its own size or cost: its minimality, and its bounds."""

    def __init__(self, reason: Reason, query: Query[Context], decider: Callable[[], _Decider]):
        self.reason, self.decider = reason, decider
        self.units, self.allowed = query.units, query.allowed
        self.costs, self._unit = _whole(query.costs)
        self._members = self.units.indices(reason.features)
        self._cost = int(self.costs[list(self._members)].sum())
        self._proved = 0
        """It has been proved that no reason costs less than this."""

    def obligations(self) -> Iterator[Obligation]:
        reason = self.reason
        if reason.minimality != "unproven" or reason.question.is_exact or reason.undecided:
            yield Obligation("minimality", self._minimality)
        yield Obligation("lower_bound", self._lower_bound)
        if reason.ratio_bound is not None:
            yield Obligation("ratio_bound", self._ratio)

    def _minimality(self) -> str:
        label, members = self.reason.minimality, self._members
        if self.reason.undecided and label != "unproven":
            raise RefutedError(f"It is labelled {label!r}, but has features that are undecided.")
        for unit in sorted(members - self.units.indices(self.reason.undecided)):
            is_free = label == "minimum" and not self.costs[unit]
            if not is_free and not self.decider().is_ruled_out(members - {unit}):
                raise RefutedError(f"It is still a reason without {self.units.names[unit]!r}.")
        if label == "minimum":
            self._rule_out_below(self._cost)
            return (
                f"No reason {'is smaller' if self.reason.question.cost is None else 'costs less'}."
            )
        if label == "subset" and not self.decider().monotone:
            ones = np.ones(len(self.units), dtype=np.int64)
            self._refute(self.decider().cheaper(ones, members, len(members)))
        return {
            "subset": "No part of it is a reason.",
            "single": "No single feature can go.",
            "unproven": "No feature can go, unless it is listed as undecided.",
        }[label]

    def _lower_bound(self) -> str:
        """The bound is a float, so 0.30000000000000004 may stand for 0.1 + 0.2."""
        bound = self.reason.lower_bound
        if not math.isfinite(bound):
            raise RefutedError("It is not a finite number.")
        self._rule_out_below(math.ceil(Fraction(bound - 2 * math.ulp(bound)) / self._unit))
        if self.reason.question.cost is None:
            return f"No reason is smaller than {at_least(bound, 6)}."
        return f"No reason costs less than {at_least(bound, 6)}."

    def _ratio(self) -> str:
        ratio = self.reason.ratio_bound
        if ratio is None or not ratio >= 1:
            raise RefutedError("No reason can be smaller than the minimum.")
        if ratio < math.inf:
            self._rule_out_below(math.ceil(self._cost / Fraction(ratio + 2 * math.ulp(ratio))))
        return f"It is within {ratio:.3g} times the minimum."

    def _rule_out_below(self, limit: int) -> None:
        limit = min(limit, int(self.costs.sum()) + 1)
        if limit > self._proved:
            self._refute(self.decider().cheaper(self.costs, self.allowed, limit))
            self._proved = limit

    def _refute(self, smaller: Members | None) -> None:
        if smaller is not None:
            names = listed(self.units.named(smaller), 30) or "No feature at all"
            raise RefutedError(f"{names} is a reason too.")


def _whole(costs: Floats) -> tuple[WholeCosts, Fraction]:
    """Costs, read as exact decimals, in integer multiples of one unit; and that unit."""
    written = {cost: Fraction(repr(cost)) for cost in set(costs.tolist())}
    unit = Fraction(
        math.gcd(*(cost.numerator for cost in written.values())) or 1,
        math.lcm(*(cost.denominator for cost in written.values())),
    )
    whole = [int(written[cost] / unit) for cost in costs.tolist()]
    return np.array(whole, dtype=np.int64 if sum(whole) < 2**62 else object), unit
