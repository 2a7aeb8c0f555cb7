"""Checks a reason against a model and data, for someone who does not trust the search."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from suffice.checker import exact, first_release, instance
from suffice.checker.chances import Experiment
from suffice.checker.claims import Check, SizeClaims
from suffice.checker.exact_claims import ExactClaims
from suffice.checker.finder import Finder
from suffice.checker.note_claims import check_notes
from suffice.checker.outcomes import RefutedError
from suffice.checker.probable_claims import ProbableClaims
from suffice.checker.scope import check_scope, domain_text, question_text
from suffice.context.context import Context
from suffice.context.query import Query, ask, deadline_of
from suffice.context.validation import EarlierReading, open_context
from suffice.distributions.base import Distribution
from suffice.distributions.registry import rebuild, resolve
from suffice.errors import InputError, UnsupportedError, listed
from suffice.models.dnf import OrthogonalDNF
from suffice.results.formats.values import OpaqueValue, save_value
from suffice.results.reason import Reason, evaluated, read_reason
from suffice.results.text import shown
from suffice.results.verdict import Claim, Verdict
from suffice.runtime.deadline import Deadline
from suffice.runtime.progress import Progress
from suffice.schema.column import Column

_OF_EXACT = ("conditions", "witnesses", "counterfactual", "counterfactual_prediction", "domain")
_OF_PROBABLE = ("estimate", "threshold", "baseline", "ceiling", "marginal")


def verify(
    reason: Reason | Mapping[str, Any] | str | os.PathLike[str],
    model: Any,
    data: Any,
    *,
    distribution: Distribution | None = None,
    time_limit: float | None = 60,
) -> Verdict:
    """Check each claim of a reason again, without the code that found it.

    Parameters
    ----------
    reason
        A `Reason`, its `to_dict()`, or the path of that as a JSON file.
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
    reason, deadline = _opened(reason), deadline_of(time_limit)
    drawing = _distribution(reason, distribution)
    put = partial(_query, reason, model, data, drawing or "independent", deadline)
    # A black box of one release may be read exactly by the next.
    earlier = EarlierReading(opaque=reason.setting.form == "black box")
    if not first_release.is_from_first_release(reason):
        return _verdict(reason, put(earlier), drawing)

    widest = put(earlier := earlier._replace(codes_all=True))
    narrower = (put(earlier._replace(levels=x)) for x in first_release.levels_found(reason))
    query = next((q for q in chain([widest], narrower) if first_release.fits(reason, q)), widest)
    reason = first_release.with_canonical_names(reason, query.units)
    verdict = _verdict(reason, query, drawing)
    if query is widest or reason.question.delta is not None or not verdict.ok:
        return verdict
    # It speaks of every known category, so it must also hold on those that were overlooked.
    if widest.context.form.name != query.context.form.name:
        return replace(
            verdict, claims=(*verdict.claims, first_release.unnamed_levels(reason, query))
        )
    wider = {claim.name: claim for claim in _examine(first_release.without_domain(reason), widest)}
    claims = tuple(wider.get(claim.name, claim) for claim in verdict.claims)
    return replace(verdict, claims=claims, domain=domain_text(reason, widest))


def _query(
    reason: Reason,
    model: Any,
    data: Any,
    distribution: Distribution | str,
    deadline: Deadline,
    earlier: EarlierReading,
) -> Query[Context]:
    setting, options = reason.setting, dict(vars(reason.question))
    context = open_context(
        Context, model, data, distribution, setting.domain, setting.groups, 0, None, earlier
    )
    row = options.pop("row")
    row = None if row is None else context.schema.spelled(row)
    return replace(ask(context, row, **options), deadline=deadline)


def _verdict(reason: Reason, query: Query[Context], drawing: Distribution | None) -> Verdict:
    verdict = partial(Verdict, question=question_text(query))

    origin = [
        Check("model", partial(_model, reason, query)),
        Check("data", partial(_data, reason, query)),
        Check("setting", partial(_setting, reason, query, drawing)),
    ]
    premises = [
        Check("features", partial(_features, reason, query)),
        Check("prediction", partial(_prediction, reason, query)),
    ]
    claims = [check.claim() for check in origin + premises]
    if any(claim.status != "confirmed" for claim in claims[len(origin) :]):
        obstacle = "The reason does not fit this model and row."
    elif drawing is None and reason.question.delta is not None:
        obstacle = "The distribution could not be saved. Pass it to verify() as distribution."
    else:
        domain = domain_text(reason, query)
        return verdict((*claims, *_examine(reason, query)), domain=domain)
    return verdict((*claims, Claim(reason.kind, "not checked", obstacle)))


def _opened(reason: Any) -> Reason:
    if isinstance(reason, Reason):
        return evaluated(reason)  # Before the clock starts.
    loaded = (
        read_reason(reason) if isinstance(reason, (str, os.PathLike)) else Reason.from_dict(reason)
    )
    foreign = [
        name for name, v in (loaded.question.row or {}).items() if isinstance(v, OpaqueValue)
    ]
    if foreign:
        raise UnsupportedError(
            f"The columns {listed(foreign)} hold objects that a saved reason keeps only as text. "
            "Pass the Reason itself, or convert those columns to text."
        )
    return loaded


def _distribution(reason: Reason, given: Distribution | None) -> Distribution | None:
    saved = reason.setting.distribution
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


