"""A route for each panel of the page. It takes what the user has chosen, and gives a fragment."""

import json
import math
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from pydantic import Field

from suffice.context.rows import locate
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, SufficeError, TimeLimitError, abridged, message_of
from suffice.questions import SPECS
from suffice.questions.reasons.notice import quick_scores
from suffice.questions.recourse.answer import NoRecourse
from suffice.questions.what_if.answer import turns
from suffice.report import style
from suffice.report.page import Unanswered, environment
from suffice.report.strips import Columns
from suffice.report.terms import without_advice
from suffice.results.condition import value_text
from suffice.results.numbers import number
from suffice.results.text import labelled, percent
from suffice.results.wording.predictions import Prediction
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.service.bodies import Body
from suffice.service.explorer.rows import Rows
from suffice.service.explorer.scale import stops_of
from suffice.service.routes import Policy, Route

POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; style-src 'self'; "
    "style-src-attr 'unsafe-inline'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
"""What the page may load and run. The report's pictures are sized by style attributes."""
_OPENING = ("decision", "order", "strongest", "conditions", "scale")
OPENING = tuple(f"/explorer/{name}" for name in _OPENING)
"""The panels that the page opens with, for which every workspace must be warm."""
_NOTICE_SIZE, _REASONS_SHOWN = 4, 5
_DRAFT_SECONDS, _REPEATED_SECONDS = 0.01, 0.25


class Asked(Body):
    at: int | None = None
    """The row's position in the data, or None for a new one."""
    typed: dict[str, str] = Field(default_factory=dict)
    within: float | None = None
    feature: str = ""
    features: list[str] = Field(default_factory=list)
    weights: dict[str, float] = Field(default_factory=dict)
    goal: int | None = None
    draft: bool = False
    search: str = Field("", max_length=200)
    time_limit: float = Field(2, ge=0)


def assets() -> dict[str, tuple[str, str]]:
    """The text and type of each file by its path. None holds data."""
    here, report = files(__package__), environment().get_template("report.css").render(style=style)
    page, script, css = ((here / f"page.{end}").read_text("utf-8") for end in ("html", "js", "css"))
    return {
        "/": (page, "text/html"),
        "/explorer/page.js": (script, "text/javascript"),
        "/explorer/page.css": (report + css, "text/css"),
    }


