/* What the APIs for sandboxes read and write in the same way. */
#pragma once

#include "api/reply.h"
#include "service/sandboxes/sandboxes.h"

/* The largest whole number that JSON carries exactly. */
#define MAX_JSON_NUMBER ((UINT64_C(1) << 53) - 1)

enum {
    MAX_SETTINGS_BYTES = 1024 * 1024,
    /* A guest that neither reads nor ends holds a thread until then. */
    TRANSFER_MS = 3600 * 1000
};

/* Adds an array of ports to a buffer of uint16_t. */
int field_ports(const struct field *value, struct buf *out, struct error *err);

struct port_address {
    char subdomain[64], url[URL_SIZE];
};

/* False if nothing leads to that port now. `host_port` is from the session's routes, or zero. */
bool port_find_address(const struct server *server, const struct sandbox_row *row,
                       uint32_t guest_port, uint32_t host_port, struct port_address *out);

/* Reads the value of one mount, whose path has been filled in. */
typedef int mount_reader(const struct field *value, struct volume_mount *out, struct error *err);

/* Adds an object, whose keys are paths, to a buffer of struct volume_mount. */
int field_mounts(const struct field *value, mount_reader *read_one, struct buf *out,
                 struct error *err);

/* Adds the same kind of object, as a member. `add_one` adds the members of each value. */
int mounts_describe(struct request *r, const char *sandbox, const char *key,
                    void (*add_one)(const struct volume_mount *mount, struct buf *out),
                    struct buf *out);

/* An item's place in a list that is ordered by a text or by a time, and then by id. */
struct list_cursor {
    char text[PARAMETER_SIZE];
};

struct list_cursor cursor_of_text(const char *text, const char *id);
struct list_cursor cursor_of_time(uint64_t time_ms, const char *id);

/* listing_admit(), for a list that is ordered by a time. */
bool listing_admit_at(struct listing *listing, uint64_t time_ms, const char *id);

/* commands_transfer(), for as long as the client stays. The transfer's data is the request. */
int request_transfer(struct request *r, const struct sandbox *sandbox,
                     struct file_request *request);

/* For that transfer: its input is the request's body. */
int transfer_read_body(void *request, struct span *bytes);

/* The same, with the transfer's output as the answer. */
int reply_with_transfer(struct request *r, const struct sandbox *sandbox,
                        struct file_request *request);

int reply_empty(struct request *r);
