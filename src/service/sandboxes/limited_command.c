/*
 * The host keeps the clock and caps the output, whatever the guest does. Memory and CPU time are
 * for the guest's kernel to limit and count, in the cgroup that the agent gives each command. The
 * program cannot become root, so only one that breaks that kernel can change them.
 */
#include "service/sandboxes/limited_command.h"

#include "base/text.h"
#include "base/time.h"
#include "sandbox/vmm/host.h"
#include "service/sandboxes/probe.h"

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

/* Node would queue what a pipe does not take at once, and lose that if it hangs or exits. */
#define NODE_PRELOAD_SOURCE                                                                        \
    "for (const it of [process.stdout, process.stderr]) it._handle?.setBlocking?.(true)"

/*
 * It runs as root, with the command's name, its bytes of memory, its µs of CPU time or 0, and its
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

/* It also ends whatever the program has left running. */
#define COUNT_SCRIPT                                                                               \
    "set -e; cd -P /sys/fs/cgroup/*/%s/..; echo 1 >cgroup.kill; read -r _ used <cpu.stat\n"        \
    "read -r peak <memory.peak; printf '%%s %%s' $used $peak"

struct limited_run {
    const struct caller *caller;
    const struct temporary_machine *machine;
    const struct limited_spec *spec;
    struct limited_waiter waiter;
    struct limited_result *result;
    struct exec exec;
    struct buf prelude; /* The CPU time that the launch has used. */
    uint64_t started_us;
};

static void limited_run_free(struct limited_run *run)
{
    exec_close(&run->exec);
    buf_free(&run->prelude);
}

void limited_result_free(struct limited_result *result)
{
    excerpt_free(&result->streams[0]);
    excerpt_free(&result->streams[1]);
    excerpt_free(&result->both);
}

/* If the signal fails, it has ended by itself, or else the supervisor's own timeout ends it. */
static void cut_off(struct limited_run *run, enum command_limit limit)
{
    if (run->result->exceeded)
        return;

    struct error ignored;
    run->result->exceeded = limit;
    commands_signal(run->caller, &run->machine->machine, run->exec.id, SIGKILL, &ignored);
}

static int await_guest(void *data, int fd)
{
    struct limited_run *run = data;
    int rc = 0;
    while (rc == 0) {
        uint64_t wait_ms = LOOK_EVERY_MS, limit_ms = run->spec->timeout_ms;
        if (run->started_us && !run->result->exceeded) {
            uint64_t spent_ms = (monotonic_us() - run->started_us) / 1000;
            if (spent_ms >= limit_ms)
                cut_off(run, COMMAND_LIMIT_WALL_CLOCK);
            else
                wait_ms = MIN(wait_ms, limit_ms - spent_ms);
        }
        rc = run->waiter.wait(run->waiter.data, fd, (int)wait_ms);
    }
    return MIN(rc, 0);
}

static int keep_output(void *data, const struct exec_event *event, struct error *err)
{
    struct limited_run *run = data;
    struct span bytes = event->bytes;
    bool is_stderr = event->type == EXEC_STDERR;
    if (!is_stderr && event->type != EXEC_STDOUT)
        return 0;

    if (!is_stderr && !run->started_us) {
        struct span digits;
        if (span_cut(&bytes, '.', &digits))
            run->started_us = monotonic_us();
        buf_add(&run->prelude, digits.data, MIN(digits.len, MAX_DIGITS - run->prelude.len));
    }
    excerpt_add(&run->result->streams[is_stderr], bytes);
    excerpt_add(&run->result->both, bytes);
    if (run->result->streams[is_stderr].total_bytes > MAX_STREAM_BYTES)
        cut_off(run, is_stderr ? COMMAND_LIMIT_STDERR : COMMAND_LIMIT_STDOUT);
    return 0;
}

static int launch(struct limited_run *run, struct error *err)
{
    const struct limited_spec *spec = run->spec;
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
    struct exec_handler handler = { keep_output, await_guest, run };
    int rc = commands_run(run->machine->service, run->caller, &run->machine->machine, command,
                          &input, &handler, &run->exec, err);
    if (run->started_us)
        run->result->wall_us = monotonic_us() - run->started_us;
    else if (rc == 0)
        return fail(err, ERR_GUEST_FAILED, "its limits could not be set: %.200s",
                    buf_span(&run->result->both.head).data);
    return rc;
}

static int read_counts(struct limited_run *run, struct error *err)
{
    auto_buf struct buf text = { 0 };
    char script[sizeof(COUNT_SCRIPT) + 16];
    snprintf(script, sizeof(script), COUNT_SCRIPT, run->spec->name);
    int exit_code = probe_run(run->caller, run->machine, "root", script, &text, err);
    if (exit_code < 0)
        return exit_code;

    struct span peak = buf_span(&text), used;
    uint64_t before_us, after_us, bytes;
    if (exit_code || !span_cut(&peak, ' ', &used) || !span_to_number(used, INT64_MAX, &after_us) ||
        !span_to_number(buf_span(&run->prelude), after_us, &before_us) ||
        !span_to_number(peak, run->machine->load.memory_bytes, &bytes))
        return fail(err, ERR_GUEST_FAILED, "the guest did not say what it has used");
    run->result->cpu_us = after_us - before_us;
    run->result->memory_bytes = bytes;
    return 0;
}

static enum command_limit find_exceeded(const struct limited_run *run)
{
    if (run->spec->cpu_ms && run->result->cpu_us >= run->spec->cpu_ms * 1000)
        return COMMAND_LIMIT_CPU;
    if (run->exec.ending == ENDING_TIMED_OUT)
        return COMMAND_LIMIT_WALL_CLOCK;
    if (run->exec.ending == ENDING_OUT_OF_MEMORY)
        return COMMAND_LIMIT_MEMORY;
    return COMMAND_LIMIT_NONE;
}

int limited_command_run(const struct caller *caller, const struct temporary_machine *machine,
                        const struct limited_spec *spec, struct limited_waiter waiter,
                        struct limited_result *out, struct error *err)
{
    *out = (struct limited_result){ .streams = { { MAX_KEPT_BYTES }, { MAX_KEPT_BYTES } },
                                    .both = { 2 * MAX_KEPT_BYTES } };
    out->wall_us = out->cpu_us = out->memory_bytes = FIGURE_UNKNOWN;
    auto_with(limited_run_free) struct limited_run run = { caller, machine, spec,
                                                           waiter, out,     NO_EXEC };
    int rc = launch(&run, err);
    if (rc < 0)
        return rc;

    rc = read_counts(&run, err);
    if (rc < 0)
        return rc;

    if (!out->exceeded)
        out->exceeded = find_exceeded(&run);
    out->has_exited = run.exec.ending == ENDING_EXITED;
    out->value = run.exec.value;
    return 0;
}
