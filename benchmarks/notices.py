"""Reason codes beside the library's own SHAP values: their time, and how often they settle.

Rows are of the rarest class. Our time is that of the whole `notices` call, table included. A set of
reasons is valued on fresh draws, by the model's own `predict`.
"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import xgboost

import suffice
from benchmarks import common

SETS = ["german", "bank", "default_credit", "adult", "spambase"]
DISTRIBUTIONS = ("independent", "marginal")
SIZE, DRAWS, SINGLE_ROWS, SLOW_ROWS = 4, 1000, 9, 8
ROW_SHARES = {"wide_booster": 0.3, "engineered_booster": 0.3, "deep_forest": 0.1}
"""Of `--rows`, for the models on which SHAP is slow."""


def models(arguments):
    for dataset in common.load(arguments, SETS):
        X = dataset.numeric().X
        yield dataset.name, xgboost.XGBClassifier(n_jobs=1).fit(X, dataset.y), X
    yield from common.production_models(arguments)


def library_shap(model):
    """From rows to SHAP values, (rows, classes, columns); None if the library has none."""
    library = type(model).__module__.partition(".")[0]

    def by_xgboost(rows):
        return model.get_booster().predict(xgboost.DMatrix(rows, nthread=1), pred_contribs=True)

    def by_catboost(rows):
        import catboost

        return model.get_feature_importance(catboost.Pool(rows), "ShapValues", thread_count=1)

    if library == "xgboost":
        model.set_params(n_jobs=1)
    by_lightgbm = partial(model.predict, pred_contrib=True, num_threads=1)
    call = {"xgboost": by_xgboost, "lightgbm": by_lightgbm, "catboost": by_catboost}.get(library)
    return call and (lambda rows: call(rows).reshape(len(rows), -1, rows.shape[1] + 1)[:, :, :-1])


def timed_shap(model, rows):
    """The seconds for all the rows and for one, and the values."""
    if (shap := library_shap(model)) is None:
        return by_peer("shap", model, None, rows)
    seconds, values = common.timed(lambda: shap(rows))
    return seconds, one_row(shap, rows), values


def by_peer(package, model, background, rows):
    return common.run_peer("shap_trees.py", package, model, background, rows)


def one_row(call, rows):
    each = [rows.iloc[[at]] for at in range(min(SINGLE_ROWS, len(rows)))]
    return statistics.median(common.timed(partial(call, row))[0] for row in each)


def top_four(values, label, columns):
    """For each row, the features that do most for its class."""
    values = np.asarray(values)
    pushes = values[:, label] if values.shape[1] > 1 else values[:, 0] * (1 if label else -1)
    return [list(columns[order[:SIZE]]) for order in np.argsort(-pushes, axis=1)]


def reasons_in(table):
    named = table[[f"reason_{rank + 1}" for rank in range(SIZE)]]
    return [list(row.dropna()) for _, row in named.iterrows()]


def settling(model, data, rows, distribution, sets):
    """How often the class stays when a row keeps its set, on average."""
    rng, shares = np.random.default_rng(1), []
    for at, (label, kept) in enumerate(zip(model.predict(rows), sets, strict=False)):
        picks = rng.integers(len(data), size=(data.shape[1], DRAWS))
        picks = picks[[0] * len(picks)] if distribution == "marginal" else picks
        spliced = {
            name: rows[name].array[[at] * DRAWS] if name in kept else data[name].array[chosen]
            for name, chosen in zip(data, picks, strict=True)
        }
        shares.append(np.mean(model.predict(pd.DataFrame(spliced)) == label))
    return f"{np.mean(shares):.3f}"


def by_release(source, model, data, distribution, rows):
    """The seconds for each row, and its reasons."""
    with mock.patch.dict(os.environ, PEER_PYTHON=sys.executable, PYTHONPATH=str(source.resolve())):
        return common.run_peer("suffice_release.py", model, data, distribution, rows)


def ours(model, data, distribution, rows):
    """The explainer, the seconds of its first call and of a batch, and the notices."""
    explainer = suffice.Explainer(model, data, distribution=distribution, n_threads=1)
    first, _ = common.timed(lambda: explainer.notices(rows.head(2)))
    return explainer, first, *common.timed(lambda: explainer.notices(rows))


def against_shap(name, model, data, rows, label, arguments):
    theirs, their_one, values = timed_shap(model, rows)
    valued, each = rows.head(arguments.valued), 1000 / len(rows)
    for distribution in DISTRIBUTIONS:
        explainer, first, seconds, table = ours(model, data, distribution, rows)
        value = partial(settling, model, data, valued, distribution)
        line = {
            "model": name,
            "reference": distribution,
            "rows": len(rows),
            "first call, s": first,
            "tables, MB": explainer._context.mean_score.table_bytes / 1e6,
            "ours, ms": seconds * each,
            "SHAP, ms": theirs * each,
            "times faster": theirs / seconds,
            "one row, times faster": their_one / one_row(explainer.notices, rows)
            if their_one
            else "",
            "our value": value(reasons_in(table.head(len(valued)))),
            "SHAP's": value(top_four(values, label, data.columns)),
        }
        if arguments.release:
            line["the release's"] = ""  # With a background table, it takes many seconds a row.
            if distribution == "independent":
                sets = by_release(arguments.release, model, data, distribution, valued)[1]
                line["the release's"] = value(sets)
        if arguments.woodelf:
            background = data if distribution == "marginal" else None
            seconds = by_peer("woodelf", model, background, rows)[0]
            line["Woodelf, ms"] = "none" if seconds is None else seconds * each
        yield line


def against_release(name, model, data, rows, distribution, arguments):
    _, _, seconds, table = ours(model, data, distribution, rows)
    line = {"model": name, "reference": distribution, "ours, ms": 1000 * seconds / len(rows)}
    if arguments.release:
        theirs, sets = by_release(arguments.release, model, data, distribution, rows)
        line |= {"the release, ms": 1000 * theirs, "times faster": theirs * len(rows) / seconds}
        line["our value"] = line["the release's"] = ""
        if distribution == "independent":
            value = partial(settling, model, data, rows, distribution)
            line |= {"our value": value(reasons_in(table)), "the release's": value(sets)}
    return line


def through_the_command(data, labels, count):
    """For a small model, so that the rows are what takes memory."""
    with tempfile.TemporaryDirectory() as folder:
        xgboost.XGBClassifier(n_estimators=5).fit(data, labels).save_model(f"{folder}/model.json")
        data.to_csv(f"{folder}/data.csv", index=False)
        header, *lines = data.to_csv(index=False).splitlines(keepends=True)
        with Path(folder, "rows.csv").open("w") as rows:
            rows.writelines(
                itertools.chain([header], itertools.islice(itertools.cycle(lines), count))
            )
        asked = "sufficient model.json data.csv --rows rows.csv --size 4 -o out.csv --n-threads 1"
        child = subprocess.Popen([sys.executable, "-m", "suffice", *asked.split()], cwd=folder)
        _, child.returncode, usage = os.wait4(child.pid, 0)
    if child.returncode:
        raise SystemExit("The command failed.")
    return {"rows": count, "seconds": usage.ru_utime, "peak memory, MB": usage.ru_maxrss // 1024}


def main():
    parser = common.options(__doc__)
    parser.add_argument("--rows", type=int, default=1000, help="the most to explain of each model")
    parser.add_argument("--valued", type=int, default=80, help="rows of each model to value")
    parser.add_argument("--release", type=Path, help="the src folder of an earlier release")
    parser.add_argument("--woodelf", action="store_true", help="time Woodelf too")
    parser.add_argument("--stream", type=int, help="instead, run the command on so many rows")
    arguments = parser.parse_args()
    if arguments.stream:
        _, data, labels = next(common.load(arguments, SETS)).numeric()
        counts = arguments.stream // 10, arguments.stream
        common.print_table([through_the_command(data, labels, count) for count in counts])
        return
    warnings.simplefilter("ignore", suffice.SufficeWarning)
    exact, sampled = [], []
    for name, model, data in models(arguments):
        labels = np.ravel(model.predict(data)).astype(int)
        label = np.bincount(labels).argmin()
        rows = data[labels == label].sample(frac=1, random_state=0)
        rows = rows.head(max(2, round(arguments.rows * ROW_SHARES.get(name, 1))))
        if "network" in name:
            few = rows.head(arguments.valued // 2)
            sampled.append(against_release(name, model, data, few, "independent", arguments))
            continue
        exact += against_shap(name, model, data, rows, label, arguments)
        if name in SETS:
            few = rows.head(SLOW_ROWS)
            sampled.append(against_release(name, model, data, few, "conditional", arguments))
    for lines in filter(None, (exact, sampled)):
        common.print_table(lines)
    for distribution in DISTRIBUTIONS if exact else ():
        ratios = [line["times faster"] for line in exact if line["reference"] == distribution]
        print(f"{distribution}: {statistics.geometric_mean(ratios):.1f} times faster than SHAP")


if __name__ == "__main__":
    main()
