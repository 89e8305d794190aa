/* One execution, from its request to its answer. Its machine has gone by the time that is sent. */
#include "api/piston/stage.h"
#include "api/reply.h"
#include "base/json.h"

enum {
    MAX_BODY_BYTES = 6 * 1024 * 1024
};

static int choose_version(struct request *r, const struct execution *execution,
                          struct installed *out)
{
    const struct runtime *runtime = execution->runtime;
    int rc = runtime_find(r, runtime, out);
    if (rc < 0)
        return rc;
    if (out->version_text[0] && version_satisfies(out->version, span_of(execution->range)))
        return 0;

    char hint[128];
    if (out->version_text[0])
        snprintf(hint, sizeof(hint), "this server has %s %s", runtime->language, out->version_text);
    else if (out->image.digest[0])
        snprintf(hint, sizeof(hint), "the image %s lacks it", runtime->image);
    else
        snprintf(hint, sizeof(hint), "the operator can add it with `cordon image build %s`",
                 runtime->image);
    return fail(&r->err, ERR_INVALID, "%s-%s runtime is unknown: %s", execution->language,
                execution->range, hint);
}

/* Where the compiler fails, Piston gives its result for both stages. */
static int run_stages(struct request *r, const struct temporary_machine *machine,
                      const struct execution *execution, struct buf *json)
{
    auto_buf struct buf compiled = { 0 };
    int is_runnable = true;
    if (execution->runtime->compile)
        is_runnable = stage_run(r, machine, &execution->compile, &compiled);
    if (is_runnable < 0)
        return is_runnable;

    json_add_raw_member(json, "compile", buf_span(&compiled));
    json->failed |= compiled.failed;
    json_add_key(json, "run");
    if (is_runnable)
        return stage_run(r, machine, &execution->run, json);
    buf_add_span(json, buf_span(&compiled));
    return 0;
}

static int execute(struct request *r, const struct execution *execution, const char *version,
                   struct buf *json)
{
    auto_temporary_machine struct temporary_machine machine = NO_TEMPORARY_MACHINE;
    struct machine_spec spec = { .image = execution->runtime->image,
                                 .memory_bytes = execution->machine_memory_bytes,
                                 .language = execution->runtime->language,
                                 .version = version };
    int rc = machines_boot(r->service, &r->caller, &spec, &machine, &r->err);
    if (rc < 0)
        return rc;

    /* From here, the quota of sandboxes limits how many there are. */
    admission_give_back(&r->admission, RESOURCE_LARGE_BODY);

    struct start start = { TASK_RECEIVE_TREE,
                           .arguments = { GUEST_WORKSPACE, sizeof(GUEST_WORKSPACE) } };
    struct file_request files = { FILE_WRITE_BY_COMMAND, .command = &start,
                                  .transfer.input.bytes = buf_span(&execution->tree) };
    rc = commands_transfer(r->service, &r->caller, &machine.machine, &files, &r->err);
    if (rc == ERR_NOT_RUNNING)
        return ERR_INTERNAL;
    if (rc < 0)
        return rc == ERR_NOT_FOUND ? ERR_FILE_FAILED : rc;
    return run_stages(r, &machine, execution, json);
}

int post_execution(struct request *r)
{
    int rc = request_read_json(r, MAX_BODY_BYTES);
    if (rc < 0)
        return rc;

    auto_with(execution_free) struct execution execution = { 0 };
    rc = execution_read(REQUEST_BODY(r), &r->caller.tenant, &execution, &r->err);
    buf_free(&r->json);
    if (rc < 0)
        return rc;

    struct installed installed;
    rc = choose_version(r, &execution, &installed);
    if (rc < 0)
        return rc;

    auto_buf struct buf json = { 0 };
    buf_add_char(&json, '{');
    json_add_text_member(&json, "language", execution.runtime->language);
    json_add_text_member(&json, "version", installed.version_text);
    rc = execute(r, &execution, installed.version_text, &json);
    if (rc < 0)
        return rc;
    buf_add_char(&json, '}');
    return reply_json(r, 200, &json);
}
