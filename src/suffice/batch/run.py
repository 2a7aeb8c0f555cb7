"""A run over a file of rows: what identifies it, where it runs, and the writing of its records."""

import hashlib
import json
import logging
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

from suffice.batch.blocks import BlockJob, Table, stream_tables
from suffice.batch.job import Job, paired
from suffice.batch.layout import Layout, Record
from suffice.batch.sinks import Contents, RecordCount, is_in_format_1, lacks_key, open_sink
from suffice.batch.workers import stream_answers
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, summary, warn
from suffice.files.header import ReadingOptions
from suffice.files.paths import quoted
from suffice.files.rows import open_rows
from suffice.files.stated_models import member_files
from suffice.questions.spec import Spec
from suffice.readers.cutoffs import Banded
from suffice.results.failure import Failure
from suffice.results.formats.values import save_value
from suffice.runtime.extras import require
from suffice.runtime.progress import Progress

CONNECTING_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class Run:
    context: Workspace
    spec: Spec[Any]
    options: Mapping[str, Any]
    model: Path
    rows: Path
    reading: ReadingOptions
    output: Path | None
    file_format: str
    """One of "jsonl", "csv" and "parquet"."""
    evidence: bool
    carry: Sequence[str]
    resume: bool

    def write(self, n_jobs: int, scheduler: str | None) -> tuple[RecordCount, int]:
        """Write the records that the file lacks. Count all, and those of an earlier run."""
        job = self._job
        job.check(n_jobs, on_cluster=scheduler is not None)
        rows = open_rows(self.rows, self.context.schema, self.reading)
        asked: Iterable[Any] = rows
        for name, path in self._partners.items():
            asked = paired(rows, name, open_rows(path, self.context.schema, self.reading))
        carried = rows.copied(self._layout.carried)
        contents = Contents(self._layout, self._digests(rows.n_rules), self._labels)
        with (
            _connected(scheduler) as client,
            open_sink(self.file_format, self.output, contents, self.resume) as sink,
        ):
            first, count = sink.count.rows, len(rows)
            if first < count:
                answers = _answers(job, asked, n_jobs, client, first)
                carried = islice(carried, first, None)
                with closing(answers), Progress("Explaining rows", count - first) as progress:
                    for position, answer in enumerate(answers, start=first):
                        sink.write(self._record(position, contents.runs[0], answer, next(carried)))
                        progress.advance()
        return sink.count, first

    @property
    def _job(self) -> Job:
        stand_ins = {
            name: self.context.row_at(self.context.occurring[0]) for name in self._partners
        }
        asked, layout = (self.context, self._spec, {**self.options, **stand_ins}), self._layout
        if layout.format == 2 and layout.batching.at_once is not None:
            return BlockJob(*asked, layout.batching.at_once)
        return Job(*asked, layout.cells if self._is_flat else _saved)

    @cached_property
    def _spec(self) -> Spec[Any]:
        """With the solver that began the file."""
        layout = self._layout
        if layout.batching.earlier is None or not self.resume or self.output is None:
            return self.spec
        key, solver = layout.batching.earlier
        if not (layout.format == 1 if self._is_flat else lacks_key(self.output, key)):
            return self.spec
        warn(
            f"An earlier release began {quoted(self.output)}, so all its rows are answered in that "
            f"release's way, without {key}. For today's answers, leave out --resume."
        )
        return replace(self.spec, solver=solver)

    @property
    def _partners(self) -> dict[str, Path]:
        """The file of the second rows, if the question takes one for each row."""
        name = self._layout.batching.paired
        given = self.options.get(name or "")
        return {name: given} if name and isinstance(given, Path) else {}

    @property
    def _is_flat(self) -> bool:
        return self.file_format != "jsonl"

    @cached_property
    def _layout(self) -> Layout:
        batching = self.spec.batching(self.context, self.options, self.evidence)
        number = 2 if self._is_flat and batching.columns else 1
        if number == 2 and self.resume and self.output is not None:
            number = 1 if is_in_format_1(self.file_format, self.output) else 2
        return Layout(number, batching, tuple(dict.fromkeys(self.carry)))

    @property
    def _labels(self) -> Sequence[Any]:
        if self.options.get("within") is not None:
            return [0.0]  # Predictions are then numbers.
        return self.context.classes.labels if self.context.classes.declared else []

    def _record(self, position: int, run: str, answer: Any, carried: Record) -> Record:
        number = self._layout.format
        if isinstance(answer, Failure):
            answer = self._layout.failed(answer) if self._is_flat else answer.to_dict()
        record = {"format": number, "row": position, "run": run, **answer}
        if self._is_flat:
            return record | carried | {"format": number}
        # A saved answer holds the carried cells under one key, where they can hide no other.
        return record | {"carried": carried} if carried else record

    def _digests(self, n_rules: int) -> list[str]:
        """Of what a resumed run must share with the first: all but its workers and time limit.

        The run writes the first. An earlier release, for which the model was a black box, may have
        written the last.
        """
        setting = self.context.setting
        parts = setting.data_fingerprint, self._question_digest(n_rules), _file_digest(self.rows)
        # A black box is fingerprinted only by its predictions on DATA, which two models can share.
        read = [setting.model_fingerprint] if self.context.engine.proves else []
        models = [*read, _model_digest(self.model)]
        return ["-".join(part[:8] for part in (model, *parts)) for model in models]

    def _question_digest(self, n_rules: int) -> str:
        setting, declared = asdict(self.context.setting), self.spec.declared
        question = {
            name: sorted(value) if name == "exclude" else value
            for name, value in self.options.items()
            if name != "time_limit"
            and not (declared[name].added and value == declared[name].default)
        }
        question |= {name: _file_digest(path) for name, path in self._partners.items()}
        question |= {n: setting[n] for n in ("distribution", "domain", "groups", "random_state")}
        question |= {
            "kind": self.spec.name,
            "evidence": self.evidence,
            "decimal": self.reading.decimal,
            "time_limit": None,
        }
        # These count only where they apply, so that files written without them can be resumed.
        later: dict[str, Any] = {
            "header": self.reading.header,
            "encoding": self.reading.encoding,
            "rules": n_rules or None,
            "carry": list(self._layout.carry) or None,
            **{name: setting[name] or None for name in ("constraints", "derived", "titles")},
        }
        if titles := later["titles"]:  # Its other fields follow from these.
            later["titles"] = {name: titles[name] for name in ("features", "classes")}
        if isinstance(model := self.context.model, Banded):
            later["bands"] = [list(model.cuts), list(model.labels), model.of]
        question |= {name: value for name, value in later.items() if value is not None}
        return hashlib.sha256(json.dumps(save_value(question), sort_keys=True).encode()).hexdigest()


def _answers(
    job: Job, rows: Iterable[Any], n_jobs: int, client: Any, first: int
) -> Generator[Any, None, None]:
    """For each row from position `first` on. A block that was cut short is done again whole."""
    if not isinstance(job, BlockJob):
        yield from stream_answers(job, rows, n_jobs, client, first)
        return
    done = first % job.block_size
    blocks = job.blocks_of_file(islice(rows, first - done, None))
    with closing(stream_tables(job, blocks, n_jobs, client)) as tables:
        yield from islice(chain.from_iterable(map(Table.records, tables)), done, None)


def _saved(answer: Any, query: object) -> Any:
    return answer.to_dict()


def _model_digest(path: Path) -> str:
    """Of its file, or of all those in its folder or that its settings name."""
    files = (x for each in (path, *member_files(path)) for x in (each, *sorted(each.rglob("*"))))
    first, *others = (_file_digest(file) for file in files if file.is_file())
    return hashlib.sha256(" ".join([first, *others]).encode()).hexdigest() if others else first


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _connected(address: str | None) -> AbstractContextManager[Any]:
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
