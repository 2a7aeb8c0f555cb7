"""The questions of a review and `verify`, beside 0/1 programs on HiGHS, on one thread."""

import tempfile
from pathlib import Path
from statistics import median

from lightgbm import LGBMClassifier
from xgboost import XGBClassifier

import suffice
from benchmarks.common import load, options, print_table, production_models, timed
from suffice.checker.claims.premises import TrueTitles
from suffice.checker.verifying import Verifier
from suffice.engines.trees.engine import Prover

PROTECTED = "sex"


def verifying(data, n_rows, cap):
    """Reading the model is left out: each verifier has seen another reason before."""
    train, test, labels, _ = data.numeric().split()
    model = LGBMClassifier(n_estimators=300, n_jobs=1, verbose=-1).fit(train, labels)
    explainer = suffice.Explainer(model, train, n_threads=1)
    first, *saved = (explainer.sufficient(test.iloc[at]).to_dict() for at in range(n_rows + 1))
    proving, solving = (Verifier(model, train, None, by, TrueTitles()) for by in (Prover(), None))
    proving.verdict(first, None), solving.verdict(first, 1)
    for at, reason in enumerate(saved):
        ours, verdict = timed(lambda reason=reason: proving.verdict(reason, None))
        replay, again = timed(lambda r=reason, v=verdict: solving.verdict(r, None, v.proof))
        theirs, solved = timed(lambda reason=reason: solving.verdict(reason, cap))
        assert verdict.ok
        assert again.ok
        with tempfile.TemporaryDirectory() as folder:
            verdict.proof.save(path := Path(folder, "proof.npz"))
            size = path.stat().st_size
        yield {
            "row": at,
            "verify, ms": 1000 * ours,
            "from a saved proof, ms": 1000 * replay,
            "program, ms": 1000 * theirs,
            "ratio": theirs / ours,
            "left unchecked by the program": len(solved.unchecked),
            "steps": sum(len(each.nodes) for each in verdict.proof.certificates.values()),
            "kB": size / 1000,
        }


def dependence(data):
    X = data.X.astype(dict.fromkeys(data.X.select_dtypes(exclude="number"), "category"))
    for model in (XGBClassifier(enable_categorical=True), LGBMClassifier(verbose=-1)):
        model.set_params(n_jobs=1).fit(X, data.y)
        predicting, _ = timed(lambda model=model: model.predict(X), 5)
        str(suffice.Explainer(model, X, n_threads=1).dependence([PROTECTED]))
        for name in (PROTECTED, "race", "native_country"):
            explainer = suffice.Explainer(model, X, n_threads=1)
            ours, _ = timed(lambda e=explainer, name=name: str(e.dependence([name])))
            yield {
                "model": type(model).__name__,
                "feature": name,
                "levels": X[name].nunique(dropna=False),
                "ours, ms": 1000 * ours,
                "ours / predict": ours / predicting,
            }


def sweeps(name, model, X, n_rows):
    """On the number that the model tests most, with a warm explainer."""
    explainer = suffice.Explainer(model, X, n_threads=1)
    uses = dict(zip(explainer.features, explainer._context.engine.column_uses(), strict=True))
    feature = max(X.select_dtypes("number"), key=uses.__getitem__)
    rows = [X.iloc[[at]] for at in range(n_rows)]
    explainer.what_if(rows[0], feature), explainer.dependence([feature], X[:9])
    one = median(
        timed(lambda row=row: explainer.what_if(row, feature), 5)[0]
        / timed(lambda row=row: model.predict(row), 5)[0]
        for row in rows
    )
    every, _ = timed(lambda: str(explainer.dependence([feature])))
    predicting, _ = timed(lambda: model.predict(X), 3)
    return {
        "model": name,
        "feature": feature,
        "what_if / predict, one row": one,
        "rows": len(X),
        "dependence, s": every,
        "dependence / predict": every / predicting,
    }


def swept_models(arguments):
    for data in load(arguments, ["adult", "bank", "default_credit", "magic", "spambase"]):
        _, X, y = data.numeric()
        yield f"XGBoost, {data.name}", XGBClassifier(n_jobs=1).fit(X, y), X
    for name, model, X in production_models(arguments):
        if name != "default_network":
            yield name, model, X


def main():
    parser = options(__doc__)
    parser.add_argument("--rows", type=int, default=10, help="reasons to verify")
    parser.add_argument("--cap", type=float, default=10.0, help="seconds for a program")
    arguments = parser.parse_args()
    print_table([sweeps(*case, arguments.rows) for case in swept_models(arguments)])
    for data in load(arguments, ["default_credit", "adult"]):
        if PROTECTED in data.X:
            print_table(list(dependence(data)))
        elif data.y.nunique() == 2:
            lines = list(verifying(data, arguments.rows, arguments.cap))
            medians = {name: median(line[name] for line in lines) for name in lines[0]}
            print_table([*lines, medians | {"row": "median"}])


if __name__ == "__main__":
    main()
