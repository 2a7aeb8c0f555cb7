"""SHAP values of a tree model, by the shap package or by Woodelf.

Reads a pickle of (package, model, background, rows), and writes JSON: the seconds for all the rows,
and for shap also those for one, and the values by row, class and column. Woodelf has no seconds if
it refuses the model or runs out of time.
"""

import json
import pickle
import signal
import sys
import time
from pathlib import Path

SECONDS = 60


def by_shap(model, background, rows):
    import shap

    explainer, start = shap.TreeExplainer(model, background), time.perf_counter()
    values = explainer.shap_values(rows, check_additivity=False)
    middle = time.perf_counter()
    explainer.shap_values(rows.head(1), check_additivity=False)
    return middle - start, time.perf_counter() - middle, values.transpose(0, 2, 1).tolist()


def by_woodelf(model, background, rows):
    from woodelf.explainer import WoodelfExplainer

    def give_up(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(SECONDS)
    try:
        explainer = WoodelfExplainer(model, background)
        explainer.shap_values(rows.head(2), tree_limit=1, verbose=False)  # It reads the model.
        start = time.perf_counter()
        explainer.shap_values(rows, verbose=False)
    except Exception as error:
        print(f"Woodelf: {error!r}", file=sys.stderr)
        return (None,)
    return (time.perf_counter() - start,)


package, *job = pickle.loads(Path(sys.argv[1]).read_bytes())
found = {"shap": by_shap, "woodelf": by_woodelf}[package](*job)
Path(sys.argv[2]).write_text(json.dumps(found))
