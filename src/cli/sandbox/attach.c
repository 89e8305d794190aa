#include "cli/sandbox/attach.h"

#include "base/locate.h"
#include "cli/sandbox/commands.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <termios.h>

/* SIGQUIT is left alone, as the way to give up on a command that ignores the others. */
static const int forwarded[] = { SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGWINCH };

enum {
    FEED_AGAIN_MS = 20
};

struct attachment {
    struct screen screen;
    struct service *service;
    const struct machine *machine;
    _Atomic uint32_t id; /* Zero until the command has started. */
    sigset_t signals;
    pthread_t forwarder;
    bool is_forwarding;
    atomic_bool is_over;
    struct termios cooked;
    bool is_terminal_raw;
};

static struct terminal_size terminal_size(void)
{
    struct winsize window = { 0 };
    if (ioctl(STDIN_FILENO, TIOCGWINSZ, &window) < 0)
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    return (struct terminal_size){ window.ws_row ?: 24, window.ws_col ?: 80 };
}

static void restore_terminal(const struct attachment *attachment)
{
    /* Flushed, or the terminal's answers to the guest's queries would go to the user's shell. */
    if (attachment->is_terminal_raw)
        tcsetattr(STDIN_FILENO, TCSAFLUSH, &attachment->cooked);
}

/* There is no command to pass it to yet, so it does what it would have done. */
static void die_of(const struct attachment *attachment, int number)
{
    restore_terminal(attachment);
    raise(number);
    pthread_sigmask(SIG_UNBLOCK, &attachment->signals, NULL);
}

static void *forward_signals(void *data)
{
    struct attachment *attachment = data;
    struct error ignored;
    for (int number; sigwait(&attachment->signals, &number) == 0 && !attachment->is_over;) {
        if (number != SIGWINCH && !attachment->id)
            die_of(attachment, number);
        else if (number != SIGWINCH)
            commands_signal(cli_caller(), attachment->machine, attachment->id, number, &ignored);
        else if (attachment->screen.is_raw)
            commands_resize(cli_caller(), attachment->machine, attachment->id, terminal_size(),
                            &ignored);
    }
    return NULL;
}

/* Not on a raw terminal, where the guest can hide or change whatever is shown. */
static bool can_ask(const struct attachment *attachment)
{
    return !attachment->screen.is_raw && isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
}

static int on_event(void *data, const struct exec_event *event, struct error *err)
{
    struct attachment *attachment = data;
    if (event->type == EXEC_STARTED)
        attachment->id = event->id;
    if (event->type == EXEC_HELD)
        approval_prompt(attachment->service, event->bytes.data, can_ask(attachment));
    return screen_show(&attachment->screen, event, err);
}

/* Before any thread starts, so that each inherits the mask. */
static void attach(struct attachment *attachment)
{
    sigemptyset(&attachment->signals);
    for (size_t i = 0; i < ARRAY_LEN(forwarded); i++) {
        struct sigaction action;
        if (sigaction(forwarded[i], NULL, &action) == 0 &&
            (action.sa_handler != SIG_IGN || forwarded[i] == SIGWINCH))
            sigaddset(&attachment->signals, forwarded[i]);
    }
    pthread_sigmask(SIG_BLOCK, &attachment->signals, NULL);
    if (attachment->screen.is_raw && tcgetattr(STDIN_FILENO, &attachment->cooked) == 0) {
        struct termios raw = attachment->cooked;
        cfmakeraw(&raw);
        attachment->is_terminal_raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
    }
    attachment->is_forwarding =
        pthread_create(&attachment->forwarder, NULL, forward_signals, attachment) == 0;
}

static void detach(struct attachment *attachment)
{
    restore_terminal(attachment);
    if (attachment->is_forwarding) {
        attachment->is_over = true;
        pthread_kill(attachment->forwarder, SIGWINCH);
        pthread_join(attachment->forwarder, NULL);
    }
    screen_free(&attachment->screen);
}

int report_ending(const struct exec *exec)
{
    if (exec->ending == ENDING_TIMED_OUT)
        notify("the command timed out, and was killed with all that it had started");
    if (exec->ending == ENDING_OUT_OF_MEMORY)
        notify("the command was killed, because the sandbox ran out of memory");
    return ending_exit_code(exec->ending, exec->value);
}

