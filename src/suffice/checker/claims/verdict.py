"""A verdict is a list of obligations, each checked in turn. This part is common to all answers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from suffice.checker.claims import premises
from suffice.checker.claims.notes import check_model_notes
from suffice.checker.claims.scope import titles_text
from suffice.checker.failures import RefutedError, UncheckedError
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.errors import SufficeError, TimeLimitError
from suffice.results.verdict import Claim, Verdict
from suffice.runtime.arrays import Floats
from suffice.runtime.progress import Progress


class Obligation(NamedTuple):
    """A claim of an answer, with the function that checks it."""

    name: str
    run: Callable[[], str]
    """Says what it confirmed, or raises `RefutedError` or `UncheckedError`."""
    decode: Callable[[Floats], Any] | None = None
    """Makes a table of the rows that refute the claim."""

    def check(self) -> Claim:
        try:
            return Claim(self.name, "confirmed", self.run())
        except RefutedError as error:
            rows = None if error.rows is None or self.decode is None else self.decode(error.rows)
            return Claim(self.name, "refuted", str(error), rows)
        except TimeLimitError:
            return Claim(self.name, "not checked", "Time ran out. Raise time_limit.")
        except (UncheckedError, SufficeError) as error:
            return Claim(self.name, "not checked", str(error))


def verdict_of(
    answer: premises.Asked,
    query: Query[Context],
    has_distribution: bool,
    claims: Iterable[Claim],
    *,
    question: str,
    domain: str = "",
) -> Verdict:
    """An answer's own claims, after those that it is about this model, data and setting.

    `has_distribution` tells whether the query has the answer's distribution, and not a stand-in.
    `question` and `domain` say in words what was checked, and over which rows.
    """
    origin = [
        Obligation("model", partial(premises.check_model, answer.setting, query)),
        Obligation("data", partial(premises.check_data, answer.setting, query)),
        Obligation("setting", partial(premises.check_setting, answer, query, has_distribution)),
    ]
    return Verdict((*check_each(origin), *claims), question + titles_text(answer.setting), domain)


def check_each(obligations: Iterable[Obligation]) -> list[Claim]:
    """In order, since a later check may use what an earlier one has learnt."""
    waiting, claims = list(obligations), []
    with Progress("Checking claims", len(waiting)) as progress:
        for obligation in waiting:
            claims.append(obligation.check())
            progress.advance()
    return claims


def all_confirmed(claims: Iterable[Claim]) -> bool:
    return all(claim.status == "confirmed" for claim in claims)


def given_premises(
    assumed: Iterable[Obligation], rest: Iterable[Obligation], instead: Claim
) -> list[Claim]:
    """The rest makes sense only if all that it assumes is confirmed."""
    claims = check_each(assumed)
    return claims + (check_each(rest) if all_confirmed(claims) else [instead])


def numbered(what: str, each: Iterable[Iterable[Claim]]) -> list[Claim]:
    """The claims of each member of a set of answers, named as in "plan 2 distance"."""
    return [
        replace(claim, name=f"{what} {number} {claim.name}")
        for number, claims in enumerate(each, 1)
        for claim in claims
    ]


def on_model_notes(notes: Sequence[str], query: Query[Context]) -> list[Obligation]:
    """For an answer that can only have notes about the model. Without any, it claims nothing."""
    return [Obligation("notes", partial(check_model_notes, notes, query))] if notes else []
