"""Corners of probabilistic questions, and what the checker makes of them."""

import itertools
import json
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice import Estimate, Explainer, OrthogonalDNF, verify
from tests.clock import FakeClock

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return FakeClock(monkeypatch)


def cube(n):
    return pd.DataFrame(
        list(itertools.product([False, True], repeat=n)), columns=list("abcdef")[:n]
    )


def conjunction(n):
    """x0 and ... and x(n-1), each true half of the time. Row 0 is all false, row 1 all true."""
    names = [f"x{i}" for i in range(n)]
    data = pd.DataFrame([[False] * n, [True] * n], columns=names)
    return OrthogonalDNF([dict.fromkeys(names, True)]), data


def reals(n, rows=150):
    values = np.random.default_rng(0).normal(size=(rows, n))
    return pd.DataFrame(values, columns=[f"x{i}" for i in range(n)])


def two_reals(rows):
    return (rows["x0"] + 0.3 * rows["x1"] > 0).to_numpy().astype(int)


def saved(reason):
    return json.loads(json.dumps(reason.to_dict(), allow_nan=False))


XOR = [{"a": True, "b": False}, {"a": False, "b": True}]
OR_AND = [{"a": True, "c": True}, {"a": False, "b": True, "c": True}]  # (a or b) and c


def test_relative_contrastive_with_a_ceiling_of_zero_verifies():
    model, data = OrthogonalDNF(XOR), cube(2)
    baseline = suffice.Marginal(background={"a": True, "b": True})
    ex = Explainer(model, data, distribution=baseline)
    reason = ex.contrastive(data.iloc[0], delta=0.9, relative=True)
    assert len(reason.features) == 1
    verdict = verify(reason, model, data)
    assert verdict.ok, str(verdict)


def test_exact_marginal_value_on_many_rows_verifies():
    data = pd.concat([cube(3)] * 150, ignore_index=True)

    def model(rows):
        return (rows["a"] & rows["b"]).to_numpy().astype(int)

    reason = Explainer(model, data, distribution="marginal").sufficient(delta=1)
    assert reason.features == ("a", "b")
    assert not reason.estimate.sampled
    verdict = verify(reason, model, data, time_limit=3)
    assert verdict.ok, str(verdict)


def test_target_of_a_function_that_the_data_never_shows():
    data = pd.DataFrame({"a": [False, True, False], "b": [False, False, True]})

    def model(rows):
        return np.array(["none", "one", "both"])[rows["a"].to_numpy(int) + rows["b"].to_numpy(int)]

    ex = Explainer(model, data)
    ex.value([], data.iloc[0])
    reason = ex.contrastive(data.iloc[0], target="both", delta=0.1)
    assert verify(reason, model, data).ok


def test_raised_value_with_a_wide_interval_is_refuted():
    model, data = OrthogonalDNF(OR_AND), cube(3)
    reason = Explainer(model, data).sufficient(data.iloc[7], delta=0.7)
    assert reason.estimate.value == pytest.approx(0.75)
    forged = replace(reason, estimate=Estimate(0.999, 0.75, 1.0, True))
    assert not verify(saved(forged), model, data).ok, str(forged)


def test_raised_threshold_is_refuted():
    model, data = OrthogonalDNF(OR_AND), cube(3)
    reason = Explainer(model, data).sufficient(data.iloc[7], delta=0.5, relative=True)
    assert reason.estimate.value == pytest.approx(0.75)
    loose = Estimate(reason.baseline.value, 0.0, 1.0, True)
    forged = replace(reason, baseline=loose, threshold=0.99)
    assert not verify(saved(forged), model, data).ok


def test_empty_contrastive_reason_is_refuted():
    model, data = OrthogonalDNF(XOR), cube(2)
    baseline = suffice.Marginal(background={"a": True, "b": True})
    ex = Explainer(model, data, distribution=baseline)
    reason = ex.contrastive(data.iloc[0], delta=0.9, relative=True)
    zero = Estimate(0.0, 0.0, 0.0, False)
    forged = replace(reason, features=(), estimate=zero, lower_bound=0, steps=())
    assert not verify(saved(forged), model, data).ok


