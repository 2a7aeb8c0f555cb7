"""The search for two rows that differ only in some features, and get different classes.

It tries other values on the data's rows, and then on rows near the decision boundary, which needs
only predictions. If that finds nothing, the engine finds a pair or proves that there is none.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from suffice.engines.alternatives import SETTINGS_SEED, Alternatives, options_of
from suffice.engines.constraints.relations import tied_columns
from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.floats import same
from suffice.search import Subset
from suffice.search.oracle import UndecidedError

_TRYING_SHARE, _PROVING_SHARE = 0.3, 0.9
_BATCHES = (256, 4096, 32_768)
_CROSSINGS, _HALVINGS = 256, 24
_NEIGHBOURS_SEEN = 20_000
_CROSSING_SEED = 106


def find_pair(context: Workspace, free: Subset, deadline: Deadline) -> Floats | None:
    """Two such rows, or None as a proof. Raises `TimeLimitError` or `UndecidedError`."""
    free -= idle_features(context)
    if not context.engine.column_uses()[context.features.columns_of(free)].any():
        return None  # Whatever ties them to other features, the model reads the same two rows.
    if (pair := _likely_pair(context, free, deadline.share(_TRYING_SHARE))) is not None:
        return pair
    engine = context.engine
    if context.domain.enumerable and not engine.outruns_enumeration:
        engine = context.enumeration
    return engine.differing_pair(free, deadline.share(_PROVING_SHARE))


def pair_to_show(context: Workspace, free: Subset, deadline: Deadline) -> Floats | None:
    """As `find_pair`, but near a real row, and confirmed by the model's own `predict`."""
    if (pair := find_pair(context, free, deadline)) is None:
        return None
    for rows in (_made_real(context, pair, deadline.overtime), pair):
        if len(set(context.black_box.predict(rows).tolist())) == 2:
            return rows
    raise UndecidedError


def idle_features(context: Workspace) -> Subset:
    """The features that the model never reads, and that tell nothing of another's values."""
    domain, owner = context.domain, context.features.of_column
    busy = np.flatnonzero(context.engine.column_uses()).tolist()
    if not domain.is_product:
        busy += [column for column in tied_columns(domain) if column < len(owner)]
    return context.features.all - frozenset(owner[busy].tolist())


def _likely_pair(context: Workspace, members: Subset, deadline: Deadline) -> Floats | None:
    """From the data's rows, and then from rows near the boundary. It proves no absence."""
    alternatives = Alternatives(context, members)
    with suppress(TimeLimitError):
        for rows in likely_rows(context, deadline):
            if (pair := alternatives.pair(rows, deadline)) is not None:
                return pair
    return None


def _made_real(context: Workspace, pair: Floats, deadline: Deadline) -> Floats:
    """The pair with as many of its shared values as possible from the nearest real row."""
    domain, data = context.domain, context.data[:_NEIGHBOURS_SEEN]
    widths = np.where(context.ranges > 0, context.ranges, 1e-9)
    gaps = np.where(same(data, pair[0]), 0.0, np.nan_to_num(np.abs(data - pair[0]) / widths, nan=1))
    real = data[gaps.clip(max=1.0).sum(axis=1).argmin()]
    with suppress(TimeLimitError):
        for feature, columns in enumerate(map(list, domain.features.columns)):
            shared = same(pair[0, columns], pair[1, columns]).all()
            if shared and not same(real[columns], pair[0, columns]).all():
                trials = np.array(
                    [_with(pair, columns, x) for x in _towards(context, columns, pair[0], real)]
                )
                rows = trials.reshape(-1, pair.shape[1])
                fits = (domain.has_each(feature, rows) & domain.can_occur(rows)).reshape(-1, 2)
                trials = trials[fits.all(axis=1)]
                labels = context.predict_within(trials.reshape(-1, pair.shape[1]), deadline)
                pair = next(iter(trials[labels[::2] != labels[1::2]]), pair)
    return pair


def _towards(context: Workspace, columns: list[int], row: Floats, real: Floats) -> Floats:
    """The real row's value, and then other values of the data by their distance from it."""
    if len(columns) > 1 or not context.ranges[columns[0]] > 0:
        return real[None, columns]
    seen, (own, goal) = context.observed[columns[0]], (row[columns[0]], real[columns[0]])
    between = seen[np.abs(seen - goal) < abs(own - goal)]
    between = between[np.argsort(np.abs(between - goal))]
    return np.append(goal, between[:: len(between) // _CROSSINGS + 1])[:, None]


def _with(pair: Floats, columns: list[int], values: Floats) -> Floats:
    changed = pair.copy()
    changed[:, columns] = values
    return changed


def likely_rows(context: Workspace, deadline: Deadline) -> Iterator[Floats]:
    """Tables of rows whose class a small change may tip: the data's, then some at the boundary."""
    rows, done = rows_inside(context, _BATCHES[-1]), 0
    for end in _BATCHES:
        if done < len(rows):
            yield rows[done:end]
        done = end
    if len(rows):
        yield from _near_boundary(context, rows[: _BATCHES[1]], deadline)


def _near_boundary(context: Workspace, rows: Floats, deadline: Deadline) -> Iterator[Floats]:
    """Rows of different classes, crossed and then halved until they almost meet."""
    domain, rng, labels = (
        context.domain,
        context.rng(_CROSSING_SEED),
        context.predict_within(rows, deadline),
    )
    if (common := labels == labels[0]).all():
        return
    ones, others = (rng.choice(rows[side], _CROSSINGS) for side in (common, ~common))
    owner = domain.features.of_column
    numbers = np.flatnonzero((context.ranges > 0) & (np.bincount(owner)[owner] == 1)).tolist()
    for turn in range(len(owner).bit_length() + 2 + _HALVINGS):
        child = np.where((rng.random((len(ones), len(owner))) < 0.5)[:, owner], ones, others)
        for at in numbers if turn >= len(owner).bit_length() + 2 else ():
            middle = domain.schema.columns[at].floor((ones[:, at] + others[:, at]) / 2)
            child[:, at] = np.where(domain.box[at].has_each(middle), middle, child[:, at])
        child = np.where(domain.can_occur(child)[:, None], child, ones)
        stays = (context.predict_within(child, deadline) == labels[0])[:, None]
        ones, others = np.where(stays, child, ones), np.where(stays, others, child)
        if turn % 8 == 7:
            yield np.vstack([ones, others])


def rows_inside(context: Workspace, most: int) -> Floats:
    """Some rows of the data that lie in the domain or, if none does, are moved into it."""
    domain, rng = context.domain, context.rng(SETTINGS_SEED)
    rows = context.data[rng.permutation(len(context.data))[: 4 * most]]
    features = range(len(domain.features))
    outside = {f: ~domain.has_each(f, rows) for f in (features if context.stated_domain else ())}
    for feature, moved in outside.items():
        if moved.any():
            values = options_of(context, feature).values
            rows[np.flatnonzero(moved)[:, None], np.array(domain.features.columns[feature])] = (
                rng.choice(values, moved.sum())
            )
    order = np.argsort(sum(outside.values(), np.zeros(len(rows))), kind="stable")
    return rows[order[domain.can_occur(rows[order])][:most]]
