"""Compiles every kernel, by putting each kind of question to small models."""

import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import suffice
from suffice.errors import InputError, SufficeError
from suffice.files.paths import quoted
from suffice.runtime.jit import cache_folder
from suffice.runtime.progress import Progress, announce

_SECONDS = 2.0


def compile_all(n_jobs: int) -> None:
    folder = cache_folder()
    if folder is None:
        raise InputError("There is no home folder to keep kernels in. Set NUMBA_CACHE_DIR.")
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise InputError(
            f"Cannot write to {quoted(folder)}. Set NUMBA_CACHE_DIR to a folder that can be."
        )
    workers = joblib.Parallel(
        min(joblib.effective_n_jobs(n_jobs), len(EXERCISES)), return_as="generator_unordered"
    )
    with Progress("Compiling", len(EXERCISES)) as progress:
        for _ in workers(map(joblib.delayed(run), EXERCISES)):
            progress.advance()
    announce(f"The kernels are in {quoted(folder)}.")


def run(exercise: Callable[[pd.DataFrame, Any], None]) -> None:
    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(600, 10)), columns=list("abcdefghij")
    )
    with warnings.catch_warnings(action="ignore"):
        exercise(table, table.a + table.b * table.c + table.iloc[:, 3:].sum(axis=1) / 2)


def _ask(question: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Printing and saving work out the evidence."""
    with suppress(SufficeError):
        answer = question(*arguments, time_limit=_SECONDS, **options)
        str(answer), getattr(answer, "to_dict", str)()
        return answer
    return None


def _forest(table: pd.DataFrame, score: Any, depth: int | None = 4) -> Any:
    return RandomForestClassifier(8, max_depth=depth, random_state=0).fit(table, score > 0)


def _exact_ensemble(table: pd.DataFrame, score: Any) -> None:
    explainer = suffice.Explainer(_forest(table, score), table)
    for row in table.head(3).to_dict("records"):
        _ask(explainer.sufficient, row, method="minimum")
        _ask(explainer.contrastive, row)


def _recourse_and_proofs(table: pd.DataFrame, score: Any) -> None:
    model = _forest(table, score)
    explainer = suffice.Explainer(model, table)
    suffice.verify(explainer.recourse(table.iloc[0]), model, table)
    _ask(explainer.dependence, ["a"])
    _ask(explainer.score_range, table.iloc[0], unknown=["a", "b"])
    _ask(explainer.versus, _forest(table, score, 3))
    _ask(explainer.dependence, list(table), table.head(9))  # Too many settings to sweep.


def _long_searches(table: pd.DataFrame, score: Any) -> None:
    """Annealing is compiled only once a search has run for long."""
    model = ExtraTreesClassifier(random_state=0).fit(table, score > 0)
    _ask(suffice.Explainer(model, table).recourse, table.iloc[score.abs().argmax()])


def _one_tree(table: pd.DataFrame, score: Any) -> None:
    model = DecisionTreeClassifier(random_state=0).fit(table, score > 0)
    explainer, row = suffice.Explainer(model, table), table.iloc[0]
    for kind in (explainer.sufficient, explainer.contrastive):
        for asked in (None, row):
            suffice.verify(kind(asked, delta=0.5, relative=True), model, table)
    for unit in ("feature", "split"):
        str(explainer.direct(row, unit=unit))
        _ask(explainer.sufficient, row, unit=unit, method="minimum")
        _ask(explainer.count, row, unit=unit)
        _ask(explainer.reasons, row, unit=unit, prefer="smallest")
        _ask(explainer.compare, table.head(3), unit=unit)
        for limit in (3, None):
            found = explainer.reasons(row, unit=unit, limit=limit, time_limit=_SECONDS)
            found.attribution(), found.diverse(2)


def _sampled(table: pd.DataFrame, score: Any) -> None:
    for depth, distribution in (
        (4, "independent"),
        (None, "independent"),
        (4, "marginal"),
        (4, "conditional"),
        (4, "empirical"),
    ):
        explainer = suffice.Explainer(
            _forest(table, score, depth), table, distribution=distribution
        )
        _ask(explainer.sufficient, delta=0.5, relative=True)
        _ask(explainer.sufficient, table.iloc[0], size=2)
        _ask(explainer.weights, "shap", table.iloc[0])
        _ask(explainer.weights, "importance")
    _ask(explainer.rule, table.iloc[0])
    gaps = table.mask(table > 2)
    boosted = HistGradientBoostingClassifier(max_iter=10).fit(gaps, score > 0)
    _ask(suffice.Explainer(boosted, gaps).sufficient, gaps.iloc[0], size=2)
    leafy = DecisionTreeRegressor(random_state=0).fit(table, score)  # Its leaves need two bytes.
    _ask(suffice.Explainer(leafy, table).sufficient, table.iloc[0], size=2, within=1)
    model = GradientBoostingRegressor(n_estimators=5).fit(table, score)
    suffice.verify(suffice.Explainer(model, table).sufficient(delta=0.5), model, table)


def _networks(table: pd.DataFrame, score: Any) -> None:
    for model in (LogisticRegression(), MLPClassifier((8, 4), solver="lbfgs", random_state=0)):
        explainer = suffice.Explainer(model.fit(table, score > 0), table)
        for epsilon in (None, 0.1):
            _ask(explainer.sufficient, table.iloc[0], epsilon=epsilon)
        _ask(explainer.sufficient, table.iloc[0], size=2)
        _ask(explainer.contrastive, table.iloc[0])
        _ask(explainer.recourse, table.iloc[0])
        _ask(explainer.sufficient, delta=0.5, relative=True)


def _composites(table: pd.DataFrame, score: Any) -> None:
    blend = suffice.Mean([_forest(table, score), LogisticRegression().fit(table, score > 0)])
    counts = HistGradientBoostingRegressor("poisson", max_iter=5).fit(table, np.exp(score / 4))
    for model in (blend, suffice.Bands(suffice.Product([counts, counts]), 1)):
        explainer = suffice.Explainer(model, table)
        _ask(explainer.sufficient, table.iloc[0])
        _ask(explainer.recourse, table.iloc[0])
        _ask(explainer.monotone, "a")
    folds = CalibratedClassifierCV(HistGradientBoostingClassifier(max_iter=20), cv=2)
    reason = suffice.Explainer(folds.fit(table, score > 0), table).sufficient(table.iloc[0])
    suffice.verify(reason, folds, table, time_limit=_SECONDS)


EXERCISES = (
    _exact_ensemble,
    _sampled,
    _composites,
    _networks,
    _one_tree,
    _recourse_and_proofs,
    _long_searches,
)
