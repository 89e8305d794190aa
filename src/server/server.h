/*
 * One event loop accepts connections and reads the heads of requests, and touches nothing that can
 * block. Each request then gets a thread, so a handler may wait for a disk, a guest or its client,
 * and holds up only itself. One that would wait long becomes a stream, and gives its thread up. A
 * tenant's threads and streams are capped. All that must last is in the store.
 */
#pragma once

#include "base/error.h"

#include <stdint.h>

struct server_settings {
    const char *listen, *ports_listen, *ports_url, *metrics_listen;
    const char *certificate, *private_key;
    const char *tools;
    bool allows_emulation, shares_images;
    uint64_t pool_size;
    uint64_t patience_ms; /* For a client that is slow to send, or to read. */
    uint64_t grace_ms;
};

/* Serves until SIGTERM or SIGINT. SIGHUP has it read its files again. */
int server_run(const struct server_settings *settings, struct error *err);
