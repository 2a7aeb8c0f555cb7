"""The batches that Python asks for: a list of answers, or a table of notices."""

from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd

from suffice.batch.blocks import BlockJob, Columns, Table, is_records, stream_tables
from suffice.batch.job import Job, paired
from suffice.batch.layout import Layout, Record
from suffice.batch.workers import stream_answers
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.context.rows import single_rows
from suffice.errors import InputError, message_of, unknown
from suffice.questions import SPECS
from suffice.questions.reasons.spec import SUFFICIENT
from suffice.questions.spec import NOTES, Batching, Column, resolved
from suffice.results.failure import Failure
from suffice.results.formats.values import save_value
from suffice.results.option_checks import among, at_least_one, names_of
from suffice.runtime.progress import Progress
from suffice.schema.containers import check_distinct, open_table


def explain_rows(
    context: Context,
    rows: Any,
    kind: str,
    n_jobs: int,
    errors: str,
    client: Any,
    evidence: bool,
    options: Mapping[str, Any],
) -> list[Any]:
    among("raise", "record")(errors, "value of errors")
    spec = SPECS[among(*(name for name, spec in SPECS.items() if spec.batch))(kind, "kind")]
    batching: Batching = resolved(spec.batch)
    if (name := batching.paired) and name in options and _is_several(options[name]):
        rows = list(paired(_singles(context, rows), name, _singles(context, options[name])))
        options = {**options, name: context.row_at(context.occurring[0])}
    job = Job(context, spec, options, lambda answer, _: batching.sent(answer, evidence))

    def ask_again(row: Mapping[str, Any]) -> Query[Any]:
        return job.query(context.schema.spelled(row))

    answers = []
    with closing(_answers(job, rows, n_jobs, client)) as stream:
        for answer in stream:
            if not isinstance(answer, Failure):
                answer = batching.received(answer, ask_again)
            elif errors == "raise":
                answer.error.args = (f"Row {answer.row}: " + message_of(answer.error),)
                raise answer.error
            answers.append(answer)
    return answers


def notices(
    context: Context,
    rows: Any,
    carry: Iterable[Any],
    n_jobs: int,
    options: Mapping[str, Any],
) -> pd.DataFrame:
    carry = list(dict.fromkeys(names_of(carry, "carry")))
    is_open = isinstance(rows, pd.DataFrame) and not carry  # Naming many columns takes a while.
    table = pd.DataFrame(rows) if is_records(rows) else rows
    frame = rows if is_open else open_table(table, "table of rows", repeats=True)[0]
    check_distinct((name for name in frame.columns.tolist() if name in carry), "The table of rows")
    layout = _layout(context, options, carry, frame.columns)
    table = _as_frame(*_found(context, options, layout, rows, len(frame), n_jobs), frame.index)
    return (
        pd.concat([frame[carry].rename(columns=layout.carried), table], axis=1) if carry else table
    )


def notice_records(
    context: Context,
    rows: list[dict[str, Any]],
    carry: Sequence[str],
    options: Mapping[str, Any],
) -> list[Record]:
    """As `notices`, in plain JSON, for which no frame need be made."""
    layout = _layout(context, options, carry, {name for row in rows for name in row})
    own, found = _found(context, options, layout, rows, len(rows), 1)
    carried = {new: [row.get(name) for row in rows] for name, new in layout.carried.items()}
    columns = carried | {column.name: found.get(column.name, [None] * len(rows)) for column in own}
    lines = zip(*map(save_value, columns.values()), strict=True)
    return [dict(zip(columns, cells, strict=True)) for cells in lines]


def _layout(
    context: Context,
    options: Mapping[str, Any],
    carry: Sequence[str],
    held: Collection[Any],
) -> Layout:
    at_least_one(options["size"], "size")
    for name in carry:
        if name not in held:
            raise unknown("column to carry", name, held)
    return Layout(2, SUFFICIENT.batching(context, options, False), carry)


def _found(
    context: Context,
    options: Mapping[str, Any],
    layout: Layout,
    rows: Any,
    count: int,
    n_jobs: int,
) -> tuple[list[Column], Columns]:
    """The columns of a table of notices, and the cells of those that are not empty."""
    if (at_once := layout.batching.at_once) is None:
        found = _row_by_row(Job(context, SUFFICIENT, options, layout.cells), rows, n_jobs)
    else:
        found = _by_blocks(BlockJob(context, SUFFICIENT, options, at_once), rows, count, n_jobs)
    return [column for column in layout.batching.columns if column is not NOTES], found


def _as_frame(columns: Sequence[Column], found: Columns, index: pd.Index) -> pd.DataFrame:
    """In two blocks, since pandas takes as long over each Series as a small model over a row."""
    parts, order = [], []
    for dtype in (float, object):
        places = [at for at, c in enumerate(columns) if (c.type == "number") == (dtype is float)]
        cells = np.empty((len(places), len(index)), dtype)
        for line, at in zip(cells, places, strict=True):
            line[:] = found.get(columns[at].name, np.nan)
        parts.append(pd.DataFrame(cells.T, dtype=dtype, copy=False))
        order += places
    table = pd.concat(parts, axis=1, ignore_index=True).take(np.argsort(order), axis=1)
    table.index, table.columns = index, pd.Index([column.name for column in columns])
    return table


def _by_blocks(job: BlockJob, rows: Any, count: int, n_jobs: int) -> Columns:
    job.check(n_jobs, on_cluster=False)
    stream = stream_tables(job, job.blocks_of_table(rows), n_jobs, None)
    parts, start = [], 0
    with closing(stream), Progress("Explaining rows", count) as progress:
        for table in stream:
            parts.append((slice(start, start + table.length), table.columns))
            start += table.length
            progress.advance(table.length)
    return Table.of(count, parts).columns


def _row_by_row(job: Job, rows: Any, n_jobs: int) -> Columns:
    with closing(_answers(job, rows, n_jobs)) as stream:
        records = [answer.to_dict() if isinstance(answer, Failure) else answer for answer in stream]
    return {str(name): x.to_numpy() for name, x in pd.DataFrame(records, dtype=object).items()}


def _is_several(rows: Any) -> bool:
    return not isinstance(rows, (Mapping, pd.Series))


def _singles(context: Context, rows: Any) -> Sequence[Any]:
    if not _is_several(rows):
        raise InputError("batch takes a table or a list of rows. Put a single row in a list.")
    return rows if isinstance(rows, (list, tuple)) else single_rows(context, rows)


def _answers(job: Job, rows: Any, n_jobs: int, client: Any = None) -> Generator[Any, None, None]:
    """For a table or a list of rows, with a progress bar."""
    singles = _singles(job.context, rows)
    job.check(n_jobs, on_cluster=client is not None)
    stream = stream_answers(job, singles, n_jobs, client)
    with closing(stream), Progress("Explaining rows", len(singles)) as progress:
        for answer in stream:
            yield answer
            progress.advance()
