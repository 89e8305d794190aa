#include "sandbox/connection.h"

#include "sandbox/machine_folder.h"
#include "sandbox/vmm/host.h"
#include "sandbox/vmm/machine_name.h"

static int read_failure(struct supervisor_connection *connection, struct error *err)
{
    /* These are no exit codes, unlike the rest. */
    static const int codes[] = {
        [FAILURE_BAD_DISK] = ERR_BAD_DISK,     [FAILURE_REFUSED] = ERR_POLICY_REFUSED,
        [FAILURE_NO_GATEWAY] = ERR_NO_GATEWAY, [FAILURE_NO_COMMAND] = ERR_NOT_FOUND,
        [FAILURE_NO_INPUT] = ERR_NO_INPUT,     [FAILURE_BUSY] = ERR_OVER_QUOTA,
        [FAILURE_BAD_IMAGE] = ERR_INVALID,     [FAILURE_UNREAD] = ERR_NOT_RUNNING,
    };
    struct reader in = { connection->answer.body };
    uint8_t failure = FAILURE_OURS;
    read_u8(&in, &failure);
    int code = failure == FAILURE_NOT_FOUND ? ERR_NO_PROGRAM : ERR_GUEST_FAILED;
    if (failure < ARRAY_LEN(codes) && codes[failure])
        code = codes[failure];
    else
        connection->failure = failure;
    return fail(err, code, "%.*s", SPAN_ARGS(in.rest));
}

int connection_receive(struct supervisor_connection *connection, uint64_t deadline_us,
                       struct error *err)
{
    int rc = message_receive(connection->fd, MAX_ANSWER_BYTES, deadline_us, &connection->storage,
                             &connection->answer);
    if (rc == -ETIMEDOUT)
        return fail(err, rc, "the sandbox's supervisor did not answer in time");
    if (rc < 0)
        return fail(err, ERR_MACHINE_LOST, "the sandbox ended: its supervisor has gone");
    return connection->answer.type == ANSWER_FAILED ? read_failure(connection, err) : 0;
}

static int refuse_stopped(struct error *err)
{
    return fail(err, ERR_NOT_RUNNING, "the sandbox is not running");
}

int connection_open(struct supervisor_connection *connection, const struct machine *machine,
                    struct error *err)
{
    connection->fd = socket_connect(machine->folder_fd);
    if (connection->fd < 0)
        return refuse_stopped(err);

    int rc = connection_receive(connection, host_deadline_us(ANSWER_PATIENCE), err);
    if (rc < 0)
        return rc == ERR_MACHINE_LOST ? refuse_stopped(err) : rc;

    struct reader in = { connection->answer.body };
    uint8_t version = 0, has_kvm = false;
    read_u8(&in, &version);
    if (version < OLDEST_PROTOCOL_VERSION || version > PROTOCOL_VERSION)
        return fail(err, ERR_VERSION,
                    "the sandbox was started by another Cordon, whose supervisor has protocol "
                    "version %u: this one speaks versions %d to %d",
                    version, OLDEST_PROTOCOL_VERSION, PROTOCOL_VERSION);

    /* In a copy of the state that was made of hard links, the socket leads to the original's. */
    struct span name;
    if (read_u8(&in, &has_kvm) && read_field(&in, &name) &&
        !span_is(name, machine_name(machine->id, machine->folder_fd).text))
        return refuse_stopped(err);
    connection->version = version;
    connection->has_kvm = has_kvm;
    return 0;
}

int connection_send(struct supervisor_connection *connection, const struct machine *machine,
                    enum ask type, const struct buf *body, struct error *err)
{
    if (body && body->failed)
        return fail_memory(err);
    if (body && body->len > MAX_ASK_BYTES)
        return fail(err, ERR_TOO_LARGE, "the arguments and the environment exceed %d bytes",
                    MAX_ASK_BYTES);

    int rc = connection_open(connection, machine, err);
    if (rc < 0)
        return rc;

    /* If this fails, the answer says why. */
    message_send(connection->fd, (uint8_t)type, body ? buf_span(body) : span_of(""));
    return 0;
}

int connection_ask(struct supervisor_connection *connection, const struct machine *machine,
                   enum ask type, const struct buf *body, struct error *err)
{
    int rc = connection_send(connection, machine, type, body, err);
    if (rc < 0)
        return rc;
    return connection_receive(connection, host_deadline_us(ANSWER_PATIENCE), err);
}

int connection_tell(const struct machine *machine, enum ask type, const struct buf *body,
                    struct error *err)
{
    auto_connection struct supervisor_connection connection = NO_CONNECTION;
    return connection_ask(&connection, machine, type, body, err);
}

void connection_close(struct supervisor_connection *connection)
{
    close_fd(&connection->fd);
    buf_free(&connection->storage);
}
