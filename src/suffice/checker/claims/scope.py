"""The scope of a verdict: its question and domain in words, and the domain that an answer states.

The words come from what the checker rebuilt, and use the real names, never the answer's titles.
"""

from collections.abc import Sequence
from dataclasses import replace

from suffice.checker import regions
from suffice.checker.failures import RefutedError
from suffice.context.conditions import as_conditions
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.questions.reasons import wording
from suffice.questions.reasons.answer import KnownEvidence, Reason, with_evidence
from suffice.results.condition import Condition
from suffice.results.question import Setting, Titles
from suffice.results.text import joined, labelled, named, shown, unit_names
from suffice.results.wording import rows
from suffice.results.wording.predictions import cut_offs, moved
from suffice.results.wording.scope import (
    Scope,
    Scoped,
    provisos,
    restriction,
    scope,
    spelled_out_features,
)
from suffice.runtime.arrays import Floats
from suffice.schema.domain import Domain

_CELLS_SHOWN = 12


def question_text(query: Query[Context]) -> str:
    """It names every option that bears on what is true, and none that only steers a search."""
    question = query.question
    what = "tests" if question.unit == "split" else "features"
    verb = "settle" if question.kind == "sufficient" else "can change"
    parts = [f"Which {what} {verb} {'every' if question.row is None else 'the'} prediction"]
    if question.loss != "flip":
        parts = [wording.asked(question)]
    if question.kind == "recourse":
        parts = ["Which least change moves the prediction"]
    if question.delta is not None:
        relative = "relative " if question.relative else ""
        parts.append(f"at {relative}delta = {shown(question.delta)}")
    if question.size is not None and question.kind != "recourse":
        parts.append(f"as far as {question.size:,} or fewer can")
    if question.within is not None:
        far = moved(question.within, question.target)
        parts.append(f"where a change is a move from {shown(query.centre)} {far}")
    elif question.target is not None:
        parts.append(f"to {shown(question.target)}")
    if question.epsilon is not None:
        parts.append(f"within epsilon = {shown(question.epsilon)}")
    if question.is_restricted:
        parts.append(restriction(question).strip())
    if question.cost:
        names = unit_names(question.cost, question.unit)
        costs = map("{} costs {}".format, names, map(shown, question.cost.values()))
        parts.append(f"where {joined(costs)}")
    if question.row is not None:
        texts = rows.cell_texts(question.row, untitled(query))
        cells = [f"{named(name)} = {text}" for name, text in texts.items()]
        if len(cells) > _CELLS_SHOWN + 1:
            cells[_CELLS_SHOWN:] = [f"{len(cells) - _CELLS_SHOWN:,} more values"]
        parts.append(f"for the row with {joined(cells)}")
    return ", ".join(parts) + "?"


def domain_text(reason: Reason, query: Query[Context]) -> str:
    """The rows that a reason speaks of: its domain or its distribution."""
    context = query.context
    if query.question.is_exact:
        rebuilt = _rebuilt(reason, query)
        lines, spelled_out = wording.exact_details(rebuilt), spelled_out_features(rebuilt)
    else:
        setting, spelled_out = untitled(query), set()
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


def _rebuilt(reason: Reason, query: Query[Context]) -> Reason:
    domain = None if query.question.unit == "split" else query.domain_conditions
    evidence = KnownEvidence(conditions=reason.conditions, domain=domain)
    asked = replace(reason, question=query.question, setting=untitled(query))
    return with_evidence(asked, evidence)


def groups_text(context: Context) -> list[str]:
    return [
        f"The group {named(name)} is {joined(map(named, columns))}."
        for name, columns in context.groups.items()
    ]


def titles_text(setting: Setting) -> str:
    """A sentence to follow the question, if the answer has titles."""
    titles = titles_of(setting)
    return f" It prints {', '.join(titles)}." if titles else ""


def titles_of(setting: Setting) -> tuple[str, ...]:
    """What each title stands for. Only a reader can tell whether that is fair."""
    titles = setting.titles or Titles({}, {})
    return (
        *(f"{title!r} for {named(name)}" for name, title in titles.features.items()),
        *(f"{title!r} for class {labelled(c, None)}" for c, title in titles.classes.items()),
    )


def untitled(query: Query[Context]) -> Setting:
    return replace(query.setting, titles=None)


def check_domain(answer: Scoped, query: Query[Context]) -> str:
    """The domain that an answer states, if any, must be the true one and not read as wider."""
    if (conditions := answer.domain) is not None:
        # That schema has the row's own values in the unread columns.
        domain = replace(query.domain, schema=query.schema)
        check_match(conditions, domain.features.names, domain, query.row)
        if not regions.same_values(domain, regions.narrowed(domain, conditions)):
            raise RefutedError("It lacks values that the data and the question allow.")
        rebuilt = replace(query.setting, tested=answer.setting.tested)
        said = scope(answer)
        # The later lines quote the conditions.
        if said[0] != scope(Scope(query.domain_conditions, query.question, rebuilt))[0]:
            raise RefutedError(f"It reads wider than it is: {' '.join(said)}")
    elif query.question.unit == "feature":
        for column in query.schema.columns:
            if column.kind == "integer" and answer.setting.dtypes.get(column.name) == "object":
                raise RefutedError(f"Nothing in it says that {column.name!r} holds whole numbers.")
    return "It follows from the data and the question."


def check_match(
    conditions: Sequence[Condition], names: Sequence[str], domain: Domain, row: Floats | None
) -> None:
    """One condition for each of these features, and none wider than the domain."""
    regions.check_owners(conditions, domain, names)
    for condition in conditions:
        regions.check_wording(condition, domain, row)
        if regions.exceeds(condition, domain):
            raise RefutedError(f"{condition} reaches beyond the domain of the question.")
