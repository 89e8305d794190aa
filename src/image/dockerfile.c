#include "image/dockerfile.h"

#include "base/text.h"
#include "blobs/digest.h"
#include "image/dockerfile_lexer.h"

#define NO_STAGE SIZE_MAX

enum {
    MAX_VARIABLES_BYTES = 128 * 1024
};

static const char platform_variables[] =
    "TARGETPLATFORM=linux/amd64\0TARGETOS=linux\0TARGETARCH=amd64\0"
    "BUILDPLATFORM=linux/amd64\0BUILDOS=linux\0BUILDARCH=amd64";

/* That a stage needs an edit, or reads the earlier stages from `first` to `last`. */
struct need {
    size_t stage;
    size_t first, last; /* NO_STAGE for an edit. */
    struct dockerfile_edit edit;
};

struct dockerfile_scan {
    const struct dockerfile *dockerfile;
    char escape;
    size_t line;
    struct buf variables; /* The ARGs before the first FROM. */
    struct span stage_names[MAX_STAGES];
    bool may_add_urls[MAX_STAGES];
    size_t stage_count;
    struct buf needs;
};

static void scan_free(struct dockerfile_scan *scan)
{
    buf_free(&scan->variables);
    buf_free(&scan->needs);
}

static size_t find_stage(const struct dockerfile_scan *scan, size_t count, const char *name)
{
    for (size_t i = count; i-- > 0;)
        if (scan->stage_names[i].len && span_is_caseless(scan->stage_names[i], name))
            return i;
    return NO_STAGE;
}

static int add_need(struct dockerfile_scan *scan, const struct need *need, struct error *err)
{
    if (buf_count(&scan->needs, struct need) == MAX_DOCKERFILE_EDITS)
        return fail(err, ERR_TOO_LARGE,
                    "it has too many images, stages and here-documents to read (over %d)",
                    MAX_DOCKERFILE_EDITS);
    buf_add(&scan->needs, need, sizeof(*need));
    return scan->needs.failed ? fail_memory(err) : 0;
}

static struct dockerfile_edit edit_of(const struct dockerfile_scan *scan, struct span part)
{
    return (struct dockerfile_edit){ (size_t)(part.data - scan->dockerfile->text.data), part.len,
                                     scan->line };
}

static int replace(struct dockerfile_scan *scan, struct span part, const char *text,
                   struct error *err)
{
    struct need need = { scan->stage_count - 1, NO_STAGE, NO_STAGE, edit_of(scan, part) };
    COPY_TEXT(need.edit.text, text);
    return add_need(scan, &need, err);
}

/* `word` names an earlier stage or an image, for the latest stage. */
static int add_source(struct dockerfile_scan *scan, struct span word, struct error *err)
{
    auto_buf struct buf name = { 0 };
    int rc = dockerfile_expand(buf_span(&scan->variables), scan->escape, word, &name, err);
    if (rc < 0)
        return rc;
    if (name.len >= IMAGE_NAME_SIZE)
        return fail(err, ERR_INVALID, "the name of an image is too long");
    if (span_is(buf_span(&name), "scratch"))
        return 0;

    struct need need = { .stage = scan->stage_count - 1 };
    need.first = need.last = find_stage(scan, need.stage, buf_span(&name).data);
    need.edit = edit_of(scan, word);
    need.edit.is_image = true;
    COPY_SPAN(need.edit.text, buf_span(&name));
    rc = add_need(scan, &need, err);
    if (rc < 0 || need.first == NO_STAGE ||
        span_equal(scan->stage_names[need.first], buf_span(&name)))
        return rc;

    /* Docker ignores the case of a stage's name, and buildah does not. */
    COPY_SPAN(need.edit.text, scan->stage_names[need.first]);
    return replace(scan, word, need.edit.text, err);
}

/* The value of a --from, which can also be a stage's number, or use that stage's own ARGs. */
static int add_copy_source(struct dockerfile_scan *scan, struct span word, struct error *err)
{
    size_t stage = scan->stage_count - 1;
    uint64_t number;
    if (span_to_number(word, MAX_STAGES, &number))
        return add_need(scan, &(struct need){ stage, number, number }, err);
    if (memchr(word.data, '$', word.len))
        return add_need(scan, &(struct need){ stage, 0, stage }, err);
    return add_source(scan, word, err);
}