def test_verdict_discloses_stated_marginals():
    data = cube(2).rename(columns={"a": "zebra"})
    model = OrthogonalDNF([{"zebra": True}])
    rigged = suffice.Independent({"zebra": {True: 1.0}})
    reason = Explainer(model, data, distribution=rigged).sufficient(delta=0.99)
    assert reason.features == ()
    text = str(verify(saved(reason), model, data))
    assert "zebra" in text or "stated" in text, text


def test_delta_one_is_the_exact_question_when_every_input_is_possible():
    model, data = conjunction(60)
    assert len(Explainer(model, data).sufficient(data.iloc[0], delta=1).features) == 1


def test_relative_delta_on_a_tiny_scale_is_not_met_by_nothing():
    model, data = conjunction(44)
    assert Explainer(model, data).sufficient(data.iloc[0], delta=0.9, relative=True).features


def test_listing_does_not_blame_time_when_there_is_no_limit():
    data = reals(3)
    assert Explainer(two_reals, data).reasons(delta=1, time_limit=None).stopped == "undecided"


def test_minimum_at_a_delta_that_no_sample_can_show_returns_at_once(clock):
    reason = Explainer(two_reals, reals(20)).sufficient(delta=1, method="minimum", time_limit=0.1)
    assert clock.seconds < 0.01
    assert not any("time limit" in note for note in reason.notes)


def test_curve_warns_of_lone_rows():
    ex = Explainer(two_reals, reals(3), distribution=suffice.Empirical(bins=None))
    with pytest.warns(suffice.SufficeWarning, match="alone"):
        ex.curve()


def test_excluding_everything_names_the_right_remedy():
    ex = Explainer(OrthogonalDNF(OR_AND), cube(3))
    with pytest.raises(suffice.NoReasonError, match="exclude fewer"):
        ex.contrastive(delta=0.2, exclude=["a", "b", "c"])


def table():
    rng, n = np.random.default_rng(1), 40
    return pd.DataFrame(
        {
            "flag": rng.random(n) < 0.5,
            "n": rng.integers(0, 12, n),
            "x": rng.choice([0.5, 1.5, 2.5, np.nan], n),
            "k": 7,
        }
    )


def case(name):
    data, options = table(), {}
    score = (
        data["flag"].to_numpy(int) + (data["n"] > 5).to_numpy(int) + data["x"].isna().to_numpy(int)
    )
    labels = np.array(["no", "a b", "None", "é"])[score]
    if name == "function":
        data["x"] = pd.Series(["u", "v", None, "w"] * 10, dtype=object)

        def model(rows):
            high = (rows["n"] > 5).to_numpy() & rows["flag"].to_numpy(bool)
            return high ^ rows["x"].isna().to_numpy()

    elif name == "forest":
        model = RandomForestClassifier(3, max_depth=3, random_state=0).fit(data, score - 1)
    else:
        y = np.full(len(data), "only") if name == "one class" else labels
        model = DecisionTreeClassifier(random_state=0).fit(data, y)
        options = {"groups": {"pair": ["flag", "x"]}} if name == "groups" else {}
    return model, data, options


def distribution_of(name, data):
    if name == "baseline":
        return suffice.Marginal(background=data.iloc[[3]])
    return suffice.Empirical(bins=3) if name == "empirical" else name


def subsets(names):
    sizes = range(len(names) + 1)
    return [frozenset(part) for size in sizes for part in itertools.combinations(names, size)]


def refusal(value, kind, asked):
    """The errors that are due, from the value of every set; none if there must be an answer."""
    allowed = max(value, key=len) - set(asked.get("exclude", ()))
    needed, start, end = asked["delta"], value[frozenset()], value[max(value, key=len)]
    if asked.get("relative"):
        needed = max(start + needed * (end - start), 1e-6 * (kind == "contrastive"))
    reaching = [part for part in value if part <= allowed and value[part] >= needed - 1e-9]
    if "time_limit" in asked and allowed not in reaching:
        return (
            {suffice.TimeLimitError}
            if reaching
            else {suffice.TimeLimitError, suffice.NoReasonError}
        )
    return set() if reaching else {suffice.NoReasonError}


