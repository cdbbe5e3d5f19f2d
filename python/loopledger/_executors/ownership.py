"""Keeps track of which run has which shared instance, by identity, across workflows, threads and tasks.

It also refuses a wait that can't end. A run that waits holds up the runs that it is nested in, those whose
event loop its caller blocks, and those whose stream its caller should be reading. A wait is hopeless if all
holders of the instance are held up for good. One lock guards all of this.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import Context, ContextVar
from typing import Any, Generic

from .._driving import (
    Reader,
    RLock,
    after_fork,
    background_number,
    background_threads,
    blocked_readers,
    blocked_threads,
    functions_under_way,
)
from .._errors import WorkflowBusy, WorkflowNotReusable
from .._types import Made

_enclosing: ContextVar[Party] = ContextVar("loopledger_enclosing_run")


class Party:
    """A run that has or wants shared instances."""

    loop_thread: int | None = None  # of its caller's event loop
    uses_background_loop = False
    reader: Reader | None = None
    run_ahead: Callable[[], None] | None = None  # lets it end although nobody reads its events
    readers_above: Collection[Reader] | None = None

    def __init__(self, context: Context) -> None:
        """Runs that are nested in this one learn of it through its `context`."""
        self._context = context.copy()
        self.parent = context.get(_enclosing)
        context.run(_enclosing.set, self)

    def start_waiting(self, holders: Collection[Party]) -> bool:
        """Notes that this run waits for `holders`. Returns whether that may hold up another run."""
        self.awaited = holders
        self.blocked = self._context.get(blocked_threads, ())
        if self.readers_above is None:  # only the first time is on the caller's own thread
            under_way = {*functions_under_way(), *self._context.get(blocked_readers, ())} if streams else ()
            unread = [stream for stream in streams.copy() if stream.reader in under_way]
            self.readers_above = {stream.reader for stream in unread if stream.reader}
            for stream in unread:
                if stream.run_ahead:
                    stream.run_ahead()
        if self.blocked or self.readers_above or self.parent:
            _waiting.add(self)
        return self in _waiting

    def stop_waiting(self) -> None:
        _waiting.discard(self)

    def why_hopeless(self) -> str | None:
        """Says why this run's wait can never end, or returns None if it can."""
        stuck = set(_waiting)
        while self in stuck:
            why_held_up = _holding_up(stuck)
            causes = {id(holders): list(map(why_held_up, holders)) for holders in _awaited_by(stuck)}
            hopeful = {each for each in stuck if not all(causes[id(each.awaited)])}
            if not hopeful:
                return causes[id(self.awaited)][0]
            stuck -= hopeful
        return None

    def ancestors(self) -> Iterator[Party]:
        party = self.parent
        while party:
            yield party
            party = party.parent

    def needed_thread(self) -> int | None:
        if self.loop_thread is None and self.uses_background_loop:
            return next(iter(background_threads[background_number(self._context) :]), None)
        return self.loop_thread


streams: set[Party] = set()
"""The parties whose events are being streamed to a reader."""
_waiting: set[Party] = set()

after_fork(streams.clear)
after_fork(_waiting.clear)


def _awaited_by(parties: set[Party]) -> Collection[Collection[Party]]:
    return {id(each.awaited): each.awaited for each in parties}.values()


def _holding_up(stuck: set[Party]) -> Callable[[Party], str | None]:
    ancestors = {ancestor for each in stuck for ancestor in each.ancestors()}
    threads = {thread for each in stuck for thread in each.blocked}
    readers = {reader for each in stuck for reader in each.readers_above or ()}

    def why_held_up(holder: Party) -> str | None:
        if holder in ancestors:
            return "it belongs to a run that waits for a nested one. Use a `workflow` node, which shares it"
        if holder.needed_thread() in threads:
            return "it belongs to a run whose event loop `run` would block. Use `await arun(...)`"
        if holder.reader in readers and not holder.run_ahead:
            return "it belongs to a stream that is not being read meanwhile. Close the stream first"
        return None

    return why_held_up


# Reentrant, since a finaliser that ends a run may strike while it is held.
_lock = RLock()
_resources: weakref.WeakSet[Resource] = weakref.WeakSet()


def _forget_parents_runs() -> None:
    global _lock
    _lock = RLock()
    for resource in _resources:
        resource.forget_parents_runs()


after_fork(_forget_parents_runs)


class Resource:
    """Something that a limited number of runs can have at once."""

    is_resettable = True
    is_spent = False

    def __init__(self, size: int) -> None:
        self.size = size
        self.holders: set[Party] = set()
        self.waiting: deque[Claim] = deque()
        _resources.add(self)

    def refusal(self, name: str, patient: bool) -> Exception | None:
        """Returns the error for a run that can't have this now, or None if the run may wait."""
        return None

    def served(self, instance: Any) -> None:
        """Notes that a run is done with an instance, which has been reset if it can be."""

    def spoil(self, error: BaseException) -> None:
        """Notes that an instance's reset failed. A pool just makes another."""

    def forget_parents_runs(self) -> None:
        """Forgets the holders after a fork: they are the parent's runs, and will never give this back."""
        self.holders.clear()
        self.waiting.clear()


