"""Everything that is known before a question is asked: the model, the data and their domain."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial, wraps
from typing import Any, Self, TypeVar, cast

import numpy as np

from suffice.context import provenance
from suffice.context.constraints import constraints_of
from suffice.context.scores import (
    at_quantiles,
    bands_around,
    calling,
    refuse_random,
    scorer,
    scores_of,
)
from suffice.context.split_view import SplitView
from suffice.distributions.base import Distribution, FittedDistribution
from suffice.errors import InputError, UnsupportedError, option
from suffice.models.form import BlackBox, Classes, Form
from suffice.models.trees import Trees
from suffice.readers.cutoffs import Banded
from suffice.readers.interface import UnreadableError
from suffice.readers.nesting import untested_notes
from suffice.readers.registry import given_up, interface_of, read_form
from suffice.readers.selfcheck import CutCheck
from suffice.results.question import Banding, Setting, Titles
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline, Pace
from suffice.runtime.memo import Recent
from suffice.schema.column import Column
from suffice.schema.containers import ArrayContainer
from suffice.schema.domain import MAX_ENUMERATED, Domain
from suffice.schema.dummies import Dummies, one_hot_groups, ungrouped_dummies
from suffice.schema.features import Features
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.formulas import Constraint
from suffice.schema.steps import spread_of, steps_per_unit
from suffice.schema.table import Schema

_VARIANTS_KEPT = 8
_ROWS_OF_TWINS = 256

T = TypeVar("T")


def shared(method: Callable[[Any], T]) -> "cached_property[T]":
    """A cached property that does not depend on the cuts, so a context's `origin` holds it."""

    def get(context: "Context") -> T:
        origin = context.origin
        return method(context) if origin is None else cast(T, getattr(origin, method.__name__))

    return cached_property(wraps(method)(get))


