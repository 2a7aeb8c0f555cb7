"""Where the reading of a model rests on probes, only its own `predict` can be believed."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from suffice.checker.failures import UncheckedError
from suffice.checker.instance import Instance, Members
from suffice.checker.wanted import WantedRow, labels_of
from suffice.runtime.arrays import Floats
from suffice.runtime.threads import blocks
from suffice.schema.domain import Domain

_MOST_VALUES = 200_000
_ROWS_AT_ONCE = 20_000


def give_up() -> NoReturn:
    raise UncheckedError(
        "No row was found that refutes it, but a step of your own was tried at only some values. "
        "State a domain that is small enough to try in full."
    )


def by_trial(
    instance: Instance, wanted: Sequence[WantedRow], shared: Members, starts: Sequence[Floats]
) -> Floats:
    """Rows that the reading rules out: some of each region, with each probed column swept."""
    region = wanted[-1].region
    columns = region.features.columns_of(shared)
    for column in instance.probed if starts else ():
        values = swept(region, column, instance.data)
        for block in blocks(len(values), _ROWS_AT_ONCE):
            size = block.stop - block.start
            tables = [np.resize(rows, (size, rows.shape[1])) for rows in starts]
            tables[0 if column in columns else -1][:, column] = values[block]
            hits = np.ones(size, dtype=np.bool_)
            for one, rows in zip(wanted, tables, strict=True):
                rows[:, columns] = tables[0][:, columns]
                if hits.any():
                    hits[hits] = one.met(labels_of(instance, one.region, rows[hits]))
            if hits.any():
                return np.array([rows[hits.argmax()] for rows in tables])
    give_up()


def swept(region: Domain, position: int, data: Floats) -> Floats:
    """Rising values in and around the range of a column: all the whole ones, if they are few."""
    seen = data[np.isfinite(data[:, position]), position]
    if len(region.features.columns[region.features.of_column[position]]) > 1 or not len(seen):
        return np.empty(0)
    low, high = seen.min() - np.ptp(seen) / 2, seen.max() + np.ptp(seen) / 2
    even = np.linspace(low, high, _MOST_VALUES)
    values = np.unique(region.schema.columns[position].floor(np.concatenate([even, even.round()])))
    return np.asarray(values[region.box[position].has_each(values)])
