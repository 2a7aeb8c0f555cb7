"""PyXAI's reason for each row, with its theory of numerical features on.

Reads a pickle of (model, rows, cap) and writes JSON: the seconds and the size for each row.
A size counts features, not threshold tests.
"""

import json
import pickle
import signal
import sys
import time
from pathlib import Path

source, target = sys.argv[1:]
del sys.argv[1:]  # PyXAI reads the command line on import.

from pyxai import Explaining, Learning  # noqa: E402
from pyxai.sources.solvers.MUS.MUSERSolver import MUSERSolver  # noqa: E402


def interrupt(*_):
    raise TimeoutError


def reason(explainer, row, cap):
    """Its literals, or None at the cap. PyXAI's own limit leaves out the encoding of a forest."""
    explainer.set_instance(row)
    if hasattr(explainer, "tree_specific_reason"):
        return explainer.tree_specific_reason()  # Given a time limit, it would use all of it.
    signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, cap)
        literals = explainer.sufficient_reason()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except TimeoutError:
        return None
    return literals


def main():
    model, rows, cap = pickle.loads(Path(source).read_bytes())
    _, imported = Learning.ModelIO.import_models(model, instances_type="tabular")
    imported.learner_information.feature_names = [f"x{j}" for j in range(rows.shape[1])]
    explainer = Explaining.initialize(imported, features_type={"numerical": Learning.DEFAULT})
    results = []
    for row in rows:
        start = time.perf_counter()
        literals = reason(explainer, row, cap)
        seconds = time.perf_counter() - start
        size = None if literals is None else len(set(imported.get_id_features(literals)))
        results.append([seconds, size])
    Path(MUSERSolver().filename_gcnf).unlink(missing_ok=True)
    Path(target).write_text(json.dumps(results))


if __name__ == "__main__":
    main()
