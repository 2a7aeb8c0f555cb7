"""The predictions of a subject's model, within a deadline."""

from __future__ import annotations

import numpy as np

from suffice.questions.subject import Subject
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.pace import Pace


def pace_of(subject: Subject) -> Pace:
    return subject.shared(_pace)


def predict_within(subject: Subject, rows: Floats, deadline: Deadline) -> Ints:
    """The class of each row, or `TimeLimitError`."""
    deadline.overtime.check()
    return pace_of(subject).predict(subject.predict, rows, deadline)


def _pace(subject: Subject) -> Pace:
    return Pace(lambda count: subject.predict(subject.data.take(np.arange(count), 0, mode="wrap")))
