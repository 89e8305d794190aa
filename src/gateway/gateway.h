/* What the gateway's files share. One process serves one sandbox, so there is one of these. */
#pragma once

#include "channel/link.h"
#include "gateway/proxy.h"
#include "policy/decide.h"
#include "protocol/gateway.h"

struct gateway {
    struct event_base *loop;
    struct policy *policy;
    uint32_t generation; /* Counts the policies that have been applied. */
    struct proxy proxy;
};

extern struct gateway gateway;

/* It blocks, so that a decision is on its way to the log before the guest hears of it. */
void report_send(enum report type, const struct buf *body);

/* Why a guest does not get what it asked for. */
struct refusal {
    unsigned status; /* For HTTP. Zero if there is no refusal. */
    char text[1024];
};

/* What a decision is about. A query, a header or a body is never logged. */
struct decision_subject {
    const char *kind;
    const struct destination *to;
    struct span method, path;
};

/* `reason` may be NULL. */
void log_outcome(const struct decision_subject *attempt, const char *verdict, const char *key,
                 const char *reason);

/* Logs the verdict, and returns the refusal for the guest. */
struct refusal log_verdict(const struct decision_subject *attempt, const struct verdict *verdict);

/* The same for a refusal that is not the policy's. From status 502 on, it counts as a failure. */
struct refusal log_refusal(const struct decision_subject *attempt, unsigned status, const char *key,
                           const char *format, ...) __attribute__((format(printf, 4, 5)));

/* limits.c: counts one connection, request or DNS query. The status is zero if it may go ahead. */
struct refusal limits_admit(const struct decision_subject *attempt);

/* False if these bytes are more than the sandbox has left. It then has none. */
bool limits_spend(size_t bytes, bool is_from_guest);

/* Tells the supervisor the counts, if they have changed. That happens soon anyway. */
void limits_report(void);

struct refusal limits_refuse_bytes(const struct decision_subject *attempt);
