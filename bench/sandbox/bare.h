/* The floor: QEMU with no jail, supervisor or template, and a guest that speaks no protocol. */
#pragma once

#include "blobs/images.h"

enum {
    TRANSFER_BYTES = 256 * 1024 * 1024,
    PIECE_BYTES = 256 * 1024
};

/* The guest writes a byte once `true` has finished. After each of these, TRANSFER_BYTES cross. */
enum order {
    ORDER_TAKE = 't', /* It answers with a byte. */
    ORDER_GIVE = 'g'
};

struct bare {
    pid_t pid;
    int port_fd;
};

/* Each returns the time that it took, in ms. */
double bare_boot(struct bare *bare, const struct paths *paths, const char *image_digest);
double bare_transfer(const struct bare *bare, enum order order);

void bare_stop(struct bare *bare);

/* Exits with the message if `rc` is negative, and otherwise returns it. */
int check(int rc, const struct error *err);

/* It is built if it is missing. */
struct image default_image(void);
