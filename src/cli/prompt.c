#include "cli/prompt.h"

#include "base/value_tags.h"
#include "cli/report.h"
#include "script/value_check.h"

#include <stdio.h>

/* Without its surrounding white space. NULL at the end of input. */
static const char *read_answer(char **line, size_t *size)
{
    ssize_t len = getline(line, size, stdin);
    if (len < 0) {
        say("\n");
        return NULL;
    }
    while (len && strchr(" \t\r\n", (*line)[len - 1]))
        (*line)[--len] = '\0';
    return *line + strspn(*line, " \t");
}

static bool means(const char *answer, const char *word)
{
    return answer[0] && strncasecmp(answer, word, strlen(answer)) == 0;
}

static int ask(const struct cordon_call_info *call, struct buf *resolutions, struct error *err)
{
    static const char *const questions[] = {
        [CORDON_INTERRUPTION_APPROVAL] = "Approve? [y]es, [n]o, [l]ater",
        [CORDON_INTERRUPTION_HOST] = "Approve? [y]es, [n]o, [l]ater, or = and your answer in JSON",
        [CORDON_INTERRUPTION_UNKNOWN_OUTCOME] =
            "Call it again? [y]es, [n]o, [l]ater, or = and its result in JSON",
    };
    struct span id = span_of(call->interruption_id);
    auto_free char *line = NULL;
    for (size_t size = 0;;) {
        say("  %s: ", questions[call->interruption_kind]);
        const char *answer = read_answer(&line, &size);
        if (!answer || means(answer, "later"))
            return 0;
        if (means(answer, "yes"))
            return resolutions_add(resolutions, id, CORDON_APPROVE, NULL, err);
        if (means(answer, "no"))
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
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < result->interruption_count && !feof(stdin); i++) {
        /* The script's own output may have left the screen looking like a question. */
        say("\ncordon: call %zu of %zu waits for you\n", i + 1, result->interruption_count);
        report_interruption(result->interruptions[i]);
        rc = ask(cordon_call_info(result->interruptions[i]), resolutions, err);
    }
    return rc;
}
