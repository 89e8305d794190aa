/*
 * The host keeps the clock and caps the output, whatever the guest does. Memory and CPU time are
 * for the guest's kernel to limit and count, in the cgroup that the agent gives each command. The
 * program cannot become root, so only one that breaks that kernel can change them.
 */
#include "api/piston/stage.h"

#include "api/piston/probe.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/time.h"
#include "sandbox/excerpt.h"
#include "sandbox/vmm/host.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

enum {
    /* Of a stream: how much is kept, and how much gets its program killed. */
    MAX_KEPT_BYTES = 256 * 1024,
    MAX_STREAM_BYTES = 16 * 1024 * 1024,
    MAX_DIGITS = 20,
    LOOK_EVERY_MS = 1000
};

#define UNKNOWN UINT64_MAX

/* Node would queue what a pipe does not take at once, and lose that if it hangs or exits. */
#define NODE_PRELOAD_SOURCE                                                                        \
    "for (const it of [process.stdout, process.stderr]) it._handle?.setBlocking?.(true)"

/*
 * It runs as root, with the stage's name, its bytes of memory, its µs of CPU time or 0, and its
 * words. A child cgroup with that name keeps the agent from removing the counts before they are
 * read. With one vCPU, CPU time passes no faster than the clock, so its watcher can sleep for all
 * that is left. The host gets the CPU time so far, and then a dot once the program is to begin.
 */
static const char launch_script[] =
    "set -e; read -r group </proc/self/cgroup; group=/sys/fs/cgroup${group#0::}\n"
    "mkdir $group/$1; chown 1000 /dev/stdin /dev/stdout /dev/stderr\n"
    "echo '" NODE_PRELOAD_SOURCE "' >" NODE_PRELOAD "\n"
    /* Off and on, so that the files which this script has read count against no limit. */
    "for sign in - +; do echo ${sign}memory >/sys/fs/cgroup/cgroup.subtree_control; done\n"
    "echo 1 >$group/memory.oom.group\n"
    "used() { read -r _ used <$group/cpu.stat; }; used; printf %s $used\n"
    "if [ $3 != 0 ]; then ( (\n"
    "    echo 0 >/sys/fs/cgroup/cgroup.procs; end=$((used + $3))\n"
    "    while used; read -r _ lives <$group/cgroup.events; [ $lives = 1 -a $used -lt $end ]\n"
    "    do sleep $((end - used + 10000))e-6; done; echo 1 >$group/cgroup.kill\n"
    ") >/dev/null 2>&1 & ); fi\n"
    "printf .; echo $2 >$group/memory.max; shift 3\n"
    "exec setpriv --reuid=1000 --regid=1000 --clear-groups --no-new-privs -- \"$@\"";

static const char environment[] = "HOME=/tmp\0USER=sandbox\0LOGNAME=sandbox";

/* It also ends whatever the stage has left running. */
#define COUNT_SCRIPT                                                                               \
    "set -e; cd -P /sys/fs/cgroup/*/%s/..; echo 1 >cgroup.kill; read -r _ used <cpu.stat\n"        \
    "read -r peak <memory.peak; printf '%%s %%s' $used $peak"

struct stage {
    struct request *r;
    const struct temporary_machine *machine;
    const struct stage_spec *spec;
    struct exec exec;
    struct excerpt streams[2], both;
    struct buf prelude; /* The CPU time that the launch has used. */
    uint64_t started_us, wall_us, cpu_us, memory_bytes;
    const char *status;
    char message[64];
    int code, signal_number; /* Negative for none. */
};

static void stage_free(struct stage *stage)
{
    exec_close(&stage->exec);
    excerpt_free(&stage->streams[0]);
    excerpt_free(&stage->streams[1]);
    excerpt_free(&stage->both);
    buf_free(&stage->prelude);
}

/* The first reason counts. */
static void conclude(struct stage *stage, const char *status, int signal_number,
                     const char *message)
{
    if (stage->status)
        return;
    stage->status = status;
    stage->signal_number = signal_number;
    snprintf(stage->message, sizeof(stage->message), "%s", message);
}

