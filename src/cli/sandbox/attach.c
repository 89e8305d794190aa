#include "cli/sandbox/attach.h"

#include "base/locate.h"
#include "cli/sandbox/approvals.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <termios.h>

/* SIGQUIT is left alone, as the way to give up on a command that ignores the others. */
static const int forwarded[] = { SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGWINCH };

struct attachment {
    struct screen screen; /* First, because it is the session's data too. */
    const struct places *places;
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
            machine_signal(attachment->machine, attachment->id, number, &ignored);
        else if (attachment->screen.is_raw)
            machine_resize(attachment->machine, attachment->id, terminal_size(), &ignored);
    }
    return NULL;
}

static void on_start(struct session *session)
{
    struct attachment *attachment = session->data;
    attachment->id = session->id;
}

/* Not on a raw terminal, where the guest can hide or change whatever is shown. */
static void on_held(struct session *session, const char *id)
{
    const struct attachment *attachment = session->data;
    bool can_ask = !attachment->screen.is_raw && !session->is_detached && isatty(STDIN_FILENO) &&
                   isatty(STDERR_FILENO);
    approval_prompt(attachment->places, id, can_ask);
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

static int report(const struct session *session, int rc, const struct error *err)
{
    /* As any program does whose reader has left. */
    if (rc == -ESHUTDOWN)
        return 128 + SIGPIPE;
    if (rc < 0)
        return complain(err->message, session->failure);
    if (session->ending == ENDING_TIMED_OUT)
        notify("the command timed out, and was killed with all that it had started");
    if (session->ending == ENDING_OUT_OF_MEMORY)
        notify("the command was killed, because the sandbox ran out of memory");
    if (session->is_detached)
        printf("%u\n", session->id);
    return ending_exit_code(session->ending, session->value);
}

int attach_run(const struct places *places, const struct machine *machine,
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
        return fail(err, -ENOMEM, "out of memory");

    struct attachment attachment = { { .is_raw = options->tty }, places, machine };
    struct session session = {
        { TASK_PROGRAM, options->tty ? terminal_size() : (struct terminal_size){ 0 },
          span_of(options->user), span_of(options->folder), buf_span(&arguments),
          buf_span(&environment) },
        .timeout_ms = options->timeout_ms,
        .is_detached = options->detach,
        .input_fd = STDIN_FILENO,
        .on_start = options->detach ? NULL : on_start,
        .on_output = screen_show,
        .on_held = on_held,
        .data = &attachment,
    };
    if (!options->detach)
        attach(&attachment);
    int rc = session_run(machine, &session, err);
    detach(&attachment);
    return report(&session, rc, err);
}
