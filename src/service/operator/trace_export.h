/* Sending spans to a collector, by OTLP over HTTP. */
#pragma once

#include "service/service.h"

/* Does nothing unless OpenTelemetry's variables name a collector. */
int trace_export_start(struct service *service, struct error *err);

/* Sends what is left, with one try. */
void trace_export_flush(struct service *service);
