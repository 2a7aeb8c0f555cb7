"""Every call, on columns of every dtype: it answers truly, or refuses just where it must."""

import copy
import json
import pickle
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice.questions import SPECS
from suffice.results.answer import Answer
from tests.clock import FakeClock
from tests.small import cart

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return FakeClock(monkeypatch)


N = 40
_rng = np.random.default_rng(1)
K, B, U = _rng.integers(0, 3, N), _rng.integers(0, 2, N), _rng.random(N)
K[:3], B[:3] = [0, 1, 2], [1, 0, 1]
GAP = np.arange(N) % 7 == 3


def calls(ex, model, data, row):
    """For each spec, the calls that put its question."""
    names, limit = ex.features, {"time_limit": None}
    loose = {"precision": 0.5, "confidence": 0.6, **limit}  # There are few rows to confirm it on.
    return {
        "sufficient": {
            "sufficient": lambda: ex.sufficient(row, **limit),
            "minimum": lambda: ex.sufficient(row, method="minimum", **limit),
            "no time": lambda: ex.sufficient(row, time_limit=0),
            "epsilon": lambda: ex.sufficient(row, epsilon=0.2, **limit),
            "split": lambda: ex.sufficient(row, unit="split", **limit),
            "exclude all": lambda: ex.sufficient(row, exclude=names, **limit),
            "global": lambda: ex.sufficient(**limit),
            "delta": lambda: ex.sufficient(row, delta=0.9, **limit),
            "size": lambda: ex.sufficient(row, size=2, **limit),
            "notices": lambda: ex.notices(data[:3], **limit),
            "batch": lambda: ex.batch(data[:2], **limit),
            "pickled": lambda: pickle.loads(pickle.dumps(ex)).sufficient(row, **limit),
        },
        "contrastive": {
            "contrastive": lambda: ex.contrastive(row, method="grow", **limit),
            "epsilon 0": lambda: ex.contrastive(row, epsilon=0, **limit),
            "global contrastive": lambda: ex.contrastive(**limit),
        },
        "reasons": {
            "reasons": lambda: ex.reasons(row, prefer="smallest", **limit),
            "reasons, none allowed": lambda: ex.reasons(row, exclude=names, **limit),
            "reasons, no time": lambda: ex.reasons(row, kind="contrastive", time_limit=0),
            "weights": lambda: ex.weights("shap", row, **limit),
        },
        **{
            name: {name: call}
            for name, call in {
                "direct": lambda: ex.direct(row),
                "count": lambda: ex.count(row, **limit),
                "relevance": lambda: ex.relevance(row, **limit),
                "audit": lambda: ex.audit(names[-1:], row, **limit),
                "value": lambda: ex.value(names[:1], row),
                "curve": lambda: ex.curve(row, **limit),
                "compare": lambda: ex.compare(data[:2], ["random10", "random100"], **limit),
                "rule": lambda: ex.rule(row, **loose),
                "rules": lambda: ex.rules(limit=2, **loose),
                "recourse": lambda: ex.recourse(row, **limit),
                "plans": lambda: ex.plans(row, 2, **limit),
                "explain_change": lambda: ex.explain_change(data[-1:], row, **limit),
                "what_if": lambda: ex.what_if(row, names[0], **limit),
                "dependence": lambda: ex.dependence(names[:1], data[:5], **limit),
                "score_range": lambda: ex.score_range(row, unknown=names[:2], **limit),
                "versus": lambda: ex.versus(model, **limit),
                "ignores": lambda: ex.ignores(names[:1], **limit),
                "monotone": lambda: ex.monotone("u" if "u" in names else "b", **limit),
            }.items()
        },
    }


def test_every_spec_has_a_call():
    assert calls(suffice.Explainer(cart(FRAME, Y), FRAME), None, FRAME, None).keys() == SPECS.keys()


def refusals(model, constant, near):
    """The calls of a sweep that have no answer. `near`: another class lies within epsilon = 0."""
    changing = ["contrastive", "global contrastive", "recourse", "plans"]
    unanswerable = changing if constant else ["exclude all"]
    due = dict.fromkeys(
        unanswerable + ["epsilon 0"] * (constant or not near), suffice.NoReasonError
    )
    if constant:  # With one class there is no score.
        due["monotone"] = suffice.InputError
    if not isinstance(model, DecisionTreeClassifier):
        due |= dict.fromkeys(["split", "direct"], suffice.UnsupportedError)
    return due


VERIFIED = {"sufficient", "epsilon", "split", "contrastive", "global", "no time"} | {
    name for name, spec in SPECS.items() if spec.answers
}


def sweep(model, data, row, tmp_path=None, *, constant=False, near=True, due=None, **opening):
    """Each call is answered and verified, or refused for the very reason that is due."""
    ex = suffice.Explainer(model, data, **opening)
    faults, refused, limit = [], {}, {"time_limit": None}
    every = {
        name: call for each in calls(ex, model, data, row).values() for name, call in each.items()
    }
    if tmp_path is not None:
        every["report"] = lambda: ex.report(tmp_path / "r.html", [0], sample=2, **limit)
    for name, call in every.items():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", RuntimeWarning)
                try:
                    answer = call()
                except suffice.SufficeError as error:
                    refused[name] = type(pickle.loads(pickle.dumps(error)))
                    answer = getattr(error, "answer", None)  # A proof that there is no recourse.
                    if answer is None:
                        continue
                str(answer)
                str(pickle.loads(pickle.dumps(answer)))
                if isinstance(answer, suffice.ReasonSet):
                    answer.to_frame(), answer.attribution(), list(answer.diverse(2))
                if isinstance(answer, Answer):
                    saved = json.loads(json.dumps(answer.to_dict(), allow_nan=False))
                    str(type(answer).from_dict(saved)), answer._repr_html_()
                    if name in VERIFIED:
                        verdict = suffice.verify(
                            copy.copy(answer), model, data, challenger=model, **limit
                        )
                        assert verdict.ok, str(verdict)
        except Exception as error:
            faults.append(f"{name}: {type(error).__name__}: {str(error)[:400]}")
    assert not faults, "\n".join(faults)
    assert refused == refusals(model, constant, near) | (due or {})


