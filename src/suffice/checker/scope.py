"""The question and the domain that a verdict is on, in words."""

from dataclasses import replace

from suffice.checker.failures import RefutedError
from suffice.context.conditions import as_conditions
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.results.question import Setting
from suffice.results.reason import KnownEvidence, Reason, with_evidence
from suffice.results.text import joined, named, shown, unit_names
from suffice.results.wording import exact, losses, plans, probable, rows
from suffice.results.wording.predictions import cut_offs, moved
from suffice.results.wording.scope import extent, provisos, restriction, spelled_out_features

_CELLS_SHOWN = 12


def question_text(query: Query[Context]) -> str:
    """Every option that bears on what is true. The method bears only on how it was found."""
    question = query.question
    what = "tests" if question.unit == "split" else "features"
    verb = "settle" if question.kind == "sufficient" else "can change"
    parts = [f"Which {what} {verb} {'every' if question.row is None else 'the'} prediction"]
    if question.loss != "flip":
        parts = [losses.asked(question)]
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
        texts = rows.cell_texts(question.row, _untitled(query.context))
        cells = [f"{named(name)} = {text}" for name, text in texts.items()]
        if len(cells) > _CELLS_SHOWN + 1:
            cells[_CELLS_SHOWN:] = [f"{len(cells) - _CELLS_SHOWN:,} more values"]
        parts.append(f"for the row with {joined(cells)}")
    return ", ".join(parts) + "?"


def titles_text(setting: Setting) -> str:
    """To follow the question. No check can tell whether a title is fair, so each is listed."""
    if setting.titles is None:
        return ""
    titles = [f"{title!r} for {named(name)}" for name, title in setting.titles.features.items()]
    titles += [f"{title!r} for class {shown(c)}" for c, title in setting.titles.classes.items()]
    return f" It prints these titles, which are not checked: {', '.join(titles) or 'none'}."


def domain_text(reason: Reason, query: Query[Context]) -> str:
    """Worded from what the checker rebuilt, not from what the reason says."""
    context = query.context
    if query.question.is_exact:
        rebuilt = _rebuilt(reason, query)
        lines, spelled_out = exact.details(rebuilt), spelled_out_features(rebuilt)
    else:
        setting, spelled_out = _untitled(context), set()
        lines = [probable.distribution_of(setting), *provisos(setting, held=False)]
    if context.bands is not None:
        lines.append(cut_offs(context.bands))
    # A narrow enough choice makes any claim true, so none is left out or cut short.
    if context.stated_domain:
        domain, owners = query.domain, context.features.of_column
        features = {int(owners[context.schema.position(name)]) for name in context.stated_domain}
        conditions = as_conditions(domain, domain, query.row, sorted(features))
        if any(condition.feature not in spelled_out for condition in conditions):
            lines.append(f"The stated domain holds {'; '.join(map(str, conditions))}.")
    return " ".join([*lines, *_groups(context)])


def recourse_text(query: Query[Context]) -> str:
    question = query.question
    terms = plans.terms(question, _untitled(query.context))
    return " ".join(
        [*terms, *plans.margin(question), plans.measure(question), *_groups(query.context)]
    )


def _groups(context: Context) -> list[str]:
    return [
        f"The group {named(name)} is {joined(map(named, columns))}."
        for name, columns in context.groups.items()
    ]


def check_scope(reason: Reason, query: Query[Context]) -> None:
    """A reason may leave out its domain or a dtype, but not so that it reads wider for it."""
    rebuilt = _rebuilt(reason, query)
    said, proved = exact.details(reason), exact.details(rebuilt)
    # The later lines quote the saved domain, which is checked by itself if it is there.
    whole = len(said) == len(proved) or reason.domain is not None
    if extent(reason) != extent(rebuilt) or not whole:
        raise RefutedError(f"It reads wider than it is: {' '.join(said)}")


def _rebuilt(reason: Reason, query: Query[Context]) -> Reason:
    domain = None if query.question.unit == "split" else query.domain_conditions
    evidence = KnownEvidence(conditions=reason.conditions, domain=domain)
    asked = replace(reason, question=query.question, setting=_untitled(query.context))
    return with_evidence(asked, evidence)


def _untitled(context: Context) -> Setting:
    """A verdict speaks of the real names."""
    return replace(context.setting, titles=None)