def _model(reason: Reason, query: Query[Context]) -> str:
    saved, found = reason.setting, query.context.setting
    if (saved.model_fingerprint, saved.form) != (found.model_fingerprint, found.form):
        other = [f"{n} {v}" for n, v in saved.versions.items() if found.versions.get(n, v) != v]
        hint = f" It was explained with {', '.join(other)}." if other else ""
        raise RefutedError(
            f"This is not the model that was explained: its fingerprint differs.{hint}"
        )
    if found.form == "black box":
        return "It predicts the same on the data, which is all that tells a black box."
    return "It has the fingerprint of the model that was explained."


def _data(reason: Reason, query: Query[Context]) -> str:
    if reason.setting.data_fingerprint != query.context.setting.data_fingerprint:
        raise RefutedError("This is not the explainer's data: its fingerprint differs.")
    return "It has the fingerprint of the explainer's data."


def _setting(reason: Reason, query: Query[Context], drawing: Distribution | None) -> str:
    saved, found = reason.setting, query.context.setting
    if saved.dtypes.keys() != found.dtypes.keys():
        raise RefutedError("It does not list the model's columns.")
    for column in query.context.schema.columns:
        if not _is_alike(saved.dtypes[column.name], found.dtypes[column.name], column):
            raise RefutedError(f"Column {column.name!r} does not have the dtype that it gives.")
    if not set(saved.one_hot) <= set(found.one_hot):
        raise RefutedError("It calls a group one-hot that is not.")
    if reason.question.row is not None and reason.question.row.keys() != found.dtypes.keys():
        raise RefutedError("The row does not have exactly the model's columns.")
    if drawing is not None and save_value(saved.distribution) != save_value(found.distribution):
        raise RefutedError("The distribution is described with options that it does not have.")
    return "The columns, their dtypes and the distribution are as it says."


def _is_alike(saved: Any, found: Any, column: Column) -> bool:
    """Libraries and file formats have several names for the same values."""
    if column.unread or save_value(saved) == save_value(found):
        return True
    if column.kind != "category":
        return str(saved).lower().replace("boolean", "bool") == column.storage.name
    if isinstance(saved, Mapping):
        return bool(save_value(saved["levels"]) == save_value(list(column.levels)))
    return saved in ("object", "str", "string")


def _features(reason: Reason, query: Query[Context]) -> str:
    units, named = query.units, set(reason.features)
    strange = named - set(units.names)
    if strange:
        raise RefutedError(f"The model has no {listed(sorted(strange))}.")
    if len(named) < len(reason.features) or not named.issuperset(reason.undecided):
        raise RefutedError("A feature is repeated, or is undecided without being in the reason.")
    excluded = units.indices(named) - query.allowed
    if excluded:
        raise RefutedError(f"The question excludes {listed(units.named(excluded))}.")
    for field in _OF_PROBABLE if reason.question.delta is None else _OF_EXACT:
        if getattr(reason, field) is not None:
            raise RefutedError(f"An answer to this question has no {field}.")
    return "They are the model's, and the question allows them."


def _prediction(reason: Reason, query: Query[Context]) -> str:
    if query.row is None:
        if reason.prediction is not None:
            raise RefutedError("A global reason has no prediction.")
        return "The question is global, so there is none."
    context = query.context
    predicted = int(context.black_box.predict(query.row[None])[0])
    label = context.classes.labels[predicted]
    if reason.prediction != label or predicted != query.prediction:
        raise RefutedError(f"The model predicts {shown(label)}, not {shown(reason.prediction)}.")
    return f"The model predicts {shown(label)}."


def _examine(reason: Reason, query: Query[Context]) -> Iterator[Claim]:
    checks = _checks(reason, query)
    if reason.notes:
        checks.append(Check("notes", partial(check_notes, reason, query)))
    with Progress("Checking claims", len(checks)) as progress:
        for check in checks:
            yield check.claim()
            progress.advance()


def _checks(reason: Reason, query: Query[Context]) -> list[Check]:
    context, units, delta = query.context, query.units, query.question.delta
    size_claims = partial(SizeClaims, reason, units, query.costs, query.allowed)
    if delta is not None:
        fitted = context.fitted
        judge, orthogonal = instance.judge_of(query), isinstance(context.model, OrthogonalDNF)
        target = None if query.row is None or query.outcome.negated else query.outcome.label
        experiment = Experiment(
            context.form, judge, fitted, query.row, target, query.deadline, orthogonal
        )
        probable = ProbableClaims(reason, delta, experiment, context.data)
        return [*probable.checks(), *size_claims(lambda: probable.question).checks()]
    view = instance.of_features(query, query.domain)
    on_units = on_features = _exact_question(query, view)
    if query.question.unit == "split":
        view = instance.of_tests(query)
        on_units = _exact_question(query, view)
    scope = partial(check_scope, reason, query)
    claims = ExactClaims(reason, context.classes, units, on_units, on_features, scope, view.sides)
    return [*claims.checks(), *size_claims(lambda: on_units).checks()]


def _exact_question(query: Query[Context], view: instance.Instance) -> exact.ExactQuestion:
    anchor = view.data[0] if view.row is None else view.row
    finder = Finder(view.form, view.judge, anchor, view.data, query.deadline)
    sufficient = query.question.kind == "sufficient"
    if query.prediction is None:
        return (exact.GlobalSufficient if sufficient else exact.GlobalContrastive)(
            finder, view.domain
        )
    if sufficient:
        return exact.LocalSufficient(finder, view.domain, query.prediction)
    target = None if query.outcome.negated else query.outcome.label
    return exact.LocalContrastive(finder, view.domain, query.prediction, target)
