"""Reads what a server exports, with OpenTelemetry's own protocol buffers."""

from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACED = {"traceparent": f"00-{TRACE}-{PARENT}-01"}


def values_of(attributes):
    assert len({it.key for it in attributes}) == len(attributes)
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in attributes}


def spans_in(bodies):
    return [
        SimpleNamespace(
            name=span.name,
            trace=span.trace_id.hex(),
            id=span.span_id.hex(),
            parent=span.parent_span_id.hex(),
            start=span.start_time_unix_nano,
            end=span.end_time_unix_nano,
            error=span.status.message
            if span.status.code == span.status.STATUS_CODE_ERROR
            else None,
            attributes=values_of(span.attributes) | values_of(resource.resource.attributes),
        )
        for body in bodies
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]