/* If this fails, it has ended by itself, or else the supervisor's own timeout ends it. */
static void cut_off(struct stage *stage, const char *status, const char *message)
{
    struct error ignored;
    if (!stage->status)
        commands_signal(&stage->r->caller, &stage->machine->machine, stage->exec.id, SIGKILL,
                        &ignored);
    conclude(stage, status, SIGKILL, message);
}

static int await_guest(void *data, int fd)
{
    struct stage *stage = data;
    int rc = 0;
    while (rc == 0) {
        uint64_t wait_ms = LOOK_EVERY_MS, limit_ms = stage->spec->timeout_ms;
        if (stage->started_us && !stage->status) {
            uint64_t spent_ms = (monotonic_us() - stage->started_us) / 1000;
            if (spent_ms >= limit_ms)
                cut_off(stage, "TO", "Time limit exceeded (wall clock)");
            else
                wait_ms = MIN(wait_ms, limit_ms - spent_ms);
        }
        rc = request_wait(stage->r, fd, (int)wait_ms, false);
    }
    return MIN(rc, 0);
}

static const struct {
    const char *status, *message;
} overflows[] = { { "OL", "stdout length exceeded" }, { "EL", "stderr length exceeded" } };

static int keep_output(void *data, const struct exec_event *event, struct error *err)
{
    struct stage *stage = data;
    struct span bytes = event->bytes;
    bool is_stderr = event->type == EXEC_STDERR;
    if (!is_stderr && event->type != EXEC_STDOUT)
        return 0;

    if (!is_stderr && !stage->started_us) {
        struct span digits;
        if (span_cut(&bytes, '.', &digits))
            stage->started_us = monotonic_us();
        buf_add(&stage->prelude, digits.data, MIN(digits.len, MAX_DIGITS - stage->prelude.len));
    }
    excerpt_add(&stage->streams[is_stderr], bytes);
    excerpt_add(&stage->both, bytes);
    if (stage->streams[is_stderr].total_bytes > MAX_STREAM_BYTES)
        cut_off(stage, overflows[is_stderr].status, overflows[is_stderr].message);
    return 0;
}

static int launch(struct stage *stage, struct error *err)
{
    const struct stage_spec *spec = stage->spec;
    auto_buf struct buf words = { 0 };
    const char *const first_words[] = { "sh", "-c", launch_script, "launch", spec->name };
    for (size_t i = 0; i < ARRAY_LEN(first_words); i++)
        strings_add(&words, first_words[i]);
    buf_printf(&words, "%" PRIu64 "%c", spec->memory_bytes, '\0');
    buf_printf(&words, "%" PRIu64 "%c", spec->cpu_ms * 1000, '\0');
    buf_add_span(&words, buf_span(&spec->words));
    if (words.failed)
        return fail_memory(err);

    struct exec_spec command = { { .user = span_of("root"),
                                   .arguments = buf_span(&words),
                                   .environment = { environment, sizeof(environment) } },
                                 spec->timeout_ms + host_patience_ms() };
    struct exec_input input = { buf_span(&spec->input) };
    struct exec_handler handler = { keep_output, await_guest, stage };
    int rc = commands_run(stage->r->service, &stage->r->caller, &stage->machine->machine, command,
                          &input, &handler, &stage->exec, err);
    if (stage->started_us)
        stage->wall_us = monotonic_us() - stage->started_us;
    else if (rc == 0)
        return fail(err, ERR_GUEST_FAILED, "its limits could not be set: %.200s",
                    buf_span(&stage->both.head).data);
    return rc;
}

