#include "service/sandboxes/following.h"

#include "blobs/locks.h"
#include "service/sandboxes/internal.h"

#include <inttypes.h>

static int refuse_for_now(struct error *err)
{
    return fail(err, ERR_TRY_AGAIN, "the sandbox is paused");
}

static int find_machine(const struct context *context, struct sandbox *sandbox, struct error *err)
{
    int rc = sandbox_find_machine(context, sandbox, err);
    return as_stopped_if_ended(&sandbox->machine, rc);
}

/* Whoever pauses or wakes it has its lock, so only under that is it known to have stopped. */
static int look_under_lock(const struct context *context, struct sandbox *sandbox,
                           struct error *err)
{
    auto_close int lock_fd = lock_name_try(context->paths->home_fd, sandbox->row.id, err);
    if (lock_fd < 0)
        return lock_fd == ERR_BUSY ? refuse_for_now(err) : lock_fd;

    /* Before the row is read, because a supervisor records its end and only then exits. */
    bool is_ending = machine_is_alive(context->paths, sandbox->row.disk);
    int rc = sandbox_load(context, sandbox->row.id, sandbox, err);
    if (rc < 0)
        return rc;

    rc = find_machine(context, sandbox, err);
    if (rc != ERR_NOT_RUNNING)
        return rc;
    if (is_ending || sandbox_is_paused(context, &sandbox->row))
        return refuse_for_now(err);

    const char *reason = sandbox->session.stop_reason;
    return fail(err, rc, "the sandbox is not running%s%s", reason[0] ? ": " : "", reason);
}

int sandboxes_connect_if_awake(struct service *service, const struct caller *caller,
                               const char *name, struct sandbox *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    rc = sandbox_find(&context, BY_NAME(name), out, err);
    if (rc == 0)
        rc = find_machine(&context, out, err);
    if (rc == ERR_NOT_RUNNING)
        rc = look_under_lock(&context, out, err);
    if (rc == ERR_NOT_FOUND)
        return fail(err, ERR_NOT_RUNNING, "the sandbox has been removed");
    return rc;
}

struct command_id_text command_id_format(struct command_id id)
{
    struct command_id_text out;
    snprintf(out.text, sizeof(out.text), "%" PRIu32 "-%" PRIu64, id.number, id.started_ms);
    return out;
}

static int refuse_id(const char *text, struct error *err)
{
    return fail(err, ERR_NOT_FOUND, "there is no command \"%.100s\"", text);
}

int command_id_parse(const char *text, struct command_id *out, struct error *err)
{
    struct span time = span_of(text), digits;
    uint64_t number, started_ms;
    if (!span_cut(&time, '-', &digits) || !span_to_number(digits, UINT32_MAX, &number) || !number ||
        !span_to_number(time, INT64_MAX, &started_ms))
        return refuse_id(text, err);
    *out = (struct command_id){ (uint32_t)number, started_ms };
    return 0;
}

static void note_start(void *started_ms, const struct details *command)
{
    *(uint64_t *)started_ms = command->started_ms;
}

static int read_start(const struct caller *caller, const struct machine *machine, uint32_t number,
                      uint64_t *started_ms, struct error *err)
{
    struct exec_query query = { number, .visit = note_start, .data = started_ms };
    return commands_describe(caller, machine, &query, err);
}

int command_id_check(const struct caller *caller, const struct sandbox *sandbox,
                     struct command_id id, struct error *err)
{
    uint64_t started_ms = 0;
    int rc = read_start(caller, &sandbox->machine, id.number, &started_ms, err);
    if (rc < 0 && rc != ERR_NOT_FOUND)
        return rc;
    if (rc == 0 && started_ms == id.started_ms)
        return 0;
    if (id.started_ms < sandbox->row.created_ms || id.started_ms >= sandbox->session.started_ms)
        return refuse_id(command_id_format(id).text, err);

    const char *reason = sandbox->session.memory_loss;
    return fail(err, ERR_MACHINE_LOST, "the command is gone, since the sandbox has restarted%s%s",
                reason[0] ? ": " : "", reason);
}

struct sandbox_follower follower_new(struct service *service, const struct caller *caller,
                                     const char *sandbox)
{
    struct sandbox_follower follower = { service, caller, .machine = NO_MACHINE, .exec = NO_EXEC };
    COPY_TEXT(follower.sandbox, sandbox);
    return follower;
}

static void detach(struct sandbox_follower *follower)
{
    exec_close(&follower->exec);
    machine_end(&follower->machine);
    follower->exec = NO_EXEC;
}

static void take_machine(struct sandbox_follower *follower, struct sandbox *sandbox)
{
    detach(follower);
    follower->machine = sandbox->machine;
    sandbox->machine = NO_MACHINE;
}

