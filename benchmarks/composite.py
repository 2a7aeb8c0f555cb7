"""Reasons and plans for models made of models, beside one booster and HiGHS, on one thread."""

from contextlib import suppress
from statistics import median
from unittest import mock

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from xgboost import XGBClassifier

from benchmarks.common import load, options, print_table, timed
from suffice import Bands, Explainer, Product
from suffice.checker.failures import UncheckedError
from suffice.checker.instance import Instance, WantedRow
from suffice.checker.programs.composite import CompositeEncoding
from suffice.checker.programs.program import TOLERANCE, MixedProgram
from suffice.checker.programs.solving import ProgramSearch
from suffice.errors import TimeLimitError
from suffice.models.outcome import other_than
from suffice.runtime.deadline import Deadline

SETS = ["compas", "german", "bank", "adult", "breast_cancer"]
QUIET = {"n_jobs": 1, "random_state": 0, "verbose": -1}
WRITING = 3
"""The program may take this many times the cap in all, since only the solver's time counts."""


def folds(X, y):
    """A model, one booster with as many trees, and the columns that they take."""
    calibrated = CalibratedClassifierCV(LGBMClassifier(**QUIET)).fit(X, y)
    return (
        Bands(calibrated, 0.2),
        Bands(LGBMClassifier(n_estimators=500, **QUIET).fit(X, y), 0.2),
        X,
    )


def vote(X, y):
    members = [
        ("lightgbm", LGBMClassifier(**QUIET)),
        ("xgboost", XGBClassifier(n_jobs=1, random_state=0)),
        ("forest", RandomForestClassifier(100, max_depth=8, random_state=0)),
    ]
    one = LGBMClassifier(n_estimators=300, **QUIET)
    return VotingClassifier(members, voting="soft").fit(X, y), one.fit(X, y), X


def product(X, y):
    """The label counts as a claim, and the column with the most values as its amount."""
    name = X.nunique().idxmax()
    X, amount = X.drop(columns=name), X[name] - X[name].min() + X[name].std()
    frequency = LGBMRegressor(objective="poisson", **QUIET).fit(X, y)
    severity = LGBMRegressor(objective="gamma", **QUIET).fit(X[y > 0], amount[y > 0])
    one = LGBMRegressor(objective="tweedie", n_estimators=200, **QUIET).fit(X, y * amount)
    models = Product([frequency, severity]), one
    return *(Bands(model, np.quantile(model.predict(X), 0.7)) for model in models), X


MODELS = {"five folds": folds, "soft vote": vote, "product": product}


def of_both_classes(model, rows, count):
    labels = model.predict(rows)
    return [
        row for label in np.unique(labels) for _, row in rows[labels == label][:count].iterrows()
    ]


def answers(question, rows, **options):
    """The median seconds, and the answers. The first row warms the explainer up."""
    question(rows[0], time_limit=0.1)
    seconds, found = zip(
        *(timed(lambda row=row: question(row, **options)) for row in rows), strict=True
    )
    return median(seconds), found


def by_program(explainer, row, cap):
    """The seconds that HiGHS spends in a deletion loop on the checker's program, up to `cap`."""
    context, solve, spent = explainer._context, MixedProgram.minimise, []
    coded = context.schema.encode(row.to_frame().T)[0]
    domain, outcome = (
        context.domain.including(coded, ()),
        other_than(context.predict(coded[None])[0]),
    )
    deadline = Deadline(WRITING * cap)
    instance = Instance(
        context.form, context.predict, context.data, coded, outcome, deadline, False
    )

    def timed_solve(program, *arguments):
        start = deadline.remaining
        try:
            return solve(program, *arguments)
        finally:
            spent.append(start - deadline.remaining)

    kept = set(domain.features.all)
    with mock.patch.object(MixedProgram, "minimise", timed_solve), suppress(TimeLimitError):
        for feature in np.argsort(context.engine.column_uses()).tolist():
            wanted = [WantedRow(domain.within(domain.fixing(coded, kept - {feature})), outcome)]
            search = ProgramSearch(instance, CompositeEncoding, wanted, frozenset(), None, None)
            with suppress(UncheckedError):
                kept -= {feature} if search.run(TOLERANCE) is None else set()
            if sum(spent) >= cap:
                break
    return min(sum(spent), cap)


def compare(dataset, kind, arguments):
    train, test, labels, _ = dataset.numeric().split()
    model, one, train = MODELS[kind](train, labels)
    line, limit = {"data": dataset.name}, {"time_limit": arguments.limit}
    ours, booster = (Explainer(each, train, n_threads=1) for each in (model, one))
    rows, its_rows = (of_both_classes(m, test[train.columns], arguments.rows) for m in (model, one))
    seconds, reasons = answers(ours.sufficient, rows, **limit)
    line["reason, ms"] = 1000 * seconds
    line["/ one booster"] = seconds / answers(booster.sufficient, its_rows, **limit)[0]
    few = [(row, timed(lambda row=row: ours.sufficient(row))[0]) for row in (rows[0], rows[-1])]
    program = sum(by_program(ours, row, max(1.0, arguments.cap * own)) for row, own in few)
    line["HiGHS / ours, at least"] = program / sum(own for _, own in few)
    line["minimal"] = f"{sum(reason.minimality != 'unproven' for reason in reasons)}/{len(rows)}"
    seconds, plans = answers(ours.recourse, rows, **limit)
    line["plan, ms"] = 1000 * seconds
    line["plan / one booster"] = seconds / answers(booster.recourse, its_rows, **limit)[0]
    return line | {"closest": f"{sum(plan.optimal for plan in plans)}/{len(rows)}"}


def main():
    parser = options(__doc__)
    parser.add_argument("--rows", type=int, default=10, help="test rows of each class")
    parser.add_argument("--cap", type=float, default=40, help="HiGHS's time for a row, over ours")
    parser.add_argument("--limit", type=float, default=60.0, help="our seconds for one answer")
    arguments = parser.parse_args()
    datasets = [dataset for dataset in load(arguments, SETS) if dataset.y.nunique() == 2]
    for kind in MODELS:
        print(f"{kind}: medians of {arguments.rows} rows of each class\n")
        print_table([compare(dataset, kind, arguments) for dataset in datasets])


if __name__ == "__main__":
    main()
