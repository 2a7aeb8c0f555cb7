"""Every question on groups, missing values and models of one class."""

import itertools

import pytest

import suffice
from suffice import Explainer, verify
from tests.clock import FakeClock
from tests.values.brute import subsets
from tests.values.cases import (
    CASES,
    case,
    distribution_of,
    reals,
    saved,
    two_reals,
)

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return FakeClock(monkeypatch)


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


DISTRIBUTIONS = ["independent", "uniform", "empirical", "marginal", "baseline"]


@pytest.mark.parametrize("drawn", DISTRIBUTIONS)
@pytest.mark.parametrize("name", CASES)
def test_every_answer_prints_saves_and_verifies(name, drawn):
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
def test_curve_and_listing_agree_with_brute_force(name, drawn):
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


@pytest.mark.parametrize("name", CASES)
def test_exact_reasons_verify(name):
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


def test_reasons_under_a_sampler_verify():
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
