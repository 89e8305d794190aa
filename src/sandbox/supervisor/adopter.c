/*
 * cordon-adopter MACHINE SESSION: records the end of a machine whose own supervisor cannot. One of
 * protocol 1 opens the store itself, and refuses a later version of that. But as it ends, it tells
 * the reason to each client that is still connected.
 */
#include "base/io.h"
#include "base/time.h"
#include "sandbox/connection.h"
#include "sandbox/supervisor/service_client.h"
#include "sandbox/supervisor/supervisor.h"
#include "sandbox/vmm/host.h"

#include <poll.h>
#include <signal.h>

#define REASON_PREFIX "the sandbox ended: "

enum {
    /* Only its starter would be told the last figures. */
    READ_USAGE_EVERY_US = 1000000
};

static struct usage follow_usage(void)
{
    struct machine machine = { .folder_fd = SUPERVISOR_FOLDER, .lease_fd = -1 };
    struct usage usage = { 0 };
    struct error ignored;
    COPY_TEXT(machine.id, supervisor.id);
    do
        machine_usage(&machine, &usage, &ignored);
    while (io_wait(ADOPTER_CONNECTION, POLLIN, monotonic_us() + READ_USAGE_EVERY_US) == -ETIMEDOUT);
    return usage;
}

static struct error read_reason(void)
{
    auto_connection struct supervisor_connection connection = { .fd = ADOPTER_CONNECTION };
    struct error said = { "" }, reason = { "its supervisor was killed" LOST_WRITES_NOTE };
    connection_receive(&connection, host_deadline_us(ANSWER_PATIENCE), &said);
    if (connection.answer.type == ANSWER_FAILED &&
        span_starts(span_of(said.message), REASON_PREFIX))
        error_format(&reason, 0, "%s", said.message + strlen(REASON_PREFIX));
    return reason;
}

int adopter_run(const char *machine, const char *session)
{
    signal(SIGPIPE, SIG_IGN);
    /* A stop of the whole system signals the supervisor too, whose end is then to be recorded. */
    signal(SIGTERM, SIG_IGN);
    supervisor.id = machine;

    struct usage usage = follow_usage();
    struct error reason = read_reason();
    /* A reason that fills its buffer may have lost the note. */
    bool has_lost_writes = strstr(reason.message, LOST_WRITES_NOTE) ||
                           strlen(reason.message) + sizeof(REASON_PREFIX) >= sizeof(reason.message);
    service_client_record_end(&usage, has_lost_writes, session, reason.message);
    return 0;
}