static int scan_from(struct dockerfile_scan *scan, const struct span *words, size_t count,
                     struct error *err)
{
    while (count && span_starts(words[0], "--")) {
        words++;
        count--;
    }
    bool has_name = count == 3 && span_is_caseless(words[1], "AS");
    if (count != 1 && !has_name)
        return fail(err, ERR_INVALID, "write FROM IMAGE, or FROM IMAGE AS NAME");
    if (scan->stage_count == MAX_STAGES)
        return fail(err, ERR_TOO_LARGE, "it has more than %d stages", MAX_STAGES);

    scan->stage_names[scan->stage_count++] = has_name ? words[2] : span_of("");
    return add_source(scan, words[0], err);
}

static int scan_argument(struct dockerfile_scan *scan, struct span word, struct error *err)
{
    struct span name;
    bool has_default = span_cut(&word, '=', &name);
    const char *given = strings_find_value(scan->dockerfile->arguments, name);
    if (!given && !has_default)
        return 0;

    auto_buf struct buf value = { 0 };
    /* A default that this cannot read matters only if an image's name uses it, and is refused then.
     */
    if (!given &&
        dockerfile_expand(buf_span(&scan->variables), scan->escape, word, &value, err) < 0)
        given = "${…}";

    buf_printf(&scan->variables, "%.*s=%s%c", SPAN_ARGS(name), given ?: buf_span(&value).data,
               '\0');
    if (scan->variables.len > MAX_VARIABLES_BYTES)
        return fail(err, ERR_TOO_LARGE, "its ARGs are over %d KiB", MAX_VARIABLES_BYTES >> 10);
    return scan->variables.failed ? fail_memory(err) : 0;
}

static int scan_flag(struct dockerfile_scan *scan, struct span flag, struct error *err)
{
    if (span_starts(flag, "--from="))
        return add_copy_source(scan, span_skip(flag, strlen("--from=")), err);
    /* It changes only what BuildKit can take from its cache, and buildah 1.39 refuses it. */
    if (text_among(flag, "--link --link=true --link=false"))
        return replace(scan, flag, "", err);
    if (!span_starts(flag, "--mount="))
        return 0;

    for (struct span rest = span_skip(flag, strlen("--mount=")), option; rest.len;) {
        rest = dockerfile_skip_break(rest, scan->escape);
        span_cut(&rest, ',', &option);
        if (span_starts(option, "from="))
            return add_copy_source(scan, span_skip(option, strlen("from=")), err);
    }
    return 0;
}

/* An ADD with a checksum has only one possible content. A variable could hold a URL. */
static bool may_add_url(const struct span *words, size_t count)
{
    bool has_url = false;
    for (size_t i = 1; i + 1 < count; i++) {
        struct span word = words[i];
        if (span_starts(word, "--checksum="))
            return false;
        if (!span_starts(word, "--"))
            has_url |= memchr(word.data, ':', word.len) || memchr(word.data, '$', word.len);
    }
    /* In the form of JSON, all its paths can be one word. */
    return has_url || span_starts(words[count - 1], "[");
}

/*
 * Once an ARG has a value, buildah 1.39 looks a RUN up in its cache without its here-documents. So
 * their digest becomes part of the first one's name.
 */
static int rename_here_document(struct dockerfile_scan *scan, const struct dockerfile_lexer *lexer,
                                struct error *err)
{
    char digest[DIGEST_SIZE], suffix[sizeof("_0123456789abcdef")];
    digest_of(lexer->here_documents, digest);
    snprintf(suffix, sizeof(suffix), "_%.16s", digest);
    int rc = replace(scan, span_skip(lexer->first_marker, lexer->first_marker.len), suffix, err);
    if (rc < 0)
        return rc;
    return replace(scan, span_skip(lexer->first_end, lexer->first_end.len), suffix, err);
}