CASES = ["groups", "function", "forest", "one class"]
DISTRIBUTIONS = ["independent", "uniform", "empirical", "marginal", "baseline"]


@pytest.mark.parametrize("drawn", DISTRIBUTIONS)
@pytest.mark.parametrize("name", CASES)
def test_sweep_every_answer_prints_saves_and_verifies(name, drawn):
    model, data, options = case(name)
    ex = Explainer(model, data, distribution=distribution_of(drawn, data), **options)
    variants = [
        {"delta": 0.8, "relative": True, "method": "minimum", "cost": {"n": 0, "k": 0.5}},
        {"delta": 1, "relative": True, "method": "grow"},
        {"delta": 0.3, "exclude": ["n"]},
        {"delta": 0.6, "relative": True, "method": "minimum", "time_limit": 0},
        {"delta": 0.5, "exclude": list(ex.features)},
    ]
    faults = []
    for kind, row in itertools.product(["sufficient", "contrastive"], [None, data.iloc[[2]]]):
        value = {part: ex.value(part, row, kind=kind).value for part in subsets(ex.features)}
        for asked in variants:
            if due := refusal(value, kind, asked):
                with pytest.raises(tuple(due)):
                    getattr(ex, kind)(row, **asked)
                continue
            reason = getattr(ex, kind)(row, **asked)
            str(reason)
            verdict = verify(saved(reason), model, data)
            if not verdict.ok:
                faults.append(f"{kind} local={row is not None} {asked}: {verdict}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("drawn", DISTRIBUTIONS)
@pytest.mark.parametrize("name", CASES)
def test_sweep_curve_and_listing_agree_with_brute_force(name, drawn):
    model, data, options = case(name)
    ex = Explainer(model, data, distribution=distribution_of(drawn, data), **options)
    sets = subsets(ex.features)
    unseen = {**data.iloc[2].to_dict(), "n": 99, "k": 8}
    for kind, row in itertools.product(["sufficient", "contrastive"], [None, unseen]):
        value = {members: ex.value(members, row, kind=kind).value for members in sets}
        for line in ex.curve(row, kind=kind).to_dict("records"):
            best = max(v for members, v in value.items() if len(members) == line["size"])
            assert line["value"] == pytest.approx(value[frozenset(line["features"])])
            assert not line["bound"] < best - 1e-9
        ex.curve(row, kind=kind, time_limit=0)
        delta = 0.8137 if kind == "sufficient" else 0.2137
        holding = [members for members in sets if value[members] >= delta]
        minimal = {members for members in holding if not any(o < members for o in holding)}
        if minimal:
            listed = ex.reasons(row, kind=kind, delta=delta)
            assert {frozenset(reason.features) for reason in listed} == minimal
        else:
            with pytest.raises(suffice.NoReasonError) as caught:
                ex.reasons(row, kind=kind, delta=delta)
            assert caught.value.best_value == pytest.approx(max(value.values()))


@pytest.mark.parametrize("drawn", ["independent", "empirical", "baseline"])
@pytest.mark.parametrize("name", CASES)
def test_sweep_weights_and_compare(name, drawn):
    model, data, options = case(name)
    ex = Explainer(model, data, distribution=distribution_of(drawn, data), **options)
    row = data.iloc[[2]]
    schemes = ["shap", "banzhaf", "lime", "anchors", "explanatory", "random10"]
    schemes += ["importance"] * (name != "function")
    for scheme in schemes:
        assert np.isfinite(ex.weights(scheme, row).to_numpy(float)).all(), scheme
    gain = ex.value(ex.features, row).value - ex.value([], row).value
    assert ex.weights("shap", row).sum() == pytest.approx(gain, abs=1e-9)
    for time_limit in (None, 0):
        study = ex.compare(data.head(2), schemes, time_limit=time_limit)
        assert time_limit == 0 or study.timed_out == 0
        str(study)
        json.dumps(study.to_dict(), allow_nan=False)


@pytest.mark.parametrize("name", CASES)
def test_sweep_exact_reasons_verify(name):
    model, data, options = case(name)
    ex = Explainer(model, data, **options)
    variants = [{"method": "minimum", "cost": {"n": 0}}, {"method": "grow"}, {"time_limit": 0}]
    for kind, row, asked in itertools.product(
        ["sufficient", "contrastive"], [None, data.iloc[[2]]], variants
    ):
        # Without time, only the tables of one tree or of a function can show a change.
        tabled = name == "function" or (row is not None and name != "forest")
        late = "time_limit" in asked and not tabled
        if kind == "contrastive" and (late or name == "one class"):
            with pytest.raises(suffice.TimeLimitError if late else suffice.NoReasonError):
                ex.contrastive(row, **asked)
            continue
        reason = getattr(ex, kind)(row, **asked)
        verdict = verify(saved(reason), model, data)
        assert verdict.ok, f"{kind} {row is not None} {asked}\n{verdict}"


def test_sweep_sampler():
    data = reals(3)

    def redraw(rows, fixed, rng):
        return rows.assign(**{c: rng.normal(size=len(rows)) for c in rows if c not in fixed})

    sampler = suffice.Sampler(redraw)
    ex = Explainer(two_reals, data, distribution=sampler)
    for kind, row, time_limit in itertools.product(
        ["sufficient", "contrastive"], [None, data.iloc[0]], [0, None]
    ):
        asked = {"delta": 0.6, "relative": True, "method": "minimum", "time_limit": time_limit}
        reason = getattr(ex, kind)(row, **asked)
        assert "x0" in reason.features if time_limit == 0 else reason.minimality == "minimum"
        verdict = verify(saved(reason), two_reals, data, distribution=sampler)
        assert verdict.ok, str(verdict)


@pytest.mark.parametrize("terms", [[], [{}]])
def test_constant_dnf(terms):
    model, data = OrthogonalDNF(terms), cube(2)
    ex = Explainer(model, data)
    for row in (None, data.iloc[0]):
        reason = ex.sufficient(row, delta=1, relative=True)
        assert reason.features == ()
        assert verify(saved(reason), model, data).ok
        with pytest.raises(suffice.NoReasonError):
            ex.contrastive(row, delta=0.5, relative=True)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("sufficient --delta 1 --time-limit 0", 0),
        ("sufficient --delta 0.9 --relative --distribution empirical --bins none", 0),
        ("sufficient --row 2 --delta 0.9 --distribution marginal --background data.csv", 0),
        ("sufficient --delta 0.9 --distribution uniform --domain n=0:3 --groups pair=flag,x", 0),
        ("contrastive --row 2 --delta 0.05 --target 0 --method minimum", 0),
        ("contrastive --delta 0.5 --relative --method grow --cost n=0", 0),
        ("contrastive --delta 0.5 --exclude flag,n,x,k", 1),
        ("reasons --delta 0.8 --prefer smallest --time-limit 0", 0),
        ("reasons --row 2 --delta 0.8 --prefer shap", 0),
        ("compare --row 0 1 --weights shap lime --time-limit 0", 0),
    ],
)
def test_sweep_command(line, status, tmp_path, monkeypatch, capsys):
    import skops.io

    from suffice.cli.main import main

    monkeypatch.chdir(tmp_path)
    data = table()
    labels = (data["flag"] & (data["n"] > 5)).astype(int)
    data.loc[2, "flag"], data.loc[2, "n"], labels[2] = True, 9, 1
    skops.io.dump(DecisionTreeClassifier(random_state=0).fit(data, labels), "model.skops")
    data.assign(label=labels).to_csv("data.csv", index=False)
    command, *options = line.split()
    with warnings.catch_warnings():
        ended = main([command, "model.skops", "data.csv", *options, "-o", "out.json"])
    assert ended == status, capsys.readouterr().err
    if status == 0 and command in ("sufficient", "contrastive"):
        assert main(["verify", "out.json", "model.skops", "data.csv"]) == 0, capsys.readouterr()
