"""A question that is put to a whole block of rows at once, and answers with columns.

Rows are coded a table at a time. The few that the data's columns cannot hold, such as one with a
new category, are located alone, as a single call would: so no row's answer depends on another row.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from suffice.batch.job import Job, failure_of
from suffice.batch.layout import Record
from suffice.batch.workers import stream_answers
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.context.rows import locate, plain_rows
from suffice.errors import InputError
from suffice.results.failure import Failure
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline, check_enclosing
from suffice.runtime.threads import blocks

Columns: TypeAlias = dict[str, NDArray[Any]]
"""An empty cell is NaN, and a column that is empty throughout may be left out."""

_ROWS, _SLOW_ROWS = 1024, 16
"""In a block. The size does not follow the clock or the workers, since the last bits of a model's
own score may vary with the rows that it is given together."""
_MOST_CONTEXTS = 4
"""Each new category brings a context with tables of its own, so only a few are held at once."""


class Block(NamedTuple):
    rows: Floats
    """Coded. Those in `others` only hold their place."""
    others: dict[int, Any]
    """By position, a row as it was given, or the error that says why it cannot be read."""

    def cut(self, size: int) -> Iterator[Block]:
        others: dict[int, dict[int, Any]] = {}
        for position, row in self.others.items():
            others.setdefault(position // size, {})[position % size] = row
        for number, part in enumerate(blocks(len(self.rows), size)):
            yield Block(self.rows[part], others.get(number, {}))


class Table(NamedTuple):
    length: int
    columns: Columns

    @classmethod
    def of(cls, length: int, parts: Sequence[tuple[Any, Columns]]) -> Table:
        """From columns for some of its rows, each after their positions."""
        if len(parts) == 1:
            return cls(length, parts[0][1])
        columns: Columns = {}
        for positions, part in parts:
            for name, cells in part.items():
                if name not in columns:
                    columns[name] = np.full(length, np.nan, dtype=cells.dtype)
                columns[name][positions] = cells
        return cls(length, columns)

    def records(self) -> Iterator[Record]:
        for cells in zip(*(column.tolist() for column in self.columns.values()), strict=True):
            pairs = zip(self.columns, cells, strict=True)
            yield {name: cell for name, cell in pairs if cell == cell}


@dataclass(frozen=True)
class BlockJob(Job):
    """Its `finish` is a `Batching.at_once`."""

    def blocks_of_table(self, rows: Any) -> Iterator[Block]:
        if is_records(rows):  # To make a table of a few rows takes longer than to locate each.
            block = Block(np.empty((len(rows), 0)), dict(enumerate(rows)))
        else:
            block = Block(*plain_rows(self._context, rows))
        return block.cut(self.block_size)

    def blocks_of_file(self, rows: Iterable[dict[str, Any] | InputError]) -> Iterator[Block]:
        schema, waiting = self._context.schema, iter(rows)
        levels = {column.name: object for column in schema.columns if column.kind == "category"}
        while given := list(islice(waiting, self.block_size)):
            faults = {at: row for at, row in enumerate(given) if isinstance(row, InputError)}
            filled = [self._first_row if isinstance(row, InputError) else row for row in given]
            cells = {
                n: pd.Series([r[n] for r in filled], dtype=levels.get(n)) for n in schema.names
            }
            coded, others = plain_rows(self._context, pd.DataFrame(cells), as_stored=False)
            yield Block(coded, {at: given[at] for at in others} | faults)

    @property
    def block_size(self) -> int:
        context = self._context
        return _SLOW_ROWS if context.form.opaque or not context.fitted.interventional else _ROWS

    def answer(self, position: int, row: Block) -> Table:
        plain = [at for at in range(len(row.rows)) if at not in row.others]
        parts = self._answered(self._context, plain, row.rows[plain]) if plain else []
        located: dict[Context, dict[int, Floats]] = {}
        last = next(reversed(row.others), None)
        for at, given in row.others.items():
            try:
                if isinstance(given, InputError):
                    raise given
                check_enclosing()
                context, coded, _ = locate(self._context, given)
                located.setdefault(context, {})[at] = coded
            except Exception as error:
                parts.append(([at], _failed(failure_of(at, error))))
            if len(located) > _MOST_CONTEXTS or at == last:
                for context, rows in located.items():
                    parts += self._answered(context, list(rows), np.array(list(rows.values())))
                located.clear()
        return Table.of(len(row.rows), parts)

    def _answered(self, context: Context, positions: list[int], rows: Floats) -> list[Any]:
        """If rows fail together, or overrun the time limit of one, each is tried alone."""
        deadline = Deadline(self.sample_query.deadline.seconds)
        query: Query[Any] = replace(self.sample_query, context=context, deadline=deadline)
        try:
            return [(positions, self.finish(query, rows))]
        except Exception as error:
            if len(rows) == 1:
                return [(positions, _failed(failure_of(positions[0], error)))]
        alone = zip(positions, rows, strict=True)
        return [self._answered(context, [at], row[None])[0] for at, row in alone]

    @cached_property
    def _context(self) -> Context:
        """With `within`, a function that might give labels is asked for its numbers."""
        context = self.context
        by_numbers = self.options.get("within") is not None and not context.regressor
        return (by_numbers and context.as_regressor) or context

    @cached_property
    def _first_row(self) -> dict[str, Any]:
        return self._context.row_at(0)


def is_records(rows: Any) -> bool:
    """Whether a table is given as a list of dicts."""
    return isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows)


def stream_tables(
    job: BlockJob, given: Iterable[Block], n_jobs: int, client: Any
) -> Generator[Table, None, None]:
    """The table of each block. If one kills its worker, its rows are tried one by one."""
    sent: deque[Block] = deque()

    def noted(block: Block) -> Block:
        sent.append(block)
        return block

    with closing(stream_answers(job, map(noted, given), n_jobs, client)) as stream:
        for table in stream:
            block = sent.popleft()
            if not isinstance(table, Failure):
                yield table
            elif len(block.rows) == 1:
                yield Table(1, _failed(table))
            else:
                yield from stream_tables(job, block.cut(1), n_jobs, client)


def _failed(failure: Failure) -> Columns:
    cells = {"error": type(failure.error).__name__, "message": failure.message}
    return {name: np.array([text], dtype=object) for name, text in cells.items()}
