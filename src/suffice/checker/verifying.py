"""Checks an answer against a model and data, for someone who does not trust the search."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from suffice.checker.claims import first_release
from suffice.checker.claims.checks import check_verdict
from suffice.checker.claims.plans import no_recourse_verdict, plan_set_verdict, plan_verdict
from suffice.checker.claims.premises import TrueTitles, check_titles, is_score
from suffice.checker.claims.reasons import reason_verdict
from suffice.checker.claims.rules import rule_set_verdict, rule_verdict
from suffice.checker.claims.scope import titles_of
from suffice.checker.claims.verdict import Obligation
from suffice.checker.instance import Examined
from suffice.checker.proofs.certificates import Proofs, Prover
from suffice.context.context import Context
from suffice.context.query import Query, about_scores, ask, deadline_of
from suffice.context.titles import titles_for
from suffice.context.validation import EarlierReading, open_context
from suffice.distributions.base import Distribution
from suffice.distributions.registry import rebuild, resolve
from suffice.errors import InputError, UnsupportedError, listed
from suffice.questions.checks.answer import Check
from suffice.questions.reasons.answer import Reason, evaluated
from suffice.questions.recourse.answer import NoRecourse, Plan, PlanSet
from suffice.questions.rules.answer import Rule, RuleSet
from suffice.results.formats.codec import entry, one_of
from suffice.results.formats.parts import check_format, read_saved
from suffice.results.formats.values import OpaqueValue, save_value
from suffice.results.proof import Proof
from suffice.results.question import REASONS, Setting
from suffice.results.verdict import Verdict
from suffice.runtime.memo import Recent

Answer: TypeAlias = Reason | Rule | RuleSet | Plan | PlanSet | NoRecourse | Check
_SETTINGS_KEPT = 4


class AnswerKind(NamedTuple):
    load: Callable[[Mapping[str, Any]], Answer]
    check: Callable[[Any, Query[Context], bool], Verdict]
    """Takes the answer, its question put again, and whether its distribution was rebuilt."""


_KINDS: dict[str, AnswerKind] = {
    **dict.fromkeys(REASONS, AnswerKind(Reason.from_dict, reason_verdict)),
    "rule": AnswerKind(Rule.from_dict, rule_verdict),
    "rules": AnswerKind(RuleSet.from_dict, rule_set_verdict),
    Plan.kind: AnswerKind(Plan.from_dict, plan_verdict),
    PlanSet.kind: AnswerKind(PlanSet.from_dict, plan_set_verdict),
    NoRecourse.kind: AnswerKind(NoRecourse.from_dict, no_recourse_verdict),
    **dict.fromkeys(("ignores", "monotone"), AnswerKind(Check.from_dict, check_verdict)),
}


class Verifier:
    """Reads the model and the data once, for all the answers that share a setting."""

    def __init__(
        self,
        model: Any,
        data: Any,
        distribution: Distribution | None,
        prover: Prover | None,
        titles: TrueTitles,
    ) -> None:
        self._model, self._data, self._distribution = model, data, distribution
        self._prover, self._titles = prover, titles
        self._contexts: Recent[Context] = Recent(_SETTINGS_KEPT)

    def verdict(self, given: Any, time_limit: float | None, proof: Proof | None = None) -> Verdict:
        answer, deadline = _opened(given), deadline_of(time_limit)
        rebuilt = _distribution(answer.setting, self._distribution)
        proofs = Proofs(self._prover, proof)

        def put(earlier: EarlierReading) -> Query[Context]:
            query = _asked(answer, self._context(answer.setting, rebuilt, earlier))
            parts = query.context, query.question, query.row, query.schema
            free = not answer.setting.dummies  # As in the answers of earlier releases.
            return Examined(*parts, deadline, query.centre, proofs, free_dummies=free)

        # A black box of one release may be read exactly by the next.
        opaque = answer.setting.form == "black box"
        earlier = EarlierReading(opaque, untyped=not answer.setting.typed)
        if first_release.wrote(answer):
            found = first_release.verdict(answer, put, earlier, rebuilt is not None)
        else:
            found = _KINDS[answer.kind].check(answer, put(earlier), rebuilt is not None)
        claims = found.claims
        if (saved := answer.setting.titles) is not None:
            context = self._context(answer.setting, rebuilt, earlier)
            true = titles_for(context, *self._titles)
            run = partial(check_titles, saved, true, self._titles, context)
            claims += (Obligation("titles", run).check(),)
        return replace(found, claims=claims, proof=proofs.used, titles=titles_of(answer.setting))

    def _context(
        self, setting: Setting, drawn: Distribution | None, earlier: EarlierReading
    ) -> Context:
        terms = setting.domain, setting.groups, setting.random_state
        return self._contexts.get(
            repr((setting.distribution, terms, setting.constraints, setting.derived, earlier)),
            lambda: open_context(
                Context,
                self._model,
                self._data,
                drawn or "independent",
                *terms,
                None,
                earlier,
                constraints=setting.constraints,
                derived=dict(setting.derived),
            ),
        )


def _asked(answer: Answer, context: Context) -> Query[Context]:
    if isinstance(answer, Check):
        return about_scores(context, None)
    options = dict(vars(answer.question))
    if options["row"] is not None:
        options["row"] = context.schema.spelled(options["row"])
    query = ask(context, **options)
    # The claim is about the distances from the number that it quotes.
    quoted: Any = getattr(answer, "prediction", None)
    if query.centre is not None and is_score(quoted, query.centre, query.context):
        return query.centred(quoted)
    return query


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
