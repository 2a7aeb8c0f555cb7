"""Times questions on one model, for `production.py`. It runs under any release of suffice.

Each question is put in a forked process, so that it starts from a new explainer and has a peak of
memory of its own. Time spent compiling is left out.
"""

import inspect
import multiprocessing
import pickle
import resource
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numba.core import event

import suffice

ROW = 0
PATIENCE = 300.0
EXACTLY = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}


class Timing(NamedTuple):
    seconds: float
    printing: float
    megabytes: float
    useful: bool | None
    """None if the question does not apply to the model."""
    answer: str


def megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def clocked(work):
    compiling, start = [], time.perf_counter()
    with event.install_timer("numba:compile", compiling.append):
        try:
            result = work()
        except Exception as error:  # One fault must not end a long run. `judged` reports it.
            result = error
    return time.perf_counter() - start - sum(compiling), result


def judged(answer):
    """Whether a user could act on an answer, and what it holds."""
    if isinstance(answer, suffice.UnsupportedError):
        return None, "does not apply"
    if isinstance(answer, suffice.SufficeError):
        known = any(getattr(answer, part, None) is not None for part in ("answer", "so_far"))
        return known, type(answer).__name__ + ", with what is known" * known
    if isinstance(answer, Exception):
        return False, f"FAULT: {answer!r}"
    if isinstance(answer, suffice.Verdict):
        left = sum(claim.status != "confirmed" for claim in answer.claims)
        return not left, f"{left} of {len(answer.claims)} claims not confirmed"
    if isinstance(answer, suffice.Reason):
        size, undecided = len(answer.features), len(answer.undecided)
        words = f"{size} features, {undecided} undecided, at least {answer.lower_bound:g}"
        return size == 0 or 2 * undecided < size, words
    if isinstance(answer, suffice.Plan):
        return True, f"{len(answer.features)} changes" + ", closest" * answer.optimal
    if isinstance(answer, suffice.Audit):
        nearest = "no nearest reason" if answer.nearest is None else f"adds {len(answer.missing)}"
        return answer.sufficient is not None, f"{answer.sufficient}, {nearest}"
    if isinstance(answer, suffice.Check):
        return answer.holds is not None, str(answer.holds)
    if isinstance(answer, Path):
        gaps = answer.read_text().count("No answer")
        return not gaps, f"{gaps} without an answer"
    if hasattr(answer, "__len__"):
        return len(answer) > 0, f"{len(answer):,} entries"
    return True, type(answer).__name__


class Bench:
    def __init__(self, model, data, folder):
        self.model, self.data, self.folder = model, data, folder
        opening = partial(suffice.Explainer, model, data, n_threads=1)  # This imports it.
        self.opening, self.explainer = clocked(opening)

    def timing(self, method, options):
        work = getattr(self, f"_{method}", None)
        seconds, answer = work(**options) if work else self._ask(method, **options)
        printing, _ = clocked(lambda: str(answer))
        return tuple(Timing(seconds, printing, megabytes(), *judged(answer)))

    def _ask(self, method, /, overall=False, **options):
        """With whichever of these arguments the method takes."""
        data, ask = self.data, getattr(self.explainer, method)
        row, name = data.iloc[[ROW]], data.columns[0]
        at_hand = {"row": None if overall else row, "after": row, "before": data.iloc[[ROW + 1]]}
        at_hand |= {"feature": name, "features": [name], "unknown": [name]}
        at_hand |= {"challenger": self.model, "path": self.folder / "report.html"}
        if method == "monotone":
            at_hand["of"] = self.model.classes_[-1]
        if method != "dependence":
            at_hand["rows"] = data.head(3 if method != "notices" else 20)
        taken = inspect.signature(ask).parameters
        return clocked(lambda: ask(**{k: x for k, x in (at_hand | options).items() if k in taken}))

    def _Explainer(self, **_):
        return self.opening, self.explainer.features

    def _predict(self, **_):
        return clocked(lambda: self.model.predict(self.data))

    def _read_table(self, by_pandas=False, **_):
        self.data.to_csv(path := self.folder / "data.csv", index=False)
        read = partial(pd.read_csv, **EXACTLY) if by_pandas else suffice.read_table
        return min(clocked(partial(read, path))[0] for _ in range(3)), self.data

    def _verify(self, of, time_limit):
        answer = self._ask(of, time_limit=time_limit)[1]
        if isinstance(answer, Exception):
            return 0.0, answer
        saved = answer.to_dict()
        return clocked(lambda: suffice.verify(saved, self.model, self.data, time_limit=time_limit))

    def _importances(self, delta, **_):
        """The shortest run of the library's importances whose value is confirmed, by bisection."""

        def shortest():
            names = list(self.data.columns[np.argsort(-self.model.feature_importances_)])
            aim = 1 - (1 - delta) * (1 - self.explainer.value([]).high)
            short, enough = 0, len(names)
            while enough - short > 1:
                middle = (short + enough) // 2
                holds = self.explainer.value(names[:middle]).low >= aim
                short, enough = (short, middle) if holds else (middle, enough)
            return names[:enough]

        return clocked(shortest)


def main(source, target):
    warnings.simplefilter("ignore")
    model, data, jobs = pickle.loads(Path(source).read_bytes())
    forking, timings = multiprocessing.get_context("fork"), []
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(model, data, Path(folder))
        for job in jobs:
            results, sent = forking.Pipe(duplex=False)
            child = forking.Process(target=lambda job=job, sent=sent: sent.send(bench.timing(*job)))
            child.start()
            sent.close()
            lost = PATIENCE, 0.0, 0.0, False, "FAULT: no reply"
            timings.append(results.recv() if results.poll(PATIENCE) else lost)
            child.kill()
            child.join()
    Path(target).write_bytes(pickle.dumps(timings))


if __name__ == "__main__":
    main(*sys.argv[1:])
