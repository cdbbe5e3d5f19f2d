"""All that the kernel knows of a store: the data that it hands over, and the calls that it makes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from .._core import Kept
from .._driving import Promise


class Fit(NamedTuple):
    """Says which workers may take a run: those that have its graph, and its release or a later one."""

    graph: int  # a digest of the nodes and edges, and of whether the run needs `deps`
    release: int  # a digest of the whole definition


class Trial(NamedTuple):
    """Marks a run as a backtest's."""

    backtest: str  # its name
    original: int  # the store's own id for the run that this one is compared with


class Terms(NamedTuple):
    """What a start or a resume says of a run. What a resume leaves out stays as it was."""

    fit: Fit | None = None
    timeout: float | None = None
    token_budget: int | None = None
    tags: Mapping[str, str] | None = None
    group: str | None = None
    trial: Trial | None = None


class Verdict(NamedTuple):
    """What the store says of a pause: its answer as JSON, or None if it has expired."""

    pause: str
    token: int  # tells it from other verdicts on the same pause
    answer: str | None
    given_at: int = 0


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


class History(NamedTuple):
    """A chat's messages, which a store keeps once for all the runs that begin with them."""

    messages: Kept


class Ending(NamedTuple):
    """How a run has ended or paused. The texts are JSON."""

    status: str
    summary: str
    output: str = ""  # empty if it is to be worked out from the journal
    wakes_in: int | None = None  # the ms until a paused run's first `wait` is over
    is_synced_later: bool = False  # by a batch, once for several runs, before anybody is told of them
    overview: str = ""  # empty if it is to be worked out from the journal


class Change(NamedTuple):
    """What a run adds to its store in one commit."""

    facts: bytes = b""
    mark: int = 0  # if not 0, it grows with each change, so that one which is given twice is stored once
    events: tuple[int, bytes] | None = None  # how many, and their tape
    ending: Ending | None = None  # the owner gives the run up with it
    states: Sequence[tuple[str, str]] = ()  # executors' snapshots, by name
    pauses: Sequence[PauseChange] = ()
    history: History | None = None  # it replaces the run's own


class Listener(Protocol):
    """The owner's side of a stored run. The store's threads call it, and it must not keep them waiting."""

    def committed(self, mark: int) -> None: ...
    def take(self, verdicts: Sequence[Verdict]) -> None: ...
    def stop(self, error: Exception) -> None: ...
    def flush_events(self) -> None:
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
    """The owner's handle on a stored run. Calls come from one thread at a time.

    A write gives a promise, which is kept with None once the write is committed, or with its error. With
    `here`, the caller is going to wait for that, and so the commit may be made on its own thread.
    """

    id: int  # the store's own for the run; 0 until that is entered
    last: Promise  # of the latest write
    keeps_events: bool
    listener: Listener | None
    pauses: dict[str, str]  # the texts of those that were unsettled when the run was taken over, by id
    verdicts: Sequence[Verdict]  # likewise
    last_commit: bytes  # its checksum, which rests on all before it

    def follows(self, last_commit: bytes) -> bool: ...
    def note_resume(self, counter: int, definition: str, header: str, terms: Terms) -> None: ...
    def try_append(self, facts: bytes, mark: int) -> bool: ...
    def write(self, change: Change, here: bool = False) -> Promise: ...
    def release(self, here: bool = False, also: Any = None) -> Promise: ...


class NewRun(NamedTuple):
    run_id: str
    workflow: str
    header: str
    definition: str
    facts: bytes
    counter: int = 0
    terms: Terms = Terms()
    history: History | None = None
    due_in: int | None = None  # the ms until a worker may take it; None if the caller drives it
    arrival: Any = None  # what the store tells the run's chat
    replaces: Any = None  # the store's `KeyRuns`, if the run takes the place of a batch's earlier one


class Journals(Protocol):
    def begin(self, run: NewRun, here: bool = False) -> JournalWriter:
        """Enters a run. It is stored when the writer's `last` promise is kept."""

    def take_over(
        self, run_id: str, *, revives: bool, patience: float | None, trial: Trial | None
    ) -> tuple[JournalWriter, JournaledRun]: ...
    def find(self, run_id: str) -> JournaledRun | None: ...
    def status_of(self, run_id: str, workflow: str) -> str | None: ...
    def delete(self, run_id: str) -> None: ...
