"""The notices of whichever release of suffice is on the path.

Reads a pickle of (model, data, distribution, rows), and writes JSON: the seconds for each row, and
the reasons of each.
"""

import json
import pickle
import sys
import time
import warnings
from pathlib import Path

import suffice

warnings.simplefilter("ignore", suffice.SufficeWarning)
model, data, distribution, rows = pickle.loads(Path(sys.argv[1]).read_bytes())
explainer = suffice.Explainer(model, data, distribution=distribution, n_threads=1)
explainer.notices(rows.head(1))
start = time.perf_counter()
table = explainer.notices(rows)
seconds = (time.perf_counter() - start) / len(rows)
reasons = [list(row.dropna()) for _, row in table.filter(regex=r"^reason_\d+$").iterrows()]
Path(sys.argv[2]).write_text(json.dumps([seconds, reasons]))
