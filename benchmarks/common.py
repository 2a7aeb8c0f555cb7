"""What the benchmarks share: data, options, timing and tables."""

import argparse
import inspect
import json
import os
import pickle
import runpy
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import platformdirs
from sklearn import datasets
from sklearn.model_selection import train_test_split

PACKAGED = {"breast_cancer": datasets.load_breast_cancer, "digits": datasets.load_digits}


class Dataset(NamedTuple):
    name: str
    X: pd.DataFrame
    y: pd.Series
    """Classes numbered from 0."""

    def numeric(self):
        """With categories as their codes and no missing values, which every peer accepts."""
        codes = {
            name: self.X[name].astype("category").cat.codes
            for name in self.X.select_dtypes(exclude="number")
        }
        X = self.X.assign(**codes)
        return self._replace(X=X.fillna(X.median()).astype(float))

    def split(self):
        """X_train, X_test, y_train, y_test, shuffled and split 70/30."""
        return train_test_split(self.X, self.y, test_size=0.3, random_state=0)


def options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        help="CSV files with the label last (default: data that ships with scikit-learn)",
    )
    parser.add_argument("--sets", nargs="+", help="the names of the files to use")
    return parser


def load(arguments, names=None):
    """The datasets asked for; else those of `names` that the folder has; else all in it."""
    if arguments.folder is None:
        for name in arguments.sets or PACKAGED:
            yield Dataset(name, *PACKAGED[name](return_X_y=True, as_frame=True))
        return
    present = sorted(path.stem for path in arguments.folder.glob("*.csv"))
    for name in arguments.sets or [name for name in names or () if name in present] or present:
        if name not in present:  # It may be one of `production_models`.
            continue
        table = pd.read_csv(arguments.folder / f"{name}.csv", keep_default_na=False, na_values="")
        yield Dataset(name, table.iloc[:, :-1], table.iloc[:, -1].astype("category").cat.codes)


def production_models(arguments, names=None):
    """(name, model, data) from production_models.py, if that file lies beside the data's folder.

    Each of its functions without arguments fits a model and gives it with its data. Fitting is
    slow, so the results are kept in the user's cache folder.
    """
    path = arguments.folder and arguments.folder.resolve().with_name("production_models.py")
    if not path or not path.exists():
        return
    cache = platformdirs.user_cache_path("suffice-benchmarks", ensure_exists=True)
    for name, fit in runpy.run_path(path).items():
        offered = inspect.isfunction(fit) and not inspect.signature(fit).parameters
        if offered and name in (arguments.sets or names or [name]):
            kept = cache / f"{name}.pickle"
            if not kept.exists() or kept.stat().st_mtime < path.stat().st_mtime:
                kept.write_bytes(pickle.dumps(fit()))
            yield name, *pickle.loads(kept.read_bytes())


def timed(work, repeats=1):
    """The median seconds of `work()`, and its last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def run_peer(script, *job):
    """What a script of `peers/` makes of the job, in the environment that `make peers` builds."""
    here = Path(__file__).parent
    python = os.environ.get("PEER_PYTHON", here.parent / ".venv-peers/bin/python")
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "job.pickle"), Path(folder, "results.json")
        source.write_bytes(pickle.dumps(job))
        command = [python, here / "peers" / script, source, target]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=folder)
        return json.loads(target.read_text())


def print_table(rows):
    """A list of dicts as a Markdown table."""
    lines = [list(rows[0]), ["---"] * len(rows[0])]
    lines += [[_cell(value) for value in row.values()] for row in rows]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) and not isinstance(value, bool) else str(value)
