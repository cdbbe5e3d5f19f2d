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

    from . import RunSet
    from ._agent import Agent
    from ._backtest import BacktestReport
    from ._batch import Batch
    from ._results import NewRun


def load(path: str | os.PathLike[str], **options: Unpack[LoadOptions]) -> Workflow:
    """Loads a workflow from the YAML file at `path`, with the options of `Workflow`.

    Raises:
        DefinitionError: The file can't be read, or has mistakes.
    """
    return Workflow(Source.from_file(path), **options)


def loads(text: str | bytes, **options: Unpack[LoadOptions]) -> Workflow:
    """Loads a workflow from YAML `text`, with the options of `Workflow`. It raises as `load` does."""
    return Workflow(Source.from_text(text), **options)


def run_yaml(text: str, input: Any = None, **options: Any) -> Result:
    """Loads a workflow from YAML `text` and runs it on `input`, with the options of `loads` and `run`."""
    for_run = {name: options.pop(name) for name in ("check", *_runs.RUN_OPTIONS) if name in options}
    return loads(text, **options).run(input, **for_run)


class Workflow(Generic[Deps]):
    """A loaded workflow. It never changes, and any number of threads and tasks may run it.

    Args:
        definition: The contents of a workflow file, as Python data.
        executors: The functions that the nodes call, by node type, or a list of named ones.
        max_iterations: The limit for cycles that have none of their own.
        history: `"window"` keeps only each node's last 500 records.
        max_threads: How many blocking calls one run may make at a time.
        providers: Settings or stand-ins for model services, by id.
        mcp_servers: Settings for MCP servers, by id.
        schemas: The classes that the definition names as schemas.
        tracing: `True` or a tracer provider, to make OpenTelemetry spans.
        codecs: `{cls: (encode, decode)}` for classes that the ledger can't keep by itself.

    Raises:
        DefinitionError: The definition has mistakes.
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
        """Runs the workflow until it ends or pauses.

        Args:
            input: A mapping, or an instance of the workflow's input class.
            check: Whether to raise if the run ends as anything but `Success` or `Paused`.
            **options: `timeout`, `store`, `run_id`, `tags`, `token_budget`, `deps`, `reuse` and `rerun`.

        Raises:
            InputError: The input or an option is not acceptable. Nothing has run.
            RunFailed: The run ended badly, and `check` is on.
            ResumeError: The store already has a run with this `run_id`.
            StoreError: The store can't be used.
        """
        if not options:
            return run_bare(self._compiled, input, check)
        request = _runs.run_request(blocking_context(), input, options)
        return _runs.make_job(self._compiled, request).drive(check)

    async def arun(
        self, input: Any = None, *, check: bool = True, **options: Unpack[_runs.RunOptions[Deps]]
    ) -> Result:
        """The async form of `run`."""
        if not options:
            return await arun_bare(self._compiled, input, check)
        job = await _runs.amake_job(self._compiled, _runs.run_request(copy_context(), input, options))
        return await job.adrive(check)

    def start(self, input: Any = None, **options: Unpack[_runs.StartOptions[Deps]]) -> str:
        """Queues a run in a store for a `Worker`, and returns the run's id.

        Args:
            input: As for `run`. It is checked now.
            **options: `store`, which is required; `run_id`, `tags`, `timeout` and `token_budget`, as for
                `run`; `at`, a `datetime` or `timedelta` before which no worker takes the run; and `group`,
                such as a tenant's name. Workers take turns between groups.

        Raises:
            InputError: The input or an option is not acceptable.
            ResumeError: The store already has a run with this `run_id`.
        """
        request = _runs.start_request(input, options)
        assert request.store
        new = _runs.queued_run(self._compiled, request)
        block(Soon(stored := request.store.begin(new, True).last, None))
        if stored.outcome:
            raise stored.outcome
        return new.run_id

    async def astart(self, input: Any = None, **options: Unpack[_runs.StartOptions[Deps]]) -> str:
        """The async form of `start`."""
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
        """Continues a run that paused, failed or was interrupted. Finished steps don't run again.

        Args:
            checkpoint: A `Result`, a `Checkpoint`, or the id of a run in `store`.
            answer: The answer to one pause.
            check: As for `run`.
            **options: Those of `run`, and `pause`, `answers`, `input`, `fresh`, `restart` and `upgrade`.

        Raises:
            InputError: The answer is not acceptable. The run stays paused.
            ResumeError: The run does not fit this workflow, or another process is running it.
            RunFailed: The run ended badly, and `check` is on.
        """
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
        """The async form of `resume`."""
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
        """Runs the workflow as `run` does, and gives its events, or only those of some `kinds`."""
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
        """The async form of `stream`."""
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
        """The async form of `stream_resume`."""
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
        """Runs the workflow on each input, and yields the results in order. A failure stops no other run.

        The options that are not listed here apply to each run, as in `run`.

        Args:
            workers: How many runs are under way at once.
            on: A thread pool, process pool or Dask executor to run them on.
            key: A function from an input to its run id. With `store`, the batch can be started again.
            changed: Whether to `"keep"` or `"redo"` a stored run whose input or workflow has changed.
            total_token_budget: How many tokens the whole batch may spend.

        Raises:
            ResumeError: While iterating, if a stored run has another workflow and `changed` is not given.
        """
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

    def backtest(
        self,
        runs: RunSet,
        *,
        name: str | None = None,
        live: Collection[str] | bool = (),
        score: Mapping[str, Callable[[Result], float | bool | None]] | None = None,
        dry_run: bool = False,
        workers: int | None = None,
        on: Executor | None = None,
        timeout: float | None = None,
        token_budget: int | None = None,
        total_token_budget: int | None = None,
        deps: Deps | None = None,
    ) -> BacktestReport:
        """Runs the workflow on the inputs of stored runs, and reports how each compares with its original.

        Model calls that have changed are made. No executor, tool or MCP server is called unless `live` names
        it, and nobody is asked: each gets the outcome of an equal call in the original, or else its run stops
        there. The options that are not listed here are those of `map`.

        Args:
            runs: The original runs, as from `store.select(...)`.
            name: Stores the backtest's runs under this name, so that it can be started again at no cost.
            live: The nodes, steps, tools and MCP servers that may really be called, or True for all.
            score: Functions by name. Each takes a `Result`, and returns a number, a bool or None.
            dry_run: Calls and stores nothing, and only tells which runs the change reaches and at what cost.

        Raises:
            InputError: `live` names nothing of the workflow, or `name` was used for another workflow.
        """
        from ._backtest import run_backtest

        return run_backtest(
            self,
            runs,
            name=name,
            live=live,
            score=score,
            dry_run=dry_run,
            workers=workers,
            on=on,
            total_token_budget=total_token_budget,
            timeout=timeout,
            token_budget=token_budget,
            deps=deps,
        )

    def dependencies(self, node: str) -> Dependencies:
        """Lists what counts toward a node's version now, and the objects whose changes can't be seen.

        Raises:
            InputError: The workflow has no such node.
        """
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
