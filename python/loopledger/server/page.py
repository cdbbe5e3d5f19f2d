"""The operators' web page, and the routes that only it uses. Its scripts are in `_views/page`."""

from collections.abc import Iterable
from functools import cache, partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from fastapi.responses import HTMLResponse

from .._backtest import page_data, stored_report
from .._builder import parameters_of
from .._chats import OPEN, SUCCEEDED, is_for_user
from .._definition import Field, input_reads
from .._flows import class_of_input
from .._results import diff, stored_result
from .._stores import CHAT_TAG, StoredChat, answer_schemas, repository_of
from .._views.documents import document, policy_for
from .._views.report import REPORT_ASSETS
from .._views.timeline import TIMELINE_ASSETS, drawn, graph_data, timeline_data
from .._workflow import Workflow, compiled_of
from .access import Caller, Calling, require_operator
from .actions import is_chat
from .bodies import Pause, json_response
from .reading import read_run, visible_pauses

_SCRIPTS = ("api", "parts", "forms", "approvals", "graph", "runs", "run", "chats", "workflows", "main")
_ASSETS = (
    *TIMELINE_ASSETS,
    *REPORT_ASSETS,
    "page/shell.html",
    "page/page.css",
    *(f"page/{name}.js" for name in _SCRIPTS),
)
_ALLOWED = "; connect-src 'self'; img-src data:"

Data = dict[str, Any]
Limit = Annotated[int, Query(ge=1, le=100_000)]

# The routes block, so FastAPI calls them on its threads. Drawing a large run then holds up no other request.
router = APIRouter(
    tags=["the web page, which may change in any release"], dependencies=[Depends(require_operator)]
)


@cache
def _page() -> tuple[str, str]:
    return document(*_ASSETS, allows=_ALLOWED), f"{policy_for(*_ASSETS)}{_ALLOWED}; frame-ancestors 'none'"


@router.get("/", include_in_schema=False)
def page() -> Response:
    html, policy = _page()
    return HTMLResponse(html, headers={"content-security-policy": policy})


@router.get("/api/page/workflows", response_model=list[Data])
def list_workflows(caller: Calling) -> Response:
    """Lists the names of the store's workflows and the server's. The server's have their fields and graph."""
    served = {name: _described(workflow) for name, workflow in caller.workflows.items()}
    names = sorted({*served, *repository_of(caller.store).workflow_names()})
    return json_response([{"name": name, **served.get(name, {})} for name in names])


def _described(workflow: Workflow) -> Data:
    definition = compiled_of(workflow).definition
    read = [Field(name, None, False, None) for name in input_reads(definition.graph) if name]
    fields = definition.input_fields or read
    return {
        "fields": [field._asdict() for field in fields],
        "is_chat": is_chat(workflow) or any(field.name == "message" for field in fields),
        "graph": graph_data(definition.graph),
    }


@router.get("/api/page/input", response_model=Data | None)
def read_input_schema(caller: Calling, workflow: str) -> Response:
    """Reads the JSON Schema of a workflow's input, from which its form gets choices and descriptions."""
    served = caller.workflow(workflow)
    kind = class_of_input(served)
    return json_response(kind and parameters_of(kind, _described(served)["fields"]))


def _with_schemas(caller: Caller, pauses: Iterable[Pause]) -> list[Data]:
    """Adds to each pause the `schema` of its answer, from which its form gets choices and descriptions."""
    schemas_of = cache(partial(answer_schemas, repository_of(caller.store).database))
    return [{**pause, "schema": schemas_of(pause["run_id"]).get(pause["id"])} for pause in pauses]


@router.get("/api/page/run", response_model=Data)
def read_state(caller: Calling, id: str) -> Response:
    """Reads a run's status and its pauses. The id is in the query, which can hold any id."""
    run = read_run(caller, id)
    return json_response({**run, "pending": _with_schemas(caller, run["pending"])})


@router.get("/api/page/timeline", response_model=Data)
def read_timeline(caller: Calling, run: Annotated[list[str], Query(min_length=1, max_length=2)]) -> Response:
    """Reads all that is drawn of one run, or of two with their differences."""
    runs = [(stored_result(stored, None), stored) for stored in map(caller.run, run)]
    differences = diff(runs[0][0], runs[1][0]) if runs[1:] else ()
    return json_response(timeline_data(*(drawn(*each) for each in runs), differences=differences))


@router.get("/api/page/approvals", response_model=list[Data])
def list_approvals(caller: Calling, limit: Limit, workflow: str | None = None) -> Response:
    """Lists the pauses that have waited longest, each with its run's workflow and tags."""
    pauses = _with_schemas(
        caller, visible_pauses(caller, caller.store.pending(workflow=workflow, limit=limit))
    )
    runs = {id: repository_of(caller.store).info_of(id) for id in {pause["run_id"] for pause in pauses}}
    found = ((pause, run) for pause in pauses if (run := runs[pause["run_id"]]))
    return json_response([{**pause, "workflow": run.workflow, "tags": run.tags} for pause, run in found])


@router.get("/api/page/chats", response_model=list[Data])
def list_chats(caller: Calling, limit: Limit) -> Response:
    """Lists the chats that changed last."""
    return json_response([chat._asdict() for chat in caller.store.chats(limit=limit)])


@router.get("/api/page/chat", response_model=Data | None)
def read_transcript(caller: Calling, id: str) -> Response:
    """Reads a chat's messages with the ids of their runs, and its turns that have not succeeded."""
    repository = repository_of(caller.store)
    for info in caller.store.chats(tags={CHAT_TAG: id}):
        stored = StoredChat(repository, id, info.workflow, {})
        seen, turns = stored.read(lambda chat: (chat.seen_by_turn(), chat.turns.values()), whole=True)
        messages = [
            {"role": each["role"], "content": each["content"], "run_id": turn and turn.run_id}
            for each, turn in seen
        ]
        unfinished = [
            {"run_id": run.run_id, "is_open": turn.state == OPEN, "status": run.status}
            for turn in sorted(turns, key=lambda turn: turn.order)
            if turn.state != SUCCEEDED and (run := repository.info_of(turn.run_id))
        ]
        for_others = (each for each in stored.pending() if not is_for_user(each.fields))
        pending = _with_schemas(caller, visible_pauses(caller, for_others))
        return json_response(
            {**info._asdict(), "messages": messages, "turns": unfinished, "pending": pending}
        )
    return json_response(None)


@router.get("/api/page/summary", response_model=list[Data])
def read_summary(caller: Calling, workflow: str, limit: Limit) -> Response:
    """Sums up a workflow's latest runs by node."""
    return json_response(caller.store.select(workflow=workflow, limit=limit).summary())


@router.get("/api/page/backtests", response_model=list[Data])
def list_backtests(caller: Calling) -> Response:
    """Lists the stored backtests."""
    return json_response([backtest._asdict() for backtest in caller.store.backtests()])


@router.get("/api/page/report", response_model=Data)
def read_report(caller: Calling, name: str) -> Response:
    """Reads all that is drawn of a stored backtest's report."""
    if (report := stored_report(caller.store, name)) is None:
        raise HTTPException(404, f"there is no backtest `{name:.80}`")
    return json_response(page_data(report))
