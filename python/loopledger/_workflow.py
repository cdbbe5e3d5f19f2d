"""Loading a workflow, and the ways to run it."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, Unpack

from . import _runs
from ._compile import Compiled, Dependencies, LoadOptions, Options, compile_workflow
from ._definition import Source, whole_number
from ._driving import MAX_THREADS, Soon, asyncio_part, block, blocking_context
from ._executors import Executors
from ._results import Result
from ._runs import arun_bare, run_bare
from ._types import CodecPairs, Deps

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from ._agent import Agent
    from ._batch import Batch
    from ._results import NewRun


def load(path: str | os.PathLike[str], **options: Unpack[LoadOptions]) -> Workflow:
    """Reads a workflow file. The options are those of `Workflow`."""
    return Workflow(Source.from_file(path), **options)


def loads(text: str | bytes, **options: Unpack[LoadOptions]) -> Workflow:
    """Reads a workflow from YAML text. The options are those of `Workflow`."""
    return Workflow(Source.from_text(text), **options)


def run_yaml(text: str, input: Any = None, **options: Any) -> Result:
    """Loads and runs in one call, with the options of both."""
    for_run = {name: options.pop(name) for name in ("check", *_runs.RUN_OPTIONS) if name in options}
    return loads(text, **options).run(input, **for_run)


class Workflow(Generic[Deps]):
    """A loaded workflow. It never changes, and any number of threads and tasks may run it.

    `max_iterations` is the limit for cycles that have none. `history="window"` keeps only each node's
    last 500 records. `max_threads` bounds the blocking calls that one run makes at a time.
    """

    def __init__(
        self,
        definition: Mapping[str, Any] | Source,
        *,
        executors: Executors | None = None,
        max_iterations: int = 100,
        history: Literal["all", "window"] = "all",
        max_threads: int = MAX_THREADS,
        providers: Mapping[str, Any] | None = None,
        mcp_servers: Mapping[str, Any] | None = None,
        schemas: Mapping[str, Any] | None = None,
        tracing: Any = False,
        codecs: CodecPairs | None = None,
    ) -> None:
        source = definition if isinstance(definition, Source) else Source.from_mapping(definition)
        options = Options(
            whole_number(max_iterations),
            history,
            whole_number(max_threads),
            providers,
            mcp_servers,
            tracing,
            schemas,
            codecs,
        )
        options.check()
        spans = None
        if tracing:
            from ._tracing import Tracing

            spans = Tracing(tracing)
        self._compiled = compile_workflow(source, executors, options, spans)

    @property
    def name(self) -> str:
        """The `name` in its definition, or else its file's name without the ending."""
        return self._compiled.name

    def run(
        self, input: Any = None, *, check: bool = True, **options: Unpack[_runs.RunOptions[Deps]]
    ) -> Result:
        """Runs to the end or to a pause. With `check`, any other ending raises `RunFailed`."""
        compiled = self._compiled
        if options or not compiled.is_bare:
            request = _runs.run_request(blocking_context(), input, options)
            return _runs.make_job(compiled, request).drive(check)
        return run_bare(compiled, input, check)

    async def arun(
        self, input: Any = None, *, check: bool = True, **options: Unpack[_runs.RunOptions[Deps]]
    ) -> Result:
        """`run` for a task."""
        compiled = self._compiled
        if not options and compiled.is_bare:
            return await arun_bare(compiled, input, check)
        job = await _runs.amake_job(compiled, _runs.run_request(copy_context(), input, options))
        return await job.adrive(check)

    def start(self, input: Any = None, **options: Unpack[_runs.StartOptions[Deps]]) -> str:
        """Checks the input, stores the run as `Queued` for a `Worker`, and returns its id.

        No worker takes it before `at`. Workers take turns between `group`s, and the default is its name.
        """
        request = _runs.start_request(input, options)
        assert request.store
        new = _runs.queued_run(self._compiled, request)
        block(Soon(stored := request.store.begin(new, True).last, None))
        if stored.outcome:
            raise stored.outcome
        return new.run_id

    async def astart(self, input: Any = None, **options: Unpack[_runs.StartOptions[Deps]]) -> str:
        """`start` for a task."""
        request, tasks = _runs.start_request(input, options), asyncio_part()
        assert request.store
        # The input is read before the first `await`, unless a run to reuse must come from the store.
        make = partial(_runs.queued_run, self._compiled, request)
        new: NewRun = make() if request.reuse is None else await tasks.on_store_thread(make)
        await tasks.until_kept(stored := request.store.begin(new).last, None)
        if stored.outcome:
            raise stored.outcome
        return new.run_id

    def resume(
        self,
        checkpoint: _runs.Origin,
        answer: Any = None,
        *,
        check: bool = True,
        **options: Unpack[_runs.ResumeOptions[Deps]],
    ) -> Result:
        """Goes on from a checkpoint or, with `store`, from a run's id. `answer` is for one pause."""
        request = _runs.resume_request(blocking_context(), checkpoint, answer, options)
        return _runs.make_job(self._compiled, request).drive(check)

    async def aresume(
        self,
        checkpoint: _runs.Origin,
        answer: Any = None,
        *,
        check: bool = True,
        **options: Unpack[_runs.ResumeOptions[Deps]],
    ) -> Result:
        """`resume` for a task."""
        request = _runs.resume_request(copy_context(), checkpoint, answer, options)
        job = await _runs.amake_job(self._compiled, request)
        return await job.adrive(check)

    def obstacles(
        self, run: _runs.Origin, *, store: _runs.Where = None, restart: Collection[str] = ()
    ) -> list[str]:
        """Returns the reasons why `resume(run, upgrade=True)` would be refused, if any. Nothing runs."""
        return _runs.obstacles_of(self._compiled, run, _runs.store_at(store), restart)

    def stream(
        self,
        input: Any = None,
        *,
        kinds: Collection[str] | None = None,
        check: bool = True,
        **options: Unpack[_runs.RunOptions[Deps]],
    ) -> _runs.Stream:
        """Runs the workflow and yields its events, or those of some `kinds`. The stream has the `result`."""
        request = _runs.run_request(blocking_context(), input, options)
        return _runs.Stream(partial(_runs.make_job, self._compiled, request), kinds, check)

    def astream(
        self,
        input: Any = None,
        *,
        kinds: Collection[str] | None = None,
        check: bool = True,
        **options: Unpack[_runs.RunOptions[Deps]],
    ) -> _runs.AsyncStream:
        """`stream` for a task."""
        request = _runs.run_request(copy_context(), input, options)
        return _runs.AsyncStream(partial(_runs.amake_job, self._compiled, request), kinds, check)

    def stream_resume(
        self,
        checkpoint: _runs.Origin,
        answer: Any = None,
        *,
        kinds: Collection[str] | None = None,
        check: bool = True,
        **options: Unpack[_runs.ResumeOptions[Deps]],
    ) -> _runs.Stream:
        """Resumes a run as `resume` does, and gives its events as `stream` does."""
        request = _runs.resume_request(blocking_context(), checkpoint, answer, options)
        return _runs.Stream(partial(_runs.make_job, self._compiled, request), kinds, check)

    def astream_resume(
        self,
        checkpoint: _runs.Origin,
        answer: Any = None,
        *,
        kinds: Collection[str] | None = None,
        check: bool = True,
        **options: Unpack[_runs.ResumeOptions[Deps]],
    ) -> _runs.AsyncStream:
        """`stream_resume` for a task."""
        request = _runs.resume_request(copy_context(), checkpoint, answer, options)
        return _runs.AsyncStream(partial(_runs.amake_job, self._compiled, request), kinds, check)

    def map(
        self,
        inputs: Iterable[Any],
        *,
        workers: int | None = None,
        on: Executor | None = None,
        store: _runs.Where = None,
        key: Callable[[Any], str] | None = None,
        changed: Literal["keep", "redo"] | None = None,
        rerun: Collection[str] | None = None,
        timeout: float | None = None,
        token_budget: int | None = None,
        total_token_budget: int | None = None,
        tags: Mapping[str, str] | None = None,
        deps: Deps | None = None,
    ) -> Batch:
        """Runs the workflow on each input, and yields the results in order. A failure stops no other run."""
        from ._batch import map_inputs

        limits: dict[str, Any] = {"timeout": timeout, "token_budget": token_budget, "tags": tags}
        _runs.check_options(limits, _runs.RUN_OPTIONS)
        _runs.check_tags_are_kept(tags, store)
        return map_inputs(
            self,
            inputs,
            workers=workers,
            on=on,
            store=store,
            key=key,
            changed=changed,
            rerun=rerun,
            total_token_budget=total_token_budget,
            deps=deps,
            **limits,
        )

    def dependencies(self, node: str) -> Dependencies:
        """Lists what counts toward a node's version now, and what is taken on trust."""
        [id] = _runs.node_ids(self._compiled, [node], "dependencies")
        versions = self._compiled.versions
        graph = next(name for name, each in versions.makeup.ingredients.recipes if each == id)
        return versions.anew().dependencies(graph, id)

    def as_agent(self) -> Agent:
        """Returns the workflow as an agent that can hold chats."""
        from ._agent import Agent

        return Agent(self)

    def __repr__(self) -> str:
        return f"<Workflow {self.name!r} of {len(self._compiled.definition.graph.nodes)} nodes>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from ._views.notebook import diagram

        return diagram(self._compiled.definition)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (*self._compiled.to_load(), self._compiled.versions)


def compiled_of(workflow: Workflow) -> Compiled:
    """Returns what a workflow was compiled to, for the parts of the package that stand on the kernel."""
    return workflow._compiled  # noqa: SLF001


def _unpickle(source: Source, options: LoadOptions, statements: Mapping[str, str]) -> Workflow:
    workflow = Workflow(source, **options)
    compiled_of(workflow).versions.makeup.statements = statements
    return workflow