static int report(const struct exec *exec, int rc, const struct options *options, struct error *err)
{
    if (rc < 0 && exec->id && strstr(err->message, PAUSED_NOTE))
        error_format(err, 0, "%s. To join this one again, run: cordon sandbox attach %s %u%s",
                     err->message, options->operands.words[0], exec->id,
                     options->tty ? " --tty" : "");
    /* As any program does whose reader has left. */
    if (rc == ERR_CALLER_GONE)
        return 128 + SIGPIPE;
    if (rc < 0)
        return complain(err->message, exec->connection.failure);
    return report_ending(exec);
}

static int run_attached(struct attachment *attachment, const struct exec_spec *spec,
                        struct exec *exec, struct error *err)
{
    struct exec_input input = { .has_fd = true, .fd = STDIN_FILENO };
    struct exec_handler handler = { on_event, .data = attachment };
    attach(attachment);
    int rc = commands_run(attachment->service, cli_caller(), attachment->machine, *spec, &input,
                          &handler, exec, err);
    detach(attachment);
    return rc;
}

/* A supervisor takes each piece whole, or else asks for it again. */
static void *forward_input(void *data)
{
    const struct attachment *attachment = data;
    char bytes[16 * 1024];
    struct error ignored;
    struct feed feed = { attachment->id, FEED_AT_END };
    for (int rc = 0; rc == 0 && !feed.closes;) {
        ssize_t count = read(STDIN_FILENO, bytes, sizeof(bytes));
        /* A terminal that has gone is no end of the command's input. */
        if (count < 0 || (count == 0 && attachment->screen.is_raw))
            break;

        /* Only a read is cancelled, so that nothing is left half done. */
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
        feed.bytes = (struct span){ bytes, (size_t)count };
        feed.closes = count == 0;
        while ((rc = commands_feed(cli_caller(), attachment->machine, &feed, &(uint64_t){ 0 },
                                   &ignored)) == ERR_TRY_AGAIN)
            poll(NULL, 0, FEED_AGAIN_MS);
        pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
    }
    return NULL;
}

int attach_again(struct service *service, const struct machine *machine, uint32_t id,
                 const struct options *options, struct error *err)
{
    bool is_raw = options->tty;
    auto_exec struct exec exec = NO_EXEC;
    int rc = commands_attach(cli_caller(), machine, id, true, &exec, err);
    if (rc < 0)
        return rc;

    struct attachment attachment = { { .is_raw = is_raw }, service, machine, id };
    struct error ignored;
    pthread_t feeder;
    attach(&attachment);
    if (is_raw)
        commands_resize(cli_caller(), machine, id, terminal_size(), &ignored);
    bool is_feeding = pthread_create(&feeder, NULL, forward_input, &attachment) == 0;
    rc = exec_follow(&exec, &(struct exec_handler){ screen_show, .data = &attachment.screen }, err);
    if (is_feeding) {
        pthread_cancel(feeder);
        pthread_join(feeder, NULL);
    }
    detach(&attachment);
    return report(&exec, rc, options, err);
}

int attach_run(struct service *service, const struct machine *machine,
               const struct options *options, struct error *err)
{
    auto_buf struct buf arguments = { 0 };
    auto_buf struct buf environment = { 0 };
    for (char **word = options->operands.command; word && *word; word++)
        strings_add(&arguments, *word);
    if (options->tty) {
        buf_add_str(&environment, "TERM=");
        strings_add(&environment, setting("TERM") ?: "xterm");
    }
    buf_add_span(&environment, buf_span(&options->environment));
    if (arguments.failed || environment.failed)
        return fail_memory(err);

    struct exec_spec spec = { { .user = span_of(options->user),
                                .folder = span_of(options->folder),
                                .arguments = buf_span(&arguments),
                                .environment = buf_span(&environment) },
                              options->timeout_ms,
                              options->detach ? START_DETACHED : 0 };
    if (options->tty)
        spec.start.terminal = terminal_size();

    auto_exec struct exec exec = NO_EXEC;
    struct attachment attachment = { { .is_raw = options->tty }, service, machine };
    int rc = options->detach ? commands_start(service, cli_caller(), machine, spec, &exec, err)
                             : run_attached(&attachment, &spec, &exec, err);
    if (rc == 0 && options->detach)
        printf("%u\n", exec.id);
    return report(&exec, rc, options, err);
}
