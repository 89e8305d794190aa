/* Only the names that the guest asked for. The gateway's reasons can describe the operator's
 * network. */
#include "sandbox/network_log.h"
#include "service/context.h"
#include "service/images/jobs.h"

enum {
    MAX_REPORTED_HOSTS = 10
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

void job_report_blocked(const struct context *context, const char *machine, const char *by_what)
{
    struct blocked_hosts hosts = { 0 };
    struct log_name name = network_log_name("", machine);
    struct error notice;
    network_log_read(context->paths->logs_fd, &name, (struct log_query){ 0 }, note_entry, &hosts,
                     &notice);
    for (size_t i = 0; i < hosts.count; i++) {
        error_format(&notice, 0, "%s has blocked %s", by_what, hosts.names[i]);
        image_progress(context)(notice.message);
    }
}
