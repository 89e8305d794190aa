/*
 * One event loop accepts connections and reads the heads of requests, and touches nothing that can
 * block. Each request then gets a thread, so a handler may wait for a disk, a guest or its client,
 * and holds up only itself. A tenant's threads are capped. All that must last is in the store.
 */
#pragma once

#include "sandbox/places.h"
#include "tools/tools_file.h"

#include <stdatomic.h>

struct server_settings {
    const char *listen, *ports_listen, *ports_url;
    const char *certificate, *private_key;
    const char *tools;
    bool allows_emulation;
    uint64_t pool_size;
    uint64_t patience_ms; /* For a client that is slow to send, or to read. */
    uint64_t grace_ms;
};

struct server {
    struct server_settings settings;
    struct tools tools;
    atomic_bool is_stopping;
    int stopping_fd; /* Readable from then on. */
};

extern struct server server;

/* Serves until SIGTERM or SIGINT. */
int server_run(const struct server_settings *settings, struct error *err);

/* Each line of the route table: the method, the path and the roles. */
void server_print_routes(void);

/* lending.c: a connection to the store and the folders, for one thread at a time. */
int places_borrow(struct places **out, struct error *err);
void places_give_back(struct places **places);

#define auto_borrowed auto_with(places_give_back)
