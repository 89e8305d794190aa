"""Spans of runs and calls, as a collector gets them. Commands' are tested with guests."""

import pytest
from conftest import wait_for
from tracing import PARENT, TRACE, TRACED, spans_in


@pytest.fixture
def collector(sanitized, receiver):
    receiver.answer = lambda request: (200, b"")
    receiver.spans = lambda: spans_in(request.body for request in receiver.seen)
    sanitized.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = receiver.url
    return receiver


def test_a_run_joins_its_callers_trace_even_after_a_restart(sanitized, collector, serve):
    sanitized.env |= {
        "OTEL_SERVICE_NAME": "sandboxes",
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=lost, host.name=a%2Cb=c,service.version=7,none=",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=a, authorization=Basic%20abc=",
    }
    sanitized.tool("look")
    sanitized.tool("broken", "echo private-output >&2; exit 1")
    sanitized.tool("pay", approval=True)
    server = serve()
    source = "await look('private-argument'); await broken().catch(() => {}); await pay(1)"
    run = server.ok("POST", "/v1/runs", {"source": source}, headers=TRACED)
    server.stop()
    server.start()
    server.decide(run["approvals"][0])
    server.finish(run)
    wait_for(lambda: len(collector.spans()) == 5)

    look, broken, first, pay, second = collector.spans()
    assert [look.name, broken.name, pay.name] == ["call look", "call broken", "call pay"]
    assert {span.trace for span in collector.spans()} == {TRACE}
    assert (first.name, first.parent, second.name, second.parent) == ("run", PARENT) * 2
    assert (look.parent, broken.parent, pay.parent) == (first.id, first.id, second.id)
    assert first.start < look.start < look.end < broken.start < first.end < second.start
    assert [look.error, broken.error, first.error] == [None, "RUN_HOST_FUNCTION_ERROR", None]
    assert [it.attributes["cordon.run.status"] for it in (first, second)] == ["paused", "completed"]
    wanted = {"cordon.tenant": "acme", "cordon.run.id": run["id"], "service.name": "sandboxes"}
    wanted |= {"host.name": "a,b=c", "service.version": "7", "none": ""}
    assert wanted.items() <= second.attributes.items()

    request = collector.seen[0]
    assert (request.path, request.headers["content-type"]) == (
        "/v1/traces",
        "application/x-protobuf",
    )
    assert (request.headers["x-team"], request.headers["authorization"]) == ("a", "Basic abc=")
    assert not any(b"private" in request.body for request in collector.seen)


def test_a_callers_header_counts_only_if_it_is_valid(collector, serve):
    server = serve()
    headers = {
        f"00-{TRACE}-{PARENT}-00": None,
        f"01-{TRACE}-{PARENT}-03-more": True,
        f"00-{TRACE}-{PARENT}-01-more": False,
        f"ff-{TRACE}-{PARENT}-01": False,
        f"00-{TRACE.upper()}-{PARENT}-01": False,
        f"00-{'0' * 32}-{PARENT}-01": False,
        f"00-{TRACE}-{'0' * 16}-01": False,
        f"00-{TRACE}": False,
    }
    ids = [
        server.ok("POST", "/v1/runs", {"source": "throw 1"}, headers={"traceparent": text})["id"]
        for text in headers
    ]
    server.stop()
    spans = {span.attributes["cordon.run.id"]: span for span in collector.spans()}
    assert ids[0] not in spans
    for run, joins in list(zip(ids, headers.values(), strict=True))[1:]:
        assert (spans[run].trace == TRACE, spans[run].parent) == (joins, PARENT if joins else "")
        assert spans[run].error


def test_a_collector_that_is_busy_is_tried_again_and_holds_up_no_run(collector, serve):
    answers = iter([503, 200, 400])
    collector.answer = lambda request: (next(answers), b"")
    server = serve()
    assert server.run("return 1")["value"] == 1
    wait_for(lambda: len(collector.seen) == 2)
    assert collector.seen[0].body == collector.seen[1].body

    server.run("return 1")
    wait_for(lambda: server.log(event="traces"))
    assert (server.metric("trace_exports_failed_total"), len(collector.seen)) == (1, 3)


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "localhost:4318"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=b%0d%0ac: d"),
        ("OTEL_RESOURCE_ATTRIBUTES", "a=b,c"),
    ],
)
def test_a_setting_that_cannot_work_is_named_at_the_start(sanitized, collector, variable, value):
    done = sanitized("serve", "--listen", "127.0.0.1:0", env={variable: value})
    assert done.returncode == 2 and variable in done.stderr
