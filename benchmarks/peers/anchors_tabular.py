"""Anchors' rule for each row, at its default options and a threshold of 0.95.

Reads a pickle of (model, data, categories, rows, unseen). Writes JSON: the seconds of its set-up
and, for each row, the seconds, the number of features and the positions of the unseen rows inside.
"""

import json
import pickle
import sys
import time
from pathlib import Path

import numpy as np
from anchor.anchor_tabular import AnchorTabularExplainer


class Recording(AnchorTabularExplainer):
    """An explanation gives its tests only as rounded text, so keep them as they were made."""

    def add_names_to_exp(self, row, explanation, mapping):
        self.tests = [mapping[index] for index in explanation["feature"]]
        super().add_names_to_exp(row, explanation, mapping)


def main():
    source, target = sys.argv[1:]
    model, data, categories, rows, unseen = pickle.loads(Path(source).read_bytes())
    np.random.seed(0)
    start = time.perf_counter()
    explainer = Recording(["0", "1"], [f"x{j}" for j in range(data.shape[1])], data, categories)
    setup = time.perf_counter() - start
    bins, results = explainer.disc.discretize(unseen), []
    compare = {"eq": np.equal, "leq": np.less_equal, "geq": np.greater}
    for row in rows:
        start = time.perf_counter()
        explainer.explain_instance(row, model.predict, threshold=0.95)
        seconds = time.perf_counter() - start
        inside = np.ones(len(unseen), dtype=bool)
        for column, test, value in explainer.tests:
            inside &= compare[test](bins[:, column], value)
        size = len({column for column, _, _ in explainer.tests})
        results.append([seconds, size, np.flatnonzero(inside).tolist()])
    Path(target).write_text(json.dumps([setup, results]))


if __name__ == "__main__":
    main()
