/* Replaces secrets in a stream by as many asterisks, wherever the stream is cut. */
#pragma once

#include "policy/host.h"

/* One spelling of a secret, to look for in what comes from the hosts that it was for. */
struct needle {
    char host[HOST_SIZE + 2];
    struct buf text;
};

/* Adds the spellings in which a server may give this value of a header back. */
void needles_add(struct buf *needles, const char *host, const char *prefix, struct span value);
void needles_free(struct buf *needles);

/* Set the first two, and leave the rest zero. The needles may change between calls. */
struct mask {
    const struct buf *needles;
    const struct host *host;
    struct buf text;       /* Only what has been released is masked. */
    size_t released_bytes; /* Of `text`. */
    size_t covered_bytes;  /* After those, the rest of a secret that began among them. */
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
