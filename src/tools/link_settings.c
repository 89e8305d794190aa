#include "tools/link_settings.h"

#include "base/value_check.h"
#include "tools/endpoint.h"

/* endpoint_read() reads the headers. */
static const struct member members[] = {
    { "command", COPY_AT(struct link_settings, command, SIZE_MAX) },
    { "cwd", COPY_AT(struct link_settings, folder, SIZE_MAX) },
    { "url", COPY_AT(struct link_settings, url, SIZE_MAX) },
    { "type", COPY_AT(struct link_settings, type, SIZE_MAX) },
    { "args", STRINGS_AT(struct link_settings, arguments, SIZE_MAX) },
    { "env", VARIABLES_AT(struct link_settings, variables, SIZE_MAX) },
    { "timeoutSeconds",
      NUMBER_AT(struct link_settings, timeout_seconds, 1, MAX_TOOL_TIMEOUT_SECONDS) },
    { SETTINGS_SECRETS_KEY, FIELD_AT(struct link_settings, secrets) },
    { 0 },
};

int link_settings_read(struct span json, struct link_settings *out, struct error *err)
{
    int rc = value_check_plain(json, MAX_SETTINGS_DEPTH, err);
    if (rc < 0)
        return rc;

    buf_add_span(&out->json, json);
    if (out->json.failed)
        return fail_memory(err);
    out->timeout_seconds = DEFAULT_TOOL_TIMEOUT_SECONDS;
    return members_read_known(&(struct field){ buf_span(&out->json) }, members, out, err);
}

void link_settings_free(struct link_settings *settings)
{
    free(settings->command);
    free(settings->folder);
    free(settings->url);
    free(settings->type);
    buf_free(&settings->json);
    buf_free(&settings->arguments);
    buf_free(&settings->variables);
}
