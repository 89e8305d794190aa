/* Piston's API, which runs a program's files in one call. */
#include "api/api.h"
#include "api/piston/execution.h"
#include "base/json.h"

#define PREFIX "/api/v2"

static const struct route routes[] = {
    { "GET", PREFIX "/runtimes", MAY_READ, get_runtimes },
    { "POST", PREFIX "/execute", MAY_WORK, post_execution },
    { 0 },
};

/* What the guest refuses, such as a file and a folder of one name, is the client's to mend. */
static const struct status statuses[] = {
    { ERR_FILE_FAILED, 400, "file_error" },
    { 0 },
};

static void add_error_members(struct buf *json, const char *message)
{
    json_add_text_member(json, "message", message);
    /* Without this, piston-client would take an error for the list of runtimes. */
    json_add_raw_member(json, "success", span_of("false"));
}

const struct api piston_api = { routes, statuses, PREFIX, .add_error_members = add_error_members,
                                .takes_key_in_url = true };
