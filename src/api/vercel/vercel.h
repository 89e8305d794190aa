/* What the routes of Vercel's Sandbox API share. */
#pragma once

#include "api/sandbox_parts.h"

#define REGION "local"
#define SESSIONS_PATH "/v2/sandboxes/sessions"
/* What version 1 calls a sandbox is a session, and has that session's id. */
#define V1_PATH "/v1/sandboxes"

enum {
    /* Older clients run a terminal server of their own on it. Later ones only ask that it be named.
     */
    INTERACTIVE_PORT = 26661
};

handler_fn post_sandbox, fork_sandbox, get_sandboxes, get_sandbox, patch_sandbox, delete_sandbox;
handler_fn post_v2_sandbox, post_v1_sandbox, get_v1_sandboxes, get_v1_snapshots;
handler_fn get_network_log;
handler_fn get_sessions, get_session, stop_session, extend_session, post_network_policy;
handler_fn post_snapshot, get_snapshots, get_snapshot, delete_snapshot;
handler_fn get_drives, get_drive, post_drive, delete_drive, fork_drive;
handler_fn post_command, get_commands, get_command, get_command_logs, kill_command, post_stdin;
handler_fn write_files, read_file, make_folder;
handler_fn post_terminal, open_terminal;

bool request_is_v1(const struct request *r);

/* ---- sessions.c ----------------------------------------------------------------------------- */

/* The route's session, with its machine. */
int session_connect(struct request *r, struct sandbox *out);

/* For the sessions or the snapshots of the query's `name`. That is NULL, or else to be freed. */
int listing_begin_by_name(struct request *r, const char *key, struct listing *listing,
                          struct page *page, char **name);

/* ---- describe.c. Each adds a member, or with a NULL key an item. ---------------------------- */

int describe_sandbox(struct request *r, const struct sandbox *sandbox, const char *key,
                     struct buf *out);
int describe_session(struct request *r, const struct session_row *session, const char *key,
                     struct buf *out);
void describe_snapshot(const struct snapshot_row *snapshot, const char *status, const char *key,
                       struct buf *out);

enum {
    WITH_SANDBOX = 1 << 0,
    WITH_SESSION = 1 << 1,
    WITH_ROUTES = 1 << 2,
    WITH_ALL = WITH_SANDBOX | WITH_SESSION | WITH_ROUTES,
    WAS_RESUMED = 1 << 3,
    WITH_SNAPSHOT = 1 << 4
};

/* What an answer calls the session. Version 1 has only that, and calls it the sandbox. */
const char *session_key(const struct request *r);

int reply_sandbox(struct request *r, const struct sandbox *sandbox, unsigned parts);

/* ---- policies.c ----------------------------------------------------------------------------- */

int policy_decode(const struct field *field, struct document *out, struct error *err);

/* old_policies.c, for a policy that has a mode and lists. */
int policy_decode_old(const struct field *field, struct document *out, struct error *err);

/* Adds the member `networkPolicy`, with no header's value. */
int policy_describe(struct request *r, const char *sandbox, struct buf *out);
