"""All that the kernel knows of a store."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from .._core import Kept

Done = Callable[[Exception | None], None]


class Terms(NamedTuple):
    """What a start or a resume says of a run. What a resume leaves out stays as it was."""

    graph: int | None = None  # a worker takes the runs whose graphs it has
    timeout: float | None = None
    token_budget: int | None = None
    tags: Mapping[str, str] | None = None


class Verdict(NamedTuple):
    """What the store says of a pause: its answer as JSON, or None if it has expired."""

    pause: str
    token: int  # tells it from other verdicts on the same pause
    answer: str | None


class PauseChange(NamedTuple):
    """What the run did with a pause.

    It was `opened`, or `replaced` one of the same id, with the pause as JSON. It is `claimed` for the owner's
    own answer, which the store may refuse. Its verdict was `settled`, or `refused` for a reason. Or it was
    `dropped` with its frame.
    """

    kind: str
    pause: str
    text: str = ""
    token: int = 0
    ms_left: int | None = None  # until its deadline


class Extras(NamedTuple):
    """What is committed together with facts."""

    pauses: Sequence[PauseChange]
    events: tuple[int, bytes] | None = None  # how many, and their tape


class Listener(Protocol):
    """The store's threads call it, and it must not keep them waiting."""

    def take(self, verdicts: Sequence[Verdict]) -> None: ...
    def stop(self, error: Exception) -> None: ...
    def flush(self) -> object:
        """Called now and then if the run keeps its events."""


class JournaledRun(Protocol):
    """A stored run at one moment. Its texts are JSON."""

    @property
    def run_id(self) -> str: ...
    @property
    def status(self) -> str: ...
    @property
    def is_cancelled(self) -> bool: ...
    @property
    def terms(self) -> Terms: ...
    @property
    def header(self) -> str: ...
    @property
    def summary(self) -> str | None: ...
    @property
    def output(self) -> str | None: ...
    @property
    def states(self) -> Mapping[str, str]: ...
    @property
    def journal(self) -> bytes: ...
    @property
    def journal_size(self) -> int: ...


class JournalWriter(Protocol):
    """The owner's handle on a stored run. Calls that end in `_soon` don't wait."""

    writes: int
    keeps_events: bool
    listener: Listener | None
    pauses: dict[str, str]  # the texts of those that were unsettled when the run was taken over, by id
    verdicts: Sequence[Verdict]  # likewise

    @property
    def last_commit(self) -> bytes: ...
    def follows(self, last_commit: bytes) -> bool: ...
    def note_resume(self, counter: int, definition: str, header: str, terms: Terms) -> None: ...
    def append(
        self, facts: bytes, states: Sequence[tuple[str, str]] = (), extras: Extras | None = None
    ) -> None: ...
    def append_soon(
        self, facts: bytes, states: Sequence[tuple[str, str]], extras: Extras | None, done: Done
    ) -> None: ...
    def finish(self, status: str, summary: str, output: str | None, wakes_in: int | None) -> None: ...
    def finish_soon(
        self, status: str, summary: str, output: str | None, wakes_in: int | None, done: Done
    ) -> None: ...
    def release(self) -> None: ...
    def release_soon(self, done: Done) -> None: ...


class History(NamedTuple):
    """A chat's messages, which a store keeps once for all the runs that begin with them."""

    messages: Kept
    base: bytes | None = None  # the store's key for the first `in_base` of them, if that is known
    in_base: int = 0
    salt: bytes = b""  # histories share only what they have under the same salt


class NewRun(NamedTuple):
    run_id: str
    workflow: str
    header: str
    definition: str
    facts: bytes
    counter: int = 0
    terms: Terms = Terms()
    history: History | None = None
    arrival: Any = None  # for the run's chat


class Journals(Protocol):
    def _begin(self, run: NewRun) -> JournalWriter: ...
    def _begin_soon(self, run: NewRun, done: Callable[[Any], None]) -> None:
        """`done` is given the writer, or an exception."""

    def _enqueue(self, run: NewRun) -> str: ...
    def _take_over(
        self,
        run_id: str,
        *,
        revives: bool,
        patience: float | None,
        rehearse: Callable[[JournaledRun], object],
    ) -> tuple[JournalWriter, JournaledRun]: ...
    def _load_if_there(self, run_id: str) -> JournaledRun | None: ...
    def _status_of(self, run_id: str, workflow: str) -> str | None: ...
    def delete(self, run_id: str) -> None: ...