static int read_counts(struct stage *stage, struct error *err)
{
    auto_buf struct buf text = { 0 };
    char script[sizeof(COUNT_SCRIPT) + 16];
    snprintf(script, sizeof(script), COUNT_SCRIPT, stage->spec->name);
    int exit_code = probe_run(stage->r, &stage->machine->machine, "root", script, &text);
    if (exit_code < 0)
        return exit_code;

    struct span peak = buf_span(&text), used;
    uint64_t before_us, after_us, bytes;
    if (exit_code || !span_cut(&peak, ' ', &used) || !span_to_number(used, INT64_MAX, &after_us) ||
        !span_to_number(buf_span(&stage->prelude), after_us, &before_us) ||
        !span_to_number(peak, stage->machine->load.memory_bytes, &bytes))
        return fail(err, ERR_GUEST_FAILED, "the guest did not say what it has used");
    stage->cpu_us = after_us - before_us;
    stage->memory_bytes = bytes;
    return 0;
}

static void judge(struct stage *stage)
{
    const struct exec *exec = &stage->exec;
    char message[sizeof(stage->message)];
    bool has_exited = exec->ending == ENDING_EXITED;
    if (stage->spec->cpu_ms && stage->cpu_us >= stage->spec->cpu_ms * 1000)
        conclude(stage, "TO", SIGKILL, "Time limit exceeded");
    if (exec->ending == ENDING_TIMED_OUT)
        conclude(stage, "TO", SIGKILL, "Time limit exceeded (wall clock)");
    if (exec->ending == ENDING_OUT_OF_MEMORY)
        conclude(stage, "SG", SIGKILL, "Memory limit exceeded");
    if (has_exited && !stage->status)
        stage->code = exec->value;
    for (size_t i = 0; has_exited && i < ARRAY_LEN(overflows); i++)
        if (excerpt_is_cut(&stage->streams[i]))
            conclude(stage, overflows[i].status, -1, overflows[i].message);
    snprintf(message, sizeof(message),
             has_exited ? "Exited with error status %d" : "Caught fatal signal %d", exec->value);
    if (stage->code)
        conclude(stage, has_exited ? "RE" : "SG", has_exited ? -1 : exec->value, message);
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
    if (figure == UNKNOWN)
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

static void describe(const struct stage *stage, struct buf *out)
{
    char name[24];
    if (sigabbrev_np(stage->signal_number))
        snprintf(name, sizeof(name), "SIG%s", sigabbrev_np(stage->signal_number));
    else
        snprintf(name, sizeof(name), "SIG%d", stage->signal_number);
    buf_add_char(out, '{');
    add_stream(out, "stdout", &stage->streams[0]);
    add_stream(out, "stderr", &stage->streams[1]);
    add_stream(out, "output", &stage->both);
    add_figure(out, "code", stage->code < 0 ? UNKNOWN : (uint64_t)stage->code, 1);
    add_text(out, "signal", stage->signal_number < 0 ? NULL : name);
    add_text(out, "message", stage->status ? stage->message : NULL);
    add_text(out, "status", stage->status);
    add_figure(out, "cpu_time", stage->cpu_us, 1000);
    add_figure(out, "wall_time", stage->wall_us, 1000);
    add_figure(out, "memory", stage->memory_bytes, 1);
    buf_add_char(out, '}');
}

int stage_run(struct request *r, const struct temporary_machine *machine,
              const struct stage_spec *spec, struct buf *json)
{
    auto_with(stage_free) struct stage stage = { r, machine, spec, NO_EXEC };
    stage.streams[0] = stage.streams[1] = (struct excerpt){ MAX_KEPT_BYTES };
    stage.both = (struct excerpt){ 2 * MAX_KEPT_BYTES };
    stage.wall_us = stage.cpu_us = stage.memory_bytes = UNKNOWN;
    stage.code = stage.signal_number = -1;

    int rc = launch(&stage, &r->err);
    if (rc == 0)
        rc = read_counts(&stage, &r->err);
    if (rc == ERR_CALLER_GONE || rc == ERR_UNAUTHORIZED || rc == ERR_SUSPENDED || rc == -ENOMEM)
        return rc;

    if (rc < 0) {
        log_message("warn", "execution", machine->machine.id, r->err.message);
        conclude(&stage, "XX", -1, "the sandbox failed: the server's log says why");
    } else {
        judge(&stage);
    }
    describe(&stage, json);
    return !stage.status;
}
