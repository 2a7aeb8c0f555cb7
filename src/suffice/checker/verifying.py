"""Checks an answer against a model and data, for someone who does not trust the search."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

from suffice.checker.claims import first_release
from suffice.checker.claims.premises import TrueTitles, check_titles, is_score
from suffice.checker.claims.scope import titles_of
from suffice.checker.claims.verdict import Obligation
from suffice.checker.instance import Examined
from suffice.checker.proofs.certificates import Proofs, Prover
from suffice.context.context import Context
from suffice.context.query import Query, about_scores, deadline_of
from suffice.context.titles import titles_for
from suffice.context.validation import EarlierReading, open_context
from suffice.distributions.base import Distribution
from suffice.distributions.registry import rebuild, resolve
from suffice.errors import InputError, UnsupportedError, listed
from suffice.questions import SPECS
from suffice.questions.reasons.answer import Reason, evaluated
from suffice.questions.spec import AnswerType, Spec, resolved
from suffice.readers.nesting import release_of
from suffice.results.answer import Answer
from suffice.results.formats.codec import entry, one_of
from suffice.results.formats.parts import SETTING, check_format, read_saved
from suffice.results.formats.values import OpaqueValue, save_value
from suffice.results.proof import Proof
from suffice.results.question import Row, Setting
from suffice.results.verdict import Verdict
from suffice.runtime.memo import Recent

_SETTINGS_KEPT = 4


class Verifier:
    """Reads the model and the data once, for all the answers that share a setting."""

    def __init__(
        self,
        model: Any,
        data: Any,
        distribution: Distribution | None,
        prover: Prover | None,
        titles: TrueTitles,
        challenger: Any = None,
    ) -> None:
        self._model, self._data, self._distribution = model, data, distribution
        self._prover, self._titles, self._challenger = prover, titles, challenger
        self._contexts: Recent[Context] = Recent(_SETTINGS_KEPT)
        self._only: Context | None = None

    def confined_to(self, context: Context) -> Self:
        """It reads nothing again, and so refuses the answers of any other setting."""
        self._only = context
        return self

    def verdict(self, given: Any, time_limit: float | None, proof: Proof | None = None) -> Verdict:
        answer, deadline = _opened(given), deadline_of(time_limit)
        spec, answer_type = _kinds()[answer.kind]
        rebuilt = _distribution(answer.setting, self._distribution)
        proofs = Proofs(self._prover, proof)

        def put(earlier: EarlierReading) -> Query[Context]:
            query = _asked(spec, answer, self._context(answer.setting, rebuilt, earlier))
            parts = query.context, query.question, query.row, query.schema
            free = not answer.setting.dummies  # As in the answers of earlier releases.
            return Examined(
                *parts, deadline, query.centre, proofs, self._challenger, free_dummies=free
            )

        # A black box of one release may be read exactly by the next.
        opaque = answer.setting.form == "black box"
        foreign = opaque and release_of(answer.setting.versions.get("suffice", "")) < (0, 3)
        earlier = EarlierReading(opaque, untyped=not answer.setting.typed, foreign=foreign)
        if first_release.wrote(answer):
            found = first_release.verdict(answer, put, earlier, rebuilt is not None)
        else:
            found = resolved(answer_type.checker)(answer, put(earlier), rebuilt is not None)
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
        if self._only is not None:
            if _terms(setting) != _terms(self._only.setting):
                raise InputError(
                    "The answer was given under other settings than these. Check it with "
                    "`suffice verify`, which takes the settings from the answer."
                )
            return self._only
        images = setting.images
        domain, patch = ((images.low, images.high), images.patch) if images else (setting.domain, 1)
        terms = domain, setting.groups, setting.random_state
        return self._contexts.get(
            repr((_terms(setting), earlier)),
            lambda: open_context(
                Context,
                self._model,
                self._data,
                drawn or "independent",
                *terms,
                None,
                earlier,
                patch=patch,
                constraints=setting.constraints,
                derived=dict(setting.derived),
            ),
        )


def _terms(setting: Setting) -> list[Any]:
    """All of a setting that bears on how the model and the data are read."""
    saved = SETTING.save(setting)
    read = "form", "distribution", "domain", "groups", "random_state", "constraints", "derived"
    return [saved.get(name) for name in (*read, "typed", "images")]


def _kinds() -> dict[str, tuple[Spec[Any], AnswerType]]:
    """Each kind of saved answer, with the spec of its question."""
    return {each.kind: (spec, each) for spec in SPECS.values() for each in spec.answers}


def _asked(spec: Spec[Any], answer: Answer, context: Context) -> Query[Context]:
    """The answer's question, put again."""
    kind, question = spec.kind or spec.name, answer.question
    if spec.row == "none" and not spec.options:  # Its checker says if the model does not suit it.
        return about_scores(context, kind, None)
    row = None if question.row is None else context.schema.spelled(question.row)
    given = question.given
    given |= {n: context.schema.spelled(given[n] or {}) for n in spec.question.options_typed(Row)}
    query: Query[Context] = resolved(spec.ask)(context, row, kind, spec.question, **given)
    # The claim is about the distances from the number that it quotes.
    quoted: Any = getattr(answer, "prediction", None)
    if query.centre is not None and is_score(quoted, query.centre, query.context):
        return query.centred(quoted)
    return query


def load_answer(source: Mapping[str, Any] | str | os.PathLike[str]) -> Answer:
    """A saved answer of any kind, from its `to_dict()` or the path of that as a JSON file."""
    saved = read_saved(source) if isinstance(source, (str, os.PathLike)) else source
    check_format(saved)
    kinds = _kinds()
    _, answer_type = kinds[one_of(*kinds).load(entry(saved, "", "kind"), "kind")]
    answer: Answer = resolved(answer_type.type).from_dict(saved)
    return answer


def _opened(given: Any) -> Answer:
    if isinstance(given, Answer):
        getattr(given, "gap", None)  # A check seeks it on first use.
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
