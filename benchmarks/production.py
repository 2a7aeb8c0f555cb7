"""Every question on models of production size: its time, its memory and whether it is useful.

The parts are `questions`, through Python and the command; `goals`, beside an earlier release; and
`growth`, at ten times the rows, the columns or the trees. All run on one thread.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import platformdirs
import skops.io
import typer
from lightgbm import LGBMClassifier
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

import suffice
from benchmarks.common import options, print_table, production_models, timed
from benchmarks.production_worker import ROW, Timing
from suffice.cli.commands import application
from suffice.questions import SPECS

ROOT, TODAY = Path(__file__).parents[1], Path(suffice.__file__).parents[1]
GLOBAL = {"overall": True, "delta": 0.9, "relative": True}
QUESTIONS = {
    "Explainer": ("Explainer", {}),
    **{name: (name, {}) for name in SPECS},
    "minimum": ("sufficient", {"method": "minimum"}),
    "at delta": ("sufficient", {"delta": 0.95}),
    "of size 4": ("sufficient", {"size": 4}),
    "global at delta": ("sufficient", GLOBAL),
    "20 notices": ("notices", {}),
    "report": ("report", {}),
    "verify a reason": ("verify", {"of": "sufficient"}),
    "verify a plan": ("verify", {"of": "recourse"}),
}
UNHURRIED = {"time_limit": 60}
GOALS = {
    "wide_booster": {
        "one exact reason, printed": ("sufficient", {}),
        "recourse": ("recourse", UNHURRIED),
        "global at delta": ("sufficient", GLOBAL | UNHURRIED),
        **{name: (name, {}) for name in ("count", "relevance", "curve", "audit", "report")},
    },
    "deep_forest": {
        "one exact reason, printed": ("sufficient", {}),
        "dependence": ("dependence", UNHURRIED),
        "its own predict": ("predict", {}),
    },
    "default_catboost": {"minimum": QUESTIONS["minimum"]},
    "default_network": {name: QUESTIONS[name] for name in ("verify a reason", "verify a plan")},
}
"""What was worst at the earlier release."""
GROWN = ("Explainer", "sufficient", "of size 4", "recourse", "rule", "dependence")
SMALL = {"rows": 10_000, "columns": 20, "trees": 100}
# A child's peak of memory starts from its parent's, so a small process stands between.
MEASURED = (
    "import resource, subprocess, sys;"
    "status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL);"
    "print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def environment(source, **more):
    # LightGBM overrides OMP_NUM_THREADS, and a fork hangs once OpenMP has started threads.
    limits = "OMP_THREAD_LIMIT", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
    # An installed copy has its bytecode, so no command may be timed while it compiles that.
    single = dict.fromkeys(limits, "1") | {"PYTHONDONTWRITEBYTECODE": ""}
    return os.environ | single | {"PYTHONPATH": os.pathsep.join(map(str, [source, ROOT]))} | more


def in_python(model, data, jobs, limit, source=TODAY):
    """A `Timing` for each of the jobs, by name."""
    asked = [(method, {"time_limit": limit} | given) for method, given in jobs.values()]
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "jobs"), Path(folder, "timings")
        files[0].write_bytes(pickle.dumps((model, data, asked)))
        worker = [sys.executable, "-m", "benchmarks.production_worker", *files]
        subprocess.run(worker, check=True, env=environment(source))
        return dict(zip(jobs, map(Timing._make, pickle.loads(files[1].read_bytes())), strict=True))


def by_command(words, folder, source=TODAY, **variables):
    """Its seconds, exit status and megabytes."""
    line = [sys.executable, "-c", MEASURED, sys.executable, "-m", "suffice", *map(str, words)]
    run = partial(subprocess.check_output, line, cwd=folder, env=environment(source, **variables))
    seconds, said = timed(run)
    status, peak = map(int, said.split())
    return seconds, status, peak / (2**20 if sys.platform == "darwin" else 2**10)


def command_line(method, given, model, data, limit):
    """The command for a job, with the arguments that the worker gives it; None if it has none."""
    commands = typer.main.get_command(application()).commands
    command = commands.get(method) or commands.get(method.replace("_", "-"))
    if command is None or method == "verify":
        return None
    name = data.columns[0]
    at_hand = {"row": None if given.get("overall") else ROW, "before": ROW + 1}
    at_hand |= {"feature": name, "features": name, "unknown": name, "challenger": "model.pkl"}
    at_hand |= {"time_limit": limit, "n_threads": 1, "trust_pickle": True} | given
    at_hand |= {"output": "report.html"} if method == "report" else {}
    at_hand |= {"of": str(model.classes_[-1])} if method == "monotone" else {}
    words = [command.name, "model.pkl", "data.csv"]
    for parameter in command.params:
        if (value := at_hand.get(parameter.name)) is not None:
            words += [parameter.opts[0]] + [value] * (value is not True)
    return words


def questions(arguments):
    jobs = {name: QUESTIONS[name] for name in arguments.questions or QUESTIONS}
    for turn, (title, model, data) in enumerate(production_models(arguments)):
        timings, rows = in_python(model, data, jobs, arguments.limit), []
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model.pkl").write_bytes(pickle.dumps(model))
            data.to_csv(Path(folder, "data.csv"), index=False)
            for at, (name, found) in enumerate(timings.items()):
                words = command_line(*jobs[name], model, data, arguments.limit)
                is_due = words and found.useful is not None and (at + turn) % arguments.share == 0
                seconds, status, peak = by_command(words, folder) if is_due else ("", "", "")
                rows.append(
                    {title: name, "s": found.seconds, "printing, s": found.printing}
                    | {"MB": found.megabytes, "command, s": seconds, "its MB": peak, "exit": status}
                    | {"useful": {True: "yes", False: "NO", None: ""}[found.useful]}
                    | {"answer": found.answer}
                )
        print_table(rows)


def earlier_source(commit):
    folder = platformdirs.user_cache_path("suffice-benchmarks") / commit
    if not (folder / "src").exists():
        folder.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "src"


def goals(arguments):
    sources, rows = (earlier_source(arguments.release), TODAY), []

    def add(what, seconds, answers=("", "")):
        rows.append(
            {"": what, f"{arguments.release}, s": seconds[0], "now, s": seconds[1]}
            | {"ratio": seconds[1] / seconds[0], "then": answers[0], "now": answers[1]}
        )

    def compare(title, model, data, jobs):
        both = [in_python(model, data, jobs, arguments.goal_limit, source) for source in sources]
        for name in jobs:
            found = [timings[name] for timings in both]
            add(f"{title}: {name}", [x.seconds for x in found], [x.answer for x in found])
            if name.endswith("printed"):
                add(f"{title}: printing it", [x.printing for x in found])

    for title, model, data in production_models(arguments, GOALS):
        if title in GOALS:
            compare(title, model, data, GOALS[title])
        if "global at delta" in GOALS.get(title, ()):
            (run,) = in_python(model, data, {"": ("importances", GLOBAL)}, None).values()
            add(f"{title}: confirmed run of importances", [run.seconds] * 2, [run.answer] * 2)
    floats = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 40))).add_prefix("f")
    tiny, labels = floats.iloc[:500], floats.f0[:500] + floats.f1[:500] * floats.f2[:500] > 0
    reading = {"read_table": ("read_table", {}), "pandas": ("read_table", {"by_pandas": True})}
    compare("20,000 x 40 floats", RandomForestClassifier(1).fit(tiny, labels), floats, reading)
    with tempfile.TemporaryDirectory() as folder:
        (tiny := tiny.iloc[:, :5]).to_csv(Path(folder, "data.csv"), index=False)
        booster = XGBClassifier(n_estimators=10, max_depth=3).fit(tiny, labels)
        booster.save_model(Path(folder, "model.json"))
        forest = RandomForestClassifier(10, max_depth=4, random_state=0).fit(tiny, labels)
        skops.io.dump(forest, Path(folder, "model.skops"))

        def seconds(file, source):
            words = ["sufficient", file, "data.csv", "--row", 0]
            cache = f"{folder}/cache{sources.index(source)}"
            taken, status, _ = by_command(words, folder, source, NUMBA_CACHE_DIR=cache)
            assert status == 0
            return taken

        add("first printed answer, empty cache", [seconds("model.json", x) for x in sources])
        for file in ("model.json", "model.skops"):
            add(f"warm command, {file}", [min(seconds(file, x) for _ in range(2)) for x in sources])
    print_table(rows)


def growth(arguments):
    jobs = {"read_table": ("read_table", {})} | {name: QUESTIONS[name] for name in GROWN}

    def measured(rows, columns, trees):
        X, y = make_classification(rows, columns, n_informative=10, random_state=0)
        data = pd.DataFrame(X.round(3)).add_prefix("f")
        model = LGBMClassifier(n_estimators=trees, verbose=-1).fit(data, y)
        return in_python(model, data, jobs, arguments.goal_limit)

    small = measured(**SMALL)
    rows = [{"": name, "small, s": x.seconds, "MB": x.megabytes} for name, x in small.items()]
    for what, count in SMALL.items():
        for row, found in zip(rows, measured(**SMALL | {what: 10 * count}).values(), strict=True):
            row[f"10 x {what}: times"] = found.seconds / row["small, s"]
            row[f"{what}: MB"] = found.megabytes
    print_table(rows)


PARTS = {part.__name__: part for part in (questions, goals, growth)}

if __name__ == "__main__":
    parser = options(__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    add("--questions", nargs="+", choices=QUESTIONS, metavar="NAME", help="default: all")
    add("--limit", type=float, default=2.0, help="the time limit of each question, in seconds")
    add("--goal-limit", type=float, default=5.0, help="the same, for goals and growth")
    add("--share", type=int, default=6, help="run one in so many commands, in turn; 1 for all")
    add("--release", default="ef0cfed", help="the commit that goals are compared with")
    arguments = parser.parse_args()
    for name in arguments.parts:
        PARTS[name](arguments)
