"""One run's hold on its stateful executors: take ownership, hand them out, reset, release."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextvars import Context, copy_context
from functools import lru_cache
from threading import get_ident
from typing import Any

from .. import _core
from .._driving import Reader, Waiting, finish_anywhere, need_thread
from .._errors import LoopledgerError
from .conversions import only_argument
from .declarations import ResettableExecutor, not_poolable
from .ownership import Claim, Party, Pool, streams
from .roster import Leased, Roster, keeps_state
from .signatures import Callee, Shape, shape_of


class Lease:
    """Claims the stateful instances of one run, makes them on demand, and releases them at the end."""

    _failure: BaseException | None = None
    _needed_thread: int | None = None
    _party: Party | None = None
    claim: Claim | None = None  # only a run that shares instances with others has one
    failed_exit: tuple[str, BaseException] | None = None  # the first: its executor and its exception

    def __init__(self, roster: Roster, run: _core.Run, snapshots: Mapping[int, Any] | None) -> None:
        """`snapshots` are the states to restore, by seat. With None, the run takes no snapshots either."""
        self._roster = roster
        self._run = run
        self._snapshots = None if snapshots is None else dict(snapshots)
        self._made: dict[int, tuple[Any, Any]] = {}  # by seat: the instance, and what to call
        self._exits: dict[int, Callable[..., Any]] = {}
        self._variables: dict[int, Context] = {}
        self._held = dict(enumerate(roster.seats))

    def make_claim(self, context: Context, patient: bool, loop_thread: int | None) -> None:
        """Asks for the shared instances. `loop_thread` runs the caller's event loop, if it has one."""
        party = self._party = Party(context)
        party.uses_background_loop = self._roster.has_async
        self.claim = Claim(self._roster.resources, party, patient)
        if loop_thread is not None:
            party.loop_thread = loop_thread
            self._depend_on(loop_thread)
        self.claim.make()

    def depend_on_reader(self, reader: Reader, run_ahead: Callable[[], None] | None) -> None:
        assert self._party
        self._party.reader, self._party.run_ahead = reader, run_ahead
        streams.add(self._party)
        self._depend_on(get_ident())

    def _depend_on(self, thread: int) -> None:
        if self._needed_thread is None:
            self._needed_thread = thread
            need_thread(thread, 1)

    def resolve(self, number: int) -> Callee:
        """Returns a leased executor. The run calls this, holding the seat, when it first needs one."""
        roster = self._roster
        if self._snapshots is None and number in roster.ready:
            return roster.ready[number]
        function, shape, leased = roster.leased[number]
        assert isinstance(leased, Leased)
        seat = roster.seats[leased.seat]
        instance: Any = seat.instance
        if seat.factory:
            instance, function = self._made.get(leased.seat) or self._make_apart(leased.seat)
            if shape is None or function is not instance:
                shape = _shape_of_product(function)
        assert shape is not None
        snapshot = None
        if self._snapshots is not None and keeps_state(instance):
            self._restore(self._snapshots, leased.seat, instance)
            # In a list, so that a snapshot of None is still a snapshot.
            snapshot = lambda: [instance.snapshot()]  # noqa: E731
        return roster.decorate(shape.callee(function, snapshot))

    def _make_apart(self, number: int) -> tuple[Any, Any]:
        """Makes an instance in a context of its own, so that the variables it sets reach no call."""
        variables = self._variables[number] = copy_context()
        return variables.run(self._make, number)

    def _make(self, number: int) -> tuple[Any, Any]:
        _, _, factory, _, pool = self._roster.seats[number]
        assert factory is not None
        instance = function = _borrow(pool) if isinstance(pool, Pool) else factory()
        if pool is None:
            if hasattr(instance, "__aenter__") and (
                _is_async(instance) or not hasattr(instance, "__enter__")
            ):
                function = self._enter_async(number, instance)
            elif hasattr(instance, "__enter__"):
                entered = instance.__enter__()
                self._exits[number] = instance.__exit__
                function = entered if callable(entered) else instance
        self._made[number] = instance, function
        return instance, function

    def _enter_async(self, number: int, instance: Any) -> Any:
        from .entering import AsyncEntry

        # It is restored only once it has been entered.
        own = {number: self._snapshots.pop(number)} if self._snapshots and number in self._snapshots else {}
        entry = AsyncEntry(instance, self._run.driver.loop(), lambda: self._restore(own, number, instance))
        self._exits[number] = entry.exit
        return entry.executor()

    @staticmethod
    def _restore(snapshots: dict[int, Any], number: int, instance: Any) -> None:
        if number in snapshots:
            instance.restore(only_argument(instance.restore, snapshots[number]))
            del snapshots[number]

    def release(self, has_started: bool, failure: BaseException | None) -> Waiting[None] | None:
        """Resets or closes the instances, and gives them back. One that is in a call is released after it.

        Returns None if the instances only had to be dropped.
        """
        if self.claim and not self.claim.is_granted:
            self.claim.withdraw()
            if not self.claim.is_granted:
                self._held.clear()
        self._failure = failure
        if (party := self._party) and (thread := self._needed_thread) is not None:
            self._needed_thread = party.loop_thread = party.reader = party.run_ahead = None
            streams.discard(party)
            need_thread(thread, -1)
        in_use = self._run.hand_over_seats(self._release_late)
        if self.claim or self._exits or in_use:
            return self._release([n for n in self._held if n not in in_use], has_started)
        self._made.clear()
        return None

    def _release_late(self, number: int) -> None:
        finish_anywhere(self._release([number], True))

    def _release(self, numbers: list[int], has_started: bool) -> Waiting[None]:
        interruption = None
        for number in numbers:
            if (seat := self._held.pop(number, None)) is None:
                continue
            name, _, factory, instance, resource = seat
            if factory:
                instance, _ = self._made.pop(number, (None, None))
            variables = self._variables.pop(number) if number in self._variables else copy_context()
            try:
                outcome = None
                if resource is None:
                    outcome = variables.run(self._exit, number)
                elif has_started and instance is not None and resource.is_resettable:
                    outcome = variables.run(instance.reset)  # type: ignore[attr-defined]
                if outcome is not None and inspect.isawaitable(outcome):
                    yield outcome
                if resource and has_started:
                    resource.served(instance)
            except BaseException as error:
                if resource:
                    resource.spoil(error)
                else:
                    self.failed_exit = self.failed_exit or (name, error)
                _log_failure(name, "reset" if resource else "closed")
                interruption = interruption if isinstance(error, Exception) else error
            finally:
                if resource and self.claim:
                    self.claim.give_back(resource)
        if interruption:
            raise interruption

    def _exit(self, number: int) -> Any:
        leave, failure = self._exits.pop(number, None), self._failure
        return leave and leave(failure and type(failure), failure, failure and failure.__traceback__)


def _borrow(pool: Pool) -> Any:
    try:
        return pool.idle.pop()
    except IndexError:
        instance = pool.factory()
    if not isinstance(instance, ResettableExecutor):
        raise LoopledgerError(not_poolable(type(instance)))
    return instance


def _is_async(instance: object) -> bool:
    return inspect.iscoroutinefunction(getattr(instance, "__call__", None))  # noqa: B004


@lru_cache(maxsize=256)
def _shape_of_instances(kind: type) -> Shape:
    return Shape(kind, of_instances=True)


def _shape_of_product(function: Any) -> Shape:
    try:
        if inspect.isfunction(inspect.getattr_static(type(function), "__call__", None)):
            shape = _shape_of_instances(type(function))  # type: ignore[arg-type]
            if not shape.flaw:
                return shape
        return shape_of(function)
    except TypeError as error:
        raise LoopledgerError(f"what its factory made {error}") from None


def _log_failure(name: str, action: str) -> None:
    import logging  # slow to import, and this is rare

    logging.getLogger("loopledger").exception("the executor `%s` could not be %s", name, action)
