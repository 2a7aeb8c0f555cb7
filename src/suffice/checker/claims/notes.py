"""Free text cannot be proved. A note passes only if suffice writes it, and it fits the reason."""

import re
from collections.abc import Callable, Iterable

from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.instance import of_features
from suffice.checker.probabilities.experiments import experiment_on
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.models.splits import LEAF
from suffice.questions.reasons.answer import Reason
from suffice.readers.nesting import NEWEST_TESTED

DECLARED = (
    "This rests on a step marked columnwise, whose shape was tested at many values, not proved."
)
"""The note that earlier releases wrote in place of `Setting.tested`."""

_Fits = Callable[[re.Match[str], Reason, Query[Context]], bool]


def check_notes(reason: Reason, query: Query[Context]) -> str:
    others = []
    for note in reason.notes:
        matches = [(m, fits) for text, fits in _NOTES.items() if (m := re.fullmatch(text, note))]
        if not matches:
            others.append(note)
        elif not any(fits(match, reason, query) for match, fits in matches):
            raise RefutedError(f"This is not true of the reason: {note!r}")
    check_model_notes(others, query)
    return "Each is one that suffice writes for such a reason."


def check_model_notes(notes: Iterable[str], query: Query[Context]) -> str:
    """Those that any answer may carry. One on versions tells of its day, and not of today."""
    true = (*query.context.notes, *[DECLARED] * bool(query.context.form.tried))
    others = [note for note in notes if note not in true]
    versions = {note: re.fullmatch(_NEWER, note) for note in others}
    for note, match in versions.items():
        numbers = list(map(int, match.groups())) if match else []
        if note == DECLARED or (match and numbers[:2] <= numbers[2:]):
            raise RefutedError(f"This is not true of the model: {note!r}")
    if unknown := [note for note, match in versions.items() if match is None]:
        raise UncheckedError(f"This is not a note that suffice writes: {unknown[0]!r}")
    return "Each is one that suffice writes for this model."


def _is_path(match: re.Match[str], reason: Reason, query: Query[Context]) -> bool:
    if query.row is None or reason.kind != "sufficient" or not query.context.is_single_tree:
        return False
    context, path = query.context, set()
    splits = context.single_tree("A path is one of").splits
    node, by_split = splits.roots[0], query.question.unit == "split"
    units = context.split_view(query.row).test_of_node if by_split else context.features.of_column
    while (column := splits.column[node]) != LEAF:
        path.add(units[node if by_split else column])
        left = splits.left_values(node).has(query.row[column])
        node = (splits.left if left else splits.right)[node]
    return path == query.units.indices(reason.features)


def _is_lone_share(match: re.Match[str], reason: Reason, query: Query[Context]) -> bool:
    if (match[1] is None) == (query.row is None):
        return False
    features = query.context.features
    members = features.indices(reason.features)
    kept = members if reason.kind == "sufficient" else features.all - members
    share = experiment_on(of_features(query), query.context.fitted).lone_share(kept)
    return share is not None and f"{share:.0%}" == (match[1] or "100%")


_LIBRARIES = "|".join(re.escape(name) for name, _ in NEWEST_TESTED.values())
_NEWER = (
    rf"(?:{_LIBRARIES}) (\d{{1,9}})\.(\d{{1,9}})[\w.+-]{{0,40}} is newer than "
    r"(\d{1,9})\.(\d{1,9}), the newest release that suffice was tested with\."
)
# Saved reasons keep the wording of the release that wrote them, so none is ever taken out.
_NOTES: dict[str, _Fits] = {
    r"This is the row's path through the tree\.": _is_path,
    r"Its evidence was left behind when the set was pickled; audit\(\) finds it\.": (
        lambda _, reason, query: reason.conditions is None and reason.counterfactual is None
    ),
    r"The time limit cut the search short; a smaller reason may exist\.": (
        lambda _, reason, query: reason.minimality != "minimum"
    ),
    r"The time limit cut the search short; a better set of this size may exist\.": (
        lambda _, reason, query: reason.question.size is not None and not reason.optimal
    ),
    r"No sample can show a probability this near to 1, so every feature that can matter is "
    r"kept\. Lower delta, or leave it out to ask the exact question\.": (
        lambda _, reason, query: bool(reason.question.delta is not None and reason.undecided)
    ),
    r"(?:This row is alone in its|(\d+%) of rows are alone in their) group: no other row has the "
    r"same fixed values, so nothing can disagree, whatever the model does\. Use fewer bins, more "
    r"rows or another distribution\.": _is_lone_share,
}
