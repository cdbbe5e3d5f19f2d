"""The errors that need nothing else. Each error keeps all its state in `args`, so it can be pickled."""

from types import UnionType
from typing import NamedTuple


class LoopledgerError(Exception):
    """The base of loopledger's errors."""

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""


class Fault(NamedTuple):
    """One mistake in a workflow definition."""

    message: str
    file: str | None = None
    line: int | None = None
    text: str | None = None
    suggestion: str | None = None


class DefinitionError(LoopledgerError):
    """A workflow can't be loaded, because its definition has mistakes.

    Attributes:
        faults: Every mistake, each with `message`, `file`, `line`, `text` and `suggestion`. The error itself
            has the first one's `file`, `line`, `text` and `suggestion`.
    """

    def __init__(self, message: str, faults: tuple[Fault, ...] = ()) -> None:
        super().__init__(message, faults)
        self.faults = faults or (Fault(message),)
        _, self.file, self.line, self.text, self.suggestion = self.faults[0]


class InputError(LoopledgerError):
    """A run's input, an option, an answer to a pause, or a value given to a ledger is not acceptable."""


class PathError(LoopledgerError):
    """A path or condition is malformed (at character `offset`), or there is nothing to read."""

    def __init__(self, message: str, offset: int | None = None) -> None:
        super().__init__(message, offset)
        self.offset = offset


class ChildFailed(LoopledgerError):
    """A subgraph or child workflow that an executor ran has failed."""


class StepFailed(LoopledgerError):
    """A step that a flow called has failed, and has no retries left.

    The original exception is not stored, so use `matches` to test its class. That also works after a resume.

    Attributes:
        step: The step's name.
    """

    def __init__(self, message: str, step: str, classes: str) -> None:
        super().__init__(message, step, classes)
        self.step = step
        self.classes = classes  # the cause's class and its bases, as `module:name`, with spaces between them

    def matches(self, *classes: type[BaseException] | tuple[type[BaseException], ...] | UnionType) -> bool:
        """Returns whether the step's exception was an instance of one of these, as `isinstance` would."""
        # A worker process knows the main module by another name.
        names = self.classes.replace("__mp_main__:", "__main__:").split()
        wanted = [f"{each.__module__}:{each.__qualname__}" for each in _classes_in(classes)]
        return any(name.replace("__mp_main__:", "__main__:") in names for name in wanted)


def _classes_in(given: object) -> list[type]:
    if isinstance(given, type):
        return [given]
    if not isinstance(given, tuple | UnionType):
        raise TypeError(f"`matches` takes classes of exceptions, not {given!r}")
    members = given if isinstance(given, tuple) else given.__args__
    return [each for member in members for each in _classes_in(member)]


class ToolError(LoopledgerError):
    """Raise this in a tool to tell the model what went wrong. It never sees the text of other exceptions."""


class WorkflowBusy(LoopledgerError):
    """Another run is using a stateful executor that this run needs, or the chat has a turn under way."""


class WorkflowNotReusable(LoopledgerError):
    """An executor still holds the state of an earlier run."""


class ResumeError(LoopledgerError):
    """A run can't be resumed or cancelled, or a new run's id is already in the store."""


class StoreError(LoopledgerError):
    """A store can't be opened, read or written."""


class GraphChanged(ResumeError):
    """The workflow's nodes or edges are not those that the run began with."""


class AnswerAtStake(ResumeError):
    """A resume would start a child frame again, and so drop an answer that was given in it."""


class RunMovedOn(ResumeError):
    """A checkpoint's run is in the store, but has gone further than the checkpoint."""


class AnswerRefused(InputError, ResumeError):
    """A stored pause is not open: another answer, its deadline or a cancellation came first."""


class RunCalledOff(ResumeError):
    """`store.cancel` has ended the run."""


class Unkeepable(Exception):
    """The ledger can't keep a value. The message follows the field's name, so it starts with a verb."""


class UnknownType(Unkeepable):
    """The ledger does not know a value's class. A pydantic model that holds the value may still write it."""


class NotRebuilt(LoopledgerError):
    """A kept object can't be rebuilt as it was."""

    retryable = False


class NotLoaded(NotRebuilt):
    """This process lacks the class or the codec that would rebuild a kept object."""
