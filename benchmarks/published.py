"""Proved minima for the XGBoost models of Ignatiev et al. (AAAI 2022), on one thread.

The baseline finds hitting sets with PySAT, over our own oracle. FOLDER holds each model as
NAME.json with its rows as NAME.csv, and the rows of their table of counts as NAME.counted.csv.
"""

import argparse
import resource
import warnings
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean, mean

import pandas as pd
from pysat.examples.hitman import Hitman
from xgboost import XGBClassifier

import suffice
from benchmarks.common import print_table, timed
from suffice.context.query import ask
from suffice.context.validation import open_context
from suffice.engines.oracles import change_oracle
from suffice.engines.workspace import Workspace
from suffice.search.oracle import Sufficient

COUNTS = {
    "zoo": {"minimal": (1, 4.1, 10), "minimum": (1, 2.0, 6)},
    "appendicitis": {"minimal": (1, 7.6, 17), "minimum": (1, 3.3, 11)},
}
"""As published: the least, the mean and the most reasons of a row."""


def opened(path):
    model = XGBClassifier()
    model.load_model(path)
    return model, rows_of(path.with_suffix(".csv"))


def rows_of(path):
    return pd.read_csv(path).to_numpy("float32")


def by_hitting_sets(context, row, cap):
    """The size of a minimum reason; None at the cap."""
    query = ask(context, row, "sufficient", time_limit=cap)
    side, deadline = Sufficient(change_oracle(query)), query.deadline
    with suppress(suffice.TimeLimitError), Hitman(htype="sorted") as hitman:
        while not (tested := side.test(kept := frozenset(hitman.get()), deadline))[0]:
            hitman.hit(sorted(side.opposite.shrink(tested[1], None, deadline).members))
            deadline.check()
        return len(kept)
    return None


def measure(path, arguments):
    model, X = opened(path)
    explainer = suffice.Explainer(model, X, n_threads=1)
    context = open_context(Workspace, model, X, "independent", None, None, 0, 1)
    explainer.sufficient(X[-1], method="minimum", time_limit=1)
    by_hitting_sets(context, X[-1], 0.05)
    ours = [
        timed(lambda row=row: explainer.sufficient(row, method="minimum"))
        for row in X[: arguments.rows]
    ]
    ratios, capped = [], 0
    for row, (seconds, reason) in zip(X[: arguments.baseline_rows], ours, strict=False):
        theirs, size = timed(lambda row=row: by_hitting_sets(context, row, arguments.cap))
        assert size is None or reason.lower_bound <= size <= len(reason.features)
        ratios.append(min(theirs, arguments.cap) / seconds)
        capped += size is None
    return {
        "model": path.stem,
        "features": X.shape[1],
        "rows": len(ours),
        "proved": sum(reason.minimality == "minimum" for _, reason in ours),
        "mean, ms": 1000 * mean(seconds for seconds, _ in ours),
        "slowest, ms": 1000 * max(seconds for seconds, _ in ours),
        "PySAT / ours": geometric_mean(ratios),
        "PySAT capped": capped,
    }


def counts(path):
    model, X = opened(path)
    explainer, rows = suffice.Explainer(model, X), rows_of(path.with_suffix(".counted.csv"))
    found = {
        "minimal": [explainer.count(row) for row in rows],
        "minimum": [len(explainer.reasons(row, prefer="smallest")) for row in rows],
    }
    for kind, each in found.items():
        ours = min(each), round(mean(each), 1), max(each)
        yield {
            "model": path.stem,
            "reasons": kind,
            "ours": ours,
            "published": COUNTS[path.stem][kind],
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=20, help="the first rows of each model")
    parser.add_argument("--baseline-rows", type=int, default=3, help="of those, for PySAT")
    parser.add_argument("--cap", type=float, default=5.0, help="PySAT's seconds for one row")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", suffice.SufficeWarning)
    paths = sorted(arguments.folder.glob("*.json"))
    print_table([measure(path, arguments) for path in paths])
    print_table([line for path in paths if path.stem in COUNTS for line in counts(path)])
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000:.0f} MB")


if __name__ == "__main__":
    main()
