/*
 * Commands, with their timeouts and their output. The client that started one gets every byte, and
 * holds the command back if it is slow. Any other gets the log, and then what it can keep up with,
 * and always the end.
 */
#include "sandbox/supervisor/commands.h"

#include "base/text.h"
#include "base/time.h"
#include "sandbox/supervisor/clocks.h"
#include "sandbox/vmm/host.h"

#include <signal.h>

enum {
    MAX_RUNNING = 64,
    MAX_REMEMBERED = 1024,
    MAX_ALL_LOGS_BYTES = 32 * 1024 * 1024,
    /* More than a whole log, and than a guest can have on its way when it is halted or killed. */
    MAX_BEHIND_BYTES = 2 * MAX_LOG_BYTES,
    /* In units of the host's patience: the guest may have megabytes of small files in hand. */
    TASK_PATIENCE = 5,
    AWAIT_STARTER_MS = 10000,
    MAX_KEPT_TEXT_BYTES = 8192
};

struct command_list commands = TAILQ_HEAD_INITIALIZER(commands);
static size_t running_count, remembered_count, all_logs_bytes;
uint32_t commands_last_id;

static void drop_log(struct kept_command *command)
{
    all_logs_bytes -= output_log_size(&command->log);
    output_log_clear(&command->log);
}

static void forget(struct kept_command *command)
{
    drop_log(command);
    TAILQ_REMOVE(&commands, command, link);
    remembered_count--;
    event_free(command->timer);
    event_free(command->stall_timer);
    buf_free(&command->arguments);
    buf_free(&command->folder);
    free(command);
}

/* The logs of commands that have ended give way, oldest first. */
static void log_output(struct kept_command *command, enum answer type, struct span bytes)
{
    struct kept_command *old;
    TAILQ_FOREACH(old, &commands, link) {
        if (all_logs_bytes + bytes.len <= MAX_ALL_LOGS_BYTES)
            break;
        if (!old->call)
            drop_log(old);
    }
    bool is_short_of_memory = all_logs_bytes + bytes.len > MAX_ALL_LOGS_BYTES;
    all_logs_bytes -= output_log_size(&command->log);
    output_log_add(&command->log, type, bytes, is_short_of_memory);
    all_logs_bytes += output_log_size(&command->log);
}

static bool is_blocked_by_client(const struct kept_command *command)
{
    bool is_full = command->starter && peer_is_full(command->starter->peer);
    return (is_full || command->flags & START_AWAITS_STARTER) && !command->timed_out;
}

static void regulate_output(struct kept_command *command)
{
    stream_pause(call_stream(command->call), is_blocked_by_client(command));
}

static void pass_output(struct kept_command *command, enum answer type, struct span bytes)
{
    struct supervisor_client *client;
    LIST_FOREACH(client, &command->watchers, watching) {
        if (client->asked == ASK_DESCRIBE)
            continue;
        if (evbuffer_get_length(peer_output(client->peer)) > MAX_BEHIND_BYTES) {
            output_count_add(&client->missed, type, bytes.len);
        } else {
            output_log_catch_up(&command->log, client);
            client_answer(client, type, bytes);
        }
    }
    if (command->is_program)
        log_output(command, type, bytes);
    regulate_output(command);
}

static void send_exit(const struct kept_command *command, struct supervisor_client *client)
{
    output_log_catch_up(&command->log, client);
    if (client->asked == ASK_DESCRIBE)
        command_describe(command, client);
    client_finish(client, ANSWER_EXIT,
                  (struct span){ (const char *)command->exit, sizeof(command->exit) });
}

static void count_as_ended(const struct kept_command *command)
{
    running_count--;
    if (!command->is_service)
        clocks_end_activity(ACTIVITY_COMMAND);
}

static void count_as_running(const struct kept_command *command)
{
    running_count++;
    if (!command->is_service)
        clocks_begin_activity(ACTIVITY_COMMAND);
}

static void set_timeout(struct kept_command *command, uint64_t ms)
{
    command->deadline_us = time_add(monotonic_us(), MIN(ms, NEVER / 1000) * 1000);
    timer_set(command->timer, ms);
}

static void finish(struct kept_command *command, const struct reply *reply)
{
    command->call = NULL;
    command->starter = NULL;
    command->ended_ms = wall_ms();
    command->exit[0] = command->timed_out ? ENDING_TIMED_OUT : reply->kind;
    command->exit[1] = reply->value;
    event_del(command->timer);
    event_del(command->stall_timer);
    count_as_ended(command);
    for (struct supervisor_client *client = LIST_FIRST(&command->watchers), *next; client;
         client = next) {
        next = LIST_NEXT(client, watching);
        if (reply->type == REPLY_EXIT)
            send_exit(command, client);
        else
            client_fail(client, reply->kind, "%.*s", SPAN_ARGS(reply->bytes));
    }
    LIST_INIT(&command->watchers);
    if (!command->is_program || reply->type != REPLY_EXIT)
        forget(command);
}