static bool is_instruction(struct span word)
{
    static const char *const instructions[] = { "ADD",         "ARG",    "CMD",        "COPY",
                                                "ENTRYPOINT",  "ENV",    "EXPOSE",     "FROM",
                                                "HEALTHCHECK", "LABEL",  "MAINTAINER", "ONBUILD",
                                                "RUN",         "SHELL",  "STOPSIGNAL", "USER",
                                                "VOLUME",      "WORKDIR" };
    for (size_t i = 0; i < ARRAY_LEN(instructions); i++)
        if (span_is_caseless(word, instructions[i]))
            return true;
    return false;
}

static int scan_instruction(struct dockerfile_scan *scan, const struct span *words, size_t count,
                            struct error *err)
{
    if (!is_instruction(words[0]))
        return fail(err, ERR_INVALID, "%.*s is no instruction", (int)MIN(words[0].len, (size_t)40),
                    words[0].data);
    if (span_is_caseless(words[0], "FROM"))
        return scan_from(scan, words + 1, count - 1, err);

    bool is_argument = span_is_caseless(words[0], "ARG");
    if (!scan->stage_count && !is_argument)
        return fail(err, ERR_INVALID, "only ARG can come before the first FROM");

    size_t verb = count > 1 && span_is_caseless(words[0], "ONBUILD");
    if (span_is_caseless(words[verb], "ADD") && may_add_url(words + verb, count - verb))
        scan->may_add_urls[scan->stage_count - 1] = true;

    int rc = 0;
    for (size_t i = 1; rc == 0 && i < count; i++) {
        if (!scan->stage_count)
            rc = scan_argument(scan, words[i], err);
        else if (span_starts(words[i], "--"))
            rc = scan_flag(scan, words[i], err);
        else
            break;
    }
    return rc;
}

static int scan_all(struct dockerfile_scan *scan, struct error *err)
{
    struct dockerfile_lexer lexer = dockerfile_lexer_new(scan->dockerfile->text);
    scan->escape = lexer.escape;
    buf_add(&scan->variables, platform_variables, sizeof(platform_variables));

    auto_buf struct buf words = { 0 };
    while ((scan->line = dockerfile_next_instruction(&lexer, &words)) && !words.failed) {
        if (lexer.is_cut_short)
            return fail(err, ERR_INVALID,
                        "line %zu: its here-document has no line with only its marker", scan->line);

        const struct span *all = buf_items(&words, struct span);
        int rc = scan_instruction(scan, all, buf_count(&words, struct span), err);
        if (rc == 0 && lexer.here_documents.len && span_is_caseless(all[0], "RUN"))
            rc = rename_here_document(scan, &lexer, err);
        if (rc < 0)
            return fail(err, rc, "line %zu: %s", scan->line, err->message);
    }
    if (words.failed)
        return fail_memory(err);
    return scan->stage_count ? 0 : fail(err, ERR_INVALID, "it has no FROM");
}

int dockerfile_plan(const struct dockerfile *dockerfile, struct dockerfile_plan *out,
                    struct error *err)
{
    auto_with(scan_free) struct dockerfile_scan scan = { dockerfile };
    int rc = scan_all(&scan, err);
    if (rc < 0)
        return rc;

    size_t target = scan.stage_count - 1;
    if (dockerfile->target)
        target = find_stage(&scan, scan.stage_count, dockerfile->target);
    if (target == NO_STAGE)
        return fail(err, ERR_INVALID, "it has no stage \"%.100s\"", dockerfile->target);

    /* A stage reads only earlier ones, so one pass from the end finds all. */
    bool is_needed[MAX_STAGES] = { 0 };
    is_needed[target] = true;
    for (size_t i = buf_count(&scan.needs, struct need); i-- > 0;) {
        const struct need *need = &buf_items(&scan.needs, struct need)[i];
        for (size_t stage = need->first; stage <= need->last && stage < need->stage; stage++)
            is_needed[stage] |= is_needed[need->stage];
    }

    out->target = scan.stage_names[target];
    for (size_t stage = 0; stage <= target; stage++)
        out->may_add_urls |= is_needed[stage] && scan.may_add_urls[stage];
    buf_each(&scan.needs, const struct need, need)
        if (need->first == NO_STAGE && is_needed[need->stage])
            buf_add(&out->edits, &need->edit, sizeof(need->edit));
    return out->edits.failed ? fail_memory(err) : 0;
}

void dockerfile_plan_free(struct dockerfile_plan *plan)
{
    buf_free(&plan->edits);
}
