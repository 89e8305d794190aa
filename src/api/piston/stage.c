#include "api/piston/stage.h"

#include "base/json.h"
#include "base/log.h"

#include <signal.h>
#include <stdio.h>

/* How a stage has ended, in Piston's words. */
struct stage_ending {
    const char *status; /* NULL if it exited with 0. */
    char message[64];
    int code, signal_number; /* Negative for none. */
};

static const struct stage_ending limit_endings[] = {
    [COMMAND_LIMIT_WALL_CLOCK] = { "TO", "Time limit exceeded (wall clock)", -1, SIGKILL },
    [COMMAND_LIMIT_CPU] = { "TO", "Time limit exceeded", -1, SIGKILL },
    [COMMAND_LIMIT_MEMORY] = { "SG", "Memory limit exceeded", -1, SIGKILL },
    [COMMAND_LIMIT_STDOUT] = { "OL", "stdout length exceeded", -1, SIGKILL },
    [COMMAND_LIMIT_STDERR] = { "EL", "stderr length exceeded", -1, SIGKILL },
};

static struct stage_ending ending_of_exit(const struct limited_result *result)
{
    struct stage_ending ending = { 0 };
    if (excerpt_is_cut(&result->streams[0])) {
        ending = limit_endings[COMMAND_LIMIT_STDOUT];
    } else if (excerpt_is_cut(&result->streams[1])) {
        ending = limit_endings[COMMAND_LIMIT_STDERR];
    } else if (result->value) {
        ending.status = "RE";
        snprintf(ending.message, sizeof(ending.message), "Exited with error status %d",
                 result->value);
    }
    ending.code = result->value;
    ending.signal_number = -1;
    return ending;
}

static struct stage_ending ending_of(const struct limited_result *result, bool has_failed)
{
    if (result->exceeded)
        return limit_endings[result->exceeded];
    if (has_failed)
        return (struct stage_ending){ "XX", "the sandbox failed: the server's log says why", -1,
                                      -1 };
    if (result->has_exited)
        return ending_of_exit(result);

    struct stage_ending ending = { "SG", .code = -1, .signal_number = result->value };
    snprintf(ending.message, sizeof(ending.message), "Caught fatal signal %d", result->value);
    return ending;
}

static void add_text(struct buf *out, const char *key, const char *text)
{
    if (text)
        json_add_text_member(out, key, text);
    else
        json_add_raw_member(out, key, span_of("null"));
}

static void add_figure(struct buf *out, const char *key, uint64_t figure, uint64_t unit)
{
    if (figure == FIGURE_UNKNOWN)
        add_text(out, key, NULL);
    else
        json_add_count_member(out, key, figure / unit);
}

static void add_stream(struct buf *out, const char *key, const struct excerpt *stream)
{
    auto_buf struct buf text = { 0 };
    excerpt_show(stream, &text);
    json_add_key(out, key);
    json_add_string(out, buf_span(&text));
    out->failed |= text.failed;
}

static void describe(const struct limited_result *result, const struct stage_ending *ending,
                     struct buf *out)
{
    char name[24];
    if (sigabbrev_np(ending->signal_number))
        snprintf(name, sizeof(name), "SIG%s", sigabbrev_np(ending->signal_number));
    else
        snprintf(name, sizeof(name), "SIG%d", ending->signal_number);
    buf_add_char(out, '{');
    add_stream(out, "stdout", &result->streams[0]);
    add_stream(out, "stderr", &result->streams[1]);
    add_stream(out, "output", &result->both);
    add_figure(out, "code", ending->code < 0 ? FIGURE_UNKNOWN : (uint64_t)ending->code, 1);
    add_text(out, "signal", ending->signal_number < 0 ? NULL : name);
    add_text(out, "message", ending->status ? ending->message : NULL);
    add_text(out, "status", ending->status);
    add_figure(out, "cpu_time", result->cpu_us, 1000);
    add_figure(out, "wall_time", result->wall_us, 1000);
    add_figure(out, "memory", result->memory_bytes, 1);
    buf_add_char(out, '}');
}

static int wait_while_client_is_there(void *request, int fd, int timeout_ms)
{
    return request_wait(request, fd, timeout_ms, false);
}

int stage_run(struct request *r, const struct temporary_machine *machine,
              const struct limited_spec *spec, struct buf *json)
{
    auto_with(limited_result_free) struct limited_result result = { 0 };
    struct limited_waiter waiter = { wait_while_client_is_there, r };
    int rc = limited_command_run(&r->caller, machine, spec, waiter, &result, &r->err);
    if (rc == ERR_CALLER_GONE || rc == ERR_UNAUTHORIZED || rc == ERR_SUSPENDED || rc == -ENOMEM)
        return rc;
    if (rc < 0)
        log_message("warn", "execution", machine->machine.id, r->err.message);

    struct stage_ending ending = ending_of(&result, rc < 0);
    describe(&result, &ending, json);
    return !ending.status;
}