static void announce(struct kept_command *command)
{
    struct supervisor_client *starter = command->starter;
    if (!starter)
        return;

    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, command->id);
    buf_add_u64(&body, command->started_ms);
    client_answer(starter, ANSWER_STARTED, buf_span(&body));
    if (command->flags & START_DETACHED) {
        LIST_REMOVE(starter, watching);
        client_done(take_pointer(&command->starter));
    }
}

void commands_announce_starting(void)
{
    struct kept_command *command;
    TAILQ_FOREACH(command, &commands, link)
        if (command->is_program && !command->has_started)
            announce(command);
}

static void stop_awaiting_starter(struct kept_command *command)
{
    command->flags &= (uint8_t)~START_AWAITS_STARTER;
    event_del(command->stall_timer);
    regulate_output(command);
}

/* A program may be silent for as long as it likes once it has started, but a copy may not. */
static void note_progress(struct kept_command *command)
{
    if (!command->has_started || command->flags & START_AWAITS_STARTER)
        return;
    if (command->is_program || command->is_script)
        event_del(command->stall_timer);
    else
        timer_set(command->stall_timer, TASK_PATIENCE * host_patience_ms());
}

static void on_stall(int fd, short events, void *data)
{
    struct kept_command *command = data;
    if (command->flags & START_AWAITS_STARTER) {
        stop_awaiting_starter(command);
        return;
    }

    bool awaits_host = command->has_started &&
                       (is_blocked_by_client(command) ||
                        !(command->has_all_input || stream_is_full(call_stream(command->call))));
    if (awaits_host || supervisor.is_halted) {
        timer_set(command->stall_timer, host_patience_ms());
        return;
    }
    call_close(command->call);
    finish(command, &(struct reply){
                        REPLY_FAILED, true, FAILURE_OURS, 0,
                        span_of("the guest made no progress in time (see CORDON_GUEST_TIMEOUT)") });
}

static void on_reply(void *owner, const struct reply *reply)
{
    struct kept_command *command = owner;
    command->has_started = true;
    note_progress(command);
    if (reply->is_last)
        finish(owner, reply);
    else if (reply->type == REPLY_STARTED)
        announce(owner);
    else
        pass_output(owner, reply->type == REPLY_STDOUT ? ANSWER_STDOUT : ANSWER_STDERR,
                    reply->bytes);
}

static void kill_tree(const struct kept_command *command)
{
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, command->id);
    buf_add_u8(&body, SIGKILL);
    guest_ask(REQUEST_SIGNAL, buf_span(&body), NULL, NULL);
}

/* First the guest is asked. If it does not comply, the whole machine goes. */
static void on_timeout(int fd, short events, void *data)
{
    struct kept_command *command = data;
    if (command->timed_out && !supervisor.is_halted) {
        static const char reason[] = "a command outlived its timeout, and could not be killed";
        supervisor_end(FAILURE_TIMED_OUT, reason);
        supervisor_lose_guest(-ETIMEDOUT, reason);
        return;
    }
    command->timed_out = true;
    kill_tree(command);
    regulate_output(command);
    set_timeout(command, host_patience_ms());
}

static void on_input_room(void *owner)
{
    struct kept_command *command = owner;
    note_progress(command);
    if (command->starter)
        peer_pause(command->starter->peer, false);
}

static void on_input(struct supervisor_client *client, struct span bytes)
{
    const struct kept_command *command = client->data;
    struct stream *stream = call_stream(command->call);
    if (evbuffer_add(stream_output(stream), bytes.data, bytes.len) < 0)
        supervisor_end(FAILURE_OURS, "its supervisor ran out of memory");
    peer_pause(client->peer, stream_is_full(stream));
}

static void end_input(struct kept_command *command)
{
    command->has_all_input = true;
    note_progress(command);
    stream_end(call_stream(command->call));
}

static void on_input_end(struct supervisor_client *client)
{
    end_input(client->data);
}

static void on_output_room(struct supervisor_client *client)
{
    note_progress(client->data);
    regulate_output(client->data);
}

static void on_watcher_gone(struct supervisor_client *client)
{
    struct kept_command *command = client->data;
    LIST_REMOVE(client, watching);
    if (command->starter != client)
        return;
    command->starter = NULL;
    if (!(command->flags & (START_DETACHED | START_SURVIVES)) && !supervisor.is_ending)
        kill_tree(command);
    regulate_output(command);
}

static void watch(struct kept_command *command, struct supervisor_client *client,
                  const struct client_role *role)
{
    client->role = role;
    client->data = command;
    LIST_INSERT_HEAD(&command->watchers, client, watching);
}

static const struct client_role starter_role = { on_input, on_input_end, on_output_room,
                                                 on_watcher_gone };
static const struct client_role watcher_role = { .on_gone = on_watcher_gone };

