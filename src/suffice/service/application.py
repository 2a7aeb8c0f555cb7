"""The FastAPI application: from a request to a route's work, and back to a response."""

import asyncio
import logging
import traceback
import warnings
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

import suffice
from suffice.engines.workspace import Workspace
from suffice.errors import SufficeError
from suffice.results.failure import Failure
from suffice.service.blocks import Blocks
from suffice.service.bodies import parse, respelled
from suffice.service.explorer.panels import OPENING, POLICY, Panels, assets
from suffice.service.guard import admit, check_token
from suffice.service.responses import responses
from suffice.service.routes import Policy, Route, routes
from suffice.service.workers import Workers

MOST_BYTES = 8 * 2**20
_ROW_BYTES = 2**16
_READING_SECONDS = 30
_WARMING_SECONDS, _TABLES_SECONDS = 0.1, 10
_COMMONEST = ("/api/sufficient", "/api/notices", *OPENING)
_LEFT = 499
"""The usual status for a client that did not wait. Nobody receives it."""
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_SCHEMAS = "#/components/schemas/{model}"


class Problem(BaseModel):
    """Why there is no answer."""

    error: str
    message: str
    counterexample: list[dict[str, Any]] | None = None


def application(context: Workspace, policy: Policy, token: str | None, n_workers: int) -> FastAPI:
    check_token(token)
    every, workspaces = list(routes(policy)), [replace(context) for _ in range(n_workers)]
    panels = list(Panels(workspaces[0], policy).routes())
    _warm([*every, *panels], workspaces)
    desk = _Desk(workspaces[0], Workers(workspaces), token)

    async def public(request: Request) -> None:
        admit(request.scope, token, public=True)

    # FastAPI's own pages of documentation would fetch scripts from elsewhere.
    app = FastAPI(title="suffice", version=suffice.__version__, openapi_url=None)
    app.add_exception_handler(HTTPException, _refusal)
    bearer = [Depends(HTTPBearer(auto_error=False))] if token else []  # Only for OpenAPI.
    gives, components = responses(workspaces[0])
    for route in every:
        reference = {"$ref": _SCHEMAS.format(model=route.body.__name__)}
        body, answer = ({"application/json": {"schema": x}} for x in (reference, gives[route.path]))
        app.post(
            route.path,
            summary=route.body.__name__,
            description=route.description,
            operation_id=route.body.__name__,
            dependencies=bearer,
            responses={
                200: {"content": answer},
                "4XX": {"model": Problem},
                503: {"model": Problem},
            },
            openapi_extra={"requestBody": {"required": True, "content": body}},
        )(desk.endpoint(route))

    for route in panels:
        app.post(route.path, include_in_schema=False)(desk.endpoint(route))
    for path, (text, kind) in assets().items():
        app.get(path, dependencies=[Depends(public)], include_in_schema=False)(_file(text, kind))

    @app.get("/health", dependencies=[Depends(public)], summary="It answers once it is ready.")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/openapi.json", dependencies=[Depends(public)], include_in_schema=False)
    async def openapi(request: Request) -> Response:
        prefix = request.scope.get("root_path") or "/"  # Where another application has mounted it.
        return JSONResponse(document | {"servers": [{"url": prefix}]})

    # The workers read the bodies, so FastAPI does not know their schemas.
    _, schemas = models_json_schema([(x.body, "validation") for x in every], ref_template=_SCHEMAS)
    document = app.openapi()
    document["components"]["schemas"] |= schemas["$defs"] | components
    return app