/* A machine that ends may only be pausing. The next look tells. */
static int excuse_end(struct sandbox_follower *follower, int rc)
{
    if (rc != ERR_NOT_RUNNING)
        return rc;
    detach(follower);
    return 0;
}

static void note_pause(struct sandbox_follower *follower, const struct session_row *session)
{
    bool is_unasked = strstr(session->stop_reason, ", and was paused");
    if (!is_unasked || strcmp(follower->paused_session, session->id) == 0)
        return;
    COPY_TEXT(follower->paused_session, session->id);
    follower->has_new_pause = true;
}

bool follower_take_pause(struct sandbox_follower *follower)
{
    bool is_new = follower->has_new_pause;
    follower->has_new_pause = false;
    return is_new;
}

/* Returns 1 if it has the machine, in which that command is known unless `id` is NULL. */
static int reconnect(struct sandbox_follower *follower, const struct command_id *id,
                     struct error *err)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = sandboxes_connect_if_awake(follower->service, follower->caller, follower->sandbox,
                                        &sandbox, err);
    if (rc == ERR_TRY_AGAIN) {
        note_pause(follower, &sandbox.session);
        return 0;
    }
    if (rc < 0)
        return rc;

    rc = id ? command_id_check(follower->caller, &sandbox, *id, err) : 0;
    if (rc < 0)
        return excuse_end(follower, rc);
    take_machine(follower, &sandbox);
    return 1;
}

/* Returns 1, or 0 if there is none yet. */
static int take_event(struct sandbox_follower *follower, struct exec_event *out, struct error *err)
{
    if (!exec_has_event(&follower->exec))
        return 0;

    int rc = commands_next(&follower->machine, &follower->exec, out, err);
    return rc < 0 ? excuse_end(follower, rc) : 1;
}

int command_follower_start(struct command_follower *command, struct sandbox *sandbox,
                           struct exec_spec spec, struct error *err)
{
    struct sandbox_follower *follower = &command->follower;
    take_machine(follower, sandbox);
    int rc = commands_start(follower->service, follower->caller, &follower->machine, spec,
                            &follower->exec, err);
    if (rc < 0)
        return rc;

    command->id.number = follower->exec.id;
    command->id.started_ms = follower->exec.started_ms;
    command->owns_command = !(spec.flags & START_DETACHED);
    if (command->id.started_ms)
        return 0;
    return read_start(follower->caller, &follower->machine, command->id.number,
                      &command->id.started_ms, err);
}

static int attach(struct command_follower *command, struct error *err)
{
    struct sandbox_follower *follower = &command->follower;
    if (follower->exec.connection.fd >= 0)
        return 0;

    int rc = reconnect(follower, &command->id, err);
    if (rc <= 0)
        return rc;

    /* Its supervisor begins again with the first byte. */
    command->received_bytes[0] = command->received_bytes[1] = 0;
    uint32_t number = command->id.number;
    if (command->owns_command)
        rc = commands_take_over(follower->caller, &follower->machine, number, &follower->exec, err);
    else
        rc = commands_attach(follower->caller, &follower->machine, number, true, &follower->exec,
                             err);
    return excuse_end(follower, rc);
}

/* Of so many further bytes of a stream, how many at the end are new. */
static uint64_t count_new(struct command_follower *command, bool is_stderr, uint64_t count)
{
    uint64_t *given = &command->given_bytes[is_stderr];
    uint64_t received = command->received_bytes[is_stderr] += count;
    uint64_t new_count = received - MIN(received, *given);
    *given += new_count;
    return new_count;
}

/* Takes out what has been given before. False if that is all of it. */
static bool keep_what_is_new(struct command_follower *command, struct exec_event *event)
{
    if (event->type == EXEC_GAP) {
        uint64_t stdout_bytes = event->missing_bytes - event->missing_stderr_bytes;
        event->missing_stderr_bytes = count_new(command, true, event->missing_stderr_bytes);
        event->missing_bytes = count_new(command, false, stdout_bytes);
        event->missing_bytes += event->missing_stderr_bytes;
        return event->missing_bytes;
    }
    if (event->type != EXEC_STDOUT && event->type != EXEC_STDERR)
        return true;

    size_t count = count_new(command, event->type == EXEC_STDERR, event->bytes.len);
    event->bytes = span_skip(event->bytes, event->bytes.len - count);
    return count;
}

int command_follower_next(struct command_follower *command, struct exec_event *out,
                          struct error *err)
{
    int rc = attach(command, err);
    if (rc < 0)
        return rc;

