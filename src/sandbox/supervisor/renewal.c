/* Reading a file or running a command again, in a child, since either can take its time. */
#include "base/io.h"
#include "policy/secret.h"
#include "sandbox/supervisor/egress.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>

enum {
    /* For a file that hangs. A command has a shorter limit of its own. */
    MAX_SECONDS = 45
};

static struct renewal {
    pid_t pid;
    uint32_t generation;
    struct event *output;
    struct buf text;
} * renewals[MAX_SOURCES];

/* It prints the value and exits with 0, or prints why not. */
static _Noreturn void run_child(const struct source *source, int output_fd)
{
    auto_words struct words environment = { egress.context.environment };
    auto_buf struct buf value = { 0 };
    struct error err;
    signal(SIGTERM, SIG_DFL);
    signal(SIGINT, SIG_DFL);
    signal(SIGHUP, SIG_DFL);
    alarm(MAX_SECONDS);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || dup2(output_fd, STDOUT_FILENO) < 0 ||
        !(environ = (char **)words_finish(&environment)))
        _exit(1);
    closefrom(STDERR_FILENO + 1);
    int rc = secret_resolve(source, egress.context.folder, &value, &err);
    _exit(io_write(STDOUT_FILENO, rc < 0 ? span_of(err.message) : buf_span(&value)) < 0 || rc < 0);
}

static void answer(uint32_t generation, size_t index, bool has_succeeded, struct span text)
{
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, generation);
    buf_add_u32(&body, (uint32_t)index);
    buf_add_u8(&body, has_succeeded);
    if (has_succeeded)
        buf_add_span(&body, text);
    gateway_order(ORDER_SECRET, &body);
}

static void renewal_free(struct renewal **slot)
{
    auto_free struct renewal *renewal = take_pointer(slot);
    if (renewal->pid > 0 && kill(renewal->pid, SIGKILL) == 0)
        process_wait(renewal->pid);
    event_close(&renewal->output);
    buf_free(&renewal->text);
}

static void on_output(int fd, short events, void *data)
{
    struct renewal **slot = data, *renewal = *slot;
    char bytes[4096];
    ssize_t count = read(fd, bytes, sizeof(bytes));
    if (count > 0) {
        buf_add(&renewal->text, bytes, (size_t)count);
        return;
    }
    int code = process_wait(renewal->pid);
    renewal->pid = 0;
    /* One that was killed may have printed part of a value. */
    if (code == 1)
        gateway_log(buf_span(&renewal->text).data);
    answer(renewal->generation, (size_t)(slot - renewals), code == 0 && !renewal->text.failed,
           buf_span(&renewal->text));
    renewal_free(slot);
}

bool renewal_on_need(struct reader *in)
{
    const struct policy *policy = egress.context.policy;
    uint32_t generation, index;
    if (!read_u32(in, &generation) || !read_u32(in, &index) || !policy ||
        index >= buf_count(&policy->sources, struct source) || renewals[index])
        return false;
    const struct source *source = &buf_items(&policy->sources, struct source)[index];
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        answer(generation, index, false, span_of(""));
        return true;
    }
    struct renewal *renewal = renewals[index] = calloc(1, sizeof(*renewal));
    if (!renewal ||
        !(renewal->output = event_new(supervisor.loop, ends[0], EV_READ | EV_PERSIST, on_output,
                                      &renewals[index])) ||
        event_add(renewal->output, NULL) < 0)
        abort();
    renewal->generation = generation;
    if ((renewal->pid = fork()) == 0)
        run_child(source, ends[1]);
    close(ends[1]);
    if (renewal->pid < 0) {
        answer(generation, index, false, span_of(""));
        renewal_free(&renewals[index]);
    }
    return true;
}

void renewals_abandon(void)
{
    for (size_t i = 0; i < MAX_SOURCES; i++)
        if (renewals[i])
            renewal_free(&renewals[i]);
}
