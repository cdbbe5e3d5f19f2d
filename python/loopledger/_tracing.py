"""OpenTelemetry spans: one for each run, and within it one for each call of an executor.

Spans say where and how a step ended. They never hold inputs or outputs.
"""

from __future__ import annotations

import inspect
import time
from collections.abc import Awaitable, Callable, Generator
from functools import partial
from typing import Any

from ._core import Context, frame_of
from ._driving import RLock
from ._errors import DefinitionError
from ._executors import Callee
from ._per_run import Belongings, run_local
from ._results import WENT_WELL, Result
from ._runs import Hook, Job

try:
    from opentelemetry import context as otel_context
    from opentelemetry import trace
except ImportError as error:
    raise DefinitionError(
        "`tracing` needs the package opentelemetry-api: install the extra `tracing`"
    ) from error


def tracer_of(provider: Any) -> trace.Tracer:
    """Returns loopledger's tracer. `provider` is a tracer provider, or True for the global one."""
    return trace.get_tracer("loopledger", tracer_provider=None if provider is True else provider)


def execution_key(ctx: Context) -> str:
    return "/".join(filter(None, (frame_of(ctx), f"{ctx.node}[{ctx.execution_index}]")))


class FrameSpan:
    """A span around the steps of a child frame, from the start of its first to the end of its last."""

    error: BaseException | None = None
    last_step_ended: int | None = None

    def __init__(self, tracer: trace.Tracer, name: str, attributes: dict[str, Any]) -> None:
        self._start = partial(tracer.start_span, name, otel_context.get_current(), attributes=attributes)
        self._span: trace.Span | None = None
        self._lock = RLock()

    def started(self) -> trace.Span:
        with self._lock:
            self._span = self._span or self._start()
            return self._span

    def end(self, attributes: dict[str, Any]) -> None:
        if self._span:
            self._span.set_attributes(attributes)
            if self.error:
                self._span.set_attribute("error.type", type(self.error).__name__)
                self._span.set_status(trace.StatusCode.ERROR, str(self.error))
            self._span.end(self.last_step_ended)


def frame_spans() -> dict[str, FrameSpan]:
    """Returns the spans of the current run's child frames, by the frame's key."""
    return run_local(FrameSpan, dict)


class Tracing:
    """Puts spans around one workflow's runs and calls."""

    def __init__(self, provider: Any) -> None:
        self._tracer = tracer_of(provider)
        # By run and execution: the spans of the calls that are open, which child frames' steps belong to.
        self._open: dict[str, trace.Span] = {}

    def hooks(self) -> list[Callable[[], Hook]]:
        return [Belongings, partial(_RunSpan, self._tracer)]

    def around_calls(self, callee: Callee) -> Callee:
        def call(ctx: Context, /, **variables: Any) -> Any:
            span = _CallSpan(self._tracer, self._open, ctx)
            with span:
                outcome = callee.invoke(ctx, variables)
                if inspect.isawaitable(outcome):
                    return span.go_on(span.awaiting(outcome))
                return span.go_on(span.generating(outcome)) if inspect.isgenerator(outcome) else outcome

        return callee._replace(function=call, wants_context=True, context_is_first=True, positional=())


class _RunSpan(Hook):
    """The span around a run."""

    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    def begin(self, job: Job) -> None:
        name = job.compiled.name
        attributes = {"loopledger.workflow": name, "loopledger.run_id": job.run.id}
        self._span = job.context.run(self._tracer.start_span, f"run {name}", attributes=attributes)
        job.context.run(lambda: otel_context.attach(trace.set_span_in_context(self._span)))

    def end(self, job: Job, result: Result, raised: BaseException | None) -> None:
        # Under `gen_ai` the tokens would be counted twice, since each model call has its own.
        usage = {f"loopledger.usage.{name}": n for name, n in job.run.report.progress()["usage"].items()}
        self._span.set_attributes({"loopledger.status": result.status.value, **usage})
        if raised or result.status not in WENT_WELL:
            self._span.set_status(trace.StatusCode.ERROR, repr(raised) if raised else result.error)
        self._span.end()


class _CallSpan:
    """A call's span. It is current within each `with`, and ends with the first that is not told to go on."""

    def __init__(self, tracer: trace.Tracer, open_spans: dict[str, trace.Span], ctx: Context) -> None:
        attributes: dict[str, Any] = {
            "loopledger.node": ctx.node,
            "loopledger.execution_index": ctx.execution_index,
            "loopledger.attempt": ctx.attempt,
        }
        parent = None
        frame = frame_of(ctx)
        self._around = frame_spans().get(frame) if frame else None
        if frame:
            attributes["loopledger.frame"] = frame
            parent = (
                self._around.started()
                if self._around
                else open_spans.get(f"{ctx.run_id}/{frame.rpartition('/')[0]}")
            )
        within = trace.set_span_in_context(parent) if parent else None
        self._key = f"{ctx.run_id}/{execution_key(ctx)}"
        self._open = open_spans
        self._span = open_spans[self._key] = tracer.start_span(
            f"step {ctx.node}", within, attributes=attributes
        )

    def __enter__(self) -> None:
        self._goes_on = False
        self._token = otel_context.attach(trace.set_span_in_context(self._span))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        otel_context.detach(self._token)
        if not self._goes_on:
            self._end(error)

    def _end(self, error: BaseException | None) -> None:
        if isinstance(error, Exception):
            self._span.record_exception(error)
            self._span.set_status(trace.StatusCode.ERROR, f"{type(error).__name__}: {error}")
        if self._open.get(self._key) is self._span:
            del self._open[self._key]
        self._span.end()
        if self._around:
            self._around.last_step_ended = time.time_ns()

    def go_on(self, rest: Any) -> Any:
        self._goes_on = True
        return rest

    async def awaiting(self, awaitable: Awaitable[Any]) -> Any:
        with self:
            return await awaitable

    def generating(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        # It may be resumed on any thread, so the span is current only while it runs.
        reply = None
        while True:
            with self:
                try:
                    request = self.go_on(generator.send(reply))
                except StopIteration as finished:
                    return finished.value
            try:
                reply = yield request
            except GeneratorExit:
                generator.close()
                return self._end(None)
