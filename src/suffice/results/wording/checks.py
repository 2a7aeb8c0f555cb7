"""Checks of a whole model in plain words."""

from itertools import count

from suffice.results.check_fields import CheckFields
from suffice.results.formats.tables import cells_by_row
from suffice.results.numbers import number
from suffice.results.text import few, joined, labelled, named, printable
from suffice.results.wording import rows
from suffice.results.wording.predictions import cut_offs
from suffice.results.wording.scope import proved, scope
from suffice.results.wording.statement import Statement

_CELLS_SHOWN = 14


def property_of(check: CheckFields) -> str:
    """What is asserted if the check holds."""
    names = joined((named(name, check.setting.titles) for name in check.features), "or")
    if check.kind == "ignores":
        return f"no prediction depends on {names}"
    return f"raising {names} never {'lowers' if check.increasing else 'raises'} {_score(check)}"


def _breach(check: CheckFields) -> str:
    names = joined((named(name, check.setting.titles) for name in check.features), "or")
    if check.kind == "ignores":
        return f"a prediction can depend on {names}"
    return f"raising {names} can {'lower' if check.increasing else 'raise'} {_score(check)}"


def headline(check: CheckFields) -> str:
    if check.holds:
        rounding = ", beyond rounding" * (check.kind == "monotone")
        return f"{proved(check.setting).capitalize()}: {property_of(check)}{rounding}."
    if check.holds is None:
        return f"Neither proved nor refuted: that {property_of(check)}."
    return f"Failed: {_breach(check)}."


def claim(check: CheckFields) -> Statement:
    if check.holds is not False:
        return Statement(headline(check))
    first, second = cells_by_row(check.counterexample)
    changes = list(rows.changes(first, second, check.setting))
    before, after = _predictions(check)
    gives = "the model predicts" if check.kind == "ignores" else f"{_score(check)} is"
    return Statement(
        f"{headline(check)} For one row, {gives} {before} with "
        f"{joined(f'{c.name} = {c.before}' for c in changes)}, but {after} with "
        f"{joined(f'{c.name} = {c.after}' for c in changes)}."
    )


def details(check: CheckFields) -> list[str]:
    setting, lines = check.setting, [check.cause] if check.cause else []
    if check.holds is False:
        first, second = cells_by_row(check.counterexample)
        same = rows.cell_texts({n: x for n, x in first.items() if x == second[n]}, setting)
        cells = [f"{named(name, setting.titles)} = {text}" for name, text in same.items()]
        lines += [f"That row has {few(cells, _CELLS_SHOWN)}."] if cells else []
    elif check.holds:
        lines += scope(check)
    if setting.bands is not None:
        lines.append(cut_offs(setting.bands, setting.titles))
    return [*map(printable, (*lines, *check.notes))]


def _score(check: CheckFields) -> str:
    if check.of is None:
        return "the score"
    return f"the probability of {labelled(check.of, check.setting.titles)}"


def _predictions(check: CheckFields) -> list[str]:
    """Scores get as many digits as tell them apart."""
    if check.kind == "ignores":
        return [labelled(label, check.setting.titles) for label in check.predictions]
    pairs = ([number(score, digits) for score in check.predictions] for digits in count(3))
    return next(pair for pair in pairs if pair[0] != pair[1] or len(set(check.predictions)) < 2)
