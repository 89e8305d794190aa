/* What the gateway tells its supervisor, and what it tells a guest that it refuses. */
#include "base/text.h"
#include "channel/message.h"
#include "gateway/gateway.h"

#include <stdarg.h>
#include <stdio.h>

struct gateway gateway;

/* A gateway that cannot log must not go on deciding. */
void report_send(enum report type, const struct buf *body)
{
    if (body->failed || message_send(GATEWAY_CONTROL, (uint8_t)type, buf_span(body)) < 0)
        _exit(1);
}

static void send_decision(const struct decision_subject *attempt, const char *verdict,
                          const char *key, const char *reason, const char *hint)
{
    const struct destination *to = attempt->to;
    struct host address = to->has_address ? host_of_address(&to->address) : (struct host){ 0 };
    const struct span fields[LOG_FIELD_COUNT] = {
        [LOG_KIND] = span_of(attempt->kind), [LOG_VERDICT] = span_of(verdict),
        [LOG_HOST] = span_of(to->host.text), [LOG_ADDRESS] = span_of(address.text),
        [LOG_METHOD] = attempt->method,      [LOG_PATH] = attempt->path,
        [LOG_RULE] = span_of(key),           [LOG_REASON] = span_of(reason),
        [LOG_HINT] = span_of(hint),
    };
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, to->port);
    for (size_t i = 0; i < LOG_FIELD_COUNT; i++)
        buf_add_field(&body, utf8_cut(fields[i], MAX_LOG_FIELD_BYTES));
    report_send(REPORT_DECISION, &body);
}

void log_outcome(const struct decision_subject *attempt, const char *verdict, const char *key,
                 const char *reason)
{
    send_decision(attempt, verdict, key, reason, NULL);
}

static struct refusal format_refusal(const struct decision_subject *attempt, unsigned status,
                                     const char *key, const char *reason)
{
    struct refusal refusal = { status };
    snprintf(refusal.text, sizeof(refusal.text), "cordon: %s %s: %s%s%s%s\n",
             status < 502 ? "blocked" : "failed at",
             authority_of(&attempt->to->host, attempt->to->port).text, reason,
             key ? " (policy: " : "", key ?: "", key ? ")" : "");
    return refusal;
}

struct refusal log_verdict(const struct decision_subject *attempt, const struct verdict *verdict)
{
    send_decision(attempt, verdict->allows ? "allow" : "deny", verdict->key, verdict->reason,
                  verdict->hint.text);
    return verdict->allows ? (struct refusal){ 0 }
                           : format_refusal(attempt, 403, verdict->key, verdict->reason);
}

struct refusal log_refusal(const struct decision_subject *attempt, unsigned status, const char *key,
                           const char *format, ...)
{
    char reason[MAX_LOG_FIELD_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(reason, sizeof(reason), format, args);
    va_end(args);
    log_outcome(attempt, status < 502 ? "deny" : "fail", key, reason);
    return format_refusal(attempt, status, key, reason);
}
