"""Score ranges, the gaps of `ignores` and `monotone`, and `versus`, on one thread.

The baselines are 0/1 programs in HiGHS, written by the checker, and Veritas.
"""

import subprocess
from contextlib import suppress
from functools import partial
from statistics import mean, median
from unittest import mock

import numpy as np
from scipy.special import expit
from sklearn.base import clone
from xgboost import XGBClassifier

import suffice
from benchmarks.common import load, options, print_table, production_models, run_peer, timed
from suffice.checker.exact.gaps import TwoRows
from suffice.checker.instance import of_features
from suffice.checker.programs import program as programs
from suffice.checker.programs.trees import TreesEncoding
from suffice.context.query import about_scores
from suffice.errors import TimeLimitError
from suffice.questions.ranges.spec import SCORE_RANGE
from suffice.questions.ranges.terms import Uncertainty
from suffice.questions.score import Score

SETS = ["adult", "bank", "compas", "default_credit", "german"]
BOOSTERS = ["wide_booster", "engineered_booster", "default_catboost", "eight_classes"]
UNKNOWN = 5


def in_highs(work):
    """The seconds that HiGHS itself runs during `work`, or until its time limit."""
    run, seconds = programs.run_until, []

    def timing(*given):
        spent, status = timed(lambda: run(*given))
        seconds.append(spent)
        return status

    with mock.patch.object(programs, "run_until", timing), suppress(TimeLimitError):
        work()
    return sum(seconds)


def range_by_program(context, row, unknown, found, cap):
    """For a model with one sum. It must agree with the range that was `found`."""
    query = SCORE_RANGE.query(context, row, unknown=unknown, time_limit=cap)
    region, program = Uncertainty(query).region, programs.MixedProgram(query.deadline)
    encoding = TreesEncoding(program, of_features(query), count_changes=False)
    unknowns = [encoding.unknown(region, f, np.empty(0)) for f in range(len(region.features))]
    values = context.form.vote.values[:, 0]
    forest = encoding.leaves(unknowns)
    total = programs.summed(*({flow: values[leaf] for leaf, flow in t.items()} for t in forest))
    for sign, bound in ((1, found.low), (-1, found.high)):
        solution = program.minimise(programs.combined([(sign, total)]))
        best = np.concatenate([each.value(solution) for each in unknowns])
        assert np.isclose(Score(context).quick(best[None])[0], bound, atol=1e-4)


