"""Batches through the command line: the gain from a second worker, and memory against rows.

Times are whole commands, start-up included. Memory is the peak, summed over all processes.
"""

import filecmp
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import xgboost

from benchmarks import common


class Run(NamedTuple):
    rows: int
    workers: int
    seconds: float
    megabytes: float
    output: Path


def resident_megabytes(process):
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            total += member.memory_info().rss
    return total / 2**20


def run(folder, table, workers, suffix):
    rows, output = folder / "rows.csv", folder / f"{len(table)}-{workers}.{suffix}"
    table.to_csv(rows, index=False)
    command = [sys.executable, "-m", "suffice", "sufficient", folder / "model.json"]
    command += [folder / "data.csv", "--rows", rows, "-o", output]
    command += ["--n-jobs", str(workers), "--n-threads", "1"]
    start, peak = time.perf_counter(), 0.0
    process = psutil.Popen(command, stderr=subprocess.PIPE, text=True)
    while process.poll() is None:
        peak = max(peak, resident_megabytes(process))
        time.sleep(0.2)
    seconds = time.perf_counter() - start
    if process.returncode:
        raise RuntimeError(process.stderr.read())
    return Run(len(table), workers, seconds, peak, output)


def measure(dataset, n_rows, suffix, folder):
    dataset = dataset.numeric()
    train, _, labels, _ = dataset.split()
    model = xgboost.XGBClassifier().fit(train, labels)
    model.save_model(folder / "model.json")
    # The same DATA in every run, so that only the rows to explain grow.
    train.to_csv(folder / "data.csv", index=False)
    table = dataset.X.head(n_rows)
    run(folder, table.head(20), 1, suffix)  # Compiles the kernels.
    tenth = table.head(len(table) // 10)
    return [run(folder, rows, workers, suffix) for rows in (tenth, table) for workers in (1, 2)]


def main():
    parser = common.options(__doc__)
    parser.add_argument("--rows", type=int, default=sys.maxsize, help="explain only this many")
    parser.add_argument("--format", default="csv", choices=["csv", "jsonl", "parquet"])
    arguments = parser.parse_args()
    arguments.sets = arguments.sets or (None if arguments.folder else ["breast_cancer"])
    for dataset in common.load(arguments, ["adult"]):
        with tempfile.TemporaryDirectory() as folder:
            runs = measure(dataset, arguments.rows, arguments.format, Path(folder))
            few_one, few_two, one, two = runs
            same = filecmp.cmp(one.output, two.output, shallow=False)
        common.print_table(
            [
                {
                    "data": dataset.name,
                    "rows": each.rows,
                    "workers": each.workers,
                    "seconds": each.seconds,
                    "rows a second": each.rows / each.seconds,
                    "peak MB": each.megabytes,
                }
                for each in runs
            ]
        )
        ratios = {
            "speed, two workers to one": one.seconds / two.seconds,
            "memory at ten times the rows, one worker": one.megabytes / few_one.megabytes,
            "the same, two workers": two.megabytes / few_two.megabytes,
            "identical files": same,
        }
        common.print_table([ratios])


if __name__ == "__main__":
    main()