class Panels:
    def __init__(self, context: Workspace, policy: Policy) -> None:
        self._policy, self._titles = policy, context.titles
        if context.schema.images is not None:
            return
        self._rows, labels = Rows(context), context.classes.labels
        # A black box can be asked exact questions only by trying every point of the domain.
        is_exact = context.engine.covers(context.domain)
        self._loosely = {} if is_exact else {"delta": 0.9, "relative": True}
        self._counts = np.bincount(context.predictions, minlength=len(labels))
        self._hues = {labels[j]: hue for hue, j in enumerate(np.argsort(-self._counts).tolist())}
        self._goals = ("below", "above") if context.regressor else labels * (len(labels) > 2)
        own = jinja2.PackageLoader(__package__, "")
        loader = jinja2.ChoiceLoader([own, jinja2.PackageLoader("suffice.report")])
        shared = {"titles": context.titles, "data": Columns(self._rows.table), "rows": self._rows}
        template = environment().overlay(loader=loader).get_template("panels.html")
        self._html: Any = template.make_module(shared)

    def routes(self) -> Iterator[Route]:
        for name in (*_OPENING, "model", "search", "plans", "unknown", "audit", "preferred"):
            yield Route(f"/explorer/{name}", "", Asked, partial(self._answer, getattr(self, name)))

    def _answer(self, panel: Callable[..., Any], context: Workspace, given: dict[str, Any]) -> Any:
        if context.schema.images is not None:
            raise InputError("This page is for tables, but this model takes images.")
        asked = Asked.model_construct(**given)
        asked.time_limit = min(asked.time_limit, self._policy.time_limit)
        # Half is for the search, and half for what an answer works out when it is first shown.
        searching, whole = Deadline(asked.time_limit / 2), Deadline(asked.time_limit)
        try:
            with whole.enclosing():
                shown = panel(context, asked)
        except SufficeError as error:
            shown = {"html": self._html.unanswered(Unanswered(_cause(error)))}
        return shown | {"late": searching.expired}

    def _ask(self, question: str, context: Workspace, asked: Asked, **options: Any) -> Any:
        spec, row = SPECS[question], self._rows.row(asked.at, asked.typed)
        if context.regressor and "within" in spec.declared:
            options["within"] = asked.within
        given = {"row": row, "time_limit": asked.time_limit / 2, **options}
        return self._policy.ask(spec, context, given)

    def _located(self, context: Workspace, at: int | None, typed: Any) -> tuple[Workspace, Floats]:
        """The coded row, with a context whose columns can hold it."""
        return locate(context, context.schema.spelled(self._rows.row(at, typed)))[:2]

    def _changes(self, context: Workspace, asked: Asked, table: Any) -> list[tuple[str, str]]:
        """What to type over the row to get another."""
        own = self._rows.texts(self._rows.row(asked.at, asked.typed))
        cells = dict(zip(context.schema.names, context.schema.cells(table), strict=True))
        return [(name, text) for name, text in self._rows.texts(cells).items() if text != own[name]]

    def _outcome(self, context: Workspace, label: Any) -> dict[str, Any]:
        if context.regressor:
            return {"label": number(label, 5), "hue": 0}
        return {"label": labelled(label, self._titles), "hue": self._hues.get(label, -1)}

    def model(self, context: Workspace, asked: Asked) -> Any:
        standing, names = self._policy.recourse, context.features.names
        locked = {*standing.get("exclude", ()), *set(names) - set(standing.get("only") or names)}
        # People ask about the rarer decision, such as a refusal.
        rarity = self._counts[context.predictions[context.occurring]]
        return {
            "fields": [f | {"locked": f["name"] in locked} for f in self._rows.fields()],
            "count": len(context.data),
            "first": int(context.occurring[0 if context.regressor else rarity.argmin()]),
            "within": context.usual_distance if context.regressor else None,
            "goals": [labelled(goal, self._titles) for goal in self._goals],
            "exact": not self._loosely,
        }

    def search(self, context: Workspace, asked: Asked) -> Any:
        return {"html": self._html.found(*self._rows.search(asked.search))}

    def decision(self, context: Workspace, asked: Asked) -> Any:
        def outcome(typed: dict[str, str]) -> dict[str, Any]:
            wider, coded = self._located(context, asked.at, typed)
            (own,) = classes = wider.predict(coded[None])
            score, labels = (
                float(quick_scores(wider, coded[None], classes)[0]),
                wider.classes.labels,
            )
            shown, text = self._outcome(context, score if context.regressor else labels[own]), ""
            if context.bands is not None:
                whole = Prediction(labels[own], None, score, context.bands, self._titles)
                text = str(whole).removeprefix(shown["label"])
            elif not (context.regressor or math.isnan(score)):
                of = labelled(labels[1 if len(labels) == 2 else own], self._titles)
                text = f"(the probability of {of} is {percent(score)})"
            return shown | {"score": text}

        first = self._rows.row(asked.at, {})
        shown = {"name": self._rows.name(asked.at), "values": list(self._rows.texts(first).items())}
        try:
            now = outcome(asked.typed)
            before = outcome({}) if asked.typed and asked.at is not None else None
        except InputError as error:  # The form must still be filled, so that the value is mended.
            return shown | {"html": self._html.unanswered(Unanswered(_cause(error)))}
        return shown | {"html": self._html.decision(now, before)}

    def order(self, context: Workspace, asked: Asked) -> Any:
        """The features, by how far they push the score either way."""
        wider, coded = self._located(context, asked.at, {})
        pushes = wider.mean_score.shapley(coded[None], Deadline(asked.time_limit / 2)).values[0]
        return {
            "order": [context.features.names[j] for j in np.argsort(-np.abs(pushes), stable=True)]
        }

    def strongest(self, context: Workspace, asked: Asked) -> Any:
        found = self._ask("sufficient", context, asked, size=_NOTICE_SIZE)
        return _panel(self._html.strongest(found, self._outcome(context, found.prediction)), found)

    def conditions(self, context: Workspace, asked: Asked) -> Any:
        """Widening takes longest. A draft is true too, with the ranges that a moment allows."""
        moment, worth_repeating = Deadline(_DRAFT_SECONDS), Deadline(_REPEATED_SECONDS)
        found = self._ask("sufficient", context, asked, **self._loosely)
        if asked.draft and not worth_repeating.expired:
            with moment.enclosing():
                is_draft = found.may_widen and moment.expired
            if is_draft:
                return {"html": self._html.conditions(found), "draft": True}
        return _panel(self._html.conditions(found), found)

    def scale(self, context: Workspace, asked: Asked) -> Any:
        found = self._ask("what_if", context, asked, feature=asked.feature)
        columns = found.lines[0].condition.columns

        def stop(value: Any, line: Any) -> dict[str, Any]:
            cells = dict(zip(columns, value if columns[1:] else [value], strict=True))
            typed = list(self._rows.texts(cells).items())
            text = value_text(value, columns, line.condition.dtype, self._titles)
            shown = {"typed": typed, "text": text, "line": line, "value": value}
            return self._outcome(context, line.prediction) | shown

        wider = self._located(context, asked.at, asked.typed)[0]
        sliding, listed = ([stop(*x) for x in part] for part in stops_of(found, wider))
        stops = [{key: each[key] for key in ("typed", "label")} for each in sliding]
        stretches = [(self._outcome(context, label), text) for label, text in turns(found)]
        return _panel(self._html.scale(found, sliding, stretches, listed), found) | {"stops": stops}

    def plans(self, context: Workspace, asked: Asked) -> Any:
        target = dict[Any, Any](enumerate(self._goals)).get(asked.goal)
        found = self._ask("plans", context, asked, exclude=asked.features, target=target)
        plans = () if isinstance(found, NoRecourse) else found
        changes = [self._changes(context, asked, plan.counterfactual) for plan in plans]
        return _panel(self._html.plans(found, changes), found)

    def unknown(self, context: Workspace, asked: Asked) -> Any:
        found = self._ask("score_range", context, asked, unknown=asked.features)
        return _panel(self._html.worded(found), found)

    def audit(self, context: Workspace, asked: Asked) -> Any:
        found = self._ask("audit", context, asked, features=asked.features)
        other = found.counterexample
        changes = None if other is None else self._changes(context, asked, other)
        nearest = [] if found.nearest is None else [found.nearest]
        return _panel(self._html.audit(found, changes), found, nearest)

    def preferred(self, context: Workspace, asked: Asked) -> Any:
        options = {"prefer": asked.weights or "smallest", "limit": _REASONS_SHOWN, **self._loosely}
        found = self._ask("reasons", context, asked, **options)
        if found.stopped == "time" and not found:
            raise TimeLimitError("No reason was found.")
        return _panel(self._html.preferred(found), found, list(found))


def _panel(html: str, answer: Any, parts: list[Any] | None = None) -> dict[str, Any]:
    """`parts` are verified in place of an answer that `verify` does not take.

    Answers travel as text, since JavaScript would round their numbers.
    """
    saved, *each = (json.dumps(x.to_dict()) for x in (answer, *(parts or ())))
    return {"html": html, "saved": saved, "parts": None if parts is None else each}


def _cause(error: SufficeError) -> str:
    is_late = isinstance(error, TimeLimitError)
    return "Time ran out." if is_late else abridged(without_advice(message_of(error)))
