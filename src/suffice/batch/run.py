"""A run over a file of rows: what identifies it, where it runs, and the writing of its records."""

import hashlib
import json
import logging
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from suffice.batch.flat import FlatLayout
from suffice.batch.job import Job
from suffice.batch.records import Record
from suffice.batch.sinks import Sink
from suffice.batch.stream import stream_answers
from suffice.errors import InputError, summary
from suffice.files.header import ReadingOptions
from suffice.files.rows import open_rows
from suffice.readers.cutoffs import Banded
from suffice.results.failure import Failure
from suffice.results.formats.parts import FORMAT
from suffice.results.formats.values import save_value
from suffice.results.question import OPTIONS
from suffice.runtime.extras import require
from suffice.runtime.progress import Progress

CONNECTING_SECONDS = 10


class Run:
    """A checked job over the rows of a file.

    Its `digests` are of what a resumed run must share with the first: all but its workers and its
    time limit. It writes the first. An earlier release, for which the model was a black box, may
    have written the last.
    """

    def __init__(
        self, job: Job, model: Path, rows: Path, reading: ReadingOptions, layout: FlatLayout
    ) -> None:
        self._job, self._rows = job, open_rows(rows, job.context.schema, reading)
        self._carried = self._rows.copied(layout.carried)
        setting = job.context.setting
        # A black box is fingerprinted only by its predictions on DATA, which two models can share.
        parts = (
            setting.data_fingerprint,
            _question_digest(job, reading, self._rows.n_rules, layout),
            _file_digest(rows),
        )
        models = [setting.model_fingerprint] * (not job.context.form.opaque) + [_file_digest(model)]
        self.digests = ["-".join(part[:8] for part in (first, *parts)) for first in models]

    def write(self, sink: Sink, n_jobs: int, client: Any) -> None:
        """Write the records that the sink does not hold yet, a few rows at a time."""
        first, count = sink.count.rows, len(self._rows)
        if first < count:
            answers = stream_answers(self._job, self._rows, n_jobs, client, first)
            with closing(answers), Progress("Explaining rows", count - first) as progress:
                carried = islice(self._carried, first, None)
                for position, answer in enumerate(answers, start=first):
                    content = self._failed(answer) if isinstance(answer, Failure) else answer
                    own = {"format": FORMAT, "row": position, "run": self.digests[0], **content}
                    sink.write(self._with_cells(own, next(carried)))
                    progress.advance()

    def _failed(self, failure: Failure) -> Record:
        record = failure.to_dict()
        if isinstance(self._job.finish, FlatLayout) and "counterexample" in record:
            record["counterfactual"] = json.dumps(record["counterexample"][0], ensure_ascii=False)
        return record

    def _with_cells(self, record: Record, cells: Record) -> Record:
        """A saved answer holds the carried cells under one key, where they can hide no other."""
        if not cells or isinstance(self._job.finish, FlatLayout):
            return record | cells
        return record | {"carried": cells}


def _question_digest(job: Job, reading: ReadingOptions, n_rules: int, layout: FlatLayout) -> str:
    setting = asdict(job.context.setting)
    question = {
        **job.options,
        **{name: setting[name] for name in ("distribution", "domain", "groups", "random_state")},
        "exclude": sorted(job.options["exclude"]),
        "kind": job.kind,
        "evidence": layout.evidence,
        "decimal": reading.decimal,
        "time_limit": None,
    }
    # These count only where they apply, so that files written without them can be resumed.
    later: dict[str, Any] = {
        "header": reading.header,
        "encoding": reading.encoding,
        "rules": n_rules or None,
        "carry": list(layout.carry) or None,
        **{name: setting[name] or None for name in ("constraints", "derived", "titles")},
    }
    if titles := later["titles"]:  # Its other fields follow from these.
        later["titles"] = {name: titles[name] for name in ("features", "classes")}
    if isinstance(model := job.context.model, Banded):
        later["bands"] = [list(model.cuts), list(model.labels), model.of]
    question |= {name: value for name, value in later.items() if value is not None}
    for name, declared in OPTIONS.items():
        if declared.metadata["added"] and question.get(name) == declared.default:
            question.pop(name, None)
    return hashlib.sha256(json.dumps(save_value(question), sort_keys=True).encode()).hexdigest()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def connected(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    distributed = require("distributed", "dask", "Running on a cluster")
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # It logs whole tracebacks.
    try:
        client: AbstractContextManager[Any] = distributed.Client(
            address, timeout=CONNECTING_SECONDS, set_as_default=False
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address!r} ({summary(error)}). Check that it "
            "is running, and give its address as tcp://HOST:PORT."
        ) from error
    return client
