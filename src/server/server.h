/*
 * One event loop accepts connections and reads the heads of requests, and touches nothing that can
 * block. Each request then gets a thread, so a handler may wait for a disk, a guest or its client,
 * and holds up only itself. A tenant's threads are capped. All that must last is in the store.
 */
#pragma once

#include "base/error.h"

#include <stdint.h>

struct server_settings {
    const char *listen, *ports_listen, *ports_url;
    const char *certificate, *private_key;
    const char *tools;
    bool allows_emulation;
    uint64_t pool_size;
    uint64_t patience_ms; /* For a client that is slow to send, or to read. */
    uint64_t grace_ms;
};

/* Serves until SIGTERM or SIGINT. */
int server_run(const struct server_settings *settings, struct error *err);
