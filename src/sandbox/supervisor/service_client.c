#include "sandbox/supervisor/service_client.h"

#include "base/helpers.h"
#include "base/locate.h"
#include "base/text.h"
#include "base/time.h"
#include "channel/message.h"
#include "sandbox/supervisor/supervisor.h"

#include <signal.h>
#include <sys/socket.h>

enum {
    /* Longer than the store waits for another writer. */
    ANSWER_WITHIN_US = 60 * 1000000
};

static int socket_fd = -1;
static pid_t pid;
/*
 * Not before the store needs it: while a server of this version is running, the installed program
 * may be a later one that cannot open the store.
 */
static bool needs_installed_service;

static pid_t spawn(struct launch launch, struct error *err)
{
    if (!needs_installed_service)
        return helper_spawn(HELPER_SERVICE, launch, err);

    auto_free char *program = NULL;
    int rc = locate_helper("cordon-service", &program, err);
    if (rc < 0)
        return rc;
    launch.path = program;
    return process_spawn(&launch, err);
}

int service_client_start(struct error *err)
{
    if (pid)
        return 0;

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, -errno, "cannot reach the service");
    auto_close int our_fd = ends[0];
    auto_close int their_fd = ends[1];

    const int fds[] = { their_fd, -1, -1 };
    char *argv[] = { "cordon-service", SERVICE_PROTOCOL_VERSION, (char *)supervisor.id, NULL };
    pid_t child = spawn((struct launch){ NULL, argv, environ, fds, ARRAY_LEN(fds) }, err);
    if (child < 0)
        return child;
    pid = child;
    socket_fd = take_fd(&our_fd);
    return 0;
}

void service_client_stop(void)
{
    if (!pid)
        return;
    close_fd(&socket_fd);
    process_wait(pid);
    pid = 0;
}

static int exchange(enum service_request type, const struct buf *body, struct buf *storage,
                    struct message *answer, struct error *err)
{
    int rc = service_client_start(err);
    if (rc < 0)
        return rc;

    rc = message_send(socket_fd, (uint8_t)type, buf_span(body));
    if (rc == 0)
        rc = message_receive(socket_fd, MAX_SERVICE_ANSWER_BYTES, monotonic_us() + ANSWER_WITHIN_US,
                             storage, answer);
    if (rc == 0)
        return 0;

    kill(pid, SIGKILL);
    service_client_stop();
    return fail(err, -EPIPE, "the service did not answer");
}

int service_client_ask(enum service_request type, const struct buf *body, struct buf *answer,
                       struct error *err)
{
    if (body->failed)
        return fail_memory(err);

    auto_buf struct buf storage = { 0 };
    struct message message;
    int rc = exchange(type, body, &storage, &message, err);
    /* Its process may have been killed. Only a hold would do harm if it were made twice. */
    if (rc == -EPIPE && type != SERVICE_HOLD)
        rc = exchange(type, body, &storage, &message, err);
    if (rc == 0 && message.type == SERVICE_OUTDATED) {
        service_client_stop();
        needs_installed_service = true;
        rc = exchange(type, body, &storage, &message, err);
    }
    if (rc < 0)
        return rc;
    if (message.type != SERVICE_DONE)
        return fail(err, -EIO, "%.*s", SPAN_ARGS(message.body));

    if (answer)
        buf_add_span(answer, message.body);
    return answer && answer->failed ? fail_memory(err) : 0;
}

void service_client_record_end(const struct usage *usage, bool has_lost_writes, const char *session,
                               const char *reason)
{
    auto_buf struct buf clean_reason = { 0 };
    auto_buf struct buf body = { 0 };
    text_add_clean(&clean_reason, span_of(reason));
    usage_encode(&body, usage);
    buf_add_u8(&body, has_lost_writes);
    buf_add_field(&body, span_of(session));
    buf_add_field(&body, buf_span(&clean_reason));

    struct error ignored;
    service_client_ask(SERVICE_RECORD_END, &body, NULL, &ignored);
    service_client_stop();
}
