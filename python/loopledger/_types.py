"""What only type checkers need. At run time these are plain stand-ins, and cost no import."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, NotRequired, TypeAlias, TypedDict

from ._core import Event

CodecPairs = Mapping[type[Any], tuple[Callable[[Any], Any], Callable[[Any], Any]]]

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Deps = TypeVar("Deps", default=Any)
    Input = TypeVar("Input", default=Any)
    Made = TypeVar("Made", covariant=True, default=Any)
    Kind = TypeVar("Kind", covariant=True, default=str)
    Data = TypeVar("Data", covariant=True, default=Any)

    class Retry(TypedDict):
        error: str
        delay_ms: int
        discard: int

    class ToolCall(TypedDict):
        id: str
        name: str
        arguments: Any

    class ToolFailure(TypedDict):
        id: str
        name: str
        error: NotRequired[str]  # a store leaves it out

    class EventOf(Event, Generic[Kind, Data]):  # type: ignore[misc]
        @property
        def kind(self) -> Kind: ...  # type: ignore[override]
        @property
        def data(self) -> Data: ...

    AnyEvent: TypeAlias = (
        EventOf[Literal["started"], None]
        | EventOf[Literal["finished"], Mapping[str, Any]]
        | EventOf[Literal["retry"], Retry]
        | EventOf[Literal["emit"], Any]
        | EventOf[Literal["token"], str]
        | EventOf[Literal["tool_call"], ToolCall]
        | EventOf[Literal["tool_error"], ToolFailure]
        | EventOf[Literal["paused"], Mapping[str, Any]]
    )
    """An `Event` for type checkers, which know the type of its `data` once you have tested its `kind`."""
else:
    from typing import TypeVar  # which takes no default before Python 3.13

    Deps, Input, Made, Kind, Data = map(TypeVar, ("Deps", "Input", "Made", "Kind", "Data"))
    AnyEvent = Event
