"""The claims of a comparison with a challenger: a proof or a row, the counts, and the gap."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from suffice.checker import regions
from suffice.checker.claims import gaps
from suffice.checker.claims.scope import groups_text, untitled
from suffice.checker.claims.verdict import Obligation, check_each, on_model_notes, verdict_of
from suffice.checker.exact.gaps import TwoModels, two_models
from suffice.checker.exact.scores import FEW_ROWS, check_scores, rows_of, small_grid, steps_of
from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.instance import Examined
from suffice.context.conditions import as_conditions
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.errors import InputError, option
from suffice.models.trees import Trees
from suffice.questions.checks.answer import Check, property_of
from suffice.questions.checks.rivals import Rivals, rivals_of
from suffice.results.text import brief, joined, percent, shown
from suffice.results.verdict import Verdict
from suffice.results.wording.scope import scope
from suffice.schema.domain import MAX_ENUMERATED


def verdict(answer: Check, query: Query[Context], has_distribution: bool) -> Verdict:
    if (challenger := cast(Examined, query).challenger) is None:
        raise InputError(
            "This answer compares two models. Pass the second in " + option("challenger") + "."
        )
    rivals = rivals_of(query.context, challenger)
    query = replace(query, context=rivals.context, schema=rivals.context.schema)
    claims, domain = check_each(_obligations(answer, query, rivals)), rivals.domain
    conditions = as_conditions(domain, domain, None, range(len(domain.features)))
    rebuilt = replace(answer, setting=untitled(query), domain=conditions)
    question = f"Is it true that {property_of(rebuilt)}?"
    words = " ".join([*scope(rebuilt), *groups_text(query.context)])
    return verdict_of(answer, query, has_distribution, claims, question=question, domain=words)


def _obligations(
    answer: Check, query: Query[Context], rivals: Rivals[Context]
) -> Iterator[Obligation]:
    decode = query.schema.decode
    yield Obligation("challenger", partial(_challenger, answer, rivals))
    yield Obligation("domain", partial(_domain, answer, rivals))
    yield Obligation("share", partial(_counts, answer, rivals))
    if answer.holds is False:
        yield Obligation("counterexample", partial(_counterexample, answer, rivals), decode)
    else:
        yield Obligation("versus", partial(_proof, answer, query, rivals), decode)
    if answer.gap is not None:
        contrasts = [TwoModels(query, *scores, rivals) for scores in rivals.scores]
        yield from gaps.obligations(answer.gap, lambda: contrasts, decode)
    yield from on_model_notes(answer.notes, query)


def _challenger(answer: Check, rivals: Rivals[Context]) -> str:
    if answer.challenger != rivals.challenger.setting.model_fingerprint:
        raise RefutedError("This is not the challenger that was compared: its fingerprint differs.")
    if answer.tolerance != rivals.tolerance:
        raise RefutedError(f"The tolerance is {shown(rivals.tolerance)}.")
    return "It has the fingerprint of the challenger that was compared."


def _domain(answer: Check, rivals: Rivals[Context]) -> str:
    domain, conditions = rivals.domain, answer.domain or ()
    regions.check_owners(conditions, domain, domain.features.names)
    for condition in conditions:
        regions.check_wording(condition, domain, None)
    is_wider = any(regions.exceeds(condition, domain) for condition in conditions)
    if is_wider or not regions.same_values(domain, regions.narrowed(domain, conditions)):
        raise RefutedError("It is not the one that the data and the two models allow.")
    return "It follows from the data and the two models."


def _counts(answer: Check, rivals: Rivals[Context]) -> str:
    context = rivals.context
    differing = rivals.differ(context.data)
    if answer.share != differing.mean():
        raise RefutedError(f"They differ on {percent(differing.mean())} of the data.")
    said, due = answer.mean_gap, rivals.mean_gap
    if said != due and (said is None or due is None or not np.isclose(said, due, 1e-4, 0)):
        raise RefutedError(f"The mean gap on the data is {shown(due)}.")
    whole = context.bounded_domain
    for row in context.data[~whole.has_all(context.data)]:
        whole = whole.including(row, ())
    for rule in answer.rules:
        inside = regions.narrowed(whole, rule.conditions).has_all(context.data)
        if rule.beyond is not None and not context.regressor:
            raise RefutedError("Classes do not differ by an amount.")
        hits = rivals.data_gaps > rule.beyond if rule.beyond else differing
        counts = int(inside.sum()), int(hits[inside].sum())
        if counts != (rule.rows, rule.differing):
            where = joined(map(str, rule.conditions or ["anything"]))
            raise RefutedError(f"They differ on {counts[1]} of the {counts[0]} rows where {where}.")
    return f"They differ on {percent(differing.mean())} of the data, and where it says."


def _counterexample(answer: Check, rivals: Rivals[Context]) -> str:
    row = regions.coded_row(rivals.domain, answer.counterexample, rivals.context.schema.names)[None]
    if not regions.contains(rivals.domain, row[0]) or answer.cause is not None:
        raise RefutedError("It lies outside the domain, or it has a cause.", row)
    found = tuple(each.tolist()[0] for each in rivals.predictions(row))
    if rivals.context.regressor:
        coarser = max(rivals.scores[0], key=lambda score: score.rounding)
        check_scores(coarser, np.array(found), answer.predictions, row)
    if not rivals.differ(row)[0] or (found != answer.predictions and not rivals.context.regressor):
        raise RefutedError(f"The two models give it {joined(map(shown, found))}.", row)
    return f"The two models give it {joined(brief(*found))}."


def _proof(answer: Check, query: Query[Context], rivals: Rivals[Context]) -> str:
    if answer.holds is None:
        raise UncheckedError("The answer does not say whether it holds.")
    if answer.cause is not None:
        raise RefutedError("It gives a cause for having no proof, and claims one.")
    if rivals.tolerance is not None:
        if answer.gap is None or answer.gap.high > rivals.tolerance:
            raise RefutedError("It does not bound the gap by the tolerance.")
        return "That is what the bound on the gap says."
    if rivals.are_twins:
        return "They were read as the very same model."
    contexts, domain, refuted = (
        (rivals.context, rivals.challenger),
        rivals.domain,
        "They differ here.",
    )
    are_trees = all(isinstance(c.form.on_inputs, Trees) and not c.tested for c in contexts)
    grid = small_grid(domain, steps_of(contexts), FEW_ROWS if are_trees else MAX_ENUMERATED)
    if grid is not None:
        for rows in rows_of(grid, domain, query.deadline):
            if (differing := rivals.differ(rows)).any():
                raise RefutedError(refuted, rows[differing][:1])
    elif not are_trees:
        raise UncheckedError("The domain is too large to try, and these models allow no proof.")
    for own, same in enumerate(rivals.classes) if grid is None else ():
        others = [label for label in rivals.classes if label != same]
        if (row := two_models(query, rivals).differing(own, others, rivals.differ)) is not None:
            raise RefutedError(refuted, row)
    return "No row gets another class from the challenger."