void command_watch(struct kept_command *command, struct supervisor_client *client)
{
    if (command->call)
        watch(command, client, &watcher_role);
    else
        send_exit(command, client);
}

struct kept_command *command_with_id(uint32_t id)
{
    struct kept_command *command;
    TAILQ_FOREACH(command, &commands, link)
        if (command->id == id && command->is_program)
            return command;
    return NULL;
}

struct kept_command *command_find(uint32_t id, struct supervisor_client *client)
{
    struct kept_command *command = command_with_id(id);
    if (!command)
        client_fail(client, FAILURE_NO_COMMAND, "there is no command %u", id);
    return command;
}

static void forget_oldest(void)
{
    struct kept_command *command;
    TAILQ_FOREACH(command, &commands, link)
        if (!command->call)
            break;
    if (command)
        forget(command);
}

void command_remember(struct kept_command *command)
{
    if (remembered_count >= MAX_REMEMBERED)
        forget_oldest();
    command->timer = timer_new(on_timeout, command);
    command->stall_timer = timer_new(on_stall, command);
    TAILQ_INSERT_TAIL(&commands, command, link);
    remembered_count++;
    all_logs_bytes += output_log_size(&command->log);
}

bool command_resume(struct kept_command *command, uint64_t timeout_ms, struct reader *in)
{
    command->call = call_decode(supervisor.channel, in, on_reply, on_input_room, command);
    if (!command->call)
        return false;

    count_as_running(command);
    if (timeout_ms)
        set_timeout(command, timeout_ms);
    if (command->flags & START_AWAITS_STARTER)
        timer_set(command->stall_timer, AWAIT_STARTER_MS);
    regulate_output(command);
    return true;
}

static struct kept_command *command_new(const struct start *start, bool is_service)
{
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, commands_last_id + 1);
    start_encode(&body, start);
    auto_free struct kept_command *command = calloc(1, sizeof(*command));
    if (!command || body.failed ||
        !(command->call = call_open(supervisor.channel, REQUEST_START, buf_span(&body), on_reply,
                                    on_input_room, command)))
        return NULL;
    command->id = ++commands_last_id;
    command->started_ms = wall_ms();
    command->is_program = start->task == TASK_PROGRAM;
    command->is_script = start->task == TASK_SCRIPT;
    command->is_service = is_service;
    buf_add_span(&command->arguments, utf8_cut(start->arguments, MAX_KEPT_TEXT_BYTES));
    buf_add_span(&command->folder, utf8_cut(start->folder, MAX_KEPT_TEXT_BYTES));
    command_remember(command);
    timer_set(command->stall_timer, host_patience_ms());
    count_as_running(command);
    return take_pointer(&command);
}

bool commands_start(struct supervisor_client *client, struct reader *in)
{
    uint8_t flags;
    uint64_t timeout_ms;
    struct start start;
    if (!read_u8(in, &flags) || !read_u64(in, &timeout_ms) || !start_decode(in, &start))
        return false;
    if (running_count >= MAX_RUNNING)
        return client_fail(client, FAILURE_BUSY,
                           "the sandbox is running %d commands, which is the limit", MAX_RUNNING);
    struct kept_command *command = command_new(&start, false);
    if (!command)
        return client_fail(client, FAILURE_OURS, "out of memory");
    command->flags = flags;
    command->starter = client;
    watch(command, client, flags & START_DETACHED ? &watcher_role : &starter_role);
    if (flags & START_DETACHED && !(flags & START_FED))
        end_input(command);
    if (timeout_ms)
        set_timeout(command, timeout_ms);
    return true;
}

uint32_t commands_start_service(struct span arguments)
{
    struct kept_command *command = command_new(&(struct start){ .arguments = arguments }, true);
    if (!command)
        return 0;

    command->flags = START_DETACHED | START_SAVED;
    end_input(command);
    return command->id;
}

bool commands_attach(struct supervisor_client *client, struct reader *in)
{
    uint32_t id;
    uint8_t mode;
    if (!read_u32(in, &id) || !read_u8(in, &mode))
        return false;
    struct kept_command *command = command_find(id, client);
    if (!command)
        return true;
    output_log_replay(&command->log, client);
    if (mode == ATTACH_AS_STARTER && command->call && !command->starter) {
        command->starter = client;
        watch(command, client, &starter_role);
        stop_awaiting_starter(command);
    } else if (mode != ATTACH_SO_FAR) {
        command_watch(command, client);
    } else {
        client_done(client);
    }
    return true;
}

bool commands_know(uint32_t id)
{
    return id > 0 && id <= commands_last_id;
}

void commands_forget(void)
{
    for (struct kept_command *command = TAILQ_FIRST(&commands), *next; command; command = next) {
        next = TAILQ_NEXT(command, link);
        if (command->call)
            count_as_ended(command);
        call_close(command->call);
        forget(command);
    }
    commands_last_id = 0;
}

void commands_abandon(void)
{
    commands_save();
    commands_forget();
}
