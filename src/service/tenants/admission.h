/*
 * Which requests a server takes on. Each tenant has fixed limits, and the server has a capacity.
 * A quarter of that is a reserve, for each tenant's first four. Of the rest, a tenant may take more
 * only while it has less than is still free.
 */
#pragma once

#include "service/caller.h"

enum resource {
    RESOURCE_REQUEST,
    RESOURCE_THREAD,         /* A request has one until it becomes a stream. */
    RESOURCE_COMMAND_STREAM, /* Each is a client of a supervisor, which takes only so many. */
    RESOURCE_PORT_CONNECTION,
    RESOURCE_LARGE_BODY, /* One that is kept in memory whole. */
    RESOURCE_COUNT
};

/* What one request holds. Zero is nothing. */
struct admission {
    struct request_account *account;
    bool is_decider;
    bool holds[RESOURCE_COUNT];
};

/* Lowers the capacity to what this many descriptors can serve. Returns that of requests. */
uint64_t admission_fit_descriptors(uint64_t count);

/* Counts a request against the rate, and takes a request and a thread. */
int admission_begin(const struct caller *caller, struct admission *out, struct error *err);

/* The same for a connection to a published port, which has no key and no rate. */
int admission_begin_port(const char *tenant, struct admission *out, struct error *err);

/* ERR_OVER_QUOTA if there is no room. */
int admission_take(struct admission *admission, enum resource resource, struct error *err);

/* The same for a large body. It waits that long for one of the tenant's others to be given back. */
int admission_await_large_body(struct admission *admission, uint64_t timeout_us, struct error *err);

void admission_give_back(struct admission *admission, enum resource resource);

/* Gives everything back. */
void admission_end(struct admission *admission);

/* Of one tenant, in this process. */
struct request_counts {
    uint64_t open, on_threads;
};

struct request_counts admission_read_counts(const char *tenant);
