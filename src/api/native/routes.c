/* Cordon's own API: runs, approvals, sandboxes, images and keys, with the page. */
#include "api/api.h"
#include "api/native/native.h"
#include "api/native/sandboxes.h"

#define SANDBOX SANDBOXES_PATH "/{name}"
#define COMMAND SANDBOX "/commands/{commandId}"

static const struct route routes[] = {
    { "GET", "/", ANYONE, get_page },
    { "GET", "/assets/{name}", ANYONE, get_asset },
    { "GET", "/healthz", ANYONE, get_health },
    { "GET", "/health", ANYONE, get_health },
    { "GET", "/metrics", ANYONE, get_metrics },
    { "GET", "/openapi.json", ANYONE, get_openapi },

    { "GET", "/v1/tenant", MAY_READ, get_tenant },
    { "GET", "/v1/usage", MAY_READ, get_usage },
    { "GET", "/v1/audit", MAY_ADMINISTER, get_audit },
    { "GET", "/v1/keys", MAY_ADMINISTER, get_keys },
    { "POST", "/v1/keys", MAY_ADMINISTER, post_key },
    { "POST", "/v1/keys/{keyId}/rotate", MAY_ADMINISTER, rotate_key },
    { "DELETE", "/v1/keys/{keyId}", MAY_ADMINISTER, delete_key },

    { "POST", "/v1/runs", MAY_WORK, post_run },
    { "GET", "/v1/runs", MAY_READ, get_runs },
    { "GET", "/v1/runs/{runId}", MAY_READ, get_run },
    { "GET", "/v1/runs/{runId}/events", MAY_READ, get_run_events },
    { "POST", "/v1/runs/{runId}/cancel", MAY_READ, cancel_run },

    { "POST", "/v1/images", MAY_WORK, pull_image },
    { "POST", "/v1/image-imports", MAY_WORK, import_image },
    { "POST", "/v1/image-builds", MAY_WORK, build_image },
    { "GET", "/v1/images", MAY_READ, get_images },
    { "GET", "/v1/images/{imageId}", MAY_READ, get_image },
    { "GET", "/v1/images/{imageId}/log", MAY_READ, get_image_log },
    { "DELETE", "/v1/images/{imageId}", MAY_WORK, delete_image },

    { "GET", "/v1/approvals", MAY_READ, get_approvals },
    { "GET", "/v1/approvals/{approvalId}", MAY_READ, get_approval },
    { "POST", "/v1/approvals/{approvalId}/approve", MAY_DECIDE, approve },
    { "POST", "/v1/approvals/{approvalId}/deny", MAY_DECIDE, deny },

    { "POST", SANDBOXES_PATH, MAY_WORK, create_sandbox },
    { "GET", SANDBOXES_PATH, MAY_READ, list_sandboxes },
    { "GET", SANDBOX, MAY_READ, show_sandbox },
    { "PATCH", SANDBOX, MAY_WORK, update_sandbox },
    { "DELETE", SANDBOX, MAY_WORK, remove_sandbox },
    { "POST", SANDBOX "/pause", MAY_WORK, pause_sandbox },
    { "POST", SANDBOX "/resume", MAY_WORK, resume_sandbox },
    { "POST", SANDBOX "/stop", MAY_READ, stop_sandbox },
    { "POST", SANDBOX "/extend", MAY_WORK, extend_sandbox },
    { "POST", SANDBOX "/fork", MAY_WORK, copy_sandbox },
    { "GET", SANDBOX "/held-requests", MAY_READ, list_held_requests },

    { "POST", SANDBOX "/exec", MAY_WORK, run_command },
    { "POST", SANDBOX "/commands", MAY_WORK, spawn_command },
    { "GET", SANDBOX "/commands", MAY_READ, list_commands },
    { "GET", COMMAND, MAY_READ, show_command },
    { "GET", COMMAND "/output", MAY_READ, follow_command },
    { "POST", COMMAND "/input", MAY_WORK, feed_command },
    { "POST", COMMAND "/signal", MAY_WORK, signal_command },
    { "POST", COMMAND "/resize", MAY_WORK, resize_command },

    { "GET", SANDBOX "/file", MAY_WORK, download_file },
    { "PUT", SANDBOX "/file", MAY_WORK, upload_file },
    { "DELETE", SANDBOX "/file", MAY_WORK, remove_file },
    { "GET", SANDBOX "/stat", MAY_WORK, show_file },
    { "POST", SANDBOX "/rename", MAY_WORK, rename_file },
    { "GET", SANDBOX "/folder", MAY_WORK, list_folder },
    { "PUT", SANDBOX "/folder", MAY_WORK, create_folder },
    { "GET", SANDBOX "/changes", MAY_WORK, watch_folder },
    { "GET", SANDBOX "/tree", MAY_WORK, download_tree },
    { "PUT", SANDBOX "/tree", MAY_WORK, upload_tree },

    { "POST", SANDBOX "/snapshots", MAY_WORK, create_snapshot },
    { "GET", SANDBOX "/snapshots", MAY_READ, list_snapshots },
    { "GET", "/v1/snapshots", MAY_READ, list_snapshots },
    { "DELETE", "/v1/snapshots/{snapshotId}", MAY_WORK, remove_snapshot },

    { "POST", "/v1/volumes", MAY_WORK, create_volume },
    { "GET", "/v1/volumes", MAY_READ, list_volumes },
    { "GET", "/v1/volumes/{volumeName}", MAY_READ, show_volume },
    { "DELETE", "/v1/volumes/{volumeName}", MAY_WORK, remove_volume },
    { 0 },
};

static const struct status statuses[] = {
    { ERR_IDEMPOTENCY_KEY_REUSED, 409, "idempotency_key_reused" },
    { ERR_ALREADY_DECIDED, 409, "already_decided" },
    { ERR_OVER_LIFETIME, 400, "bad_request" },
    { ERR_POLICY_REFUSED, 400, "bad_request" },
    { ERR_NO_PROGRAM, 400, "program_not_found" },
    { ERR_NO_INPUT, 409, "input_closed" },
    /* The guest's own words, of which its tenant is the only reader. */
    { ERR_GUEST_FAILED, 400, "guest_failed" },
    { ERR_FILE_FAILED, 400, "file_error" },
    { ERR_EXISTS, 409, "already_exists" },
    { ERR_VOLUME_IN_USE, 409, "in_use" },
    { ERR_SNAPSHOT_IN_USE, 409, "in_use" },
    { ERR_BAD_DISK, 409, "sandbox_broken" },
    { ERR_FILES_LOST, 409, "files_not_saved" },
    { ERR_SNAPSHOT_GONE, 410, "sandbox_stopped" },
    { ERR_MACHINE_LOST, 410, "command_lost" },
    { 0 },
};

static const char *const private_paths[] = { SANDBOXES_PATH, "/v1/snapshots", "/v1/volumes",
                                             "/v1/approvals", NULL };

const struct api native_api = { routes, statuses, .private_paths = private_paths };
