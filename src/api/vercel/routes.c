/* Vercel's Sandbox API, as its SDKs for JavaScript and Python speak it. */
#include "api/api.h"
#include "api/vercel/vercel.h"

#define SESSION SESSIONS_PATH "/{sessionId}"
#define V1_SANDBOX V1_PATH "/{sessionId}"

bool request_is_v1(const struct request *r)
{
    return route_is_under(r, V1_PATH);
}

static int refuse_tree(struct request *r)
{
    return fail(&r->err, ERR_UNSUPPORTED, "snapshots have no tree, since each is whole: list them");
}

static const struct route routes[] = {
    { "GET", SESSIONS_PATH, MAY_READ, get_sessions },
    { "GET", SESSION, MAY_READ, get_session },
    { "POST", SESSION "/stop", MAY_READ, stop_session },
    { "POST", SESSION "/extend-timeout", MAY_WORK, extend_session },
    { "POST", SESSION "/network-policy", MAY_WORK, post_network_policy },
    { "POST", SESSION "/snapshot", MAY_WORK, post_snapshot },
    { "POST", SESSION "/cmd", MAY_WORK, post_command },
    { "GET", SESSION "/cmd", MAY_READ, get_commands },
    { "GET", SESSION "/cmd/{cmdId}", MAY_READ, get_command },
    { "GET", SESSION "/cmd/{cmdId}/logs", MAY_READ, get_command_logs },
    { "POST", SESSION "/cmd/{cmdId}/kill", MAY_WORK, kill_command },
    { "POST", SESSION "/cmd/{cmdId}/stdin", MAY_WORK, post_stdin },
    { "POST", SESSION "/fs/write", MAY_WORK, write_files },
    { "POST", SESSION "/fs/read", MAY_WORK, read_file },
    { "POST", SESSION "/fs/mkdir", MAY_WORK, make_folder },
    { "POST", SESSION "/interactive", MAY_WORK, post_terminal },
    /* It takes the token that the route above gives. */
    { "GET", SESSION "/terminal", ANYONE, open_terminal },

    { "GET", "/v2/sandboxes/snapshots", MAY_READ, get_snapshots },
    { "GET", "/v2/sandboxes/snapshots/tree", MAY_READ, refuse_tree },
    { "GET", "/v2/sandboxes/snapshots/{snapshotId}", MAY_READ, get_snapshot },
    { "DELETE", "/v2/sandboxes/snapshots/{snapshotId}", MAY_WORK, delete_snapshot },

    { "GET", "/v1/drives", MAY_READ, get_drives },
    { "GET", "/v1/drives/{driveName}", MAY_READ, get_drive },
    { "POST", "/v1/drives/{driveName}", MAY_WORK, post_drive },
    { "DELETE", "/v1/drives/{driveName}", MAY_WORK, delete_drive },
    { "POST", "/v1/drives/{driveName}/fork", MAY_WORK, fork_drive },
    { "GET", "/v2/sandboxes/drives", MAY_READ, get_drives },
    { "GET", "/v2/sandboxes/drives/{driveName}", MAY_READ, get_drive },
    { "POST", "/v2/sandboxes/drives/{driveName}", MAY_WORK, post_drive },
    { "DELETE", "/v2/sandboxes/drives/{driveName}", MAY_WORK, delete_drive },
    { "POST", "/v2/sandboxes/drives/{driveName}/fork", MAY_WORK, fork_drive },

    { "POST", "/v3/sandboxes", MAY_WORK, post_sandbox },
    { "POST", "/v2/sandboxes", MAY_WORK, post_v2_sandbox },
    { "GET", "/v2/sandboxes", MAY_READ, get_sandboxes },
    { "GET", "/v2/sandboxes/{name}", MAY_READ, get_sandbox },
    { "PATCH", "/v2/sandboxes/{name}", MAY_WORK, patch_sandbox },
    { "DELETE", "/v2/sandboxes/{name}", MAY_WORK, delete_sandbox },
    { "POST", "/v2/sandboxes/{name}/fork", MAY_WORK, fork_sandbox },
    { "GET", "/v2/sandboxes/{name}/network-log", MAY_READ, get_network_log },

    { "GET", V1_PATH "/snapshots", MAY_READ, get_v1_snapshots },
    { "GET", V1_PATH "/snapshots/{snapshotId}", MAY_READ, get_snapshot },
    { "DELETE", V1_PATH "/snapshots/{snapshotId}", MAY_WORK, delete_snapshot },
    { "POST", V1_PATH, MAY_WORK, post_v1_sandbox },
    { "GET", V1_PATH, MAY_READ, get_v1_sandboxes },
    { "GET", V1_SANDBOX, MAY_READ, get_session },
    { "POST", V1_SANDBOX "/stop", MAY_READ, stop_session },
    { "POST", V1_SANDBOX "/extend-timeout", MAY_WORK, extend_session },
    { "POST", V1_SANDBOX "/network-policy", MAY_WORK, post_network_policy },
    { "POST", V1_SANDBOX "/snapshot", MAY_WORK, post_snapshot },
    { "POST", V1_SANDBOX "/cmd", MAY_WORK, post_command },
    { "GET", V1_SANDBOX "/cmd/{cmdId}", MAY_READ, get_command },
    { "GET", V1_SANDBOX "/cmd/{cmdId}/logs", MAY_READ, get_command_logs },
    /* Python's client has the first, and JavaScript's the second. */
    { "POST", V1_SANDBOX "/cmd/{cmdId}/kill", MAY_WORK, kill_command },
    { "POST", V1_SANDBOX "/{cmdId}/kill", MAY_WORK, kill_command },
    { "POST", V1_SANDBOX "/fs/write", MAY_WORK, write_files },
    { "POST", V1_SANDBOX "/fs/read", MAY_WORK, read_file },
    { "POST", V1_SANDBOX "/fs/mkdir", MAY_WORK, make_folder },
    { 0 },
};

/* Its clients retry a 5xx, so nothing that would fail again has one. */
static const struct status statuses[] = {
    { ERR_OVER_LIFETIME, 400, "sandbox_timeout_invalid" },
    { ERR_SOURCE_FAILED, 400, "source_failed" },
    { ERR_POLICY_REFUSED, 400, "bad_request" },
    /* The guest's own words, of which its tenant is the only reader. */
    { ERR_GUEST_FAILED, 400, "guest_failed" },
    { ERR_NO_PROGRAM, 400, "executable_not_found" },
    { ERR_NO_INPUT, 400, "command_stdin_unavailable" },
    { ERR_FILE_FAILED, 400, "file_error" },
    { ERR_EXISTS, 409, "sandbox_already_exists" },
    { ERR_BAD_DISK, 409, "sandbox_broken" },
    { ERR_FILES_LOST, 409, "files_not_saved" },
    { ERR_SNAPSHOT_IN_USE, 409, "snapshot_in_use" },
    { ERR_VOLUME_IN_USE, 409, "drive_in_use" },
    { ERR_NOT_RUNNING, 410, "sandbox_stopped",
      "the session has stopped: get its sandbox with resume=true" },
    { ERR_SNAPSHOT_GONE, 410, "snapshot_not_found" },
    { ERR_TRY_AGAIN, 504, "timeout" },
    { 0 },
};

const struct api vercel_api = { routes, statuses };
