"""`create_app`, which puts the routes together and turns errors into responses."""

import logging
from collections.abc import Iterable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from .._core import VERSION
from .._errors import InputError, LoopledgerError, ResumeError, StoreError, WorkflowBusy
from .._runs import fit_of
from .._stores import Store
from .._workflow import Workflow, compiled_of
from . import ag_ui, page, routes
from .access import Authorize, Guard, caller_of
from .bodies import json_response

MAX_BODY_BYTES = 10_000_000

_MOST_PROBLEMS = 20
_PROBLEM = {"type": "object", "properties": {"detail": {"type": "string"}}, "required": ["detail"]}
_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"description": meaning, "content": {"application/json": {"schema": _PROBLEM}}}
    for status, meaning in {
        400: "The body can't be read.",
        401: "`authorize` refused the request.",
        403: "The caller may not do this.",
        404: "There is no such run, chat or workflow for this caller.",
        409: "The state of the run or the chat does not allow it.",
        422: "A field is missing or wrong, or does not fit the workflow or the pause.",
        503: "The store is not available.",
    }.items()
}
_REFUSALS[413] = {
    "description": f"The body has more than {MAX_BODY_BYTES:,} bytes.",
    "content": {"text/plain": {}},
}


def create_app(
    store: Store | str, workflows: Workflow[Any] | Iterable[Workflow[Any]] = (), *, authorize: Authorize
) -> FastAPI:
    """Makes a FastAPI app that serves a store and its workflows, to run alone or to mount in another app.

    The app only queues runs. A `Worker` on the same store, in any process, drives them.

    Args:
        store: A `Store`, the path of a SQLite file, or a `postgresql://` URL.
        workflows: The workflows that callers may start, by their names.
        authorize: A function from each request to its `Access`. It may be async, and can't read the body.
            To refuse the request, return None or raise.

    Raises:
        InputError: If `authorize` is no function, or a workflow has no name or the name of another.
    """
    if not callable(authorize):
        raise InputError(f"`authorize` is a function from a request to its `Access`, not {authorize!r:.80}")
    named: dict[str, Workflow] = {}
    for workflow in workflows if isinstance(workflows, Iterable) else [workflows]:
        if not isinstance(workflow, Workflow):
            raise InputError("`workflows` must be a loaded workflow, or a list of them")
        fit_of(compiled_of(workflow))
        if named.setdefault(workflow.name, workflow) is not workflow:
            raise InputError(f"two of the workflows are named `{workflow.name}`; a request needs one of them")

    # FastAPI's own documentation pages load their scripts from a CDN.
    app = FastAPI(
        title="loopledger", version=VERSION, docs_url=None, redoc_url=None, max_body_size=MAX_BODY_BYTES
    )
    opened = store if isinstance(store, Store) else Store(store)
    app.add_middleware(Guard, store=opened, workflows=named, authorize=authorize)
    for kind in (LoopledgerError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    for router in (routes.router, ag_ui.router):
        app.include_router(router, prefix="/api", responses=_REFUSALS)
    app.include_router(page.router, responses=_REFUSALS)
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    """Answers with `{"detail": text}`. Only operators get texts that may name the store or other runs."""
    cause = error.__cause__
    if not isinstance(error, LoopledgerError) and isinstance(cause, ValueError | RecursionError):
        reason = str(cause).partition(";")[0]  # the rest is advice for the server's programmer
        return json_response({"detail": f"the body can't be read as JSON: {reason}"}, 400)
    if isinstance(error, HTTPException):
        return json_response({"detail": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        if isinstance(error.body, bytes):
            return json_response(
                {"detail": "the body needs the header `Content-Type: application/json`"}, 422
            )
        problems = error.errors()[:_MOST_PROBLEMS]
        lines = (f"{'.'.join(map(str, each['loc'])):.200}: {each['msg']}" for each in problems)
        return json_response({"detail": "\n".join(dict.fromkeys(lines))}, 422)
    if isinstance(error, ResumeError | WorkflowBusy):
        status, vague = 409, "the run or the chat is not in a state that allows this"
    elif isinstance(error, StoreError):
        logging.getLogger("loopledger").error("a request failed: %s", error)
        status, vague = 503, "the store is not available"
    else:
        status, vague = 422, "the workflow can't take this request"
    # One with a cause repeats an exception of the app's own code, such as a validator's.
    is_about_input = isinstance(error, InputError) and cause is None
    is_told = is_about_input or (await caller_of(request)).access.operator
    return json_response({"detail": str(error) if is_told else vague}, status)
