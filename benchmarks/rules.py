"""Rules beside Anchors at a precision of 0.95: default XGBoost, one thread.

Both sides get the training rows, and are told which columns are categories. Rules are for test
rows, and are scored on the other test rows, which neither side saw. One that misses the precision
there covers nothing. A time includes the rule's text and an equal share of the side's set-up.
"""

from statistics import geometric_mean

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from xgboost import XGBClassifier

import suffice
from benchmarks.common import load, options, print_table, run_peer, timed

SETS = ["german", "bank", "default_credit", "adult", "spambase"]
PRECISION = 0.95


class Case:
    def __init__(self, dataset, n_rows):
        named = list(dataset.X.select_dtypes(exclude="number"))
        table = dataset.numeric().X.astype(dict.fromkeys(named, str))
        self.train, test, labels, _ = dataset._replace(X=table).split()
        self.rows, self.unseen = test[:n_rows], test[n_rows:]
        self.levels = [sorted(table[name].unique()) for name in named]
        encoder = make_column_transformer(
            (OrdinalEncoder(categories=self.levels), named), remainder="passthrough"
        )
        self.model = make_pipeline(encoder, XGBClassifier(n_jobs=1)).fit(self.train, labels)

    def ours(self):
        """The seconds of the set-up and, for each row, the seconds and the rule."""
        setup, explainer = timed(lambda: suffice.Explainer(self.model, self.train, n_threads=1))

        def ask(row):
            rule = explainer.rule(row, precision=PRECISION)
            str(rule)
            return rule

        return setup, [timed(lambda row=row: ask(row)) for _, row in self.rows.iterrows()]

    def anchors(self):
        """It gets the encoded rows and the bare model, which is the quickest to call."""
        encoder, booster = self.model
        data, rows, unseen = map(encoder.transform, (self.train, self.rows, self.unseen))
        categories = dict(enumerate(self.levels))
        return run_peer("anchors_tabular.py", booster, data, categories, rows, unseen)

    def scored(self, insides):
        """For each row, whether its rule holds on the unseen rows, and what it then covers."""
        unseen, own = self.model.predict(self.unseen), self.model.predict(self.rows)
        rights = [unseen[inside] == label for inside, label in zip(insides, own, strict=True)]
        holds = np.array([len(right) > 0 and right.mean() >= PRECISION for right in rights])
        return holds, holds * np.array([len(right) for right in rights]) / len(unseen)


def compare(dataset, n_rows):
    case = Case(dataset, n_rows)
    suffice.Explainer(case.model, case.train).rule(case.rows.iloc[0])  # Compiles the kernels.
    setup, found = case.ours()
    seconds, rules = zip(*found, strict=True)
    holds, covers = case.scored([rule.holds(case.unseen) for rule in rules])
    peer_setup, anchors = case.anchors()
    peer_seconds, peer_sizes, insides = zip(*anchors, strict=True)
    peer_holds, peer_covers = case.scored(insides)
    ours, theirs = (setup + sum(seconds)) / n_rows, (peer_setup + sum(peer_seconds)) / n_rows
    reached = np.array([rule.reached for rule in rules])
    return {
        "data": dataset.name,
        "ours, ms": 1000 * ours,
        "Anchors, ms": 1000 * theirs,
        "faster": theirs / ours,
        "our coverage": covers.mean(),
        "Anchors'": peer_covers.mean(),
        "wider": covers.mean() / peer_covers.mean(),
        "precision holds: ours": f"{holds.mean():.0%}",
        "where reached": f"{holds[reached].sum()} of {reached.sum()}",
        "for Anchors": f"{peer_holds.mean():.0%}",
        "features": f"{np.mean([len(r.features) for r in rules]):.1f}; {np.mean(peer_sizes):.1f}",
    }


def main():
    parser = options(__doc__)
    parser.add_argument("--rows", type=int, default=30, help="test rows of each set to explain")
    arguments = parser.parse_args()
    arguments.sets = arguments.sets or (None if arguments.folder else ["breast_cancer"])
    lines = [compare(dataset, arguments.rows) for dataset in load(arguments, SETS)]
    print_table(lines)
    for ratio in ("faster", "wider"):
        print(f"Geometric mean, {ratio}: {geometric_mean(line[ratio] for line in lines):.2f}")


if __name__ == "__main__":
    main()
