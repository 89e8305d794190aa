/*
 * cordon-service VERSION MACHINE: the service, for that machine's supervisor.
 * cordon-service listen DISK: waits for a connection to a paused sandbox.
 * cordon-service image-job TENANT ID: one of a server's jobs.
 */
#include "base/text.h"
#include "base/time.h"
#include "channel/message.h"
#include "protocol/service.h"
#include "sandbox/port_listener.h"
#include "service/approvals/approvals.h"
#include "service/images/jobs.h"
#include "service/sandboxes/listeners.h"
#include "service/sandboxes/machines.h"

#include <signal.h>
#include <sys/prctl.h>

enum {
    MAX_QUOTED_NOTE_BYTES = 300
};

struct supervisor_request {
    struct service *service;
    const char *machine;
    struct reader in; /* A NUL follows it. */
    struct buf answer;
    struct error err;
};

static int refuse_malformed(struct supervisor_request *request)
{
    return fail(&request->err, ERR_INVALID, "the supervisor's request is malformed");
}

static int hold(struct supervisor_request *request)
{
    struct reader *in = &request->in;
    struct approval approval = { .machine = span_of(request->machine), .created_ms = wall_ms() };
    uint64_t wait_ms;
    if (!read_u64(in, &wait_ms) || !read_field(in, &approval.sandbox) ||
        !read_field(in, &approval.action) || !read_field(in, &approval.url) ||
        !read_field(in, &approval.headers) || !read_field(in, &approval.body))
        return refuse_malformed(request);
    approval.expires_ms = approval.created_ms + wait_ms;

    char id[ID_SIZE];
    int rc = approvals_hold_request(request->service, approval, id, &request->err);
    if (rc == 0)
        buf_add_str(&request->answer, id);
    return rc;
}

static bool add_verdict(const struct approval *approval, void *answer)
{
    if (span_is(approval->state, "pending"))
        buf_add_u8(answer, SERVICE_PENDING);
    else
        buf_add_u8(answer,
                   span_is(approval->state, "approved") ? SERVICE_APPROVED : SERVICE_REFUSED);

    struct span note = utf8_cut(approval->note, MAX_QUOTED_NOTE_BYTES);
    if (approval->decided_by.len)
        buf_printf(answer, "a person %.*s it (%.*s)%s%.*s", SPAN_ARGS(approval->state),
                   SPAN_ARGS(approval->id), note.len ? ": " : "", SPAN_ARGS(note));
    else
        buf_printf(answer, "nobody approved it in time (%.*s)", SPAN_ARGS(approval->id));
    return false;
}

static int read_verdict(struct supervisor_request *request)
{
    static const struct caller caller = { .role = ROLE_OPERATOR };
    struct approval_query query = { .id = request->in.rest.data,
                                    .machine = request->machine,
                                    .is_brief = true };
    return approvals_get(request->service, &caller, query, add_verdict, &request->answer,
                         &request->err);
}

static int withdraw(struct supervisor_request *request)
{
    return approvals_withdraw(request->service, request->machine, request->in.rest.data,
                              &request->err);
}

static int record_end(struct supervisor_request *request)
{
    struct reader *in = &request->in;
    struct stop_report end = { request->machine };
    uint8_t has_lost_writes;
    if (!usage_decode(in, &end.usage) || !read_u8(in, &has_lost_writes) ||
        !read_field(in, &end.session) || !read_field(in, &end.reason))
        return refuse_malformed(request);
    end.has_lost_writes = has_lost_writes;
    return machines_record_end(request->service, &end, &request->err);
}

static int perform(struct supervisor_request *request, uint8_t type)
{
    static int (*const handlers[SERVICE_REQUEST_END])(struct supervisor_request * request) = {
        [SERVICE_HOLD] = hold,
        [SERVICE_READ_VERDICT] = read_verdict,
        [SERVICE_WITHDRAW] = withdraw,
        [SERVICE_RECORD_END] = record_end,
    };
    if (type >= ARRAY_LEN(handlers) || !handlers[type])
        return refuse_malformed(request);

    int rc = handlers[type](request);
    return request->answer.failed ? fail_memory(&request->err) : rc;
}

/* An upgrade can migrate the store at any moment, so also between the check and the request. */
static enum service_answer perform_unless_outdated(struct supervisor_request *request, uint8_t type)
{
    struct error *err = &request->err;
    if (machines_check_store(request->service, err) == ERR_VERSION)
        return SERVICE_OUTDATED;
    if (perform(request, type) == 0)
        return SERVICE_DONE;

    struct error ignored;
    bool is_outdated = machines_check_store(request->service, &ignored) == ERR_VERSION;
    return is_outdated ? SERVICE_OUTDATED : SERVICE_FAILED;
}

struct opening {
    int code;
    struct error err; /* Why there is no service, if so. */
};

/* False once the supervisor has gone. */
static bool serve_one(struct service *service, const char *machine, const struct opening *opening)
{
    auto_buf struct buf storage = { 0 };
    struct message message;
    if (message_receive(STDIN_FILENO, MAX_SERVICE_REQUEST_BYTES, NEVER, &storage, &message) < 0)
        return false;

    struct supervisor_request request = { service, machine, { message.body }, .err = opening->err };
    enum service_answer type = opening->code == ERR_VERSION ? SERVICE_OUTDATED : SERVICE_FAILED;
    if (service)
        type = perform_unless_outdated(&request, message.type);
    auto_buf struct buf answer = request.answer;
    struct span body = type == SERVICE_DONE ? buf_span(&answer) : span_of(request.err.message);
    return message_send(STDIN_FILENO, (uint8_t)type, body) == 0;
}

/* ERR_VERSION is only for a store that has been migrated, which a newer helper can serve. */
static int open_for_version(const char *version, struct service **out, struct error *err)
{
    if (strverscmp(version, OLDEST_SERVICE_PROTOCOL_VERSION) < 0 ||
        strverscmp(version, SERVICE_PROTOCOL_VERSION) > 0)
        return fail(err, ERR_UNSUPPORTED,
                    "the supervisor speaks version %.20s, and the service versions %s to %s",
                    version, OLDEST_SERVICE_PROTOCOL_VERSION, SERVICE_PROTOCOL_VERSION);
    return service_open(&(struct service_settings){ 0 }, out, err);
}

int main(int argc, char **argv)
{
    prctl(PR_SET_NAME, "cordon-service");
    signal(SIGPIPE, SIG_IGN);
    if (argc == 4 && strcmp(argv[1], IMAGE_JOB_COMMAND) == 0)
        return image_job_main(argv[2], argv[3]);

    char machine[ID_SIZE];
    if (argc != 3 || !id_parse(argv[2], "", machine)) {
        fputs("cordon-service is for a supervisor to start\n", stderr);
        return 2;
    }
    if (strcmp(argv[1], LISTEN_COMMAND) == 0)
        return listener_main(machine);

    /* A stop of the whole system signals it too, while it is to record its machine's end. */
    signal(SIGTERM, SIG_IGN);

    auto_service struct service *service = NULL;
    struct opening opening = { 0 };
    opening.code = open_for_version(argv[1], &service, &opening.err);
    while (serve_one(service, machine, &opening))
        ;
    return 0;
}
