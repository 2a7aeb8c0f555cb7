"""Checks a reason against a model and data, for someone who does not trust the search."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from suffice.checker import first_release
from suffice.checker.examining import verdict_on
from suffice.checker.premises import is_score
from suffice.context.context import Context
from suffice.context.query import Query, ask, deadline_of
from suffice.context.validation import EarlierReading, open_context
from suffice.distributions.base import Distribution
from suffice.distributions.registry import rebuild, resolve
from suffice.errors import InputError, UnsupportedError, listed
from suffice.results.formats.values import OpaqueValue, save_value
from suffice.results.reason import Reason, evaluated, read_reason
from suffice.results.verdict import Verdict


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
    setting, rebuilt = reason.setting, _distribution(reason, distribution)
    drawing = rebuilt or "independent"

    def put(earlier: EarlierReading) -> Query[Context]:
        context = open_context(
            Context, model, data, drawing, setting.domain, setting.groups, 0, None, earlier
        )
        options = dict(vars(reason.question))
        if options["row"] is not None:
            options["row"] = context.schema.spelled(options["row"])
        query = replace(ask(context, **options), deadline=deadline)
        # The claim is about the distances from the number that it quotes.
        if query.centre is not None and is_score(reason.prediction, query.centre, query.context):
            return query.centred(reason.prediction)
        return query

    # A black box of one release may be read exactly by the next.
    earlier = EarlierReading(opaque=setting.form == "black box")
    if first_release.wrote(reason):
        return first_release.verdict(reason, put, earlier, rebuilt is not None)
    return verdict_on(reason, put(earlier), rebuilt is not None)


def _opened(reason: Any) -> Reason:
    if isinstance(reason, Reason):
        return evaluated(reason)  # Before the clock starts.
    loaded = (
        read_reason(reason) if isinstance(reason, (str, os.PathLike)) else Reason.from_dict(reason)
    )
    opaque = [name for name, v in (loaded.question.row or {}).items() if isinstance(v, OpaqueValue)]
    if opaque:
        raise UnsupportedError(
            f"The columns {listed(opaque)} hold objects that a saved reason keeps only as text. "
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
