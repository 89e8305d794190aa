/* Where Piston refuses the same thing, the message is its own: clients may look for it. */
#include "api/piston/execution.h"

#include "service/sandboxes/machines.h"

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
    double number;
    if (!field_is_set(&field))
        return 0;
    if (!field_real(&field, &number))
        return fail(err, ERR_INVALID, "If specified, %s must be a number", key);
    if (number > (double)max)
        return field_refuse(&field, err, "cannot exceed the configured limit of %" PRIu64, max);
    if (number < 0 && strcmp(kind, "memory_limit") != 0)
        return field_refuse(&field, err, "must be non-negative");
    if (number > 0)
        *out = MAX((uint64_t)number, UINT64_C(1));
    return 0;
}

static int read_stage(const struct field *body, const struct tenant *tenant, const char *command,
                      struct limited_spec *stage, struct error *err)
{
    uint64_t max_ms = machines_max_command_ms(tenant);
    for (struct span rest = span_of(command), word; rest.len;) {
        span_cut(&rest, ' ', &word);
        buf_printf(&stage->words, "%.*s%c", SPAN_ARGS(word), '\0');
    }
    stage->timeout_ms = MIN(stage->timeout_ms, max_ms);
    stage->memory_bytes = STAGE_MEMORY_BYTES;
    uint64_t max_bytes = most_stage_memory(tenant->max_memory_bytes);
    int rc = read_limit(body, stage->name, "memory_limit", max_bytes, &stage->memory_bytes, err);
    if (rc < 0)
        return rc;

    rc = read_limit(body, stage->name, "timeout", max_ms, &stage->timeout_ms, err);
    if (rc < 0)
        return rc;
    return read_limit(body, stage->name, "cpu_time", max_ms, &stage->cpu_ms, err);
}

static int read_name(const struct field *field, char *out, size_t size, struct error *err)
{
    if (!field_is_string(field) || span_is(field->json, "\"\""))
        return field_refuse(field, err, "is required as a string");
    return field_copy(field, out, size, err);
}

static int read_input(const struct field *value, const struct member *member, void *place,
                      struct error *err)
{
    return field_bytes(value, place) ? 0 : field_refuse(value, err, "must be a string");
}

static int read_runtime(const struct field *body, struct execution *out, struct error *err)
{
    int rc = read_name(MEMBER(body, "language"), out->language, sizeof(out->language), err);
    if (rc < 0)
        return rc;

    rc = read_name(MEMBER(body, "version"), out->range, sizeof(out->range), err);
    if (rc < 0)
        return rc;

    out->runtime = runtime_named(span_of(out->language));
    if (!out->runtime)
        return fail(err, ERR_INVALID, "%s-%s runtime is unknown", out->language, out->range);
    return 0;
}

static int read_stages(const struct field *body, const struct tenant *tenant, struct execution *out,
                       struct error *err)
{
    static const struct member members[] = {
        { "args", STRINGS_AT(struct limited_spec, words, MAX_ARGUMENT_BYTES) },
        { "stdin", read_input, offsetof(struct limited_spec, input) },
        { 0 },
    };
    int rc = read_stage(body, tenant, out->runtime->compile, &out->compile, err);
    if (rc < 0)
        return rc;

    rc = read_stage(body, tenant, out->runtime->run, &out->run, err);
    if (rc < 0)
        return rc;

    rc = execution_read_files(MEMBER(body, "files"), out, err);
    if (rc < 0)
        return rc;
    return members_read_known(body, members, &out->run, err);
}

int execution_read(const struct field *body, const struct tenant *tenant, struct execution *out,
                   struct error *err)
{
    *out = (struct execution){ .compile = { "compile", .timeout_ms = DEFAULT_COMPILE_MS },
                               .run = { "run", .timeout_ms = DEFAULT_RUN_MS } };
    int rc = read_runtime(body, out, err);
    if (rc < 0)
        return rc;

    rc = read_stages(body, tenant, out, err);
    if (rc < 0)
        return rc;

    /* As in Piston, it always ends with a line feed. */
    struct buf *input = &out->run.input;
    if (!input->len || input->data[input->len - 1] != '\n')
        buf_add_char(input, '\n');
    if (out->tree.failed || out->compile.words.failed || out->run.words.failed || input->failed)
        return fail_memory(err);

    uint64_t compile_bytes = out->runtime->compile ? out->compile.memory_bytes : 0;
    out->machine_memory_bytes = machine_memory_for(MAX(out->run.memory_bytes, compile_bytes));
    return machines_check(&(struct machine_spec){ .memory_bytes = out->machine_memory_bytes }, err);
}

void execution_free(struct execution *execution)
{
    buf_free(&execution->tree);
    buf_free(&execution->compile.words);
    buf_free(&execution->run.words);
    buf_free(&execution->run.input);
}
