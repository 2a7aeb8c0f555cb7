"""One sufficient reason for XGBoost and for a forest, beside Veritas and PyXAI, on one thread."""

import json
from pathlib import Path
from statistics import geometric_mean, mean, median

from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

from benchmarks.common import load, options, print_table, run_peer, timed
from suffice import Explainer
from suffice.runtime.files import write_text

SETS = ["breast_cancer", "german", "ionosphere", "bank", "spambase", "adult", "mnist38"]
MODELS = {
    "XGBoost": lambda: XGBClassifier(n_jobs=1, random_state=0),
    "forest": lambda: RandomForestClassifier(100, max_depth=8, random_state=0),
}
PEERS = {"Veritas": "veritas_deletion.py", "PyXAI": "pyxai_ensembles.py"}


def explain(model, train, rows, **question):
    """The seconds and the reason for each row. A training row warms the explainer up."""
    explainer = Explainer(model, train, n_threads=1)
    explainer.sufficient(train[0], time_limit=1)
    return [timed(lambda row=row: explainer.sufficient(row, **question)) for row in rows]


def measured(peer, name, model, rows, arguments):
    """For each row, the seconds and the size of the reason; None where there is none."""
    if arguments.cache is None:
        return run_peer(PEERS[peer], model, rows, arguments.cap)
    path = arguments.cache / f"{peer}-{name}-{len(rows)}-rows-{arguments.cap:g}-s.json"
    if not path.exists():
        arguments.cache.mkdir(parents=True, exist_ok=True)
        write_text(path, json.dumps(run_peer(PEERS[peer], model, rows, arguments.cap)))
    return json.loads(path.read_text())


def compare(dataset, kind, arguments):
    """A line of the table of times, and one of the table of sizes."""
    train, test, labels, _ = (part.to_numpy() for part in dataset.numeric().split())
    model, rows, cap = MODELS[kind]().fit(train, labels), test[: arguments.rows], arguments.cap
    seconds, reasons = zip(*explain(model, train, rows), strict=True)
    times = {
        "data": dataset.name,
        "ours, ms": 1000 * median(seconds),
        "slowest, ms": 1000 * max(seconds),
        "proved minimal": sum(reason.minimality != "unproven" for reason in reasons),
    }
    theirs = {p: measured(p, f"{dataset.name}-{kind}", model, rows, arguments) for p in PEERS}
    for peer, results in theirs.items():
        capped = [cap if size is None else min(taken, cap) for taken, size in results]
        times[f"{peer}, ms"] = 1000 * median(capped)
        times[f"{peer} capped"] = capped.count(cap)
        times[f"{peer} / ours"] = median(capped) / median(seconds)
    pairs = [
        (len(reason.features), size)
        for reason, (_, size) in zip(reasons, theirs["PyXAI"], strict=True)
        if size is not None
    ]
    if not pairs:
        return times, None
    ours, pyxai = (float(mean(sizes)) for sizes in zip(*pairs, strict=True))
    sizes = {"data": dataset.name, "rows that PyXAI answered": len(pairs)}
    return times, sizes | {"our features": ours, "PyXAI's": pyxai, "ours / PyXAI's": ours / pyxai}


def with_means(lines):
    """With a last line for the geometric mean of each ratio."""
    means = {
        heading: geometric_mean(line[heading] for line in lines) if " / " in heading else ""
        for heading in lines[0]
    }
    return [*lines, means | {"data": "geometric mean"}]


def main():
    parser = options(__doc__)
    parser.add_argument("--rows", type=int, default=20, help="test rows for each model")
    parser.add_argument("--cap", type=float, default=2.0, help="a peer's seconds for one row")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the peers' measurements")
    arguments = parser.parse_args()
    datasets = [dataset for dataset in load(arguments, SETS) if dataset.y.nunique() == 2]
    if not datasets:
        parser.error("the peers are compared on data with two classes, and there is none")
    for kind in MODELS:
        times, sizes = zip(*(compare(data, kind, arguments) for data in datasets), strict=True)
        print(f"{kind}: medians of {arguments.rows} rows, peers capped at {arguments.cap:g} s\n")
        print_table(with_means(times))
        if answered := [line for line in sizes if line]:
            print_table(with_means(answered))


if __name__ == "__main__":
    main()
