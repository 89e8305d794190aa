/* What the routes of sandboxes share in Cordon's own API, which the packages' Sandbox speaks. */
#pragma once

#include "api/sandbox_parts.h"

/* /v1/sandboxes is Vercel's. */
#define SANDBOXES_PATH "/v1/native/sandboxes"

handler_fn create_sandbox, list_sandboxes, show_sandbox, update_sandbox, remove_sandbox;
handler_fn pause_sandbox, resume_sandbox, stop_sandbox, extend_sandbox, copy_sandbox;
handler_fn create_snapshot, list_snapshots, remove_snapshot;
handler_fn create_volume, list_volumes, show_volume, remove_volume;
handler_fn run_command, spawn_command, list_commands, show_command, follow_command, feed_command,
    signal_command, resize_command;
handler_fn download_file, upload_file, remove_file, show_file, rename_file, list_folder,
    create_folder, watch_folder, download_tree, upload_tree;
handler_fn list_held_requests;

/* ---- sandboxes.c. Each tells a sandbox that is missing from anything else that is. ---------- */

int find_sandbox(struct request *r, struct sandbox *out);

/* With its machine. It wakes one that is paused. */
int connect_sandbox(struct request *r, struct sandbox *out);

/* listing_admit(), for an item of this tenant. The operator gets only its own, and has no pages. */
bool listing_admit_own(const struct request *r, struct listing *listing, const char *tenant,
                       struct list_cursor cursor);

/* ---- sandbox_settings.c --------------------------------------------------------------------- */

/* A spec, and all that it points to. It must not move. */
struct native_settings {
    struct sandbox_spec spec;
    char name[SANDBOX_NAME_SIZE], image[IMAGE_NAME_SIZE], snapshot[64];
    bool pauses, is_persistent, is_files_only;
    struct buf environment, ports, allowed, mounts;
    struct document policy;
};

/* Reads the body, which may have the keys that every route takes, and these. */
int native_settings_read(struct request *r, const char *more_keys, struct native_settings *out);
void native_settings_free(struct native_settings *settings);

#define auto_native_settings auto_with(native_settings_free)

/* ---- events.c. An answer in lines of JSON, each an object whose "event" says what it is. ---- */

/* An object that is still open. */
struct buf event_begin(const char *name);

/* Closes it, sends it, and frees it. */
int event_send(struct request *r, struct buf *event);

/* The same for the last. */
int event_send_last(struct request *r, struct buf *event);

/* Ends the answer with this error, and returns it. */
int event_send_failure(struct request *r, int error);

/* For a step: waits for `fd`, or with none for that long, and shows now and then that it lives. */
int events_await(struct request *r, int fd, uint64_t poll_us, uint64_t *heartbeat_us);

/* As request_stream_begin(), for one that counts as a client of a supervisor. */
int events_begin_stream(struct request *r, const struct stream_type *type, size_t size,
                        enum stream_at_stop at_stop);