@dataclass(frozen=True, eq=False)
class Context:
    model: Any
    black_box: BlackBox
    """The model's own `predict`."""
    form: Form
    data: Floats
    features: Features
    groups: Mapping[str, tuple[str, ...]]
    stated_domain: Mapping[str, Any]
    distribution: Distribution
    random_state: int
    n_threads: int
    unread: Mapping[int, tuple[Column, Floats]] = field(default_factory=dict)
    """The categories that the model never reads, such as IDs, as the data has them.

    `schema` and `data` give each a single code, so that their levels cost nothing.
    """
    levels_settled: bool = False
    """Whether the model is read even if it knows levels that it cannot name."""
    regressor: bool = False
    """Whether the user's model gives numbers, and `model` is bands that we laid over them."""
    constraints: tuple[Constraint, ...] = ()
    titles: Titles | None = None
    others: Mapping[str, Any] = field(default_factory=dict)
    """The data's columns that the model does not take, such as a protected one, as Series."""
    origin: "Context | None" = None
    """For the bands around one prediction of a regressor, the context that all rows share."""

    @property
    def schema(self) -> Schema:
        return self.black_box.schema

    @property
    def classes(self) -> Classes:
        return self.black_box.classes

    @property
    def trees(self) -> Trees | None:
        return self.form if isinstance(self.form, Trees) else None

    @cached_property
    def is_single_tree(self) -> bool:
        return self.trees is not None and self.trees.n_trees == 1

    def single_tree(self, need: str) -> Trees:
        """The model's one tree, or an error that begins with what needs it."""
        if self.trees is None or not self.is_single_tree:
            raise self.no_single_tree(need)
        return self.trees

    def no_single_tree(self, need: str) -> UnsupportedError:
        trees = self.trees
        found = f"form {self.form.name!r}" if trees is None else f"{trees.n_trees:,} trees"
        if trees is None and isinstance(self.form.on_inputs, Trees):
            found = "derived columns, whose tests are not free of each other"
        elif trees is None and self.form.name == "trees":
            found = "the trees of several models"
        return UnsupportedError(
            need + f" a single decision tree, but this model has {found}. "
            "Ask sufficient(row) with " + option("unit", "feature") + " instead."
        )

    def require_table(self, question: str) -> None:
        if self.schema.images is not None:
            raise UnsupportedError(
                f"{question} is for tables. Of an image, ask sufficient, contrastive or "
                "score_range; or pass the pixels as a table, with a row for each image."
            )

    @cached_property
    def by_column(self) -> Self:
        """The context in which each column of a patch is a feature."""
        features = self.domain.by_column.features
        return self if features is self.features else replace(self, features=features)

    @cached_property
    def predictions(self) -> Ints:
        """The class of each row of the data."""
        if self.regressor:
            return np.searchsorted(self.model.cuts, self.data_scores)
        return self.predict(self.data)

    @shared
    def model_data(self) -> Floats:
        """The data in the model's own columns, some of which may be derived."""
        return self.schema.model_rows(self.data)

    @shared
    def data_scores(self) -> Floats:
        return self.scores(self.data)

    @shared
    def usual_distance(self) -> float:
        """A regressor's `within` by default: a tenth of its interdecile range, to one digit."""
        low, high = np.quantile(self.data_scores, (0.1, 0.9))
        spread = (high - low) or np.ptp(self.data_scores) or 1.0
        return float(f"{spread / 10:.0e}")

    @cached_property
    def bands(self) -> Banding | None:
        """If the user's model is `Bands`."""
        model, own = self.model, isinstance(self.model, Banded) and not self.regressor
        return Banding(model.cuts, model.labels, model.of) if own else None

    @shared
    def domain(self) -> Domain:
        """The domain of exact questions."""
        return self._domain(unbounded=True) if self.form.unbounded else self.bounded_domain

    @shared
    def bounded_domain(self) -> Domain:
        """The stated domain and, elsewhere, each column's levels or range in the data."""
        return self._domain(unbounded=False)

    @shared
    def fitted(self) -> FittedDistribution:
        return self.distribution.fitted(self.data, self.bounded_domain)

    @shared
    def ranges(self) -> Floats:
        """The width of each column's bounded domain; NaN for categories and booleans."""
        if (images := self.schema.images) is not None:
            return np.full(images.size, images.high - images.low)
        ranges = np.full(len(self.schema.columns), np.nan)
        for j, values in enumerate(self.bounded_domain.box):
            if self.schema.columns[j].numeric:
                ends = [end for span in values.spans for end in span if math.isfinite(end)]
                ranges[j] = np.ptp(ends or [0.0])
        return ranges

    @shared
    def observed(self) -> list[Floats]:
        """The distinct finite values of each column of the data."""
        return [np.unique(values[np.isfinite(values)]) for values in self.data.T]

    @shared
    def spreads(self) -> Floats:
        return np.array(list(map(spread_of, self.data.T)))

    @shared
    def steps_per_unit(self) -> list[float]:
        return list(map(steps_per_unit, self.schema.columns, self.data.T, self.spreads.tolist()))

    @shared
    def dummies(self) -> tuple[Dummies, ...]:
        return ungrouped_dummies(self.schema, self.features, self.data)

    @shared
    def setting(self) -> Setting:
        schema, data = self.whole_data()
        return Setting(
            form=self.form.name,
            distribution=self.distribution.describe(),
            domain=self.stated_domain,
            groups=self.groups,
            random_state=self.random_state,
            dtypes=provenance.dtypes(self.schema.whole),
            array=isinstance(schema.container, ArrayContainer),
            versions=provenance.versions(self.model),
            model_fingerprint=self._fingerprint(),
            data_fingerprint=provenance.data_fingerprint(schema, data),
            one_hot=one_hot_groups(schema, self.features, data),
            bands=self.bands,
            titles=self.titles,
            constraints=tuple(constraint.text for constraint in self.constraints),
            derived=tuple(schema.formulas.items()),
            typed=schema.typed,
            calendars={c.name: c.step for c in self.schema.columns if c.dated and c.step} or None,
            by_zero=provenance.divisions_by_zero(schema),
            tested=self.tested,
            partial=self.form.on_inputs.partial,
            images=schema.images,
        )

    @shared
    def notes(self) -> tuple[str, ...]:
        """What every answer says of how the model was read."""
        return () if self.form.opaque else untested_notes(self.model)

    @shared
    def tested(self) -> tuple[str, ...]:
        """The columns that reach code whose shape was only probed, with values not all tried."""

        def proved(column: int) -> bool:
            feature = int(self.features.of_column[column])
            at = self.features.columns[feature].index(column)
            small = self.domain.sizes[feature] <= MAX_ENUMERATED
            return small and self._were_tried(column, self.domain.values(feature)[:, at])

        return tuple(self.schema.names[j] for j in sorted(self.form.tried) if not proved(j))

    def including(self, rows: Floats) -> Self:
        """The context for rows that join the domain: it proves nothing of values not tried."""
        tried = self.form.tried
        proved = [j for j in tried if self.schema.names[j] not in self.tested]
        new = {j: np.empty(0) for j in proved if not self._were_tried(j, rows[:, j])}
        if not new:
            return self
        form = replace(cast(Any, self.form), tried={**tried, **new})
        return self._variants.get(("untried", *new), lambda: replace(self, form=form))

    def _were_tried(self, column: int, values: Floats) -> bool:
        tried = self.form.tried[column]
        return bool(len(tried) and (np.isin(values, tried) | np.isnan(values)).all())

    @shared
    def pace(self) -> Pace:
        return Pace(lambda count: self.predict(self.data.take(np.arange(count), 0, mode="wrap")))

    def predict(self, rows: Floats) -> Ints:
        return self.form.predict(rows, self.n_threads)

    def scores(self, rows: Floats) -> Floats:
        """For `Bands` or a regressor, the model's own numbers."""
        return scores_of(self.model, self.schema, rows)

    def prediction_for(self, row: Floats) -> Any:
        """As the user is told it: a label, or a regressor's number."""
        if self.regressor:
            return float(self.scores(row[None])[0])
        return self.classes.labels[self.predict(row[None])[0]]

    def score_for(self, row: Floats | None) -> float | None:
        """What the user's `Bands` cuts."""
        return None if row is None or self.bands is None else float(self.scores(row[None])[0])

    def own_score(self, row: Floats) -> float | None:
        score = float(self.own_scores(row[None], self.predict(row[None]))[0])
        return None if math.isnan(score) else score

    def own_scores(self, rows: Floats, classes: Ints) -> Floats:
        """The model's one number; else the probability of the second of two classes, or of each
        row's own. NaN if it gives only labels."""
        if self.bands is not None or self.regressor:
            return self.scores(rows)
        if self._probabilities is None:
            return np.full(len(rows), np.nan)
        scores = self._probabilities(rows)
        return scores[:, -1] if scores.shape[1] <= 2 else scores[np.arange(len(rows)), classes]

    @cached_property
    def known_of_score(self) -> dict[Any, Any]:
        """What a `Score` has worked out, which is the same for every question."""
        return {}

    def decision(self, label: Any) -> str:
        """A prediction as a table gives it: by its bare title, if it has one."""
        return str((self.titles and self.titles.classes.get(label)) or label)

    @cached_property
    def _probabilities(self) -> Callable[[Floats], Floats] | None:
        has_scores = self.classes.declared and interface_of(self.model).score is not None
        return scorer(self.model, self.schema, "variance") if has_scores else None

    def predict_within(self, rows: Floats, deadline: Deadline) -> Ints:
        """The class of each row, or `TimeLimitError`."""
        deadline.overtime.check()
        return self.pace.predict(self.predict, rows, deadline)

    def rng(self, *purpose: int) -> np.random.Generator:
        """A generator that depends on the seed and the purpose alone, not on earlier questions."""
        return np.random.default_rng([self.random_state, *purpose])

    def split_view(self, row: Floats | None = None) -> SplitView:
        """The tree as a function of its tests. A missing value in `row` can tell more apart."""
        gaps = self._domain_gaps if row is None else self._domain_gaps | np.isnan(row)
        tree = self.single_tree(option("unit", "split") + " names the tests of")
        return self._split_views.get(
            gaps.tobytes(), lambda: SplitView.of(tree, self.schema, self.features, gaps)
        )

    @shared
    def occurring(self) -> Ints:
        """The positions of the data's rows that meet the constraints."""
        return np.flatnonzero(self.bounded_domain.can_occur(self.data))

    def row_at(self, position: int) -> dict[str, Any]:
        """A row of the data, as a question takes it."""
        unread = {column.name: column.value(x[position]) for column, x in self.unread.values()}
        return self.schema.spelled(self.schema.plain(self.data[position]) | unread)

    def whole_data(self) -> tuple[Schema, Floats]:
        """The coded data with the values of its unread columns."""
        data = self.data.copy() if self.unread else self.data
        for position, (_, codes) in self.unread.items():
            data[:, position] = codes
        return self.schema.with_columns({j: c for j, (c, _) in self.unread.items()}), data

    def check_accepted(self, rows: Floats) -> None:
        """A form has an answer for any row, so let the library refuse the ones that it would."""
        for position in self.form.on_inputs.gapless:
            name = self.schema.of_model.names[position]
            gaps = np.isnan(self.schema.model_rows(rows)[:, position]).any()
            if gaps and not np.isnan(self.model_data[:, position]).any():
                raise InputError(
                    f"The model takes no missing value in column {name!r}. Give a category there."
                )
        doubtful = ~(np.abs(rows) <= FLOAT32_MAX)
        for column, values in self.form.accepted.items():
            doubtful[:, column] |= ~values.has_each(rows[:, column])
        if doubtful.any():
            doubtful &= ~(np.isnan(rows) & self._data_gaps)
            self.black_box.predict(rows[doubtful.any(axis=1)])

    def check_steady(self) -> None:
        """Refuses a black box that is random. A model that was read has passed the self-check."""
        if self.form.opaque:
            numbers = isinstance(self.model, Banded)
            if not numbers:
                _ = self.predictions  # Scores that cannot be labels show here.
            refuse_random(cast(Any, self.scores if numbers else self.predict), self.data, numbers)

    def widened(self, values: Mapping[Any, Iterable[Any]]) -> Self:
        """A context whose columns also hold these values."""
        schema = self.schema.widened(values)
        return self._variants.get(repr(schema.columns), partial(self._beside_a_twin, schema))

    def _beside_a_twin(self, schema: Schema) -> Self:
        """The context in wider columns, with the work of its *twin*, if that serves.

        The twin is the first context that had as many new categories in each column. Most models
        treat all that they never saw alike, such as each new merchant. If the two prove to differ
        in those names alone, the later one needs no self-check, and no tables of its own.
        """
        shape = [
            len(c.levels) if c.kind == "category" and not c.dated else c for c in schema.columns
        ]
        twin = self._twins.get(repr(shape), partial(self._widened_to, schema))
        if twin.schema is schema:  # It is the first.
            return twin
        if not twin.form.opaque:
            wider = self._widened_to(schema, checked=False)
            if provenance.same_form(wider.form, twin.form) and self._scored_alike(wider, twin):
                vars(wider).update(twin._parts_for_a_twin())
                return wider
        return self._widened_to(schema)

    def _scored_alike(self, one: Self, other: Self) -> bool:
        """Whether the model itself gives the same scores in two wider contexts, to rows of the
        data with and without the new categories: their dtype can alter the old ones."""
        sample = one.data[:: len(self.data) // _ROWS_OF_TWINS + 1]
        rows = np.vstack([sample, sample])
        for j, column in enumerate(one.schema.columns):
            if new := range(len(self.schema.columns[j].levels), len(column.levels)):
                rows[: len(sample), j] = np.resize(new, len(sample))
        try:
            ours, theirs = (x.own_scores(rows, x.predict(rows)) for x in (one, other))
        except Exception:  # The self-check will say what the model refuses.
            return False
        return np.array_equal(ours, theirs)

    def _parts_for_a_twin(self) -> dict[str, Any]:
        """Of the costly properties worked out so far, those in which no category is named."""
        names = "predictions", "data_scores", "known_of_score"
        return {name: vars(self)[name] for name in names if name in vars(self)}

    def with_class(self, label: Any) -> Self:
        """A context that knows a label, even if the model is a function that has not given it."""
        if self.classes.find(label) is not None:
            return self
        return self._variants.get(
            (label,), lambda: self._read_on(classes=self.classes.including(label))
        )

    @cached_property
    def as_regressor(self) -> Self | None:
        """For a model that may give numbers as well as labels, the context of its numbers."""
        named = any(type(label) not in (int, float) for label in self.classes.labels)
        return None if named or not interface_of(self.model).one_output else self.by_numbers()

    def by_numbers(self) -> Self:
        """The context of the model's one output, or else of what its `predict` gives."""
        scored = self.model if interface_of(self.model).one_output else self.black_box.call
        model = at_quantiles(scored, self.schema, self.data)
        black_box = calling(self.black_box, model)
        return replace(self, model=model, black_box=black_box, regressor=True)._read_on()

    def around(self, centre: float, within: tuple[float, float]) -> Self:
        """For a regressor, the context whose classes are below, within and above a prediction."""
        model = bands_around(self.model, centre, within)
        black_box = calling(self.black_box, model)
        try:
            form = self.form.recut(np.array(model.cuts), black_box)
            if not form.opaque:
                self._cut_check.run(form.on_inputs, np.array(model.cuts))
        except UnreadableError as error:
            cause = f"the ends of this row's band cannot be read exactly: {error}"
            black_box = given_up(black_box, cause)
            return replace(self, model=model, black_box=black_box, form=black_box, origin=None)
        return replace(
            self, model=model, black_box=black_box, form=form, origin=self.origin or self
        )

    @cached_property
    def in_float64(self) -> Self | None:
        """The context that rounds no number; None if the model refuses such tables."""
        try:
            precise = self._widened_to(self.schema.in_float64)
            precise.black_box.predict(self.data[:1])
        except InputError:
            return None
        return precise

    def _widened_to(self, schema: Schema, checked: bool = True) -> Self:
        """This context in wider columns."""
        data = schema.recoded(self.data, self.schema)
        constraints = constraints_of([each.text for each in self.constraints], schema)
        return replace(self, data=data, constraints=constraints)._read_on(checked, schema=schema)

    def _read_on(self, checked: bool = True, **changes: Any) -> Self:
        """This context with the model called otherwise, and so read again."""
        black_box = replace(self.black_box, **changes)
        if self.form.opaque:
            return replace(self, black_box=black_box, form=black_box)
        settled, stated = self.levels_settled, self.stated_domain
        form = read_form(self.model, black_box, self.data, self.n_threads, settled, stated, checked)
        return replace(self, black_box=black_box, form=form)

    def _fingerprint(self) -> str:
        if self.regressor:
            fingerprint = partial(provenance.regressor_fingerprint, scores=self.data_scores)
            try:
                return fingerprint(self.form, self.black_box)
            except UnreadableError:
                return fingerprint(self.black_box, self.black_box)
        return provenance.model_fingerprint(self.form, self.classes, self.predictions, self.bands)

    def _domain(self, *, unbounded: bool) -> Domain:
        stated, accepted = self.stated_domain, self.form.accepted
        return Domain.of(
            self.schema,
            self.features,
            self.data,
            stated,
            accepted,
            unbounded=unbounded,
            constraints=self.constraints,
        )

    @shared
    def _cut_check(self) -> CutCheck:
        return CutCheck(self.form.on_inputs, self.model, self.schema.of_model, self.model_data)

    @shared
    def _data_gaps(self) -> Bools:
        return np.asarray(np.isnan(self.data).any(axis=0))

    @shared
    def _domain_gaps(self) -> Bools:
        return np.array([values.missing for values in self.domain.box])

    @cached_property
    def _variants(self) -> Recent[Self]:
        return Recent(_VARIANTS_KEPT)

    @cached_property
    def _twins(self) -> Recent[Self]:
        return Recent(_VARIANTS_KEPT)

    @cached_property
    def _split_views(self) -> Recent[SplitView]:
        return Recent(_VARIANTS_KEPT)

    def __getstate__(self) -> dict[str, Any]:
        """A worker works out the rest again."""
        return {part.name: getattr(self, part.name) for part in fields(self)}


C = TypeVar("C", bound=Context)
