"""Checks a bound on a score: the model, cut at that bound, must have no row on the far side."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from suffice.checker import softmax
from suffice.checker.exact.finder import RowFinder
from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.grid import ProductGrid
from suffice.checker.instance import WantedRow, of_features
from suffice.checker.methods import methods_for
from suffice.checker.programs.constraints import related_columns
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.context.scores import calling
from suffice.models.form import Form
from suffice.models.network import Network
from suffice.models.outcome import Outcome, other_than
from suffice.models.scale import Scale
from suffice.models.trees import Trees
from suffice.questions.score import Score
from suffice.readers.bands import Bands
from suffice.readers.interface import UnreadableError
from suffice.readers.nesting import unbanded
from suffice.readers.registry import read_form
from suffice.results.text import joined, shown
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks
from suffice.schema.domain import MAX_ENUMERATED, Domain

FEW_ROWS = 50_000
_CELLS_AT_ONCE = 400_000
_ROUNDINGS = 32
"""A score may differ from one machine to the next by this many times its rounding error."""
_SOLVER_SLACK = 1e-6
"""A program cannot tell a row that attains a bound from one that exceeds it by a smaller share."""
_MOST_REFINEMENTS = 8
_NEAR_A_BOUND = "A row comes within rounding of a bound, on either side of it."
_cut_forms: WeakKeyDictionary[Context, dict[object, Form]] = WeakKeyDictionary()


def allowance(score: Score, *sizes: float) -> float:
    """How far scores of this size may be from those that an answer quotes."""
    finite = [abs(size) for size in sizes if np.isfinite(size)]
    least = 1.0 if score.of is not None else 0.0  # A probability may be one less another.
    return _ROUNDINGS * score.rounding * max([least, *finite])


def check_scores(score: Score, found: Floats, quoted: Sequence[Any], rows: Floats) -> Floats:
    """The scores that were `found` for some rows, unless an answer quotes others."""
    are_numbers = all(isinstance(x, int | float) for x in quoted) and len(quoted) == len(found)
    if not (are_numbers and np.allclose(found, quoted, rtol=0, atol=allowance(score, *found))):
        raise RefutedError(f"The score is {joined(map(shown, found.tolist()))}.", rows)
    return found


def small_grid(
    region: Domain, breakpoints: Callable[[int], Floats | None], most: int
) -> ProductGrid | None:
    """A row for all that the model tells apart in a region, if those are few."""
    tied, values = set() if region.is_product else related_columns(region), []
    for feature, (at, *others) in enumerate(region.features.columns):
        fixed = region.sizes[feature] == 1
        tops = None if others or fixed or at in tied else breakpoints(at)
        if tops is not None:
            points = np.append(region.schema.columns[at].floor(tops), np.nan)
            points = np.append(points, [high for _, high in region.box[at].spans])
            points = points[region.box[at].has_each(points)]
            cells = np.where(np.isnan(points), -1, np.searchsorted(tops, points))
            values.append(points[np.unique(cells, return_index=True)[1], None])
        elif region.sizes[feature] <= most:
            values.append(region.values(feature))
        else:
            return None
    few = np.prod([float(len(each)) for each in values]) <= most
    return ProductGrid(region.features, values) if few else None


def rows_of(grid: ProductGrid, region: Domain, deadline: Deadline) -> Iterator[Floats]:
    """Those that can occur, in tables."""
    numbers = grid.numbers.ravel()
    for block in blocks(len(numbers), _CELLS_AT_ONCE // len(region.box) + 1):
        deadline.check()
        rows = grid.rows(numbers[block])
        if len(rows := rows[region.can_occur(rows)]):
            yield rows


def steps_of(contexts: Sequence[Context]) -> Callable[[int], Floats | None]:
    """For the columns of the first: where any of the models starts to treat a value otherwise."""

    def breakpoints(at: int) -> Floats | None:
        found, name = [np.empty(0)], contexts[0].schema.names[at]
        for context in contexts:
            method, names = methods_for(context.form).breakpoints, context.schema.names
            if method is None or context.tested:
                return None
            found += [method(context.form, names.index(name))] if name in names else []
        return np.unique(np.concatenate(found))

    return breakpoints


def check_bounds(
    query: Query[Context], score: Score, region: Domain, low: float, high: float
) -> float:
    """Raises unless the score stays between them. Gives the slack with which that is proved."""
    context, slack = query.context, allowance(score, low, high)
    least, most = score.limits
    if low <= least and most <= high:
        return 0.0
    size = FEW_ROWS if not context.form.opaque else MAX_ENUMERATED
    if (grid := small_grid(region, steps_of([context]), size)) is not None:
        for rows in rows_of(grid, region, query.deadline):
            _refute(score, rows, low - slack, high + slack)
        return slack
    if score.is_label:
        assert score.label is not None
        beyond = [other_than(score.label)] * (low > 0) + [Outcome(score.label)] * (high < 1)
        cut = query
    else:
        if not isinstance((form := context.form).on_inputs, Trees):
            slack += _SOLVER_SLACK * max(abs(x) for x in (low, high, 1e-30) if np.isfinite(x))
        cuts = [np.nextafter(low - slack, -np.inf)] * bool(low - slack > least)
        cuts += [high + slack] * bool(high + slack < most)
        beyond = [Outcome(0)] * bool(low - slack > least)
        beyond += [Outcome(len(cuts))] * bool(high + slack < most)
        if not cuts:
            return slack
        scale = score.scale if isinstance(form, Network) and form.layers else None
        if scale is not None and len(scale.weights) > 1:
            _check_softmax(query, score, region, low - slack, high + slack)
            return slack
        cut = replace(
            query, context=_cut_at(score, cuts), question=replace(query.question, target=None)
        )
    finder = RowFinder(of_features(cut))
    for outcome in beyond:
        if (found := finder.find([WantedRow(region, outcome)])) is not None:
            _refute(score, found, low - slack, high + slack)
            raise UncheckedError(_NEAR_A_BOUND)
    return slack


def _check_softmax(
    query: Query[Context], score: Score, region: Domain, low: float, high: float
) -> None:
    """By relaxations of the probability, each exact near the rows that the ones before let pass."""
    if not (low < 1 and high > 0):
        raise RefutedError("A probability lies between 0 and 1.")
    case, leads = of_features(query), -cast(Scale, score.scale).weights
    for above, cut in [(False, low)] * (low > 0) + [(True, high)] * (high < 1):
        rows = case.reference[None]
        for _ in range(_MOST_REFINEMENTS):
            form = softmax.beyond(cast(Network, case.form), leads, cut, above, rows)
            finder = RowFinder(replace(case, form=form, predict=form.predict))
            if (found := finder.find([WantedRow(region, Outcome(int(above)))])) is None:
                break
            _refute(score, found, low, high)
            rows = np.vstack([rows, found])
        else:
            raise UncheckedError(_NEAR_A_BOUND)


def _refute(score: Score, rows: Floats, low: float, high: float) -> None:
    scores = score.of_rows(rows)
    for at in np.flatnonzero(~((low <= scores) & (scores <= high)))[:1]:
        raise RefutedError(f"This row has the score {scores[at]:.9g}.", rows[[at]])


def _cut_at(score: Score, cuts: Sequence[float]) -> Context:
    """The context of `Bands` on the score. The model is read for that once."""
    context = score.context
    model = context.model.model if context.regressor else unbanded(context.model)
    bands = Bands(model, cuts, of=score.of)
    black_box, form = calling(context.black_box, bands), context.form
    if score.label is not None and not form.opaque:
        known = _cut_forms.setdefault(context, {})
        if score.label not in known:
            read = context.data, context.n_threads, context.levels_settled, context.stated_domain
            known[score.label] = read_form(bands, black_box, *read)
        form = known[score.label]
    try:
        form = form.recut(np.array(cuts), black_box)
    except UnreadableError as error:
        raise UncheckedError(f"The model cannot be cut at these bounds: {error}.") from None
    return replace(context, model=bands, black_box=black_box, form=form, regressor=False)
