"""The scope of a verdict: its question and domain in words, and the domain that an answer states.

The words come from what the checker rebuilt, and use the real names, never the answer's titles.
"""

from collections.abc import Sequence
from dataclasses import replace

from suffice.checker import regions
from suffice.checker.failures import RefutedError
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.results.condition import Condition
from suffice.results.question import Setting, Titles
from suffice.results.text import brief, joined, labelled, named, shown, unit_names
from suffice.results.wording import rows
from suffice.results.wording.predictions import moved
from suffice.results.wording.scope import Scope, Scoped, restriction, scope
from suffice.runtime.arrays import Floats
from suffice.schema.domain import Domain

_CELLS_SHOWN = 12


def question_text(query: Query[Context], opening: str) -> str:
    """After the question's own `opening`, every shared option that bears on what is true."""
    question, parts = query.question, [opening]
    if question.within is not None:
        far = moved(question.within, question.target)
        parts.append(f"where a change is a move from {brief(query.centre)[0]} {far}")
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
    if question.row is not None and query.schema.images is not None:
        parts.append("for the image that it holds")
    elif question.row is not None:
        texts = rows.cell_texts(question.row, untitled(query))
        cells = [f"{named(name)} = {text}" for name, text in texts.items()]
        if len(cells) > _CELLS_SHOWN + 1:
            cells[_CELLS_SHOWN:] = [f"{len(cells) - _CELLS_SHOWN:,} more values"]
        parts.append(f"for the row with {joined(cells)}")
    return ", ".join(parts) + "?"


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
