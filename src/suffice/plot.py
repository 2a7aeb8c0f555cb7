"""Pictures of answers, in Matplotlib.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from suffice.errors import InputError
from suffice.questions.change.answer import Change
from suffice.questions.compare.answer import Comparison
from suffice.questions.reasons.answer import Reason
from suffice.questions.reasons.notice_wording import no_reasons, ranked_values
from suffice.questions.reasons.reason_set import ReasonSet
from suffice.questions.reasons.wording import in_order
from suffice.questions.recourse.answer import Plan
from suffice.questions.what_if.answer import WhatIf
from suffice.report import charts, row_charts
from suffice.report.row_charts import pixels_of
from suffice.report.strips import plan_strips, strip_of
from suffice.report.tally import shares_of, tally
from suffice.report.what_if_chart import draw_what_if
from suffice.results.option_checks import whole_number
from suffice.results.wording.contributions import Decimals
from suffice.results.wording.picture import Picture
from suffice.results.wording.predictions import prediction_of
from suffice.schema.containers import open_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "attribution",
    "conditions",
    "contributions",
    "curve",
    "distances",
    "image",
    "mask",
    "plan",
    "what_if",
]

_CURVE_COLUMNS = {"size", "features", "value", "low", "high", "bound"}
_REASONS_EXAMINED, _SECONDS_EXAMINING = 500, 20


def curve(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """What the best set of each size achieves, with its bound and any sampling interval.

    Parameters
    ----------
    table
        What `Explainer.curve` returns.
    """
    if not isinstance(table, pd.DataFrame) or table.empty or not set(table) >= _CURVE_COLUMNS:
        raise _wrong("curve", table, "the table that Explainer.curve returns")
    return charts.draw_curve(table, ax)


def conditions(reason: Reason, data: Any, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """Each condition of a reason over its column's distribution, with the row marked.

    The strongest come first, and those that nearly all rows meet come last.

    Parameters
    ----------
    reason
        What `Explainer.sufficient(row)` returns, without `delta`.
    data
        The table that the explainer was given, or other rows with its columns.
    top
        The most conditions to draw.
    """
    if not isinstance(reason, Reason) or reason.conditions is None:
        raise _wrong("conditions", reason, "the reason from sufficient(row), without delta")
    frame, drawn = open_table(data)[0], in_order(reason)[: whole_number("top", top, 1)]
    strips = [strip_of(condition, frame, reason.setting.titles) for condition in drawn]
    return row_charts.draw_conditions(reason, strips, len(reason.conditions), ax)


def contributions(answer: Reason | Change, *, top: int = 12, ax: Axes | None = None) -> Axes:
    """A bar for each reason of a notice, or each feature of a change: what it adds to the score.

    Parameters
    ----------
    answer
        What `Explainer.sufficient(row, size=4)` or `Explainer.explain_change` returns.
    top
        The most bars to draw for a change. The least contributions share the last.
    """
    top = whole_number("top", top, 1)
    if isinstance(answer, Change):
        (labels, amounts), title = answer.listed(top), answer.headline
        terms = [*map(str, answer.wording().statements[1:]), *answer.wording().terms]
    elif isinstance(answer, Reason) and answer.contributions is not None:
        labels, amounts = ranked_values(answer), [answer.contributions[n] for n in answer.ranked]
        title = f"Why the model predicts {prediction_of(answer)}"
        terms = [*([] if labels else [no_reasons(answer)]), *answer.wording().terms]
    else:
        raise _wrong(
            "contributions", answer, "the reason from sufficient(row, size=4), or a change"
        )
    return row_charts.draw_contributions(labels, amounts, title, terms, ax)


def plan(plan: Plan, data: Any, *, ax: Axes | None = None) -> Axes:
    """Each change of a plan over its column's distribution, with the values that work.

    Parameters
    ----------
    plan
        What `Explainer.recourse` returns, or one of `Explainer.plans`.
    data
        The table that the explainer was given, or other rows with its columns.
    """
    if not isinstance(plan, Plan):
        raise _wrong("plan", plan, "what Explainer.recourse returns, or one of Explainer.plans")
    return row_charts.draw_plan(plan, plan_strips(plan, open_table(data)[0]), ax)


def what_if(table: WhatIf, *, ax: Axes | None = None) -> Axes:
    """A row's score over the values of one feature, from `Explainer.what_if`."""
    if not isinstance(table, WhatIf):
        raise _wrong("what_if", table, "what Explainer.what_if returns")
    return draw_what_if(table, ax)


