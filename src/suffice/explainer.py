"""The front door: one model, its data, and every question that can be put to them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from suffice.batch.calls import explain_rows, notices
from suffice.context.rows import locate_all
from suffice.context.validation import open_context, warn_of_data
from suffice.distributions.base import Distribution
from suffice.engines.workspace import Workspace
from suffice.questions.audit.answer import Audit
from suffice.questions.audit.spec import AUDIT
from suffice.questions.change.answer import Change
from suffice.questions.change.spec import EXPLAIN_CHANGE
from suffice.questions.checks.answer import Check
from suffice.questions.checks.spec import IGNORES, MONOTONE, VERSUS
from suffice.questions.compare.answer import Comparison
from suffice.questions.compare.spec import COMPARE
from suffice.questions.dependence.answer import Dependence
from suffice.questions.dependence.spec import DEPENDENCE
from suffice.questions.ranges.answer import ScoreRange
from suffice.questions.ranges.spec import SCORE_RANGE
from suffice.questions.reasons import spec as reasons
from suffice.questions.reasons.answer import Reason
from suffice.questions.reasons.reason_set import ReasonSet
from suffice.questions.reasons.spec import USUAL_SIZE
from suffice.questions.recourse.answer import Plan, PlanSet
from suffice.questions.recourse.spec import PLANS, RECOURSE
from suffice.questions.rules.answer import Rule, RuleSet
from suffice.questions.rules.spec import RULE, RULES
from suffice.questions.spec import A, Spec
from suffice.questions.what_if.answer import WhatIf
from suffice.questions.what_if.spec import WHAT_IF
from suffice.report import gathering
from suffice.results.estimate import Estimate
from suffice.results.question import Kind, Loss, Method, Unit
from suffice.results.text import counted
from suffice.weights import schemes

Within: TypeAlias = float | tuple[float, float] | None


class Explainer:
    """Tells why a model decides as it does.

    A row makes a question local, and a `delta` makes it probabilistic. A row is a Series, a dict,
    a one-row table or a sequence. Every `time_limit` is in seconds, with None for no limit;
    running out of time weakens an answer's label, never its truth.

    Parameters
    ----------
    model
        A fitted estimator, pipeline or booster, `Bands`, an `OrthogonalDNF`, or a function from
        rows to labels or numbers.
    data
        A pandas, polars or Arrow table, or a dense or sparse matrix, of rows like the model's.
        Columns are matched by name when the model knows its names; the others are ignored.
        Or an array or tensor of images, with any channels first or last: a row is then an image.
    distribution
        How a probabilistic question redraws features: "independent", "uniform", "empirical",
        "marginal", "conditional", or an `Independent`, `Empirical`, `Marginal`, `Conditional` or
        `Sampler`.
    domain
        What "whatever the rest" ranges over, as `{column: (low, high) or [values]}`. By default,
        a category's known levels; all numbers under a tree model, and the data's range otherwise.
        For images, one `(low, high)` for every pixel; by default their common range.
    patch
        For images: a feature is a square of this many pixels a side, over all channels.
    groups
        `{name: [columns]}` that count as one feature and range over the data's combinations.
    constraints
        What every row meets, written as for `DataFrame.query`, such as `["bill <= limit"]`. They
        narrow the domain of exact questions.
    derived
        Inputs of the model that follow from other columns, such as `{"usage": "bill / limit"}`.
        They are no features, and are recomputed wherever their sources change.
    feature_titles, class_titles
        The words to print for a feature or a class. Fields and saved keys keep the real names.
    random_state
        The seed of all sampling.
    n_threads
        How many threads the kernels may use; by default, one for each core.
    """

    def __init__(
        self,
        model: Any,
        data: Any,
        *,
        distribution: str | Distribution = "independent",
        domain: Mapping[Any, Any] | tuple[float, float] | None = None,
        patch: int = 1,
        groups: Mapping[str, Sequence[Any]] | None = None,
        constraints: Iterable[str] | None = None,
        derived: Mapping[Any, str] | None = None,
        feature_titles: Mapping[Any, str] | None = None,
        class_titles: Mapping[Any, str] | None = None,
        random_state: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self._context = open_context(
            Workspace,
            model,
            data,
            distribution,
            domain,
            groups,
            random_state,
            n_threads,
            patch=patch,
            constraints=constraints,
            derived=derived,
            feature_titles=feature_titles,
            class_titles=class_titles,
        )
        warn_of_data(self._context)

    def __repr__(self) -> str:
        return f"<Explainer: {self.form}, {counted(len(self.features), 'feature')}>"

    @property
    def features(self) -> tuple[str, ...]:
        """The names that reasons are made of, in column order."""
        return self._context.features.names

    @property
    def form(self) -> str:
        """How the model was read: "trees", "linear", "network" or "black box"."""
        return self._context.form.name

    def predict(self, rows: Any) -> np.ndarray:
        """The labels that the explained form gives to a table, or a regressor's numbers."""
        context, coded = locate_all(self._context, rows)
        if context.regressor:
            return context.scores(coded)
        return context.classes.decode(context.predict(coded))

    def sufficient(
        self,
        row: Any = None,
        *,
        delta: float | None = None,
        relative: bool = False,
        size: int | None = None,
        method: Method = "shrink",
        cost: Mapping[Any, float] | None = None,
        exclude: Iterable[Any] = (),
        only: Iterable[Any] | None = None,
        loss: Loss = "flip",
        unit: Unit = "feature",
        within: Within = None,
        epsilon: float | None = None,
        confidence: float = 0.99,
        time_limit: float | None = 60,
    ) -> Reason:
        """Features whose values settle the prediction of `row`, or of every row.

        Parameters
        ----------
        delta
            Settle it with at least this probability, rather than always.
        relative
            Read `delta` as the share of the gap between no feature and all of them.
        size
            In place of `delta`: at most this many features, and their value. For a row, they are
            those that push its score towards the decision, each with its contribution.
        method
            "shrink" drops features while it can, "grow" adds them and then drops the spare ones,
            and "minimum" proves that no reason is smaller or, with `cost`, cheaper.
        cost
            What each feature costs; those left out cost 1.
        exclude, only
            Features that the reason may not use, or the only ones that it may.
        loss
            What a global question with `delta` or `size` measures: "flip", how often the class
            changes; "variance", of the score; or "kl", the information in the probabilities.
            A regressor has no class to flip, so its default is "variance".
        unit
            "split" views a single tree as a function of its distinct tests.
        within
            For a regressor: how far the prediction may move and still count as the same. A pair
            gives the distances below and above, of which one may be infinite. By default, a tenth
            of the range between the first and the last decile of its predictions on the data.
        epsilon
            Confine an exact question to numbers within this share of each column's range.
        confidence
            How sure a sampled answer must be.

        Raises
        ------
        NoReasonError
            If the allowed features hold no reason; it carries the best value or a counterexample.
        """
        return self._answer(reasons.SUFFICIENT, locals())

    def contrastive(
        self,
        row: Any = None,
        *,
        target: Any = None,
        delta: float | None = None,
        relative: bool = False,
        size: int | None = None,
        method: Method = "shrink",
        cost: Mapping[Any, float] | None = None,
        exclude: Iterable[Any] = (),
        only: Iterable[Any] | None = None,
        loss: Loss = "flip",
        unit: Unit = "feature",
        within: Within = None,
        epsilon: float | None = None,
        confidence: float = 0.99,
        time_limit: float | None = 60,
    ) -> Reason:
        """Features that can change the prediction of `row`, or of every row.

        `target` is the class that the row should reach or, for a regressor, "above" or "below".
        The other options are as for `sufficient`.
        """
        return self._answer(reasons.CONTRASTIVE, locals())

    def rule(
        self,
        row: Any,
        *,
        precision: float = 0.95,
        size: int | None = None,
        exclude: Iterable[Any] = (),
        only: Iterable[Any] | None = None,
        within: Within = None,
        confidence: float = 0.99,
        time_limit: float | None = 60,
    ) -> Rule:
        """Conditions that the row meets, with as many real rows as possible that get its class.

        Parameters
        ----------
        precision
            The share of the real rows inside the rule that must get the row's class. It is
            confirmed, with this `confidence`, on rows of the data that the search did not see.
        size
            The most features that the rule may test.
        """
        return self._answer(RULE, locals())

    def rules(
        self,
        *,
        limit: int = 8,
        coverage: float = 0.9,
        target: Any = None,
        precision: float = 0.95,
        size: int | None = 4,
        exclude: Iterable[Any] = (),
        only: Iterable[Any] | None = None,
        confidence: float = 0.99,
        time_limit: float | None = 60,
    ) -> RuleSet:
        """Up to `limit` rules that together cover this share of the data: the model in brief.

        With `target`, they are all for that class, and cover this share of its rows. The other
        options are as for `rule`.
        """
        return self._answer(RULES, locals())

    def recourse(
        self,
        row: Any,
        *,
        target: Any = None,
        effort: Mapping[Any, float] | None = None,
        exclude: Iterable[Any] = (),
        only: Iterable[Any] | None = None,
        increase: Iterable[Any] = (),
        decrease: Iterable[Any] = (),
        bounds: Mapping[Any, Any] | None = None,
        size: int | None = None,
        margin: float = 0.0,
        neighbours: int | None = None,
        within: Within = None,
        time_limit: float | None = 60,
    ) -> Plan:
        """The least change that gets the row another decision, or the `target`.

        Parameters
        ----------
        effort
            By column, what it takes to move a number by one unit (by default, one over its robust
            spread in the data), or to change a category or a missing value (by default, 1).
        exclude, only
            Features that may not change, or the only ones that may.
        increase, decrease
            Columns that may move only that way.
        bounds
            `{column: (low, high) or [values]}`, in place of the data's range.
        size
            The most features that may change.
        margin
            The plan must work with each changed number off by this share of its range.
        neighbours
            Keep to the values of this many of the nearest real rows that have the outcome.

        Raises
        ------
        NoReasonError
            If it is proved that no plan exists. It says which restriction is in the way.
        """
        return self._answer(RECOURSE, locals())

    def plans(
        self,
        row: Any,
        k: int = 3,
        *,
        target: Any = None,
        effort: Mapping[Any, float] | None = None,
        exclude: Iterable[Any] = (),
        only: Iterable[Any] | None = None,
        increase: Iterable[Any] = (),
        decrease: Iterable[Any] = (),
        bounds: Mapping[Any, Any] | None = None,
        size: int | None = None,
        margin: float = 0.0,
        neighbours: int | None = None,
        within: Within = None,
        time_limit: float | None = 60,
    ) -> PlanSet:
        """The `k` nearest plans whose features do not contain one another. See `recourse`."""
        return self._answer(PLANS, locals())

    def score_range(
        self,
        row: Any,
        *,
        unknown: Iterable[Any] = (),
        tolerance: Mapping[Any, float] | None = None,
        of: Any = None,
        time_limit: float | None = 60,
    ) -> ScoreRange:
        """The least and the greatest score of a row whose values are uncertain, and its decision.

        Parameters
        ----------
        unknown
            Features that may have any value of the domain that is present. The row may lack them.
        tolerance
            `{column: distance}`: by how much a number may be off, in the column's own units.
        of
            The class whose probability is the score. By default the second of two, or the row's.
        """
        return self._answer(SCORE_RANGE, locals())

    def what_if(
        self, row: Any, feature: Any, *, of: Any = None, time_limit: float | None = 60
    ) -> WhatIf:
        """The row's score and prediction for each range or level of one feature, as a table.

        Among more than two classes, the score is by default the probability of the row's own.
        """
        return self._answer(WHAT_IF, locals())

    def explain_change(
        self,
        before: Any,
        after: Any,
        *,
        of: Any = None,
        within: Within = None,
        time_limit: float | None = 60,
    ) -> Change:
        """Why the score, or the decision, of the row `after` differs from that of `before`.

        Parameters
        ----------
        of
            The class whose probability is the score: by default the second of two, or the new one.
        within
            For a regressor: how near the fewest changes must come to the new prediction.
        """
        given = _arguments(locals())
        return EXPLAIN_CHANGE.answer(self._context, given.pop("after"), **given)

    def dependence(
        self,
        features: Iterable[Any],
        rows: Any = None,
        *,
        of: Any = None,
        time_limit: float | None = 60,
    ) -> Dependence:
        """For each row of a table, by default the data: what can these features alone change?

        The answer is a table, which prints as a summary by group, with likely proxies. A column
        of the data that the model does not take may be named too. `of` is as for `what_if`.
        """
        return self._answer(DEPENDENCE, locals())

    def ignores(self, features: Iterable[Any], *, time_limit: float | None = 60) -> Check:
        """Whether no prediction in the domain depends on these features; if one does, how much."""
        return self._answer(IGNORES, locals())

    def monotone(
        self,
        feature: Any,
        *,
        of: Any = None,
        increasing: bool = True,
        time_limit: float | None = 60,
    ) -> Check:
        """Whether raising a feature never lowers the score; unless `increasing`, never raises it.

        The score is a regressor's number, what `Bands` cuts, or the probability of the class `of`,
        which is by default the second of two.
        """
        return self._answer(MONOTONE, locals())

    def versus(self, challenger: Any, *, time_limit: float | None = 60) -> Check:
        """Whether a second model decides as this one does: if not, where, and by how much.

        It must give the same classes or, for a regressor, numbers.
        """
        return self._answer(VERSUS, locals())

    def value(
        self,
        features: Iterable[Any],
        row: Any = None,
        *,
        kind: Kind = "sufficient",
        loss: Loss = "flip",
        within: Within = None,
        confidence: float = 0.99,
    ) -> Estimate:
        """The probability that these features keep the prediction or, if contrastive, flip it."""
        return self._answer(reasons.VALUE, locals())

    def curve(
        self,
        row: Any = None,
        *,
        kind: Kind = "sufficient",
        loss: Loss = "flip",
        within: Within = None,
        confidence: float = 0.99,
        time_limit: float | None = 60,
    ) -> pd.DataFrame:
        """For each size, the best set found, its value and, where known, a bound on any set."""
        return self._answer(reasons.CURVE, locals())

    def reasons(
        self,
        row: Any = None,
        *,
        kind: Kind = "sufficient",
        prefer: Any = None,
        limit: int | None = 10_000,
        target: Any = None,
        delta: float | None = None,
        relative: bool = False,
        cost: Mapping[Any, float] | None = None,
        exclude: Iterable[Any] = (),
        only: Iterable[Any] | None = None,
        loss: Loss = "flip",
        unit: Unit = "feature",
        within: Within = None,
        epsilon: float | None = None,
        confidence: float = 0.99,
        time_limit: float | None = 60,
    ) -> ReasonSet:
        """The subset-minimal reasons, or the preferred ones among them.

        Parameters
        ----------
        prefer
            Weights by feature (those left out weigh 0), the name of a weighting scheme,
            "smallest", or a list of priority tiers.
        limit
            The most reasons to hold; None for all.
        cost
            Keep only the reasons of least cost. The other options are as for `sufficient`.
        """
        return self._answer(reasons.REASONS, locals())

    def count(
        self,
        row: Any,
        *,
        kind: Kind = "sufficient",
        unit: Unit = "feature",
        within: Within = None,
        epsilon: float | None = None,
        time_limit: float | None = 60,
    ) -> int:
        """The exact number of subset-minimal reasons for a row."""
        return self._answer(reasons.COUNT, locals())

    def direct(self, row: Any, *, unit: Unit = "feature", within: Within = None) -> Reason:
        """The row's path through a single tree, as a sufficient reason."""
        return self._answer(reasons.DIRECT, locals())

    def relevance(
        self,
        row: Any,
        *,
        unit: Unit = "feature",
        within: Within = None,
        epsilon: float | None = None,
        time_limit: float | None = 60,
    ) -> dict[str, str]:
        """Each feature as "necessary" (in every minimal reason), "relevant" or "irrelevant"."""
        return self._answer(reasons.RELEVANCE, locals())

    def audit(
        self,
        features: Iterable[Any],
        row: Any,
        *,
        within: Within = None,
        epsilon: float | None = None,
        confidence: float = 0.99,
        time_limit: float | None = 60,
    ) -> Audit:
        """Whether an explanation from elsewhere, such as SHAP's top features, is sufficient."""
        return self._answer(AUDIT, locals())

    def weights(
        self,
        name: str,
        row: Any = None,
        *,
        unit: Unit = "feature",
        within: Within = None,
        time_limit: float | None = 60,
    ) -> pd.Series[Any]:
        """A weight for each feature or test, by a named scheme such as "shap"."""
        return schemes.weights_series(self._context, name, row, unit, time_limit, within)

    def batch(
        self,
        rows: Any,
        *,
        kind: str = "sufficient",
        n_jobs: int = 1,
        errors: Literal["raise", "record"] = "raise",
        client: Any = None,
        evidence: bool = False,
        **options: Any,
    ) -> list[Any]:
        """One answer for each row, in order, whatever the number of workers.

        Parameters
        ----------
        kind
            "sufficient" or "contrastive" for a `Reason`, "rule" for a `Rule`, or "recourse" for
            a `Plan`.
        n_jobs
            Worker processes; -1 for one on each core.
        errors
            With "record", a row that fails gives a `Failure` and the rest go on.
        client
            A Dask `distributed.Client` whose workers take the place of local ones.
        evidence
            Work out conditions, witnesses and counterfactuals in the workers, not on first use.
        options
            As for the method of that name; `time_limit` applies to each row.
        """
        return explain_rows(self._context, rows, kind, n_jobs, errors, client, evidence, options)

    def notices(
        self,
        rows: Any,
        *,
        size: int = USUAL_SIZE,
        carry: Iterable[Any] = (),
        n_jobs: int = 1,
        **options: Any,
    ) -> pd.DataFrame:
        """For each row of a table: its score, its decision and the reasons that push towards it.

        Each reason has the row's value, and its contribution to the score. `probability` is the
        chance that they settle the decision. A row without reasons has a `message` that says why.

        Parameters
        ----------
        carry
            Columns of `rows` to copy, such as an applicant's ID.
        options
            As for `sufficient`.
        """
        schema = self._context.schema
        rows = schema.select(rows) if schema.images else rows
        return notices(self._context, rows, carry, n_jobs, {"size": size, **options})

    def compare(
        self,
        rows: Any,
        weights: Any = None,
        *,
        unit: Unit = "feature",
        within: Within = None,
        time_limit: float | None = 60,
    ) -> Comparison:
        """How much the choice of weights changes the preferred reasons of these rows."""
        return self._answer(COMPARE, locals())

    def report(
        self,
        path: str | os.PathLike[str],
        rows: Any = (),
        *,
        delta: float = 0.9,
        relative: bool = True,
        prefer: Any = "smallest",
        within: Within = None,
        recourse: Mapping[str, Any] | None = None,
        protected: Iterable[Any] = (),
        increasing: Iterable[Any] = (),
        decreasing: Iterable[Any] = (),
        challenger: Any = None,
        sample: int = 200,
        title: str = "Why the model decides as it does",
        time_limit: float | None = 60,
    ) -> Path:
        """Write a review of the model and the chosen rows, as one self-contained HTML file.

        Parameters
        ----------
        rows
            Row numbers in the data, a table, or a list of rows.
        delta, relative
            The question of the global reasons.
        prefer
            Which alternative reasons to show for a row, as for `reasons`.
        recourse
            The options of `recourse` for each row, such as `{"exclude": ["sex"]}`.
        protected
            Features, or other columns of the data, to test with `dependence` and `ignores`. No
            plan changes them.
        increasing, decreasing
            Features with which the score should only rise, or only fall.
        challenger
            Another model, to compare with `versus`.
        sample
            How many rows of the data to explain when counting how often each feature is used.
        """
        self._context.require_table("report")
        return gathering.write_report(self._context, **_arguments(locals()))

    def _answer(self, spec: Spec[A], local: dict[str, Any]) -> A:
        given = _arguments(local)
        return spec.answer(self._context, given.pop("row", None), **given)


def _arguments(local: dict[str, Any]) -> dict[str, Any]:
    """Those of a method, from its `locals()`, so that no signature is spelled twice."""
    given = local.copy()
    del given["self"]
    return given
