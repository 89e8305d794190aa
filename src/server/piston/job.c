/* Where Piston refuses the same thing, the message is its own: clients may look for it. */
#include "server/piston/job.h"

#include "base/json.h"
#include "sandbox/machine.h"

#include <inttypes.h>
#include <stdio.h>

#define MIB (UINT64_C(1) << 20)
/* What a machine of the default size has to spare, beside its kernel and its agent. */
#define STAGE_MEMORY_BYTES (400 * MIB)

enum {
    DEFAULT_COMPILE_MS = 120 * 1000,
    DEFAULT_RUN_MS = 30 * 1000,
    MAX_ARGUMENT_BYTES = 100 * 1024,
    /* A kernel needs one more byte for about twice this many that it manages. */
    BYTES_FOR_KERNEL_BYTE = 32
};

static uint64_t machine_memory_for(uint64_t stage_bytes)
{
    uint64_t more = stage_bytes - MIN(stage_bytes, STAGE_MEMORY_BYTES);
    return DEFAULT_MEMORY_BYTES + (more + more / BYTES_FOR_KERNEL_BYTE + MIB - 1) / MIB * MIB;
}

static uint64_t most_stage_memory(uint64_t machine_bytes)
{
    uint64_t more = machine_bytes - MIN(machine_bytes, DEFAULT_MEMORY_BYTES);
    return STAGE_MEMORY_BYTES +
           more / MIB * MIB / (BYTES_FOR_KERNEL_BYTE + 1) * BYTES_FOR_KERNEL_BYTE;
}

/* Zero leaves `out` as it is, and so does a negative amount of memory. */
static int read_limit(const struct field *body, const char *stage, const char *kind, uint64_t max,
                      uint64_t *out, struct error *err)
{
    char key[32];
    snprintf(key, sizeof(key), "%s_%s", stage, kind);
    struct field field = field_of(body, key);
    struct span text;
    if (!field_is_set(&field))
        return 0;
    if (!json_read_number(&(struct reader){ field.json }, &text))
        return fail(err, -EINVAL, "If specified, %s must be a number", key);
    double number = strtod(text.data, NULL);
    if (number > (double)max)
        return field_refuse(&field, err, "cannot exceed the configured limit of %" PRIu64, max);
    if (number < 0 && strcmp(kind, "memory_limit") != 0)
        return field_refuse(&field, err, "must be non-negative");
    if (number > 0)
        *out = MAX((uint64_t)number, UINT64_C(1));
    return 0;
}

static int read_stage(const struct field *body, const struct tenant *tenant, const char *command,
                      struct stage_order *stage, struct error *err)
{
    uint64_t max_ms = MIN(tenant->max_run_ms, tenant->max_lifetime_ms);
    for (struct span rest = span_of(command), word; rest.len;) {
        span_cut(&rest, ' ', &word);
        buf_printf(&stage->words, "%.*s%c", SPAN_ARGS(word), '\0');
    }
    stage->timeout_ms = MIN(stage->timeout_ms, max_ms);
    stage->memory_bytes = STAGE_MEMORY_BYTES;
    return read_limit(body, stage->name, "memory_limit", most_stage_memory(tenant->max_memory_bytes), &stage->memory_bytes, err)
               ?: read_limit(body, stage->name, "timeout", max_ms, &stage->timeout_ms, err)
               ?: read_limit(body, stage->name, "cpu_time", max_ms, &stage->cpu_ms, err);
}

static int read_name(const struct field *field, char *out, size_t size, struct error *err)
{
    if (!span_starts(field->json, "\"") || span_is(field->json, "\"\""))
        return field_refuse(field, err, "is required as a string");
    return field_copy(field, out, size, err);
}

static int read_arguments(const struct field *field, struct buf *words, struct error *err)
{
    struct field rest = *field, item;
    size_t start = words->len;
    int rc = field_check_array(field, err);
    while (rc == 0 && field_next_item(&rest, &item)) {
        rc = field_require(&item, err) ?: field_text(&item, MAX_ARGUMENT_BYTES, words, err);
        buf_add_char(words, '\0');
        if (words->len - start > MAX_ARGUMENT_BYTES)
            return field_refuse(field, err, "exceeds %d bytes", MAX_ARGUMENT_BYTES);
    }
    return rc;
}

bool job_read_bytes(const struct field *field, struct buf *out)
{
    auto_buf struct buf scratch = { 0 };
    struct span text;
    bool is_string = json_read_string(&(struct reader){ field->json }, &scratch, &text);
    if (is_string)
        buf_add_span(out, text);
    out->failed |= scratch.failed;
    return is_string || scratch.failed;
}

/* As in Piston, it always ends with a line feed. */
static int read_input(const struct field *field, struct buf *out, struct error *err)
{
    if (field_is_set(field) && !job_read_bytes(field, out))
        return field_refuse(field, err, "must be a string");
    if (!out->len || out->data[out->len - 1] != '\n')
        buf_add_char(out, '\n');
    return 0;
}

int job_read(const struct field *body, const struct tenant *tenant, struct job *out,
             struct error *err)
{
    *out = (struct job){ .compile = { "compile", .timeout_ms = DEFAULT_COMPILE_MS },
                         .run = { "run", .timeout_ms = DEFAULT_RUN_MS } };
    int rc = read_name(MEMBER(body, "language"), out->language, sizeof(out->language), err)
                 ?: read_name(MEMBER(body, "version"), out->range, sizeof(out->range), err);
    if (rc < 0)
        return rc;
    if (!(out->runtime = runtime_named(span_of(out->language))))
        return fail(err, -EINVAL, "%s-%s runtime is unknown", out->language, out->range);
    rc = read_stage(body, tenant, out->runtime->compile, &out->compile, err)
             ?: read_stage(body, tenant, out->runtime->run, &out->run, err)
             ?: job_read_files(MEMBER(body, "files"), out, err)
             ?: read_arguments(MEMBER(body, "args"), &out->run.words, err)
             ?: read_input(MEMBER(body, "stdin"), &out->run.input, err);
    if (out->tree.failed || out->compile.words.failed || out->run.words.failed ||
        out->run.input.failed)
        return fail(err, -ENOMEM, "out of memory");
    out->machine_memory_bytes = machine_memory_for(
        MAX(out->run.memory_bytes, out->runtime->compile ? out->compile.memory_bytes : 0));
    return rc
               ?: machine_check_size(DEFAULT_VCPUS, out->machine_memory_bytes, DEFAULT_DISK_BYTES,
                                     err);
}

void job_free(struct job *job)
{
    buf_free(&job->tree);
    buf_free(&job->compile.words);
    buf_free(&job->run.words);
    buf_free(&job->run.input);
}
