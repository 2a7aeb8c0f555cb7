"""Reruns the study of weight functions by Bounia et al. (CEUR Vol-3438).

For each binary dataset: a default CART tree on 70% of the rows, and for up to 250 of the others
the reasons made of its tests, those that each weighting prefers, and the distances between them.
"""

from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.tree import DecisionTreeClassifier

import suffice
from benchmarks.common import load, options, print_table

FAR_FEWER = 10
PAPERS_SECONDS = 20


class Result(NamedTuple):
    name: str
    leaves: int
    comparison: suffice.Comparison

    @property
    def done(self):
        return self.comparison.rows - self.comparison.timed_out

    @property
    def pairs(self):
        """The mean distance of each two weightings."""
        distances = self.comparison.distances.to_numpy()
        return distances[np.triu_indices(len(distances), 1)]


def study(dataset, rows, time_limit):
    train, test, labels, _ = dataset.numeric().split()
    tree = DecisionTreeClassifier(random_state=0).fit(train, labels)
    explainer = suffice.Explainer(tree, train, n_threads=1)
    warm_up(train, labels, explainer)
    comparison = explainer.compare(test[:rows], unit="split", time_limit=time_limit)
    return Result(dataset.name, int(tree.get_n_leaves()), comparison)


def warm_up(train, labels, explainer):
    """So that no row's time goes to loading kernels, or to tables that all rows share."""
    small = DecisionTreeClassifier(max_depth=4, random_state=0).fit(train, labels)
    suffice.Explainer(small, train[:100]).compare(train[:2], unit="split", time_limit=None)
    explainer.weights("shap", train[:1], unit="split", time_limit=None)


def medians(result):
    """The median number of reasons, and of those preferred by each weighting."""
    return result.comparison.counts["median"]


def print_overview(results):
    print_table(
        [
            {
                "dataset": result.name,
                "leaves": result.leaves,
                "timed out": f"{result.comparison.timed_out} of {result.comparison.rows}",
                "reasons": f"{medians(result)['all']:.3g}",
                "most preferred": medians(result).drop("all").max(),
                "by": medians(result).drop("all").idxmax(),
                "distance": float(np.median(result.pairs)),
            }
            for result in results
        ]
    )
    print_table([pd.concat(map(medians, results), axis=1).max(axis=1).to_dict()])


def draw(results, folder):
    results = sorted(results, key=lambda result: medians(result)["all"])
    names, table = [r.name for r in results], pd.DataFrame(map(medians, results))
    ax = Figure((6.5, 4.5), layout="constrained").subplots()
    ax.plot(table["all"], names, "o", label="all minimal reasons")
    ax.plot(table.drop(columns="all").max(axis=1), names, "x", label="least selective weighting")
    ax.plot(table["shap"], names, "|", label="shap")
    ax.set(xscale="log", xlabel="Reasons of a row (median)")
    ax.legend(loc="lower right")
    ax.figure.savefig(folder / "study-counts.png", dpi=100)
    distances = pd.concat(r.comparison.distances for r in results).groupby(level=0, sort=False)
    ax = Figure((6.5, 5), layout="constrained").subplots()
    suffice.plot.distances(distances.median(), ax=ax)
    ax.figure.savefig(folder / "study-distances.png", dpi=100)


def print_findings(results, finished, time_limit):
    ratios = np.array([each["all"] / each.drop("all").max() for each in map(medians, finished)])
    done, rows = sum(r.done for r in results), sum(r.comparison.rows for r in results)
    pairs = np.concatenate([result.pairs for result in finished])
    findings = {
        "Far fewer reasons are preferred than exist": (
            (ratios >= FAR_FEWER).mean(),
            f"at least {FAR_FEWER} times fewer, under every weighting, on "
            f"{(ratios >= FAR_FEWER).sum()} of {len(ratios)} datasets; "
            f"median {np.median(ratios):.3g} times",
        ),
        f"For many rows, all preferred reasons are found within {PAPERS_SECONDS} s": (
            done / rows if time_limit <= PAPERS_SECONDS else np.nan,
            f"{done:,} of {rows:,} rows took under {time_limit:g} s for all weightings together",
        ),
        "Mean distances between weightings are mostly below 1": (
            (pairs < 1).mean(),
            f"{(pairs < 1).sum()} of {len(pairs)} pairs; median {np.median(pairs):.3g}",
        ),
    }
    print("### The paper's findings: each holds if it does in most cases\n")
    print_table(
        [
            {
                "finding": finding,
                "verdict": "not tested"
                if np.isnan(share)
                else "held"
                if share > 0.5
                else "did not hold",
                "evidence": evidence,
            }
            for finding, (share, evidence) in findings.items()
        ]
    )


def main():
    parser = options(__doc__)
    parser.add_argument("--rows", type=int, default=250, help="test rows of each dataset")
    parser.add_argument("--time-limit", type=float, default=1.0, help="seconds for each row")
    parser.add_argument("--workers", type=int, default=2, help="processes")
    parser.add_argument("--pictures", type=Path, help="a folder to draw the findings into")
    arguments = parser.parse_args()
    datasets = [dataset for dataset in load(arguments) if dataset.y.nunique() == 2]
    datasets.sort(key=lambda dataset: -len(dataset.X))  # The slowest first, to share work evenly.
    results = joblib.Parallel(arguments.workers, batch_size=1)(
        joblib.delayed(study)(dataset, arguments.rows, arguments.time_limit) for dataset in datasets
    )
    results.sort(key=lambda result: result.name)
    if finished := [result for result in results if result.done]:
        print_overview(finished)
        if arguments.pictures:
            draw(finished, arguments.pictures)
        print_findings(results, finished, arguments.time_limit)


if __name__ == "__main__":
    main()
