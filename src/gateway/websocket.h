/* Masks what a WebSocket's server sends, also where a secret is split over a message's frames. */
#pragma once

#include "gateway/mask.h"

/* Set the two masks up, and leave the rest zero. */
struct websocket {
    struct mask data, control;
    uint8_t header[10];
    size_t header_len;
    uint64_t remaining_bytes; /* What is left of the current frame. */
    size_t reach_bytes, kept_bytes;
    struct mask *frame; /* NULL between frames. */
};

/* Adds what the guest may see. False for a frame that cannot be read, or if memory runs out. */
bool websocket_pass(struct websocket *socket, struct span bytes, struct buf *out);
void websocket_free(struct websocket *socket);
