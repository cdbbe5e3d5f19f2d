"""The JSON bodies of the API's requests and responses. The OpenAPI document is made from these."""

from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import Response
from pydantic import BaseModel, Field, JsonValue
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from .._core import dump_plain_json
from .._values import readable

Label = Annotated[str, Field(min_length=1, max_length=300)]


# Python's parser takes NaN, which is no JSON, and which is neither above nor below a workflow's limit.
class NewRun(BaseModel, extra="forbid", allow_inf_nan=False):
    """A run to start. Its `input` must fit the workflow. Only an operator may give `run_id` and `tags`."""

    workflow: str
    input: dict[str, JsonValue] = {}
    run_id: Label | None = None
    tags: dict[Label, Label] | None = None


class NewMessage(BaseModel, extra="forbid"):
    """A user's message. Sending the same `message_id` again gives the same turn."""

    workflow: str
    message: str
    message_id: Label | None = None


class Answer(BaseModel, extra="forbid", allow_inf_nan=False):
    """An answer to the pause with the id `pause`."""

    pause: str
    answer: dict[str, JsonValue]


class Accepted(TypedDict):
    """The run that the request has started or changed."""

    run_id: str


class AnswerField(TypedDict):
    """A field of the answer that a pause waits for."""

    name: str
    type: str | None
    required: bool
    default: Any


class Pause(TypedDict):
    """A pause that can be answered now. `output` is its question. Only operators get `refusal`."""

    run_id: str
    id: str
    node: str
    output: dict[str, Any]
    fields: list[AnswerField]
    deadline: int | None
    refusal: str | None


class ListedRun(TypedDict):
    """A run in a list. Times are in ms since the epoch. Only operators get `note`."""

    run_id: str
    workflow: str
    status: str
    started_at: int
    updated_at: int
    tags: dict[str, str]
    note: str | None


class Run(ListedRun):
    """A run, with its `output` once it has finished. Only operators get `error`."""

    output: dict[str, Any] | None
    error: str | None
    pending: list[Pause]


class Event(TypedDict):
    """An event of a run. The last of a stream has the kind `end`, and the run as its `data`."""

    kind: str
    node: str | None
    execution_index: int | None
    attempt: int | None
    frame: str | None
    data: Any


class ChatMessage(TypedDict):
    """A message that the chat's user has seen. Its `content` is a list of parts if it holds files."""

    role: str
    content: str | list[dict[str, Any]]


class Chat(TypedDict):
    """A chat's messages, the run ids of its turns that are `under_way` or queued, and its open pauses."""

    workflow: str
    messages: list[ChatMessage]
    under_way: list[str]
    pending: list[Pause]


def to_json(data: object) -> str:
    """Writes any value that a run may hold as strict JSON, on one line."""
    text = dump_plain_json(readable(data))
    for sign in "\x85\u2028\u2029":  # some clients, such as httpx, end a stream's line at these too
        text = text.replace(sign, f"\\u{ord(sign):04x}")
    return text


def json_response(data: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(data), status, headers, "application/json")
