from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from .flows import every_way, flow, node


def traced(run, nodes, edges, make_executors, **options):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("request"):
        run(flow(nodes, edges, make_executors(tracer), tracing=provider, **options), check=False)
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    return spans, sorted((span.name, names[span.parent.span_id]) for span in spans if span.parent)


@every_way
def test_steps_nest_in_the_run_and_an_executors_spans_in_its_step(run):
    def executors(tracer):
        def blocking():
            tracer.start_span("query").end()

        async def waiting(item):
            tracer.start_span("fetch").end()

        return [blocking, waiting]

    each = node("each", "iterator", config={"items": {"value": [1]}, "subgraph": "one"})
    subgraphs = {"one": {"nodes": [node("waiting", item="input.item")]}}
    _, family = traced(
        run, ["blocking", each], ["blocking -> each"], executors, file={"subgraphs": subgraphs}
    )
    assert family == [
        ("fetch", "step waiting"),
        ("query", "step blocking"),
        ("run workflow", "request"),
        ("step blocking", "run workflow"),
        ("step each", "run workflow"),
        ("step waiting", "step each"),
    ]


@every_way
def test_each_failed_attempt_and_the_run_are_marked(run):
    step = node("step", config={"error_handling": {"retry": 1, "retry_delay_ms": 0}})
    spans, _ = traced(run, [step], [], lambda _: {"step": lambda: 1 / 0})
    failed = [span.attributes for span in spans if not span.status.is_ok]
    assert [each.get("loopledger.attempt") or each["loopledger.status"] for each in failed] == [1, 2, "Error"]
