"""Free text cannot be proved. A note passes only if it has a code, is the sentence of that code,
and the code is true of the answer.
"""

import re
from collections.abc import Callable, Collection, Iterable

import numpy as np

from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.instance import of_features
from suffice.checker.probabilities.experiments import experiment_on
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.models.splits import LEAF
from suffice.questions.reasons.answer import Reason
from suffice.readers.nesting import NEWEST_TESTED
from suffice.results.notes import Note, coded, note

DECLARED = note("columnwise")
"""The note that earlier releases wrote in place of `Setting.tested`."""
_MIX_DRAWS, _MIX_TOLERANCE = 16_384, 0.06
"""Seven standard errors of this sample and the quoted one together, on the arcsine scale."""


def check_notes(reason: Reason, query: Query[Context]) -> str:
    own = [each for each in _faithful(reason.notes) if each.code in _IS_TRUE]
    for each in own:
        if not _IS_TRUE[str(each.code)](each, reason, query):
            raise RefutedError(f"This is not true of the reason: {each!r}")
    check_model_notes(reason.notes, query, own)
    return "Each is one that suffice writes for such a reason."


def check_model_notes(
    notes: Iterable[str], query: Query[Context], confirmed: Collection[str] = ()
) -> str:
    """Those that any answer may carry, beside those that the caller has `confirmed`."""
    true = {*confirmed, *query.context.notes, *[DECLARED] * bool(query.context.form.tried)}
    others = [each for each in _faithful(notes) if each not in true]
    for each in others:
        if each.code == DECLARED.code or (_is_on_version(each) and not _is_newer(each)):
            raise RefutedError(f"This is not true of the model: {each!r}")
    if unknown := [each for each in others if not _is_on_version(each)]:
        raise UncheckedError(f"This is not a note that suffice writes: {unknown[0]!r}")
    return "Each is one that suffice writes for this model."


def _faithful(sentences: Iterable[str]) -> list[Note]:
    notes = list(map(coded, sentences))
    for each in notes:
        if each.is_known and not each.is_faithful:
            raise RefutedError(f"This is not the sentence of its code, {each.code}: {each!r}")
    return notes


def _is_on_version(each: Note) -> bool:
    libraries = [name for name, _ in NEWEST_TESTED.values()]
    return each.code == "newer_library" and each.arguments["library"] in libraries


def _is_newer(each: Note) -> bool:
    """The note tells of the day when it was written, so today's versions do not matter."""
    version, tested = (re.findall(r"\d+", each.arguments[n])[:2] for n in ("version", "tested"))
    return list(map(int, version)) > list(map(int, tested))


def _is_path(_: Note, reason: Reason, query: Query[Context]) -> bool:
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


def _is_lone_share(each: Note, reason: Reason, query: Query[Context]) -> bool:
    if (each.code == "lone_rows") != (query.row is None):
        return False
    features = query.context.features
    members = features.indices(reason.features)
    kept = members if reason.kind == "sufficient" else features.all - members
    share = experiment_on(of_features(query), query.context.fitted).lone_share(kept)
    return share is not None and f"{share:.0%}" == each.arguments.get("share", "100%")


def _is_class_mix(each: Note, reason: Reason, query: Query[Context]) -> bool:
    if reason.question.is_exact or reason.question.loss != "flip":
        return False
    instance, quoted = of_features(query), float(each.arguments["drawn"][:-1]) / 100
    own = instance.predict(instance.data)
    drawn = instance.predict(query.context.fitted.draw(_MIX_DRAWS, np.random.default_rng(1)))
    return quoted <= 1 and any(
        f"{np.mean(own == label):.1%}" == each.arguments["share"]
        and np.ptp(np.arcsin(np.sqrt([quoted, np.mean(drawn == label)]))) <= _MIX_TOLERANCE
        for label in np.union1d(own, drawn)
    )


_IS_TRUE: dict[str, Callable[[Note, Reason, Query[Context]], bool]] = {
    "tree_path": _is_path,
    "evidence_left": lambda _, reason, query: (
        reason.conditions is None and reason.counterfactual is None
    ),
    "smaller_may_exist": lambda _, reason, query: reason.minimality != "minimum",
    "better_may_exist": lambda _, reason, query: (
        reason.question.size is not None and not reason.optimal
    ),
    "beyond_sampling": lambda _, reason, query: bool(
        reason.question.delta is not None and reason.undecided
    ),
    "class_mix": _is_class_mix,
    "lone_row": _is_lone_share,
    "lone_rows": _is_lone_share,
}
"""By code, for the notes that only a reason carries."""
