/* What a client says of a sandbox when it creates, forks or updates one. */
#pragma once

#include "api/vercel/vercel.h"

#define MAX_EXPIRY_MS (CENTURY_MS / 10)

/* A spec, and all that it points to. It must not move. */
struct sandbox_settings {
    struct sandbox_spec spec;
    char name[SANDBOX_NAME_SIZE], image[256], runtime[64], snapshot[64];
    bool is_persistent, is_interactive;
    uint64_t snapshot_expiry_ms, kept_expiry_ms;
    struct snapshot_retention retention;
    struct buf ports, tags, environment, mounts;
    struct document policy;
    struct sandbox_source source;
    struct buf url, revision, username, password;
    struct span credentials;
};

/* Reads the body, which may have the usual keys and these. */
int settings_read(struct request *r, const char *more_keys, struct sandbox_settings *out);

void settings_free(struct sandbox_settings *settings);

#define auto_settings auto_with(settings_free)
