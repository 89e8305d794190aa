/* The machines of one job share a network log, which has the job's id for its name. */
#include "base/folder.h"
#include "sandbox/network_log.h"
#include "service/context.h"
#include "service/images/jobs.h"
#include "store/sandboxes.h"

enum {
    MAX_REPORTED_HOSTS = 10,
    KEPT_SECONDS = 7 * 86400
};

struct blocked_hosts {
    char names[MAX_REPORTED_HOSTS][256];
    size_t count;
};

static struct span text_of(const json_t *entry, enum log_field field)
{
    return span_of(json_string_value(json_object_get(entry, log_keys[field])));
}

static void note_entry(const json_t *entry, void *data)
{
    struct blocked_hosts *hosts = data;
    struct span host = text_of(entry, LOG_HOST);
    /* Programs ask for records that they can do without. */
    bool is_noise = span_is(text_of(entry, LOG_KIND), "dns") && !text_of(entry, LOG_HINT).len;
    if (is_noise || !host.len || !span_is(text_of(entry, LOG_VERDICT), "deny"))
        return;

    for (size_t i = 0; i < hosts->count; i++)
        if (span_is(host, hosts->names[i]))
            return;
    if (hosts->count < MAX_REPORTED_HOSTS) {
        COPY_SPAN(hosts->names[hosts->count], host);
        hosts->count++;
    }
}

/* Only their names, since the gateway's reasons can describe the operator's network. */
void job_report_blocked(const struct context *context, const char *id)
{
    struct blocked_hosts hosts = { 0 };
    struct log_name name = network_log_name(id, "");
    struct error notice;
    network_log_read(context->paths->logs_fd, &name, (struct log_query){ 0 }, note_entry, &hosts,
                     &notice);
    for (size_t i = 0; i < hosts.count; i++) {
        error_format(&notice, 0, "the network policy or the tenant's ceiling has blocked %s",
                     hosts.names[i]);
        image_progress(context)(notice.message);
    }
}

static bool is_garbage(const struct context *context, const char *file)
{
    struct span id = { file, strcspn(file, ".") };
    if (!span_starts(id, JOB_ID_PREFIX "_") || id.len != OBJECT_ID_SIZE - 1)
        return false;

    char text[OBJECT_ID_SIZE];
    struct image_row job;
    struct error ignored;
    COPY_SPAN(text, id);
    if (image_row_find(context->store, NULL, text, &job, &ignored) != ERR_NOT_FOUND &&
        !file_is_older(context->paths->logs_fd, file, KEPT_SECONDS))
        return false;

    /* The operator can give a sandbox any name. */
    struct sandbox_row sandbox;
    return sandbox_row_find(context->store, text, &sandbox, &ignored) == ERR_NOT_FOUND;
}

void job_network_logs_sweep(const struct context *context)
{
    auto_listing DIR *listing = folder_list(context->paths->logs_fd, ".");
    for (const char *file; (file = folder_next(listing));)
        if (is_garbage(context, file))
            unlinkat(context->paths->logs_fd, file, 0);
}
