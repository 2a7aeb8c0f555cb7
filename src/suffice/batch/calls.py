"""The batches that Python asks for: a list of answers, or a table of notices."""

from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from typing import Any

import pandas as pd

from suffice.batch.job import Job
from suffice.batch.layout import FORMAT_1_COLUMNS, Layout
from suffice.batch.workers import stream_answers
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.context.rows import single_rows
from suffice.errors import InputError, message_of, unknown
from suffice.questions import SPECS
from suffice.questions.spec import Batching, Spec, resolved
from suffice.results.failure import Failure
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
    spec: Spec[Any],
    rows: Any,
    carry: Iterable[Any],
    n_jobs: int,
    options: Mapping[str, Any],
) -> pd.DataFrame:
    frame, _ = open_table(rows, "table of rows", repeats=True)
    at_least_one(options["size"], "size")
    carry = list(dict.fromkeys(names_of(carry, "carry")))
    for name in carry:
        if name not in frame:
            raise unknown("column to carry", name, frame.columns)
    check_distinct((name for name in frame.columns if name in carry), "The table of rows")
    # The table has the columns that a notice adds to a file of format 1.
    layout = Layout(1, resolved(spec.batch).fitted(context, options, False), carry)
    added = [name for name, *_ in layout.batching.format_1_columns if name not in FORMAT_1_COLUMNS]
    with closing(_answers(Job(context, spec, options, layout.cells), rows, n_jobs)) as stream:
        records = [answer.to_dict() if isinstance(answer, Failure) else answer for answer in stream]
    table = pd.DataFrame(records, frame.index, [*added, "message"], dtype=object)
    table = table.astype({"score": float, "probability": float})
    return pd.concat([frame[carry].rename(columns=layout.carried), table], axis=1)


def _answers(job: Job, rows: Any, n_jobs: int, client: Any = None) -> Generator[Any, None, None]:
    """For a table or a list of rows, with a progress bar."""
    if isinstance(rows, (Mapping, pd.Series)):
        raise InputError("batch takes a table or a list of rows. Put a single row in a list.")
    singles = rows if isinstance(rows, (list, tuple)) else single_rows(job.context, rows)
    job.check(n_jobs, on_cluster=client is not None)
    stream = stream_answers(job, singles, n_jobs, client)
    with closing(stream), Progress("Explaining rows", len(singles)) as progress:
        for answer in stream:
            yield answer
            progress.advance()
