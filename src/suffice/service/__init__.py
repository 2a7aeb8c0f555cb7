"""The questions over HTTP, and a page from which to ask them.

A request passes `guard`, is matched to one of the `routes`, which follow from the questions' specs,
and is answered by one of the `workers`, perhaps in one of the `blocks`. `bodies` and `responses`
state its JSON, and `application` ties all this together. Only this file can be imported without the
extra "serve".
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from suffice.batch.job import Job
from suffice.context.context import Context
from suffice.errors import InputError, option
from suffice.explainer import Explainer
from suffice.questions.recourse.spec import RECOURSE
from suffice.results.option_checks import among, at_least_zero, mapping, whole_number
from suffice.results.question import TIME_LIMIT
from suffice.runtime.extras import require

if TYPE_CHECKING:
    from fastapi import FastAPI


def app(
    explainer: Explainer,
    *,
    token: str | None = None,
    recourse: Mapping[str, Any] | None = None,
    challenger: Any = None,
    time_limit: float = TIME_LIMIT,
    n_workers: int = 4,
) -> "FastAPI":
    """An ASGI application that answers an explainer's questions. It returns once it is warm.

    Parameters
    ----------
    token
        A secret that clients send as `Authorization: Bearer`. Without one, only clients on this
        machine are served.
    recourse
        The options of `recourse` for every plan, such as `{"exclude": ["sex"]}`. A request adds
        to them.
    challenger
        The second model of `versus`. No request can bring one.
    time_limit
        The most seconds that a request may ask for, and what it gets by default.
    n_workers
        How many questions are answered at once. At most half of them are slow ones.
    """
    require("fastapi", "serve", "The service")
    from suffice.service.application import application
    from suffice.service.routes import Policy

    if not isinstance(explainer, Explainer):
        raise InputError("app takes an explainer, as in app(suffice.Explainer(model, data)).")
    context = explainer._context
    standing = _checked(context, mapping("recourse", recourse, "{option: value}"))
    policy = Policy(standing, challenger, at_least_zero(time_limit, option("time_limit")))
    workers = whole_number(option("n_workers"), n_workers, least=2)
    return application(context, policy, token, workers)


def _checked(context: Context, recourse: Mapping[str, Any]) -> dict[str, Any]:
    """Raises now what would otherwise fail for every plan."""
    for name in recourse:
        among(*RECOURSE.declared)(name, "option of recourse")
    options = {name: RECOURSE.declared[name].checked(value) for name, value in recourse.items()}
    if options:
        Job(context, RECOURSE, options, lambda *_: None).check(1, on_cluster=False)
    return options
