"""Every reason for a default CART tree: one, a list and the count, beside PyXAI; then the limits.

Both tools get the same tree and test rows, and work on its tests (unit="split"). A time covers the
whole call, from the raw row to the answer, and for our lists also `to_frame()`.
"""

import multiprocessing
import resource
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median

import numpy as np
from sklearn.tree import DecisionTreeClassifier

import suffice
from benchmarks.common import load, options, print_table, run_peer, timed

SETS = ["german", "compas", "bank", "spambase"]
ROWS = 20
PEER_CAP_SECONDS = 3
MILLION = 1_000_000
LARGE_ROWS = 4
LARGE_TIME_LIMIT = 5


def fitted(dataset):
    train, test, labels, _ = dataset.numeric().split()
    model = DecisionTreeClassifier(random_state=0).fit(train.to_numpy(), labels)
    # PyXAI compares in float64, so the rows are rounded as scikit-learn would round them.
    rows = test.to_numpy(dtype=np.float32)[:ROWS].astype(float)
    return model, suffice.Explainer(model, train.to_numpy(), n_threads=1), rows


def each(ask, rows):
    """(seconds, result) for each row, once the kernels are loaded."""
    ask(rows[0])
    return [timed(partial(ask, row)) for row in rows]


def milliseconds(runs):
    return 1000 * median(seconds for seconds, _ in runs)


def one_reason(explainer, rows, theirs):
    by_test = milliseconds(each(partial(explainer.sufficient, unit="split"), rows))
    by_feature = milliseconds(each(explainer.sufficient, rows))
    return {
        "PyXAI, median ms": milliseconds(theirs),
        "suffice, median ms": by_test,
        "ratio": milliseconds(theirs) / by_test,
        "suffice on features, median ms": by_feature,
        "ratio on features": milliseconds(theirs) / by_feature,
    }


def listing(explainer, rows, theirs):
    def rate(runs):
        return sum(number for _, number in runs) / sum(seconds for seconds, _ in runs)

    longest = partial(explainer.reasons, unit="split", limit=MILLION)
    ours = each(lambda row: len(longest(row).to_frame()), rows)
    tracemalloc.start()
    held = longest(rows[np.argmax([number for _, number in ours])])
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return {
        "PyXAI, reasons/s": rate(theirs),
        "suffice, reasons/s": rate(ours),
        "ratio": rate(ours) / rate(theirs),
        "longest list": len(held),
        "held, MB": kept / 1e6,
        "peak, MB": peak / 1e6,
    }


def counting(explainer, rows, theirs):
    ours = each(partial(explainer.count, unit="split"), rows)
    both = [(a, b) for (_, a), (_, b) in zip(ours, theirs, strict=True) if b is not None]
    return {
        "PyXAI, median ms": milliseconds(theirs),
        "suffice, median ms": milliseconds(ours),
        "ratio": milliseconds(theirs) / milliseconds(ours),
        "equal counts": f"{sum(a == b for a, b in both)} of {len(both)}",
        "PyXAI at its cap": len(rows) - len(both),
        "largest count": max(number for _, number in ours),
    }


def outcome(ask):
    try:
        answer = ask()
    except suffice.TimeLimitError:
        return "clear error"
    if isinstance(answer, suffice.ReasonSet):
        return "complete" if answer.complete else "true partial"
    return "complete"


def limits(dataset):
    """How each question ends on a large tree. It runs in a process of its own, for the memory."""
    _, explainer, rows = fitted(dataset)
    weights = {name: 1 + position % 7 for position, name in enumerate(explainer.features)}
    questions = {
        "count": explainer.count,
        "all sufficient": partial(explainer.reasons, limit=None),
        "all contrastive": partial(explainer.reasons, limit=None, kind="contrastive"),
        "smallest": partial(explainer.reasons, prefer="smallest"),
        "greatest weight": partial(explainer.reasons, prefer=weights),
    }
    table = []
    for unit, asked in (("feature", rows), ("split", rows[:LARGE_ROWS])):
        for name, question in questions.items():
            ends, slowest = [], 0.0
            for row in asked:
                start = time.perf_counter()
                ends.append(outcome(partial(question, row, unit=unit, time_limit=LARGE_TIME_LIMIT)))
                slowest = max(slowest, time.perf_counter() - start)
            table.append(
                {"unit": unit, "question": name}
                | {end: ends.count(end) for end in ("complete", "true partial", "clear error")}
                | {"slowest, s": slowest}
                | {"peak so far, MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000}
            )
    return table


def main():
    arguments = options(__doc__).parse_args()
    tasks = {"one": one_reason, "listing": listing, "count": counting}
    tables = {task: [] for task in tasks}
    for dataset in load(arguments, SETS):
        model, explainer, rows = fitted(dataset)
        theirs = run_peer("pyxai_single_tree.py", model, rows, PEER_CAP_SECONDS)
        for task, measure in tasks.items():
            tables[task].append({"data": dataset.name} | measure(explainer, rows, theirs[task]))
    for title, table in zip(("One reason", "Listing", "Counting"), tables.values(), strict=True):
        print(f"{title}, over {ROWS} test rows\n")
        print_table(table)
    *_, large = load(arguments, ["adult"])
    print(f"A full tree on {large.name}, with time_limit={LARGE_TIME_LIMIT}\n")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        print_table(process.submit(limits, large).result())


if __name__ == "__main__":
    main()