class Rule:
    """A picklable black box that takes any dtype."""

    def __init__(self, level):
        self.level = level

    def __call__(self, table):
        cells = list(table["k"].to_list())
        same = np.array([(not pd.isna(c)) and bool(c == self.level) for c in cells])
        return np.where(same & (np.asarray(table["b"]) == 1), "yes", "no")


def _arrow(values, kind):
    pytest.importorskip("pyarrow")
    return pd.Series(values).astype(f"{kind}[pyarrow]")


COLUMNS = {
    "interval": lambda: pd.Series(pd.cut(K, 3)),
    "datetime": lambda: pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(K, "D")).mask(GAP),
    "tz": lambda: pd.Series(pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(K, "D")),
    "Int8": lambda: pd.Series(K, dtype="Int8").mask(GAP),
    "boolean": lambda: pd.Series(K == 0, dtype="boolean").mask(GAP),
    "object bool": lambda: pd.Series([None if g else bool(k) for k, g in zip(K, GAP, strict=True)]),
    "string": lambda: pd.Series(K.astype(str), dtype="string").mask(GAP),
    "mixed": lambda: pd.Series([[1, "two", 3.5][k] for k in K]),
    "sparse bool": lambda: pd.Series(pd.arrays.SparseArray(K == 0)),
    "sparse int": lambda: pd.Series(pd.arrays.SparseArray(K)),
    "arrow bool": lambda: _arrow(K == 0, "bool"),
    "arrow int": lambda: _arrow(K, "int32"),
    "all None": lambda: pd.Series([None] * N, dtype=object),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_sweep_black_box_dtypes(kind):
    data = pd.DataFrame({"k": COLUMNS[kind](), "b": B})
    constant = kind == "all None"
    rule = Rule(0 if constant else data["k"].iloc[0])
    numbers = kind in ("Int8", "sparse int", "arrow int", "datetime", "tz")
    due = {"score_range": suffice.InputError} if constant else {}  # No value of k is known.
    sweep(rule, data, data.iloc[[0]], constant=constant, near=not numbers, due=due)


def test_sweep_polars():
    pl = pytest.importorskip("polars")
    cells = [None if g else "pqr"[k] for k, g in zip(K, GAP, strict=True)]
    data = pl.DataFrame({"k": pl.Series(cells, dtype=pl.Categorical), "b": B})
    sweep(Rule("p"), data, data[0])


Y = (U > 0.4) & (B == 1) | (K == 2)
FRAME = pd.DataFrame({"u": U, "k": K, "b": B == 1})
NUMERIC = {
    "one class": (FRAME, np.zeros(N, int), {}),
    "constant and empty": (FRAME.assign(c=1.0, e=np.nan), Y, {}),
    "narrow": (FRAME.astype({"u": "float16", "k": "uint8"}), Y, {}),
    "decimal": (FRAME.assign(u=[Decimal(f"{u:.2f}") for u in U]), Y, {}),
    "group with gaps": (FRAME.assign(k=np.where(GAP, np.nan, K)), Y, {"groups": {"g": ["k", "b"]}}),
    "stated": (FRAME, K + Y, {"domain": {"u": (0, np.inf), "k": [1, 7]}}),
}


@pytest.mark.parametrize("forest", [False, True], ids=["tree", "forest"])
@pytest.mark.parametrize("case", NUMERIC)
def test_sweep_trees(case, forest, tmp_path):
    data, y, opening = NUMERIC[case]
    model = RandomForestClassifier(3, max_depth=3, random_state=0) if forest else None
    model = model.fit(data, y) if forest else cart(data, y)
    report = tmp_path if case == "one class" and not forest else None
    near = not (forest and case == "group with gaps")
    due = {"monotone": suffice.InputError} if case == "stated" else {}  # Of which of its classes?
    constant = case == "one class"
    sweep(model, data, data.iloc[[0]], report, constant=constant, near=near, due=due, **opening)


def test_sweep_unseen_values():
    sweep(cart(FRAME, Y), FRAME, {"u": None, "k": 1.5, "b": None})


def test_sweep_infinities():
    data = FRAME.assign(u=np.where(GAP, np.inf, np.where(K == 1, -np.inf, U)))
    model = HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=2, learning_rate=1)
    sweep(model.fit(data, Y), data, data.iloc[[3]], near=False)


def test_sweep_linear_with_constant_and_nearly_constant_columns():
    data = FRAME.assign(c=1.0, n=np.where(B, 0.3, 0.1 + 0.2))
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(data, Y)
    sweep(model, data, data.iloc[[0]], due={"global contrastive": suffice.UnsupportedError})


def test_sweep_one_row_of_data():
    due = dict.fromkeys(["rule", "rules"], suffice.InputError)  # No row is left to confirm them.
    sweep(cart(FRAME, Y), FRAME[:1], FRAME.iloc[[5]], due=due)
