#include "cli/prompt.h"

#include "base/text.h"
#include "base/value_check.h"
#include "base/value_tags.h"
#include "cli/report.h"

#include <signal.h>
#include <stdio.h>
#include <termios.h>

enum {
    LONG_ARGUMENTS_BYTES = 160
};

static volatile sig_atomic_t is_interrupted;

static void on_interrupt(int number)
{
    is_interrupted = true;
}

/* Without its surrounding white space. NULL at the end of input. */
static const char *read_answer(char **line, size_t *size)
{
    ssize_t len = is_interrupted ? -1 : getline(line, size, stdin);
    if (len < 0) {
        say("\n");
        return NULL;
    }
    (*line)[text_trim_end((struct span){ *line, (size_t)len }).len] = '\0';
    return *line + strspn(*line, " \t");
}

static int ask(const struct cordon_call_info *call, struct buf *resolutions, struct error *err)
{
    static const char *const questions[][2] = {
        [CORDON_INTERRUPTION_APPROVAL] = { "Approve", "" },
        [CORDON_INTERRUPTION_HOST] = { "Approve", ", or = and your answer in JSON" },
        [CORDON_INTERRUPTION_UNKNOWN_OUTCOME] = { "Repeat", ", or = and its result in JSON" },
    };
    struct span id = span_of(call->interruption_id);
    auto_free char *line = NULL;
    for (size_t size = 0;;) {
        /* What was typed before the question was not an answer to it. */
        tcflush(STDIN_FILENO, TCIFLUSH);
        /* The name again, because long arguments can push the start of the call off the screen. */
        say("  %s %s", questions[call->interruption_kind][0], call->name);
        if (call->arguments_len > LONG_ARGUMENTS_BYTES)
            say(", with all %zu bytes of arguments above", call->arguments_len);
        say("? [y]es, [n]o, [l]ater%s: ", questions[call->interruption_kind][1]);
        const char *answer = read_answer(&line, &size);
        if (!answer || answer_means(span_of(answer), "later"))
            return 0;
        if (answer_means(span_of(answer), "yes"))
            return resolutions_add(resolutions, id, CORDON_APPROVE, NULL, err);
        if (answer_means(span_of(answer), "no"))
            return resolutions_add(resolutions, id, CORDON_DENY, NULL, err);
        if (answer[0] != '=' || call->interruption_kind == CORDON_INTERRUPTION_APPROVAL)
            continue;
        answer += 1 + strspn(answer + 1, " \t");
        if (value_check(span_of(answer), VALUE_MAX_DEPTH, err) == 0)
            return resolutions_add(resolutions, id, CORDON_RESOLVE, answer, err);
        say("  That is not valid JSON: %s\n", err->message);
    }
}

int prompt_for_decisions(const struct cordon_result *result, struct buf *resolutions,
                         struct error *err)
{
    /* Ctrl-C takes back the answers so far, and still leaves the person with the token. */
    struct sigaction before;
    sigaction(SIGINT, &(struct sigaction){ .sa_handler = on_interrupt }, &before);
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < result->interruption_count && !feof(stdin) && !is_interrupted;
         i++) {
        /* The script's own output may have left the screen looking like a question. */
        say("\ncordon: call %zu of %zu waits for you\n", i + 1, result->interruption_count);
        report_interruption(result->interruptions[i]);
        rc = ask(cordon_call_info(result->interruptions[i]), resolutions, err);
    }
    sigaction(SIGINT, &before, NULL);
    if (is_interrupted)
        resolutions_clear(resolutions);
    return rc;
}
