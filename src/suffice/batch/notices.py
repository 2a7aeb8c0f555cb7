"""The notices of many rows, as a table."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

import pandas as pd

from suffice.batch.flat import FlatLayout
from suffice.batch.job import Job
from suffice.batch.stream import answers_for
from suffice.engines.workspace import Workspace
from suffice.errors import unknown
from suffice.results.failure import Failure
from suffice.results.option_checks import at_least_one, names_of
from suffice.schema.containers import check_distinct, open_table


def notices(
    context: Workspace, rows: Any, carry: Iterable[Any], n_jobs: int, options: Mapping[str, Any]
) -> pd.DataFrame:
    frame, size = (
        open_table(rows, "table of rows", repeats=True)[0],
        at_least_one(options["size"], "size"),
    )
    layout = FlatLayout.of(context, "sufficient", size, False, names_of(carry, "carry"))
    for name in layout.carry:
        if name not in frame:
            raise unknown("column to carry", name, frame.columns)
    check_distinct((name for name in frame.columns if name in layout.carry), "The table of rows")
    with closing(
        answers_for(Job(context, "sufficient", options, layout), rows, n_jobs, None)
    ) as stream:
        records = [answer.to_dict() if isinstance(answer, Failure) else answer for answer in stream]
    table = pd.DataFrame(records, frame.index, [*layout.added, "message"], dtype=object)
    table = table.astype({"score": float, "probability": float})
    return pd.concat([frame[list(layout.carry)].rename(columns=layout.carried), table], axis=1)
