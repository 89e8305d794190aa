/* Looks up a name's real addresses, by the host's resolver settings and hosts file. */
#pragma once

#include "base/error.h"
#include "policy/host.h"

enum {
    MAX_ADDRESSES = 16
};

struct lookup {
    bool is_done;
    const char *failure; /* Set if it is done and has no address. */
    struct address addresses[MAX_ADDRESSES];
    size_t count;
    void (*wake)(void *owner); /* NULL once it has been let go of. */
    void *owner;
};

/* Before the jail: it reads the settings, and opens a socket to the kernel's routing table. */
int resolver_open(struct error *err);

/* It may be done at once, as it is for an address. NULL if too many are under way. */
struct lookup *lookup_start(const struct host *host, void (*wake)(void *owner), void *owner);
void lookup_drop(struct lookup *lookup);

/* Whether a connection to it would stay on this host. Also true if the kernel does not say. */
bool address_is_own(const struct address *address);
