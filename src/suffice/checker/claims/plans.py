"""The claims of recourse: that a plan works, that none is nearer, or that none exists.

A plan's own row is confirmed by the model. All that it says about other rows goes to `_Reach`.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from suffice.checker import instance, regions
from suffice.checker.claims import premises
from suffice.checker.claims.scope import groups_text, question_text, untitled
from suffice.checker.claims.verdict import (
    Obligation,
    all_confirmed,
    check_each,
    given_premises,
    numbered,
    on_model_notes,
    verdict_of,
)
from suffice.checker.exact.finder import RowFinder
from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.instance import Budget, Members, Radius, WantedRow
from suffice.checker.methods import methods_for
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.errors import listed
from suffice.models.outcome import other_than
from suffice.questions.recourse import answer as wording
from suffice.questions.recourse.answer import NoRecourse, Plan, PlanSet, SearchTerms
from suffice.questions.recourse.spec import RecourseQuestion
from suffice.questions.recourse.terms import (
    Recourse,
    lifted,
    own_restrictions,
    standing_restrictions,
)
from suffice.results.formats.parts import CONDITION
from suffice.results.text import brief
from suffice.results.verdict import Claim, Verdict
from suffice.runtime.arrays import Floats
from suffice.schema.domain import Domain
from suffice.schema.steps import on_steps

_SOLVER_GAP = 1e-4
"""A bound is checked to this share of itself, since the solver has a tolerance."""
_LAST_BITS = 1e-9
_SHARED = ("setting", "notes", "efforts", "steps")


def plan_verdict(plan: Plan, query: Query[Context], has_distribution: bool) -> Verdict:
    claims = _PlanClaims(plan, query).claims()
    if (shorter := plan.shorter) is not None:
        claims.append(Obligation("shorter", partial(_check_shorter, plan, shorter)).check())
        if claims[-1].status == "confirmed":
            own = replace(query, question=replace(query.question, size=shorter.question.size))
            parts = _PlanClaims(shorter, own).claims()
            claims += [replace(claim, name=f"shorter: {claim.name}") for claim in parts]
    return _verdict(plan, query, has_distribution, claims)


def plan_set_verdict(found: PlanSet, query: Query[Context], has_distribution: bool) -> Verdict:
    def claims_of(plan: Plan) -> list[Claim]:
        own = replace(query, question=replace(query.question, exclude=plan.question.exclude))
        return _PlanClaims(plan, own).claims()

    claims = [Obligation("plans", partial(_check_alternatives, found)).check()]
    if all_confirmed(claims):
        claims += numbered("plan", map(claims_of, found))
    if found.optimal and all(claim.status != "refuted" for claim in claims):
        run = partial(_check_none_left_out, found, _Reach(_terms(found[0], query)))
        claims.append(Obligation("optimal", run, query.schema.decode).check())
    return _verdict(found[0], query, has_distribution, claims)


def no_recourse_verdict(
    answer: NoRecourse, query: Query[Context], has_distribution: bool
) -> Verdict:
    reach = _Reach(_terms(answer, query))
    obligations = [
        Obligation("prediction", partial(premises.check_prediction, answer, query)),
        *_on_terms(answer, reach.terms),
        Obligation("no recourse", partial(_check_none, reach), query.schema.decode),
        Obligation("remedies", partial(_check_remedies, answer, reach), query.schema.decode),
    ]
    return _verdict(answer, query, has_distribution, check_each(obligations))


def _verdict(
    answer: Plan | NoRecourse, query: Query[Context], has_distribution: bool, claims: list[Claim]
) -> Verdict:
    claims = claims + check_each(on_model_notes(answer.notes, query))
    question = question_text(query, "Which least change moves the prediction")
    domain = _terms_text(_terms(answer, query))
    return verdict_of(answer, query, has_distribution, claims, question=question, domain=domain)


def _terms(answer: SearchTerms, query: Query[Context]) -> Recourse[Context]:
    return Recourse(query, by_range=answer.efforts is None)


def _terms_text(terms: Recourse[Context]) -> str:
    """Worded from what the checker rebuilt, and with the real names."""
    stated = replace(terms.stated, setting=untitled(terms.query))
    lines = [*wording.terms(stated), *wording.margin(stated.question), wording.measure(stated)]
    return " ".join([*lines, *groups_text(terms.query.context)])


def _on_terms(answer: SearchTerms, terms: Recourse[Context]) -> list[Obligation]:
    """An answer that was saved without its terms claims none."""
    if (answer.domain, answer.efforts, answer.steps, answer.outside or None) == (None,) * 4:
        return []
    return [Obligation("terms", partial(_check_terms, answer, terms))]


def _check_terms(answer: SearchTerms, terms: Recourse[Context]) -> str:
    found = terms.stated
    for what in ("efforts", "steps"):
        said, due = getattr(answer, what) or {}, getattr(found, what) or {}
        for name in said | due:
            if not math.isclose(said.get(name, -1), due.get(name, -1), rel_tol=_LAST_BITS):
                raise RefutedError(f"The {what} of {name!r} are not those of the data and options.")
    stated, true = ([*map(CONDITION.save, each.domain or ())] for each in (answer, found))
    if stated != true:
        raise RefutedError("Its domain is not the one that the question allows.")
    if answer.outside != found.outside:
        raise RefutedError("It does not say rightly where the row is outside its bounds.")
    return "Its domain, efforts and steps are those of the data and the options."


class _PlanClaims:
    def __init__(self, plan: Plan, query: Query[Context]) -> None:
        self._plan, self._query = plan, query
        self._terms = _terms(plan, query)
        self._reach = _Reach(self._terms)

    def claims(self) -> list[Claim]:
        plan, decode = self._plan, self._query.schema.decode
        return given_premises(
            [
                Obligation("prediction", partial(premises.check_prediction, plan, self._query)),
                Obligation("counterfactual", self._counterfactual, decode),
            ],
            [
                *_on_terms(plan, self._terms),
                Obligation("distance", self._distance),
                Obligation("conditions", self._conditions, decode),
                Obligation("lower_bound", self._lower_bound, decode),
            ],
            Claim("lower_bound", "not checked", "The plan does not fit this model and row."),
        )

    @cached_property
    def _row(self) -> Floats:
        plan = self._plan
        return regions.coded_row(
            self._reach.of_row(self._terms.ranges), plan.counterfactual, plan.question.row or ()
        )

    def _counterfactual(self) -> str:
        plan, row, context = self._plan, self._row, self._query.context
        changed = self._query.units.named(self._reach.changed(row))
        if changed != plan.features:
            raise RefutedError(f"It changes {listed(changed) or 'nothing'}.", row[None])
        if not self._terms.allows(row):
            raise RefutedError("The question does not allow a plan to go there.", row[None])
        premises.check_outcome(self._query, row)
        reached = plan.counterfactual_prediction, plan.counterfactual_score
        quoted = premises.check_quoted(context, row, *reached)
        return f"The question allows it, and the model predicts {quoted}."

    def _distance(self) -> str:
        distance = self._terms.distance.of(self._row)
        if not math.isclose(distance, self._plan.distance, rel_tol=_LAST_BITS):
            raise RefutedError(f"It is {', not '.join(brief(distance, self._plan.distance))}.")
        return f"It is {distance:.6g}."

    def _conditions(self) -> str:
        row, conditions, query = self._row, self._plan.conditions, self._query
        outer = self._reach.of_row(self._terms.outer_domain).including(row, query.schema.names)
        regions.check_owners(conditions, outer, self._plan.features, in_order=False)
        whole = self._reach.of_row(query.domain.including(row, ())) if self._has_margin else outer
        for condition in conditions:
            regions.check_wording(condition, outer, row)
            if regions.exceeds(condition, whole):
                raise RefutedError(f"{condition} reaches beyond what the question allows.")
        kept = query.units.all - self._reach.changed(row)
        region = regions.narrowed(whole.within(whole.fixing(row, kept)), conditions)
        if not regions.contains(region, row):
            raise RefutedError("The counterfactual itself does not meet them.")
        label = int(query.context.black_box.predict(row[None])[0])
        if self._has_margin:
            self._check_margin(whole, self._reach.of_row(self._terms.near(row)), label)
        if (found := self._reach.counterexample(region, label)) is not None:
            raise RefutedError("This row follows the advice, but is classified otherwise.", found)
        return "Every row that follows the advice gets that prediction."

    @property
    def _has_margin(self) -> bool:
        return bool(self._query.asked(RecourseQuestion).margin)

    def _check_margin(self, whole: Domain, near: Domain, label: int) -> None:
        inside = whole.within(near.box)
        if not regions.same_values(inside, regions.narrowed(inside, self._plan.conditions)):
            raise RefutedError("They do not keep the margin that was asked for.")
        # The condition on a group lists only the data's combinations.
        if whole.combinations and (found := self._reach.counterexample(near, label)) is not None:
            raise RefutedError("This row is within the margin, but is classified otherwise.", found)

    def _lower_bound(self) -> str:
        plan = self._plan
        if plan.optimal and plan.lower_bound < plan.distance * (1 - _slack(self._query)):
            raise RefutedError("It is called closest, but its own lower bound does not show that.")
        limit = plan.lower_bound * (1 - _SOLVER_GAP)
        if limit <= 0:
            return "No distance is below 0."
        if (found := self._reach.plan(limit=limit)) is not None:
            distance = self._terms.distance.of(found)
            raise RefutedError(f"This plan has a distance of only {distance:.6g}.", found[None])
        return f"No plan has a distance below {limit:.6g}."


def _check_shorter(plan: Plan, shorter: Plan) -> str:
    same = replace(shorter.question, size=plan.question.size) == plan.question
    if not same or any(getattr(shorter, part) != getattr(plan, part) for part in _SHARED):
        raise RefutedError("It answers another question.")
    if (shorter.question.size or math.inf) >= len(plan.features):
        raise RefutedError("It is not limited to fewer features.")
    return "It answers the same question, for fewer features."


def _check_alternatives(found: PlanSet) -> str:
    """That the plans form a set of alternatives, whatever each is worth."""
    asked, first = found.question, found[0]
    for plan in found:
        is_narrower = set(asked.exclude) <= set(plan.question.exclude)
        same = replace(plan.question, exclude=asked.exclude) == asked
        alike = all(getattr(plan, part) == getattr(first, part) for part in _SHARED)
        if not (is_narrower and same and alike) or plan.shorter is not None:
            raise RefutedError("They do not answer one question.")
        if found.optimal and not plan.optimal:
            raise RefutedError("They are called closest, but one of them is not.")
    distances, sets = [plan.distance for plan in found], [set(plan.features) for plan in found]
    if len(found) > found.k or distances != sorted(distances):
        raise RefutedError("There are more than were asked for, or they are out of order.")
    if sum(one <= other for one in sets for other in sets) > len(sets):
        raise RefutedError("The features of one contain those of another.")
    return "They answer one question, the nearest first, and each with its own features."


def _check_none_left_out(found: PlanSet, reach: _Reach) -> str:
    """Each plan must be the nearest, among those that are no variations on earlier ones."""
    chosen = [reach.query.units.indices(plan.features) for plan in found]
    limits = [plan.lower_bound * (1 - _slack(reach.query)) for plan in found]
    is_full = len(found) == found.k
    for count, limit in enumerate(limits if is_full else [*limits, math.inf]):
        _check_variations(chosen[:count], limit, reach)
    others = "Any plan that is nearer than one of these" if is_full else "Any other plan"
    return f"{others} contains an earlier one, or one as near that changes only features of that."


def _check_variations(chosen: list[Members], limit: float, reach: _Reach) -> None:
    """Raises unless each plan nearer than `limit` is a variation on one of those `chosen`.

    Lawler's method: a plan that does not contain a known set keeps one of its features fixed.
    """
    waiting, seen = [(frozenset[int](), limit)] * (limit > 0), set[tuple[Members, float]]()
    while waiting:
        fixed, limit = waiting.pop()
        if (row := reach.plan(fixed, limit)) is None:
            continue
        if (known := _known_part(row, chosen, reach)) is None:
            raise RefutedError("This plan is no variation on them, and is left out.", row[None])
        part, distance = known
        children = {fixed | {member} for member in part}
        waiting += [(child, limit) for child in children if (child, limit) not in seen]
        seen |= {(child, limit) for child in children}
        # A plan that is nearer than the part is no variation on it.
        if (nearer := min(distance, limit) * (1 - 4 * _slack(reach.query))) > 0:
            waiting.append((fixed, nearer))


def _known_part(row: Floats, chosen: list[Members], reach: _Reach) -> tuple[Members, float] | None:
    """Features that the row and a chosen plan both change, and with which a plan is as near.

    With them comes the distance beyond which any plan that contains them is a variation.
    """
    changed, slack, measure = reach.changed(row), _slack(reach.query), reach.terms.distance.of
    if contained := [members for members in chosen if members <= changed]:
        return min(contained, key=len), 0.0
    for common in filter(None, (members & changed for members in chosen)):
        part = reach.nearest(reach.query.units.all - common, slack)
        if part is not None and measure(part) <= measure(row) * (1 + 2 * slack):
            return reach.changed(part), measure(part)
    return None


def _check_none(reach: _Reach) -> str:
    if (found := reach.plan()) is not None:
        raise RefutedError("This plan works.", found[None])
    return "No row that a plan may reach has the outcome."


def _check_remedies(answer: NoRecourse, reach: _Reach) -> str:
    terms, examples = reach.terms, answer.examples
    rows = (
        np.empty(0)
        if examples is None
        else regions.coded_rows(reach.of_row(terms.ranges), examples)
    )
    if len(rows) != len(answer.remedies):
        raise RefutedError("There is not one example for each remedy.")
    in_force = {*own_restrictions(terms), *standing_restrictions(terms)}
    for remedy, row in zip(answer.remedies, rows, strict=True):
        if not in_force.issuperset(remedy):
            raise RefutedError("It lifts a restriction that the question does not have.")
        if not lifted(terms, remedy).allows(row):
            raise RefutedError("Its remedy does not allow this example.", row[None])
        premises.check_outcome(terms.query, row)
    return "Each allows its example, which the model confirms." if len(rows) else "It names none."


class _Reach:
    """Searches the rows that a question of recourse allows a plan to reach."""

    def __init__(self, terms: Recourse[Context]) -> None:
        self.terms, self.query = terms, terms.query
        self.domain, case = self.of_row(terms.domain), instance.of_features(terms.query)
        # The finder borrows values from the data, and those must be on the steps too.
        self._finder = RowFinder(replace(case, data=on_steps(self.domain.schema, case.data)))
        self._nearest: dict[Members, Floats | None] = {}

    def of_row(self, domain: Domain) -> Domain:
        """The domain, with a schema that has the row's own values in the unread columns."""
        own = {at: self.query.schema.columns[at] for at in self.query.context.unread}
        return replace(domain, schema=domain.schema.with_columns(own))

    def changed(self, row: Floats) -> Members:
        distance = self.terms.distance
        return frozenset(distance.owner[distance.changed(row)].tolist())

    def plan(self, fixed: Members = frozenset(), limit: float = math.inf) -> Floats | None:
        """A row with the outcome that keeps `fixed`, within a distance. None is a proof."""
        terms, size = self.terms, self.query.question.size
        region = self.domain.within(self.domain.fixing(terms.row, fixed))
        found = self._finder.find(
            [WantedRow(region, self.query.outcome)],
            budget=None
            if size is None
            else Budget(np.ones(len(region.features), np.int64), size + 1),
            radius=None if limit == math.inf else Radius(terms.distance, limit),
        )
        return None if found is None else np.asarray(found[0])

    def nearest(self, fixed: Members, share: float) -> Floats | None:
        """The nearest plan that keeps `fixed`, to within this share of its distance."""
        if fixed not in self._nearest:
            row, low, halving = self.plan(fixed), 0.0, False
            while row is not None and low < (high := self.terms.distance.of(row) * (1 - share)):
                limit = (low + high) / 2 if halving and low < high * (1 - share) else high
                nearer = self.plan(fixed, limit)
                row, low = (row, limit) if nearer is None else (nearer, low)
                halving = True
            self._nearest[fixed] = row
        return self._nearest[fixed]

    def counterexample(self, region: Domain, label: int) -> Floats | None:
        """A table of a row in the region that has another class. None is a proof."""
        try:
            return self._find_other(region, label)
        except UncheckedError:
            # The nearest plan lies on the edge of its class, too close for a solver to decide.
            context = self.query.context
            corners_of = None if context.setting.tested else methods_for(context.form).corners
            corners = None if corners_of is None else corners_of(context.form, region)
            if corners is None or self._find_other(corners, label) is not None:
                raise
            return None

    def _find_other(self, region: Domain, label: int) -> Floats | None:
        return self._finder.find([WantedRow(region, other_than(label))])


def _slack(query: Query[Context]) -> float:
    return methods_for(query.context.form.on_inputs).optimality_gap
