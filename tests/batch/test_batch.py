import itertools
import os
import threading
from contextlib import closing

import pandas as pd
import polars as pl
import pytest

from suffice import (
    Explainer,
    Failure,
    InputError,
    NoReasonError,
    SufficeError,
    SufficeWarning,
    UnsupportedError,
)
from suffice.batch.job import Job
from suffice.batch.workers import stream_answers
from suffice.errors import message_of, option, warn
from suffice.questions.reasons.evidence import ExactEvidence
from suffice.questions.reasons.spec import SUFFICIENT
from tests.files.loans import loan_model, loans

ROWS = loans().head(20)


@pytest.fixture(scope="module")
def explainer():
    return Explainer(loan_model(), loans())


def saved(reasons):
    return [reason.to_dict() for reason in reasons]


@pytest.mark.parametrize(
    ("n_jobs", "kind", "options"),
    [
        (1, "sufficient", {"delta": 0.9}),
        (1, "contrastive", {}),
        pytest.param(2, "sufficient", {}, marks=pytest.mark.slow),
    ],
)
def test_a_batch_answers_as_single_calls_do(n_jobs, kind, options, explainer):
    rows = ROWS.astype({"age": float})
    rows.loc[2, "city"], rows.loc[4, "age"] = "Bonn", 40.5
    singles = [getattr(explainer, kind)(row, **options) for _, row in rows.iterrows()]
    assert saved(explainer.batch(rows, kind=kind, n_jobs=n_jobs, **options)) == saved(singles)


def test_costly_fields_are_worked_out_only_if_asked_for(explainer, monkeypatch):
    monkeypatch.setattr(ExactEvidence, "conditions", property(lambda self: 1 / 0))
    assert len(explainer.batch(ROWS)) == 20
    with pytest.raises(SufficeError, match="ZeroDivisionError"):
        explainer.batch(ROWS, evidence=True)


def test_rows_come_in_any_container(explainer):
    rows = ROWS.dropna().head(3)
    expected = explainer.batch(rows)
    for other in (pl.from_pandas(rows), rows.to_dict("records"), rows.to_numpy()):
        assert explainer.batch(other) == expected
    assert (len(expected), explainer.batch([]), explainer.batch(rows.head(0))) == (3, [], [])


def test_failures_are_recorded_or_raised(explainer):
    rows = ROWS.head(3).to_dict("records")
    rows[1]["age"] = "old"
    first, failure, last = explainer.batch(rows, errors="record")
    assert (first, last) == (explainer.sufficient(rows[0]), explainer.sufficient(rows[2]))
    assert (type(failure), failure.row, failure.to_dict()["error"]) == (Failure, 1, "InputError")
    assert "'old'" in str(failure)
    with pytest.raises(InputError, match=r"Row 1: .*'old'"):
        explainer.batch(rows)


def test_a_failure_keeps_its_counterexample(explainer):
    (failure,) = explainer.batch(ROWS.head(1), errors="record", exclude=explainer.features)
    assert isinstance(failure.error, NoReasonError)
    assert loan_model().predict(failure.error.counterexample) != loan_model().predict(ROWS)[0]


@pytest.mark.parametrize(
    "options",
    [
        {"exclude": ["agee"]},
        {"delta": 2},
        {"detla": 0.5},
        {"kind": "contrastive", "target": "maybe"},
        {"n_jobs": 0},
        {"errors": "ignore"},
        {"client": "a name"},
    ],
    ids=str,
)
def test_a_fault_of_the_question_is_never_recorded(options, explainer):
    with pytest.raises(InputError):
        explainer.batch(ROWS, **{"errors": "record"} | options)


def test_an_option_of_another_question_is_named_as_such(explainer):
    with pytest.raises(InputError, match="precision belongs to rule questions, not to sufficient"):
        explainer.batch(ROWS, precision=0.9)
    with pytest.raises(InputError, match="Unknown option 'deltas'"):
        explainer.batch(ROWS, deltas=0.9)


def test_a_question_that_no_row_could_answer():
    with pytest.raises(UnsupportedError):
        Explainer(lambda rows: rows.age > 40, loans()).batch(ROWS, errors="record")


def test_a_model_that_cannot_travel():
    lock = threading.Lock()
    explainer = Explainer(lambda rows: (rows.age > 40) | lock.locked(), loans()[["age"]])
    with pytest.raises(InputError, match="cannot be sent to workers"):
        explainer.batch(ROWS, n_jobs=2)


@pytest.mark.slow
def test_workers_read_little_ahead_warn_and_survive_a_deadly_row():
    def finish(reason, query):
        if reason.question.row["n"] == 2:
            os._exit(1)
        warn("Mind this " + option("time_limit"))
        return reason.question.row["n"], os.environ["OMP_NUM_THREADS"], os.getpid()

    context = Explainer(lambda rows: rows.n > 1, pd.DataFrame({"n": range(4)}))._context
    read = itertools.count()
    endless = ([2 if n == 5 else n % 2] for n in read)
    stream = stream_answers(Job(context, SUFFICIENT, {}, finish), endless, 2, None)
    with closing(stream), pytest.warns(SufficeWarning, match="Mind this") as warned:
        answers = list(itertools.islice(stream, 9))
    assert message_of(warned[0].message).for_shell == "Mind this --time-limit"
    failure = answers.pop(5)
    assert (failure.row, "worker died" in failure.message, len(warned)) == (5, True, 1)
    assert [answer[:2] for answer in answers] == [(n % 2, "1") for n in range(9) if n != 5]
    assert os.getpid() not in {answer[2] for answer in answers}
    assert next(read) < 2100
