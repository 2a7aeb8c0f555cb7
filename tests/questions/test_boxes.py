"""The search for boxes against plain counting, and its moves against all that there are."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from suffice.questions.rules import boxes

SEEDS = st.integers(0, 10_000)


def problem_of(seed, size):
    rng = np.random.default_rng(seed)
    n_bins, ordered = np.array([6, 5, 4, 3]), np.array([True, True, False, False])
    bins = np.array([rng.integers(count, size=400) for count in n_bins], dtype=np.uint8)
    score = bins[0] + 2.0 * (bins[2] == 1) - bins[1] + rng.normal(size=400)
    right = rng.choice([boxes.HIT, boxes.COVERED], 400, p=[0.9, 0.1])
    labels = np.where(score > 0, right, boxes.MISS).astype(np.uint8)
    own, allowed = rng.integers(n_bins - ~ordered), rng.random(4) < 0.8
    rows = boxes.BinnedRows.of(bins, n_bins, ordered, np.arange(4))
    return rows, boxes.Problem(labels, own, allowed, size, 0.95, 1.0)


@given(SEEDS, st.integers(1, 4))
def test_each_box_is_allowed_and_rightly_counted(seed, size):
    rows, problem = problem_of(seed, size)
    for trace in boxes.traces(rows, problem):
        for kept, counts in zip(trace.boxes, trace.counts, strict=True):
            inside = kept[np.arange(4), rows.by_row].all(axis=1)
            assert counts.tolist() == np.bincount(problem.labels[inside], minlength=3).tolist()
            tested = ~kept.all(axis=1)
            assert kept[np.arange(4), problem.own].all()
            assert tested.sum() <= size
            assert problem.allowed[tested].all()


@given(SEEDS, st.integers(0, 5), st.sampled_from([0.0, 0.5, 3.0]))
def test_the_best_interval_is_the_best_of_all(seed, own, penalty):
    gains, kept = np.random.default_rng(seed).normal(size=7), np.zeros(7, dtype=bool)
    cost = boxes._best_interval.py_func(gains, own, penalty, kept)
    best = max(
        gains[low : high + 1].sum() + max(gains[6], 0) - penalty * (1 + (low > 0) + (high < 5)) / 2
        for low in range(own + 1)
        for high in range(own, 6)
    )
    assert gains @ kept - penalty * cost == pytest.approx(best)


@given(SEEDS, st.integers(0, 4), st.sampled_from([0.0, 0.5, 3.0]))
def test_the_best_levels_are_the_best_of_all(seed, own, penalty):
    gains, kept = np.random.default_rng(seed).normal(size=6), np.zeros(6, dtype=bool)
    cost = boxes._best_levels.py_func(gains, own, penalty, kept)
    best = max(
        gains[:5] @ chosen - penalty * (3 + min(sum(chosen), 5 - sum(chosen))) / 4
        for chosen in itertools.product([0, 1], repeat=5)
        if chosen[own]
    )
    assert gains @ kept - penalty * cost == pytest.approx(best)


@given(SEEDS, st.integers(0, 400))
def test_boxes_are_rightly_recounted_on_the_first_rows(seed, count):
    rows, problem = problem_of(seed, 4)
    kept, first = next(boxes.traces(rows, problem)).boxes, rows.by_row[:count]
    for box, counts in zip(kept, boxes.recount(first, problem.labels, kept), strict=True):
        labels = problem.labels[:count][box[np.arange(4), first].all(axis=1)]
        assert counts.tolist() == np.bincount(labels, minlength=3).tolist()
