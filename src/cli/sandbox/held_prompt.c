/* Asking about a held request, while the command's input and output wait. */
#include "base/io.h"
#include "base/text.h"
#include "base/time.h"
#include "cli/sandbox/commands.h"
#include "service/approvals/approvals.h"

#include <poll.h>
#include <termios.h>

enum {
    LOOK_EVERY_US = 200000,
    /* Longer than it takes a person to press a key that they have chosen. */
    SETTLE_US = 1500000,
    MAX_TITLE_URL_BYTES = 120
};

struct held_question {
    bool is_pending;
    struct buf title, whole;
};

static bool read_state(const struct approval *approval, void *data)
{
    struct held_question *question = data;
    question->is_pending = span_is(approval->state, "pending");
    return false;
}

static bool read_question(const struct approval *approval, void *data)
{
    struct held_question *question = data;
    struct span url = utf8_cut(approval->url, MAX_TITLE_URL_BYTES);
    read_state(approval, question);
    approval_describe(approval, &question->whole);
    text_add_visible(&question->title, utf8_cut(approval->action, 32), false);
    buf_add_char(&question->title, ' ');
    text_add_visible(&question->title, url, false);
    buf_add_str(&question->title, url.len < approval->url.len ? "..." : "");
    if (approval->body.len)
        buf_printf(&question->title, ", with a body of %zu bytes", approval->body.len);
    return false;
}

/* False if it stops waiting meanwhile: it may expire, or be decided elsewhere. */
static bool await_answer(struct service *service, const char *id)
{
    struct held_question question = { .is_pending = true };
    struct approval_query query = { .id = id, .is_brief = true };
    struct error ignored;
    while (io_wait(STDIN_FILENO, POLLIN, monotonic_us() + LOOK_EVERY_US) == -ETIMEDOUT) {
        int rc = approvals_get(service, cli_caller(), query, read_state, &question, &ignored);
        if (rc < 0 || !question.is_pending)
            return false;
    }
    return true;
}

/* False if it is left for later. */
static bool ask(struct service *service, const char *id, const char *title)
{
    /* A guest could withdraw a harmless request, or print one, just before it sends another. */
    usleep(SETTLE_US);
    for (;;) {
        /* What was typed before the question was not an answer to it. */
        tcflush(STDIN_FILENO, TCIFLUSH);
        say("  Send %s? [y]es, [n]o, [l]ater: ", title);
        if (!await_answer(service, id)) {
            tcflush(STDIN_FILENO, TCIFLUSH);
            say("\ncordon: it is no longer waiting\n");
            return true;
        }
        char line[64];
        ssize_t len = read(STDIN_FILENO, line, sizeof(line));
        struct span answer = text_trim((struct span){ line, (size_t)MAX(len, 0) });
        if (len <= 0 || answer_means(answer, "later"))
            return false;
        if (!answer_means(answer, "yes") && !answer_means(answer, "no"))
            continue;
        struct error err;
        struct decision decision = { id, answer_means(answer, "yes") };
        if (approvals_decide(service, cli_caller(), &decision, &err) < 0)
            complain(err.message, 0);
        return true;
    }
}

void approval_prompt(struct service *service, const char *id, bool can_ask)
{
    struct held_question question = { 0 };
    struct error ignored;
    approvals_get(service, cli_caller(), (struct approval_query){ .id = id }, read_question,
                  &question, &ignored);
    auto_buf struct buf title = question.title;
    auto_buf struct buf whole = question.whole;
    if (!question.is_pending || title.failed || whole.failed)
        return;
    if (can_ask)
        say("\ncordon: a request waits for you\n%s", whole.data);
    if (can_ask && ask(service, id, title.data))
        return;
    say("cordon: %s, waits: see cordon approvals ls, then cordon approvals approve %s", title.data,
        id);
    /* The terminal may be raw. */
    fputs(isatty(STDERR_FILENO) ? "\r\n" : "\n", stderr);
}
