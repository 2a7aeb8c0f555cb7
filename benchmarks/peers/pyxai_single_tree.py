"""PyXAI on one decision tree: one reason, a list of reasons, and their number.

Reads a pickle of (model, rows, cap) and writes JSON: for each row, [seconds, result] by task.
"""

import json
import pickle
import sys
import time
from pathlib import Path

source, target = sys.argv[1:]
del sys.argv[1:]  # PyXAI reads the command line on import.

from pyxai import Explaining, Learning  # noqa: E402

LISTING_SECONDS = 0.5  # Its rate only falls as blocking clauses pile up.


def one(explainer, cap):
    return len(explainer.sufficient_reason(n=1))


def listing(explainer, cap):
    return len(explainer.sufficient_reason(n=Explaining.ALL, time_limit=LISTING_SECONDS))


def count(explainer, cap):
    """None at the cap. PyXAI also gives None when there is just one reason."""
    number = explainer.n_sufficient_reasons(time_limit=cap)
    return None if explainer.elapsed_time == Explaining.TIMEOUT else int(number or 1)


def timed(task, explainer, row, cap):
    start = time.perf_counter()
    explainer.set_instance(row)
    result = task(explainer, cap)
    return time.perf_counter() - start, result


def main():
    model, rows, cap = pickle.loads(Path(source).read_bytes())
    _, imported = Learning.ModelIO.import_models(model, instances_type="tabular")
    imported.learner_information.feature_names = [f"x{j}" for j in range(rows.shape[1])]
    explainer = Explaining.initialize(imported)
    timed(one, explainer, rows[0], cap)
    results = {
        task.__name__: [timed(task, explainer, row, cap) for row in rows]
        for task in (one, listing, count)
    }
    Path(target).write_text(json.dumps(results))


if __name__ == "__main__":
    main()