    do
        rc = take_event(&command->follower, out, err);
    while (rc > 0 && !keep_what_is_new(command, out));
    if (rc > 0 && out->type == EXEC_END)
        command->owns_command = false;
    return rc;
}

void command_follower_close(struct command_follower *command)
{
    /* It may have woken since the last look. */
    struct error ignored;
    if (command->owns_command && command->follower.machine.folder_fd < 0)
        reconnect(&command->follower, &command->id, &ignored);

    /* A supervisor does this for a command's starter, but not after a wake. */
    if (command->owns_command && command->follower.machine.folder_fd >= 0)
        exec_kill_unawaited(&command->follower.machine, command->id.number);
    detach(&command->follower);
}

/* Only the count of the bytes that the command has had tells whether those that were cut off came.
 */
static int settle_cut(struct command_feeder *feeder, uint64_t fed_bytes, struct error *err)
{
    if (fed_bytes == feeder->offset + feeder->bytes.len)
        buf_free(&feeder->bytes);
    if (fed_bytes == feeder->offset || !feeder->bytes.len)
        return 0;
    return fail(err, ERR_STALE_EPOCH,
                "a pause cut this write off, and another writer has written since: the command may "
                "or may not have its bytes");
}

static int feed(struct command_feeder *feeder, struct error *err)
{
    const struct sandbox_follower *follower = &feeder->follower;
    struct feed feed = { feeder->id.number, FEED_AT_END };
    uint64_t fed_bytes;
    int rc = commands_feed(follower->caller, &follower->machine, &feed, &fed_bytes, err);
    if (rc == 0 && feeder->was_cut_off)
        rc = settle_cut(feeder, fed_bytes, err);
    if (rc < 0)
        return rc;

    /* At the end, since at an offset they could overlap with the bytes of another writer. */
    feeder->offset = fed_bytes;
    feed.closes = feeder->closes;
    feed.bytes = buf_span(&feeder->bytes);
    rc = commands_feed(follower->caller, &follower->machine, &feed, &fed_bytes, err);
    feeder->was_cut_off = rc == ERR_NOT_RUNNING;
    return rc;
}

int command_feeder_try(struct command_feeder *feeder, struct error *err)
{
    struct sandbox_follower *follower = &feeder->follower;
    int rc = follower->machine.folder_fd < 0 ? reconnect(follower, &feeder->id, err) : 1;
    if (rc <= 0)
        return rc;

    rc = feed(feeder, err);
    if (rc == ERR_TRY_AGAIN)
        return 0;
    /* Its supervisor knows it, so it has ended. */
    if (rc == ERR_NOT_FOUND)
        return ERR_NO_INPUT;
    return rc < 0 ? excuse_end(follower, rc) : 1;
}

void command_feeder_close(struct command_feeder *feeder)
{
    detach(&feeder->follower);
    buf_free(&feeder->bytes);
}

static int start_watch(struct folder_follower *folder, struct error *err)
{
    struct sandbox_follower *follower = &folder->follower;
    int rc = reconnect(follower, NULL, err);
    if (rc <= 0)
        return rc;

    file_records_free(&folder->records);
    rc = commands_watch(follower->service, follower->caller, &follower->machine,
                        buf_span(&folder->path).data, folder->is_recursive, &follower->exec, err);
    return excuse_end(follower, rc);
}

/* It takes one event at most, so that no guest can keep its caller here. */
static int receive_changes(struct folder_follower *folder, struct error *err)
{
    struct sandbox_follower *follower = &folder->follower;
    int rc = follower->exec.connection.fd < 0 ? start_watch(folder, err) : 0;
    if (rc < 0)
        return rc;

    struct exec_event event;
    rc = take_event(follower, &event, err);
    if (rc <= 0)
        return rc;
    if (event.type == EXEC_END)
        return task_explain_failure(&follower->exec, span_of(folder->last_words.message), err);
    if (event.type == EXEC_STDERR)
        COPY_SPAN(folder->last_words.message, event.bytes);
    return event.type == EXEC_STDOUT ? file_records_add(&folder->records, event.bytes, err) : 0;
}

int folder_follower_next(struct folder_follower *folder, struct file_change *out, struct error *err)
{
    int rc = file_records_take_change(&folder->records, out, err);
    if (rc == 0)
        rc = receive_changes(folder, err);
    if (rc == 0)
        rc = file_records_take_change(&folder->records, out, err);
    if (rc <= 0 || out->type != CHANGE_READY)
        return rc;

    out->type = folder->was_ready ? CHANGE_MISSED : CHANGE_READY;
    folder->was_ready = true;
    return 1;
}

void folder_follower_close(struct folder_follower *folder)
{
    detach(&folder->follower);
    buf_free(&folder->path);
    file_records_free(&folder->records);
}
