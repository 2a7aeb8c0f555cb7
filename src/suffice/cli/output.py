"""Writes results to standard output or, all at once, to a file."""

import json
import os
from pathlib import Path
from typing import Any

from suffice.cli.options import OutputFlags
from suffice.errors import InputError
from suffice.files.paths import quoted
from suffice.runtime.files import is_stream, write_text
from suffice.runtime.stdout import results


def check_destination(output: Path | None, *sources: Path | None) -> None:
    """Refuse, before the work, a file that cannot be written or that the command reads."""
    if output is None or is_stream(output):
        return
    folder = output.resolve().parent
    if output.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(
            f"Cannot write {quoted(output)}. Name a file in a folder that exists and is writable."
        )
    for source in sources:
        if source is not None and source.exists() and output.exists() and output.samefile(source):
            raise InputError(f"-o would overwrite the input {quoted(source)}. Name another file.")


def emit(text: str, output: Path | None = None) -> None:
    if output is None:
        print(text, file=results(), flush=True)
    elif is_stream(output):
        output.write_text(f"{text}\n", encoding="utf-8")
    else:
        write_text(output, f"{text}\n")


def emit_answer(answer: Any, to: OutputFlags) -> None:
    """An answer in words or, if asked for or if the file is named so, as JSON."""
    if to.json or _named(to.output, ".json"):
        answer = json.dumps(answer.to_dict(), indent=2, allow_nan=False)
    emit(str(answer), to.output)


def emit_comparison(study: Any, to: OutputFlags, *, as_csv: bool) -> None:
    """As any answer or, if asked for or if the file is named so, as CSV."""
    if as_csv or wants_csv(to):
        emit_table(study.counts.join(study.distances.add_prefix("distance_to_")), "weights", to)
    else:
        emit_answer(study, to)


def wants_csv(to: OutputFlags) -> bool:
    return _named(to.output, ".csv") and not to.json


def emit_table(table: Any, index: str, to: OutputFlags) -> None:
    """As CSV. `index` is the name of its first column."""
    from suffice.files.csv_lines import csv_line

    cells = table.astype(object).where(table.notna(), None).itertuples(name=None)
    emit("\n".join(map(csv_line, [[index, *table.columns], *cells])), to.output)


def _named(output: Path | None, suffix: str) -> bool:
    return output is not None and output.suffix.lower() == suffix