class Pool(Resource, Generic[Made]):
    """Up to `size` instances from a factory, each lent to one run at a time."""

    def __init__(self, factory: Callable[[], Made], size: int) -> None:
        super().__init__(size)
        self.factory = factory
        self.idle: list[Any] = []

    def served(self, instance: Any) -> None:
        if instance is not None:
            self.idle.append(instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (self.factory, self.size)


class Tenancy(Resource):
    """The right to one instance that the user made."""

    def __init__(self, kind: str, is_resettable: bool) -> None:
        super().__init__(1)
        self.kind = kind
        self.is_resettable = is_resettable
        self.reset_error: BaseException | None = None
        self.was_forked_in_use = False

    def served(self, instance: Any) -> None:
        self.is_spent = not self.is_resettable

    def spoil(self, error: BaseException) -> None:
        self.is_spent, self.reset_error = True, error

    def forget_parents_runs(self) -> None:
        if self.holders:
            self.is_spent = self.was_forked_in_use = True
        super().forget_parents_runs()

    def refusal(self, name: str, patient: bool) -> Exception | None:
        executor = f"the executor `{name}` (an instance of {self.kind})"
        if self.reset_error:
            error = WorkflowNotReusable(
                f"{executor} may still hold an earlier run's state, since its reset() raised "
                f"{self.reset_error!r}. Load the workflow with a new instance"
            )
            error.__cause__ = self.reset_error
            return error
        if not self.is_resettable:
            return WorkflowNotReusable(f"{executor} has served its one run, and can't be reset. {WAYS_OUT}")
        if self.was_forked_in_use and self.is_spent:
            return WorkflowNotReusable(
                f"{executor} holds the state of a run that was under way when this process was forked. Load "
                "the workflow with a new instance, or register `pool(factory, size=n)`"
            )
        if patient:
            return None
        return WorkflowBusy(
            f"{executor} belongs to another run, or is still in a call that timed out. For runs at the "
            "same time, register the class, `per_run(factory)` or `pool(factory, size=n)`"
        )


WAYS_OUT = (
    "Register its class or `per_run(factory)` for a new instance each run; or subclass `ResettableExecutor` "
    "and write `reset()`; or, if it holds no state of a run, wrap it in `shareable(...)`"
)
_tenancies: dict[int, Tenancy] = {}
_pinned: list[object] = []


def tenancy_of(instance: object, is_resettable: bool) -> Tenancy:
    with _lock:
        if id(instance) not in _tenancies:
            _tenancies[id(instance)] = Tenancy(type(instance).__name__, is_resettable)
            try:
                weakref.finalize(instance, _tenancies.pop, id(instance)).atexit = False
            except TypeError:
                _pinned.append(instance)  # or its id could pass to another object
        return _tenancies[id(instance)]


class Claim:
    """A run's request for its resources. All are granted at once, so no two runs block each other."""

    _queue: deque[Claim] | None = None
    is_granted = False
    refusal: Exception | None = None
    notify: Callable[[], None] | None = None

    def __init__(self, wanted: Sequence[tuple[str, Resource]], party: Party, patient: bool) -> None:
        self._wanted = wanted
        self._party = party
        self._patient = patient

    @property
    def is_decided(self) -> bool:
        return self.is_granted or self.refusal is not None

    def make(self) -> None:
        with _lock:
            taken = None
            for name, resource in self._wanted:
                if resource.is_spent or len(resource.holders) >= resource.size:
                    self.refusal = resource.refusal(name, self._patient)
                    if self.refusal:
                        return
                    taken = name, resource
            if taken:
                return self._wait_for(*taken)
            for _, resource in self._wanted:
                resource.holders.add(self._party)
            self.is_granted = True

    def _wait_for(self, name: str, resource: Resource) -> None:
        holds_up_others = self._party.start_waiting(resource.holders)
        if holds_up_others and (cause := self._party.why_hopeless()):
            self._party.stop_waiting()
            self.refusal = WorkflowBusy(
                f"this run would wait for ever for the executor `{name}`: {cause}. Or register its class, "
                "`per_run(factory)` or a larger `pool`"
            )
            return
        self._queue = resource.waiting
        # First, or the instance might go to a run that this one holds up.
        self._queue.insert(0 if holds_up_others else len(self._queue), self)

    def withdraw(self) -> None:
        """Stops waiting. What was granted must still be given back."""
        with _lock:
            if self._queue is not None:
                if self in self._queue:  # a fork empties it
                    self._queue.remove(self)
                self._queue = None
                self._party.stop_waiting()

    def give_back(self, resource: Resource) -> None:
        decided = []
        with _lock:
            resource.holders.discard(self._party)
            while resource.waiting and len(resource.holders) < resource.size:
                claim = resource.waiting[0]
                claim.withdraw()
                claim.make()
                if claim.is_decided:
                    decided.append(claim)
        for claim in decided:
            if claim.notify:
                claim.notify()
