"""What can be asked: a route for each spec, and for notices and verifying."""

import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
from pydantic import Field, create_model

from suffice.engines.workspace import Workspace
from suffice.errors import InputError, NoReasonError
from suffice.explainer import Explainer
from suffice.questions import SPECS
from suffice.questions.reasons.spec import SUFFICIENT, USUAL_SIZE
from suffice.questions.recourse.spec import RECOURSE
from suffice.questions.spec import Model, Spec
from suffice.results.estimate import Estimate
from suffice.results.formats.tables import save_table
from suffice.results.question import Row
from suffice.runtime.deadline import Deadline
from suffice.service import notices
from suffice.service.bodies import ROW, Body, Carried, Table, as_table, by_name, fields_of
from suffice.verifying import verifier_of


class Together(NamedTuple):
    """For a route whose requests can be answered as a block."""

    kind: Callable[[Workspace, dict[str, Any]], Hashable | None]
    """The same for requests that can share a block; None for one that must be answered alone."""
    work: Callable[[Workspace, list[dict[str, Any]]], list[Any]]


class Route(NamedTuple):
    path: str
    description: str
    body: type[Body]
    work: Callable[[Workspace, dict[str, Any]], Any]
    """Takes `time_limit` and the fields that the request gave, and gives plain JSON."""
    together: Together | None = None


class Policy(NamedTuple):
    """What the server's owner has settled for every request."""

    recourse: Mapping[str, Any]
    challenger: Any
    time_limit: float

    def ask(self, spec: Spec[Any], context: Workspace, given: Mapping[str, Any]) -> Any:
        """The answer. A proof that there is none is an answer too."""
        options = dict(given)
        standing = self.recourse if spec.question is RECOURSE.question else {}
        for name, declared in spec.declared.items():
            if name in standing:
                options[name] = declared.merged(standing[name], given.get(name, declared.default))
            elif declared.type == Model:
                options[name] = self._challenger()
        if standing.get("only") is not None:  # A request may narrow it, but unlocks nothing.
            options["only"] = [name for name in options["only"] if name in standing["only"]]
        if options.get("rows") is not None:
            options["rows"] = as_table(context, options["rows"])
        for name in ("row", *spec.question.options_typed(Row)):
            if options.get(name) is not None:
                options[name] = by_name(context, options[name])
        try:
            return spec.answer(context, options.pop("row", None), **options)
        except NoReasonError as error:
            if error.answer is None:
                raise
            return error.answer

    def _challenger(self) -> Any:
        if self.challenger is None:
            raise InputError("This server has no second model. Start it with a challenger.")
        return self.challenger


def routes(policy: Policy) -> Iterator[Route]:
    seconds = Field(policy.time_limit, ge=0, le=policy.time_limit, description="In seconds.")

    def body(name: str, /, **fields: Any) -> type[Body]:
        return create_model(name, __base__=Body, **fields, time_limit=(float, seconds))

    for name, spec in SPECS.items():
        rows: dict[str, Any] = {"rows": (Table, ...)} if spec.row == "several" else {}
        rows |= {"row": ROW[spec.row]} if spec.row in ROW else {}
        method, work = getattr(Explainer, name, None), partial(_question, policy, spec)
        takes = body(name, **rows, **fields_of(spec))
        yield Route(f"/api/{name}", inspect.getdoc(method) or name, takes, work)
    own = {"rows": (Table, ...), "carry": (Carried, ()), "size": (int, USUAL_SIZE)}
    yield Route(
        "/api/notices",
        "For each row: its score, its decision and the reasons that push towards it.",
        body("notices", **fields_of(SUFFICIENT) | own),
        notices.for_rows,
        Together(notices.kind_of, notices.for_each),
    )
    yield Route(
        "/api/verify",
        "Check each claim of one of this server's answers, trusting none of the search.",
        body("verify", answer=(dict[str, Any], ...)),
        partial(_verdict, policy),
    )


def _question(policy: Policy, spec: Spec[Any], context: Workspace, given: dict[str, Any]) -> Any:
    # In Python, the limit is for each of several rows.
    with Deadline(given["time_limit"] if spec.row == "several" else None).enclosing():
        answer = policy.ask(spec, context, given)
    if isinstance(answer, Estimate):
        return asdict(answer)
    if type(answer) is pd.DataFrame:
        return save_table(answer.map(lambda cell: list(cell) if type(cell) is tuple else cell))
    return answer if isinstance(answer, int | dict) else answer.to_dict()


def _verdict(policy: Policy, context: Workspace, given: dict[str, Any]) -> Any:
    titles = (context.titles.features, context.titles.classes) if context.titles else ({}, {})
    terms = context.distribution, *titles, policy.challenger
    verifier = verifier_of(context.model, None, *terms).confined_to(context)
    return verifier.verdict(given["answer"], given["time_limit"]).to_dict()
