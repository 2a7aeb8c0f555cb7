import dataclasses
import datetime
import enum
import json
import math
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import suffice
from suffice.questions.reasons.answer import KnownEvidence
from suffice.questions.recourse.spec import RecourseQuestion
from suffice.questions.rules.spec import RuleQuestion
from suffice.results.formats.parts import codec_of, read_saved
from suffice.results.formats.values import VALUE
from suffice.results.question import Banding, Titles
from suffice.schema.images import Images

FIXTURE = Path(__file__).with_name("format_1.json")
"""Never save this file anew: it stands for the files that users have."""
SAVED = json.loads(FIXTURE.read_text())
COLUMNS = {
    "int8": pd.Series([1, 2], dtype="int8"),
    "float32": pd.Series([0.1, np.nan], dtype="float32"),
    "infinite": pd.Series([-np.inf, np.inf]),
    "nullable": pd.Series([1, None], dtype="Int64"),
    "boolean": pd.Series([True, None], dtype="boolean"),
    "text": pd.Series(["NaN", None]),
    "none": pd.Series(["a", None], dtype=object),
    "nan": pd.Series(["a", np.nan], dtype=object),
    "ordered": pd.Series(pd.Categorical(["low", "high"], ["low", "mid", "high"], ordered=True)),
    "binned": pd.Series(pd.cut([1, 5], 2)),
    "zoned": pd.Series(pd.to_datetime(["2020-01-01", None]).tz_localize("Europe/Paris")),
    "duration": pd.Series(pd.to_timedelta([1, 2], "D")),
    "month": pd.Series(pd.period_range("2020-01", periods=2, freq="M")),
}


class Grade(enum.Enum):
    GOOD, BAD = 1, 2


def through_json(saved):
    return json.loads(json.dumps(saved, allow_nan=False))


def reloaded(reason):
    back = suffice.Reason.from_dict(through_json(reason.to_dict()))
    assert back == reason
    assert (back.conditions, back.domain) == (reason.conditions, reason.domain)
    assert back.to_dict() == reason.to_dict()
    assert str(back) == str(reason)
    return back


@pytest.mark.parametrize(
    "value",
    [
        "$type",
        2**70,
        -math.inf,
        np.float32(0.1),
        np.datetime64("2020-01-01"),
        pd.Timestamp("2021-10-31 00:30:00.000000001", tz="UTC").tz_convert("Europe/Paris"),
        datetime.datetime(1500, 1, 1),
        datetime.date(2020, 2, 29),
        datetime.time(1, 2, 3),
        pd.Timedelta(-1, "ns"),
        pd.Period("2020Q1"),
        pd.Interval(0, math.inf),
        Decimal("0.10"),
        Fraction(1, 3),
        b"\xff",
        uuid.UUID(int=7),
        (1, ("a", None)),
        {1: [2], "$type": "tuple"},
        Grade.GOOD,
    ],
    ids=repr,
)
def test_any_value_comes_back_equal(value):
    assert VALUE.load(through_json(VALUE.save(value)), "") == value


@pytest.mark.parametrize("name", COLUMNS)
def test_tables_come_back_in_their_dtypes(name):
    column = COLUMNS[name]
    data = pd.DataFrame({name: column, 7: [False, True]})

    def model(rows):
        return np.where(rows[name].isin(column[:1]) & ~rows[7], "yes", "no")

    domain = {name: column.tolist()} if name in ("float32", "infinite") else None
    explainer = suffice.Explainer(model, data, domain=domain)
    reason, contrast = explainer.sufficient(data[:1]), explainer.contrastive(data[:1])
    back = reloaded(reason)
    pd.testing.assert_frame_equal(back.witnesses, reason.witnesses)
    assert list(map(type, back.witnesses[name])) == list(map(type, reason.witnesses[name]))
    pd.testing.assert_frame_equal(reloaded(contrast).counterfactual, contrast.counterfactual)
    assert suffice.verify(through_json(reason.to_dict()), model, data).ok


@pytest.mark.parametrize("dtype", ["int16", "float32", object])
def test_an_array_comes_back_as_an_array(dtype):
    data = np.array([[0, 0], [1, 1]], dtype=dtype)
    explainer = suffice.Explainer(
        lambda rows: rows.sum(axis=1) > 0, data, domain={"x0": [0, 1], "x1": [0, 1]}
    )
    reason = explainer.sufficient(data[0])
    np.testing.assert_array_equal(reloaded(reason).witnesses, reason.witnesses, strict=True)


def test_a_polars_table_comes_back_as_pandas():
    data = pl.DataFrame({"a": ["x", None], "b": [0, 1]})
    reason = suffice.Explainer(lambda rows: rows["a"].is_null(), data).sufficient(data[:1])
    assert reloaded(reason).witnesses.to_dict("records") == [{"a": None, "b": 0}]


@pytest.mark.parametrize("labels", [pd.date_range("2020", periods=2), list(Grade), [0.5, True]])
def test_any_labels_groups_and_probabilities(labels):
    data = pd.DataFrame({"a": [0, 1, 1], "b": ["u", None, "v"], "c": [0, 1, 0]})

    def model(rows):
        return np.array(list(labels), dtype=object)[rows.a]

    explainer = suffice.Explainer(
        model,
        data,
        groups={"g": ["a", "b"]},
        domain={"c": (0, 3)},
        distribution=suffice.Independent({"c": {0: 0.5, 1: 0.5}}),
    )
    explainer.contrastive(data[:1])
    for reason in (
        explainer.sufficient(data[:1]),
        explainer.contrastive(data[:1], target=labels[1], cost={"g": 2}),
        explainer.sufficient(delta=0.9),
    ):
        assert suffice.verify(reloaded(reason), model, data).ok


