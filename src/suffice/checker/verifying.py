"""Checks an answer against a model and data, for someone who does not trust the search."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from suffice.checker import first_release
from suffice.checker.examining import verdict_on
from suffice.checker.plan_claims import no_recourse_verdict, plan_set_verdict, plan_verdict
from suffice.checker.premises import is_score
from suffice.checker.rule_claims import rule_set_verdict, rule_verdict
from suffice.context.context import Context
from suffice.context.query import Query, ask, deadline_of
from suffice.context.validation import EarlierReading, open_context
from suffice.distributions.base import Distribution
from suffice.distributions.registry import rebuild, resolve
from suffice.errors import InputError, UnsupportedError, listed
from suffice.results.formats.codec import entry, one_of
from suffice.results.formats.parts import check_format, read_saved
from suffice.results.formats.values import OpaqueValue, save_value
from suffice.results.plan import NoRecourse, Plan, PlanSet
from suffice.results.question import REASONS, Setting
from suffice.results.reason import Reason, evaluated
from suffice.results.rule import Rule
from suffice.results.rule_set import RuleSet
from suffice.results.verdict import Verdict

Answer: TypeAlias = Reason | Rule | RuleSet | Plan | PlanSet | NoRecourse


class AnswerKind(NamedTuple):
    load: Callable[[Mapping[str, Any]], Answer]
    check: Callable[[Any, Query[Context], bool], Verdict]
    """Takes the answer, its question put again, and whether its distribution was rebuilt."""


_KINDS: dict[str, AnswerKind] = {
    **dict.fromkeys(REASONS, AnswerKind(Reason.from_dict, verdict_on)),
    "rule": AnswerKind(Rule.from_dict, rule_verdict),
    "rules": AnswerKind(RuleSet.from_dict, rule_set_verdict),
    Plan.kind: AnswerKind(Plan.from_dict, plan_verdict),
    PlanSet.kind: AnswerKind(PlanSet.from_dict, plan_set_verdict),
    NoRecourse.kind: AnswerKind(NoRecourse.from_dict, no_recourse_verdict),
}


def verify(
    reason: Answer | Mapping[str, Any] | str | os.PathLike[str],
    model: Any,
    data: Any,
    *,
    distribution: Distribution | None = None,
    time_limit: float | None = 60,
) -> Verdict:
    """Check each claim of an answer again, without the code that found it.

    Parameters
    ----------
    reason
        A `Reason`, `Rule`, `RuleSet`, `Plan`, `PlanSet` or `NoRecourse`, its `to_dict()`, or the
        path of that as a JSON file.
    model, data
        As they were given to the `Explainer`.
    distribution
        Needed only where it could not be saved: a `Sampler`, or a very large background.
    time_limit
        Seconds for the whole check, or None. What is left over is "not checked".

    Returns
    -------
    Verdict
        Its `ok` is true only if every claim was confirmed.
    """
    answer, deadline = _opened(reason), deadline_of(time_limit)
    setting = answer.setting
    rebuilt = _distribution(setting, distribution)

    def put(earlier: EarlierReading) -> Query[Context]:
        context = open_context(
            Context,
            model,
            data,
            rebuilt or "independent",
            setting.domain,
            setting.groups,
            setting.random_state,
            None,
            earlier,
            constraints=setting.constraints,
            derived=dict(setting.derived),
        )
        options = dict(vars(answer.question))
        if options["row"] is not None:
            options["row"] = context.schema.spelled(options["row"])
        query = replace(ask(context, **options), deadline=deadline)
        # The claim is about the distances from the number that it quotes.
        quoted: Any = getattr(answer, "prediction", None)
        if query.centre is not None and is_score(quoted, query.centre, query.context):
            return query.centred(quoted)
        return query

    # A black box of one release may be read exactly by the next.
    earlier = EarlierReading(opaque=setting.form == "black box")
    if isinstance(answer, Reason) and first_release.wrote(answer):
        return first_release.verdict(answer, put, earlier, rebuilt is not None)
    return _KINDS[answer.kind].check(answer, put(earlier), rebuilt is not None)


def load_answer(source: Mapping[str, Any] | str | os.PathLike[str]) -> Answer:
    """A saved answer of any kind, from its `to_dict()` or the path of that as a JSON file."""
    saved = read_saved(source) if isinstance(source, (str, os.PathLike)) else source
    check_format(saved)
    return _KINDS[one_of(*_KINDS).load(entry(saved, "", "kind"), "kind")].load(saved)


def _opened(given: Any) -> Answer:
    if isinstance(given, Answer):
        return evaluated(given) if isinstance(given, Reason) else given  # Before the clock starts.
    loaded = load_answer(given)
    opaque = [name for name, v in (loaded.question.row or {}).items() if isinstance(v, OpaqueValue)]
    if opaque:
        raise UnsupportedError(
            f"The columns {listed(opaque)} hold objects that a saved reason keeps only as text. "
            "Pass the Reason itself, or convert those columns to text."
        )
    return loaded


def _distribution(setting: Setting, given: Distribution | None) -> Distribution | None:
    saved = setting.distribution
    if given is None:
        with suppress(UnsupportedError):
            return rebuild(saved)
        return None
    if save_value(resolve(given).describe()) != save_value(saved):
        raise InputError(
            f"{given!r} is not the distribution of this reason, which is {saved['name']!r} with "
            "its own options. Pass that one, or leave distribution out."
        )
    return resolve(given)
