/* Replaces secrets in a stream by as many asterisks, wherever the stream is cut. */
#pragma once

#include "policy/host.h"

/* A secret, to look for in what comes from the hosts that it was for. */
struct needle {
    char host[HOST_SIZE + 2];
    struct buf text;
    size_t plain_bytes; /* How many of its first bytes no encoder would escape. */
    size_t max_bytes;   /* Its length if all the other bytes are escaped. */
    bool is_tenants;
};

/* Adds the parts of this value of a header that a server may give back. */
void needles_add(struct buf *needles, const char *host, const char *prefix, struct span value);
void needles_free(struct buf *needles);

/* Set the first two, and leave the rest zero. The needles may change between calls. */
struct mask {
    const struct buf *needles;
    const struct host *host;
    struct buf text;       /* Only what has been released is masked. */
    size_t released_bytes; /* How much of `text` has been released. */
    size_t covered_bytes; /* How many bytes after those belong to a secret that began among them. */
    bool has_masked;
};

/* The length of the longest needle, or zero. */
size_t mask_longest(const struct mask *mask);

void mask_add(struct mask *mask, struct span bytes);
size_t mask_waiting(const struct mask *mask);

/* How many of the last bytes could be the start of a secret. */
size_t mask_undecided(const struct mask *mask);

/* All but the last `kept_bytes`, until the next call. Nothing, once `text` has failed. */
struct span mask_release(struct mask *mask, size_t kept_bytes);

void mask_free(struct mask *mask);