def attribution(
    reasons: ReasonSet | Sequence[Reason] | pd.Series[float] | Mapping[str, float],
    *,
    top: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """A bar for each feature: the share of the reasons that contain it.

    The part where nearly all rows meet its condition is grey, and does not count for the order.

    Parameters
    ----------
    reasons
        What `Explainer.reasons` or `Explainer.batch` returns, or the shares by feature.
    top
        The most bars to draw.
    """
    top = whole_number("top", top, 1)
    found = tally(*_shares(reasons), _REASONS_EXAMINED, _SECONDS_EXAMINING)
    return charts.draw_attribution(found, top, ax)


def distances(comparison: Comparison | pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The distances between the reasons that each weighting prefers, as a heat map.

    Parameters
    ----------
    comparison
        What `Explainer.compare` returns, or any square table of distances.
    """
    matrix = comparison.distances if isinstance(comparison, Comparison) else comparison
    if not isinstance(matrix, pd.DataFrame) or matrix.empty or len(matrix) != matrix.shape[1]:
        raise _wrong("distances", comparison, "what Explainer.compare returns, or a square table")
    return charts.draw_distances(matrix, ax)


def image(reason: Reason, *, ax: Axes | None = None) -> Axes:
    """A reason over its image. Reason codes are numbered from the strongest."""
    if not isinstance(reason, Reason) or reason.setting.images is None:
        raise _wrong("image", reason, "a reason from an explainer of images; for a table, see mask")
    (claim,), terms, picture = reason.wording()[1:]
    amounts, ranks = reason.contributions or {}, reason.ranked if reason.contributions else ()
    if amounts:
        signed = Decimals.of(amounts.values()).signed
        parts = [f"{signed(amounts[name])} at {rank}" for rank, name in enumerate(ranks, 1)]
        claim = claim._replace(lead=f"{claim.lead}:", items=parts)
    key = "\n".join(textwrap.fill(line, 72) for line in (claim.sentence, *terms))
    assert picture is not None
    ax = row_charts.draw_mask(reason, *picture, charts.open_axes(ax, 5, 5 + key.count("\n") / 7))
    ax.set_xlabel(key, loc="left", fontsize=8, **charts.LITERAL)
    for rank, name in enumerate(ranks, 1):
        y, x = np.argwhere(Picture.of(reason.setting.images, None, [name]).marked).mean(axis=0)
        box = {"boxstyle": "circle,pad=0.15", "color": "white"}
        ax.text(x, y, str(rank), ha="center", va="center", fontsize=9, bbox=box)
    if reason.question.size is not None:
        charts.set_title(ax, "The parts that count most")
    return ax


def mask(
    reason: Reason, shape: Sequence[int] | None = None, *, image: Any = None, ax: Axes | None = None
) -> Axes:
    """A reason as a mask over an image whose pixels are the model's columns, row by row.

    Parameters
    ----------
    shape
        (height, width), or (height, width, 3) for colour. By default a square.
    image
        The values to draw, one for each column. By default the explained row; a global reason
        has none, so pass the mean of the data, say.
    """
    if not isinstance(reason, Reason) or reason.question.unit != "feature" or reason.setting.images:
        raise _wrong("mask", reason, "a reason made of a table's features; for images, see image")
    return row_charts.draw_mask(reason, *pixels_of(reason, shape, image), ax)


def _shares(reasons: Any) -> tuple[dict[Any, float], Sequence[Reason]]:
    """By feature, with the reasons that give the titles and the conditions."""
    if isinstance(reasons, ReasonSet):
        question = reasons.question
        has_conditions = question.is_exact and question.kind == "sufficient"
        return reasons.attribution().to_dict(), reasons if has_conditions else reasons[:1]
    if isinstance(reasons, (pd.Series, Mapping)):
        shares = pd.to_numeric(pd.Series(reasons), errors="coerce")
        if shares.between(0, 1).all():
            return shares.astype(float).to_dict(), ()
    elif isinstance(reasons, Sequence):
        found = [reason for reason in reasons if isinstance(reason, Reason)]
        if found:
            return shares_of(found), found
    raise _wrong("attribution", reasons, "some reasons, or a share from 0 to 1 for each feature")


def _wrong(function: str, given: object, wanted: str) -> InputError:
    return InputError(f"plot.{function} cannot draw this {type(given).__name__}. Pass {wanted}.")
