"""The claims of recourse: that a plan works, that none is nearer, or that none exists."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from suffice.checker import premises, regions
from suffice.checker.claims import Check
from suffice.checker.failures import RefutedError
from suffice.checker.instance import Members
from suffice.checker.note_claims import check_model_notes
from suffice.checker.reach import Reach
from suffice.checker.scope import question_text, recourse_text, titles_text
from suffice.checker.wanted import WantedRow
from suffice.context.context import Context
from suffice.context.lifting import lifted, own_restrictions, standing_restrictions
from suffice.context.query import Query
from suffice.context.recourse import Recourse
from suffice.errors import listed
from suffice.models.outcome import other_than
from suffice.results.plan import NoRecourse, Plan, PlanSet
from suffice.results.text import shown
from suffice.results.verdict import Claim, Verdict
from suffice.runtime.arrays import Floats
from suffice.schema.domain import Domain

_SOLVER_GAP = 1e-4
"""A bound is checked to this share of itself, since the solver has a tolerance."""
_OPTIMAL_GAP = 2e-3
"""A plan that is called closest may exceed its lower bound by this share at most."""
_LAST_BITS = 1e-9


def plan_verdict(plan: Plan, query: Query[Context], drawn: bool) -> Verdict:
    return _verdict(plan, query, drawn, list(PlanClaims(plan, query).claims()))


def plan_set_verdict(found: PlanSet, query: Query[Context], drawn: bool) -> Verdict:
    claims = [Check("plans", partial(_check_alternatives, found)).claim()]
    if claims[0].status == "confirmed":
        for number, plan in enumerate(found, 1):
            own = replace(query, question=replace(query.question, exclude=plan.question.exclude))
            checked = PlanClaims(plan, own).claims()
            claims += [replace(claim, name=f"plan {number} {claim.name}") for claim in checked]
    if found.optimal and all(claim.status != "refuted" for claim in claims):
        run = partial(_check_none_left_out, found, Reach(Recourse(query)))
        claims.append(Check("optimal", run, query.schema.decode).claim())
    return _verdict(found[0], query, drawn, claims)


def no_recourse_verdict(answer: NoRecourse, query: Query[Context], drawn: bool) -> Verdict:
    reach = Reach(Recourse(query))
    checks = [
        Check("prediction", partial(premises.check_prediction, answer, query)),
        Check("no recourse", partial(_check_none, reach), query.schema.decode),
        Check("remedies", partial(_check_remedies, answer, reach), query.schema.decode),
    ]
    return _verdict(answer, query, drawn, [check.claim() for check in checks])


def _verdict(
    answer: Plan | NoRecourse, query: Query[Context], drawn: bool, claims: list[Claim]
) -> Verdict:
    notes = [Check("notes", partial(check_model_notes, answer.notes, query))] * bool(answer.notes)
    return Verdict(
        (*premises.check_origin(answer, query, drawn), *claims, *(n.claim() for n in notes)),
        question_text(query) + titles_text(answer.setting),
        recourse_text(query),
    )


class PlanClaims:
    def __init__(self, plan: Plan, query: Query[Context]) -> None:
        self._plan, self._query = plan, query
        self._terms = Recourse(query)
        self._reach = Reach(self._terms)

    def claims(self) -> Iterator[Claim]:
        decode = self._query.schema.decode
        premise = [
            Check(
                "prediction", partial(premises.check_prediction, self._plan, self._query)
            ).claim(),
            Check("counterfactual", self._counterfactual, decode).claim(),
        ]
        yield from premise
        if any(claim.status != "confirmed" for claim in premise):
            yield Claim("lower_bound", "not checked", "The plan does not fit this model and row.")
            return
        yield Check("distance", self._distance).claim()
        yield Check("conditions", self._conditions, decode).claim()
        yield Check("lower_bound", self._lower_bound, decode).claim()

    @cached_property
    def _row(self) -> Floats:
        plan = self._plan
        return regions.coded_row(self._reach.domain, plan.counterfactual, plan.question.row or ())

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
            raise RefutedError(f"It is {shown(distance)}, not {shown(self._plan.distance)}.")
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
        if self._has_margin:
            self._check_margin(self._terms.near(row))
        label = int(query.context.black_box.predict(row[None])[0])
        if (found := self._reach.finder.find([WantedRow(region, other_than(label))])) is not None:
            raise RefutedError("This row follows the advice, but is classified otherwise.", found)
        return "Every row that follows the advice gets that prediction."

    @property
    def _has_margin(self) -> bool:
        return bool(self._query.question.margin)

    def _check_margin(self, near: Domain) -> None:
        if not regions.same_values(near, regions.narrowed(near, self._plan.conditions)):
            raise RefutedError("They do not keep the margin that was asked for.")

    def _lower_bound(self) -> str:
        plan = self._plan
        if plan.optimal and plan.lower_bound < plan.distance * (1 - _OPTIMAL_GAP):
            raise RefutedError("It is called closest, but its own lower bound does not show that.")
        limit = plan.lower_bound * (1 - _SOLVER_GAP)
        if limit <= 0:
            return "No distance is below 0."
        if (found := self._reach.plan(limit=limit)) is not None:
            distance = self._terms.distance.of(found)
            raise RefutedError(f"This plan has a distance of only {distance:.6g}.", found[None])
        return f"No plan has a distance below {limit:.6g}."


def _check_alternatives(found: PlanSet) -> str:
    asked, first = found.question, found[0]
    for plan in found:
        is_narrower = set(asked.exclude) <= set(plan.question.exclude)
        same = replace(plan.question, exclude=asked.exclude) == asked
        if not (
            is_narrower and same and (plan.setting, plan.notes) == (first.setting, first.notes)
        ):
            raise RefutedError("They do not answer one question.")
        if found.optimal and not plan.optimal:
            raise RefutedError("They are called closest, but one of them is not.")
    distances, sets = [plan.distance for plan in found], [set(plan.features) for plan in found]
    if len(found) > found.k or distances != sorted(distances):
        raise RefutedError("There are more than were asked for, or they are out of order.")
    if sum(one <= other for one in sets for other in sets) > len(sets):
        raise RefutedError("The features of one contain those of another.")
    return "They answer one question, the nearest first, and each with its own features."


def _check_none_left_out(found: PlanSet, reach: Reach) -> str:
    """Lawler's method: a plan that does not contain a known one leaves a feature of it alone."""
    units, is_full = reach.query.units, len(found) == found.k
    limit = found[-1].lower_bound * (1 - _SOLVER_GAP) if is_full else math.inf
    chosen = [units.indices(plan.features) for plan in found]
    waiting, seen = [frozenset[int]()] * (limit > 0), set[Members]()
    while waiting:
        if (row := reach.plan(fixed := waiting.pop(), limit)) is None:
            continue
        if (part := _known_part(reach.changed(row), chosen, reach)) is None:
            raise RefutedError("This plan is no variation on them, and is left out.", row[None])
        children = {fixed | {member} for member in part} - seen
        seen |= children
        waiting += children
    nearer = " that is nearer than the last" * is_full
    return f"Any other plan{nearer} contains one that changes only features of one of these."


def _known_part(changed: Members, chosen: list[Members], reach: Reach) -> Members | None:
    """The features of a plan, all among `changed` and among those of a chosen plan."""
    if contained := [members for members in chosen if members <= changed]:
        return min(contained, key=len)
    for common in filter(None, (members & changed for members in chosen)):
        if (row := reach.plan(reach.query.units.all - common)) is not None:
            return reach.changed(row)
    return None


def _check_none(reach: Reach) -> str:
    if (found := reach.plan()) is not None:
        raise RefutedError("This plan works.", found[None])
    return "No row that a plan may reach has the outcome."


def _check_remedies(answer: NoRecourse, reach: Reach) -> str:
    terms, examples = reach.terms, answer.examples
    rows = np.empty(0) if examples is None else regions.coded_rows(reach.domain, examples)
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