def ranges(name, model, data, n_rows, cap):
    """The call gives the two ends and whether the decision is settled; printing adds thresholds."""
    explainer, rng = suffice.Explainer(model, data, n_threads=1), np.random.default_rng(0)
    rows = data.iloc[rng.choice(len(data), n_rows + 1, replace=False)]
    free = [rng.choice(data.shape[1], UNKNOWN, replace=False).tolist() for _ in range(len(rows))]
    asked = [
        (row, list(data.columns[at])) for (_, row), at in zip(rows.iterrows(), free, strict=True)
    ]
    ours = [
        timed(lambda r=r, u=u: explainer.score_range(r, unknown=u, time_limit=cap))
        for r, u in asked
    ]
    line = {"model": name, "ours, ms": 1000 * median(seconds for seconds, _ in ours[1:])}
    context = explainer._context
    printed = [seconds + timed(partial(str, found))[0] for seconds, found in ours]
    line["printed, ms"] = 1000 * median(printed[1:])
    line["tight"] = mean(found.tight for _, found in ours)
    line |= dict.fromkeys(["HiGHS, ms", "HiGHS / ours", "Veritas, ms", "Veritas / ours"], "")
    if len(model.classes_) > 2:
        return line

    def beside(peer, seconds):
        line[f"{peer}, ms"] = 1000 * median(seconds[1:])
        line[f"{peer} / ours"] = median(
            s / own for s, (own, _) in zip(seconds[1:], ours[1:], strict=False)
        )

    cases = list(zip(asked, ours, strict=True))[: 1 + max(3, n_rows // 4)]
    beside(
        "HiGHS",
        [in_highs(lambda a=a, f=f: range_by_program(context, *a, f, cap)) for a, (_, f) in cases],
    )
    if isinstance(model, XGBClassifier) or name == "wide_booster":  # It reads no other.
        with suppress(OSError, subprocess.CalledProcessError):
            theirs = run_peer("veritas_range.py", model, rows.to_numpy(float), free, cap)
            for (_, found), (_, _, most) in zip(ours, theirs, strict=True):
                assert (
                    most is None or name == "wide_booster" or abs(expit(most) - found.high) < 1e-3
                )
            beside("Veritas", [seconds for seconds, *_ in theirs])
    return line


def whole(check):
    """A check seeks its gap on first use."""
    str(check)
    return check


def gap_line(name, question, seconds, check):
    gap = check.gap
    return {
        "model": name,
        "question": question,
        "low": gap.low,
        "high": gap.high,
        "high / low": gap.high / gap.low if gap.low else 1.0 if not gap.high else np.inf,
        "ours, s": seconds,
    }


def gaps(name, model, data, limit, cap):
    """The category is the one of fewest levels that the model reads; the number, the most read.

    The program is given our bound, and has only to prove it.
    """
    explainer = suffice.Explainer(model, data, n_threads=1)
    context = explainer._context
    uses, levels = context.engine.column_uses(), data.nunique().to_numpy()
    category = int(np.where(uses > 0, levels, np.inf).argmin())
    number = int(np.where(data.dtypes != "category", uses, 0).argmax())
    of = model.classes_[1]
    for at, increasing in ((category, None), (number, True)):
        feature = data.columns[at]
        if increasing:
            seconds, check = timed(
                lambda f=feature: whole(explainer.monotone(f, of=of, time_limit=limit))
            )
        else:
            seconds, check = timed(
                lambda f=feature: whole(explainer.ignores([f], time_limit=limit))
            )
        line = gap_line(name, f"{check.kind} {feature}", seconds, check)
        line["program, s"] = line["program / ours"] = ""
        if cap and check.gap.high < 1:
            query = about_scores(context, check.kind, cap)
            rows = TwoRows(query, Score(context), frozenset([at]), increasing)
            theirs = in_highs(lambda rows=rows, check=check: rows.check_bound(check.gap.high))
            more = "over " * query.deadline.expired
            line["program, s"], line["program / ours"] = (
                f"{more}{theirs:.3g}",
                f"{more}{theirs / seconds:.3g}",
            )
        yield line


def challengers(name, model, data, labels, limit):
    explainer = suffice.Explainer(model, data, n_threads=1)
    for kind, challenger in (
        ("the first 90 trees", clone(model).set_params(n_estimators=90).fit(data, labels)),
        ("refitted to half the rows", clone(model).fit(data[::2], labels[::2])),
    ):
        seconds, check = timed(lambda c=challenger: whole(explainer.versus(c, time_limit=limit)))
        yield gap_line(name, kind, seconds, check) | {"share": check.share}


def main():
    parser = options(__doc__)
    parser.add_argument("--rows", type=int, default=12, help="for score_range")
    parser.add_argument("--limit", type=float, default=15.0, help="seconds for a gap of XGBoost")
    parser.add_argument("--short", type=float, default=2.0, help="seconds for any other gap")
    parser.add_argument("--cap", type=float, default=4.0, help="seconds for a baseline")
    parser.add_argument("--parts", nargs="+", default=["ranges", "gaps", "versus"])
    arguments = parser.parse_args()
    tables = {part: [] for part in arguments.parts}
    fitted = (
        (each.name, XGBClassifier(n_jobs=1).fit(each.X, each.y), each.X, each.y)
        for each in (data.numeric() for data in load(arguments, SETS))
    )
    for name, model, data, labels in fitted:
        if not any(tables.values()):
            whole(suffice.Explainer(model, data).ignores(data.columns[:1], time_limit=0.1))
        if "ranges" in tables:
            tables["ranges"].append(ranges(name, model, data, arguments.rows, arguments.cap))
        if "gaps" in tables:
            tables["gaps"] += gaps(name, model, data, arguments.limit, arguments.cap)
        if "versus" in tables and len(tables["versus"]) < 4:
            tables["versus"] += challengers(name, model, data, labels, arguments.short)
    for name, model, data in production_models(arguments, BOOSTERS):
        if "ranges" in tables:
            tables["ranges"].append(ranges(name, model, data, arguments.rows // 3, arguments.cap))
        if "gaps" in tables:
            tables["gaps"] += gaps(name, model, data, arguments.short, None)
    for lines in filter(None, tables.values()):
        print_table(lines)


if __name__ == "__main__":
    main()
