"""Proved minimum global reasons at relative delta 0.9, for default CART trees."""

from sklearn.tree import DecisionTreeClassifier

import suffice
from benchmarks.common import load, options, print_table, timed

QUESTION = {"delta": 0.9, "relative": True}


def measure(data):
    X = data.numeric().X
    model = DecisionTreeClassifier(random_state=0).fit(X, data.y)
    explainer = suffice.Explainer(model, X, n_threads=1)
    row = {"data": data.name, "leaves": int(model.get_n_leaves())}
    for kind, ask in {
        "sufficient": explainer.sufficient,
        "contrastive": explainer.contrastive,
    }.items():
        shrunk = ask(**QUESTION)
        seconds, reason = timed(lambda ask=ask: ask(method="minimum", **QUESTION))
        row |= {
            f"{kind}: shrink": len(shrunk.features),
            f"{kind}: minimum": len(reason.features),
            f"{kind}: proved": reason.minimality == "minimum",
            f"{kind}: s": seconds,
        }
    return row


if __name__ == "__main__":
    rows = [measure(dataset) for dataset in load(options(__doc__).parse_args())]
    print_table(rows)
    proved = sum(row["sufficient: proved"] + row["contrastive: proved"] for row in rows)
    print(f"Proved {proved} of {2 * len(rows)}.")