class _Desk:
    """Admits a request, has it answered, and stops the work if its client leaves."""

    def __init__(self, context: Workspace, workers: Workers, token: str | None) -> None:
        self._token = token
        self._context, self._workers, self._blocks = context, workers, Blocks(workers)

    def endpoint(self, route: Route) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            admit(request.scope, self._token, public=False)
            with self._workers.queue, suppress(ClientDisconnect):
                answer = asyncio.create_task(self._response(route, await _read(request)))
                leaving = asyncio.ensure_future(request.receive())
                try:
                    await asyncio.wait([answer, leaving], return_when=asyncio.FIRST_COMPLETED)
                finally:
                    leaving.cancel()
                    unanswered = answer.cancel()
                if not unanswered:
                    return answer.result()
            return Response(status_code=_LEFT)

        return endpoint

    async def _response(self, route: Route, raw: bytes) -> Response:
        """Reading and writing JSON take time too, so for all but a row they are the worker's."""

        def alone(context: Workspace) -> Response:
            return JSONResponse(route.work(context, parse(route.body, raw)), headers=_HEADERS)

        try:
            if route.together is not None and len(raw) <= _ROW_BYTES:
                given = parse(route.body, raw)
                if (kind := route.together.kind(self._context, given)) is not None:
                    answer = await self._blocks.run((route.path, kind), given, route.together.work)
                    return JSONResponse(answer, headers=_HEADERS)
            return await self._workers.run(alone)
        except SufficeError as error:
            failure = Failure(0, error).to_dict() | {"message": respelled(str(error))}
            problem = {key: failure[key] for key in Problem.model_fields if key in failure}
            return JSONResponse(problem, 422, _HEADERS)
        except HTTPException:
            raise
        except Exception as error:
            # Its message could quote the row, so only its type and place are logged.
            place = "".join(traceback.format_tb(error.__traceback__))
            logging.getLogger("suffice").error(
                "%s in %s\n%s", type(error).__name__, route.path, place
            )
            raise HTTPException(500, "Unexpected fault. Please report the server's log.") from None


def _file(text: str, kind: str) -> Callable[[], Awaitable[Response]]:
    async def endpoint() -> Response:
        return Response(text, 200, _HEADERS | {"Content-Security-Policy": POLICY}, kind)

    return endpoint


async def _read(request: Request) -> bytes:
    raw = bytearray()
    _check_size(int(request.headers.get("content-length", 0)))
    try:
        async with asyncio.timeout(_READING_SECONDS):
            async for chunk in request.stream():
                raw += chunk
                _check_size(len(raw))
    except TimeoutError:
        raise HTTPException(408, f"The body took over {_READING_SECONDS} s to arrive.") from None
    return bytes(raw)


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise HTTPException(413, f"The body is over {MOST_BYTES >> 20} MiB. Send fewer rows.")


async def _refusal(request: Request, error: Any) -> Response:
    problem = {"error": HTTPStatus(error.status_code).phrase, "message": error.detail}
    return JSONResponse(problem, error.status_code, _HEADERS | (error.headers or {}))


def _warm(every: Sequence[Route], workspaces: Sequence[Workspace]) -> None:
    """Asks and verifies each question once, and asks the commonest of every workspace."""
    verify = next(route.work for route in every if route.path == "/api/verify")
    context = workspaces[0]
    row, feature = context.row_at(int(context.occurring[0])), context.features.names[0]
    sample = {"row": row, "before": row, "rows": [row], "time_limit": _WARMING_SECONDS}
    sample |= {"answer": {}, "feature": feature, "features": [feature], "unknown": [feature]}
    for workspace in workspaces if context.schema.narrow else ():
        _ = workspace.in_float64  # JSON's numbers are more precise than a float32 column.
    for route in every:
        fields = route.body.model_fields
        given = {name: value for name, value in sample.items() if name in fields}
        if route.path == "/api/notices":  # Its tables are built only if it has the time.
            given["time_limit"] = _TABLES_SECONDS
        for workspace in workspaces if route.path in _COMMONEST else [context]:
            with suppress(SufficeError), warnings.catch_warnings(action="ignore"):
                answer = route.work(workspace, given)
                if workspace is context and isinstance(answer, dict) and "kind" in answer:
                    verify(context, {"answer": answer, "time_limit": _WARMING_SECONDS})