def test_every_field_is_saved():
    reason = suffice.Reason.from_dict(SAVED)
    rare = dataclasses.replace(
        reason.conditions[0], dtype="int8", others=(1,), unread=True, share=0.5, runs=((0, 1),)
    )
    reason = dataclasses.replace(
        reason,
        slack=0.1,
        optimal=True,
        upper_bound=0.9,
        contributions={"a": 0.5},
        reference=suffice.Reference("log-odds", 1, 1.0, 0.0, 0.0, 0.0),
        setting=dataclasses.replace(
            reason.setting,
            one_hot=("group",),
            bands=Banding((0.5,), (0, 1)),
            titles=Titles({"a": "A"}, {1: "yes"}),
            constraints=("a < b",),
            derived=(("c", "a / b"),),
            typed=True,
            calendars={"a": "day"},
            by_zero={"c": ("nan",)},
            tested=("a",),
            partial=True,
            dummies=("home",),
            images=Images((1, 1), 1, 0.0, 1.0, 1),
        ),
        question=dataclasses.replace(
            reason.question,
            within=(1.0, 2.0),
            only=("a",),
            size=2,
            loss="kl",
        ),
        _evidence=KnownEvidence(
            conditions=(rare,), score=0.1, counterfactual_score=0.9, ranked=("a",), may_widen=True
        ),
    )
    saved, shared = reason.to_dict(), vars(reason.question)
    rule = RuleQuestion(**shared, precision=0.5)
    limits = {"increase": ("a",), "decrease": ("b",), "bounds": {"a": (0, 1)}}
    plan = RecourseQuestion(**shared, **limits, effort={"a": 2.0}, margin=0.1, neighbours=3)
    for record, kinds in (
        *((codec_of(type(asked)).save(asked), (asked,)) for asked in (rule, plan)),
        (saved, (reason, KnownEvidence)),
        (saved["question"], (reason.question,)),
        (saved["setting"], (reason.setting,)),
        (saved["conditions"][0], (suffice.Condition,)),
    ):
        names = {field.name for kind in kinds for field in dataclasses.fields(kind)}
        assert names - {"_evidence"} <= set(record)


def test_a_file_of_format_1_keeps_its_meaning():
    reason = suffice.Reason.from_dict(SAVED)
    assert (reason.kind, reason.prediction, reason.minimality) == (
        "sufficient",
        "refused",
        "minimum",
    )
    assert reason.features == ("income", "housing")
    assert [str(condition) for condition in reason.conditions] == [
        "income <= 35,000",
        "housing in {free, rent}",
    ]
    assert reason.question.row["opened"] == pd.Timestamp("2024-03-01")
    assert reason.setting.domain == {"age": (18, 100)}
    assert reason.witnesses.housing.cat.categories.tolist() == ["free", "own", "rent"]
    again = reason.to_dict()
    assert {key: again[key] for key in SAVED} == SAVED


def test_keys_that_a_later_version_adds_are_ignored():
    later = SAVED | {"signature": "abc", "question": SAVED["question"] | {"patience": 3}}
    assert suffice.Reason.from_dict(later) == suffice.Reason.from_dict(SAVED)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ([SAVED], "not a saved reason"),
        (SAVED | {"format": 2}, "format 2.*Upgrade"),
        (SAVED | {"format": True}, "format is True"),
        ({key: value for key, value in SAVED.items() if key != "features"}, "lacks.*'features'"),
        (SAVED | {"features": "income"}, "features is 'income', not a list"),
        (SAVED | {"minimality": "best"}, "minimality is 'best'"),
        (SAVED | {"kind": "contrastive"}, "kind differs"),
        (SAVED | {"lower_bound": math.nan}, "lower_bound is nan"),
        (SAVED | {"prediction": {"$type": "timestamp", "value": ["now", None]}}, "is no value"),
        (SAVED | {"witnesses": [{"income": 1}]}, "witnesses does not have the columns"),
        (SAVED | {"witnesses": [SAVED["witnesses"][0] | {"income": 0.5}]}, "'income' cannot hold"),
        (SAVED | {"witnesses": [SAVED["witnesses"][0] | {"housing": "x"}]}, "'housing' cannot"),
    ],
)
def test_a_malformed_reason_is_refused_by_name(saved, message):
    with pytest.raises(suffice.InputError, match=message):
        suffice.Reason.from_dict(saved)


@pytest.mark.parametrize(
    "content", [b"", b'{"format": 1', b"\xff\x00\x01", b"{}\n{}", b"[" * 10**5], ids=len
)
def test_a_file_that_is_not_json(tmp_path, content):
    (tmp_path / "reason.json").write_bytes(content)
    with pytest.raises(suffice.InputError, match="not one JSON document"):
        read_saved(tmp_path / "reason.json")
    with pytest.raises(suffice.InputError, match="Cannot read"):
        read_saved(tmp_path / "absent.json")


def places(saved, path=()):
    yield path
    if isinstance(saved, (dict, list)):
        for key in saved if isinstance(saved, dict) else range(len(saved)):
            yield from places(saved[key], (*path, key))


@pytest.mark.parametrize(
    "junk",
    [None, True, -1, 10**400, 0.5, "", [], [[]], {}, {"$type": [], "value": 1}],
    ids=lambda junk: repr(junk)[:12],
)
def test_any_damage_loads_or_gets_an_input_error(junk):
    for path in list(places(SAVED))[1:]:
        saved = part = through_json(SAVED)
        for key in path[:-1]:
            part = part[key]
        part[path[-1]] = junk
        try:
            reason = suffice.Reason.from_dict(saved)
        except suffice.InputError:
            continue
        assert suffice.Reason.from_dict(through_json(reason.to_dict())) == reason, path
